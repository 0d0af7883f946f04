#include "flow/sparse/symbolic.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "flow/sparse/children.h"
#include "flow/sparse/ordering.h"
#include "flow/sparse/supernodes.h"

namespace ldps::flow {
namespace {

constexpr std::int64_t kMaxFactorSize = std::int64_t{1} << 30;

void validate_factor_size(const std::vector<Supernode>& supernodes) {
  std::int64_t size = 0;
  for (const Supernode& supernode : supernodes) {
    size += get_panel_row_offset(supernode.width, supernode.width + supernode.row_count);
  }
  require(size <= kMaxFactorSize, Cause::input,
          "the flow matrix's factor has " + std::to_string(size) + " entries; the limit is " +
              std::to_string(kMaxFactorSize));
}

// Appends the leaves, and then the panels of each supernode in postorder, to a SymbolicFactors.
class PanelBuilder {
 public:
  PanelBuilder(const Graph& graph, std::span<const std::int32_t> first,
               std::span<const std::int32_t> second, SymbolicFactors& symbolic)
      : graph_(graph),
        first_(first),
        second_(second),
        symbolic_(symbolic),
        linker_(symbolic),
        columns_(invert_permutation(symbolic.order)),
        front_index_(columns_.size()),
        last_front_(columns_.size(), -1) {
    Indices edge_columns(first.size());
    for (std::size_t edge = 0; edge < first.size(); ++edge) {
      edge_columns[edge] = std::min(columns_[first[edge]], columns_[second[edge]]);
    }
    sorted_edges_ = sort_by_key(edge_columns, int(columns_.size()));
  }

  void add_leaves(int leaf_count) {
    for (int column = 0; column < leaf_count; ++column) {
      const int row_count = int(graph_.get_neighbors(symbolic_.order[column]).size());
      const std::span edges(sorted_edges_.data() + symbolic_.entries.size(), row_count);
      std::ranges::sort(edges, {}, [&](int edge) { return get_row(edge); });
      for (const int edge : edges) {
        symbolic_.rows.push_back(get_row(edge));
        add_entry(edge, 0);
      }
      symbolic_.leaf_row_counts.push_back(std::uint8_t(row_count));
      symbolic_.leaf_entry_count += row_count;
      symbolic_.factor_size += 1 + row_count;
      symbolic_.multiply_add_count += double(count_triangle_entries(row_count));
    }
  }

  // Appends the next `leaf_count` leaves to `children`, with their update matrices from `offset`
  // on. Returns the end of those.
  std::int64_t push_leaves(int leaf_count, std::int64_t offset, std::vector<Update>& children) {
    for (int i = 0; i < leaf_count; ++i) {
      const int row_count = symbolic_.leaf_row_counts[leaves_end_++];
      children.push_back({-1, leaf_rows_end_, row_count, offset});
      leaf_rows_end_ += row_count;
      offset += count_triangle_entries(row_count);
    }
    return offset;
  }

  // The supernode's update matrix is at `update_offset`. Returns the size of that matrix, for its
  // first panel.
  std::int64_t add_supernode(const Supernode& supernode, std::span<const Update> children,
                             std::int64_t update_offset) {
    const int front_begin = int(symbolic_.rows.size());
    add_front_rows(supernode, children);
    const int front_size = supernode.width + supernode.row_count;
    const int panel_count = (supernode.width + kMaxPanelWidth - 1) / kMaxPanelWidth;
    std::int64_t update_size = 0;
    for (int i = 0, begin = 0; i < panel_count; ++i) {
      // The first panel is the narrowest, and all but it have the maximum width.
      const int end = supernode.width - (panel_count - 1 - i) * kMaxPanelWidth;
      const int width = end - begin, row_count = front_size - end;
      if (i == 0) update_size = count_triangle_entries(row_count);
      if (i > 0) update_offset += get_update_column_offset(row_count + width, width);
      add_entries(supernode.first_column + begin, width, begin);
      symbolic_.panels.push_back({.first_column = supernode.first_column + begin,
                                  .width = width,
                                  .row_count = row_count,
                                  .rows_begin = front_begin + end,
                                  .entries_end = int(symbolic_.entries.size()),
                                  .leaves_end = leaves_end_,
                                  .last_child = -1,
                                  .previous_sibling = -1,
                                  .panel_addition_count = 0,
                                  .update_addition_count = 0,
                                  .is_continuation = i > 0,
                                  .additions_begin = 0,
                                  .factor_offset = symbolic_.factor_size,
                                  .update_offset = update_offset,
                                  .source_offset = 0,
                                  .leaf_update_offset = 0});
      if (i == 0) linker_.link_children(supernode, children, front_index_);
      symbolic_.factor_size += get_panel_row_offset(width, width + row_count);
      for (int k = 0; k < width; ++k) {
        symbolic_.multiply_add_count += double(count_triangle_entries(row_count + k));
      }
      begin = end;
    }
    return update_size;
  }

 private:
  int get_row(int edge) const { return std::max(columns_[first_[edge]], columns_[second_[edge]]); }

