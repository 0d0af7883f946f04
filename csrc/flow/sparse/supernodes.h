// The elimination tree, with its columns grouped into supernodes.
#pragma once

#include "flow/sparse/graph.h"

namespace ldps::flow {

// Consecutive columns that are stored with one row structure.
struct Supernode {
  int first_column, width;
  int row_count;  // below its last column
  int parent;     // −1 for a root
};

struct SupernodeTree {
  Indices order;                      // the node of each column
  std::vector<Supernode> supernodes;  // in postorder
};

// Returns the tree for eliminating the nodes of `graph` in `order`, or in an order with the same
// fill. Takes time almost linear in the size of `graph`, whatever the fill.
SupernodeTree build_supernode_tree(const Graph& graph, const Indices& order);

}  // namespace ldps::flow
