#include "frame.h"

#include <algorithm>
#include <memory>

#include "java.h"

namespace ep4j {
namespace {

std::atomic<Frame*> all_frames{nullptr};

// Trying a thread's last frame first keeps that frame in the cache of one core.
thread_local Frame* last_frame = nullptr;

}  // namespace

Frame* Frame::acquire(JNIEnv* env) {
  const auto take = [](Frame* frame) { return !frame->in_use_.exchange(true, std::memory_order_acquire); };
  if (last_frame != nullptr && take(last_frame)) return last_frame;
  for (Frame* frame = all_frames.load(); frame != nullptr; frame = frame->next_) {
    if (take(frame)) return last_frame = frame;
  }
  auto frame = std::make_unique<Frame>();
  frame->shared_.frame = frame.get();
  frame->call_ = java::new_call(env, &frame->shared_, offsetof(Shared, frame));
  if (frame->call_ == nullptr) return nullptr;
  frame->next_ = all_frames.load();
  while (!all_frames.compare_exchange_weak(frame->next_, frame.get())) {
  }
  return last_frame = frame.release();
}

Frame& Frame::of(JNIEnv* env, jobject buffer) {
  return *static_cast<Shared*>(env->GetDirectBufferAddress(buffer))->frame;
}

void Frame::release() {
  returned_.clear();
  in_use_.store(false, std::memory_order_release);
}

void Frame::write_sized(int index, const void* from, size_t known_bytes, bool input) {
  const size_t bytes = valid_struct_size(from);
  add_copy(index, from, input ? std::min(bytes, known_bytes) : 0, known_bytes);
  const char* start = static_cast<const char*>(from);
  if (bytes == 0) {
    shared_.states[index] = from == nullptr ? State::kNull : State::kBadSize;
  } else if (input && bytes > known_bytes &&
             std::any_of(start + known_bytes, start + bytes, [](char byte) { return byte != 0; })) {
    shared_.states[index] = State::kUnknownFields;
  } else {
    shared_.states[index] = State::kValid;
  }
}

void Frame::add_copy(int index, const void* from, size_t bytes, size_t bytes_with_zeros) {
  char* copy = shared_.copies + used_;
  if (bytes > 0) std::memcpy(copy, from, bytes);
  std::memset(copy + bytes, 0, bytes_with_zeros - bytes);
  shared_.words[index] = static_cast<int64_t>(offsetof(Shared, copies) + used_);
  used_ += bytes_with_zeros;
}

}  // namespace ep4j
