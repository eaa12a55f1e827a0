// What io.ep4j.internal.device.jni.HostNative binds. Failures are exceptions, which JavaCPP hands to Java.
#pragma once

#include <cstdint>
#include <string>

namespace ep::host {

// mapping.cpp: zeroed memory.
int create_file(int64_t bytes);
// Maps a file from create_file(), or private memory if `fd` is -1.
int64_t map(int fd, int64_t bytes);
// Takes the pages of a part of a new mapping, from a page's start, or throws.
void commit(int fd, int64_t address, int64_t offset, int64_t bytes);
// Makes AddressSanitizer report any access to a part of a mapping. Other builds ignore it.
void forbid(int64_t address, int64_t bytes);
void unmap(int64_t address, int64_t bytes);
void close_file(int fd);

// descriptors.cpp: hands descriptors to this user's other processes, over an abstract Unix socket.
// Serves `fd` to whoever presents the token, until it is withdrawn, and returns the socket's name.
std::string offer(const std::string& token, int fd);
void withdraw(const std::string& token);
int fetch(const std::string& socket_name, const std::string& token);

// cpu.cpp: the CPU's kernels.
// Returns the kernels for an instruction set, or 0 if this processor lacks it.
int64_t find_kernels(const std::string& instruction_set);
void run(int64_t kernels, int kernel, int64_t step);
void copy(int64_t kernels, int64_t to, int64_t to_pitch, int64_t from, int64_t from_pitch, int64_t row_bytes,
          int64_t rows);
void fill(int64_t address, int value, int64_t bytes);

// callbacks.cpp: functions that take one pointer, as DLPack's deleters do.
void call(int64_t function, int64_t argument);
// Returns one that stores 1 in the 64 bits before its argument.
int64_t flag_setter();

// nvtx.cpp: ranges for a profiler, in the domain "ep4j", with the rank as their payload.
// Opens the profiler's injection library. Call it once, before the others.
void nvtx_attach(const std::string& library);
// Returns a name for nvtx_push() that lasts. It is not thread-safe.
int64_t nvtx_name(const std::string& text);
void nvtx_push(int64_t name, int rank);
void nvtx_pop();
void nvtx_mark(const std::string& text, int rank);

}  // namespace ep::host
