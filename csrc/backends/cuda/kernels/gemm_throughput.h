// The GEMM for launches that fill the GPU. Each warp computes complete tiles, one after another,
// and never waits for another warp.
#pragma once

#include "backends/cuda/kernels/gemm.h"
#include "backends/cuda/kernels/throughput.h"

namespace ldps::cuda {

inline constexpr int kThroughputWarps = kThroughputThreads / kWarpSize;

// The epilogue takes a tile in parts of at most kStagedSide columns.
inline constexpr int kStagedSide = 32, kStagedPitch = kStagedSide + 4;
using StagedTile = WarpMemory<Tile<Precision::fp32, kStagedSide, kStagedSide>>;

// The widest tile of each precision needs more than 128 registers.
template <class TileType>
inline constexpr int kGemmBlocksPerMultiprocessor =
    TileType::kColumns * get_element_bytes(TileType::kPrecision) > 64 ? 3 : 4;

// Loads kCount chunks, starting at `first`, and then accumulates them.
template <class TileType, int kCount, class ReaderA, class ReaderB>
LDPS_INLINE void accumulate_chunk_group(typename TileType::Sums& sums, const ReaderA& a,
                                        const ReaderB& b, int first) {
  typename ReaderA::Registers a_registers[kCount];
  typename ReaderB::Registers b_registers[kCount];
  LDPS_UNROLL for (int i = 0; i < kCount; ++i) a.fetch(a_registers[i], first + i),
      b.fetch(b_registers[i], first + i);
  LDPS_UNROLL for (int i = 0; i < kCount; ++i)
      multiply_tile<TileType, ReaderA, ReaderB>(sums, a_registers[i], b_registers[i]);
}

// Other warps hide the loads' latency. Operands that were carried between iterations, as in
// `accumulate_chunks`, would spill in a loop over tiles.
template <class TileType, class ReaderA, class ReaderB>
LDPS_INLINE void accumulate_all_chunks(typename TileType::Sums& sums, const ReaderA& a,
                                       const ReaderB& b, int chunk_count) {
  int chunk = 0;
  if constexpr (sizeof(typename ReaderA::Registers) + sizeof(typename ReaderB::Registers) <= 128 &&
                sizeof(typename ReaderA::SourceAddresses) <= 32) {
    _Pragma("unroll 1") for (; chunk + 1 < chunk_count; chunk += 2)
        accumulate_chunk_group<TileType, 2>(sums, a, b, chunk);
  }
  _Pragma("unroll 1") for (; chunk < chunk_count; ++chunk)
      accumulate_chunk_group<TileType, 1>(sums, a, b, chunk);
}

// Writes the first kStrips strips of the sums in the result's memory order.
template <int kStrips, class TileType>
LDPS_INLINE void stage_sums(StagedTile& staged, const typename TileType::Sums& sums,
                            const GemmStep& params) {
  if (params.column_stride == 1)
    return write_sums<kStrips, TileType>(staged.sums, sums, params.scale, kStagedPitch, 1);
  if (!params.a.has_row_vectors)
    return write_sums<kStrips, TileType>(staged.sums, sums, params.scale, 1, kStagedPitch);
  // With RowVectorReader's row order, the four fragments are consecutive rows.
  const int lane = threadIdx.x % kWarpSize;
  float* const lane_sums = staged.sums + lane % 4 * 8 + lane / 4 * kStagedPitch;
  LDPS_UNROLL for (int j = 0; j < 4 * kStrips; ++j) {
    Float4 x;
    LDPS_UNROLL for (int i = 0; i < 4; ++i) x.data[i] = params.scale * sums[j / 4][i][j % 4];
    *reinterpret_cast<Float4*>(lane_sums + j / 2 * 8 * kStagedPitch + j % 2 * 4) = x;
  }
}

// Runs the epilogue on the staged `height` × `width` sums, which start at `first_column`. The minor
// axis is contiguous in the result.
template <int kColumns>
LDPS_INLINE void run_tile_epilogue(const ThroughputInterpreter<kThroughputThreads>& interpreter,
                                   const StagedTile& staged, const GemmStep& params,
                                   int first_column, int height, int width) {
  static_assert(kColumns == 16 || kColumns == 32);
  const bool is_transposed = params.column_stride != 1,
             is_along_major = is_transposed || params.has_items_along_rows;
  const int major_size = is_transposed ? width : height,
            minor_size = is_transposed ? height : width;
  const int log2_minor_threads = !is_along_major                   ? 1
                                 : params.width == 1               ? 5
                                 : is_transposed || kColumns == 32 ? 3
                                                                   : 2;
  const int minor = (threadIdx.x & ((1 << log2_minor_threads) - 1)) * params.width;
  if (minor >= minor_size) return;
  const int major_step = is_along_major ? kThroughputItems : 1,
            item_pitch = is_along_major ? kStagedPitch : kColumnItemStride;
  _Pragma("unroll 1") for (int major = (threadIdx.x % kWarpSize >> log2_minor_threads) * major_step;
                           major < major_size;
                           major += (kWarpSize >> log2_minor_threads) * major_step) {
    const Destination destination = staged.destinations[is_transposed ? minor : major];
    const int first = destination.result +
                      (first_column + (is_transposed ? major : minor)) * params.column_stride;
    const int item_width = min_int(params.width, minor_size - minor);
    const int extent = is_along_major ? (min_int(kThroughputItems, major_size - major) - 1) *
                                                params.item_layout.stride +
                                            item_width
                                      : minor_size - minor;
    const float* const source = staged.sums + major * kStagedPitch + minor;
    Float4 values[kThroughputItems];
    if (params.width == 1) {
      LDPS_UNROLL for (int i = 0; i < kThroughputItems; ++i) values[i] = {source[i * item_pitch]};
    } else {
      LDPS_UNROLL for (int i = 0; i < kThroughputItems; ++i) values[i] =
          load<Float4>(source + i * item_pitch);
    }
    interpreter({destination.sample, first, item_width, first + extent}, values);
  }
}

// A block's warps take consecutive row tiles of the same columns, so they share the weights in L1.
// `grid.tiles` counts the row tiles of all groups and samples.
template <class TileType>
__global__ void __launch_bounds__(kThroughputThreads, kGemmBlocksPerMultiprocessor<TileType>)
    gemm_throughput(const __grid_constant__ GemmStep params, const __grid_constant__ GemmGrid grid,
                    const __grid_constant__ Epilogue epilogue,
                    const __grid_constant__ Frame frame) {
  static_assert(TileType::kRows == kStagedSide);
  constexpr int kStagedStrips = TileType::kColumnStrips == 1 ? 1 : kStagedSide / 16;
  const ThroughputInterpreter<kThroughputThreads> interpreter(epilogue, frame);
  auto* const memory = reinterpret_cast<StagedTile*>(interpreter.get_unused_shared_memory());
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  StagedTile& staged = memory[warp];
  const TapOffset* const taps = stage_taps<TileType>(
      reinterpret_cast<TapOffset*>(memory + kThroughputWarps), params, grid, 0, params.chunks);
  interpreter.wait_until_staged();

  _Pragma("unroll 1") for (int index = blockIdx.x;; index += gridDim.x) {
    const int block_row = grid.column_tiles.divide(index),
              tile_row = block_row * kThroughputWarps + warp;
    if (tile_row >= grid.tiles) return wait_for_earlier_kernels();  // a warp may have had no tile
    const TilePosition tile = locate_tile<TileType>(params, grid, frame, tile_row,
                                                    index - block_row * grid.column_tiles.size);
    RowAddress rows[TileType::kRowFragments];
    resolve_rows(rows, staged.destinations, lane % 4 == 0, params, frame, tile,
                 lane / 4 * (params.a.has_row_vectors ? 4 : 1), params.a.has_row_vectors ? 1 : 8);
    __syncwarp();
    wait_for_earlier_kernels();
    typename TileType::Sums sums = {};
    visit_readers<TileType, true>(params, frame, tile, rows, taps, 0,
                                  [&](const auto& a, const auto& b) {
                                    accumulate_all_chunks<TileType>(sums, a, b, params.chunks);
                                  });

    _Pragma("unroll 1") for (int column = 0; column < TileType::kColumns; column += kStagedSide) {
      stage_sums<kStagedStrips, TileType>(staged, sums, params);
      __syncwarp();
      run_tile_epilogue<16 * kStagedStrips>(interpreter, staged, params, tile.first_column + column,
                                            min_int(tile.height, kStagedSide),
                                            min_int(tile.width - column, 16 * kStagedStrips));
      __syncwarp();
      LDPS_UNROLL for (int i = 16 * kStagedStrips; i < 16 * TileType::kColumnStrips; ++i)
          sums[i / 16 - kStagedStrips][i / 4 % 4][i % 4] = sums[i / 16][i / 4 % 4][i % 4];
    }
  }
}

}  // namespace ldps::cuda
