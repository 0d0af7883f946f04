#include "backends/delegate/delegate.h"

#include <algorithm>
#include <chrono>

namespace ldps {
namespace {

// Runs networks with a delegate's NetworkRunner, and forwards all other calls to a native stream.
class DelegatingStream : public Stream {
 public:
  DelegatingStream(std::unique_ptr<Stream> native, const Delegate& delegate, int batch_size)
      : delegate_(delegate),
        timesteps_(native->allocate_tensor(batch_size, 1)),
        native_(std::move(native)) {
    const auto allocate = [this](Index float_count) {
      return library_buffers_.emplace_back(native_->allocate_tensor(1, float_count)).data.get();
    };
    native_->run_external([&](void* handle) {
      runner_ = delegate.create_runner({batch_size, handle, allocate, [this] { synchronize(); }});
    });
  }

  void run_program(Net net, ProgramKind kind, const Tensor& input, const Tensor& output,
                   int timestep) override {
    if (net == Net::denoiser && kind == ProgramKind::forward) {
      native_->apply(Function::copy, timesteps_, timestep);
    }
    const NetworkCall call{.network_name = kNetworkNames[int(net)],
                           .program_name = kProgramNames[int(kind)],
                           .row_count = output.rows,
                           .input = input.row(0),
                           .output = output.row(0),
                           .timesteps = timesteps_.row(0)};
    native_->run_external([&](void*) { kernel_times_ ? profile_call(call) : runner_(call); });
  }

  // A JVP would cost the library another engine or session for each network.
  bool has_jvp(Net) const override { return false; }

  void profile(std::vector<KernelTime>& times) override { kernel_times_ = &times; }

  // The remaining methods forward to the native stream.
  Tensor allocate_tensor(Index row_count, Index column_count) override {
    return native_->allocate_tensor(row_count, column_count);
  }
  Tensor upload_constant(std::span<const float> values, Index row_count) override {
    return native_->upload_constant(values, row_count);
  }
  void upload(const Tensor& destination, const float* source) override {
    native_->upload(destination, source);
  }
  void download(float* destination, const Tensor& source) override {
    native_->download(destination, source);
  }
  void apply(Function function, const Tensor& out, Operand a, Operand b, Operand c) override {
    native_->apply(function, out, a, b, c);
  }
  void axpby(const Tensor& out, Operand a, const Tensor& x, Operand b, const Tensor& y) override {
    native_->axpby(out, a, x, b, y);
  }
  void gemm_nt(const Tensor& out, const Tensor& x, const Tensor& matrix) override {
    native_->gemm_nt(out, x, matrix);
  }
  void gemm_nn(const Tensor& out, const Tensor& x, const Tensor& matrix) override {
    native_->gemm_nn(out, x, matrix);
  }
  void dot(const Tensor& out, const Tensor& x, const Tensor& y) override {
    native_->dot(out, x, y);
  }
  void add_sparse_product(const Tensor& out, const Tensor& x, const SparseMatrix& matrix) override {
    native_->add_sparse_product(out, x, matrix);
  }
  void fill_normal(const Tensor& out, std::uint64_t seed, SampleIndices samples,
                   int draw_index) override {
    native_->fill_normal(out, seed, samples, draw_index);
  }
  void submit() override { native_->submit(); }
  void run_external(const std::function<void(void*)>& callback) override {
    native_->run_external(callback);
  }

 private:
  // Waits for all queued work by downloading one float, since only downloads wait for the device.
  void synchronize() {
    float unused;
    native_->download(&unused, timesteps_.slice(0, 1));
  }

  // Runs `call`, and adds the elapsed time to `kernel_times_`. The library's individual kernels are
  // not visible, so each network pass is reported as one kernel.
  void profile_call(const NetworkCall& call) {
    synchronize();
    const auto start_time = std::chrono::steady_clock::now();
    runner_(call);
    synchronize();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time;
    const std::string network_name(call.network_name), program_name(call.program_name);
    const std::string kernel_name = network_name + " " + program_name;
    auto entry = std::ranges::find(*kernel_times_, kernel_name, &KernelTime::name);
    if (entry == kernel_times_->end()) {
      const double flops = delegate_.flops.at({network_name, program_name});
      entry = kernel_times_->insert(entry, {kernel_name, 0, flops});
    }
    entry->seconds += elapsed.count();
  }

  const Delegate& delegate_;
  NetworkRunner runner_;
  std::vector<Tensor> library_buffers_;              // allocated through Loan::allocate
  std::vector<KernelTime>* kernel_times_ = nullptr;  // null unless profiling
  Tensor timesteps_;
  // Declared last so that it is destroyed first: its pending work may use the members above.
  std::unique_ptr<Stream> native_;
};

// Wraps each stream of a native backend in a DelegatingStream.
class DelegatingBackend : public Backend {
 public:
  DelegatingBackend(std::unique_ptr<Backend> native, Delegate delegate)
      : native_(std::move(native)), delegate_(std::move(delegate)) {}

  // Uses one stream, since the library has its own threads. Divides `sample_count` evenly among the
  // batches, to minimize the unused rows in the last one.
  BatchSchedule schedule_batches(Index sample_count) const override {
    const Index batch_count = (sample_count - 1) / delegate_.max_batch_size + 1;
    return {.stream_count = 1, .batch = int((sample_count - 1) / batch_count + 1)};
  }

  std::unique_ptr<Stream> open_stream(BatchSchedule schedule) override {
    return std::make_unique<DelegatingStream>(native_->open_stream(schedule), delegate_,
                                              schedule.batch);
  }

 private:
  const std::unique_ptr<Backend> native_;
  const Delegate delegate_;
};

}  // namespace

BackendFactory make_delegating_factory(BackendFactory native_factory, Delegate delegate) {
  return [=](const Plan& plan) {
    return std::make_unique<DelegatingBackend>(native_factory(plan), delegate);
  };
}

}  // namespace ldps
