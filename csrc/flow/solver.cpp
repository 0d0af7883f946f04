#include "flow/solver.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "flow/lane_solver.h"

namespace ldps::flow {
namespace {

constexpr double kBytesPerGib = 1 << 30;
constexpr double kMaxBytesPerSample = 2 * kBytesPerGib;

LaneSolverFactory* select_factory([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::avx512) return avx512::create_lane_solver;
  if (isa == Isa::avx2) return avx2::create_lane_solver;
#endif
  return portable::create_lane_solver;
}

// Assumes a warm start, with the typical counts of iterations.
double estimate_simulation_flops(const PreparedSimulation& simulation) {
  constexpr double kFlopsPerTerm = 40;
  const double step_count = simulation.get_step_count();
  const double sweep_flops =
      kFlopsPerTerm * double(simulation.flow_offsets.back() + simulation.unknown_count);
  const auto estimate = [&](const FactorOptions& options, double factorizations, double solves) {
    const FactorCost cost = simulation.pattern->estimate_cost(options);
    return factorizations * cost.factorize_flops + solves * (cost.solve_flops + sweep_flops);
  };
  const double repeated = std::max(simulation.matrix_count - simulation.slot_count, 0);
  if (simulation.is_linear) {
    return estimate(simulation.factor_options, simulation.matrix_count + repeated, 3 * step_count);
  }
  const double picard_count = step_count * (simulation.removes_cells ? 4 : simulation.uses_picard);
  return estimate(simulation.factor_options, 2.5 * step_count + repeated, 6 * step_count) +
         estimate(simulation.picard_options, picard_count, picard_count);
}

}  // namespace

Problem::Problem(std::string_view bytes, const std::string& isa, FactorPrecision precision)
    : prepared_(
          std::make_unique<PreparedProblem>(parse_description(bytes), select_isa(isa), precision)) {
  const double sample_bytes = Workspace::estimate_bytes(*prepared_) / get_lane_count();
  require(sample_bytes <= kMaxBytesPerSample, Cause::model,
          "the flow problem needs " + format_number(sample_bytes / kBytesPerGib, 3) +
              " GiB for each sample; the limit is 2 GiB");
}

Problem::~Problem() = default;

std::int64_t Problem::get_theta_size() const { return prepared_->theta_size; }
std::int64_t Problem::get_state_size() const { return prepared_->state_size; }
int Problem::get_lane_count() const { return flow::get_lane_count(prepared_->isa); }

bool Problem::can_be_dry() const {
  return std::ranges::any_of(prepared_->readouts,
                             [](const auto& readout) { return !readout.wet_nodes.empty(); });
}

double Problem::estimate_flops() const {
  constexpr double kFlopsPerExponential = 30;
  double flops = kFlopsPerExponential * prepared_->theta_size;
  for (const PreparedSimulation& simulation : prepared_->simulations) {
    flops += estimate_simulation_flops(simulation);
  }
  for (const Readout& readout : prepared_->readouts) {
    flops += 4.0 * double(readout.step.size()) * double(readout.source.size());
  }
  return flops;
}

std::int64_t Problem::estimate_solver_bytes() const {
  return std::int64_t(Workspace::estimate_bytes(*prepared_));
}

// Defined here, so that only the baseline instruction set has them.
LaneSolver::LaneSolver() = default;
LaneSolver::~LaneSolver() = default;

Solver::Solver(std::shared_ptr<const Problem> problem)
    : problem_(std::move(problem)),
      workspace_(std::make_unique<Workspace>(*problem_->prepared_)),
      lanes_(select_factory(problem_->prepared_->isa)(*problem_->prepared_, *workspace_)) {}

Solver::~Solver() = default;

void Solver::predict(int sample_count, InputRows theta, OutputRows states) {
  if (sample_count < 0 || sample_count > problem_->get_lane_count()) {
    throw std::logic_error("`sample_count` is negative or exceeds the flow solver's lane count");
  }
  lanes_->predict(sample_count, theta, states);
}

Status Solver::get_status(int sample) const { return lanes_->get_status(sample); }
double Solver::get_wetness(int sample) const { return lanes_->get_wetness(sample); }

void Solver::compute_vjp(InputRows d_states, OutputRows d_theta, InputRows d_wetness) {
  lanes_->compute_vjp(d_states, d_theta, d_wetness);
}

void Solver::compute_jvp(InputRows d_theta, OutputRows d_states, OutputRows d_wetness) {
  lanes_->compute_jvp(d_theta, d_states, d_wetness);
}

void Solver::reset(int sample) { lanes_->reset(LaneMask{1} << sample); }
void Solver::reset() { lanes_->reset(~LaneMask{0}); }

}  // namespace ldps::flow
