// Streams with wide rectangular reaches: the SFR package (TM 6-A55, chapter 7).
//
// A reach's unknown is its inflow from upstream. Its equation balances that against the outflows
// of the reaches upstream.
#pragma once

#include "flow/lanes/cell_terms.h"

namespace ldps::flow::LDPS_ISA {

// Returns the t ≥ 0 at which a·t⁵ + b·t³ = m, or 0 if m ≤ 0.
inline Real solve_depth_equation(const Real& a, const Real& b, const Real& m) {
  constexpr int kMaxIterations = 100;
  // Newton's iteration descends to the root from any upper bound, since the function is convex.
  const Real fourth_root = sqrt(sqrt(max(m, 0.0) / a)), eighth_root = sqrt(fourth_root);
  Real t = max(fourth_root, eighth_root * sqrt(eighth_root));
  Mask is_pending = m > 0.0;
  for (int i = 0; i < kMaxIterations && to_lanes(is_pending); ++i) {
    const Real t2 = t * t;
    const Real update = (t2 * t * (a * t2 + b) - m) / (t2 * (5.0 * a * t2 + 3.0 * b));
    t -= keep(is_pending, update);
    is_pending = is_pending & (update > 1e-8 * t);
  }
  return t;
}

// The water that enters a reach, and the part of it that leaks into the aquifer.
struct ReachBalance {
  Real supply = 0.0, leakage = 0.0;
  Real supply_slope = 0.0;      // ∂supply / ∂inflow
  Real leakage_fraction = 0.0;  // ∂leakage / ∂supply
  Real head_slope = 0.0;        // ∂leakage / ∂head
  // ∂leakage / ∂ln value at a constant supply, for each column.
  Real log_slopes[column::kRunoff + 1] = {};
};

// The depth follows from Manning's equation at the flow in the middle of the reach:
// conveyance · depth^(5/3) = supply − runoff / 2 − leakage / 2.
inline ReachBalance compute_reach_balance(const StepContext& context, const Boundary& stream,
                                          int entry, const Real& upstream_flow) {
  using namespace column;
  ReachBalance balance;
  const std::int64_t index = stream.schedule.get_row_offset(context.step) + entry;
  if (!stream.schedule.is_active[index]) return balance;
  const auto get_column = [&](int column) {
    return context.get_input(stream.columns[column], index);
  };
  const Real runoff = stream.columns.size() > kRunoff ? get_column(kRunoff) : 0.0;
  const Real total_inflow = upstream_flow + get_column(kInflow) + runoff;
  balance.supply = max(total_inflow, 0.0);
  balance.supply_slope = keep(total_inflow >= 0.0, 1.0);
  const int node = stream.node[entry];
  if (node < 0) return balance;

  const Real width = get_column(kWidth), top = get_column(kTop);
  const Real thickness = max(get_column(kBedThickness), kTiny);
  const Real conveyance =
      width * sqrt(get_column(kSlope)) / max(get_column(kRoughness), kTiny) + kTiny;
  const Real conductance = context.keep_present(
      node, get_column(kBedConductivity) * width * get_column(kLength) / thickness);
  const Mask is_connected = context.heads[node] - top > -thickness;
  const Real head_height = max(context.heads[node] - top, -thickness);
  const Real t = solve_depth_equation(conveyance, 0.5 * conductance,
                                      balance.supply + 0.5 * (conductance * head_height - runoff));
  const Real depth = t * t * t, leakage = conductance * (depth - head_height);

  const Mask is_limited = leakage > balance.supply;
  const Real flow_slope = 5.0 / 3 * conveyance * t * t;  // by the depth
  const Real inverse = keep(~is_limited, 1.0 / (flow_slope + 0.5 * conductance + kTiny));
  const Real by_height = -conductance * flow_slope * inverse;
  const Real by_conductance = leakage * flow_slope * inverse;
  const Real by_conveyance = -conductance * conveyance * depth * t * t * inverse;
  balance.leakage = min(leakage, balance.supply);
  balance.leakage_fraction = select(is_limited, 1.0, conductance * inverse);
  balance.head_slope = keep(is_connected, by_height);
  Real* slopes = balance.log_slopes;
  slopes[kLength] = slopes[kBedConductivity] = by_conductance;
  slopes[kWidth] = by_conductance + by_conveyance;
  slopes[kSlope] = 0.5 * by_conveyance;
  slopes[kRoughness] = -by_conveyance;
  slopes[kRunoff] = -0.5 * runoff * conductance * inverse;
  slopes[kTop] = -balance.head_slope * top;
  slopes[kBedThickness] = -by_conductance - keep(~is_connected, by_height * thickness);
  return balance;
}

// Sets the inflow of every reach to the solution at the current heads.
inline void route_streams(const StepContext& context) {
  const PreparedSimulation& simulation = context.simulation;
  for (int i = simulation.get_node_count(); i < simulation.unknown_count; ++i)
    context.heads[i] = 0.0;
  for (size_t number = 0; number < simulation.streams.size(); ++number) {
    Real* inflows = context.heads + simulation.streams[number].first_unknown;
    for (const StreamLayout::Reach& reach : simulation.streams[number].reaches) {
      const ReachBalance balance = compute_reach_balance(context, simulation.boundaries[number],
                                                         reach.entry, inflows[reach.entry]);
      for (const StreamLayout::Link& link : reach.links) {
        inflows[link.downstream] += link.fraction * (balance.supply - balance.leakage);
      }
    }
  }
}

// The dependence of a term on one unknown. `edge` joins it to the term's row, unless they are
// equal.
struct Coupling {
  int unknown, edge;  // `unknown` is −1 if there is none
  Real slope;
};

template <class Visitor>
void visit_streams(const StepContext& context, Visitor visitor) {
  const PreparedSimulation& simulation = context.simulation;
  for (size_t number = 0; number < simulation.streams.size(); ++number) {
    const Boundary& stream = simulation.boundaries[number];
    const StreamLayout& layout = simulation.streams[number];
    for (const StreamLayout::Reach& reach : layout.reaches) {
      const int unknown = layout.first_unknown + reach.entry, node = stream.node[reach.entry];
      const std::int64_t index = stream.schedule.get_row_offset(context.step) + reach.entry;
      const Real& inflow = context.heads[unknown];
      visitor.visit_cell(unknown, kNoFlowIndex, -inflow, -1.0, [](auto&) {});
      const ReachBalance balance = compute_reach_balance(context, stream, reach.entry, inflow);

      // Visits supply_weight · supply + leakage_weight · leakage.
      const auto emit = [&](int row, std::int64_t flow_index, double supply_weight,
                            double leakage_weight, int reach_edge, int node_edge) {
        const Real inflow_slope =
            (supply_weight + leakage_weight * balance.leakage_fraction) * balance.supply_slope;
        const Coupling couplings[] = {{unknown, reach_edge, inflow_slope},
                                      {node, node_edge, leakage_weight * balance.head_slope}};
        const Real flow = supply_weight * balance.supply + leakage_weight * balance.leakage;
        visitor.visit_coupled(row, flow_index, flow, couplings, [&](auto& link) {
          for (size_t i = 0; i < stream.columns.size(); ++i) {
            Real partial = leakage_weight * balance.log_slopes[i];
            if (i >= column::kInflow)
              partial += inflow_slope * context.get_input(stream.columns[i], index);
            link.add_input(stream.columns[i], index, partial);
          }
        });
      };
      const std::int64_t flow_index = simulation.flow_offsets[number] + reach.entry;
      emit(node < 0 || context.is_fixed[node] ? -1 : node, flow_index, 0, 1, reach.node_edge, -1);
      emit(-1, flow_index + stream.schedule.entry_count, 1, -1, -1, -1);
      for (const StreamLayout::Link& link : reach.links) {
        emit(layout.first_unknown + link.downstream, kNoFlowIndex, link.fraction, -link.fraction,
             link.reach_edge, link.node_edge);
      }
    }
  }
}

}  // namespace ldps::flow::LDPS_ISA
