#include "function.h"

#include <new>
#include <string>

#include "java.h"
#include "results.h"

namespace ep4j {
namespace {

// Sets the thread's last error to a message of two parts. If the exception of a JNIEnv is given, it follows them.
ep4j_status fail(ep4j_status status, const char* first, const char* second, JNIEnv* exception = nullptr) noexcept {
  try {
    const std::string cause = exception == nullptr ? "" : java::take_exception(exception);
    thread_results().error = {std::string(first) + second + cause, {}, "", {}};
  } catch (const std::bad_alloc&) {
    // The status has to do without its message.
  }
  return status;
}

}  // namespace

Frame* Function::begin(const runtime::Call& call, ep4j_status& status) noexcept {
  JNIEnv* env = call.env();
  if (env == nullptr) {
    status = fail(call.status(), call.message(), "");
    return nullptr;
  }
  try {
    if (in_java_.load() == nullptr) in_java_.store(java::new_function(env, name_));
    if (Frame* frame = env->ExceptionCheck() ? nullptr : Frame::acquire(env)) return frame;
  } catch (const std::bad_alloc&) {
    // This is reported below.
  }
  status = fail(EP4J_ERROR_SETUP_FAILED, name_, " cannot use the jars beside libep4j.so; install ep4j again: ", env);
  return nullptr;
}

ep4j_status Function::run_in_java(const runtime::Call& call, Frame& frame) noexcept {
  JNIEnv* env = call.env();
  ep4j_status status = java::run(env, in_java_.load(), frame.call());
  if (env->ExceptionCheck()) status = fail(EP4J_ERROR_OTHER, name_, " failed: ", env);
  if (call.interrupted()) return fail(EP4J_ERROR_INTERRUPTED, name_, " was interrupted, which has ended its group");
  if (status != EP4J_OK || frame.returned().empty()) return status;
  try {
    thread_results().returned.swap(frame.returned());
    return status;
  } catch (const std::bad_alloc&) {
    return EP4J_ERROR_OTHER;
  }
}

}  // namespace ep4j
