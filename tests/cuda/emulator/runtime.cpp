// An emulated CUDA runtime that defers work as long as the documentation allows: a stream's work
// runs only when something waits for it, so a missing wait or a staging buffer that is reused too
// soon changes the result.
#include <cuda_runtime.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

using Work = std::function<void()>;

struct EmulatedNode {
  Work kernel;
  std::vector<const EmulatedNode*> dependencies;
};

struct EmulatedGraph {
  std::deque<EmulatedNode> nodes;
  std::vector<Work> kernels;  // once instantiated
};

struct EmulatedStream {
  int device;
  std::deque<Work> queue{};

  void run_next() {
    queue.front()();
    queue.pop_front();
  }
  void drain() {
    while (!queue.empty()) run_next();
  }
};

struct EmulatedEvent {
  bool is_timed;
  EmulatedStream* stream = nullptr;
  std::shared_ptr<long> time = std::make_shared<long>(0);  // −1 until the stream reaches it
};

// Read and set by the tests.
extern "C" {
struct Counters {
  long calls, kernels, launches, graph_launches, graphs, waits, allocations, bytes_held;
  long fail_at;    // the number of the call that is to fail
  long skip_from;  // if not 0, kernels from this number on are counted and not run
};
[[gnu::visibility("default")]] Counters ldps_emulator;
}

namespace {

constexpr cudaDeviceProp kDevices[] = {{"emulated H100", 9, 132, 227 << 10, size_t(80) << 30},
                                       // One multiprocessor and little memory: small cases use the
                                       // large tiles, and small ensembles run in several batches.
                                       {"emulated small GPU", 8, 1, 99 << 10, 256 << 20},
                                       {"emulated T4", 7, 40, 64 << 10, size_t(16) << 30}};
constexpr int kDeviceCount = std::size(kDevices), kPinned = -1, kPageable = -2;

struct Allocation {
  size_t bytes;
  int location;
};

struct KernelDeclaration {
  emulator::ArgumentBinder bind;
  size_t shared_bytes;
};

// Never destroyed, since engines may outlive this module's statics.
struct State {
  std::mutex mutex;
  std::map<const char*, Allocation> allocations;
  std::map<std::pair<const void*, int>, KernelDeclaration> kernels;  // on each device
  EmulatedStream default_stream{};
  size_t allocated_bytes[kDeviceCount] = {};
}& state = *new State;

thread_local int current_device = 0;

// Runs `body` under the lock, unless this is call number `fail_at`, which returns an error.
template <class Body>
cudaError_t run_api_call(const Body& body) {
  const std::lock_guard lock(state.mutex);
  if (++ldps_emulator.calls == ldps_emulator.fail_at) return cudaErrorUnknown;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return cudaSuccess;
  } else {
    return body();
  }
}

// Returns the index of the device that holds `pointer`, or kPinned or kPageable.
int get_location(const void* pointer) {
  auto after = state.allocations.upper_bound(static_cast<const char*>(pointer));
  if (after == state.allocations.begin()) return kPageable;
  const auto& [start, allocation] = *--after;
  return pointer < start + allocation.bytes ? allocation.location : kPageable;
}

cudaError_t allocate(void** memory, size_t bytes, int location) {
  if (location != kPinned) {
    if (state.allocated_bytes[location] + bytes > kDevices[location].totalGlobalMem)
      return cudaErrorMemoryAllocation;
    state.allocated_bytes[location] += bytes;
  }
  if (posix_memalign(memory, 256, bytes)) return cudaErrorMemoryAllocation;
  std::memset(*memory, 0xFF, bytes);  // NaNs
  state.allocations[static_cast<char*>(*memory)] = {bytes, location};
  ++ldps_emulator.allocations;
  ldps_emulator.bytes_held += bytes;
  return cudaSuccess;
}

// Frees `memory` at once, so that the sanitizer reports any queued work that still uses it.
cudaError_t release(void* memory) {
  const std::lock_guard lock(state.mutex);
  state.default_stream.drain();
  const auto [bytes, location] = state.allocations.extract(static_cast<char*>(memory)).mapped();
  if (location != kPinned) state.allocated_bytes[location] -= bytes;
  ldps_emulator.bytes_held -= bytes;
  std::free(memory);
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (stream && stream->device != current_device) return cudaErrorInvalidResourceHandle;
  (stream ? *stream : state.default_stream).queue.push_back(std::move(work));
  return cudaSuccess;
}

// Returns the launch as deferred work, or an empty function if CUDA would reject it.
Work bind_launch(const cudaKernelNodeParams& launch) {
  const auto& [bind, max_shared_bytes] = state.kernels.at({launch.func, current_device});
  if (launch.sharedMemBytes > max_shared_bytes || launch.gridDim.x - 1 >= (1u << 31) - 1 ||
      launch.gridDim.y - 1 >= 65535 || launch.blockDim.x - 1 >= 1024) {
    return {};
  }
  return [launch, body = bind(launch.kernelParams)] {
    ++ldps_emulator.kernels;
    if (ldps_emulator.skip_from && ldps_emulator.kernels >= ldps_emulator.skip_from) return;
    emulator::run_grid(launch.gridDim, launch.blockDim, launch.sharedMemBytes, body);
  };
}

template <class T>
cudaError_t destroy(T* object) {
  const std::lock_guard lock(state.mutex);
  delete object;
  return cudaSuccess;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kMessages[] = {"no error",  "invalid argument",        "out of memory",
                                       "no driver", "invalid resource handle", "unknown error"};
  return kMessages[error];
}

