// The few types of NVSHMEM's host API that the bindings use. They are declared here, so that one build of ep4j serves
// whichever NVSHMEM it finds; drain.cu holds them to that NVSHMEM's own headers.
#pragma once

#include <cstdint>

namespace ep::ibgda {

constexpr unsigned kInitWithUniqueId = 8;

// Each struct starts with its revision and size.
constexpr int stamp(int revision, int bytes) { return (revision << 16) + bytes; }

// nvshmemx_uniqueid_t
struct UniqueId {
  int version = stamp(1, 128);
  char internal[124] = {};
};

// nvshmemx_init_attr_t
struct InitAttributes {
  int version;
  void* mpi_comm = nullptr;
  int args_version;
  alignas(8) int id_version = stamp(1, 24);
  UniqueId* id = nullptr;
  int rank = -1;
  int ranks = -1;
  int device = -1;  // From revision 2: take the current context's.
  char rest[92] = {};

  explicit constexpr InitAttributes(int minor_version)
      : version(stamp(minor_version < 5 ? 1 : 2, 144)), args_version(stamp(minor_version < 5 ? 1 : 2, 128)) {}
};

}  // namespace ep::ibgda
