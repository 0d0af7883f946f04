// What the terms of one time step's equations are evaluated at.
//
// A term is a flow into a cell. Each is written once, with its partial derivatives, and passed to
// a visitor (visitors.h), which makes residuals, a matrix, a JVP or a VJP from it:
//
//   visitor.visit_cell(node, flow_index, flow, ∂flow/∂head, [&](auto& link) {
//     link.add_input(array, index, ∂flow/∂ln input);
//   });
#pragma once

#include "flow/lanes/real.h"
#include "flow/prepared_problem.h"

namespace ldps::flow::LDPS_ISA {

inline constexpr double kRemovedHead = -1e30;    // marks a cell that went dry, as in MODFLOW
inline constexpr double kSmoothingWidth = 1e-6;  // NEWTON's, as a fraction of a cell's thickness
inline constexpr double kTiny = 1e-150;          // prevents a division by 0

// A Scaled by value, so that a loop can keep it in registers, or give it a constant `factor_count`.
struct InputView {
  LDPS_FLOW_INLINE InputView(const Scaled& input) : InputView(input, input.factor_count) {}
  LDPS_FLOW_INLINE InputView(const Scaled& input, int factor_count)
      : values(input.value.data()),
        theta_indices(input.theta_index.data()),
        factor_count(factor_count) {}

  const double* values;
  const std::int32_t* theta_indices;
  int factor_count;
};

LDPS_FLOW_INLINE Real evaluate_input(InputView input, std::int64_t index,
                                     const Real* theta_factors) {
  Real value = input.values[index];
  const std::int32_t* entries = input.theta_indices + index * input.factor_count;
  for (int i = 0; i < input.factor_count; ++i) value *= theta_factors[entries[i]];
  return value;
}

struct StepContext {
  LDPS_FLOW_INLINE Real get_input(InputView input, std::int64_t index) const {
    return evaluate_input(input, index, theta_factors);
  }

  LDPS_FLOW_INLINE Mask is_present(int node) const { return ~(heads[node] <= kRemovedHead); }

  // Returns `value`, or 0 where `node` was removed.
  LDPS_FLOW_INLINE Real keep_present(int node, const Real& value) const {
    return simulation.removes_cells ? keep(is_present(node), value) : value;
  }

  // Returns the saturated fraction of `node` at `head`. NEWTON rounds its corners with parabolas.
  LDPS_FLOW_INLINE Tangent compute_saturation(int node, const Real& head) const {
    const double bottom = simulation.nodes.bottom[node];
    const double inverse_thickness = 1 / (simulation.nodes.top[node] - bottom);
    const Real x = clamp((head - bottom) * inverse_thickness, 0.0, 1.0);
    if (!simulation.is_newton) {
      return {x, keep((head > bottom) & (head < simulation.nodes.top[node]), inverse_thickness)};
    }
    constexpr double kGain = 1 / (1 - kSmoothingWidth);
    const Real distance = min(x, 1.0 - x), corner = min(distance, kSmoothingWidth);
    const Real slope = corner * (kGain / kSmoothingWidth);
    const Real rise = 0.5 * slope * corner + kGain * (distance - corner);
    return {select(x < 0.5, rise, 1.0 - rise), slope * inverse_thickness};
  }

  // The least saturation that a horizontal conductance uses. MODFLOW's equations have 0.
  Real saturation_floor;
  const PreparedSimulation& simulation;
  const Real* theta_factors;
  const std::uint8_t* is_fixed;
  const Real* old_heads;
  Real* heads;  // followed by the inflow of each reach
  int step;
  bool is_picard = false;  // whether derivatives treat conductances as constant
};

}  // namespace ldps::flow::LDPS_ISA
