// The flow solver's arithmetic, compiled once for each instruction set into the namespace LDPS_ISA.
//
// This directory must not call library templates other than trivial accessors: the linker keeps a
// single instantiation of each, which may be one for an instruction set that the processor lacks.
#include "flow/lane_solver.h"

#include "flow/lanes/rows.h"
#include "flow/lanes/time_stepper.h"

namespace ldps::flow::LDPS_ISA {
namespace {

class IsaSolver final : public LaneSolver {
 public:
  IsaSolver(const PreparedProblem& problem, Workspace& workspace)
      : problem_(problem),
        workspace_(workspace),
        factors_(get_buffer(workspace, Buffer::theta_factors)),
        d_log_factors_(get_buffer(workspace, Buffer::d_log_factors)),
        state_(get_buffer(workspace, Buffer::state)) {}

  void predict(int sample_count, InputRows theta, OutputRows states) override {
    batch_ = {.wetness = {}, .sample_count = sample_count, .warm = batch_.warm};
    load_rows(theta, sample_count, problem_.theta_size, factors_);
    batch_.solved = compute_factors() & ((LaneMask{1} << sample_count) - 1);
    clear_reals(state_, problem_.state_size);
    run_simulations(&TimeStepper::simulate);
    classify_samples();
    store_rows(state_, batch_.solved, sample_count, problem_.state_size, states);
  }

  Status get_status(int sample) const override {
    if (!((batch_.solved | batch_.dry) >> sample & 1)) return Status::failed;
    return get_wetness(sample) < 0 ? Status::dry : Status::valid;
  }

  double get_wetness(int sample) const override { return get_lane(batch_.wetness.value, sample); }

  void compute_vjp(InputRows d_states, OutputRows d_theta, InputRows d_wetness) override {
    load_rows(d_states, batch_.sample_count, problem_.state_size, state_);
    load_rows(d_wetness, batch_.sample_count, 1, &batch_.wetness.d_value);
    clear_reals(d_log_factors_, problem_.theta_size + 1);
    if (batch_.solved) run_simulations(&TimeStepper::propagate_cotangents);
    scale_field_derivatives();
    store_rows(d_log_factors_, batch_.solved, batch_.sample_count, problem_.theta_size, d_theta);
  }

  void compute_jvp(InputRows d_theta, OutputRows d_states, OutputRows d_wetness) override {
    load_rows(d_theta, batch_.sample_count, problem_.theta_size, d_log_factors_);
    d_log_factors_[problem_.theta_size] = 0.0;
    scale_field_derivatives();
    clear_reals(state_, problem_.state_size);
    batch_.wetness.d_value = 0.0;
    if (batch_.solved) run_simulations(&TimeStepper::propagate_tangents);
    store_rows(state_, batch_.solved, batch_.sample_count, problem_.state_size, d_states);
    store_rows(&batch_.wetness.d_value, batch_.solved, batch_.sample_count, 1, d_wetness);
  }

  void reset(LaneMask lanes) override { batch_.warm &= ~lanes; }

 private:
  static constexpr double kLn10 = 2.302585092994046;

  void run_simulations(void (TimeStepper::*method)()) {
    for (size_t i = 0; i < problem_.simulations.size(); ++i) {
      TimeStepper stepper(problem_, workspace_, int(i), batch_);
      (stepper.*method)();
    }
  }

  // Replaces θ by its factors. Returns the lanes in which those in use are in range.
  LaneMask compute_factors() {
    constexpr double kMaxExponent = 200, kMaxFactor = 1e87;
    Mask is_valid = ~Mask{};
    for (int i = 0; i < problem_.theta_size; ++i) {
      const Transform transform = i < problem_.field_size ? problem_.transform : Transform::ln;
      Real& factor = factors_[i];
      if (!problem_.is_theta_used[i]) {
        factor = 1.0;
      } else if (transform == Transform::linear) {
        is_valid = is_valid & (abs(factor) < kMaxFactor);
        factor = select(abs(factor) < kTiny, kTiny, factor);  // derivatives divide by it
      } else {
        const Real exponent = transform == Transform::log10 ? kLn10 * factor : factor;
        const Mask is_in_range = abs(exponent) < kMaxExponent;
        is_valid = is_valid & is_in_range;
        factor = exp(keep(is_in_range, exponent));
      }
    }
    factors_[problem_.theta_size] = 1.0;
    return to_lanes(is_valid);
  }

  // Multiplies by ∂ln factor / ∂θ.
  void scale_field_derivatives() {
    for (int i = 0; problem_.transform != Transform::ln && i < problem_.field_size; ++i) {
      d_log_factors_[i] *= problem_.transform == Transform::log10 ? kLn10 : 1.0 / factors_[i];
    }
  }

  // Makes the wetness negative in every sample that is not valid.
  void classify_samples() {
    constexpr double kBarelyDry = -1e-3;
    Wetness& wetness = batch_.wetness;
    const Mask is_failed = ~to_mask(batch_.solved);
    const Mask is_constant = is_failed | (to_mask(batch_.extended) & (wetness.value >= 0.0));
    wetness.value = select(is_constant, select(is_failed, -1.0, kBarelyDry), wetness.value);
    wetness.slope = keep(~is_constant, wetness.slope);
    batch_.warm = batch_.solved & ~batch_.extended;
  }

  Batch batch_;
  const PreparedProblem& problem_;
  Workspace& workspace_;
  Real *factors_, *d_log_factors_, *state_;
};

}  // namespace

LaneSolver* create_lane_solver(const PreparedProblem& problem, Workspace& workspace) {
  return new IsaSolver(problem, workspace);
}

}  // namespace ldps::flow::LDPS_ISA
