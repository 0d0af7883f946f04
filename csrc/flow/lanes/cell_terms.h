// Flows that depend on one cell's head: storage, and the boundaries but for chd and sfr
// (TM 6-A55, chapters 5 and 6, and the supplemental technical information).
#pragma once

#include "flow/lanes/step_context.h"

namespace ldps::flow::LDPS_ISA {

inline constexpr std::int64_t kNoFlowIndex = -1;

// The water in a cell at one head, per unit of each storage parameter.
struct StoredWater {
  Tangent pressure;  // the saturation times the mean pressure head
  Tangent saturation;
};

LDPS_FLOW_INLINE StoredWater compute_stored_water(const StepContext& context, int node,
                                                  const Real& head) {
  const Nodes& nodes = context.simulation.nodes;
  const double top = nodes.top[node], bottom = nodes.bottom[node];
  const Tangent saturation = context.compute_saturation(node, head);
  if (context.simulation.storage->is_confined_only) {
    return {{max(head - top, 0.0), keep(head >= top, 1.0)}, saturation};
  }
  const Real thickness = saturation.value * (top - bottom), height = head - bottom;
  return {{saturation.value * (height - 0.5 * thickness),
           saturation.value + saturation.slope * (height - thickness)},
          saturation};
}

template <class Visitor>
LDPS_FLOW_INLINE void visit_storage(const StepContext& context, Visitor& visitor) {
  const PreparedSimulation& simulation = context.simulation;
  const double step_length = simulation.step_length[context.step];
  if (!simulation.storage || step_length == 0) return;
  const Storage& storage = *simulation.storage;
  const Nodes& nodes = simulation.nodes;
  const double frequency = 1 / step_length;
  for (int node = 0; node < simulation.get_node_count(); ++node) {
    if (context.is_fixed[node]) continue;
    const double area_rate = nodes.area[node] * frequency;
    const double volume_rate = area_rate * (nodes.top[node] - nodes.bottom[node]);
    const Real elastic =
        context.keep_present(node, context.get_input(storage.specific_storage, node) *
                                       (storage.is_coefficient ? area_rate : volume_rate));
    if (!storage.is_convertible[node]) {
      const Real flow = elastic * (context.old_heads[node] - context.heads[node]);
      visitor.visit_cell(node, kNoFlowIndex, flow, -elastic, [&](auto& link) LDPS_FLOW_LAMBDA {
        link.add_input(storage.specific_storage, node, flow);
        link.add_old_head(node, elastic);
      });
      continue;
    }
    const Real drainable =
        context.keep_present(node, context.get_input(storage.specific_yield, node) * volume_rate);
    const StoredWater before = compute_stored_water(context, node, context.old_heads[node]);
    const StoredWater after = compute_stored_water(context, node, context.heads[node]);
    const Real elastic_flow = elastic * (before.pressure.value - after.pressure.value);
    const Real drained_flow = drainable * (before.saturation.value - after.saturation.value);
    const auto compute_capacity = [&](const StoredWater& water) LDPS_FLOW_LAMBDA {
      return elastic * water.pressure.slope + drainable * water.saturation.slope;
    };
    visitor.visit_cell(node, kNoFlowIndex, elastic_flow + drained_flow, -compute_capacity(after),
                       [&](auto& link) LDPS_FLOW_LAMBDA {
                         link.add_input(storage.specific_storage, node, elastic_flow);
                         link.add_input(storage.specific_yield, node, drained_flow);
                         link.add_old_head(node, compute_capacity(before));
                       });
  }
}

// One entry of a boundary, in one step.
template <class Visitor>
struct BoundaryEntry {
  LDPS_FLOW_INLINE Real get_column(int column) const {
    return context.get_input(boundary.columns[column], index);
  }

  // Visits a flow that is proportional to column 0. `link_others` calls add(column, ∂flow/∂ln
  // value) for the other columns.
  template <class LinkOthers>
  LDPS_FLOW_INLINE void emit(const Real& flow, const Real& slope,
                             const LinkOthers& link_others) const {
    visitor.visit_cell(node, flow_index, flow, slope, [&](auto& link) LDPS_FLOW_LAMBDA {
      link.add_input(boundary.columns[0], index, flow);
      link_others([&](int column, const Real& partial) LDPS_FLOW_LAMBDA {
        link.add_input(boundary.columns[column], index, partial);
      });
    });
  }

  // AUTO_FLOW_REDUCE scales extraction by a cubic step above the cell's bottom.
  LDPS_FLOW_INLINE void visit_well(const Real& rate) const {
    const Nodes& nodes = context.simulation.nodes;
    Real flow = rate, slope = 0.0;
    if (boundary.flow_reduction > 0 && nodes.is_convertible[node] &&
        boundary.columns[column::kRate].value[index] < 0) {
      const double scale = 1 / (boundary.flow_reduction * (nodes.top[node] - nodes.bottom[node]));
      const Real x = clamp((context.heads[node] - nodes.bottom[node]) * scale, 0.0, 1.0);
      flow = rate * x * x * (3.0 - 2.0 * x);
      slope = rate * (6 * scale) * x * (1.0 - x);
    }
    emit(flow, slope, [](const auto&) {});
  }

  // A ghb is a river with no bottom.
  LDPS_FLOW_INLINE void visit_river(const Real& conductance) const {
    const bool has_bottom = boundary.kind == BoundaryKind::riv;
    const Real stage = get_column(column::kStage), head = context.heads[node];
    const Real bottom = has_bottom ? get_column(column::kRiverBottom) : kRemovedHead;
    const Mask is_connected = head > bottom;
    emit(conductance * (stage - max(head, bottom)), keep(is_connected, -conductance),
         [&](const auto& add) LDPS_FLOW_LAMBDA {
           add(column::kStage, conductance * stage);
           if (has_bottom) add(column::kRiverBottom, keep(~is_connected, -conductance * bottom));
         });
  }

