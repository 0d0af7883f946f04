// The public interface of the CUDA backend.
#pragma once

#include <string>

#include "backends/backend.h"

namespace ldps::cuda {

// Whether there is a driver that sees a GPU, usable or not.
bool is_gpu_present();

// Returns the name of GPU `device`. Throws, with the reason, if the backend cannot run on it.
std::string device_name(int device);

size_t get_total_memory(int device);  // in bytes

// Runs `work` with this GPU as the thread's current one.
void call_on_device(int device, const std::function<void()>& work);

// Packs the weights of `plan` on GPU `device`. `plan` must outlive the backend.
std::unique_ptr<Backend> make_backend(const Plan& plan, int device, Precision precision);

}  // namespace ldps::cuda
