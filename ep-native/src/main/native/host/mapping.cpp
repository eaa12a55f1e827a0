#include <sys/mman.h>
#include <sys/syscall.h>

#include "host.h"
#include "posix.h"

namespace ep::host {

// A memfd has no name to leave behind, outlives a dead owner, and does not count against /dev/shm.
int create_file(int64_t bytes) {
  Descriptor file(static_cast<int>(checked(syscall(SYS_memfd_create, "ep4j", MFD_CLOEXEC), "memfd_create")));
  checked(ftruncate(file.get(), bytes), "sizing shared memory to " + std::to_string(bytes) + " bytes");
  return file.release();
}

int64_t map(int fd, int64_t bytes) {
  const int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
  checked(address == MAP_FAILED ? -1 : 0, "mapping " + std::to_string(bytes) + " bytes");
  // Only a hint. Small windows do without, since each first touch would clear a whole huge page.
  constexpr int64_t kWorthHugePages = 8 << 20;
  if (bytes >= kWorthHugePages) madvise(address, bytes, MADV_HUGEPAGE);
  return reinterpret_cast<int64_t>(address);
}

void unmap(int64_t address, int64_t bytes) { checked(munmap(reinterpret_cast<void*>(address), bytes), "munmap"); }

void close_file(int fd) { close(fd); }

}  // namespace ep::host
