// GEMM microkernels, which compute one panel (a group of adjacent columns) of C = A · B in register
// tiles. A is read one element at a time through an offset table, so it may have any layout. B and
// C are contiguous along their rows.
#pragma once

#include "backends/cpu/kernels/prefetcher.h"

namespace ldps::cpu::LDPS_ISA {

// Maximum width, in SIMD vectors, of a panel with more than one row.
inline constexpr int kMaxPanelVectors = kRegisters / 8;
static_assert(kMaxPanelVectors <= kSingleRowPanelVectors);

// Vector multiply-adds per prefetched cache line. This rate stays below the bandwidth of L3.
inline constexpr int kMultiplyAddsPerPrefetch = kLanes == 16 ? 8 : 12;

// Unroll factor of the loop over k. With 16 registers, a larger one makes the accumulators spill.
inline constexpr int kDepthUnroll = kRegisters / 8;

// The contents of each 32-bit word of A and B. With `int16_pair` C holds int32, otherwise float.
enum class WordFormat { fp32, bf16_pair, int16_pair };

// The operands of one panel. GemmStep gives the formula.
struct Panel {
  const float* a;
  const float* zeros;             // read instead of A where an offset is negative
  const std::int32_t* a_offsets;  // [row][tap]; null if A has one tap and equally spaced rows
  Index a_row_stride;             // used if `a_offsets` is null
  Index tap_count;                // positions of a convolution's kernel
  Index tap_depth;                // elements of k per tap
  Index a_stride;                 // along k
  const float* b;
  Index b_stride;  // along k
  float* c;
  Index c_stride;  // between rows
  Index column_count;
  Prefetcher& prefetcher;

