#include "flow/sparse/children.h"

#include <algorithm>
#include <string_view>

namespace ldps::flow {
namespace {

// Only children and parents up to these sizes use Additions.
constexpr int kMaxAddedRowCount = 24, kMaxAddedFrontSize = 120, kMaxLeavesPerParent = 128;
static_assert(count_triangle_entries(kMaxAddedFrontSize + 1) <= Addition::kOffsetLimit);
static_assert(kMaxLeavesPerParent * count_triangle_entries(kMaxLeafRowCount) <=
              Addition::kOffsetLimit);

bool accepts_additions(const Supernode& supernode) {
  return supernode.width + supernode.row_count <= kMaxAddedFrontSize;
}

}  // namespace

Indices extract_leaves(SupernodeTree& tree, const Indices& degrees) {
  const int count = int(tree.supernodes.size());
  Indices leaf_counts(count), new_indices(count), keys(tree.order.size(), count);
  std::vector<bool> has_children(count);
  std::vector<Supernode> kept;
  Indices kept_leaf_counts;
  for (int i = 0; i < count; ++i) {
    const Supernode& supernode = tree.supernodes[i];
    const int parent = supernode.parent;
    if (parent >= 0) has_children[parent] = true;
    if (parent >= 0 && !has_children[i] && supernode.width == 1 &&
        supernode.row_count <= kMaxLeafRowCount &&
        supernode.row_count == degrees[tree.order[supernode.first_column]] &&
        accepts_additions(tree.supernodes[parent]) && leaf_counts[parent] < kMaxLeavesPerParent) {
      keys[supernode.first_column] = parent;
      ++leaf_counts[parent];
    } else {
      new_indices[i] = int(kept.size());
      kept.push_back(supernode);
      kept_leaf_counts.push_back(leaf_counts[i]);
    }
  }
  Indices order = sort_by_key(keys, count + 1);
  const Indices new_columns = invert_permutation(order);
  for (Supernode& supernode : kept) {
    supernode.first_column = new_columns[supernode.first_column];
    if (supernode.parent >= 0) supernode.parent = new_indices[supernode.parent];
  }
  for (int& node : order) node = tree.order[node];
  tree = {std::move(order), std::move(kept)};
  return kept_leaf_counts;
}

void ChildLinker::link_children(const Supernode& parent, std::span<const Update> children,
                                const Indices& front_index) {
  if (children.empty()) return;
  Panel& panel = symbolic_.panels.back();
  const std::int64_t end =
      children.back().offset + count_triangle_entries(children.back().row_count);
  panel.source_offset =
      std::max<std::int64_t>(end - Addition::kOffsetLimit, children.front().offset);
  const auto first_leaf = std::ranges::find(children, -1, &Update::panel);
  panel.leaf_update_offset = first_leaf == children.end() ? end : first_leaf->offset;
  std::vector<Addition>& additions = symbolic_.additions;
  const std::size_t additions_begin = additions.size();
  update_additions_.clear();
  for (const Update& child : children) {
    child_rows_.clear();
    for (int i = 0; i < child.row_count; ++i) {
      child_rows_.push_back(front_index[symbolic_.rows[child.rows_begin + i]]);
    }
    child_rows_.push_back(panel.width + panel.row_count);
    if (accepts_additions(parent) && child.row_count <= kMaxAddedRowCount &&
        child.offset >= panel.source_offset) {
      list_additions(panel, child.offset - panel.source_offset);
    } else {
      std::ranges::copy(child_rows_, symbolic_.parent_rows.begin() + child.rows_begin);
      symbolic_.panels[child.panel].previous_sibling = panel.last_child;
      panel.last_child = child.panel;
    }
  }
  panel.panel_addition_count = std::uint16_t(additions.size() - additions_begin);
  panel.update_addition_count = std::uint16_t(update_additions_.size());
  additions.insert(additions.end(), update_additions_.begin(), update_additions_.end());
  panel.additions_begin = deduplicate_additions(additions_begin);
}

// Removes the Additions from `begin` on if an earlier list equals them. Returns the start of the
// list that remains.
std::size_t ChildLinker::deduplicate_additions(std::size_t begin) {
  std::vector<Addition>& additions = symbolic_.additions;
  const auto view_bytes = [&](std::size_t offset) {
    return std::string_view(reinterpret_cast<const char*>(additions.data() + offset),
                            (additions.size() - begin) * sizeof(Addition));
  };
  const std::size_t hash = std::hash<std::string_view>()(view_bytes(begin));
  const std::size_t earlier = addition_lists_.try_emplace(hash, begin).first->second;
  if (earlier + (additions.size() - begin) > begin || view_bytes(earlier) != view_bytes(begin))
    return begin;
  additions.resize(begin);
  return earlier;
}

// Lists the Additions of the child with child_rows_, whose update matrix is at `source`.
void ChildLinker::list_additions(const Panel& panel, std::int64_t source) {
  for (std::size_t j = 0; j < child_rows_.size(); ++j) {
    const int column = child_rows_[j];
    const bool is_in_panel = column < panel.width;
    for (const int row : std::span(child_rows_).subspan(j + 1)) {
      const std::int64_t target =
          is_in_panel
              ? get_panel_row_offset(panel.width, row) + column
              : get_update_column_offset(panel.row_count, column - panel.width) + row - column - 1;
      (is_in_panel ? symbolic_.additions : update_additions_)
          .push_back({std::uint16_t(source++ * Addition::kScale),
                      std::uint16_t(target * Addition::kScale)});
    }
  }
}

}  // namespace ldps::flow
