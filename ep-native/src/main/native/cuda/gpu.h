// What io.ep4j.internal.device.jni.CudaNative binds. `gpu` is a handle from open(). Failures are exceptions, which
// JavaCPP hands to Java. Each call leaves the thread's current context as it found it.
#pragma once

#include <cstdint>
#include <string>

namespace ep::cuda {

// gpu.cpp
int device_count();
int driver_version();
int connections();
int attribute(int ordinal, int which);
std::string device_name(int ordinal);
// Takes the GPU's primary context and loads every kernel, both for the life of the process.
int64_t open(int ordinal, const signed char* fatbin);
void launch(int64_t gpu, int kernel, int64_t step, int blocks, int64_t stream);
void await_device(int64_t gpu);

// survey.cpp
// Returns what CUDA and NVML say of the GPUs, as lines of fields. It does not throw.
std::string survey();

// memory.cpp
int64_t free_bytes(int64_t gpu);
int64_t page_bytes(int64_t gpu);
// These two give an allocation, to map and, in the end, to release.
int64_t create_allocation(int64_t gpu, int64_t bytes, bool exportable);
int64_t import_allocation(int64_t gpu, int fd);
int export_allocation(int64_t gpu, int64_t allocation);
// The same between hosts, with a handle of 64 bytes. The export is false if the allocation has none.
bool export_to_fabric(int64_t gpu, int64_t allocation, signed char* fabric_handle);
int64_t import_from_fabric(int64_t gpu, signed char* fabric_handle);
void release_allocation(int64_t gpu, int64_t allocation);
int64_t map(int64_t gpu, int64_t allocation, int64_t bytes);
void grant_access(int64_t gpu, int64_t address, int64_t bytes);
void unmap(int64_t gpu, int64_t address, int64_t bytes);
void pin(int64_t gpu, int64_t host_address, int64_t bytes);
void unpin(int64_t gpu, int64_t host_address);
int64_t pinned_address(int64_t gpu, int64_t host_address);
void copy(int64_t gpu, int64_t to, int64_t to_pitch, int64_t from, int64_t from_pitch, int64_t row_bytes, int64_t rows,
          int64_t stream);
void fill(int64_t gpu, int64_t address, int value, int64_t bytes, int64_t stream);

// streams.cpp
int64_t create_stream(int64_t gpu, bool follow_default);
bool is_idle(int64_t gpu, int64_t stream);
bool is_capturing(int64_t gpu, int64_t stream);
void begin_capture(int64_t gpu, int64_t stream);
// Returns the graph, ready to launch; or, if it is not wanted, 0.
int64_t end_capture(int64_t gpu, int64_t stream, bool wanted);
void launch_graph(int64_t gpu, int64_t graph, int64_t stream);
void destroy_graph(int64_t gpu, int64_t graph);
int64_t create_event(int64_t gpu, bool timed);
void record_event(int64_t gpu, int64_t event, int64_t stream);
void await_event(int64_t gpu, int64_t event, int64_t stream);
float millis_between(int64_t gpu, int64_t earlier, int64_t later);
void destroy_event(int64_t gpu, int64_t event);

}  // namespace ep::cuda
