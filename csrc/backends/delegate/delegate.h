// A backend that delegates the networks to an external library, such as ONNX Runtime or TensorRT.
// It wraps a native backend, which still owns the buffers and runs the vector operations, so the
// samplers need no changes.
#pragma once

#include "backends/backend.h"

namespace ldps {

// The resources of one stream that the external library may use while the stream is open.
struct StreamResources {
  int batch;     // maximum number of rows in a NetworkCall
  void* handle;  // the native stream; see Stream::run_external
  // Allocates device memory, which is freed when the stream closes.
  std::function<float*(Index float_count)> allocate;
  // Blocks until the device has finished all work queued on the stream.
  std::function<void()> wait;
};

// A request to run one program of a network. The pointers are to contiguous row-major device
// arrays with `row_count` rows.
struct NetworkCall {
  std::string_view network_name;
  std::string_view program_name;  // "forward" or "vjp"
  Index row_count;
  float* input;
  float* output;
  float* timesteps;  // one per row; valid in a forward call of the denoiser
};

// Runs a NetworkCall. It is called with the device current and earlier work submitted, but possibly
// still running. It must either queue its work on Loan::handle, or call Loan::wait first and finish
// its work before returning.
using NetworkRunner = std::function<void(const NetworkCall&)>;

// The adapter of an external library.
struct Delegate {
  std::function<NetworkRunner(const StreamResources&)> create_runner;  // called once per stream
  Index max_batch_size;
  // The floating-point operations of each program, by network name and program name.
  std::map<std::pair<std::string, std::string>, double> flops;
};

// Returns a factory of backends that run the networks with `delegate`, and everything else with a
// backend from `native_factory`. The plan does not need to contain kernels.
BackendFactory make_delegating_factory(BackendFactory native_factory, Delegate delegate);

}  // namespace ldps
