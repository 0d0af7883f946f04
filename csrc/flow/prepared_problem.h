// What follows from a problem's description alone: its matrices' structure, and lookup tables.
#pragma once

#include "flow/description.h"
#include "flow/sparse/sparse_solver.h"

namespace ldps::flow {

// The inflow of each reach is an unknown, and is coupled to others by edges of the matrix.
struct StreamLayout {
  struct Link {
    std::int32_t downstream;
    double fraction;
    std::int32_t reach_edge, node_edge;  // from this reach, and from its node, to `downstream`
  };
  struct Reach {
    std::int32_t entry;
    std::int32_t node_edge;  // −1 if it has no node
    std::vector<Link> links;
  };

  std::int32_t first_unknown = 0;
  std::vector<Reach> reaches;  // upstream first; empty unless the boundary is a stream
};

struct PreparedReadout : Readout {
  Integers wet_nodes;  // the convertible nodes that must be wet when it is read
};

struct ReadoutTime {
  const PreparedReadout* readout;
  std::int32_t state_offset;
};

struct StepPlan {
  std::vector<ReadoutTime> readouts;
  bool reads_flows = false;
  int matrix = 0;  // steps with equal matrices have the same index
};

// Factors beyond this many bytes for 8 samples are computed again for derivatives.
inline constexpr double kFactorBudgetBytes = 256 << 20;

struct PreparedSimulation : Simulation {
  explicit PreparedSimulation(Simulation description) : Simulation(std::move(description)) {}

  // Step −1 holds the readouts of the initial heads.
  const StepPlan& get_plan(int step) const { return plans[step + 1]; }

  bool has_convertible_cells = false;
  bool has_nonlinear_cell_terms = false;  // of storage or boundaries
  bool has_streams = false;
  bool is_linear = false;
  bool uses_picard = false;  // the standard formulation, with convertible cells
  bool removes_cells = false;
  double min_bottom = 0, max_top = 0;

  // In the standard formulation, a cell that goes dry after this step is removed. Until then, it
  // makes the sample dry.
  Integers last_read_step;
  Integers node_below;            // the first, or −1
  Integers vertical_connections;  // the deepest first
  Integers barrier_offsets;       // [connections + 1], into `barrier_entries`; or empty
  Integers barrier_entries;

  // Flows are numbered: connections; then each boundary's entries, and a stream's outflows.
  std::vector<std::int64_t> flow_offsets;  // [boundaries + 1]
  std::vector<StreamLayout> streams;       // [boundaries]
  int unknown_count = 0, edge_count = 0;   // nodes and connections come first
  std::optional<SparsePattern> pattern;
  FactorOptions factor_options{}, picard_options{};
  int matrix_count = 0;
  int slot_count = 0;  // the matrices whose factors are kept; the rest share the last slot
  std::vector<StepPlan> plans;
};

struct PreparedProblem {
  PreparedProblem(Description description, Isa isa, FactorPrecision precision);
  PreparedProblem(const PreparedProblem&) = delete;

  int theta_size, field_size, state_size;
  Transform transform;
  std::vector<std::uint8_t> is_theta_used;
  Isa isa;
  FactorPrecision precision;
  std::vector<PreparedSimulation> simulations;
  std::vector<PreparedReadout> readouts;
};

}  // namespace ldps::flow
