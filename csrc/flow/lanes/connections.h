// Flow between cells: the NPF and HFB packages (TM 6-A55, chapter 4).
#pragma once

#include "flow/lanes/step_context.h"

namespace ldps::flow::LDPS_ISA {

inline const Scaled& get_vertical_k(const Nodes& nodes) {
  return nodes.k33.value.empty() ? nodes.k11 : nodes.k33;
}

// The inputs of K. With kHasOneFactor, there is no k22, and the others have one factor each.
template <bool kHasOneFactor>
struct KInputs {
  LDPS_FLOW_INLINE explicit KInputs(const PreparedSimulation& simulation)
      : k11(view_input(simulation.nodes.k11)),
        k22(simulation.nodes.k22),
        k33(view_input(get_vertical_k(simulation.nodes))),
        k22_weights(kHasOneFactor || simulation.nodes.k22.value.empty()
                        ? nullptr
                        : simulation.k22_weight.data()) {}

  LDPS_FLOW_INLINE static InputView view_input(const Scaled& input) {
    return {input, kHasOneFactor ? 1 : input.factor_count};
  }

  InputView k11, k22, k33;
  const double* k22_weights;  // null if there is no k22
};

// K along a connection, in one of its cells: 1/K = (1 − weight)/k11 + weight/k22, or k33.
class DirectionalK {
 public:
  template <class Inputs>
  LDPS_FLOW_INLINE DirectionalK(const StepContext& context, const Inputs& inputs,
                                ConnectionKind kind, int node, std::int64_t weight_index)
      : input_(inputs.k11), k22_(inputs.k22), node_(node) {
    double weight = 0;
    if (kind == ConnectionKind::vertical) {
      input_ = inputs.k33;
    } else if (inputs.k22_weights) {
      weight = inputs.k22_weights[weight_index];
      if (weight == 1) input_ = k22_;
      is_oblique_ = weight > 0 && weight < 1;
    }
    value = context.get_input(input_, node);
    if (is_oblique_) [[unlikely]] {
      const Real k22 = context.get_input(k22_, node);
      const Real ratio = value / (weight * value + (1 - weight) * k22);
      k22_elasticity_ = weight * ratio;
      value = ratio * k22;
    }
  }

  // `partial` is the derivative by ln K.
  template <class Link>
  LDPS_FLOW_INLINE void link_inputs(Link& link, Real partial) const {
    if (is_oblique_) [[unlikely]] {
      link.add_input(k22_, node_, partial * k22_elasticity_);
      partial *= 1.0 - k22_elasticity_;
    }
    link.add_input(input_, node_, partial);
  }

  Real value;

