// One warp's tile of a GEMM. Operands go from the caches directly to the tensor cores, so warps
// never synchronise. The sum over k can take any order, so lane 4r + i loads 16 contiguous bytes of
// row r: the i-th quarter of a chunk.
#pragma once

#include "backends/cuda/kernels/simd.h"

namespace ldps::cuda {

// Sixteen columns of b over one chunk, as the fragments of two mma instructions.
struct Strip {
  Word4 halves[2];
};

template <Precision kFormat, int kTileRows, int kTileColumns>
struct Tile {
  static constexpr Precision kPrecision = kFormat;
  static constexpr int kRows = kTileRows, kColumns = kTileColumns;
  static constexpr int kRowFragments = kRows / 8, kColumnStrips = kColumns / 16;
  static constexpr int kElementsPerLane = get_chunk_depth(kFormat) / 4;
  // b is the mma instruction's left operand, whose interleaved register order the packed weights
  // already have. So sums[j][i][e] is at column 16j + lane / 4 + 8 (e / 2), and row 8i + 2 (lane %
  // 4) + e % 2.
  using Sums = float[kColumnStrips][kRowFragments][4];
};

// A row's TapOffset, resolved for one sample.
struct RowAddress {
  const char* address;
  int y, x;
};

// Reads kRowCount rows per lane from a matrix of any layout. `fetch` only issues the loads.
template <class TileType, int kRowCount, int kSpan>
struct GatheredReader {
  static constexpr int kLoads = TileType::kElementsPerLane / kSpan,
                       kElementBytes = kSpan == 8 ? 2 : 4;
  static constexpr int kVectors = TileType::kElementsPerLane * kElementBytes / 16;
  struct Registers {
    Float4 data[kRowCount][kVectors];
  };
  struct SourceAddresses {
    const char* data[kRowCount][kLoads];
  };

  const GatheredMatrix& matrix;
  const RowAddress (&rows)[kRowCount];
  const TapOffset* taps;  // starts at this lane's first tap

  LDPS_INLINE void compute_sources(SourceAddresses& sources, int chunk) const {
    LDPS_UNROLL for (int j = 0; j < kLoads; ++j) {
      const TapOffset tap = taps[4 * kLoads * chunk + j];
      LDPS_UNROLL for (int i = 0; i < kRowCount; ++i) {
        const bool is_inside = unsigned(rows[i].y + tap.y) < matrix.height &&
                               unsigned(rows[i].x + tap.x) < matrix.width;
        sources.data[i][j] = pin_in_register(
            is_inside ? rows[i].address + Index(tap.offset) * kElementBytes : matrix.zeros);
      }
    }
  }

  LDPS_INLINE static void fetch(Registers& registers, const SourceAddresses& sources) {
    LDPS_UNROLL for (int j = 0; j < kLoads; ++j) {
      LDPS_UNROLL for (int i = 0; i < kRowCount; ++i) {
        if constexpr (kSpan == 1) {
          registers.data[i][j / 4].data[j % 4] = load<float>(sources.data[i][j]);
        } else {
          registers.data[i][j] = load<Float4>(sources.data[i][j]);
        }
      }
    }
  }

  LDPS_INLINE void fetch(Registers& registers, int chunk) const {
    SourceAddresses sources;
    compute_sources(sources, chunk);
    fetch(registers, sources);
  }

  LDPS_INLINE static Word4 get_row(const Registers& registers, int row_index) {
    if constexpr (kVectors == 1) {
      return as<Word4>(registers.data[row_index][0]);
    } else {
      constexpr bool kIsFp16 = TileType::kPrecision == Precision::fp16;
      const uint2 low = narrow_to_16_bits<kIsFp16>(registers.data[row_index][0]),
                  high = narrow_to_16_bits<kIsFp16>(registers.data[row_index][1]);
      return {low.x, low.y, high.x, high.y};
    }
  }

  LDPS_INLINE static Strip get_strip(const Registers& registers, int strip_index) {
    const Word4 x = get_row(registers, 2 * strip_index),
                y = get_row(registers, 2 * strip_index + 1);
    return {{{x.data[0], y.data[0], x.data[1], y.data[1]},
             {x.data[2], y.data[2], x.data[3], y.data[3]}}};
  }
};

// Reads a matrix with `has_row_vectors`. Fragment i of lane 4r + q is row 4r + i, not row 8i + r,
// so one load supplies all four fragments.
template <class TileType>
struct RowVectorReader : GatheredReader<TileType, 4, 1> {
  using Base = GatheredReader<TileType, 4, 1>;
  using Registers = typename Base::Registers;
  using FirstRowReader = GatheredReader<TileType, 1, 1>;
  using SourceAddresses = typename FirstRowReader::SourceAddresses;

