// A stand-in for a Vector Engine's process, beneath NEC's own libveda and libveda-tensors.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

// Kills the card's process, as a failed assertion or a stray access would.
struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

struct Allocation {
  char *bytes;
  size_t size;
};

// A card's memory, by the index within VEDA's pointers.
struct Memory {
  std::map<uint64_t, Allocation> allocations;
  size_t used = 0;

  static uint64_t indexOf(uint64_t pointer) { return pointer >> 37 & ((1 << 22) - 1); }

  // Stricter than a card, where an overrun may go unnoticed.
  template <class T> T *at(uint64_t pointer, size_t count) const {
    auto found = allocations.find(indexOf(pointer));
    size_t offset = pointer & ((uint64_t(1) << 37) - 1);
    if (found == allocations.end() || !found->second.bytes) throw Fault("access through a null pointer");
    if (offset + count * sizeof(T) > found->second.size) throw Fault("access out of bounds");
    return reinterpret_cast<T *>(found->second.bytes + offset);
  }
};

// An argument that is passed on the stack holds the address of its copy.
using Arguments = const uint64_t *;
using Kernel = uint64_t (*)(Memory &, Arguments);

// Those of libveda.vso and libveda-tensors.vso that compute anything here.
extern const std::map<std::string, Kernel> KERNELS;
