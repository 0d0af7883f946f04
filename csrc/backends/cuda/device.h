// GPU properties, error checks, and RAII wrappers for CUDA runtime handles.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <span>
#include <string>

#include "plan/plan.h"

// Throws if a call of the CUDA runtime fails.
#define LDPS_CHECK(function, ...) ::ldps::cuda::check_status(function(__VA_ARGS__), #function)

namespace ldps::cuda {

// Throws an Error that names `function_name`, unless `status` is cudaSuccess.
void check_status(cudaError_t status, const char* function_name);

struct Device {
  explicit Device(int index);  // throws if the backend cannot run on this GPU

  int index, multiprocessor_count;
  size_t max_shared_bytes;                 // maximum dynamic shared memory per block
  bool supports_dependent_launch = false;  // a kernel may start before its predecessor ends
  std::string name;
};

// Makes `device` current within a scope, and then restores the previous device.
class DeviceGuard {
 public:
  explicit DeviceGuard(const Device& device);
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  int previous_;
  const int current_;
};

// Ignores the status of `release`: a destructor cannot throw, and a device fault also fails the
// next checked call.
template <auto release>
struct HandleDeleter {
  template <class T>
  void operator()(T* handle) const {
    release(handle);
  }
};

template <class Handle, auto release>
using UniqueHandle = std::unique_ptr<std::remove_pointer_t<Handle>, HandleDeleter<release>>;

// Allocates `count` uninitialised elements on the current GPU.
template <class T>
std::shared_ptr<T[]> allocate(Index count) {
  void* memory;
  LDPS_CHECK(cudaMalloc, &memory, (count ? count : 1) * sizeof(T));
  return {static_cast<T*>(memory), HandleDeleter<cudaFree>()};
}

template <class T>
std::shared_ptr<T[]> copy_to_device(std::span<const T> values) {
  const auto memory = allocate<T>(Index(values.size()));
  if (values.empty()) return memory;
  LDPS_CHECK(cudaMemcpy, memory.get(), values.data(), values.size_bytes(), cudaMemcpyHostToDevice);
  // The copy may still be in flight, and the backend's streams do not synchronise with the default
  // stream.
  LDPS_CHECK(cudaStreamSynchronize, nullptr);
  return memory;
}

}  // namespace ldps::cuda
