#include "flow/description.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/text.h"
#include "flow/message_pack.h"

namespace ldps::flow {
namespace {

constexpr int kMaxSize = 1 << 27;  // of θ, of the state, and of any array
constexpr int kMaxFactors = 64, kMaxColumns = 256;
constexpr double kMaxValue = 1e100, kMinPositive = 1e-100;

// An axis of size kAny matches any size.
using Shape = std::vector<std::int64_t>;
constexpr std::int64_t kAny = -1;

std::string format_shape(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const auto size : shape) sizes.push_back(size == kAny ? "n" : std::to_string(size));
  return std::string("(").append(join_strings(sizes)).append(")");
}

Shape parse_shape(const PackedValue& array, const Shape& expected) {
  Shape shape;
  for (const PackedValue& size : array["shape"].get_items()) {
    shape.push_back(size.get_integer(0, kMaxSize));
  }
  const auto matches = [](auto size, auto other) { return other == kAny || size == other; };
  array.check(std::ranges::equal(shape, expected, matches),
              "has shape " + format_shape(shape) + "; expected " + format_shape(expected));
  return shape;
}

template <class T>
std::vector<T> parse_array(const PackedValue& array, const Shape& shape, T minimum, T maximum) {
  double size = 1;
  for (const std::int64_t axis : parse_shape(array, shape)) size *= double(axis);
  const std::string_view dtype = sizeof(T) == 8 ? "<f8" : "<i4", data = array["data"].get_bytes();
  array.check(size <= kMaxSize, "has more than " + format_thousands(kMaxSize) + " values");
  if (size == 0 && data.empty()) return {};  // NumPy's empty arrays default to floats
  array.check(array["dtype"].get_bytes() == dtype, "is not of dtype " + std::string(dtype));
  array.check(double(data.size()) == size * sizeof(T), "has data that does not match its shape");
  std::vector<T> values(data.size() / sizeof(T));
  std::memcpy(values.data(), data.data(), data.size());
  for (const T value : values) {
    if (value >= minimum && value <= maximum) continue;
    array.check(false, "holds " + format_number(value, 10) + "; expected " +
                           format_number(minimum, 10) + " to " + format_number(maximum, 10));
  }
  return values;
}

Reals parse_reals(const PackedValue& array, const Shape& shape, double minimum = -kMaxValue,
                  double maximum = kMaxValue) {
  if (array["dtype"].get_bytes() != "<i4") return parse_array(array, shape, minimum, maximum);
  const auto round_up = [](double limit) {
    return std::int32_t(std::ceil(std::clamp(limit, -2e9, 2e9)));
  };
  const Integers values = parse_array(array, shape, round_up(minimum), -round_up(-maximum));
  return {values.begin(), values.end()};
}

// Requires values in [begin, end).
Integers parse_indices(const PackedValue& array, const Shape& shape, int end, int begin = 0) {
  return parse_array<std::int32_t>(array, shape, begin, end - 1);
}

Integers parse_flags(const PackedValue& array, const Shape& shape) {
  using Limits = std::numeric_limits<std::int32_t>;
  return parse_array(array, shape, Limits::min(), Limits::max());
}

template <class Enum>
Enum parse_choice(const PackedValue& value, const std::vector<std::string_view>& names) {
  const auto match = std::ranges::find(names, value.get_bytes());
  value.check(match != names.end(), "is not one of: " + join_strings(names));
  return Enum(match - names.begin());
}

std::vector<std::string> list_column_names(BoundaryKind kind, std::int64_t column_count) {
  const std::vector<std::string> kNames[] = {{"head"},
                                             {"rate"},
                                             {"rate"},
                                             {"conductance", "stage", "bottom"},
                                             {"conductance", "head"},
                                             {"conductance", "elevation"},
                                             {"rate", "surface", "depth"},
                                             {"length", "width", "slope", "top", "bed_thickness",
                                              "bed_conductivity", "roughness", "inflow"}};
  std::vector<std::string> names = kNames[int(kind)];
  if (kind == BoundaryKind::drn && column_count > std::ssize(names)) names.push_back("depth");
  if (kind == BoundaryKind::sfr && column_count > std::ssize(names)) names.push_back("runoff");
  for (int i = 0; kind == BoundaryKind::evt && std::ssize(names) < column_count; ++i) {
    names.push_back("depth_fraction_" + std::to_string(i));
    names.push_back("rate_fraction_" + std::to_string(i));
  }
  return names;
}

Schedule parse_schedule(const PackedValue& package, std::int64_t entry_count, int step_count) {
  const Shape shape = parse_shape(package["is_active"], {kAny, entry_count});
  return {.entry_count = int(entry_count),
          .step_row = parse_indices(package["step_row"], {step_count}, int(shape[0])),
          .is_active = parse_flags(package["is_active"], shape)};
}

std::vector<StreamLink> parse_routing(const PackedValue& routing, int reach_count) {
  if (routing.is_nil()) return {};
  const Shape shape = parse_shape(routing["upstream"], {kAny});
  const Integers upstream = parse_indices(routing["upstream"], shape, reach_count);
  const Integers downstream = parse_indices(routing["downstream"], shape, reach_count);
  const Reals fraction = parse_reals(routing["fraction"], shape, 0, 1 + 1e-6);
  std::vector<StreamLink> links;
  for (size_t i = 0; i < upstream.size(); ++i) {
    links.push_back({upstream[i], downstream[i], fraction[i]});
  }
  return links;
}

std::vector<Connection> parse_connections(const PackedValue& value, int node_count) {
  const Shape shape = parse_shape(value["first"], {kAny});
  const Integers first = parse_indices(value["first"], shape, node_count);
  const Integers second = parse_indices(value["second"], shape, node_count);
  const Integers kind = parse_indices(value["kind"], shape, 3);
  const Reals first_length = parse_reals(value["first_length"], shape, 0);
  const Reals second_length = parse_reals(value["second_length"], shape, 0);
  const Reals width = parse_reals(value["width"], shape, 0);
  std::vector<Connection> connections;
  for (size_t i = 0; i < first.size(); ++i) {
    value.check(first[i] < second[i], "has a `first` node that is not less than its `second`");
    value.check(first_length[i] + second_length[i] > 0, "has a connection of length 0");
    connections.push_back({first[i], second[i], ConnectionKind(kind[i]), first_length[i],
                           second_length[i], width[i]});
  }
  return connections;
}

class Parser {
 public:
  Description parse_problem(const PackedValue& value) {
    result_.theta_size = int(value["theta_size"].get_integer(1, kMaxSize));
    result_.field_size = int(value["field_size"].get_integer(0, result_.theta_size));
    result_.state_size = int(value["state_size"].get_integer(1, kMaxSize));
    result_.transform = parse_choice<Transform>(value["transform"], {"linear", "ln", "log10"});
    result_.is_theta_used.resize(result_.theta_size + 1);
    for (const PackedValue& item : value["simulations"].get_items()) {
      result_.simulations.push_back(parse_simulation(item));
    }
    value["simulations"].check(!result_.simulations.empty(), "is empty");
    for (const PackedValue& item : value["readouts"].get_items()) {
      result_.readouts.push_back(parse_readout(item));
    }
    return std::move(result_);
  }

