// One simulation through time: its solution, its JVP and its VJP.
#pragma once

#include "flow/lanes/input_checks.h"
#include "flow/lanes/readouts.h"
#include "flow/lanes/step_solver.h"

namespace ldps::flow::LDPS_ISA {

// The least saturation of a cell that must be wet, less its threshold, and where it is.
struct Wetness {
  Real value = 1.0;
  Real slope = 0.0;  // by the head of that cell
  Real step = -1.0, node = 0.0, simulation = 0.0;
  Real d_value = 0.0;  // its tangent or cotangent
};

// The samples of one call.
struct Batch {
  Wetness wetness;
  int sample_count = 0;
  LaneMask solved = 0;    // those whose equations were solved
  LaneMask warm = 0;      // those whose heads are a solution for an earlier θ
  LaneMask dry = 0;       // those that are known to be dry, even if their equations were not solved
  LaneMask extended = 0;  // those that have a saturation floor
};

class TimeStepper {
 public:
  TimeStepper(const PreparedProblem& problem, Workspace& workspace, int index, Batch& batch)
      : simulation_(problem.simulations[index]),
        workspace_(workspace),
        memory_(workspace.simulations[index]),
        batch_(batch),
        index_(index),
        initial_heads_(get_reals(memory_.heads)),
        flows_(get_buffer(workspace, Buffer::flows)),
        d_heads_(get_buffer(workspace, Buffer::d_heads)),
        d_old_heads_(get_buffer(workspace, Buffer::d_old_heads)),
        d_log_factors_(get_buffer(workspace, Buffer::d_log_factors)) {}

  // Adds the readouts to the state.
  void simulate() {
    for (FactorSlot& slot : memory_.slots) slot.matrix = -1;
    load_initial_heads();
    ReadoutMap(simulation_, workspace_, -1, initial_heads_)
        .apply<Mode::forward>(initial_heads_, {});
    Real floor = 0.0;
    for (int step = 0; step < simulation_.get_step_count() && batch_.solved; ++step) {
      StepEquations equations = open_step(step);
      StepContext& context = equations.context;
      context.saturation_floor = floor;
      for (const Boundary& boundary : simulation_.boundaries) {
        batch_.solved &= ~to_lanes(find_invalid_levels(context, boundary));
      }
      batch_.solved = StepSolver(equations).solve_step(batch_.solved, batch_.warm);
      floor = get_reals(memory_.saturation_floors)[step] = context.saturation_floor;
      if (simulation_.get_plan(step).reads_flows) {
        equations.compute_residual(flows_);
        link_fixed_flows<Mode::forward>(equations);
      }
      ReadoutMap(simulation_, workspace_, step, context.heads)
          .apply<Mode::forward>(context.heads, flows_);
      update_wetness(context);
    }
    const LaneMask extended = to_lanes(floor > 0.0);
    batch_.extended |= extended;
    // NEWTON has the floor wherever its iteration failed, and the standard formulation only if dry.
    const LaneMask explained = batch_.solved & to_lanes(batch_.wetness.value < 0.0);
    batch_.dry |= simulation_.is_newton ? explained : extended;
    if (simulation_.is_newton) batch_.solved &= ~extended | explained;
  }

  // Adds the readouts' tangents to the state, from those of the factors.
  void propagate_tangents() {
    constexpr Mode kMode = Mode::forward;
    clear_reals(d_heads_, simulation_.unknown_count);
    link_initial_heads<kMode>();
    ReadoutMap(simulation_, workspace_, -1, initial_heads_).apply<kMode>(d_heads_, {});
    for (int step = 0; step < simulation_.get_step_count(); ++step) {
      StepEquations equations = open_factorized_step(step);
      swap_head_derivatives();
      clear_reals(d_heads_, simulation_.unknown_count);
      link_fixed_heads<kMode>(equations);
      clear_reals(equations.residual, simulation_.unknown_count);
      differentiate_terms<kMode>(equations, nullptr);
      equations.solve(kMode);
      for (int i = 0; i < simulation_.unknown_count; ++i) d_heads_[i] += equations.residual[i];
      if (simulation_.get_plan(step).reads_flows) {
        clear_flow_derivatives(equations);
        differentiate_terms<kMode>(equations, flows_);
        link_fixed_flows<kMode>(equations);
      }
      ReadoutMap(simulation_, workspace_, step, equations.context.heads)
          .apply<kMode>(d_heads_, flows_);
      link_wetness<kMode>(step);
    }
  }

  // The transpose of `propagate_tangents`: the same operations, in reverse order.
  void propagate_cotangents() {
    constexpr Mode kMode = Mode::reverse;
    clear_reals(d_heads_, simulation_.unknown_count);
    for (int step = simulation_.get_step_count() - 1; step >= 0; --step) {
      StepEquations equations = open_factorized_step(step);
      const bool reads_flows = simulation_.get_plan(step).reads_flows;
      if (step > 0 || simulation_.nodes.initial_head.factor_count > 0) {  // otherwise it is unused
        clear_reals(d_old_heads_, simulation_.unknown_count);
      }
      if (reads_flows) clear_flow_derivatives(equations);
      link_wetness<kMode>(step);
      ReadoutMap(simulation_, workspace_, step, equations.context.heads)
          .apply<kMode>(d_heads_, flows_);
      if (reads_flows) {
        link_fixed_flows<kMode>(equations);
        differentiate_terms<kMode>(equations, flows_);
      }
      for (int i = 0; i < simulation_.unknown_count; ++i) equations.residual[i] = d_heads_[i];
      equations.solve(kMode);
      differentiate_terms<kMode>(equations, nullptr);
      link_fixed_heads<kMode>(equations);
      swap_head_derivatives();
    }
    ReadoutMap(simulation_, workspace_, -1, initial_heads_).apply<kMode>(d_heads_, {});
    link_initial_heads<kMode>();
  }

