#include "backends/cuda/queue.h"

#include <algorithm>
#include <cstddef>

#if CUDART_VERSION < 13000
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#endif

namespace ldps::cuda {
namespace {

UniqueHandle<cudaEvent_t, cudaEventDestroy> make_event(unsigned flags) {
  cudaEvent_t event;
  LDPS_CHECK(cudaEventCreateWithFlags, &event, flags);
  return UniqueHandle<cudaEvent_t, cudaEventDestroy>(event);
}

}  // namespace

Queue::Queue(const Device& device) : device_(device), script_(allocate<VectorCommandBuffer>(1)) {
  cudaStream_t stream;
  LDPS_CHECK(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
  stream_.reset(stream);
  void* pinned;
  LDPS_CHECK(cudaMallocHost, &pinned, kMaxStepsInFlight * sizeof(VectorCommandBuffer));
  staging_scripts_.reset(static_cast<VectorCommandBuffer*>(pinned));
  for (Event& event : upload_events_) event = make_event(cudaEventDisableTiming);
}

// Blocks do not synchronise, so within a launch each written float must be accessed by one block
// only.
bool Queue::MemoryAccess::conflicts_with(const MemoryAccess& other) const {
  if ((!is_write && !other.is_write) || (blocks == 1 && other.blocks == 1)) return false;
  const auto get_end_address = [](const MemoryAccess& access, Index rows) {
    return access.start_address + ((rows - 1) * access.stride + access.cols) * sizeof(float);
  };
  if (get_end_address(*this, blocks) <= other.start_address ||
      get_end_address(other, other.blocks) <= start_address)
    return false;
  const auto row_bytes = std::max(get_end_address(*this, 1), get_end_address(other, 1)) -
                         std::min(start_address, other.start_address);
  return stride != other.stride || row_bytes > stride * sizeof(float);
}

bool Queue::is_full() const {
  return run_starts_.size() == VectorCommandBuffer::kMaxRuns ||
         operations_.size() == VectorCommandBuffer::kMaxOperations;
}

void Queue::add(const VectorOperation& op) {
  std::vector<MemoryAccess> accesses;
  const auto record_access = [&](const VectorOperand& operand, Index cols, bool is_write) {
    if (operand.data)
      accesses.push_back({std::uintptr_t(operand.data), operand.stride, cols, op.rows, is_write});
  };
  record_access(op.out, op.out.cols, true);
  for (const VectorOperand& operand : op.in) record_access(operand, operand.cols, false);

  const auto has_conflict = [&](const MemoryAccess& access) {
    return std::ranges::any_of(
        run_accesses_, [&](const MemoryAccess& earlier) { return access.conflicts_with(earlier); });
  };
  if (calls_.empty() || calls_.back().program || calls_.back().product_columns ||
      std::ranges::any_of(accesses, has_conflict)) {
    calls_.push_back({});
    run_starts_.push_back(int(operations_.size()));
    run_accesses_.clear();
  }
  for (const MemoryAccess& access : accesses) {
    if (std::ranges::find(run_accesses_, access) == run_accesses_.end())
      run_accesses_.push_back(access);
  }
  int& rows = calls_.back().frame.samples;
  rows = std::max(rows, op.rows);
  operations_.push_back(op);
}

void Queue::add_tiled_product(const VectorOperation& operation) {
  Frame frame{};
  frame.samples = operation.rows;
  calls_.push_back({nullptr, frame, operation.out.cols});
  run_starts_.push_back(int(operations_.size()));
  operations_.push_back(operation);
}

void Queue::add(const Program& program, const Frame& frame) { calls_.push_back({&program, frame}); }

void Queue::submit() {
  if (calls_.empty()) return;
  upload_script();
  times_ ? launch_timed() : launch_cached();
  clear();
}

void Queue::wait() {
  submit();
  LDPS_CHECK(cudaStreamSynchronize, stream());
}

bool Queue::reset() noexcept {
  clear();
  times_ = nullptr;
  profile_indices_.clear();
  return cudaStreamSynchronize(stream()) == cudaSuccess;
}

void Queue::clear() {
  calls_.clear();
  operations_.clear();
  run_starts_.clear();
}

void Queue::upload_script() {
  if (operations_.empty()) return;
  staging_index_ = (staging_index_ + 1) % kMaxStepsInFlight;
  LDPS_CHECK(cudaEventSynchronize, upload_events_[staging_index_].get());
  VectorCommandBuffer& script = staging_scripts_.get()[staging_index_];
  *std::ranges::copy(run_starts_, script.starts).out = int(operations_.size());
  std::ranges::copy(operations_, script.operations);
  const size_t bytes =
      offsetof(VectorCommandBuffer, operations) + operations_.size() * sizeof(VectorOperation);
  LDPS_CHECK(cudaMemcpyAsync, script_.get(), &script, bytes, cudaMemcpyHostToDevice, stream());
  LDPS_CHECK(cudaEventRecord, upload_events_[staging_index_].get(), stream());
}

// Calls `visit` with each queued kernel. Its Step is null for a run of vector operations.
void Queue::for_each_kernel(
    const std::function<void(const Step*, const cudaKernelNodeParams&)>& visit) const {
  int run = 0;
  for (const auto& [program, frame, product_columns] : calls_) {
    if (!program) {
      emit_launch(script_.get(), run++, frame.samples, product_columns,
                  std::bind_front(visit, nullptr));
      continue;
    }
    for (const Step& step : program->steps)
      emit_launch(step, frame, device_, std::bind_front(visit, &step));
  }
}

// Adds nodes explicitly: a stream capture fails if another thread synchronises the device
// meanwhile.
Queue::Executable Queue::make_graph() const {
  cudaGraph_t graph;
  LDPS_CHECK(cudaGraphCreate, &graph, 0);
  const UniqueHandle<cudaGraph_t, cudaGraphDestroy> owner(graph);
  cudaGraphEdgeData edge{};
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
  cudaGraphNode_t node = nullptr;
  for_each_kernel([&](const Step*, const cudaKernelNodeParams& kernel) {
    const cudaGraphNode_t previous = node;
    const bool is_full_dependency = previous && !device_.supports_dependent_launch;
    LDPS_CHECK(cudaGraphAddKernelNode, &node, graph, is_full_dependency ? &previous : nullptr,
               is_full_dependency, &kernel);
    if (previous && !is_full_dependency)
      LDPS_CHECK(cudaGraphAddDependencies, graph, &previous, &node, &edge, 1);
  });
  cudaGraphExec_t executable;
  LDPS_CHECK(cudaGraphInstantiateWithFlags, &executable, graph, 0);
  return Executable(executable);
}

// Every call sequence gets a graph at once, so that a later inversion builds none.
void Queue::launch_cached() {
  auto graph = std::ranges::find(graphs_, calls_, &Graph::calls);
  if (graph == graphs_.end()) {
    if (graphs_.size() == kMaxCachedGraphs) {
      LDPS_CHECK(cudaStreamSynchronize, stream());  // the oldest may be running
      graphs_.erase(graphs_.begin());
    }
    graph = graphs_.insert(graphs_.end(), {calls_, make_graph()});
  }
  LDPS_CHECK(cudaGraphLaunch, graph->executable.get(), stream());
}

void Queue::launch_timed() {
  std::vector<std::pair<const Step*, Event>> end_events;
  const auto record_event = [&](const Step* step) {
    end_events.emplace_back(step, make_event(cudaEventDefault));
    LDPS_CHECK(cudaEventRecord, end_events.back().second.get(), stream());
  };
  record_event(nullptr);
  for_each_kernel([&](const Step* step, const cudaKernelNodeParams& kernel) {
    LDPS_CHECK(cudaLaunchKernel, kernel.func, kernel.gridDim, kernel.blockDim, kernel.kernelParams,
               kernel.sharedMemBytes, stream());
    record_event(step);
  });
  LDPS_CHECK(cudaStreamSynchronize, stream());
  for (size_t i = 1; i < end_events.size(); ++i) {
    const auto& [step, end] = end_events[i];
    float milliseconds;
    LDPS_CHECK(cudaEventElapsedTime, &milliseconds, end_events[i - 1].second.get(), end.get());
    const auto [entry, is_new] = profile_indices_.try_emplace(step, times_->size());
    if (is_new)
      times_->push_back({step ? step->name : "vector operations", 0, step ? step->flops : 0});
    (*times_)[entry->second].seconds += milliseconds * 1e-3;
  }
}

}  // namespace ldps::cuda
