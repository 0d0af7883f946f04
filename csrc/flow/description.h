// A flow problem as data. python/ldps_engine/model/flow.py documents each member.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace ldps::flow {

using Reals = std::vector<double>;
using Integers = std::vector<std::int32_t>;

struct Scaled {
  Reals value;           // empty if the input is absent
  Integers theta_index;  // [values][factor_count]; theta_size stands for a factor of 1
  int factor_count = 0;
};

struct Nodes {
  Reals top, bottom, area;
  Integers is_convertible;
  Scaled initial_head, k11, k22, k33;
};

enum class ConnectionKind { vertical, horizontal, staggered };

struct Connection {
  std::int32_t first, second;
  ConnectionKind kind;
  double first_length, second_length, width;
};

struct Storage {
  Integers is_convertible;
  Scaled specific_storage, specific_yield;
  bool is_coefficient, is_confined_only;
};

// Which row of a package's arrays applies in each step.
struct Schedule {
  std::int64_t get_row_offset(int step) const { return std::int64_t(step_row[step]) * entry_count; }

  int entry_count = 0;
  Integers step_row, is_active;
};

enum class BoundaryKind { chd, wel, rch, riv, ghb, drn, evt, sfr };

// Indices of Boundary::columns. The flow is proportional to column 0, except in chd and sfr.
namespace column {
enum { kHead = 0, kRate = 0, kConductance = 0 };
enum { kStage = 1, kRiverBottom };              // riv; a ghb's head is its stage
enum { kElevation = 1, kDrainDepth };           // drn
enum { kSurface = 1, kExtinction, kSegments };  // evt: then depth and rate fractions in turn
enum {
  kLength,
  kWidth,
  kSlope,
  kTop,
  kBedThickness,
  kBedConductivity,
  kRoughness,
  kInflow,
  kRunoff
};
}  // namespace column

struct StreamLink {
  std::int32_t upstream, downstream;
  double fraction;
};

struct Boundary {
  BoundaryKind kind;
  Integers node;
  Schedule schedule;
  std::vector<Scaled> columns;
  double flow_reduction;
  bool is_fixed_cell;
  std::vector<StreamLink> links;
};

struct Barriers {
  Integers connection;  // empty if there are none
  Schedule schedule;
  Scaled characteristic;
};

enum class Averaging { harmonic, logarithmic, amt_lmk, amt_hmk };

struct Simulation {
  int get_node_count() const { return int(nodes.top.size()); }
  int get_step_count() const { return int(step_length.size()); }

  Nodes nodes;
  std::vector<Connection> connections;
  Reals k22_weight;  // [connections][2], if there is a k22
  Reals step_length;
  std::vector<Boundary> boundaries;
  std::optional<Storage> storage;
  Barriers barriers;
  bool is_newton;
  Averaging averaging;
};

enum class Quantity {
  head,
  water_table,
  connection_flow,
  boundary_flow,
  reach_inflow,
  reach_outflow
};

struct Readout {
  int simulation, boundary;
  Quantity quantity;
  Integers step, state_offset, source, target;
  Reals weight;
};

enum class Transform { linear, ln, log10 };

struct Description {
  int theta_size, field_size, state_size;
  Transform transform;
  std::vector<Simulation> simulations;
  std::vector<Readout> readouts;
  std::vector<std::uint8_t> is_theta_used;  // whether any input depends on each entry of θ
};

// Validates every size, index and value. Throws Error with Cause::model.
Description parse_description(std::string_view bytes);

}  // namespace ldps::flow
