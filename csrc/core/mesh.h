// The cells of one layer of an unstructured grid, in world coordinates.
#pragma once

#include <span>

#include "core/manifest.h"

namespace ldps {

struct Position {
  double x, y;
};

struct Mesh {
  std::vector<Position> centers;
  // Cell c is the polygon of the vertices [polygon_offsets[c], polygon_offsets[c + 1]). A mesh
  // without coordinates has no vertices.
  std::vector<Position> vertices;
  std::vector<Index> polygon_offsets{0};
  std::vector<Index> levels;  // the number of cells above each cell; empty if none are stacked
  Index level_count = 1;

  bool has_coordinates() const { return !vertices.empty(); }
  Index get_level(Index cell) const { return levels.empty() ? 0 : levels[cell]; }
  std::span<const Position> get_polygon(Index cell) const {
    return {vertices.data() + polygon_offsets[cell], vertices.data() + polygon_offsets[cell + 1]};
  }
};

}  // namespace ldps
