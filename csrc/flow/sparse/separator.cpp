// Graph distances stand in for coordinates. Each candidate sorts the nodes by the distance from a
// peripheral node, or by a difference of two distances, and is cut at its best position. On a
// five-point grid this finds the diagonal separators, which are √2 times smaller for the area that
// they enclose than rows and columns.
#include "flow/sparse/separator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <queue>

namespace ldps::flow {
namespace {

constexpr double kMaxPartFraction = 0.8;
constexpr int kMinSizeForMoreSources = 500;
// Candidates that cost more than this multiple of the best so far are not refined.
constexpr double kMaxRefinedCostRatio = 1.3;
// Nor are larger separators. They arise only in graphs with too much fill, which must fail quickly.
constexpr int kMaxRefinedSize = 4000;
constexpr double kInfiniteCost = std::numeric_limits<double>::infinity();

using PartSizes = std::array<int, 3>;

// The separator's size relative to the product of the parts' sizes.
double compute_cut_cost(const PartSizes& sizes) {
  const auto [smaller, larger] = std::minmax(sizes[0], sizes[1]);
  if (smaller == 0 || larger > kMaxPartFraction * (smaller + larger + sizes[kSeparatorPart])) {
    return kInfiniteCost;
  }
  return sizes[kSeparatorPart] / (double(smaller) * larger);
}

struct Partition {
  Indices parts;
  PartSizes sizes{};
  double cost = kInfiniteCost;
};

// Returns the best partition in which part 0 is a prefix of `order`, and the separator its
// neighbours.
Partition cut_order(const Graph& graph, const Indices& order) {
  const int node_count = graph.get_node_count();
  Indices first_neighbor(node_count, node_count);  // the position in `order`
  Partition best;
  for (int position = 0, reached_count = 0; position < node_count; ++position) {
    const auto reach = [&](int node) {
      reached_count += first_neighbor[node] == node_count;
      first_neighbor[node] = std::min(first_neighbor[node], position);
    };
    reach(order[position]);
    for (int neighbor : graph.get_neighbors(order[position])) reach(neighbor);
    const PartSizes sizes{position + 1, node_count - reached_count, reached_count - position - 1};
    const double cost = compute_cut_cost(sizes);
    if (cost < best.cost) best.sizes = sizes, best.cost = cost;
  }
  if (best.cost == kInfiniteCost) return best;
  best.parts = std::move(first_neighbor);
  for (int& part : best.parts) part = part < best.sizes[0] ? kSeparatorPart : 1;
  for (int position = 0; position < best.sizes[0]; ++position) best.parts[order[position]] = 0;
  return best;
}

// One pass of Fiduccia–Mattheyses refinement: moves separator nodes to part `target`, each time the
// one that pulls the fewest neighbours into the separator, and keeps the best partition visited.
// Returns whether the cost decreased.
bool shift_separator(const Graph& graph, int target, Partition& partition) {
  Indices& parts = partition.parts;
  const int source = 1 - target;
  Indices pull_count(parts.size());  // of a separator node: its neighbours in part `source`
  std::priority_queue<std::array<int, 3>> queue;  // −pull_count, sequence number, node
  int sequence_number = 0;
  const auto enqueue = [&](int node) { queue.push({-pull_count[node], ++sequence_number, node}); };
  const auto add_candidate = [&](int node) {
    for (int neighbor : graph.get_neighbors(node)) pull_count[node] += parts[neighbor] == source;
    enqueue(node);
  };
  for (int node = 0; node < int(parts.size()); ++node) {
    if (parts[node] == kSeparatorPart) add_candidate(node);
  }

  PartSizes sizes = partition.sizes;
  const int max_moves_without_gain = 3 * sizes[kSeparatorPart];
  Indices
      undo_log;  // nodes that advanced from `source` to the separator, or from there to `target`
  bool is_improved = false;
  for (int move_count = 0; !queue.empty() && move_count < max_moves_without_gain;) {
    const int node = queue.top()[2];
    queue.pop();
    if (parts[node] != kSeparatorPart) continue;  // a superseded entry
    parts[node] = target, ++sizes[target], --sizes[kSeparatorPart];
    undo_log.push_back(node);
    for (int pulled : graph.get_neighbors(node)) {
      if (parts[pulled] != source) continue;
      parts[pulled] = kSeparatorPart, ++sizes[kSeparatorPart], --sizes[source];
      undo_log.push_back(pulled);
      for (int neighbor : graph.get_neighbors(pulled)) {
        if (parts[neighbor] == kSeparatorPart) --pull_count[neighbor], enqueue(neighbor);
      }
      add_candidate(pulled);
    }
    ++move_count;
    if (const double cost = compute_cut_cost(sizes); cost < partition.cost) {
      partition.sizes = sizes, partition.cost = cost;
      undo_log.clear(), move_count = 0, is_improved = true;
    }
  }
  for (int node : undo_log) parts[node] = parts[node] == target ? kSeparatorPart : source;
  return is_improved;
}

void refine_partition(const Graph& graph, Partition& partition) {
  constexpr int kMaxPassCount = 10;
  int target = partition.sizes[1] < partition.sizes[0];
  for (int pass = 0; pass < kMaxPassCount; ++pass, target = 1 - target) {
    if (!shift_separator(graph, target, partition) && pass > 0) break;
  }
}

}  // namespace

Indices find_separator(const Graph& graph) {
  const int node_count = graph.get_node_count();
  const int source_count = node_count < kMinSizeForMoreSources ? 2 : 4;
  Partition best{.parts = Indices(node_count, kSeparatorPart)};
  const auto try_order = [&](const Indices& order) {
    Partition candidate = cut_order(graph, order);
    if (candidate.cost == kInfiniteCost || candidate.cost > kMaxRefinedCostRatio * best.cost)
      return;
    if (candidate.sizes[kSeparatorPart] <= kMaxRefinedSize) refine_partition(graph, candidate);
    if (candidate.cost < best.cost) best = std::move(candidate);
  };

  // Each source is the node farthest from those before it.
  std::vector<Indices> distances;
  Indices nearest_source_distance(node_count, -1), order;
  search_breadth_first(graph, 0, nearest_source_distance, order);
  for (int i = 0; i < source_count; ++i) {
    const auto source = std::ranges::max_element(nearest_source_distance);
    Indices distance(node_count, -1);
    order.clear();
    search_breadth_first(graph, int(source - nearest_source_distance.begin()), distance, order);
    try_order(order);
    for (int node = 0; node < node_count; ++node) {
      int& nearest = nearest_source_distance[node];
      nearest = i == 0 ? distance[node] : std::min(nearest, distance[node]);
    }
    const int radius = distance[order.back()];
    for (const Indices& other : distances) {
      Indices keys(node_count);  // by the triangle inequality, in [0, 2·radius]
      for (int node = 0; node < node_count; ++node) {
        keys[node] = other[node] - distance[node] + radius;
      }
      try_order(sort_by_key(keys, 2 * radius + 1));
    }
    distances.push_back(std::move(distance));
  }
  // Around a node of high degree, only the reverse of a breadth-first order has a balanced cut.
  std::ranges::reverse(order);
  try_order(order);
  return std::move(best.parts);
}

}  // namespace ldps::flow
