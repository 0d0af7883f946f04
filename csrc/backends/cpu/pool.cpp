#include "backends/cpu/pool.h"

#include <chrono>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ldps::cpu {
namespace {

// Delays one iteration of a polling loop and updates its `poll_count`. As the count grows, the
// thread first spins, then yields its core, then sleeps.
void back_off(int& poll_count) {
  constexpr int kSpinLimit = 512;
  constexpr int kYieldLimit = 8192;
  if (++poll_count < kSpinLimit) {
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  } else if (poll_count < kYieldLimit) {
    std::this_thread::yield();
  } else {
    --poll_count;  // saturate instead of overflowing
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace

#if defined(__x86_64__)
ScopedFloatMode::ScopedFloatMode() : saved_mode_(_mm_getcsr()) {
  _mm_setcsr(0x9FC0);  // flush-to-zero, denormals-are-zero, all exceptions masked
}
ScopedFloatMode::~ScopedFloatMode() { _mm_setcsr(unsigned(saved_mode_)); }
#elif defined(__aarch64__)
ScopedFloatMode::ScopedFloatMode() {
  asm volatile("mrs %0, fpcr" : "=r"(saved_mode_));
  asm volatile("msr fpcr, %0" ::"r"(std::uint64_t{1} << 24));  // flush-to-zero, no traps
}
ScopedFloatMode::~ScopedFloatMode() { asm volatile("msr fpcr, %0" ::"r"(saved_mode_)); }
#else
ScopedFloatMode::ScopedFloatMode() : saved_mode_(0) {}
ScopedFloatMode::~ScopedFloatMode() = default;
#endif

ThreadPool::ThreadPool(int thread_count) : slots_(thread_count) {
  try {
    for (int thread_index = 1; thread_index < thread_count; ++thread_index) {
      workers_.emplace_back(&ThreadPool::run_worker, this, thread_index);
    }
  } catch (...) {
    stop_workers();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop_workers(); }

void ThreadPool::stop_workers() {
  for (WorkerSlot& slot : slots_) slot.state.store(stopping, std::memory_order_release);
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch_partitions(int partition_count, const void* closure, Callback callback) {
  for (int partition = 1; partition < partition_count; ++partition) {
    slots_[partition].closure = closure;
    slots_[partition].callback = callback;
    slots_[partition].state.store(pending, std::memory_order_release);
  }
  callback(closure, 0);
  for (int partition = 1; partition < partition_count; ++partition) {
    std::atomic<State>& state = slots_[partition].state;
    // Steal the partition if its worker has not started it.
    State expected = pending;
    if (state.load(std::memory_order_relaxed) == pending &&
        state.compare_exchange_strong(expected, idle)) {
      callback(closure, partition);
    }
    int poll_count = 0;
    while (state.load(std::memory_order_acquire) != idle) back_off(poll_count);
  }
}

void ThreadPool::run_worker(int thread_index) {
  const ScopedFloatMode float_mode;
  WorkerSlot& slot = slots_[thread_index];
  int poll_count = 0;
  while (true) {
    State state = slot.state.load(std::memory_order_acquire);
    if (state == stopping) return;
    if (state == pending && slot.state.compare_exchange_strong(state, running)) {
      slot.callback(slot.closure, thread_index);
      slot.state.store(idle, std::memory_order_release);
      poll_count = 0;
    } else {
      back_off(poll_count);
    }
  }
}

}  // namespace ldps::cpu
