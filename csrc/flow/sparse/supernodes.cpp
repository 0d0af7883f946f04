#include "flow/sparse/supernodes.h"

#include <algorithm>
#include <numeric>

namespace ldps::flow {
namespace {

// Returns the representative of `node` in the disjoint-set forest `links`, with path halving.
int find_set(Indices& links, int node) {
  while (links[node] != node) node = links[node] = links[links[node]];
  return node;
}

Indices make_singleton_sets(int count) {
  Indices links(count);
  std::iota(links.begin(), links.end(), 0);
  return links;
}

// Returns each node's parent in the elimination tree, or −1 (Liu, 1990).
Indices find_parents(const Graph& graph, const Indices& order) {
  const Indices position = invert_permutation(order);
  Indices parents(order.size(), -1), links = make_singleton_sets(int(order.size()));
  for (int node : order) {
    for (int neighbor : graph.get_neighbors(node)) {
      if (position[neighbor] > position[node]) continue;
      const int root = find_set(links, neighbor);
      if (root != node) parents[root] = links[root] = node;
    }
  }
  return parents;
}

// Returns the nodes in postorder. In `order`, each node precedes its parent.
Indices sort_in_postorder(const Indices& parents, const Indices& order) {
  const int node_count = int(order.size());
  Indices subtree_sizes(node_count, 1), free_ends(node_count), postorder(node_count);
  for (int node : order) {
    if (parents[node] >= 0) subtree_sizes[parents[node]] += subtree_sizes[node];
  }
  for (int i = node_count - 1, roots_end = node_count; i >= 0; --i) {
    const int node = order[i];
    int& end = parents[node] < 0 ? roots_end : free_ends[parents[node]];
    free_ends[node] = end - 1;
    postorder[end - 1] = node;
    end -= subtree_sizes[node];
  }
  return postorder;
}

// Returns the number of entries below the diagonal in each node's column (Gilbert, Ng and Peyton,
// 1994). A row's entries are the union of the tree paths from its earlier neighbours up to it, so
// the counts are subtree sums of +1 at each path's start and −1 where it ends or joins another.
Indices count_column_entries(const Graph& graph, const Indices& parents, const Indices& postorder) {
  const int node_count = graph.get_node_count();
  const Indices position = invert_permutation(postorder);
  Indices counts(node_count), previous_start(node_count, -1);
  Indices links = make_singleton_sets(node_count);
  for (int node : postorder) {
    for (int row : graph.get_neighbors(node)) {
      if (position[row] < position[node]) continue;
      ++counts[node];
      --counts[previous_start[row] < 0 ? row : find_set(links, previous_start[row])];
      previous_start[row] = node;
    }
    if (parents[node] >= 0) counts[links[node] = parents[node]] += counts[node];
  }
  return counts;
}

// Returns whether merging a child supernode into a front with `front_size` rows saves time. The
// merge adds explicit zeros to the child's columns, and saves its update matrix. Costs are cycles.
bool is_merge_profitable(double width, double row_count, double front_size) {
  const double zero_count = width * (front_size - row_count);
  const double cost_per_zero = 20 + (width + row_count + front_size) / 4;
  return zero_count * cost_per_zero <= 50 + 1.5 * row_count * row_count;
}

}  // namespace

SupernodeTree build_supernode_tree(const Graph& graph, const Indices& order) {
  const int node_count = graph.get_node_count();
  const Indices parents = find_parents(graph, order);
  const Indices postorder = sort_in_postorder(parents, order);
  const Indices counts = count_column_entries(graph, parents, postorder);

  // A supernode is represented by its last node.
  Indices links = make_singleton_sets(node_count), widths(node_count, 1);
  Indices pending;  // nodes whose parent is not yet visited
  for (int node : postorder) {
    auto children = pending.end();
    while (children != pending.begin() && parents[children[-1]] == node) --children;
    std::sort(children, pending.end(),
              [&](int a, int b) { return std::pair(counts[a], a) > std::pair(counts[b], b); });
    for (int child : std::span(children, pending.end())) {
      if (!is_merge_profitable(widths[child], counts[child], widths[node] + counts[node])) continue;
      links[child] = node;
      widths[node] += widths[child];
    }
    pending.erase(children, pending.end());
    pending.push_back(node);
  }

  SupernodeTree tree{.order = Indices(node_count), .supernodes = {}};
  Indices supernode_index(node_count), next_column(node_count);
  int column_count = 0;
  for (int node : postorder) {
    if (links[node] != node) continue;
    supernode_index[node] = int(tree.supernodes.size());
    tree.supernodes.push_back({column_count, widths[node], counts[node], -1});
    next_column[node] = column_count;
    column_count += widths[node];
  }
  for (int node : postorder) {
    tree.order[next_column[find_set(links, node)]++] = node;
    if (links[node] == node && parents[node] >= 0) {
      tree.supernodes[supernode_index[node]].parent =
          supernode_index[find_set(links, parents[node])];
    }
  }
  return tree;
}

}  // namespace ldps::flow
