#include "flow/sparse/graph.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace ldps::flow {

Graph build_graph(int node_count, std::span<const std::int32_t> first,
                  std::span<const std::int32_t> second) {
  require(node_count >= 0 && first.size() == second.size() && first.size() < (1u << 30),
          Cause::input,
          "a graph needs node_count ≥ 0, and `first` and `second` of one size below 2³⁰");
  Indices ends(node_count + std::size_t{1});
  for (std::size_t edge = 0; edge < first.size(); ++edge) {
    const auto [low, high] = std::minmax(first[edge], second[edge]);
    if (low < 0 || low == high || high >= node_count) {
      throw Error(Cause::input, "edge " + std::to_string(edge) + " joins nodes " +
                                    std::to_string(low) + " and " + std::to_string(high) +
                                    "; expected two distinct nodes in [0, " +
                                    std::to_string(node_count) + ")");
    }
    ++ends[low + 1], ++ends[high + 1];
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  Indices lists(2 * first.size());
  for (std::size_t edge = 0; edge < first.size(); ++edge) {
    lists[ends[first[edge]]++] = second[edge];
    lists[ends[second[edge]]++] = first[edge];
  }

  Graph graph;
  Indices last_neighbor(node_count, -1);
  for (int node = 0, i = 0; node < node_count; ++node) {
    for (; i < ends[node]; ++i) {
      if (last_neighbor[lists[i]] != node) graph.neighbors.push_back(lists[i]);
      last_neighbor[lists[i]] = node;
    }
    graph.offsets.push_back(int(graph.neighbors.size()));
  }
  return graph;
}

Graph extract_subgraph(const Graph& graph, std::span<const std::int32_t> nodes,
                       Indices& local_index) {
  std::size_t degree_sum = 0;
  for (int i = 0; i < int(nodes.size()); ++i) {
    local_index[nodes[i]] = i;
    degree_sum += graph.get_neighbors(nodes[i]).size();
  }
  Graph subgraph;
  subgraph.offsets.reserve(nodes.size() + 1);
  subgraph.neighbors.reserve(degree_sum);
  for (int node : nodes) {
    for (int neighbor : graph.get_neighbors(node)) {
      if (local_index[neighbor] >= 0) subgraph.neighbors.push_back(local_index[neighbor]);
    }
    subgraph.offsets.push_back(int(subgraph.neighbors.size()));
  }
  for (int node : nodes) local_index[node] = -1;
  return subgraph;
}

void search_breadth_first(const Graph& graph, int source, Indices& distance, Indices& order) {
  std::size_t next = order.size();
  distance[source] = 0;
  order.push_back(source);
  for (; next < order.size(); ++next) {
    const int node = order[next];
    for (int neighbor : graph.get_neighbors(node)) {
      if (distance[neighbor] >= 0) continue;
      distance[neighbor] = distance[node] + 1;
      order.push_back(neighbor);
    }
  }
}

Indices sort_by_key(const Indices& keys, int key_count) {
  Indices starts(key_count + std::size_t{1}), order(keys.size());
  for (int key : keys) ++starts[key + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int i = 0; i < int(keys.size()); ++i) order[starts[keys[i]]++] = i;
  return order;
}

Indices invert_permutation(const Indices& permutation) {
  Indices inverse(permutation.size());
  for (int i = 0; i < int(permutation.size()); ++i) inverse[permutation[i]] = i;
  return inverse;
}

}  // namespace ldps::flow
