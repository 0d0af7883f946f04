// The threads that run one kernel in parallel, and the floating-point mode in which they run.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace ldps::cpu {

// Sets the calling thread's floating-point mode for kernels, and restores the previous mode on
// destruction. Denormals are flushed to zero, since each can cost a hundred cycles. Exceptions are
// masked, since unused vector lanes hold arbitrary values.
class ScopedFloatMode {
 public:
  ScopedFloatMode();
  ~ScopedFloatMode();
  ScopedFloatMode(const ScopedFloatMode&) = delete;

 private:
  std::uint64_t saved_mode_;
};

// A fork-join thread pool. Kernels last microseconds, so idle workers spin instead of blocking.
class ThreadPool {
 public:
  // `thread_count` includes the calling thread, which acts as thread 0.
  explicit ThreadPool(int thread_count);
  ~ThreadPool();

  int thread_count() const { return int(slots_.size()); }

  // Calls body(i) for each i in [0, partition_count) and waits for all calls to return. Requires
  // partition_count <= thread_count(). Partition i runs on thread i, whose cache holds the same
  // partition of the previous kernel's output. If that thread has not started it by the time the
  // caller is free (for example, because it was descheduled), the caller runs it.
  template <class Body>
  void parallel_for(int partition_count, const Body& body) {
    dispatch_partitions(partition_count, &body, [](const void* closure, int partition) {
      (*static_cast<const Body*>(closure))(partition);
    });
  }

 private:
  using Callback = void (*)(const void* closure, int partition);
  enum State { idle, pending, running, stopping };

  // The work assigned to one thread. The alignment prevents false sharing.
  struct alignas(128) WorkerSlot {
    std::atomic<State> state{idle};
    const void* closure = nullptr;
    Callback callback = nullptr;
  };

  // The type-erased implementation of parallel_for.
  void dispatch_partitions(int partition_count, const void* closure, Callback callback);
  // Runs the work assigned to slots_[thread_index] until stop_workers() is called.
  void run_worker(int thread_index);
  void stop_workers();

  std::vector<WorkerSlot> slots_;
  std::vector<std::thread> workers_;
};

}  // namespace ldps::cpu
