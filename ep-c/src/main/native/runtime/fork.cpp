#include "fork.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "signals.h"

namespace ep4j::runtime {
namespace {

bool forked = false;

// Is held from the opening of a socket until it is recorded, and across a fork.
std::mutex mutex;

// The inode of each socket that the JVM has opened, by descriptor. Once the JVM has closed a socket, its descriptor can
// be the program's, but then has another inode.
auto& socket_inodes = *new std::map<int, ino_t>;

ino_t socket_inode(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

int record(int descriptor) {
  if (descriptor >= 0) socket_inodes[descriptor] = socket_inode(descriptor);
  return descriptor;
}

void enter_child() {
  forked = true;
  for (const auto& [descriptor, inode] : socket_inodes) {
    if (inode != 0 && socket_inode(descriptor) == inode) close(descriptor);
  }
  return_fault_signals();
  mutex.unlock();
}

}  // namespace

void watch_forks() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, enter_child);
}

bool is_forked() { return forked; }

int jvm_socket(int domain, int type, int protocol) {
  const std::lock_guard lock(mutex);
  return record(socket(domain, type | SOCK_CLOEXEC, protocol));
}

int jvm_socketpair(int domain, int type, int protocol, int sockets[2]) {
  const std::lock_guard lock(mutex);
  if (socketpair(domain, type | SOCK_CLOEXEC, protocol, sockets) != 0) return -1;
  record(sockets[0]);
  record(sockets[1]);
  return 0;
}

int jvm_accept(int listener, sockaddr* address, socklen_t* length) {
  // The wait comes before the lock. One thread serves each listener, so the connection is then still there.
  pollfd readable{listener, POLLIN, 0};
  if (!(fcntl(listener, F_GETFL) & O_NONBLOCK) && poll(&readable, 1, -1) < 0) return -1;
  const std::lock_guard lock(mutex);
  return record(accept4(listener, address, length, SOCK_CLOEXEC));
}

// The files that the JVM keeps open, such as the jars, are all for reading. A file for writing may be the output of a
// process that the JVM starts, which passes it through an exec.
int jvm_open(const char* path, int flags, mode_t mode) {
  return open(path, (flags & O_ACCMODE) == O_RDONLY ? flags | O_CLOEXEC : flags, mode);
}

}  // namespace ep4j::runtime