  // The conductance rises from 0 over the drainage depth: linearly, or as a cubic under NEWTON.
  LDPS_FLOW_INLINE void visit_drain(const Real& conductance) const {
    const bool has_depth = boundary.columns.size() > column::kDrainDepth &&
                           boundary.columns[column::kDrainDepth].value[index] != 0;
    const Real elevation = get_column(column::kElevation);
    const Real depth = has_depth ? get_column(column::kDrainDepth) : 0.0;
    const Real height = max(context.heads[node] - (elevation + min(depth, 0.0)), 0.0);
    Real scale = keep(height > 0.0, 1.0), log_slope = 0.0;  // ∂scale / ∂ln height
    if (has_depth) {
      const Real x = min(height / abs(depth), 1.0);
      scale = context.simulation.is_newton ? x * x * (2.0 - x) : x;
      log_slope = keep(x < 1.0, context.simulation.is_newton ? x * x * (4.0 - 3.0 * x) : x);
    }
    const Real slope = -conductance * (scale + log_slope);
    emit(-conductance * scale * height, slope, [&](const auto& add) LDPS_FLOW_LAMBDA {
      add(column::kElevation, -slope * elevation);
      if (!has_depth) return;
      add(column::kDrainDepth, conductance * log_slope * height - slope * min(depth, 0.0));
    });
  }

  // The rate is piecewise linear in the depth of the head. Each segment is a term.
  void visit_evapotranspiration(const Real& rate) const {
    const Real surface = get_column(column::kSurface);
    const Real scale = 1.0 / max(get_column(column::kExtinction), kTiny);
    const Real depth = (surface - context.heads[node]) * scale;  // as a fraction
    emit(keep(depth <= 0.0, -rate), 0.0, [](const auto&) {});
    const int column_count = int(boundary.columns.size());
    Real depth0 = 0.0, fraction0 = 1.0;
    for (int end = column::kSegments; end <= column_count; end += 2) {
      const bool is_first = end == column::kSegments, is_last = end == column_count;
      const Real depth1 = is_last ? 1.0 : get_column(end);
      const Real fraction1 = is_last ? 0.0 : get_column(end + 1);
      const Mask is_inside = (depth > depth0) & (depth <= depth1) & (depth < 1.0);
      const Real flux = keep(is_inside, -rate), inverse = keep(is_inside, 1.0 / (depth1 - depth0));
      const Real t = (depth - depth0) * inverse, s = 1.0 - t;
      const Real depth_slope = flux * (fraction1 - fraction0) * inverse;
      emit(flux * (s * fraction0 + t * fraction1), -depth_slope * scale, [&](const auto& add) {
        add(column::kSurface, depth_slope * scale * surface);
        add(column::kExtinction, -depth_slope * depth);
        if (!is_first) add(end - 2, -depth_slope * s * depth0);
        if (!is_first) add(end - 1, flux * s * fraction0);
        if (!is_last) add(end, -depth_slope * t * depth1);
        if (!is_last) add(end + 1, flux * t * fraction1);
      });
      depth0 = depth1;
      fraction0 = fraction1;
    }
  }

  // `strength` is column 0, or 0 in the lanes where the entry does not apply to `node`.
  LDPS_FLOW_INLINE void visit_flow(const Real& strength) const {
    const double area = context.simulation.nodes.area[node];
    switch (boundary.kind) {
      case BoundaryKind::wel:
        return visit_well(strength);
      case BoundaryKind::rch:
        return emit(strength * area, 0.0, [](const auto&) {});
      case BoundaryKind::drn:
        return visit_drain(strength);
      case BoundaryKind::evt:
        return BoundaryEntry(*this).visit_evapotranspiration(strength * area);
      default:
        return visit_river(strength);
    }
  }

  const StepContext& context;
  const Boundary& boundary;
  Visitor& visitor;
  std::int64_t index, flow_index;
  int node;
};

template <class Visitor>
void visit_cell_terms(const StepContext& context, Visitor visitor) {
  const PreparedSimulation& simulation = context.simulation;
  visit_storage(context, visitor);
  for (size_t number = 0; number < simulation.boundaries.size(); ++number) {
    const Boundary& boundary = simulation.boundaries[number];
    if (boundary.kind == BoundaryKind::chd || boundary.kind == BoundaryKind::sfr) continue;
    if (!visitor.needs_boundary(boundary)) continue;
    const bool is_areal = boundary.kind == BoundaryKind::rch || boundary.kind == BoundaryKind::evt;
    const bool descends = simulation.removes_cells && is_areal && !boundary.is_fixed_cell;
    const std::int64_t row_offset = boundary.schedule.get_row_offset(context.step);
    for (int i = 0; i < boundary.schedule.entry_count; ++i) {
      if (!boundary.schedule.is_active[row_offset + i]) continue;
      BoundaryEntry<Visitor> entry{
          context,         boundary, visitor, row_offset + i, simulation.flow_offsets[number] + i,
          boundary.node[i]};
      Real remainder = entry.get_column(0);
      while (entry.node >= 0 && !context.is_fixed[entry.node]) {
        entry.visit_flow(context.keep_present(entry.node, remainder));
        if (!descends) break;
        remainder = keep(~context.is_present(entry.node), remainder);
        if (!to_lanes(abs(remainder) > 0.0)) break;
        entry.node = simulation.node_below[entry.node];
      }
    }
  }
}

}  // namespace ldps::flow::LDPS_ISA
