#include <pthread.h>
#include <time.h>

#include <cstdio>

#include "callback.h"
#include "fork.h"
#include "program.h"
#include "runtime.h"
#include "start.h"

namespace ep4j::runtime {
namespace {

constexpr int64_t kCheckIntervalNanos = 100'000'000;

// The JVM reserves 96 KiB at the end of a stack, and loading a class needs room above that.
constexpr size_t kMinStackBytes = 192 << 10;

auto& interrupt_check = *new Callback<int32_t(void*)>;

// The calls that this thread is inside, from the innermost outwards.
thread_local Call* current = nullptr;
// Is set if this library has attached the thread.
thread_local JNIEnv* attached_env = nullptr;

int64_t now_nanos() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

bool has_enough_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return true;
  void* end;
  size_t size;
  pthread_attr_getstack(&attributes, &end, &size);
  pthread_attr_destroy(&attributes);
  // The difference exceeds the size on a stack that is not the thread's own, such as a fiber's.
  const size_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(end);
  return left >= kMinStackBytes && left <= size;
}

void detach(void* vm) {
  attached_env = nullptr;
  if (!is_forked()) static_cast<JavaVM*>(vm)->DetachCurrentThread();
}

// Returns this thread's JNIEnv. Otherwise it returns null and sets the message.
JNIEnv* attach(const char** message) {
  const auto [vm, failure] = start_jvm();
  if (vm == nullptr) {
    *message = failure;
    return nullptr;
  }
  void* env;
  if (vm->GetEnv(&env, JNI_VERSION_10) == JNI_OK) return static_cast<JNIEnv*>(env);
  if (!has_enough_stack()) {
    *message = "this thread has too little stack for ep4j; call it on a thread's own stack, of 256 KiB or more";
    return nullptr;
  }
  static const pthread_key_t detach_at_exit = [] {
    pthread_key_t key;
    pthread_key_create(&key, detach);
    return key;
  }();
  if (vm->AttachCurrentThreadAsDaemon(&env, nullptr) != JNI_OK) {
    *message = "ep4j's Java runtime cannot take another thread; check that the process has memory left";
    return nullptr;
  }
  pthread_setspecific(detach_at_exit, vm);
  return attached_env = static_cast<JNIEnv*>(env);
}

}  // namespace

Call::Call(ep4j_group* group, Nesting nesting) : group_(group), outer_(current) {
  current = this;
  if (is_forked()) {
    status_ = EP4J_ERROR_FORKED;
    message_ =
        "this process was forked from one that had already used ep4j, so it cannot use ep4j; fork before the first"
        " group opens, or start a new process, as Python's \"spawn\" method does";
  } else if (nesting == Nesting::kRefused && outermost_on_group() != nullptr) {
    status_ = EP4J_ERROR_ILLEGAL_STATE;
    message_ =
        "a signal handler or callback has called a group while its thread waits in another call on that group; there"
        " it may only abort or close the group, so set a flag and make this call later";
  } else if ((env_ = attached_env != nullptr ? attached_env : attach(&message_)) == nullptr) {
    status_ = EP4J_ERROR_SETUP_FAILED;
  }
}

Call::~Call() {
  current = outer_;
  if (deferred_ != nullptr) deferred_(group_);
}

Call* Call::outermost_on_group() const {
  Call* found = nullptr;
  for (Call* call = outer_; call != nullptr && group_ != nullptr; call = call->outer_) {
    if (call->group_ == group_) found = call;
  }
  return found;
}

bool Call::defer(ep4j_status (*function)(ep4j_group*)) {
  Call* outer = outermost_on_group();
  if (outer == nullptr) return false;
  // Freeing includes closing.
  if (outer->deferred_ != ep4j_free) outer->deferred_ = function;
  ep4j_abort(group_, "it was closed during one of its calls");
  return true;
}

bool Call::check_interrupt() {
  Call* call = current;
  if (call == nullptr || call->outer_ != nullptr) return false;
  if (call->interrupted_) return true;
  const int64_t now = now_nanos();
  if (call->next_check_nanos_ == 0) call->next_check_nanos_ = now + kCheckIntervalNanos;
  if (now < call->next_check_nanos_) return false;
  if (!is_exiting()) {
    interrupt_check.run([&](auto* check, void* context) { call->interrupted_ = check(context) != 0; });
  }
  // A child that the check has forked must not return into the JVM, whose threads it lacks.
  if (is_forked()) {
    std::fputs("ep4j: a process that was forked during an ep4j call cannot continue that call\n", stderr);
    _exit(1);
  }
  if (call->interrupted_ && call->group_ != nullptr) ep4j_abort(call->group_, "the caller was interrupted");
  call->next_check_nanos_ = now_nanos() + kCheckIntervalNanos;
  return call->interrupted_;
}

bool Call::is_in_progress() { return current != nullptr; }

}  // namespace ep4j::runtime

void ep4j_set_interrupt_check(int32_t (*check)(void* context), void* context) {
  if (!ep4j::runtime::is_forked()) ep4j::runtime::interrupt_check.set(check, context);
}
