#include "flow/sparse/ordering.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <numeric>

#include "flow/sparse/separator.h"

namespace ldps::flow {
namespace {

// Subgraphs up to this size are ordered by minimum degree.
constexpr int kMaxLeafSize = 64;
// Bits for a leaf's neighbours. Further neighbours share bits, which only underestimates degrees.
constexpr int kHaloBitCount = 128;

class NestedDissection {
 public:
  explicit NestedDissection(const Graph& graph)
      : graph_(graph), local_index_(graph.get_node_count(), -1) {}

  // Permutes `nodes` into their elimination order.
  void order_nodes(std::span<std::int32_t> nodes) {
    const int node_count = int(nodes.size());
    if (node_count <= kMaxLeafSize) return order_by_minimum_degree(nodes);

    const Graph subgraph = extract_subgraph(graph_, nodes, local_index_);
    Indices distance(node_count, -1), order, part_ends;
    order.reserve(node_count);
    for (int node = 0; node < node_count; ++node) {
      if (distance[node] >= 0) continue;
      search_breadth_first(subgraph, node, distance, order);
      part_ends.push_back(int(order.size()));
    }
    if (part_ends.size() == 1) {  // connected
      const Indices parts = find_separator(subgraph);
      order = sort_by_key(parts, kSeparatorPart + 1);
      part_ends[0] = int(std::ranges::count(parts, 0));
      part_ends.push_back(part_ends[0] + int(std::ranges::count(parts, 1)));
    }
    for (int& node : order) node = nodes[node];
    std::ranges::copy(order, nodes.begin());
    int begin = 0;
    for (int end : part_ends) {
      order_nodes(nodes.subspan(begin, end - begin));
      begin = end;
    }
  }

 private:
  // Degrees include the neighbours outside `nodes`, which are separators and eliminated later.
  void order_by_minimum_degree(std::span<std::int32_t> nodes) {
    const int node_count = int(nodes.size());
    std::array<std::bitset<kMaxLeafSize + kHaloBitCount>, kMaxLeafSize> adjacency;
    std::array<int, kMaxLeafSize> degrees, remaining;
    Indices labeled(nodes.begin(), nodes.end());
    for (int i = 0; i < node_count; ++i) local_index_[nodes[i]] = remaining[i] = i;
    for (int i = 0; i < node_count; ++i) {
      for (int neighbor : graph_.get_neighbors(nodes[i])) {
        if (local_index_[neighbor] < 0) {
          local_index_[neighbor] = kMaxLeafSize + int(labeled.size() % kHaloBitCount);
          labeled.push_back(neighbor);
        }
        adjacency[i].set(local_index_[neighbor]);
      }
      degrees[i] = int(adjacency[i].count());
    }
    for (int node : labeled) local_index_[node] = -1;

    for (int step = 0; step < node_count; ++step) {
      const auto begin = remaining.begin() + step, end = remaining.begin() + node_count;
      const auto best =
          std::min_element(begin, end, [&](int a, int b) { return degrees[a] < degrees[b]; });
      std::rotate(begin, best, best + 1);
      const int pivot = *begin;
      nodes[step] = labeled[pivot];
      for (int i : std::span(begin + 1, end)) {
        if (!adjacency[pivot][i]) continue;
        degrees[i] = int((adjacency[i] |= adjacency[pivot]).reset(i).reset(pivot).count());
      }
    }
  }

  const Graph& graph_;
  Indices local_index_;
};

}  // namespace

Indices order_by_nested_dissection(const Graph& graph) {
  Indices order(graph.get_node_count());
  std::iota(order.begin(), order.end(), 0);
  NestedDissection(graph).order_nodes(order);
  return order;
}

}  // namespace ldps::flow
