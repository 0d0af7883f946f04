// An undirected graph as adjacency lists.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ldps::flow {

using Indices = std::vector<std::int32_t>;

struct Graph {
  Indices offsets{0};  // of each node's list in `neighbors`, and the end of the last
  Indices neighbors;

  int get_node_count() const { return int(offsets.size()) - 1; }
  std::span<const std::int32_t> get_neighbors(int node) const {
    return {neighbors.data() + offsets[node], neighbors.data() + offsets[node + 1]};
  }
};

// Returns the graph with the edges (first[e], second[e]), each once. Throws Error unless each edge
// joins two distinct nodes in [0, node_count).
Graph build_graph(int node_count, std::span<const std::int32_t> first,
                  std::span<const std::int32_t> second);

// Returns the subgraph induced by `nodes`, in which nodes[i] has the number i. `local_index` is
// workspace with an entry for each node of `graph`, which is −1 before and after the call.
Graph extract_subgraph(const Graph& graph, std::span<const std::int32_t> nodes,
                       Indices& local_index);

// Appends the component of `source` to `order` in breadth-first order, and sets each of its nodes'
// `distance` from `source`, which must be −1 before the call.
void search_breadth_first(const Graph& graph, int source, Indices& distance, Indices& order);

// Returns the indices of `keys`, stably sorted by key. All keys are in [0, key_count).
Indices sort_by_key(const Indices& keys, int key_count);

Indices invert_permutation(const Indices& permutation);

}  // namespace ldps::flow
