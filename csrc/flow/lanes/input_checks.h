// The values of a boundary that MODFLOW rejects as input errors.
#pragma once

#include "flow/lanes/step_context.h"

namespace ldps::flow::LDPS_ISA {

// Returns the lanes in which a river's stage is below its bottom, or an entry's lowest level is
// below the bottom of a convertible cell. Checks only boundaries in which a level depends on θ.
inline Mask find_invalid_levels(const StepContext& context, const Boundary& boundary) {
  using enum BoundaryKind;
  const BoundaryKind kind = boundary.kind;
  if (kind != chd && kind != ghb && kind != riv && kind != drn) return Mask{};
  const Schedule& schedule = boundary.schedule;
  const int step = context.step;
  if (step > 0 && schedule.step_row[step] == schedule.step_row[step - 1]) return Mask{};
  // A second level is a river's bottom, or a drain's depth.
  const Scaled& first = boundary.columns[kind == chd ? int(column::kHead) : int(column::kStage)];
  const Scaled* second = boundary.columns.size() > column::kRiverBottom
                             ? &boundary.columns[column::kRiverBottom]
                             : nullptr;
  if (first.factor_count == 0 && (!second || second->factor_count == 0)) return Mask{};

  const Nodes& nodes = context.simulation.nodes;
  Mask is_invalid{};
  for (int i = 0; i < schedule.entry_count; ++i) {
    const std::int64_t index = schedule.get_row_offset(step) + i;
    if (!schedule.is_active[index]) continue;
    Real lowest = context.get_input(first, index);
    if (kind == riv) {
      const Real bottom = context.get_input(*second, index);
      is_invalid = is_invalid | (lowest < bottom);
      lowest = bottom;
    } else if (second) {
      lowest += min(context.get_input(*second, index), 0.0);
    }
    const int node = boundary.node[i];
    if (nodes.is_convertible[node]) is_invalid = is_invalid | (lowest < nodes.bottom[node]);
  }
  return is_invalid;
}

}  // namespace ldps::flow::LDPS_ISA
