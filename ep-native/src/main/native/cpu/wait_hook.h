#pragma once

#include <atomic>

namespace ep {

// What a CPU kernel calls between the polls of a long wait, or null. It is the native twin of WaitHook.java.
inline std::atomic<void (*)()> wait_hook{nullptr};

}  // namespace ep
