#include "inference/runtime.h"

#include <algorithm>

#include "flow/flow_model.h"
#include "inference/ensemble_run.h"
#include "samplers/ldps.h"

namespace ldps {
namespace {

// Copies rows [first, first + count) of `host_rows` to the leading rows of `destination`.
void upload_rows(Stream& stream, const Tensor& destination, const float* host_rows, Index first,
                 Index count) {
  stream.upload(destination.slice(0, count), host_rows + first * destination.cols);
}

// The inverse of `upload_rows`. Throws, naming `description`, if a row is not finite.
void download_rows(Stream& stream, float* host_rows, const Tensor& source, Index first, Index count,
                   const char* description) {
  stream.download(host_rows + first * source.cols, source.slice(0, count));
  for (Index i = first; i < first + count; ++i) {
    require(is_finite(host_rows + i * source.cols, source.cols), Cause::sampling,
            description + (" is NaN or infinite for sample " + std::to_string(i)));
  }
}

// Throws if a negative `margin` shows that the solution of `sample` is invalid.
void require_valid_solution(float margin, Index sample) {
  if (margin >= 0) return;
  throw Error(Cause::sampling,
              "field " + std::to_string(sample) + " has no valid flow solution: " +
                  (margin == -INFINITY ? "the solve failed, since the iteration did not converge "
                                         "or a conductance is out of range"
                                       : "a cell runs dry"));
}

// Returns the first `count` rows of the column `margin`.
std::vector<float> download_margins(Stream& stream, const Tensor& margin, Index count) {
  std::vector<float> margins(count);
  stream.download(margins.data(), margin.slice(0, count));
  return margins;
}

}  // namespace

BackendFactory make_cpu_factory(const std::string& isa, int threads, Precision precision) {
  return [=](const Plan& plan) {
    return cpu::make_backend(plan, threads, isa, precision,
                             plan.has_flow() ? flow::load_batch_solver(plan, isa) : nullptr);
  };
}

const GaussianFits& Runtime::get_gaussian_fits() const {
  const std::lock_guard lock(mutex_);
  if (gaussian_fits_.empty()) gaussian_fits_ = load_gaussian_fits(*backend_, plan_);
  return gaussian_fits_;
}

SamplingReport Runtime::sample(const SamplerFactory& factory,
                               const ObservationModel& observation_model, const Ensemble& ensemble,
                               const ProgressCallback& progress, const RedrawPolicy& policy) const {
  return EnsembleRun(*backend_, plan_, factory, observation_model, ensemble, policy, progress)
      .draw_samples();
}

void Runtime::forward(Net net, Index sample_count, const float* x, int step, float* y,
                      const ProgressCallback& progress) const {
  run_batches(*backend_, sample_count, progress,
              [&](Stream& stream, int batch, const ProgressCounter& advance) {
                return [&, input = stream.allocate_tensor(batch, plan_[net]->inputs),
                        output = stream.allocate_tensor(batch, plan_[net]->outputs)](Index first,
                                                                                     Index count) {
                  upload_rows(stream, input, x, first, count);
                  stream.forward(net, input, output, step);
                  download_rows(stream, y, output, first, count, "the network's result");
                  advance(double(count));
                };
              });
}

void Runtime::predict(Index sample_count, const float* theta, float* outputs,
                      const ProgressCallback& progress, bool* is_valid) const {
  if (is_valid) std::fill_n(is_valid, sample_count, true);
  if (!plan_.has_flow()) return forward(Net::surrogate, sample_count, theta, 0, outputs, progress);
  std::vector<float> margins(sample_count);
  run_batches(*backend_, sample_count, progress,
              [&](Stream& stream, int batch, const ProgressCounter& advance) {
                const auto model = stream.open_flow_model();
                return [&, model, input = stream.allocate_tensor(batch, plan_.get_theta_size()),
                        output = stream.allocate_tensor(batch, model->get_output_size()),
                        margin = stream.allocate_tensor(batch, 1)](Index first, Index count) {
                  upload_rows(stream, input, theta, first, count);
                  model->reset();
                  model->predict(input.slice(0, count), output.slice(0, count));
                  model->compute_margin(margin.slice(0, count));
                  stream.download(outputs + first * output.cols, output.slice(0, count));
                  stream.download(&margins[first], margin.slice(0, count));
                  advance(double(count));
                };
              });
  for (Index i = 0; i < sample_count; ++i) {
    if (is_valid) {
      is_valid[i] = margins[i] >= 0;
    } else {
      require_valid_solution(margins[i], i);
    }
  }
}

void Runtime::misfit_gradient(const ObservationModel& observation_model, Index sample_count,
                              const float* z, int step, float* misfit, float* gradient,
                              const ProgressCallback& progress) const {
  HostLimitedBackend backend(*backend_, observation_model.physics);
  run_batches(
      backend, sample_count, progress,
      [&](Stream& stream, int batch, const ProgressCounter& advance) {
        const auto workspace =
            std::make_shared<SamplerWorkspace>(stream, plan_, batch, observation_model, advance);
        const Context& context = workspace->context;
        return [&, workspace, tweedie = Tweedie(context), input = context.allocate_latent(),
                squared_norm = context.allocate_scalar()](Index first, Index count) mutable {
          upload_rows(stream, input, z, first, count);
          workspace->forward_map.reset();
          if (step >= 0) tweedie.estimate(input, step);
          const Tensor& residual =
              step >= 0 ? tweedie.differentiate() : workspace->forward_map.residual(input);
          if (step < 0) workspace->forward_map.compute_vjp(residual, tweedie.gradient);
          if (workspace->forward_map.has_solver()) {
            Index sample = first;
            for (const float margin :
                 download_margins(stream, workspace->forward_map.compute_margin(), count))
              require_valid_solution(margin, sample++);
          }
          stream.dot(squared_norm, residual, residual);
          stream.apply(Function::mul, tweedie.gradient, tweedie.gradient, 2);
          download_rows(stream, misfit, squared_norm, first, count, "the misfit");
          download_rows(stream, gradient, tweedie.gradient, first, count, "the misfit's gradient");
          advance(double(count));
        };
      });
}

std::vector<KernelTime> Runtime::profile(const ObservationModel& observation_model,
                                         int steps) const {
  const BatchSchedule schedule = backend_->schedule_batches(1);
  const auto stream = backend_->open_stream(schedule);
  const ProgressCounter ignore_progress = [](double) {};
  SamplerWorkspace workspace(*stream, plan_, schedule.batch, observation_model, ignore_progress);
  Tweedie tweedie(workspace.context);
  const Tensor z = workspace.context.allocate_latent();
  stream->fill_normal(z, 0, 0, 0);
  std::vector<KernelTime> times;
  for (int i = -1; i < steps; ++i) {
    if (i == 0) stream->profile(times);  // after one step that warms the caches
    workspace.forward_map.reset();
    tweedie.estimate(z, 0);
    tweedie.differentiate();
  }
  for (KernelTime& time : times) time.seconds /= steps;
  return times;
}

}  // namespace ldps
