// The linear map from a step's heads and flows to the state. Values and tangents use its forward
// mode, and cotangents its reverse mode.
#pragma once

#include "flow/lanes/step_equations.h"

namespace ldps::flow::LDPS_ISA {

class ReadoutMap {
 public:
  // `heads` is the solution at `step`, which decides where the water table is.
  ReadoutMap(const PreparedSimulation& simulation, Workspace& workspace, int step,
             const Real* heads)
      : simulation_(simulation),
        plan_(simulation.get_plan(step)),
        heads_(heads),
        state_(get_buffer(workspace, Buffer::state)),
        table_(get_buffer(workspace, Buffer::water_table)),
        fill_weights_(get_buffer(workspace, Buffer::fill_weights)) {}

  template <Mode kMode>
  void apply(Real* heads, Real* flows) const {
    bool reads_table = false;
    for (const ReadoutTime& time : plan_.readouts) {
      reads_table |= time.readout->quantity == Quantity::water_table;
    }
    if (reads_table) {
      locate_water_table();
      clear_reals(table_, simulation_.get_node_count());
      if (kMode == Mode::forward) fill_water_table<kMode>(heads);
    }
    for (const ReadoutTime& time : plan_.readouts) {
      const Readout& readout = *time.readout;
      Real *sources = select_sources(readout, heads, flows), *targets = state_ + time.state_offset;
      for (size_t i = 0; i < readout.source.size(); ++i) {
        apply_entry<kMode>(targets[readout.target[i]], readout.weight[i],
                           sources[readout.source[i]]);
      }
    }
    if (reads_table && kMode == Mode::reverse) fill_water_table<kMode>(heads);
  }

 private:
  Real* select_sources(const Readout& readout, Real* heads, Real* flows) const {
    switch (readout.quantity) {
      case Quantity::head:
        return heads;
      case Quantity::water_table:
        return table_;
      case Quantity::connection_flow:
        return flows;
      case Quantity::boundary_flow:
        return flows + simulation_.flow_offsets[readout.boundary];
      case Quantity::reach_inflow:
        return heads + simulation_.streams[readout.boundary].first_unknown;
      default:
        return flows + simulation_.flow_offsets[readout.boundary] +
               simulation_.boundaries[readout.boundary].schedule.entry_count;
    }
  }

  // Gives a vertical connection the weight 1 if its upper cell takes the value of the lower one.
  void locate_water_table() const {
    const Nodes& nodes = simulation_.nodes;
    for (int node = 0; node < simulation_.get_node_count(); ++node) table_[node] = heads_[node];
    int previous_upper = -1;
    for (size_t i = 0; i < simulation_.vertical_connections.size(); ++i) {
      const Connection& connection = simulation_.connections[simulation_.vertical_connections[i]];
      const int upper = connection.first, lower = connection.second;
      Mask takes_lower = nodes.is_convertible[upper] ? heads_[upper] < nodes.bottom[upper] : Mask{};
      if (upper == previous_upper) takes_lower = takes_lower & (table_[lower] > table_[upper]);
      table_[upper] = select(takes_lower, table_[lower], table_[upper]);
      fill_weights_[i] = keep(takes_lower, 1.0);
      previous_upper = upper;
    }
  }

  template <Mode kMode>
  void fill_water_table(Real* heads) const {
    const auto copy_heads = [&] {
      for (int node = 0; node < simulation_.get_node_count(); ++node) {
        apply_entry<kMode>(table_[node], 1.0, heads[node]);
      }
    };
    if (kMode == Mode::forward) copy_heads();
    const size_t count = simulation_.vertical_connections.size();
    for (size_t position = 0; position < count; ++position) {
      const size_t i = kMode == Mode::forward ? position : count - 1 - position;
      const Connection& connection = simulation_.connections[simulation_.vertical_connections[i]];
      Real& upper = table_[connection.first];
      if (kMode == Mode::forward) upper *= 1.0 - fill_weights_[i];
      apply_entry<kMode>(upper, fill_weights_[i], table_[connection.second]);
      if (kMode == Mode::reverse) upper *= 1.0 - fill_weights_[i];
    }
    if (kMode == Mode::reverse) copy_heads();
  }

  const PreparedSimulation& simulation_;
  const StepPlan& plan_;
  const Real* heads_;
  Real *state_, *table_, *fill_weights_;
};

}  // namespace ldps::flow::LDPS_ISA
