// Forwards a function of ep4j.h to Java, in one crossing.
#pragma once

#include <atomic>

#include "ep4j.h"
#include "frame.h"
#include "runtime/runtime.h"

namespace ep4j {

// The counterpart of CFunction.java. It needs neither a lock to be constructed nor a destructor.
class Function {
 public:
  explicit constexpr Function(const char* name) : name_(name) {}

  template <typename... Arguments>
  ep4j_status run(const runtime::Call& call, const Arguments&... arguments) noexcept {
    (clear(arguments), ...);
    ep4j_status status = EP4J_OK;
    Frame* frame = begin(call, status);
    if (frame == nullptr) return status;
    frame->write_inputs(arguments...);
    status = run_in_java(call, *frame);
    frame->read_outputs(status == EP4J_OK, arguments...);
    frame->release();
    return status;
  }

 private:
  // A call that fails before it has a frame must not leave a pointer that the caller would then free.
  template <typename T>
  static void clear(const T&) {}
  template <typename T>
  static void clear(const Fixed<T*>& argument) {
    if (argument.pointer != nullptr) *argument.pointer = nullptr;
  }

  // Returns the call's frame, or null with an error.
  Frame* begin(const runtime::Call& call, ep4j_status& status) noexcept;
  ep4j_status run_in_java(const runtime::Call& call, Frame& frame) noexcept;

  const char* const name_;
  std::atomic<jobject> in_java_{nullptr};
};

}  // namespace ep4j