 private:
  Scaled parse_scaled(const PackedValue& value, Shape shape, double minimum = -kMaxValue) {
    Scaled scaled;
    scaled.value = parse_reals(value["value"], shape, minimum);
    shape.push_back(kAny);
    const PackedValue indices = value["theta_index"];
    scaled.factor_count = int(parse_shape(indices, shape).back());
    indices.check(scaled.factor_count <= kMaxFactors, "has more than 64 factors for each value");
    scaled.theta_index = parse_indices(indices, shape, result_.theta_size, -1);
    for (std::int32_t& index : scaled.theta_index) {
      if (index < 0) index = result_.theta_size;
      result_.is_theta_used[index] = true;
    }
    return scaled;
  }

  Nodes parse_nodes(const PackedValue& value) {
    const Shape shape = parse_shape(value["top"], {kAny});
    value.check(shape[0] > 0, "is empty");
    const auto parse_optional_k = [&](const PackedValue& k) {
      return k.is_nil() ? Scaled{} : parse_scaled(k, shape, kMinPositive);
    };
    Nodes nodes{.top = parse_reals(value["top"], shape),
                .bottom = parse_reals(value["bottom"], shape),
                .area = parse_reals(value["area"], shape, 0),
                .is_convertible = parse_flags(value["is_convertible"], shape),
                .initial_head = parse_scaled(value["initial_head"], shape),
                .k11 = parse_scaled(value["k11"], shape, kMinPositive),
                .k22 = parse_optional_k(value["k22"]),
                .k33 = parse_optional_k(value["k33"])};
    value.check(std::ranges::equal(nodes.top, nodes.bottom, std::greater()),
                "has a `top` that is not above its `bottom`");
    return nodes;
  }

