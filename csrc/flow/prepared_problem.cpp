#include "flow/prepared_problem.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "flow/message_pack.h"

namespace ldps::flow {
namespace {

bool has_nonzero(const Integers& flags) {
  return std::ranges::any_of(flags, [](int flag) { return flag != 0; });
}

void classify_terms(PreparedSimulation& simulation) {
  simulation.has_convertible_cells = has_nonzero(simulation.nodes.is_convertible);
  const bool is_transient = std::ranges::any_of(simulation.step_length, std::identity());
  bool is_nonlinear =
      is_transient && simulation.storage && has_nonzero(simulation.storage->is_convertible);
  for (const Boundary& boundary : simulation.boundaries) {
    using enum BoundaryKind;
    const BoundaryKind kind = boundary.kind;
    is_nonlinear |= kind == riv || kind == drn || kind == evt ||
                    (boundary.flow_reduction > 0 && simulation.has_convertible_cells);
    simulation.has_streams |= kind == sfr;
  }
  simulation.has_nonlinear_cell_terms = is_nonlinear;
  simulation.is_linear =
      !is_nonlinear && !simulation.has_convertible_cells && !simulation.has_streams;
  simulation.uses_picard = simulation.has_convertible_cells && !simulation.is_newton;
  simulation.min_bottom = std::ranges::min(simulation.nodes.bottom);
  simulation.max_top = std::ranges::max(simulation.nodes.top);
}

void index_vertical_connections(PreparedSimulation& simulation) {
  simulation.node_below.assign(simulation.get_node_count(), -1);
  for (int index = 0; const Connection& connection : simulation.connections) {
    if (connection.kind == ConnectionKind::vertical) {
      simulation.vertical_connections.push_back(index);
      std::int32_t& below = simulation.node_below[connection.first];
      if (below < 0 || connection.second < below) below = connection.second;
    }
    ++index;
  }
  std::ranges::stable_sort(simulation.vertical_connections, std::greater(),
                           [&](int index) { return simulation.connections[index].first; });
}

void index_barriers(PreparedSimulation& simulation) {
  const Integers& connections = simulation.barriers.connection;
  if (connections.empty()) return;
  Integers& offsets = simulation.barrier_offsets;
  offsets.resize(simulation.connections.size() + 1);
  for (const int connection : connections) ++offsets[connection + 1];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  Integers next = offsets;
  simulation.barrier_entries.resize(connections.size());
  for (int entry = 0; const int connection : connections) {
    simulation.barrier_entries[next[connection]++] = entry++;
  }
}

struct Edges {
  int add_edge(int node, int other) {
    first.push_back(std::min(node, other));
    second.push_back(std::max(node, other));
    return int(first.size()) - 1;
  }

