#include "flow/workspace.h"

#include <algorithm>
#include <utility>

namespace ldps::flow {
namespace {

using BufferSizes = std::array<std::int64_t, size_t(Buffer::count)>;

BufferSizes count_buffer_entries(const PreparedProblem& problem) {
  using enum Buffer;
  BufferSizes sizes{};
  const auto reserve = [&](std::initializer_list<Buffer> buffers, std::int64_t size) {
    for (const Buffer buffer : buffers) sizes[int(buffer)] = std::max(sizes[int(buffer)], size);
  };
  reserve({theta_factors, d_log_factors}, problem.theta_size + 1);
  reserve({state}, problem.state_size);
  for (const PreparedSimulation& simulation : problem.simulations) {
    const int unknown_count = simulation.unknown_count;
    reserve({residual, column_sums, d_heads, d_old_heads}, unknown_count);
    reserve({upper}, simulation.edge_count);
    if (!simulation.factor_options.is_symmetric) reserve({lower}, simulation.edge_count);
    if (!simulation.is_linear) {
      reserve({final_update, previous_update, damping, trial_heads, trial_slopes}, unknown_count);
    }
    if (simulation.uses_picard) reserve({picard_heads}, unknown_count);
    if (std::ranges::any_of(simulation.plans, &StepPlan::reads_flows)) {
      reserve({flows}, simulation.flow_offsets.back());
    }
  }
  for (const Readout& readout : problem.readouts) {
    if (readout.quantity != Quantity::water_table) continue;
    const PreparedSimulation& simulation = problem.simulations[readout.simulation];
    reserve({water_table}, simulation.get_node_count());
    reserve({fill_weights}, std::ssize(simulation.vertical_connections));
  }
  return sizes;
}

struct BufferLayout {
  BufferSizes offsets{};
  std::int64_t entry_count = 0;
};

// Unless derivatives must factorise again, theirs share memory with the matrix's buffers.
BufferLayout lay_out_buffers(const PreparedProblem& problem) {
  using enum Buffer;
  constexpr std::pair<Buffer, Buffer> kAliases[] = {{d_log_factors, upper}, {d_heads, column_sums}};
  const bool keeps_factors = std::ranges::all_of(problem.simulations, [](const auto& simulation) {
    return simulation.slot_count >= simulation.matrix_count;
  });
  const auto aliases = std::span(kAliases).first(keeps_factors ? std::size(kAliases) : 0);
  BufferSizes sizes = count_buffer_entries(problem);
  for (const auto& [alias, owner] : aliases) {
    sizes[int(owner)] = std::max(sizes[int(owner)], std::exchange(sizes[int(alias)], 0));
  }
  BufferLayout layout;
  for (size_t i = 0; i < sizes.size(); ++i) {
    layout.offsets[i] = layout.entry_count;
    // The padding keeps equal indices of buffers of one size in different cache sets.
    constexpr int kPadding = 5;
    layout.entry_count += sizes[i] + kPadding;
  }
  for (const auto& [alias, owner] : aliases)
    layout.offsets[int(alias)] = layout.offsets[int(owner)];
  return layout;
}

std::int64_t count_head_entries(const PreparedSimulation& simulation) {
  return std::int64_t(simulation.get_step_count() + 1) * simulation.unknown_count;
}

}  // namespace

SimulationWorkspace::SimulationWorkspace(const PreparedSimulation& simulation)
    : is_fixed(simulation.unknown_count), solver(*simulation.pattern, simulation.factor_options) {
  const std::int64_t lane_count = get_lane_count(simulation.factor_options.isa);
  heads.resize(count_head_entries(simulation) * lane_count);
  saturation_floors.resize(simulation.get_step_count() * lane_count);
  for (int i = 0; i < simulation.slot_count; ++i) slots.push_back({solver.allocate_factors()});
  if (simulation.uses_picard) {
    picard_solver.emplace(*simulation.pattern, simulation.picard_options);
    picard_factors = picard_solver->allocate_factors();
  }
}

Workspace::Workspace(const PreparedProblem& problem) {
  const BufferLayout layout = lay_out_buffers(problem);
  const int lane_count = get_lane_count(problem.isa);
  storage.resize(layout.entry_count * lane_count);
  for (size_t i = 0; i < buffers.size(); ++i)
    buffers[i] = storage.data() + layout.offsets[i] * lane_count;
  simulations.reserve(problem.simulations.size());
  for (const PreparedSimulation& simulation : problem.simulations) {
    simulations.emplace_back(simulation);
  }
}

double Workspace::estimate_bytes(const PreparedProblem& problem) {
  double entry_count = double(lay_out_buffers(problem).entry_count), bytes = 0;
  for (const PreparedSimulation& simulation : problem.simulations) {
    entry_count += double(count_head_entries(simulation)) + simulation.get_step_count();
    const auto add_solver = [&](const FactorOptions& options, int slot_count) {
      const FactorCost cost = simulation.pattern->estimate_cost(options);
      bytes += cost.workspace_bytes + slot_count * cost.factor_bytes;
    };
    add_solver(simulation.factor_options, simulation.slot_count);
    if (simulation.uses_picard) add_solver(simulation.picard_options, 1);
  }
  return bytes + entry_count * sizeof(double) * get_lane_count(problem.isa);
}

}  // namespace ldps::flow
