// The equations of one time step: their residuals, their matrix and its factors.
#pragma once

#include "flow/lanes/visitors.h"
#include "flow/workspace.h"

namespace ldps::flow::LDPS_ISA {

inline Real* get_reals(AlignedArray<double>& array) {
  return reinterpret_cast<Real*>(array.data());
}
inline Real* get_buffer(Workspace& workspace, Buffer buffer) {
  return reinterpret_cast<Real*>(workspace.buffers[size_t(buffer)]);
}

inline void clear_reals(Real* values, std::int64_t count) {
  if (count > 0) __builtin_memset(get_lanes(values), 0, count * sizeof(Real));
}

class StepEquations {
 public:
  // Marks the step's fixed cells in `memory`, so only one instance for it may exist at a time.
  StepEquations(const PreparedSimulation& simulation, Workspace& workspace,
                SimulationWorkspace& memory, int step, int sample_count)
      : context{
            .saturation_floor = get_reals(memory.saturation_floors)[step],
            .simulation = simulation,
            .theta_factors = get_buffer(workspace, Buffer::theta_factors),
            .is_fixed = memory.is_fixed.data(),
            .old_heads = get_reals(memory.heads) + std::int64_t(step) * simulation.unknown_count,
            .heads = get_reals(memory.heads) + std::int64_t(step + 1) * simulation.unknown_count,
            .step = step},
        simulation(simulation),
        workspace(workspace),
        residual(get_buffer(workspace, Buffer::residual)),
        memory_(memory),
        matrix_(simulation.get_plan(step).matrix),
        slot_(memory.slots[matrix_ < simulation.slot_count ? matrix_ : simulation.slot_count - 1]),
        sample_count_(sample_count) {
    __builtin_memset(memory.is_fixed.data(), 0, memory.is_fixed.size());
    visit_fixed_cells([&](int node, auto...) { memory.is_fixed[node] = true; });
  }

  // Calls visit(node, the input of its head, index in that input, flow index).
  template <class Visit>
  void visit_fixed_cells(const Visit& visit) const {
    for (size_t number = 0; number < simulation.boundaries.size(); ++number) {
      const Boundary& boundary = simulation.boundaries[number];
      if (boundary.kind != BoundaryKind::chd) continue;
      const std::int64_t row_offset = boundary.schedule.get_row_offset(context.step);
      for (int i = 0; i < boundary.schedule.entry_count; ++i) {
        if (!boundary.schedule.is_active[row_offset + i]) continue;
        visit(boundary.node[i], &boundary.columns[column::kHead], row_offset + i,
              simulation.flow_offsets[number] + i);
      }
    }
  }

  // Sets the heads of `lanes` to `source`, and those of all fixed cells to their inputs.
  void load_heads(const Real* source, LaneMask lanes) {
    const Mask mask = to_mask(lanes);
    for (int node = 0; lanes && node < simulation.get_node_count(); ++node) {
      context.heads[node] = select(mask, source[node], context.heads[node]);
    }
    visit_fixed_cells([&](int node, const Scaled* input, std::int64_t index, std::int64_t) {
      context.heads[node] = context.get_input(*input, index);
    });
  }

  void clear_fixed_rows(Real* values) const {
    visit_fixed_cells([&](int node, auto...) { values[node] = 0.0; });
  }

  // Also fills `flows`, unless it is null.
  void compute_residual(Real* flows = nullptr) {
    if (flows) clear_reals(flows, simulation.flow_offsets.back());
    assemble({context.is_fixed, residual, flows});
  }

  bool has_factors() const { return slot_.matrix == matrix_; }

  // Computes the residual and the matrix, −∂R/∂heads.
  void assemble_system() {
    const FactorOptions& options =
        context.is_picard ? simulation.picard_options : simulation.factor_options;
    Real* sums = get_buffer(workspace, Buffer::column_sums);
    Real* upper = get_buffer(workspace, Buffer::upper);
    Real* lower = options.is_symmetric ? nullptr : get_buffer(workspace, Buffer::lower);
    // Keeps the matrix regular where a cell is isolated, as a dry one can be.
    constexpr double kLeakage = 1e-30;
    for (int i = 0; i < simulation.unknown_count; ++i) sums[i] = kLeakage;
    for (int i = int(simulation.connections.size()); i < simulation.edge_count; ++i) {
      upper[i] = lower[i] = 0.0;
    }
    assemble({context.is_fixed, residual, nullptr, sums, upper, lower});
    visit_fixed_cells([&](int node, auto...) { sums[node] = 1.0; });
    for (int node = 0; simulation.removes_cells && node < simulation.get_node_count(); ++node) {
      sums[node] = select(context.is_present(node), sums[node], 1.0);
    }
    clear_fixed_rows(residual);
    matrix_values_ = {get_lanes(sums), get_lanes(upper), get_lanes(lower ? lower : upper)};
  }

  // Factorises the assembled matrix, and overwrites `residual` with the solution for it. Returns
  // the lanes with a pivot ≤ 0.
  LaneMask solve_system() {
    if (!context.is_picard) slot_.matrix = matrix_;
    return get_solver().factorize(matrix_values_, get_factors(), sample_count_,
                                  get_lanes(residual));
  }

  // With the last factors, overwrites `residual` with the solution for it, or in reverse mode with
  // that of the transposed system. Fixed cells get 0.
  void solve(Mode mode = Mode::forward) {
    clear_fixed_rows(residual);
    if (mode == Mode::forward) {
      get_solver().solve(get_factors(), get_lanes(residual), sample_count_);
    } else {
      get_solver().solve_transposed(get_factors(), get_lanes(residual), sample_count_);
    }
  }

  StepContext context;
  const PreparedSimulation& simulation;
  Workspace& workspace;
  Real* const residual;

 private:
  void assemble(const Assembler& assembler) {
    if (simulation.has_streams) route_streams(context);
    clear_reals(residual, simulation.unknown_count);
    visit_terms(context, assembler);
  }

  SparseSolver& get_solver() { return context.is_picard ? *memory_.picard_solver : memory_.solver; }
  Factors& get_factors() { return context.is_picard ? memory_.picard_factors : slot_.factors; }

  SimulationWorkspace& memory_;
  const int matrix_;
  FactorSlot& slot_;
  const int sample_count_;
  MatrixValues matrix_values_{};
};

}  // namespace ldps::flow::LDPS_ISA