  Integers first, second;
};

StreamLayout lay_out_stream(const Boundary& boundary, int first_unknown, Edges& edges) {
  const int reach_count = boundary.schedule.entry_count;
  std::vector<std::vector<StreamLink>> outlets(reach_count);
  Integers inlet_counts(reach_count), order;
  for (const StreamLink& link : boundary.links) {
    outlets[link.upstream].push_back(link);
    ++inlet_counts[link.downstream];
  }
  for (int entry = 0; entry < reach_count; ++entry) {
    if (inlet_counts[entry] == 0) order.push_back(entry);
  }
  StreamLayout layout{first_unknown, {}};
  for (size_t position = 0; position < order.size(); ++position) {
    const int entry = order[position], node = boundary.node[entry];
    const auto connect_node = [&](int reach) {
      return node < 0 ? -1 : edges.add_edge(node, first_unknown + reach);
    };
    StreamLayout::Reach reach{entry, connect_node(entry), {}};
    for (const StreamLink& link : outlets[entry]) {
      reach.links.push_back({link.downstream, link.fraction,
                             edges.add_edge(first_unknown + entry, first_unknown + link.downstream),
                             connect_node(link.downstream)});
      if (--inlet_counts[link.downstream] == 0) order.push_back(link.downstream);
    }
    layout.reaches.push_back(std::move(reach));
  }
  if (std::ssize(order) < reach_count) throw_invalid_problem("a stream's `routing` has a cycle");
  return layout;
}

void lay_out_matrix(PreparedSimulation& simulation) {
  Edges edges;
  for (const Connection& connection : simulation.connections) {
    edges.add_edge(connection.first, connection.second);
  }
  simulation.unknown_count = simulation.get_node_count();
  simulation.flow_offsets = {std::ssize(simulation.connections)};
  for (const Boundary& boundary : simulation.boundaries) {
    const bool is_stream = boundary.kind == BoundaryKind::sfr;
    const int entry_count = boundary.schedule.entry_count;
    simulation.flow_offsets.push_back(simulation.flow_offsets.back() +
                                      entry_count * (is_stream ? 2 : 1));
    if (simulation.flow_offsets.back() > 1 << 28) {
      throw_invalid_problem("a simulation has more than 2^28 connections and boundary entries");
    }
    simulation.streams.push_back(
        is_stream ? lay_out_stream(boundary, simulation.unknown_count, edges) : StreamLayout{});
    if (is_stream) simulation.unknown_count += entry_count;
  }
  simulation.edge_count = int(edges.first.size());
  simulation.pattern.emplace(simulation.unknown_count, edges.first, edges.second);
}

// Returns, for each step, an index that is equal if the active entries and `input` are.
Integers classify_rows(const Schedule& schedule, const Scaled* input) {
  const auto view_row = [&](const auto& values, std::int64_t offset, int width) {
    return std::string_view(reinterpret_cast<const char*>(values.data() + offset * width),
                            sizeof(values[0]) * schedule.entry_count * width);
  };
  std::map<std::array<std::string_view, 3>, int> classes;
  std::map<int, int> row_classes;
  Integers result;
  for (int step = 0; const int row : schedule.step_row) {
    const std::int64_t offset = schedule.get_row_offset(step++);
    if (!row_classes.contains(row)) {
      std::array<std::string_view, 3> key{view_row(schedule.is_active, offset, 1)};
      if (input) {
        key[1] = view_row(input->value, offset, 1);
        key[2] = view_row(input->theta_index, offset, input->factor_count);
      }
      row_classes[row] = classes.try_emplace(key, int(classes.size())).first->second;
    }
    result.push_back(row_classes[row]);
  }
  return result;
}

// A linear simulation's matrix depends only on the step's length, chd's cells, ghb and hfb.
void number_matrices(PreparedSimulation& simulation) {
  std::vector<Integers> row_classes;
  for (const Boundary& boundary : simulation.boundaries) {
    if (boundary.kind == BoundaryKind::chd) {
      row_classes.push_back(classify_rows(boundary.schedule, nullptr));
    } else if (boundary.kind == BoundaryKind::ghb) {
      row_classes.push_back(
          classify_rows(boundary.schedule, &boundary.columns[column::kConductance]));
    }
  }
  if (const Barriers& barriers = simulation.barriers; !barriers.connection.empty()) {
    row_classes.push_back(classify_rows(barriers.schedule, &barriers.characteristic));
  }
  std::map<Reals, int> matrices;
  for (int step = 0; step < simulation.get_step_count(); ++step) {
    double& length = simulation.step_length[step];
    // MODFLOW shortens a period's last step by the rounding error of the others.
    const double previous_length = simulation.step_length[std::max(step - 1, 0)];
    if (std::abs(length - previous_length) < 1e-11 * length) length = previous_length;
    Reals key{simulation.is_linear ? length : step};
    for (const Integers& classes : row_classes) key.push_back(classes[step]);
    simulation.plans[step + 1].matrix =
        matrices.try_emplace(key, int(matrices.size())).first->second;
  }
  simulation.matrix_count = int(matrices.size());
}

Integers list_wet_nodes(const PreparedSimulation& simulation, const Readout& readout) {
  if (readout.quantity > Quantity::water_table || !simulation.has_convertible_cells) return {};
  Integers nodes = readout.source;
  if (readout.quantity == Quantity::water_table) {  // replace each node by the lowest under it
    std::vector<bool> is_read(simulation.get_node_count());
    for (const int node : nodes) is_read[node] = true;
    const Integers& vertical = simulation.vertical_connections;
    for (auto index = vertical.rbegin(); index != vertical.rend(); ++index) {
      const Connection& connection = simulation.connections[*index];
      if (!is_read[connection.first] || !simulation.nodes.is_convertible[connection.first])
        continue;
      is_read[connection.second] = true;
      nodes.push_back(connection.second);
    }
    std::erase_if(nodes, [&](int node) { return simulation.node_below[node] >= 0; });
  }
  std::erase_if(nodes, [&](int node) { return !simulation.nodes.is_convertible[node]; });
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
}

void schedule_readout(PreparedSimulation& simulation, const PreparedReadout& readout) {
  int last_step = -1;
  for (size_t time = 0; time < readout.step.size(); ++time) {
    StepPlan& plan = simulation.plans[readout.step[time] + 1];
    plan.readouts.push_back({&readout, readout.state_offset[time]});
    plan.reads_flows |=
        readout.quantity > Quantity::water_table && readout.quantity != Quantity::reach_inflow;
    last_step = std::max(last_step, readout.step[time]);
  }
  for (const int node : readout.wet_nodes) {
    simulation.last_read_step[node] = std::max(simulation.last_read_step[node], last_step);
  }
}

bool can_remove_cells(const PreparedSimulation& simulation) {
  for (int node = 0; simulation.uses_picard && node < simulation.get_node_count(); ++node) {
    if (simulation.nodes.is_convertible[node] &&
        simulation.last_read_step[node] < simulation.get_step_count() - 1) {
      return true;
    }
  }
  return false;
}

}  // namespace

PreparedProblem::PreparedProblem(Description description, Isa isa, FactorPrecision precision)
    : theta_size(description.theta_size),
      field_size(description.field_size),
      state_size(description.state_size),
      transform(description.transform),
      is_theta_used(std::move(description.is_theta_used)),
      isa(isa),
      precision(precision) {
  for (Simulation& item : description.simulations) {
    PreparedSimulation& simulation = simulations.emplace_back(std::move(item));
    simulation.plans.resize(simulation.get_step_count() + 1);
    simulation.last_read_step.assign(simulation.get_node_count(), -1);
    classify_terms(simulation);
    index_vertical_connections(simulation);
    index_barriers(simulation);
    lay_out_matrix(simulation);
    number_matrices(simulation);
  }
  readouts.reserve(description.readouts.size());  // plans point to them
  for (Readout& item : description.readouts) {
    PreparedSimulation& simulation = simulations[item.simulation];
    Integers wet_nodes = list_wet_nodes(simulation, item);
    readouts.push_back({std::move(item), std::move(wet_nodes)});
    schedule_readout(simulation, readouts.back());
  }
  for (PreparedSimulation& simulation : simulations) {
    simulation.removes_cells = can_remove_cells(simulation);
    simulation.picard_options = {isa, precision, !simulation.has_streams};
    simulation.factor_options = {isa, precision,
                                 !simulation.has_streams && !simulation.has_convertible_cells};
    // By the size at 8 lanes, so that the processor does not change which factors are kept.
    const double factor_bytes =
        simulation.pattern->estimate_cost(simulation.factor_options).factor_bytes * 8 /
        get_lane_count(isa);
    const double affordable = kFactorBudgetBytes / double(simulations.size()) / factor_bytes;
    simulation.slot_count = std::max(1, int(std::min<double>(affordable, simulation.matrix_count)));
  }
}

}  // namespace ldps::flow
