// The memory through which a C function's arguments reach Java, and its results come back. Call.java is the other side.
#pragma once

#include <jni.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ep4j.h"
#include "results.h"

namespace ep4j {

// A struct of the caller's that starts with struct_size.
template <typename T>
struct Sized {
  T* pointer;
};

// What any other pointer of the caller's points to, where Java reads or writes it as a part of the frame.
template <typename T>
struct Fixed {
  T* pointer;
};

template <typename T>
Sized(T*) -> Sized<T>;
template <typename T>
Fixed(T*) -> Fixed<T>;

// Each argument has a word. A number or a plain pointer is the word itself. For a Sized or Fixed argument, the word is
// the offset of a copy in this release's size, and the argument also has a state. The copy of a const argument is an
// input. Any other starts as zeros, and is an output.
//
// A call has a frame to itself, so calls can nest. Frames are shared by all threads, and are never freed.
class Frame {
 public:
  // Returns a frame that no call is using, or null with a pending Java exception.
  static Frame* acquire(JNIEnv* env);
  static Frame& of(JNIEnv* env, jobject buffer);
  void release();

  // The frame's Call.
  jobject call() const { return call_; }

  // What the call returns in text and arrays.
  Returned& returned() { return returned_; }

  template <typename... Arguments>
  void write_inputs(const Arguments&... arguments) {
    static_assert(sizeof...(Arguments) <= kMaxArguments);
    static_assert((copy_bytes<Arguments>() + ... + 0) <= sizeof(Shared::copies));
    int index = 0;
    used_ = 0;
    (write(index++, arguments), ...);
  }

  // After an error, the outputs that are Sized stay as they were, and the others are zero.
  template <typename... Arguments>
  void read_outputs(bool succeeded, const Arguments&... arguments) const {
    int index = 0;
    (read(index++, succeeded, arguments), ...);
  }

 private:
  static constexpr int kMaxArguments = 8;

  enum class State : int64_t { kValid, kNull, kBadSize, kUnknownFields };

  struct Shared {
    int64_t words[kMaxArguments];
    State states[kMaxArguments];
    alignas(8) char copies[2048];
    Frame* frame;
  };

  template <typename Argument>
  static constexpr size_t copy_bytes() {
    if constexpr (std::is_class_v<Argument>) {
      return sizeof(*Argument::pointer);
    } else {
      return 0;
    }
  }

  template <typename T>
  void write(int index, T value) {
    if constexpr (std::is_integral_v<T>) {
      shared_.words[index] = value;
    } else {
      static_assert(sizeof(T) == sizeof(int64_t));
      std::memcpy(&shared_.words[index], &value, sizeof(int64_t));
    }
  }

  template <typename T>
  void write(int index, Fixed<T> argument) {
    const bool input = std::is_const_v<T> && argument.pointer != nullptr;
    add_copy(index, argument.pointer, input ? sizeof(T) : 0, sizeof(T));
    shared_.states[index] = argument.pointer == nullptr ? State::kNull : State::kValid;
  }

  template <typename T>
  void write(int index, Sized<T> argument) {
    static_assert(offsetof(T, struct_size) == 0);
    write_sized(index, argument.pointer, sizeof(T), std::is_const_v<T>);
  }

  template <typename T>
  void read(int, bool, T) const {}

  template <typename T>
  void read(int index, bool, Fixed<T> argument) const {
    if constexpr (!std::is_const_v<T>) {
      if (argument.pointer != nullptr) std::memcpy(argument.pointer, copy_of(index), sizeof(T));
    }
  }

  template <typename T>
  void read(int index, bool succeeded, Sized<T> argument) const {
    if constexpr (!std::is_const_v<T>) {
      if (succeeded) write_struct(argument.pointer, copy_of(index), sizeof(T));
    }
  }

  void write_sized(int index, const void* from, size_t known_bytes, bool input);
  // Adds a copy of some bytes, followed by zeros.
  void add_copy(int index, const void* from, size_t bytes, size_t bytes_with_zeros);
  const char* copy_of(int index) const { return reinterpret_cast<const char*>(&shared_) + shared_.words[index]; }

  Shared shared_{};
  size_t used_ = 0;
  Returned returned_;
  jobject call_ = nullptr;
  std::atomic<bool> in_use_{true};
  Frame* next_ = nullptr;
};

}  // namespace ep4j
