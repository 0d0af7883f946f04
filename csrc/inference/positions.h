// Resolves the x, y, layer and cell of observations to cells of the grid.
#pragma once

#include "inference/locators.h"
#include "inference/observations.h"

namespace ldps {

struct RowPositions {
  std::vector<Taps> taps;
  std::vector<Index> layer;  // within the row's output; 0 for stacked cells, which share one layer
  std::vector<Index> group;  // as `Sensors::position_group`
  Index group_count = 0;
};

// `output` holds each row's index in the manifest's outputs, and `mask` is as for `locate`. A row
// with a `cell` reads that cell alone, and an output without a position reads its cell 0.
RowPositions resolve_positions(const Observations& observations, std::span<const int> output,
                               const Manifest& manifest, std::span<const float> mask);

}  // namespace ldps
