#include "samplers/hmc.h"

namespace ldps {
namespace {

using enum Function;

// The standard deviation of ln ε between moves. Short steps let a chain leave a stiff region, and
// varying lengths prevent periodic trajectories.
constexpr double kStepSizeJitter = 0.3;
constexpr double kMaxEnergyError = 1000;  // a trajectory that exceeds it has diverged
// A state on the very edge of the valid fields could be invalid when it is solved again.
constexpr double kMinMargin = 1e-4;
// Draw indices below this belong to the sampler that starts the chain.
constexpr int kFirstDrawIndex = 1 << 24, kDrawsPerMove = 3;

Tensor upload_transformed(Stream& stream, std::span<const float> values,
                          double (*transform)(double)) {
  std::vector<float> results;
  for (const double value : values) results.push_back(float(transform(value)));
  return stream.upload_constant(results);
}

class CorrectedSampler {
 public:
  CorrectedSampler(const Context& context, const SamplerFactory& initial_sampler,
                   double initial_fraction, const MoveSettings& settings, Index move_count)
      : stream_(context.stream),
        move_count_(move_count),
        move_progress_(context.batch * (1 - initial_fraction) / double(move_count)),
        advance_([&advance = context.advance, initial_fraction](double samples) {
          advance(samples * initial_fraction);
        }),
        initial_sampler_(initial_sampler(context.with_progress(advance_))),
        kernel_(context, settings) {}

  LastEvaluation draw(const Tensor& z, std::uint64_t seed, SampleIndices samples) {
    initial_sampler_(z, seed, samples);
    kernel_.start(z);
    for (Index move = 0; move < move_count_; ++move)
      kernel_.take_move(seed, samples, move, move_progress_);
    stream_.apply(copy, z, kernel_.compute_latent());
    return LastEvaluation::elsewhere;
  }

