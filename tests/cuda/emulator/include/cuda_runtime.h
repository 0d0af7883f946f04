// The subset of CUDA's language and runtime that csrc/backends/cuda uses.
#pragma once

#include <math.h>

#include <tuple>

#include "threads.h"

#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

inline void __syncwarp() { emulator::shuffle_xor(0, 0); }
inline void __syncthreads(int source_line = __builtin_LINE()) {
  emulator::wait_at_barrier(false, source_line);
}
inline int __syncthreads_or(int predicate, int source_line = __builtin_LINE()) {
  return emulator::wait_at_barrier(predicate, source_line);
}
inline float __shfl_xor_sync(unsigned, float x, int bit) { return emulator::shuffle_xor(x, bit); }
// Blocks run one after another, so there is nothing to order.
inline void __threadfence() {}
template <class T>
T __ldcg(const T* source) {
  return *source;
}
inline unsigned atomicInc(unsigned* counter, unsigned limit) {
  const unsigned previous = *counter;
  *counter = previous >= limit ? 0 : previous + 1;
  return previous;
}

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorInvalidResourceHandle,
  cudaErrorUnknown,
  cudaErrorNoDevice,
  cudaErrorStubLibrary
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout
};
inline constexpr unsigned char cudaGraphKernelNodePortProgrammatic = 1,
                               cudaGraphDependencyTypeProgrammatic = 1;
inline constexpr unsigned cudaStreamNonBlocking = 1, cudaEventDefault = 0,
                          cudaEventDisableTiming = 2;

using cudaStream_t = struct EmulatedStream*;
using cudaEvent_t = struct EmulatedEvent*;
using cudaGraph_t = struct EmulatedGraph*;
using cudaGraphNode_t = struct EmulatedNode*;
using cudaGraphExec_t = struct EmulatedGraph*;

struct cudaDeviceProp {
  char name[256];
  int major, multiProcessorCount;
  size_t sharedMemPerBlockOptin, totalGlobalMem;
};

struct cudaFuncAttributes {
  int ptxVersion;
};

struct cudaGraphEdgeData {
  unsigned char from_port, to_port, type;
};

struct cudaKernelNodeParams {
  void* func;
  dim3 gridDim, blockDim;
  unsigned sharedMemBytes;
  void** kernelParams;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);

cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMallocHost(void** memory, size_t bytes);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaMemcpy(void* destination, const void* source, size_t bytes, cudaMemcpyKind kind);
cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* destination, int value, size_t bytes, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream);
cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags);
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* dependencies, size_t count,
                                   const cudaKernelNodeParams* kernel);
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* source,
                                     const cudaGraphNode_t* destination,
                                     const cudaGraphEdgeData* edges, size_t count);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);

namespace emulator {
// Copies a kernel's `arguments`, and returns a closure that calls the kernel with them.
using ArgumentBinder = std::function<std::function<void()>(void** arguments)>;
cudaError_t register_kernel(const void* kernel, ArgumentBinder bind, int shared_bytes);
cudaError_t get_kernel_attributes(cudaFuncAttributes* attributes);
}  // namespace emulator

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  return emulator::get_kernel_attributes(attributes);
}

// Launch arguments are untyped, so this function also registers the kernel's parameter types.
template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute,
                                 int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;  // a hint
  static_assert((sizeof(Parameters) + ...) <= 4096);
  const auto bind = [kernel](void** arguments) {
    return [kernel, copies = std::tuple{*static_cast<Parameters*>(*arguments++)...}] {
      std::apply(kernel, copies);
    };
  };
  return emulator::register_kernel(reinterpret_cast<const void*>(kernel), bind, value);
}
