// How the update matrices of a front's children are added to it.
#pragma once

#include <unordered_map>

#include "flow/sparse/supernodes.h"
#include "flow/sparse/symbolic.h"

namespace ldps::flow {

// Removes the leaves from `tree.supernodes`, and moves them to the start of `tree.order`, sorted by
// parent. Returns the leaf count of each remaining supernode. `degrees` includes repeated edges.
Indices extract_leaves(SupernodeTree& tree, const Indices& degrees);

// A child's update matrix.
struct Update {
  int panel;  // −1 for a leaf
  int rows_begin, row_count;
  std::int64_t offset;
};

class ChildLinker {
 public:
  explicit ChildLinker(SymbolicFactors& symbolic) : symbolic_(symbolic) {}

  // Gives each child either Additions, or `parent_rows` and an entry in the list of the last panel,
  // which is the first of `parent`. `front_index` maps rows to that panel's front.
  void link_children(const Supernode& parent, std::span<const Update> children,
                     const Indices& front_index);

 private:
  void list_additions(const Panel& panel, std::int64_t source);
  std::size_t deduplicate_additions(std::size_t begin);

  SymbolicFactors& symbolic_;
  Indices child_rows_;                      // in the current front, and then its row of column sums
  std::vector<Addition> update_additions_;  // of the current panel
  std::unordered_map<std::size_t, std::size_t> addition_lists_;  // their starts, by hash
};

}  // namespace ldps::flow