  Boundary parse_boundary(const PackedValue& value, const Simulation& simulation) {
    Boundary boundary;
    boundary.kind = parse_choice<BoundaryKind>(
        value["kind"], {"chd", "wel", "rch", "riv", "ghb", "drn", "evt", "sfr"});
    const bool is_stream = boundary.kind == BoundaryKind::sfr;
    boundary.node =
        parse_indices(value["node"], {kAny}, simulation.get_node_count(), is_stream ? -1 : 0);
    boundary.schedule =
        parse_schedule(value, std::ssize(boundary.node), simulation.get_step_count());
    const PackedValue columns = value["columns"];
    const std::int64_t column_count = columns.get_member_count();
    columns.check(column_count <= kMaxColumns, "has more than 256 members");
    const std::vector<std::string> names = list_column_names(boundary.kind, column_count);
    columns.check(column_count == std::ssize(names), "must be exactly: " + join_strings(names));
    const Shape shape = parse_shape(value["is_active"], {kAny, kAny});
    for (const std::string& name : names) {
      const bool is_signed = is_stream ? name == "top" || name == "inflow" : name != "conductance";
      boundary.columns.push_back(parse_scaled(columns[name], shape, is_signed ? -kMaxValue : 0));
    }
    boundary.flow_reduction = value["flow_reduction"].get_number();
    value["flow_reduction"].check(boundary.flow_reduction >= 0 && boundary.flow_reduction <= 1,
                                  "is not from 0 to 1");
    boundary.is_fixed_cell = value["is_fixed_cell"].get_boolean();
    value["routing"].check(is_stream || value["routing"].is_nil(), "applies only to sfr");
    boundary.links = parse_routing(value["routing"], boundary.schedule.entry_count);
    return boundary;
  }

  Storage parse_storage(const PackedValue& value, const Shape& shape) {
    return {.is_convertible = parse_flags(value["is_convertible"], shape),
            .specific_storage = parse_scaled(value["specific_storage"], shape, 0),
            .specific_yield = parse_scaled(value["specific_yield"], shape, 0),
            .is_coefficient = value["is_coefficient"].get_boolean(),
            .is_confined_only = value["is_confined_only"].get_boolean()};
  }

  Barriers parse_barriers(const PackedValue& value, const Simulation& simulation) {
    Barriers barriers;
    barriers.connection =
        parse_indices(value["connection"], {kAny}, int(simulation.connections.size()));
    barriers.schedule =
        parse_schedule(value, std::ssize(barriers.connection), simulation.get_step_count());
    barriers.characteristic =
        parse_scaled(value["characteristic"], parse_shape(value["is_active"], {kAny, kAny}));
    return barriers;
  }

  Simulation parse_simulation(const PackedValue& value) {
    Simulation simulation;
    simulation.nodes = parse_nodes(value["nodes"]);
    const int node_count = simulation.get_node_count();
    simulation.connections = parse_connections(value["connections"], node_count);
    if (!simulation.nodes.k22.value.empty()) {
      simulation.k22_weight = parse_reals(value["connections"]["k22_weight"],
                                          {std::ssize(simulation.connections), 2}, 0, 1);
    }
    simulation.step_length = parse_reals(value["step_length"], {kAny}, 0);
    for (const PackedValue& item : value["boundaries"].get_items()) {
      simulation.boundaries.push_back(parse_boundary(item, simulation));
    }
    if (const PackedValue storage = value["storage"]; !storage.is_nil()) {
      simulation.storage = parse_storage(storage, {node_count});
    }
    if (const PackedValue barriers = value["barriers"]; !barriers.is_nil()) {
      simulation.barriers = parse_barriers(barriers, simulation);
    }
    simulation.is_newton = value["is_newton"].get_boolean();
    simulation.averaging = parse_choice<Averaging>(
        value["averaging"], {"harmonic", "logarithmic", "amt-lmk", "amt-hmk"});
    return simulation;
  }

  Readout parse_readout(const PackedValue& value) const {
    Readout readout{};
    readout.simulation =
        int(value["simulation"].get_integer(0, std::ssize(result_.simulations) - 1));
    const Simulation& simulation = result_.simulations[readout.simulation];
    readout.quantity = parse_choice<Quantity>(
        value["quantity"], {"head", "water_table", "connection_flow", "boundary_flow",
                            "reach_inflow", "reach_outflow"});
    const bool is_head = readout.quantity <= Quantity::water_table;
    int source_count = is_head ? simulation.get_node_count() : int(simulation.connections.size());
    if (readout.quantity >= Quantity::boundary_flow) {
      readout.boundary =
          int(value["boundary"].get_integer(0, std::ssize(simulation.boundaries) - 1));
      const Boundary& boundary = simulation.boundaries[readout.boundary];
      value["boundary"].check(
          readout.quantity == Quantity::boundary_flow || boundary.kind == BoundaryKind::sfr,
          "is not of kind sfr");
      source_count = boundary.schedule.entry_count;
    }
    const Shape times = parse_shape(value["step"], {kAny});
    const Shape terms = parse_shape(value["source"], {kAny});
    readout.step =
        parse_indices(value["step"], times, simulation.get_step_count(), is_head ? -1 : 0);
    readout.source = parse_indices(value["source"], terms, source_count);
    readout.target = parse_indices(value["target"], terms, result_.state_size);
    readout.weight = parse_reals(value["weight"], terms);
    const int max_target = readout.target.empty() ? 0 : std::ranges::max(readout.target);
    readout.state_offset =
        parse_indices(value["state_offset"], times, result_.state_size - max_target);
    return readout;
  }

  Description result_{};
};

}  // namespace

Description parse_description(std::string_view bytes) {
  return Parser().parse_problem(PackedValue::parse(bytes));
}

}  // namespace ldps::flow
