// Closes descriptors in a forked child. A child that kept one would keep its memory allocated, or its socket listening.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "host.h"

namespace ep::host {
namespace {

// Is held across a fork.
std::mutex mutex;
// It is not destroyed at exit, because other threads may still use it then.
auto& descriptors = *new std::vector<int>;

void enter_child() {
  for (const int fd : descriptors) close(fd);
  descriptors.clear();
  mutex.unlock();
}

}  // namespace

void closeInChildren(int fd) {
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, enter_child); });
  const std::lock_guard lock(mutex);
  descriptors.push_back(fd);
}

void closeDescriptor(int fd) {
  const std::lock_guard lock(mutex);
  descriptors.erase(std::remove(descriptors.begin(), descriptors.end(), fd), descriptors.end());
  close(fd);
}

}  // namespace ep::host