 private:
  Stream& stream_;
  const Index move_count_;
  const double move_progress_;
  const ProgressCounter advance_;
  const Sampler initial_sampler_;
  HmcKernel kernel_;
};

}  // namespace

MoveSettings::MoveSettings(Stream& stream, std::shared_ptr<const GaussianFit> prior,
                           const Metric& metric, double step_size, int step_count)
    : prior(prior),
      prior_std(upload_transformed(stream, prior->variance, [](double x) { return std::sqrt(x); })),
      center(stream.upload_constant(metric.center)),
      axes(stream.upload_constant(metric.axes.values, metric.axes.rows)),
      scale_excess(upload_transformed(stream, metric.stds, [](double x) { return x - 1; })),
      inverse_scale_excess(
          upload_transformed(stream, metric.stds, [](double x) { return 1 / x - 1; })),
      step_size(step_size),
      step_count(step_count) {}

HmcKernel::HmcKernel(const Context& context, const MoveSettings& settings)
    : context_(context),
      stream_(context.stream),
      settings_(settings),
      coordinates_(context.stream, *settings.prior, context.batch) {}

HmcKernel::State HmcKernel::allocate_state() const {
  return {coordinates_.allocate(), coordinates_.allocate(), context_.allocate_scalar(),
          coordinates_.allocate(), coordinates_.allocate()};
}

// Multiplies the component of x along axis k by 1 + excess[k].
void HmcKernel::scale_axes(const Tensor& x, const Tensor& excess) const {
  stream_.gemm_nt(components_, x, settings_.axes);
  stream_.apply(mul, components_, components_, excess);
  stream_.gemm_nn(scratch_, components_, settings_.axes);
  stream_.apply(add, x, x, scratch_);
}

const Tensor& HmcKernel::to_latent(const Tensor& position) const {
  stream_.apply(mul, scratch_, position, settings_.prior_std);
  return coordinates_.to_latent(scratch_);
}

const Tensor& HmcKernel::compute_latent() const { return to_latent(state_.position); }

// Derives the other members of `state` from `state.w`.
void HmcKernel::evaluate(const State& state) const {
  stream_.apply(copy, state.position, state.w);
  scale_axes(state.position, settings_.scale_excess);
  stream_.apply(add, state.position, state.position, settings_.center);

  const Tensor& residual = context_.forward_map.residual(to_latent(state.position));
  stream_.dot(state.potential, residual, residual);
  stream_.dot(scalar_, state.position, state.position);
  stream_.axpby(state.potential, 0.5, state.potential, 0.5, scalar_);

  context_.forward_map.compute_vjp(residual, latent_scratch_);
  coordinates_.from_direction(state.misfit_gradient, latent_scratch_);
  stream_.apply(mul, state.misfit_gradient, state.misfit_gradient, settings_.prior_std);
  stream_.apply(add, state.force, state.misfit_gradient, state.position);
  scale_axes(state.force, settings_.scale_excess);
  stream_.apply(sub, state.force, state.force, state.w);
}

void HmcKernel::start(const Tensor& z) {
  stream_.apply(sub, latent_scratch_, z, settings_.prior->mean);
  coordinates_.from_direction(state_.w, latent_scratch_);
  stream_.apply(div, state_.w, state_.w, settings_.prior_std);
  stream_.apply(sub, state_.w, state_.w, settings_.center);
  scale_axes(state_.w, settings_.inverse_scale_excess);
  context_.forward_map.reset();
  evaluate(state_);
  stream_.apply(copy, step_size_, settings_.step_size);
  stream_.submit();
}

void HmcKernel::compute_energy(const Tensor& energy, const State& state) const {
  stream_.dot(energy, momentum_, momentum_);
  stream_.axpby(energy, 0.5, energy, 1, state.potential);
}

// A half kick, the exact flow of the metric's Gaussian (a rotation), and a half kick.
void HmcKernel::take_step() const {
  stream_.axpby(momentum_, 1, momentum_, kick_, proposal_.force);
  // A diverged row becomes NaN, which keeps extreme fields away from a host's physics.
  compute_energy(energy_error_, proposal_);
  stream_.apply(sub, energy_error_, energy_error_, initial_energy_);
  stream_.apply(gt, scalar_, kMaxEnergyError, energy_error_);
  stream_.apply(where, momentum_, scalar_, momentum_, NAN);

  stream_.axpby(scratch_, cos_, proposal_.w, sin_, momentum_);
  stream_.axpby(momentum_, cos_, momentum_, negative_sin_, proposal_.w);
  stream_.apply(copy, proposal_.w, scratch_);
  evaluate(proposal_);
  stream_.axpby(momentum_, 1, momentum_, kick_, proposal_.force);
  stream_.submit();
}

void HmcKernel::accept_or_reject() const {
  compute_energy(energy_error_, proposal_);
  stream_.apply(sub, energy_error_, energy_error_, initial_energy_);
  // Half the squared norm of two normal deviates is distributed as −ln(uniform). A comparison with
  // NaN is false.
  stream_.dot(scalar_, normal_pair_, normal_pair_);
  stream_.apply(mul, scalar_, scalar_, 0.5);
  stream_.apply(gt, scalar_, scalar_, energy_error_);
  // A trajectory may cross invalid fields, but not end in one. That rejection does not adapt the
  // step size, which could not prevent it.
  if (context_.forward_map.has_margin()) {
    stream_.apply(ge, is_valid_, context_.forward_map.compute_margin(), kMinMargin);
    stream_.apply(mul, scalar_, scalar_, is_valid_);
  }
  for (const auto member :
       {&State::position, &State::misfit_gradient, &State::potential, &State::w, &State::force}) {
    stream_.apply(where, state_.*member, scalar_, proposal_.*member, state_.*member);
  }
}

void HmcKernel::take_move(std::uint64_t seed, SampleIndices samples, Index move_index,
                          double progress) {
  const int draw_index = kFirstDrawIndex + kDrawsPerMove * int(move_index);
  coordinates_.fill_normal(momentum_, seed, samples, draw_index);
  stream_.fill_normal(scalar_, seed, samples, draw_index + 1);
  stream_.fill_normal(normal_pair_, seed, samples, draw_index + 2);
  stream_.apply(mul, scalar_, scalar_, kStepSizeJitter);
  stream_.apply(exp, scalar_, scalar_);
  stream_.apply(mul, scalar_, scalar_, step_size_);
  stream_.apply(mul, kick_, scalar_, -0.5);
  stream_.apply(cos, cos_, scalar_);
  stream_.apply(sin, sin_, scalar_);
  stream_.apply(neg, negative_sin_, sin_);

  compute_energy(initial_energy_, state_);
  for (const auto member : {&State::potential, &State::w, &State::force})
    stream_.apply(copy, proposal_.*member, state_.*member);
  for (int step = 0; step < settings_.step_count; ++step) {
    take_step();
    context_.advance(progress / settings_.step_count);
  }
  accept_or_reject();
}

void HmcKernel::adapt_step_size(double target, double gain, double max_step_size) {
  stream_.apply(gt, scalar_, kMaxEnergyError, energy_error_);
  stream_.apply(where, scalar_, scalar_, energy_error_, kMaxEnergyError);
  stream_.apply(max, scalar_, scalar_, 0);
  stream_.apply(neg, scalar_, scalar_);
  stream_.apply(exp, scalar_, scalar_);  // the acceptance probability
  stream_.apply(fma, scalar_, scalar_, gain, -gain * target);
  stream_.apply(exp, scalar_, scalar_);
  stream_.apply(mul, step_size_, step_size_, scalar_);
  stream_.apply(min, step_size_, step_size_, max_step_size);
}

SamplerFactory append_moves(SamplerFactory initial_sampler, int initial_step_count,
                            const MoveSettings& settings, Index move_count) {
  const double initial_fraction =
      initial_step_count / double(initial_step_count + move_count * settings.step_count);
  return [=](const Context& context) -> Sampler {
    return std::bind_front(&CorrectedSampler::draw,
                           std::make_shared<CorrectedSampler>(
                               context, initial_sampler, initial_fraction, settings, move_count));
  };
}

}  // namespace ldps