  // Appends the front's rows to `rows`, and sets front_index_.
  void add_front_rows(const Supernode& supernode, std::span<const Update> children) {
    Indices& rows = symbolic_.rows;
    const std::size_t begin = rows.size();
    const int first = supernode.first_column, end = first + supernode.width;
    const auto add_row = [&](int row) {
      if (row >= first && last_front_[row] != first) rows.push_back(row);
      last_front_[row] = first;
    };
    for (int column = first; column < end; ++column) {
      add_row(column);
      for (int node : graph_.get_neighbors(symbolic_.order[column])) add_row(columns_[node]);
    }
    for (const Update& child : children) {
      for (int i = 0; i < child.row_count; ++i) add_row(rows[child.rows_begin + i]);
    }
    std::sort(rows.begin() + begin, rows.end());
    const int front_size = int(rows.size() - begin);
    for (int i = 0; i < front_size; ++i) front_index_[rows[begin + i]] = i;
    rows.push_back(-1);
    symbolic_.parent_rows.resize(rows.size());
  }

  void add_entry(int edge, std::int64_t offset) {
    symbolic_.entries.push_back({.edge = std::uint32_t(edge),
                                 .is_reversed = columns_[first_[edge]] > columns_[second_[edge]],
                                 .offset = std::uint32_t(offset)});
  }

  // Appends the entries of a panel that starts at row `front_begin` of the current front.
  void add_entries(int first_column, int width, int front_begin) {
    for (auto& entries = symbolic_.entries; entries.size() < sorted_edges_.size();) {
      const int edge = sorted_edges_[entries.size()];
      const auto [column, row] = std::minmax(columns_[first_[edge]], columns_[second_[edge]]);
      if (column >= first_column + width) break;
      const auto row_offset = get_panel_row_offset(width, front_index_[row] - front_begin);
      add_entry(edge, row_offset + column - first_column);
    }
  }

  const Graph& graph_;
  std::span<const std::int32_t> first_, second_;
  SymbolicFactors& symbolic_;
  ChildLinker linker_;
  Indices columns_;       // of each node
  Indices front_index_;   // of each row in the current front
  Indices last_front_;    // the first column of the last front that contained each row
  Indices sorted_edges_;  // by column
  int leaves_end_ = 0, leaf_rows_end_ = 0;  // of the leaves that have been pushed
};

}  // namespace

SymbolicFactors::SymbolicFactors(int node_count, std::span<const std::int32_t> first,
                                 std::span<const std::int32_t> second) {
  const Graph graph = build_graph(node_count, first, second);
  SupernodeTree tree = build_supernode_tree(graph, order_by_nested_dissection(graph));
  const std::vector<Supernode>& supernodes = tree.supernodes;
  validate_factor_size(supernodes);
  Indices degrees(node_count);
  for (std::size_t edge = 0; edge < first.size(); ++edge)
    ++degrees[first[edge]], ++degrees[second[edge]];
  const Indices leaf_counts = extract_leaves(tree, degrees);
  order = std::move(tree.order);

  // Supernodes at even and odd depths keep their update matrices on separate stacks, so that a
  // parent's never overlaps its children's.
  const int supernode_count = int(supernodes.size());
  Indices stack_index(supernode_count), child_counts(supernode_count), panel_stack_index;
  for (int i = supernode_count - 1; i >= 0; --i) {
    if (supernodes[i].parent >= 0) stack_index[i] = 1 - stack_index[supernodes[i].parent];
  }
  std::vector<std::int64_t> children_size(supernode_count);
  std::int64_t tops[2] = {}, peaks[2] = {};
  PanelBuilder builder(graph, first, second, *this);
  builder.add_leaves(std::reduce(leaf_counts.begin(), leaf_counts.end()));
  std::vector<Update> pending;  // those whose parent is not yet added
  for (int i = 0; i < supernode_count; ++i) {
    const int stack = stack_index[i], parent = supernodes[i].parent;
    const std::size_t children_begin = pending.size() - child_counts[i];
    peaks[1 - stack] =
        std::max(peaks[1 - stack], builder.push_leaves(leaf_counts[i], tops[1 - stack], pending));
    const std::int64_t size = builder.add_supernode(
        supernodes[i], std::span(pending).subspan(children_begin), tops[stack]);
    pending.resize(children_begin);
    panel_stack_index.resize(panels.size(), stack);
    peaks[stack] = std::max(peaks[stack], tops[stack] + size);
    tops[1 - stack] -= children_size[i];
    if (parent < 0) continue;
    tops[stack] += size;
    children_size[parent] += size;
    ++child_counts[parent];
    const Panel& last = panels.back();
    pending.push_back(
        {int(panels.size()) - 1, last.rows_begin, last.row_count, last.update_offset});
  }
  for (std::size_t i = 0; i < panels.size(); ++i) {
    const std::int64_t children_origin = (1 - panel_stack_index[i]) * peaks[0];
    panels[i].update_offset += panel_stack_index[i] * peaks[0];
    panels[i].source_offset += children_origin;
    panels[i].leaf_update_offset += children_origin;
  }
  stack_size = peaks[0] + peaks[1];
  factor_size += kMaxPanelWidth;  // the last panel's column sums
}

EliminationSchedule SymbolicFactors::get_schedule() const {
  return {.node_count = int(order.size()),
          .leaf_count = int(leaf_row_counts.size()),
          .panel_count = int(panels.size()),
          .entry_count = int(entries.size()),
          .leaf_entry_count = leaf_entry_count,
          .order = order.data(),
          .panels = panels.data(),
          .rows = rows.data(),
          .parent_rows = parent_rows.data(),
          .entries = entries.data(),
          .leaf_row_counts = leaf_row_counts.data(),
          .additions = additions.data(),
          .factor_size = factor_size,
          .stack_size = stack_size};
}

}  // namespace ldps::flow
