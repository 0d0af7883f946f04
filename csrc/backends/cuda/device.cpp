#include "backends/cuda/device.h"

#include "backends/cuda/cuda.h"
#include "core/error.h"

namespace ldps::cuda {

void check_status(cudaError_t status, const char* function_name) {
  if (status == cudaSuccess) return;
  throw Error(Cause::device, std::string(function_name) + " failed: " + cudaGetErrorString(status));
}

Device::Device(int index) : index(index) {
  int device_count = 0;
  const cudaError_t status = cudaGetDeviceCount(&device_count);
  require(status != cudaErrorInsufficientDriver, Cause::device,
          "there is no NVIDIA driver for CUDA " + std::to_string(CUDART_VERSION / 1000));
  check_status(status, "cudaGetDeviceCount");
  require(index >= 0 && index < device_count, Cause::device,
          "there is no GPU " + std::to_string(index) + " among the " +
              std::to_string(device_count) + " visible to this process");
  cudaDeviceProp properties;
  LDPS_CHECK(cudaGetDeviceProperties, &properties, index);
  name = properties.name;
  require(properties.major >= 8, Cause::device,
          "the " + name + " is older than compute capability 8.0 (it has " +
              std::to_string(properties.major) + ".x)");
  multiprocessor_count = properties.multiProcessorCount;
  max_shared_bytes = properties.sharedMemPerBlockOptin;
}

DeviceGuard::DeviceGuard(const Device& device) : current_(device.index) {
  LDPS_CHECK(cudaGetDevice, &previous_);
  LDPS_CHECK(cudaSetDevice, current_);
}

DeviceGuard::~DeviceGuard() {
  if (previous_ != current_) cudaSetDevice(previous_);
}

bool is_gpu_present() {
  int driver_version = 0, device_count = 0;
  if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0) return false;
  const cudaError_t status = cudaGetDeviceCount(&device_count);
  return status != cudaErrorNoDevice && status != cudaErrorStubLibrary;
}

std::string device_name(int index) {
  const Device device(index);
  const DeviceGuard guard(device);  // throws if another process holds the GPU in exclusive mode
  return device.name;
}

size_t get_total_memory(int index) {
  size_t free_bytes, total_bytes;
  call_on_device(index, [&] { LDPS_CHECK(cudaMemGetInfo, &free_bytes, &total_bytes); });
  return total_bytes;
}

void call_on_device(int index, const std::function<void()>& work) {
  const DeviceGuard guard{Device(index)};
  work();
}

}  // namespace ldps::cuda
