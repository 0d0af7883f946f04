// The types that all samplers use.
#pragma once

#include <algorithm>
#include <cmath>

#include "backends/batches.h"
#include "core/error.h"
#include "samplers/forward_map.h"

namespace ldps {

// Counts, on the device, the steps that each sample completed before its first non-finite value.
class NonFiniteMonitor {
 public:
  NonFiniteMonitor(Stream& stream, int batch)
      : stream_(stream),
        is_step_finite_(stream.allocate_tensor(batch, 1)),
        is_finite_(stream.allocate_tensor(batch, 1)),
        completed_steps_(stream.allocate_tensor(batch, 1)) {}

  void start() {
    stream_.apply(Function::copy, is_finite_, 1);
    stream_.apply(Function::copy, completed_steps_, 0);
    step_count_ = 0;
  }

  // Ends a step whose result is x.
  void finish_step(const Tensor& x) {
    stream_.dot(is_step_finite_, x, x);
    stream_.apply(Function::gt, is_step_finite_, INFINITY, is_step_finite_);
    stream_.apply(Function::mul, is_finite_, is_finite_, is_step_finite_);
    stream_.apply(Function::add, completed_steps_, completed_steps_, is_finite_);
    stream_.submit();
    ++step_count_;
  }

  const Tensor& get_finite_mask() const { return is_finite_; }  // 1, or 0 after a failure

  int get_step_count() const { return step_count_; }

  // The steps that each of the first `count` samples completed. Waits for the device.
  std::vector<float> download_completed_steps(Index count) const {
    std::vector<float> completed_steps(count);
    stream_.download(completed_steps.data(), completed_steps_.slice(0, count));
    return completed_steps;
  }

 private:
  Stream& stream_;
  Tensor is_step_finite_, is_finite_, completed_steps_;
  int step_count_ = 0;
};

// Returns whether any sample's entry in `mask` is not 0. Waits for the device.
inline bool is_any_set(Stream& stream, const Tensor& mask) {
  std::vector<float> values(mask.rows);
  stream.download(values.data(), mask);
  return std::ranges::any_of(values, [](float value) { return value != 0; });
}

// A batch runs each pass on all its rows. So where few rows need one, they leave the batch, and are
// drawn again from the start in a smaller one, which gives the same samples.
class Deferral {
 public:
  // Starts a batch of `count` samples. The rows after them are padding.
  void start(Index count, bool is_allowed) {
    is_deferred_.assign(count, false);
    is_allowed_ = is_allowed;
  }

  // Returns whether the batch must run a pass for the rows whose entry in `mask` is not 0.
  bool select_rows(std::span<const float> mask) {
    constexpr size_t kMinRowsPerDeferral = 4;
    size_t count = 0;
    for (size_t i = 0; i < is_deferred_.size(); ++i) count += mask[i] != 0 && !is_deferred_[i];
    // At most half of the rows leave in all, so that each later batch is smaller.
    const size_t total_count = count + size_t(std::ranges::count(is_deferred_, true));
    if (!is_allowed_ ||
        std::max(count * kMinRowsPerDeferral, 2 * total_count) > is_deferred_.size())
      return count > 0;
    for (size_t i = 0; i < is_deferred_.size(); ++i)
      is_deferred_[i] = is_deferred_[i] || mask[i] != 0;
    return false;
  }

  bool is_deferred(Index row) const { return is_deferred_[row]; }

 private:
  std::vector<bool> is_deferred_;
  bool is_allowed_ = false;
};

// Per-stream sampler dependencies.
struct Context {
  Stream& stream;
  const Plan& plan;
  int batch;
  ForwardMap& forward_map;
  NonFiniteMonitor& monitor;
  const ProgressCounter& advance;
  bool is_redraw = false;         // the first attempt failed, so the sampler may take more steps
  const Tensor* start = nullptr;  // for a warm start, an earlier latent for each row
  Index start_count = 0;  // samples from this index on repeat the start of an earlier sample
  Deferral* deferral = nullptr;

  // Returns whether to run a pass for the rows of `mask`. If not, those rows' results are
  // discarded. Waits for the device.
  bool select_rows(const Tensor& mask) const {
    if (!deferral) return is_any_set(stream, mask);
    std::vector<float> values(mask.rows);
    stream.download(values.data(), mask);
    return deferral->select_rows(values);
  }

  // Returns a copy that reports its progress to `counter`.
  Context with_progress(const ProgressCounter& counter) const {
    return {stream,  plan,      batch, forward_map, monitor,
            counter, is_redraw, start, start_count, deferral};
  }

  Tensor allocate_scalar() const { return stream.allocate_tensor(batch, 1); }
  Tensor allocate_latent() const {
    return stream.allocate_tensor(batch, plan[Net::denoiser]->inputs);
  }
};

// Owns what a Context refers to.
struct SamplerWorkspace {
  SamplerWorkspace(Stream& stream, const Plan& plan, int batch,
                   const ObservationModel& observation_model, const ProgressCounter& advance)
      : forward_map(stream, plan, batch, observation_model),
        monitor(stream, batch),
        context{stream, plan, batch, forward_map, monitor, advance} {}
  ForwardMap forward_map;
  NonFiniteMonitor monitor;
  Context context;
};

// Where a sampler last evaluated the forward map. At `result`, its prediction and field are reused.
enum class LastEvaluation { elsewhere, result };

// Turns standard normal z (draw 0 of each sample) into clean latents, in place. In a step, only a
// host's physics, DiffStateGrad's SVD and a test of convergence wait for the device.
using Sampler =
    std::function<LastEvaluation(const Tensor& z, std::uint64_t seed, SampleIndices samples)>;
using SamplerFactory = std::function<Sampler(const Context&)>;

}  // namespace ldps
