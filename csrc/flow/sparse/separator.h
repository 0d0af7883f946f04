// Vertex separators of a graph without coordinates.
#pragma once

#include "flow/sparse/graph.h"

namespace ldps::flow {

inline constexpr int kSeparatorPart = 2;

// Returns each node's part in the connected `graph`: 0, 1 or kSeparatorPart, with no edge between
// parts 0 and 1. Neither of these holds more than a fixed fraction of the nodes; if no such
// partition is found, all nodes are in the separator.
Indices find_separator(const Graph& graph);

}  // namespace ldps::flow
