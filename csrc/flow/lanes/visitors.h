// What is computed from the terms of a step's equations, R(heads, old heads, θ) = 0.
//
// R is the net flow into each cell. A visitor has a method for each shape of term: a connection's
// flow into `first` and out of `second`; a flow into one cell; and one into `row` (−1 for none)
// that depends on two unknowns. `needs_boundary` is false if a boundary's terms would add nothing.
#pragma once

#include "flow/lanes/connections.h"
#include "flow/lanes/streams.h"

namespace ldps::flow::LDPS_ISA {

template <class Visitor>
void visit_terms(const StepContext& context, const Visitor& visitor) {
  visit_connections(context, visitor);
  visit_cell_terms(context, visitor);
  if (context.simulation.has_streams) visit_streams(context, visitor);
}

// Adds to R, and to whichever of the other arrays are not null: each term's flow, and −∂R/∂heads
// among the cells that are not fixed, in the form of MatrixValues.
struct Assembler {
  bool needs_boundary(const Boundary&) const { return true; }

  template <class Links>
  LDPS_FLOW_INLINE void visit_connection(int index, int first, int second, const Real& flow,
                                         const Real& first_slope, const Real& second_slope,
                                         const Links&) const {
    residual[first] += flow;
    residual[second] -= flow;
    if (flows) flows[index] = flow;
    if (!column_sums) return;
    if (is_fixed[first] | is_fixed[second]) [[unlikely]] {
      column_sums[first] -= first_slope;
      column_sums[second] += second_slope;
      upper[index] = 0.0;
      if (lower) lower[index] = 0.0;
    } else {
      upper[index] = -second_slope;
      if (lower) lower[index] = first_slope;
    }
  }

  template <class Links>
  LDPS_FLOW_INLINE void visit_cell(int node, std::int64_t flow_index, const Real& flow,
                                   const Real& slope, const Links&) const {
    residual[node] += flow;
    if (flows && flow_index >= 0) flows[flow_index] += flow;
    if (column_sums) column_sums[node] -= slope;
  }

  template <class Links>
  void visit_coupled(int row, std::int64_t flow_index, const Real& flow,
                     const Coupling (&couplings)[2], const Links&) const {
    if (flows && flow_index >= 0) flows[flow_index] += flow;
    if (row < 0) return;
    residual[row] += flow;
    for (const auto& [unknown, edge, slope] : couplings) {
      if (!column_sums || unknown < 0 || is_fixed[unknown]) continue;
      column_sums[unknown] -= slope;
      if (unknown != row) (row < unknown ? upper : lower)[edge] -= slope;
    }
  }

  const std::uint8_t* is_fixed;
  Real* residual;
  Real *flows = nullptr, *column_sums = nullptr, *upper = nullptr, *lower = nullptr;
};

// Adds ∂R/∂head of the terms that depend on one cell.
struct SlopeCollector {
  bool needs_boundary(const Boundary& boundary) const { return boundary.kind != BoundaryKind::rch; }

  template <class Links>
  LDPS_FLOW_INLINE void visit_cell(int node, std::int64_t, const Real&, const Real& slope,
                                   const Links&) const {
    slopes[node] += slope;
  }

  Real* slopes;
};

enum class Mode { forward, reverse };

// One entry of a linear map: adds to `output` in forward mode, and to `input` in reverse mode.
template <Mode kMode, class Value, class Weight>
LDPS_FLOW_INLINE void apply_entry(Value& output, const Weight& weight, Value& input) {
  if constexpr (kMode == Mode::forward) {
    output += weight * input;
  } else {
    input += weight * output;
  }
}

// Connects the tangent or cotangent of one value to those of its arguments.
template <Mode kMode>
struct Link {
  LDPS_FLOW_INLINE void add_variable(Real& d_variable, const Real& partial) {
    apply_entry<kMode>(d_value, partial, d_variable);
  }
  LDPS_FLOW_INLINE void add_old_head(int node, const Real& partial) {
    add_variable(d_old_heads[node], partial);
  }
  // `partial` is the derivative by the input's logarithm.
  LDPS_FLOW_INLINE void add_input(InputView input, std::int64_t index, const Real& partial) {
    const std::int32_t* entries = input.theta_indices + index * input.factor_count;
    for (int i = 0; i < input.factor_count; ++i) add_variable(d_log_factors[entries[i]], partial);
  }

  Real d_value;
  Real *d_log_factors, *d_old_heads;
};

// Applies the Jacobian of (R, flows) by (heads, old heads, ln factors), or its transpose.
template <Mode kMode>
struct Differentiator {
  bool needs_boundary(const Boundary& boundary) const {
    bool has_factors = false;
    for (const Scaled& column : boundary.columns) has_factors |= column.factor_count > 0;
    return has_factors || links_free_heads;
  }

  template <class Links>
  LDPS_FLOW_INLINE void visit_connection(int index, int first, int second, const Real&,
                                         const Real& first_slope, const Real& second_slope,
                                         const Links& link_inputs) const {
    if ((first | second | index) < 0) __builtin_unreachable();
    differentiate(first, second, index, [&](Link<kMode>& link) LDPS_FLOW_LAMBDA {
      if (links_free_heads || is_fixed[first]) link.add_variable(d_heads[first], first_slope);
      if (links_free_heads || is_fixed[second]) link.add_variable(d_heads[second], second_slope);
      link_inputs(link);
    });
  }

  template <class Links>
  LDPS_FLOW_INLINE void visit_cell(int node, std::int64_t flow_index, const Real&,
                                   const Real& slope, const Links& link_inputs) const {
    differentiate(node, -1, flow_index, [&](Link<kMode>& link) LDPS_FLOW_LAMBDA {
      if (links_free_heads) link.add_variable(d_heads[node], slope);
      link_inputs(link);
    });
  }

  template <class Links>
  void visit_coupled(int row, std::int64_t flow_index, const Real&, const Coupling (&couplings)[2],
                     const Links& link_inputs) const {
    differentiate(row, -1, flow_index, [&](Link<kMode>& link) {
      for (const Coupling& coupling : couplings) {
        if (coupling.unknown >= 0 && (links_free_heads || is_fixed[coupling.unknown])) {
          link.add_variable(d_heads[coupling.unknown], coupling.slope);
        }
      }
      link_inputs(link);
    });
  }

  // The term flows into the row `target` and out of the row `source`. Either may be −1.
  template <class Links>
  LDPS_FLOW_INLINE void differentiate(int target, int source, std::int64_t flow_index,
                                      const Links& link_arguments) const {
    Link<kMode> link{-0.0,  // adding to −0 needs no instruction
                     d_log_factors, d_old_heads};
    if constexpr (kMode == Mode::forward) link_arguments(link);
    if (target >= 0) apply_entry<kMode>(d_residual[target], 1.0, link.d_value);
    if (source >= 0) apply_entry<kMode>(d_residual[source], -1.0, link.d_value);
    if (d_flows && flow_index >= 0) apply_entry<kMode>(d_flows[flow_index], 1.0, link.d_value);
    if constexpr (kMode == Mode::reverse) link_arguments(link);
  }

  const std::uint8_t* is_fixed;
  Real *d_residual, *d_flows, *d_heads, *d_old_heads, *d_log_factors;
  bool links_free_heads;  // if false, omits the part of the Jacobian that the factors hold
};

}  // namespace ldps::flow::LDPS_ISA
