// The host program's callbacks as a forward model, in place of the surrogate.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <span>

#include "backends/forward_model.h"

namespace ldps {

// `predict` maps a field to one output per observation, and `vjp` is its adjoint. Results start as
// zeros. A worker serves one thread at a time, and its `vjp` refers to its last `predict`, so it
// can keep a factorisation. A single worker runs on the calling thread.
class Physics {
 public:
  using Callback =
      std::function<void(int worker, std::span<const double> input, std::span<double> output)>;

  Physics(Callback predict, Callback vjp, int worker_count)
      : predict_(std::move(predict)), vjp_(std::move(vjp)), is_worker_busy_(worker_count) {}

  int get_worker_count() const { return int(is_worker_busy_.size()); }

 private:
  friend class HostForwardModel;
  const Callback predict_, vjp_;
  std::vector<std::atomic<bool>> is_worker_busy_;
};

// Holds one of the workers, for a stream with a batch size of 1. Each call waits for the device.
class HostForwardModel : public ForwardModel {
 public:
  HostForwardModel(Stream& stream, Physics& physics, Index output_size);
  HostForwardModel(const HostForwardModel&) = delete;
  ~HostForwardModel() override { physics_.is_worker_busy_[worker_] = false; }

  Index get_output_size() const override { return output_size_; }
  void predict(const Tensor& parameters, const Tensor& outputs) override {
    run_callback(physics_.predict_, parameters, outputs);
  }
  void compute_vjp(const Tensor& d_outputs, const Tensor& d_parameters) override {
    run_callback(physics_.vjp_, d_outputs, d_parameters);
  }

 private:
  void run_callback(const Physics::Callback& callback, const Tensor& input, const Tensor& output);

  Stream& stream_;
  Physics& physics_;
  const Index output_size_;
  int worker_ = 0;
};

// Schedules one sample per stream, and no more streams than `physics` has workers. If `physics` is
// null, the schedule is that of `backend`.
class HostLimitedBackend : public Backend {
 public:
  HostLimitedBackend(Backend& backend, const Physics* physics)
      : backend_(backend), physics_(physics) {}

  BatchSchedule schedule_batches(Index sample_count) const override {
    const BatchSchedule schedule = backend_.schedule_batches(sample_count);
    if (!physics_) return schedule;
    return {std::min(schedule.stream_count, physics_->get_worker_count()), 1};
  }
  std::unique_ptr<Stream> open_stream(BatchSchedule schedule) override {
    return backend_.open_stream(schedule);
  }

 private:
  Backend& backend_;
  const Physics* physics_;
};

}  // namespace ldps
