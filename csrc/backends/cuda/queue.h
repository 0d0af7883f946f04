// Collects a sampler step's work and sends it to the GPU at once: one copy for the script of vector
// operations, and one graph launch. The device must be current in `submit` and `wait`.
#pragma once

#include <map>

#include "backends/cuda/prepare.h"

namespace ldps::cuda {

class Queue {
 public:
  explicit Queue(const Device& device);

  bool is_full() const;  // if so, submit before adding more
  void add(const VectorOperation& operation);
  void add_tiled_product(const VectorOperation& operation);  // as a run of its own
  void add(const Program& program, const Frame& frame);
  void submit();
  void wait();  // submits first
  // Discards unsubmitted work and waits for the rest. Returns false if the device has failed.
  bool reset() noexcept;

  // Launches kernels one by one, and adds the time of each to `times`, until `reset`.
  void profile(std::vector<KernelTime>& times) { times_ = &times; }
  bool is_profiling() const { return times_; }

  cudaStream_t stream() const { return stream_.get(); }

 private:
  // Enough to keep the device busy, and few enough for prompt cancellation.
  static constexpr int kMaxStepsInFlight = 4;
  static constexpr size_t kMaxCachedGraphs = 128;

  using Event = UniqueHandle<cudaEvent_t, cudaEventDestroy>;
  using Executable = UniqueHandle<cudaGraphExec_t, cudaGraphExecDestroy>;

  // A program; or, if `program` is null, the script's next run on `frame.samples` rows.
  struct Call {
    const Program* program;
    Frame frame;
    int product_columns = 0;  // not 0 if the run is a tiled product
    bool operator==(const Call&) const = default;
  };

  struct Graph {
    std::vector<Call> calls;
    Executable executable;
  };

  // A strided range that the current run of vector operations reads or writes, one row per block.
  struct MemoryAccess {
    std::uintptr_t start_address;
    Index stride, cols, blocks;
    bool is_write;
    bool operator==(const MemoryAccess&) const = default;
    bool conflicts_with(const MemoryAccess& other) const;
  };

  void upload_script();
  void for_each_kernel(
      const std::function<void(const Step*, const cudaKernelNodeParams&)>& visit) const;
  Executable make_graph() const;
  void launch_cached();
  void launch_timed();
  void clear();

  const Device& device_;
  UniqueHandle<cudaStream_t, cudaStreamDestroy> stream_;
  std::shared_ptr<VectorCommandBuffer[]> script_;
  // kMaxStepsInFlight scripts, in pinned memory.
  UniqueHandle<VectorCommandBuffer*, cudaFreeHost> staging_scripts_;
  std::array<Event, kMaxStepsInFlight> upload_events_;
  int staging_index_ = 0;

  std::vector<Call> calls_;
  std::vector<VectorOperation> operations_;
  std::vector<int> run_starts_;
  std::vector<MemoryAccess> run_accesses_;
  std::vector<Graph> graphs_;

  std::vector<KernelTime>* times_ = nullptr;
  std::map<const Step*, size_t> profile_indices_;
};

}  // namespace ldps::cuda
