// GEMMs, and convolutions as implicit GEMMs. With packed weights the rows span all samples;
// otherwise each sample adds groups.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/elementwise.h"
#include "backends/cuda/kernels/tiles.h"

namespace ldps::cuda {

inline constexpr int kWarpsPerBlock = kThreadsPerBlock / kWarpSize;

// A team of 2^log2_team_warps warps divides one tile's sum over k. The grid is (teams, parts of k);
// with more than one part, a team is the entire block.
struct GemmGrid {
  Divisor row_tiles, column_tiles, groups;
  int tiles, log2_team_warps, part_chunks;
  int staged_taps;  // taps of a that are staged in shared memory; 0 if they do not fit
};

// The sample of a tile row, and the index of the row's first result.
struct Destination {
  int sample, result;
};

// Sums pass through shared memory, so that the epilogue reads them in the result's memory order.
// Rows are padded by 16 bytes to avoid bank conflicts.
template <class TileType>
struct alignas(16) WarpMemory {
  static constexpr int kLongerSide =
      TileType::kRows > TileType::kColumns ? TileType::kRows : TileType::kColumns;
  float sums[TileType::kRows * TileType::kColumns + 4 * kLongerSide];
  Destination destinations[TileType::kRows];
};

// Accumulates chunks first, first + stride, ... below `end`, prefetching as many as the registers
// hold. The first weights and addresses are loaded before the wait for earlier kernels.
template <class TileType, class ReaderA, class ReaderB>
LDPS_INLINE void accumulate_chunks(typename TileType::Sums& sums, const ReaderA& a,
                                   const ReaderB& b, int first, int stride, int end,
                                   const LatencyInterpreter& interpreter) {
  constexpr bool kPacked = std::is_same_v<ReaderB, PackedReader<TileType>>;
  constexpr int kRegisterBudget = TileType::kColumnStrips > 1 ? 256 : 192;  // bytes of registers
  constexpr int kChunksThatFit =
      kRegisterBudget / (sizeof(typename ReaderA::Registers) + sizeof(typename ReaderB::Registers));
  constexpr int kPrefetchDepth = kChunksThatFit < 1 ? 1 : kChunksThatFit;
  typename ReaderA::Registers a_registers[kPrefetchDepth];
  typename ReaderB::Registers b_registers[kPrefetchDepth];
  constexpr bool kPrecomputesSources =
      sizeof(typename ReaderA::SourceAddresses) * kPrefetchDepth <= 192;
  typename ReaderA::SourceAddresses sources[kPrefetchDepth];
  if constexpr (!kPacked) wait_for_earlier_kernels();
  LDPS_UNROLL for (int stage = 0; stage < kPrefetchDepth; ++stage) {
    if (first + stage * stride >= end) break;
    b.fetch(b_registers[stage], first + stage * stride);
    if constexpr (kPrecomputesSources) a.compute_sources(sources[stage], first + stage * stride);
  }
  if constexpr (kPacked) wait_for_earlier_kernels();
  LDPS_UNROLL for (int stage = 0; stage < kPrefetchDepth; ++stage) {
    if (first + stage * stride >= end) break;
    kPrecomputesSources ? a.fetch(a_registers[stage], sources[stage])
                        : a.fetch(a_registers[stage], first + stage * stride);
  }
  interpreter.prefetch_operands();
  _Pragma("unroll 1") for (int chunk = first; chunk < end;) {
    LDPS_UNROLL for (int stage = 0; stage < kPrefetchDepth; ++stage, chunk += stride) {
      if (chunk >= end) break;
      multiply_tile<TileType, ReaderA, ReaderB>(sums, a_registers[stage], b_registers[stage]);
      const int next = chunk + kPrefetchDepth * stride;
      if (next < end) a.fetch(a_registers[stage], next), b.fetch(b_registers[stage], next);
    }
  }
}

// A tile's position. `height` and `width` extend to the end of the matrix, not of the tile.
struct TilePosition {
  int sample, group, first_row, first_column, height, width;
};

// `tile_row` counts the row tiles of all groups and samples.
template <class TileType>
LDPS_INLINE TilePosition locate_tile(const GemmStep& params, const GemmGrid& grid,
                                     const Frame& frame, int tile_row, int tile_column) {
  const int matrix_index = grid.row_tiles.divide(tile_row),
            sample = grid.groups.divide(matrix_index);
  const int first_row = (tile_row - matrix_index * grid.row_tiles.size) * TileType::kRows,
            first_column = tile_column * TileType::kColumns;
  return {sample,
          matrix_index - sample * params.groups,
          first_row,
          first_column,
          params.rows.size * (params.packed ? frame.samples : 1) - first_row,
          params.columns - first_column};
}

// Sets rows[i] to row `lane_row + i * row_step` of the tile, and records its destination if
// `writes_destinations`.
template <int kRowCount>
LDPS_INLINE void resolve_rows(RowAddress (&rows)[kRowCount], Destination* destinations,
                              bool writes_destinations, const GemmStep& params, const Frame& frame,
                              const TilePosition& tile, int lane_row, int row_step) {
  const char* const base = params.a.base.resolve(frame, 0);
  const unsigned sample_stride = unsigned(frame.stride[int(params.a.base.space)]);
  LDPS_UNROLL for (int i = 0; i < kRowCount; ++i) {
    const int row = lane_row + i * row_step, index = tile.first_row + (row < tile.height ? row : 0);
    const int sample_offset = params.rows.divide(index), sample = tile.sample + sample_offset;
    const TapOffset offset = params.a.rows[(tile.group - sample_offset) * params.rows.size + index];
    rows[i] = {pin_in_register(base + std::uint64_t(4u * sample) * sample_stride +
                               Index(offset.offset) * get_element_bytes(params.a.base.format)),
               row < tile.height ? offset.y : kOutOfBounds, offset.x};
    if (writes_destinations) destinations[row] = {sample, offset.result};
  }
}

// Returns this lane's first tap of chunk `first_chunk`. If the grid stages taps, starts their copy
// to `staged_taps`.
template <class TileType>
LDPS_INLINE const TapOffset* stage_taps(TapOffset* staged_taps, const GemmStep& params,
                                        const GemmGrid& grid, int first_chunk, int chunk_count) {
  const int taps_in_chunk = 4 * TileType::kElementsPerLane / params.a.span;
  const TapOffset* taps = params.a.taps + first_chunk * taps_in_chunk;
  if (grid.staged_taps) {
    stage_in_shared_memory(staged_taps, taps, chunk_count * taps_in_chunk);
    taps = staged_taps;
  }
  return taps + threadIdx.x % 4 * taps_in_chunk / 4;
}

// Calls `visit` once, with the readers of a and b, which start at `first_chunk`.
template <class TileType, bool kUsesRowVectors, class Visitor>
LDPS_INLINE void visit_readers(const GemmStep& params, const Frame& frame, const TilePosition& tile,
                               const RowAddress (&rows)[TileType::kRowFragments],
                               const TapOffset* taps, int first_chunk, const Visitor& visit) {
  const int lane = threadIdx.x % kWarpSize;
  if (params.packed) {
    const int strips = (params.columns + 15) / 16;
    PackedReader<TileType> b;
    LDPS_UNROLL for (int j = 0; j < TileType::kColumnStrips; ++j) {
      const Index strip = tile.group * strips + min_int(tile.first_column / 16 + j, strips - 1);
      b.strips[j] = pin_in_register(static_cast<const Word4*>(params.packed) +
                                    (strip * params.chunks + first_chunk) * 2 * kWarpSize + lane);
    }
    if (kUsesRowVectors && params.a.has_row_vectors) {
      if constexpr (kUsesRowVectors) visit(RowVectorReader<TileType>{{params.a, rows, taps}}, b);
    } else if (params.a.span == 1) {
      visit(GatheredReader<TileType, TileType::kRowFragments, 1>{params.a, rows, taps}, b);
    } else if (params.a.span == 4) {
      visit(GatheredReader<TileType, TileType::kRowFragments, 4>{params.a, rows, taps}, b);
    } else if constexpr (TileType::kPrecision != Precision::fp32) {
      visit(GatheredReader<TileType, TileType::kRowFragments, 8>{params.a, rows, taps}, b);
    }
  } else if constexpr (TileType::kColumnStrips == 1) {
    RowAddress columns[2];
    LDPS_UNROLL for (int j = 0; j < 2; ++j) {
      const TapOffset offset = params.b.rows[tile.group * params.columns + tile.first_column +
                                             min_int(8 * j + lane / 4, tile.width - 1)];
      columns[j] = {params.b.base.resolve(frame, tile.sample) + Index(offset.offset) * 4, 0, 0};
    }
    visit(GatheredReader<TileType, TileType::kRowFragments, 1>{params.a, rows, taps},
          GatheredReader<TileType, 2, 1>{
              params.b, columns,
              params.b.taps + (4 * first_chunk + lane % 4) * TileType::kElementsPerLane});
  }
}

// Writes the first kStrips strips of `scale` · `sums` to the warp's `destination`.
template <int kStrips, class TileType>
LDPS_INLINE void write_sums(float* destination, const typename TileType::Sums& sums, float scale,
                            int row_pitch, int column_pitch) {
  const int lane = threadIdx.x % kWarpSize;
  float* const lane_sums = destination + lane % 4 * 2 * row_pitch + lane / 4 * column_pitch;
  LDPS_UNROLL for (int j = 0; j < 2 * kStrips; ++j) {
    LDPS_UNROLL for (int i = 0; i < 2 * TileType::kRowFragments; ++i) {
      lane_sums[(i / 2 * 8 + i % 2) * row_pitch + 8 * j * column_pitch] =
          scale * sums[j / 2][i / 2][j % 2 * 2 + i % 2];
    }
  }
}

// Sums `width` floats (4 or 1) at index `element_index` over the team's warps.
template <class TileType>
LDPS_INLINE Float4 sum_over_team(const WarpMemory<TileType>* team, int team_warps,
                                 int element_index, int width) {
  if (width == 1) {
    float sum = 0;
    _Pragma("unroll 1") for (int warp = 0; warp < team_warps; ++warp) sum +=
        team[warp].sums[element_index];
    return {sum};
  }
  Float4 sum = load<Float4>(team->sums + element_index);
  if (team_warps == 1) return sum;
  LDPS_UNROLL for (int warp = 1; warp < kWarpsPerBlock; ++warp) {
    if (warp < team_warps) accumulate(sum, load<Float4>(team[warp].sums + element_index));
  }
  return sum;
}

// Sums the parts of k for this thread's four floats at `element_index`, into the first warp's
// memory. Returns true only in the block that continues with the total.
template <class TileType>
LDPS_INLINE bool reduce_split_k(WarpMemory<TileType>* team, int element_index, const Frame& frame) {
  constexpr int kVectorsPerTile = TileType::kRows * TileType::kColumns / 4;
  Float4* const partials =
      reinterpret_cast<Float4*>(frame.partials) + blockIdx.x * gridDim.y * kVectorsPerTile;
  const bool is_active = threadIdx.x < kVectorsPerTile;
  if (is_active)
    partials[blockIdx.y * kVectorsPerTile + threadIdx.x] =
        sum_over_team(team, kWarpsPerBlock, element_index, 4);
  if (!is_last_block_to_arrive(frame.arrival_counters + blockIdx.x, gridDim.y)) return false;
  if (is_active) {
    Float4 sum{};
    _Pragma("unroll 8") for (unsigned part = 0; part < gridDim.y; ++part) {
      accumulate(sum, as<Float4>(__ldcg(reinterpret_cast<float4*>(
                          partials + part * kVectorsPerTile + threadIdx.x))));
    }
    *reinterpret_cast<Float4*>(team->sums + element_index) = sum;
  }
  __syncthreads();
  return true;
}

// The GEMM for launches that leave the GPU partly idle.
template <class TileType>
__global__ void __launch_bounds__(kThreadsPerBlock, 2)
    gemm(const __grid_constant__ GemmStep params, const __grid_constant__ GemmGrid grid,
         const __grid_constant__ Epilogue epilogue, const __grid_constant__ Frame frame) {
  LatencyInterpreter interpreter(epilogue, frame);
  auto* const memory =
      reinterpret_cast<WarpMemory<TileType>*>(interpreter.get_unused_shared_memory());
  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int team_warps = 1 << grid.log2_team_warps, warp_in_team = warp & (team_warps - 1);
  WarpMemory<TileType>* const team = memory + (warp - warp_in_team);

  const int first_chunk = blockIdx.y * grid.part_chunks;
  int chunks = min_int(grid.part_chunks, params.chunks - first_chunk);
  const TapOffset* const taps = stage_taps<TileType>(
      reinterpret_cast<TapOffset*>(memory + kWarpsPerBlock), params, grid, first_chunk, chunks);

  // A team past the last tile repeats it with no rows, so that it still reaches the barriers.
  const int unclamped_tile = (blockIdx.x * kWarpsPerBlock + warp) >> grid.log2_team_warps;
  const int tile_index = min_int(unclamped_tile, grid.tiles - 1),
            tile_row = grid.column_tiles.divide(tile_index);
  TilePosition tile = locate_tile<TileType>(params, grid, frame, tile_row,
                                            tile_index - tile_row * grid.column_tiles.size);
  if (tile_index != unclamped_tile) tile.height = chunks = 0;

  RowAddress rows[TileType::kRowFragments];
  resolve_rows(rows, team->destinations, warp_in_team == 0 && lane % 4 == 0, params, frame, tile,
               lane / 4, 8);
  interpreter.wait_until_staged();

  // Returns item `item_index` of the tile, and sets `element_index` to the index of its sums.
  const bool is_transposed = params.column_stride != 1;
  const int minor_size = is_transposed ? TileType::kRows : TileType::kColumns,
            pitch = minor_size + 4;
  const int item_count = TileType::kRows * TileType::kColumns / params.width,
            thread_in_team = warp_in_team * kWarpSize + lane;
  const auto get_item = [&](int item_index, int& element_index) {
    const unsigned first = item_index * params.width;
    const int major_index = is_transposed ? first / TileType::kRows : first / TileType::kColumns;
    const int minor_index = first - major_index * minor_size;
    const int row = is_transposed ? minor_index : major_index,
              column = is_transposed ? major_index : minor_index;
    element_index = 0;
    if (item_index >= item_count || row >= tile.height || column >= tile.width)
      return ResultRange{};
    const Destination destination = team->destinations[row];
    element_index = major_index * pitch + minor_index;
    return ResultRange{destination.sample,
                       destination.result + (tile.first_column + column) * params.column_stride,
                       is_transposed ? params.width : min_int(4, tile.width - column)};
  };
  int element_index;
  ResultRange item = get_item(thread_in_team, element_index);
  interpreter.precompute_addresses(item);

  typename TileType::Sums sums = {};
  // Every block waits for earlier kernels in `accumulate_chunks`.
  visit_readers<TileType, false>(
      params, frame, tile, rows, taps, first_chunk, [&](const auto& a, const auto& b) {
        accumulate_chunks<TileType>(sums, a, b, warp_in_team, team_warps, chunks, interpreter);
      });
  write_sums<TileType::kColumnStrips, TileType>(
      memory[warp].sums, sums, params.scale, is_transposed ? 1 : pitch, is_transposed ? pitch : 1);
  team_warps == 1 ? __syncwarp() : __syncthreads();
  int warps_to_sum = team_warps;
  if (gridDim.y > 1) {
    if (!reduce_split_k(team,
                        4 * thread_in_team / minor_size * pitch + 4 * thread_in_team % minor_size,
                        frame)) {
      return wait_for_copies();  // pending copies must not outlive the block's shared memory
    }
    warps_to_sum = 1;
  }

  _Pragma("unroll 1") for (int item_index = thread_in_team; item_index < item_count;
                           item_index += team_warps * kWarpSize) {
    if (item_index != thread_in_team) {
      item = get_item(item_index, element_index);
      interpreter.precompute_addresses(item);
      interpreter.prefetch_operands();
    }
    const Float4 sum = sum_over_team(team, warps_to_sum, element_index, params.width);
    if (item.count) interpreter(item, sum);
  }
}

}  // namespace ldps::cuda
