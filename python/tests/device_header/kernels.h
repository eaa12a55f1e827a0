// The bodies of the tests' kernels. Each unit of the grid runs one, and returns whether all its calls succeeded.
#pragma once

#include "grid.h"

constexpr int64_t kWindowBytes = 4 << 20;

KERNEL inline char pattern(int seed, int64_t i) { return static_cast<char>(seed * 41 + i * 7 + i / 251); }

// Writes a part of the pattern that starts at an offset of the window.
template <class Scope>
KERNEL void write(const Unit& unit, int64_t offset, int seed, int64_t start, int64_t bytes) {
  for (int64_t i = Scope::index(); i < bytes; i += Scope::size())
    unit.channels->window[offset + start + i] = pattern(seed, start + i);
}

template <class Scope>
KERNEL void verify(const Unit& unit, int64_t offset, int seed, int64_t bytes) {
  int wrong = 0;
  for (int64_t i = Scope::index(); i < bytes; i += Scope::size())
    wrong += unit.channels->window[offset + i] != pattern(seed, i);
  if (wrong != 0) unit.tally->wrong_bytes += wrong;
}

// One round of an all-gather, in which every unit sends its own slice to every rank, and waits once for every rank.
// Rounds alternate between two buffers. Their sources are shifted against their destinations by 0, 4 and 1 bytes.
struct AllGather {
  int64_t slice_bytes;

  template <class Scope>
  KERNEL bool run(const Unit& unit) const {
    ep4j_channels* channels = unit.channels;
    const int rank = channels->rank, ranks = channels->ranks, round = unit.tally->rounds;
    const int64_t part_bytes = unit.count * slice_bytes, pitch = part_bytes / 16 * 16 + 32;
    const int64_t buffer = round % 2 * (ranks + 1) * pitch, slice = unit.index * slice_bytes;
    const int64_t source = buffer + ranks * pitch + (round % 3 == 0 ? 0 : round % 3 == 1 ? 4 : 1);
    write<Scope>(unit, source, round * ranks + rank, slice, slice_bytes);
    for (int i = 0; i < ranks; ++i) {
      const int peer = (unit.index + i) % ranks;
      if (!ep4j::put<Scope>(channels, peer, buffer + rank * pitch + slice, source + slice, slice_bytes) ||
          !ep4j::signal<Scope>(channels, peer))
        return false;
    }
    for (int i = 0; i < ranks; ++i) {
      if (!ep4j::wait<Scope>(channels, (unit.index + i) % ranks)) return false;
    }
    // Only all the waits together say that all the slices have arrived, so the last unit reads them.
    if (Scope::all(Scope::index() != 0 || ++unit.tally->arrived_units == unit.count)) {
      for (int peer = 0; peer < ranks; ++peer)
        verify<Scope>(unit, buffer + peer * pitch, round * ranks + peer, part_bytes);
      if (Scope::index() == 0) unit.tally->arrived_units = 0, ++unit.tally->rounds;
    }
    return true;
  }
};

// Each unit sends many messages from one source to the next rank, and overwrites the source after each flush.
struct ReuseSource {
  static constexpr int kMessages = 8;
  static constexpr int64_t kBytes = 50'001;

  template <class Scope>
  KERNEL bool run(const Unit& unit) const {
    ep4j_channels* channels = unit.channels;
    const int next = (channels->rank + 1) % channels->ranks;
    for (int i = 0; i < kMessages; ++i) {
      const int message = unit.index * kMessages + i;
      write<Scope>(unit, unit.index * kBytes, message, 0, kBytes);
      if (!ep4j::put<Scope>(channels, next, (unit.count + message) * kBytes, unit.index * kBytes, kBytes) ||
          !ep4j::flush<Scope>(channels, next))
        return false;
    }
    if (!ep4j::signal<Scope>(channels, next)) return false;
    if (unit.index != 0) return true;
    for (int i = 0; i < unit.count; ++i) {
      if (!ep4j::wait<Scope>(channels, (channels->rank + channels->ranks - 1) % channels->ranks)) return false;
    }
    for (int message = 0; message < unit.count * kMessages; ++message)
      verify<Scope>(unit, (unit.count + message) * kBytes, message, kBytes);
    return true;
  }
};

// One step, which the first unit makes alone.
struct Step {
  enum Kind { kWrite, kVerify, kPut, kSignal, kWait, kFlush, kSignalForever, kChangeLayout } kind;
  int peer = 0;  // Or the pattern's seed.
  int64_t offset = 0, bytes = 0, local_offset = 0;

  template <class Scope>
  KERNEL bool run(const Unit& unit) const {
    if (unit.index != 0) return true;
    if (kind == kWrite) write<Scope>(unit, offset, peer, 0, bytes);
    if (kind == kVerify) verify<Scope>(unit, offset, peer, bytes);
    if (kind == kChangeLayout && Scope::index() == 0) ++unit.channels->layout;
    if (kind == kPut) return ep4j::put<Scope>(unit.channels, peer, offset, local_offset, bytes);
    if (kind == kWait) return ep4j::wait<Scope>(unit.channels, peer);
    if (kind == kFlush) return ep4j::flush<Scope>(unit.channels, peer);
    if (kind != kSignal && kind != kSignalForever) return true;
    while (ep4j::signal<Scope>(unit.channels, peer)) {
      if (kind == kSignal) return true;
    }
    return false;
  }
};
