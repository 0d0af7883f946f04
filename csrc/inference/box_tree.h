// A spatial index of rectangles: a bounding volume hierarchy with median splits. Its depth does not
// depend on how the rectangles' sizes vary, so it suits locally refined grids.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/mesh.h"

namespace ldps {

// An axis-aligned rectangle. The default is empty.
struct BoundingBox {
  Position low{INFINITY, INFINITY}, high{-INFINITY, -INFINITY};

  void include(const BoundingBox& other) {
    low = {std::min(low.x, other.low.x), std::min(low.y, other.low.y)};
    high = {std::max(high.x, other.high.x), std::max(high.y, other.high.y)};
  }
  BoundingBox add_margin(double margin) const {
    return {{low.x - margin, low.y - margin}, {high.x + margin, high.y + margin}};
  }
  bool intersects(const BoundingBox& other) const {
    return low.x <= other.high.x && other.low.x <= high.x && low.y <= other.high.y &&
           other.low.y <= high.y;
  }
};

class BoxTree {
 public:
  // `boxes` must be finite.
  explicit BoxTree(std::span<const BoundingBox> boxes) {
    for (const BoundingBox& box : boxes) entries_.push_back({box, Index(entries_.size())});
    build_node(0, 0, entries_.size());
  }

  // Calls visit(index in `boxes`) for each box that intersects `query`.
  template <class Visitor>
  void for_each_intersection(const BoundingBox& query, const Visitor& visit) const {
    search_node(0, 0, entries_.size(), query, visit);
  }

 private:
  static constexpr size_t kLeafSize = 8;

  struct Entry {
    BoundingBox box;
    Index index;
  };

  // Node n holds the entries [begin, end). Its children 2n + 1 and 2n + 2 each hold half of them.
  void build_node(size_t node, size_t begin, size_t end) {
    BoundingBox bounds;
    for (size_t i = begin; i < end; ++i) bounds.include(entries_[i].box);
    node_bounds_.resize(std::max(node_bounds_.size(), node + 1));
    node_bounds_[node] = bounds;
    if (end - begin <= kLeafSize) return;
    const bool is_wide = bounds.high.x - bounds.low.x > bounds.high.y - bounds.low.y;
    const auto axis = is_wide ? &Position::x : &Position::y;
    const size_t middle = (begin + end) / 2;
    std::ranges::nth_element(
        entries_.begin() + begin, entries_.begin() + middle, entries_.begin() + end, {},
        [axis](const Entry& entry) { return entry.box.low.*axis + entry.box.high.*axis; });
    build_node(2 * node + 1, begin, middle);
    build_node(2 * node + 2, middle, end);
  }

  template <class Visitor>
  void search_node(size_t node, size_t begin, size_t end, const BoundingBox& query,
                   const Visitor& visit) const {
    if (!node_bounds_[node].intersects(query)) return;
    if (end - begin > kLeafSize) {
      search_node(2 * node + 1, begin, (begin + end) / 2, query, visit);
      search_node(2 * node + 2, (begin + end) / 2, end, query, visit);
      return;
    }
    for (size_t i = begin; i < end; ++i) {
      if (entries_[i].box.intersects(query)) visit(entries_[i].index);
    }
  }

  std::vector<Entry> entries_;
  std::vector<BoundingBox> node_bounds_;
};

}  // namespace ldps
