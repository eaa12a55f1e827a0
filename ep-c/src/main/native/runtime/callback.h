// Calls the functions that the program has given to ep4j.
#pragma once

#include <cxxabi.h>
#include <unistd.h>

#include <memory>
#include <mutex>

namespace ep4j::runtime {

// How many of the program's functions this thread is inside.
inline thread_local int callback_depth = 0;

// Runs code that calls a function of the program's. An interpreter that is shutting down ends the threads that call it,
// with pthread_exit(). The JVM would go on reading the stack of such a thread, so the thread stops here instead.
template <typename Body>
auto call_program(Body body) {
  struct Depth {
    Depth() { ++callback_depth; }
    ~Depth() { --callback_depth; }
  } depth;
  try {
    return body();
  } catch (abi::__forced_unwind&) {
    for (;;) pause();
  }
}

// A function and its context, which any thread may replace.
template <typename Function>
class Callback {
 public:
  // Returns once the previous function is no longer running, unless this thread is inside a callback itself.
  void set(Function* function, void* context) {
    std::weak_ptr<Target> previous;
    {
      const std::lock_guard lock(mutex_);
      previous = target_;
      target_ = function == nullptr ? nullptr : std::make_shared<Target>(Target{function, context});
    }
    while (callback_depth == 0 && !previous.expired()) usleep(1000);
  }

  // Passes the function and its context to `use`. Returns false if there is no function.
  template <typename Use>
  bool run(Use use) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Target> target = target_;
    lock.unlock();
    if (target != nullptr) call_program([&] { use(target->function, target->context); });
    return target != nullptr;
  }

 private:
  struct Target {
    Function* function;
    void* context;
  };

  std::mutex mutex_;
  std::shared_ptr<Target> target_;
};

}  // namespace ep4j::runtime