 private:
  StepEquations open_step(int step) const {
    return {simulation_, workspace_, memory_, step, batch_.sample_count};
  }

  StepEquations open_factorized_step(int step) const {
    StepEquations equations = open_step(step);
    if (!equations.has_factors()) {
      equations.assemble_system();
      equations.solve_system();
    }
    return equations;
  }

  // Also fails the samples whose K is outside the range in which fp32 factors are reliable.
  void load_initial_heads() {
    constexpr double kMinK = 1e-24, kMaxK = 1e24;
    const Nodes& nodes = simulation_.nodes;
    const Real* factors = get_buffer(workspace_, Buffer::theta_factors);
    if (!memory_.has_initial_heads || nodes.initial_head.factor_count > 0) {
      for (int node = 0; node < simulation_.get_node_count(); ++node) {
        initial_heads_[node] = evaluate_input(nodes.initial_head, node, factors);
      }
      memory_.has_initial_heads = true;
    }
    Real lowest = kMaxK, highest = kMinK;
    const Scaled* const inputs[] = {&nodes.k11, &nodes.k22, &nodes.k33};
    for (const Scaled* input : inputs) {
      for (size_t node = 0; node < input->value.size(); ++node) {
        const Real k = evaluate_input(*input, node, factors);
        lowest = min(k, lowest);
        highest = max(k, highest);
      }
    }
    batch_.solved &= to_lanes((lowest >= kMinK) & (highest <= kMaxK));
  }

  void update_wetness(const StepContext& context) {
    const Nodes& nodes = simulation_.nodes;
    // Under NEWTON, a head in the smoothed corner may as well be below the bottom.
    const Real threshold = max(context.saturation_floor, simulation_.is_newton * kSmoothingWidth);
    Wetness& wetness = batch_.wetness;
    for (const ReadoutTime& time : simulation_.get_plan(context.step).readouts) {
      Real least = wetness.value, least_node = 0.0, least_slope = 0.0;
      for (const int node : time.readout->wet_nodes) {
        const double slope = 1 / (nodes.top[node] - nodes.bottom[node]);
        const Real saturation = (context.heads[node] - nodes.bottom[node]) * slope;
        const Real value = context.is_fixed[node] ? select(saturation < 0.0, saturation, 1.0)
                                                  : saturation - threshold;
        const Mask is_less = value < least;
        least = min(value, least);
        least_node = select(is_less, node, least_node);
        least_slope = select(is_less, slope, least_slope);
      }
      const Mask is_less = least < wetness.value;
      wetness = {least, select(is_less, least_slope, wetness.slope),
                 select(is_less, context.step, wetness.step),
                 select(is_less, least_node, wetness.node),
                 select(is_less, index_, wetness.simulation)};
    }
  }

  template <Mode kMode>
  void link_wetness(int step) {
    Wetness& wetness = batch_.wetness;
    for (int lane = 0; lane < batch_.sample_count; ++lane) {
      if (get_lane(wetness.step, lane) != step || get_lane(wetness.simulation, lane) != index_) {
        continue;
      }
      double& d_head = get_lanes(d_heads_ + int(get_lane(wetness.node, lane)))[lane];
      double& d_value = get_lanes(&wetness.d_value)[lane];
      apply_entry<kMode>(d_value, get_lane(wetness.slope, lane), d_head);
    }
  }

  template <Mode kMode>
  void link_head(int node, const Scaled& input, std::int64_t index, const Real& head) {
    Link<kMode> link{d_heads_[node], d_log_factors_, nullptr};
    link.add_input(input, index, head);
    d_heads_[node] = link.d_value;
  }

  template <Mode kMode>
  void link_initial_heads() {
    if (simulation_.nodes.initial_head.factor_count == 0) return;
    for (int node = 0; node < simulation_.get_node_count(); ++node) {
      link_head<kMode>(node, simulation_.nodes.initial_head, node, initial_heads_[node]);
    }
  }

  template <Mode kMode>
  void link_fixed_heads(const StepEquations& equations) {
    equations.visit_fixed_cells([&](int node, const Scaled* input, std::int64_t index, auto) {
      link_head<kMode>(node, *input, index, equations.context.heads[node]);
    });
  }

  // A fixed cell supplies what flows out of it through its connections.
  template <Mode kMode>
  void link_fixed_flows(const StepEquations& equations) {
    equations.visit_fixed_cells([&](int node, auto, auto, std::int64_t flow_index) {
      apply_entry<kMode>(flows_[flow_index], -1.0, equations.residual[node]);
    });
  }

  void clear_flow_derivatives(const StepEquations& equations) {
    clear_reals(flows_, simulation_.flow_offsets.back());
    clear_reals(equations.residual, simulation_.unknown_count);
  }

  // Without `d_flows`, omits the free heads, for which the caller solves.
  template <Mode kMode>
  void differentiate_terms(const StepEquations& equations, Real* d_flows) {
    visit_terms(equations.context,
                Differentiator<kMode>{equations.context.is_fixed, equations.residual, d_flows,
                                      d_heads_, d_old_heads_, d_log_factors_, d_flows != nullptr});
  }

  void swap_head_derivatives() {
    Real* const d_heads = d_heads_;
    d_heads_ = d_old_heads_;
    d_old_heads_ = d_heads;
  }

  const PreparedSimulation& simulation_;
  Workspace& workspace_;
  SimulationWorkspace& memory_;
  Batch& batch_;
  const int index_;
  Real *initial_heads_, *flows_, *d_heads_, *d_old_heads_, *d_log_factors_;
};

}  // namespace ldps::flow::LDPS_ISA
