// GPU memory comes from the virtual memory API, whose handles pass between processes as descriptors and stay valid when
// their exporter dies. Where an NVLink fabric spans hosts, they also pass between hosts, as 64 bytes.
#include "context.h"
#include "gpu.h"

namespace ep::cuda {
namespace {

constexpr int kPosixDescriptor = 1;
constexpr int kFabricHandle = 8;

// A driver older than the attribute refuses to be asked.
bool has_fabric_handles(int device) {
  constexpr int kFabricHandlesSupported = 128;
  int supported = 0;
  return driver().cuDeviceGetAttribute(&supported, kFabricHandlesSupported, device) == 0 && supported != 0;
}

}  // namespace

int64_t free_bytes(int64_t gpu) {
  const Current current(gpu);
  size_t free, total;
  EP_CUDA(cuMemGetInfo, &free, &total);
  return static_cast<int64_t>(free);
}

int64_t page_bytes(int64_t gpu) {
  const Current current(gpu);
  AllocationProperties properties;
  properties.device = current->device;
  size_t bytes;
  EP_CUDA(cuMemGetAllocationGranularity, &bytes, &properties, 0);
  return static_cast<int64_t>(bytes);
}

int64_t create_allocation(int64_t gpu, int64_t bytes, bool exportable) {
  constexpr int kRdmaWithVirtualMemory = 110;
  const Current current(gpu);
  AllocationProperties properties;
  properties.device = current->device;
  if (exportable) {
    int rdma = 0;
    EP_CUDA(cuDeviceGetAttribute, &rdma, kRdmaWithVirtualMemory, current->device);
    properties.handle_types = kPosixDescriptor;
    properties.rdma_capable = rdma != 0;
  }
  uint64_t allocation;
  if (exportable && has_fabric_handles(current->device)) {
    // This fails without an IMEX channel, and the memory then serves this host alone.
    AllocationProperties wider = properties;
    wider.handle_types |= kFabricHandle;
    if (driver().cuMemCreate(&allocation, bytes, &wider, 0) == 0) return static_cast<int64_t>(allocation);
  }
  EP_CUDA(cuMemCreate, &allocation, bytes, &properties, 0);
  return static_cast<int64_t>(allocation);
}

int64_t import_allocation(int64_t gpu, int fd) {
  const Current current(gpu);
  uint64_t allocation;
  EP_CUDA(cuMemImportFromShareableHandle, &allocation, handle(fd), kPosixDescriptor);
  return static_cast<int64_t>(allocation);
}

int export_allocation(int64_t gpu, int64_t allocation) {
  const Current current(gpu);
  int fd;
  EP_CUDA(cuMemExportToShareableHandle, &fd, allocation, kPosixDescriptor, 0);
  return fd;
}

bool export_to_fabric(int64_t gpu, int64_t allocation, signed char* fabric_handle) {
  const Current current(gpu);
  return has_fabric_handles(current->device) &&
         driver().cuMemExportToShareableHandle(fabric_handle, allocation, kFabricHandle, 0) == 0;
}

int64_t import_from_fabric(int64_t gpu, signed char* fabric_handle) {
  const Current current(gpu);
  uint64_t allocation;
  EP_CUDA(cuMemImportFromShareableHandle, &allocation, fabric_handle, kFabricHandle);
  return static_cast<int64_t>(allocation);
}

void release_allocation(int64_t gpu, int64_t allocation) {
  const Current current(gpu);
  EP_CUDA(cuMemRelease, allocation);
}

int64_t map(int64_t gpu, int64_t allocation, int64_t bytes) {
  const Current current(gpu);
  Address address;
  EP_CUDA(cuMemAddressReserve, &address, bytes, 0, 0, 0);
  const Result result = driver().cuMemMap(address, bytes, 0, allocation, 0);
  if (result != 0) driver().cuMemAddressFree(address, bytes);
  check(result, "cuMemMap");
  return static_cast<int64_t>(address);
}

void grant_access(int64_t gpu, int64_t address, int64_t bytes) {
  const Current current(gpu);
  Access access;
  access.device = current->device;
  EP_CUDA(cuMemSetAccess, address, bytes, &access, 1);
}

void unmap(int64_t gpu, int64_t address, int64_t bytes) {
  const Current current(gpu);
  EP_CUDA(cuMemUnmap, address, bytes);
  EP_CUDA(cuMemAddressFree, address, bytes);
}

void pin(int64_t gpu, int64_t host_address, int64_t bytes) {
  constexpr unsigned kPortableAndMapped = 3;
  const Current current(gpu);
  EP_CUDA(cuMemHostRegister, handle(host_address), bytes, kPortableAndMapped);
}

void unpin(int64_t gpu, int64_t host_address) {
  const Current current(gpu);
  EP_CUDA(cuMemHostUnregister, handle(host_address));
}

int64_t pinned_address(int64_t gpu, int64_t host_address) {
  const Current current(gpu);
  Address address;
  EP_CUDA(cuMemHostGetDevicePointer, &address, handle(host_address), 0);
  return static_cast<int64_t>(address);
}

void copy(int64_t gpu, int64_t to, int64_t to_pitch, int64_t from, int64_t from_pitch, int64_t row_bytes, int64_t rows,
          int64_t stream) {
  const Current current(gpu);
  if (rows == 1 || (to_pitch == row_bytes && from_pitch == row_bytes)) {
    EP_CUDA(cuMemcpyAsync, to, from, rows * row_bytes, handle(stream));
    return;
  }
  Copy2d copy;
  copy.from.address = from;
  copy.from.pitch = from_pitch;
  copy.to.address = to;
  copy.to.pitch = to_pitch;
  copy.row_bytes = row_bytes;
  copy.rows = rows;
  EP_CUDA(cuMemcpy2DAsync, &copy, handle(stream));
}

void fill(int64_t gpu, int64_t address, int value, int64_t bytes, int64_t stream) {
  const Current current(gpu);
  EP_CUDA(cuMemsetD8Async, address, static_cast<unsigned char>(value), bytes, handle(stream));
}

}  // namespace ep::cuda
