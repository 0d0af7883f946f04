// Reuses the memory of closed streams, since faulting in new pages costs as much as a sampler step.
#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "backends/cpu/memory.h"

namespace ldps::cpu {

// The single allocation that holds a stream's workspaces and activations.
struct Arena {
  FloatBuffer memory;
  Index size;  // in floats
};

// A thread-safe free list of arenas.
class ArenaPool {
 public:
  // Returns an arena of at least `size` floats, with unspecified contents. Frees any smaller arenas
  // that it finds first.
  Arena acquire(Index size) {
    const std::lock_guard lock(mutex_);
    while (!free_arenas_.empty()) {
      Arena arena = std::move(free_arenas_.back());
      free_arenas_.pop_back();
      if (arena.size >= size) return arena;
    }
    return {allocate_zeros(size), size};
  }

  void release(Arena arena) {
    const std::lock_guard lock(mutex_);
    free_arenas_.push_back(std::move(arena));
  }

 private:
  std::mutex mutex_;
  std::vector<Arena> free_arenas_;
};

}  // namespace ldps::cpu
