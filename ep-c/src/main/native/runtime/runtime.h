// The private JVM, as the C API's functions see it. docs/embedding.md says how it behaves in the caller's process.
#pragma once

#include <jni.h>

#include "ep4j.h"

namespace ep4j::runtime {

// The interrupt check and the logger run inside a call, and may themselves call ep4j. This says whether a function may
// start while its thread is inside another call on the same group.
enum class Nesting { kRefused, kAllowed };

// One call of the C API, on the stack of the thread that makes it. The first one in a process starts the JVM, and the
// first one on a thread attaches that thread. An attached thread never returns to Java, so the function has to delete
// the local references that it makes.
class Call {
 public:
  // The group is the one to pass to ep4j_abort if the interrupt check ends the call. It may be null.
  explicit Call(ep4j_group* group = nullptr, Nesting nesting = Nesting::kRefused);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Returns null if the call cannot be made. status() and message() then say why.
  JNIEnv* env() const { return env_; }
  ep4j_status status() const { return status_; }
  const char* message() const { return message_; }

  // Returns whether the interrupt check has ended this call. The function then returns EP4J_ERROR_INTERRUPTED, whatever
  // the Java side has said.
  bool interrupted() const { return interrupted_; }

  // For ep4j_close and ep4j_free, which cannot run inside another call on their group. Returns false if there is no
  // such call. Otherwise it aborts the group, and arranges for the function to run when that call ends.
  bool defer(ep4j_status (*function)(ep4j_group*));

  // Runs the interrupt check for this thread's current call, if one is due. Returns interrupted().
  static bool check_interrupt();

  // Returns whether this thread is inside a call.
  static bool is_in_progress();

 private:
  Call* outermost_on_group() const;

  ep4j_group* const group_;
  Call* const outer_;
  JNIEnv* env_ = nullptr;
  ep4j_status status_ = EP4J_OK;
  const char* message_ = "";
  bool interrupted_ = false;
  int64_t next_check_nanos_ = 0;  // Is 0 until the call first waits.
  ep4j_status (*deferred_)(ep4j_group*) = nullptr;
};

}  // namespace ep4j::runtime
