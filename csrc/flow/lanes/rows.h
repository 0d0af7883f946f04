// Transposition between the caller's rows, one for each sample, and arrays of Real.
#pragma once

#include <utility>

#include "flow/lanes/real.h"
#include "flow/solver.h"

namespace ldps::flow::LDPS_ISA {

using Tile = Doubles[kHalfCount];
typedef float HalfFloats __attribute__((vector_size(4 * kHalfCount)));

// Swaps bit kBit of the row index with that of the column index, and then each higher bit.
template <int kBit = 1, int... kIndices>
LDPS_FLOW_INLINE void transpose_tile(Tile& tile, std::integer_sequence<int, kIndices...> indices) {
  for (int row = 0; row < kHalfCount; ++row) {
    if (row & kBit) continue;
    const Doubles a = tile[row], b = tile[row + kBit];
    tile[row] = __builtin_shufflevector(
        a, b, (kIndices & kBit ? kHalfCount + kIndices - kBit : kIndices)...);
    tile[row + kBit] = __builtin_shufflevector(
        a, b, (kIndices & kBit ? kHalfCount + kIndices : kIndices + kBit)...);
  }
  if constexpr (2 * kBit < kHalfCount) transpose_tile<2 * kBit>(tile, indices);
}
inline constexpr std::make_integer_sequence<int, kHalfCount> kTileIndices;

LDPS_FLOW_INLINE Doubles load_doubles(const double* source) {
  Doubles values;
  __builtin_memcpy(&values, source, sizeof(values));
  return values;
}
LDPS_FLOW_INLINE Doubles load_doubles(const float* source) {
  HalfFloats values;
  __builtin_memcpy(&values, source, sizeof(values));
  return __builtin_convertvector(values, Doubles);
}
LDPS_FLOW_INLINE void store_doubles(Doubles values, double* target) {
  __builtin_memcpy(target, &values, sizeof(values));
}
LDPS_FLOW_INLINE void store_doubles(Doubles values, float* target) {
  const HalfFloats floats = __builtin_convertvector(values, HalfFloats);
  __builtin_memcpy(target, &floats, sizeof(floats));
}

// Calls visit_tile(half of the lanes, first column), and visit_entry(lane, column) for the columns
// that fill no tile. Rows' strides often conflict in the cache, so each half takes a block in turn.
template <class VisitTile, class VisitEntry>
LDPS_FLOW_INLINE void visit_tiles(std::int64_t column_count, const VisitTile& visit_tile,
                                  const VisitEntry& visit_entry) {
  constexpr int kBlockSize = 128;
  const std::int64_t tiled_count = column_count - column_count % kHalfCount;
  for (std::int64_t begin = 0; begin < tiled_count; begin += kBlockSize) {
    const std::int64_t end = tiled_count - begin < kBlockSize ? tiled_count : begin + kBlockSize;
    for (int half = 0; half < 2; ++half) {
      for (std::int64_t column = begin; column < end; column += kHalfCount)
        visit_tile(half, column);
    }
  }
  for (std::int64_t column = tiled_count; column < column_count; ++column) {
    for (int lane = 0; lane < kLaneCount; ++lane) visit_entry(lane, column);
  }
}

// Lanes from `row_count` on, and all if `rows` is null, get 0.
inline void load_rows(InputRows rows, int row_count, int column_count, Real* columns) {
  const auto load = [=](const auto* data) {
    const int used_count = data ? row_count : 0;
    const auto load_tile = [=](int half, std::int64_t column) LDPS_FLOW_LAMBDA {
      Tile tile;
      for (int i = 0, row = half * kHalfCount; i < kHalfCount; ++i, ++row) {
        tile[i] = row < used_count ? load_doubles(data + row * rows.stride + column) : Doubles{};
      }
      transpose_tile(tile, kTileIndices);
      for (int i = 0; i < kHalfCount; ++i)
        (half ? columns[column + i].high : columns[column + i].low) = tile[i];
    };
    visit_tiles(column_count, load_tile, [=](int row, std::int64_t column) {
      get_lanes(columns + column)[row] = row < used_count ? data[row * rows.stride + column] : 0;
    });
  };
  rows.floats ? load(rows.floats) : load(rows.doubles);
}

// Stores 0 for a lane that is not in `lanes`, and for any value that fp32 cannot hold.
inline void store_rows(const Real* columns, LaneMask lanes, int row_count, int column_count,
                       OutputRows rows) {
  const Mask mask = to_mask(lanes);
  const auto sanitize = [](const Mask& is_solved, const Real& value) LDPS_FLOW_LAMBDA {
    return keep(is_solved & (abs(value) <= __FLT_MAX__), value);
  };
  const auto store = [=](auto* data) {
    const auto store_tile = [=](int half, std::int64_t column) LDPS_FLOW_LAMBDA {
      Tile tile;
      for (int i = 0; i < kHalfCount; ++i) {
        tile[i] = half ? sanitize(mask, columns[column + i]).high
                       : sanitize(mask, columns[column + i]).low;
      }
      transpose_tile(tile, kTileIndices);
      for (int i = 0, row = half * kHalfCount; i < kHalfCount; ++i, ++row) {
        if (row < row_count) store_doubles(tile[i], data + row * rows.stride + column);
      }
    };
    visit_tiles(data ? column_count : 0, store_tile, [=](int row, std::int64_t column) {
      if (row < row_count)
        data[row * rows.stride + column] = get_lane(sanitize(mask, columns[column]), row);
    });
  };
  rows.floats ? store(rows.floats) : store(rows.doubles);
}

}  // namespace ldps::flow::LDPS_ISA
