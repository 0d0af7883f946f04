// The fill-reducing elimination order.
#pragma once

#include "flow/sparse/graph.h"

namespace ldps::flow {

// Returns the nodes of `graph` in nested-dissection order. Deterministic; takes O(m log² n) time
// for n nodes and m edges.
Indices order_by_nested_dissection(const Graph& graph);

}  // namespace ldps::flow