  // Sets `a_rows` to the elements of A for `tap` and the rows from `first_row`, plus `shift`.
  template <int kRows>
  LDPS_INLINE void get_a_rows(const float* (&a_rows)[kRows], Index first_row, Index tap,
                              Index shift = 0) const {
    if (a_offsets) {
      const std::int32_t* offset = a_offsets + first_row * tap_count + tap;
      const float* origin = a + shift;
      const float* padding = zeros + shift;
      // These barriers yield conditional moves. Branches would mispredict at an image's edges.
      asm("" : "+r"(origin), "+r"(padding));
      LDPS_UNROLL for (int r = 0; r < kRows; ++r, offset += tap_count) {
        const float* row = origin + *offset;
        asm("" : "+r"(row), "+r"(offset));
        a_rows[r] = *offset < 0 ? padding : row;
      }
    } else {
      const float* row = a + shift + first_row * a_row_stride;
      LDPS_UNROLL for (int r = 0; r < kRows; ++r, row += a_row_stride) {
        asm volatile("" : "+r"(row));  // hoisting the rows out of a loop would spill them
        a_rows[r] = row;
      }
    }
  }
};

// Returns `sum` plus the lane-wise products of the words of `a` and `b`, in a tile that is
// kVectors wide.
template <WordFormat kFormat, int kVectors>
LDPS_INLINE Vec multiply_add(Vec sum, Vec a, Vec b) {
  if constexpr (kFormat == WordFormat::bf16_pair) {
    return accumulate_bf16_dot(sum, a, b);
  } else if constexpr (kFormat == WordFormat::int16_pair) {
    return accumulate_int16_dot(sum, a, b);
  } else {
#if defined(LDPS_AVX512)
    // GCC would use the forms that overwrite a factor, which adds register moves. With one vector,
    // it is better left to fold the broadcast of `a` into the instruction.
    if constexpr (kVectors > 1) {
      asm volatile("vfmadd231ps %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
      return sum;
    }
#endif
    return sum + a * b;
  }
}

// Computes kRows rows of `panel` from `first_row`, with all accumulators in registers. The panel
// must be kVectors SIMD vectors wide, of which the last may be partial. If the loop over k is
// unrolled kUnroll > 1 times, panel.a_stride must be 1, and kUnroll must divide panel.tap_depth.
template <int kRows, int kVectors, WordFormat kFormat, int kUnroll>
LDPS_INLINE void multiply_register_tile(const Panel& panel, Index first_row) {
  constexpr int kPrefetchCount = kUnroll * kRows * kVectors / kMultiplyAddsPerPrefetch;
  PrefetchSequence prefetch{};
  if constexpr (kPrefetchCount > 0) {
    prefetch =
        panel.prefetcher.take_lines(panel.tap_count * panel.tap_depth / kUnroll, kPrefetchCount);
  }
  Vec sums[kRows][kVectors];
  unroll_loop<kRows * kVectors>(
      [&](int i) LDPS_INLINE_LAMBDA { sums[i / kVectors][i % kVectors] = Vec{}; });
  const float* b = panel.b;
  const Index a_stride = kUnroll > 1 ? 1 : panel.a_stride;
  const Index b_stride = panel.b_stride;
  const Index a_end = panel.tap_depth * a_stride;
  Index tap = 0;
  do {
    // The index counts up to 0, which saves a register and a comparison.
    const float* a_row_ends[kRows];
    panel.get_a_rows(a_row_ends, first_row, tap, a_end);
    Index a_index = -a_end;
    do {
      LDPS_UNROLL for (int k = 0; k < kUnroll; ++k, b += b_stride) {
        Vec b_row[kVectors];
        LDPS_UNROLL for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes);
        unroll_loop<kRows>([&](int r) LDPS_INLINE_LAMBDA {
          const Vec a_value = splat(a_row_ends[r][a_index + k]);
          unroll_loop<kVectors>([&](int v) LDPS_INLINE_LAMBDA {
            sums[r][v] = multiply_add<kFormat, kVectors>(sums[r][v], a_value, b_row[v]);
          });
        });
        asm("" : "+r"(b));  // keeps one pointer, instead of one per unrolled iteration
      }
      LDPS_UNROLL for (int i = 0; i < kPrefetchCount; ++i) {
        prefetch_line(prefetch.address + i * kCacheLineBytes);
      }
      prefetch.address += prefetch.byte_stride;
      // Makes the compiler keep one index for all rows, instead of incrementing a pointer per row.
      asm("" : "+r"(a_index));
      a_index += kUnroll * a_stride;
    } while (a_index != 0);
  } while (++tap < panel.tap_count);
  const Index last_vector_size = panel.column_count - (kVectors - 1) * kLanes;
  const Index c_stride = panel.c_stride;
  float* c = panel.c + first_row * c_stride;
  // Without masked stores, extracting lanes from the accumulators would make them spill.
  const bool is_buffered = kLanes < 16 && last_vector_size < kLanes;
  alignas(Vec) float last_vectors[kRows][kLanes];
  float* last = is_buffered ? last_vectors[0] : c + (kVectors - 1) * kLanes;
  const Index last_stride = is_buffered ? kLanes : c_stride;
  unroll_loop<kRows>([&](int r) LDPS_INLINE_LAMBDA {
    unroll_loop<kVectors - 1>(
        [&](int v) LDPS_INLINE_LAMBDA { store(c + r * c_stride + v * kLanes, sums[r][v]); });
    store(last + r * last_stride, sums[r][kVectors - 1], kLanes < 16 ? kLanes : last_vector_size);
  });
  if (!is_buffered) return;
  LDPS_UNROLL for (int r = 0; r < kRows; ++r) {
    store(c + r * c_stride + (kVectors - 1) * kLanes, load(last_vectors[r]), last_vector_size);
  }
}

// Computes `row_count` rows of a `panel` that is kVectors wide, in the tallest tiles that fit.
template <int kVectors, WordFormat kFormat, int kUnroll>
void multiply_panel_rows(const Panel& panel, Index row_count) {
  // The accumulators, one row of B and one broadcast element of A must fit in registers.
  constexpr int kRows = 9 * kVectors + 1 <= kRegisters ? 8 : 6;
  Index row = 0;
  // With 6-row tiles, the last 8 rows are split as 4 + 4 rather than 6 + 2.
  for (; row_count - row >= kRows && (kRows == 8 || row_count - row != 8); row += kRows) {
    multiply_register_tile<kRows, kVectors, kFormat, kUnroll>(panel, row);
  }
  for (; row_count - row >= 4; row += 4) {
    multiply_register_tile<4, kVectors, kFormat, kUnroll>(panel, row);
  }
  if (row_count - row >= 2) {
    multiply_register_tile<2, kVectors, kFormat, 1>(panel, row);
    row += 2;
  }
  if (row_count - row >= 1) multiply_register_tile<1, kVectors, kFormat, 1>(panel, row);
}

// Computes `row_count` rows of `panel`, with the smallest kVectors that covers its columns. A panel
// may be wider than kMaxPanelVectors only if `row_count` is 1.
template <WordFormat kFormat = WordFormat::fp32, int kVectors = kSingleRowPanelVectors>
LDPS_INLINE void multiply_panel(const Panel& panel, Index row_count) {
  if constexpr (kVectors > 1) {
    if (panel.column_count <= (kVectors - 1) * kLanes) {
      return multiply_panel<kFormat, kVectors - 1>(panel, row_count);
    }
  }
  if constexpr (kVectors > kMaxPanelVectors) {
    multiply_register_tile<1, kVectors, kFormat, 1>(panel, 0);
  } else if (panel.a_stride == 1 && panel.tap_depth % kDepthUnroll == 0) {
    multiply_panel_rows<kVectors, kFormat, kDepthUnroll>(panel, row_count);
  } else {
    multiply_panel_rows<kVectors, kFormat, 1>(panel, row_count);
  }
}

// Computes kRows rows from `first_row` of a `panel` with kColumns columns, as dot products
// vectorized along k. A must be contiguous along k, and B packed as GemmStep::uses_dot_products
// describes. The rows of C must be adjacent.
template <int kRows, int kColumns>
LDPS_INLINE void multiply_dot_product_tile(const Panel& panel, Index first_row) {
  Vec sums[kLanes] = {};  // [row][column]
  const float* b = panel.b;
  for (Index tap = 0; tap < panel.tap_count; ++tap) {
    const float* a_rows[kRows];
    panel.get_a_rows(a_rows, first_row, tap);
    const auto accumulate = [&](Index k, Index count) LDPS_INLINE_LAMBDA {
      LDPS_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec a_values = load(a_rows[r] + k, count);
        LDPS_UNROLL for (int column = 0; column < kColumns; ++column) {
          sums[r * kColumns + column] += a_values * load(b + column * kLanes);
        }
      }
      b += kColumns * kLanes;
    };
    Index k = 0;
    for (; k + kLanes <= panel.tap_depth; k += kLanes) accumulate(k, kLanes);
    if (k < panel.tap_depth) accumulate(k, min_index(panel.tap_depth - k, kLanes - 1));
  }
  store(panel.c + first_row * kColumns, sum_lanes_of_each(sums), kRows * kColumns);
}

// Computes `row_count` rows of a `panel` with at most kColumns columns, as dot products.
template <int kColumns = kLanes / 4>
void multiply_dot_products(const Panel& panel, Index row_count) {
  if constexpr (kColumns > 1) {
    if (panel.column_count < kColumns) return multiply_dot_products<kColumns - 1>(panel, row_count);
  }
  constexpr int kRows = kLanes / kColumns < 8 ? kLanes / kColumns : 8;
  Index row = 0;
  for (; row + kRows <= row_count; row += kRows) {
    multiply_dot_product_tile<kRows, kColumns>(panel, row);
  }
  for (; row < row_count; ++row) multiply_dot_product_tile<1, kColumns>(panel, row);
}

// Makes the packed weights that follow the `size` floats at `panel.b` pending, up to `end`.
LDPS_INLINE void prefetch_next_weights(const Panel& panel, Index size, const float* end) {
  const float* next = panel.b + size;
  panel.prefetcher.advance_stream(Prefetcher::kWeightStream, next,
                                  next + min_index(size + kWeightLookahead, end - next));
}

}  // namespace ldps::cpu::LDPS_ISA