 private:
  Real k22_elasticity_ = 0.0;
  InputView input_, k22_;
  int node_;
  bool is_oblique_ = false;
};

// Index 0 of a pair is the connection's first node.
struct Conductance {
  Real value;
  Real k_elasticity[2];     // ∂ln value / ∂ln K
  Real thickness_slope[2];  // ∂value / ∂(saturated thickness)
};

// Returns the conductance of the two half cells in series.
LDPS_FLOW_INLINE Conductance average_harmonically(const Connection& connection, const Real& k1,
                                                  const Real& k2, const Real& b1, const Real& b2) {
  const Real part1 = k2 * (b2 * connection.first_length),
             part2 = k1 * (b1 * connection.second_length);
  const Real inverse = 1.0 / (part1 + part2 + kTiny), product = k1 * k2;
  const Real e1 = part1 * inverse, e2 = part2 * inverse;
  const Real scale = product * connection.width * inverse;
  return {product * (connection.width * b1 * b2) * inverse,
          {e1, e2},
          {scale * b2 * e1, scale * b1 * e2}};
}

// Within 0.5% of equal transmissivities, MODFLOW takes their arithmetic mean.
inline Conductance average_logarithmically(const Connection& connection, Real k1, Real k2, Real b1,
                                           Real b2) {
  const Real t1 = k1 * b1 + kTiny, t2 = k2 * b2 + kTiny, ratio = t2 / t1, log_ratio = log(ratio);
  const Mask is_close = (ratio > 0.995) & (ratio < 1.005);
  const Real mean = select(is_close, 0.5 * (t1 + t2), (t2 - t1) / log_ratio);
  const Real e1 = select(is_close, t1 / (t1 + t2), (1.0 - t1 / mean) / log_ratio), e2 = 1.0 - e1;
  const double length = connection.first_length + connection.second_length;
  const Real value = keep(b1 * b2 > 0.0, mean * (connection.width / length));
  return {value, {e1, e2}, {value * e1 * k1 / t1, value * e2 * k2 / t2}};
}

LDPS_FLOW_INLINE Conductance compute_conductance(const Connection& connection, Averaging averaging,
                                                 const Real& k1, const Real& k2, Real b1, Real b2) {
  const bool averages_thickness = averaging >= Averaging::amt_lmk;
  if (averages_thickness) b1 = b2 = 0.5 * (b1 + b2);
  Conductance result = averaging == Averaging::logarithmic || averaging == Averaging::amt_lmk
                           ? average_logarithmically(connection, k1, k2, b1, b2)
                           : average_harmonically(connection, k1, k2, b1, b2);
  if (averages_thickness) {
    Real(&slope)[2] = result.thickness_slope;
    slope[0] = slope[1] = 0.5 * (slope[0] + slope[1]);
  }
  return result;
}

// Returns the height of `node` that conducts flow to `other`, and its derivative by the head.
template <bool kIsConfined>
LDPS_FLOW_INLINE Tangent compute_thickness(const StepContext& context, ConnectionKind kind,
                                           int node, int other) {
  if (kind == ConnectionKind::vertical) return {1.0, 0.0};  // `width` is the face's area
  const Nodes& nodes = context.simulation.nodes;
  double top = nodes.top[node], bottom = nodes.bottom[node];
  if (kind == ConnectionKind::staggered) {  // the overlap
    if (nodes.bottom[other] > bottom) bottom = nodes.bottom[other];
    if (nodes.top[other] < top) top = nodes.top[other] > bottom ? nodes.top[other] : bottom;
  }
  if (kIsConfined || !context.simulation.uses_picard || !nodes.is_convertible[node])
    return {top - bottom, 0.0};
  const Real& head = context.heads[node];
  const Real lowest =
      max(nodes.bottom[node] + context.saturation_floor * (nodes.top[node] - nodes.bottom[node]),
          bottom);
  return {min(max(head, lowest), top) - bottom, keep((head > lowest) & (head < top), 1.0)};
}

// Calls visit(index, characteristic) for each active barrier of a connection.
template <class Visit>
LDPS_FLOW_INLINE void visit_barriers(const StepContext& context, int connection,
                                     const Visit& visit) {
  const PreparedSimulation& simulation = context.simulation;
  const Barriers& barriers = simulation.barriers;
  const std::int64_t row_offset = barriers.schedule.get_row_offset(context.step);
  const std::int32_t* offsets = &simulation.barrier_offsets[connection];
  for (int position = offsets[0]; position < offsets[1]; ++position) {
    const std::int64_t index = row_offset + simulation.barrier_entries[position];
    if (barriers.schedule.is_active[index]) {
      visit(index, context.get_input(barriers.characteristic, index));
    }
  }
}

struct BarrierConductance {
  Conductance conductance;
  Real resistance_elasticity;  // −∂ln conductance / ∂Σ(1 / characteristic)
};

// Puts a connection's barriers in series with its conductance.
inline BarrierConductance add_barriers(const StepContext& context, int index, Conductance aquifer,
                                       Real b1, Real b2) {
  Real resistance = 0.0, multiplier = 1.0;
  visit_barriers(context, index, [&](std::int64_t entry, const Real& characteristic) {
    if (context.simulation.barriers.characteristic.value[entry] > 0) {
      resistance += 1.0 / characteristic;
    } else {
      multiplier *= -characteristic;
    }
  });
  const Connection& connection = context.simulation.connections[index];
  const Real first_weight = connection.kind == ConnectionKind::staggered ? keep(b1 < b2, 1.0) : 0.5;
  const Real weights[] = {first_weight, 1.0 - first_weight};
  const Real area = connection.width * (weights[0] * b1 + weights[1] * b2);
  const Real ratio = aquifer.value / (area + aquifer.value * resistance + kTiny);
  const Real aquifer_fraction = 1.0 - ratio * resistance;  // of the total resistance
  Conductance total;
  total.value = multiplier * ratio * area;
  for (int end = 0; end < 2; ++end) {
    total.k_elasticity[end] = aquifer.k_elasticity[end] * aquifer_fraction;
    total.thickness_slope[end] =
        multiplier * (aquifer.thickness_slope[end] * aquifer_fraction * aquifer_fraction +
                      ratio * ratio * resistance * connection.width * weights[end]);
  }
  return {total, ratio};
}

// Returns the saturation by which NEWTON multiplies the conductance if `node` is upstream.
LDPS_FLOW_INLINE Tangent compute_upstream_weight(const StepContext& context, int node) {
  if (!context.simulation.nodes.is_convertible[node]) return {1.0, 0.0};
  const Tangent saturation = context.compute_saturation(node, context.heads[node]);
  return {max(saturation.value, context.saturation_floor),
          keep(saturation.value > context.saturation_floor, saturation.slope)};
}

// With kIsPlain, which removes unused branches, K is harmonically averaged and there is no barrier.
template <bool kIsPlain, bool kIsConfined, class Inputs, class Visitor>
LDPS_FLOW_INLINE void visit_connection(const StepContext& context, const Inputs& inputs, int index,
                                       Visitor& visitor) {
  const PreparedSimulation& simulation = context.simulation;
  const Connection& connection = simulation.connections[index];
  const int first = connection.first, second = connection.second;
  const bool is_vertical = connection.kind == ConnectionKind::vertical;
  // GCC keeps `const` objects with a constructor in memory.
  DirectionalK k1(context, inputs, connection.kind, first, 2 * index);
  DirectionalK k2(context, inputs, connection.kind, second, 2 * index + 1);
  const Tangent b1 = compute_thickness<kIsConfined>(context, connection.kind, first, second);
  const Tangent b2 = compute_thickness<kIsConfined>(context, connection.kind, second, first);
  const Averaging averaging = kIsPlain || is_vertical ? Averaging::harmonic : simulation.averaging;
  Conductance conductance =
      compute_conductance(connection, averaging, k1.value, k2.value, b1.value, b2.value);

  const Integers& offsets = simulation.barrier_offsets;
  const bool has_barriers = !kIsPlain && !offsets.empty() && offsets[index] < offsets[index + 1];
  Real resistance_elasticity = 0.0;
  if (has_barriers) [[unlikely]] {
    const BarrierConductance result = add_barriers(context, index, conductance, b1.value, b2.value);
    conductance = result.conductance;
    resistance_elasticity = result.resistance_elasticity;
  }

  Real value = conductance.value, difference = context.heads[second] - context.heads[first];
  Real slope1 = 0.0, slope2 = 0.0;  // of `value`, by each head
  if (!kIsConfined && simulation.uses_picard) {
    if (!context.is_picard) {
      slope1 = conductance.thickness_slope[0] * b1.slope;
      slope2 = conductance.thickness_slope[1] * b2.slope;
    }
    value = context.keep_present(first, context.keep_present(second, value));
    difference = context.keep_present(first, context.keep_present(second, difference));
  } else if (!kIsConfined && !is_vertical) {
    const Tangent weight1 = compute_upstream_weight(context, first);
    const Tangent weight2 = compute_upstream_weight(context, second);
    const Mask is_first_upstream = difference < 0.0;
    slope1 = keep(is_first_upstream, value * weight1.slope);
    slope2 = keep(~is_first_upstream, value * weight2.slope);
    value *= select(is_first_upstream, weight1.value, weight2.value);
  }

  const Real flow = value * difference;
  const auto link_inputs = [&](auto& link) LDPS_FLOW_LAMBDA {
    k1.link_inputs(link, flow * conductance.k_elasticity[0]);
    k2.link_inputs(link, flow * conductance.k_elasticity[1]);
    if (!has_barriers) return;
    const Scaled& input = simulation.barriers.characteristic;
    visit_barriers(context, index, [&](std::int64_t entry, const Real& characteristic) {
      const bool is_resistance = input.value[entry] > 0;
      link.add_input(input, entry,
                     is_resistance ? flow * resistance_elasticity / characteristic : flow);
    });
  };
  visitor.visit_connection(index, first, second, flow,
                           kIsConfined ? -value : slope1 * difference - value,
                           kIsConfined ? value : slope2 * difference + value, link_inputs);
}

template <bool kIsPlain, bool kIsConfined, bool kHasOneFactor, class Visitor>
__attribute__((noinline)) void visit_connections_as(const StepContext& shared_context,
                                                    const Visitor& shared_visitor) {
  StepContext context = shared_context;  // no store can alias these copies
  Visitor visitor = shared_visitor;
  KInputs<kHasOneFactor> inputs(context.simulation);
  const int count = int(context.simulation.connections.size());
  for (int i = 0; i < count; ++i)
    visit_connection<kIsPlain, kIsConfined>(context, inputs, i, visitor);
}

template <class Visitor>
void visit_connections(const StepContext& context, const Visitor& visitor) {
  const PreparedSimulation& simulation = context.simulation;
  const Nodes& nodes = simulation.nodes;
  if (simulation.averaging != Averaging::harmonic || !simulation.barrier_offsets.empty()) {
    visit_connections_as<false, false, false>(context, visitor);
  } else if (simulation.has_convertible_cells) {
    visit_connections_as<true, false, false>(context, visitor);
  } else if (nodes.k22.value.empty() && nodes.k11.factor_count == 1 &&
             get_vertical_k(nodes).factor_count == 1) {
    visit_connections_as<true, true, true>(context, visitor);
  } else {
    visit_connections_as<true, true, false>(context, visitor);
  }
}

}  // namespace ldps::flow::LDPS_ISA