  LDPS_INLINE void compute_sources(SourceAddresses& sources, int chunk) const {
    const RowAddress first_row[] = {this->rows[0]};
    FirstRowReader{this->matrix, first_row, this->taps}.compute_sources(sources, chunk);
  }

  LDPS_INLINE static void fetch(Registers& registers, const SourceAddresses& sources) {
    LDPS_UNROLL for (int j = 0; j < Base::kLoads; ++j) {
      const Float4 x = load<Float4>(sources.data[0][j]);
      LDPS_UNROLL for (int i = 0; i < 4; ++i) registers.data[i][j / 4].data[j % 4] = x.data[i];
    }
  }

  LDPS_INLINE void fetch(Registers& registers, int chunk) const {
    SourceAddresses sources;
    compute_sources(sources, chunk);
    fetch(registers, sources);
  }
};

// Reads constant weights that are packed in fragment order.
template <class TileType>
struct PackedReader {
  struct Registers {
    Strip data[TileType::kColumnStrips];
  };

  const Word4* strips[TileType::kColumnStrips];  // this lane's first words

  LDPS_INLINE void fetch(Registers& registers, int chunk) const {
    LDPS_UNROLL for (int j = 0; j < 2 * TileType::kColumnStrips; ++j) {
      registers.data[j / 2].halves[j % 2] =
          (strips[j / 2] + 2 * kWarpSize * chunk)[j % 2 * kWarpSize];
    }
  }

  LDPS_INLINE static Strip get_strip(const Registers& registers, int strip_index) {
    return registers.data[strip_index];
  }
};

// Floats split into their TF32 part (11 significant bits) and the remainder. A NaN is preserved in
// `low`.
struct SplitTf32 {
  Word4 high, low;
};

LDPS_INLINE SplitTf32 split_tf32(const Word4& x) {
  SplitTf32 parts;
  LDPS_UNROLL for (int i = 0; i < 4; ++i) {
    parts.high.data[i] = (x.data[i] + 0x1000) & 0xFFFFE000;
    parts.low.data[i] = as<std::uint32_t>(as<float>(x.data[i]) - as<float>(parts.high.data[i]));
  }
  return parts;
}

template <Precision kFormat>
LDPS_INLINE void multiply_chunk(float (&sums)[4], const Word4& first, const Word4& second,
                                const Word4& row) {
  multiply_add<kFormat>(sums, first.data, row.data[0], row.data[1]);
  multiply_add<kFormat>(sums, second.data, row.data[2], row.data[3]);
}

// Accumulates one chunk. fp32 takes three TF32 products of the split operands. The tensor cores
// truncate as they add, so each chunk starts from zero and is added to the sum in fp32 (Ootomo and
// Yokota, 2022).
template <class TileType, class ReaderA, class ReaderB>
LDPS_INLINE void multiply_tile(typename TileType::Sums& sums, const typename ReaderA::Registers& a,
                               const typename ReaderB::Registers& b) {
  LDPS_UNROLL for (int j = 0; j < TileType::kColumnStrips; ++j) {
    const Strip strip = ReaderB::get_strip(b, j);
    LDPS_UNROLL for (int i = 0; i < TileType::kRowFragments; ++i) {
      if constexpr (TileType::kPrecision != Precision::fp32) {
        multiply_chunk<TileType::kPrecision>(sums[j][i], strip.halves[0], strip.halves[1],
                                             ReaderA::get_row(a, i));
      } else {
        const SplitTf32 first = split_tf32(strip.halves[0]), second = split_tf32(strip.halves[1]);
        const SplitTf32 row = split_tf32(ReaderA::get_row(a, i));
        float chunk[4] = {};
        multiply_chunk<TileType::kPrecision>(chunk, first.low, second.low, row.high);
        multiply_chunk<TileType::kPrecision>(chunk, first.high, second.high, row.low);
        multiply_chunk<TileType::kPrecision>(chunk, first.high, second.high, row.high);
        LDPS_UNROLL for (int e = 0; e < 4; ++e) sums[j][i][e] += chunk[e];
      }
    }
  }
}

}  // namespace ldps::cuda