cudaError_t cudaDriverGetVersion(int* version) {
  return run_api_call([&] { *version = CUDART_VERSION; });
}
cudaError_t cudaGetDeviceCount(int* count) {
  return run_api_call([&] { *count = kDeviceCount; });
}
cudaError_t cudaGetDevice(int* device) {
  return run_api_call([&] { *device = current_device; });
}
cudaError_t cudaSetDevice(int device) {
  return run_api_call([&] { current_device = device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return run_api_call([&] { *properties = kDevices[device]; });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return run_api_call([&] {
    *total = kDevices[current_device].totalGlobalMem;
    *free = *total - state.allocated_bytes[current_device];
  });
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return run_api_call([&] { return allocate(memory, bytes, current_device); });
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  return run_api_call([&] { return allocate(memory, bytes, kPinned); });
}

cudaError_t cudaFree(void* memory) { return release(memory); }
cudaError_t cudaFreeHost(void* memory) { return release(memory); }

cudaError_t cudaMemcpy(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind) {
  return kind == cudaMemcpyHostToDevice ? cudaMemcpyAsync(destination, source, bytes, kind, nullptr)
                                        : cudaErrorInvalidValue;
}

cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  return run_api_call([&] {
    const bool is_upload = kind == cudaMemcpyHostToDevice;
    if (get_location(is_upload ? destination : source) != current_device ||
        get_location(is_upload ? source : destination) >= 0) {
      return cudaErrorInvalidValue;
    }
    if (get_location(source) != kPageable)
      return enqueue(stream, [=] { std::memcpy(destination, source, bytes); });
    const char* first = static_cast<const char*>(source);
    return enqueue(stream, [=, staged = std::vector(first, first + bytes)] {
      std::memcpy(destination, staged.data(), bytes);
    });
  });
}

cudaError_t cudaMemsetAsync(void* destination, int value, size_t bytes, cudaStream_t stream) {
  return run_api_call(
      [&] { return enqueue(stream, [=] { std::memset(destination, value, bytes); }); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return run_api_call([&] { *stream = new EmulatedStream{current_device}; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  stream->drain();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return run_api_call(
      [&] { ++ldps_emulator.waits, (stream ? *stream : state.default_stream).drain(); });
}

// For the mocks of other libraries: drains `stream`, and returns whether it belongs to the current
// GPU.
extern "C" [[gnu::visibility("default")]] bool ldps_emulator_catch_up(cudaStream_t stream) {
  const std::lock_guard lock(state.mutex);
  stream->drain();
  return stream->device == current_device;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return run_api_call([&] { *event = new EmulatedEvent{flags != cudaEventDisableTiming}; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

// An event's time is the number of kernels that have run.
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return run_api_call([&] {
    event->stream = stream;
    event->time = std::make_shared<long>(-1);
    return enqueue(stream, [time = event->time] { *time = ldps_emulator.kernels; });
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return run_api_call([&] {
    while (*event->time < 0) event->stream->run_next();
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return run_api_call([&] {
    *milliseconds = float(*end->time - *start->time);
    const bool is_valid = start->is_timed && end->is_timed && *start->time >= 0 && *end->time >= 0;
    return is_valid ? cudaSuccess : cudaErrorInvalidResourceHandle;
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return run_api_call([&] {
    ++ldps_emulator.launches;
    const Work work =
        bind_launch({const_cast<void*>(kernel), grid, block, unsigned(shared_bytes), arguments});
    return work ? enqueue(stream, work) : cudaErrorInvalidValue;
  });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return run_api_call([&] { *graph = new EmulatedGraph; });
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* dependencies, size_t count,
                                   const cudaKernelNodeParams* kernel) {
  return run_api_call([&] {
    *node = &graph->nodes.emplace_back(
        EmulatedNode{bind_launch(*kernel), {dependencies, dependencies + count}});
    return (*node)->kernel ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t, const cudaGraphNode_t* source,
                                     const cudaGraphNode_t* destination,
                                     const cudaGraphEdgeData* edges, size_t count) {
  return run_api_call([&] {
    for (size_t i = 0; i < count; ++i) {
      if (edges[i].type && kDevices[current_device].major < 9) return cudaErrorInvalidValue;
      destination[i]->dependencies.push_back(source[i]);
    }
    return cudaSuccess;
  });
}

// The last node runs as early as its edges allow, so a missing edge changes the result.
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  return run_api_call([&] {
    ++ldps_emulator.graphs;
    *executable = new EmulatedGraph;
    std::set<const EmulatedNode*> scheduled;
    const std::function<void(const EmulatedNode*)> schedule_node = [&](const EmulatedNode* node) {
      if (!scheduled.insert(node).second) return;
      for (const EmulatedNode* dependency : node->dependencies) schedule_node(dependency);
      (*executable)->kernels.push_back(node->kernel);
    };
    for (auto node = graph->nodes.rbegin(); node != graph->nodes.rend(); ++node)
      schedule_node(&*node);
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return run_api_call([&] {
    ++ldps_emulator.graph_launches;
    return enqueue(stream, [kernels = executable->kernels] {
      for (const Work& kernel : kernels) kernel();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

cudaError_t emulator::get_kernel_attributes(cudaFuncAttributes* attributes) {
  return run_api_call([&] { attributes->ptxVersion = 10 * kDevices[current_device].major; });
}

cudaError_t emulator::register_kernel(const void* kernel, ArgumentBinder bind, int shared_bytes) {
  return run_api_call([&] {
    if (size_t(shared_bytes) > kDevices[current_device].sharedMemPerBlockOptin)
      return cudaErrorInvalidValue;
    state.kernels[{kernel, current_device}] = {bind, size_t(shared_bytes)};
    return cudaSuccess;
  });
}
