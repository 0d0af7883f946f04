// Prepares GEMMs and convolutions: tabulates the operands' addresses and packs the weights.
#include <algorithm>
#include <cmath>

#include "backends/cuda/prepare.h"
#include "backends/rounding.h"

namespace ldps::cuda {
namespace {

using Dims = std::vector<Dim>;
using TapOffsets = std::vector<TapOffset>;

// A matrix as a table of rows, over (group, row), and a table of steps along k.
struct TabulatedMatrix {
  const StridedView& view;
  TapOffsets rows, taps;
  Index height = 1, width = 1;
};

TapOffsets tabulate_offsets(std::span<const Dim> dims) {
  TapOffsets table;
  for (const std::int32_t offset : compute_offsets(dims)) table.push_back({offset, 0, 0, 0});
  return table;
}

Dims concatenate(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

struct Operands {
  TabulatedMatrix a, b;
  Index groups, column_stride;
};

Operands get_operands(const Gemm& gemm) {
  // One operand's axes: its free axes, their strides in the result, and its contracted axes.
  struct OperandAxes {
    const StridedView& view;
    Dims free_dims, result, k;
  };
  const Dims &a = gemm.a.dims, &b = gemm.b.dims;
  const size_t batch_rank = b.size() - gemm.k_rank - 1;
  const Index n = b.back().size;
  const OperandAxes left{gemm.a,
                         {a.begin() + batch_rank, a.end() - gemm.k_rank},
                         {{gemm.m, n}},
                         {a.end() - gemm.k_rank, a.end()}};
  const OperandAxes right{gemm.b, {b.back()}, {{n, 1}}, {b.begin() + batch_rank, b.end() - 1}};
  // Constant weights are always operand b, which may mean computing the transposed product.
  const bool is_transposed =
      gemm.a.space == MemorySpace::constant && gemm.b.space != MemorySpace::constant;
  const OperandAxes &x = is_transposed ? right : left, &w = is_transposed ? left : right;

  // Batch axes that share their weights become more rows.
  Dims x_groups, w_groups, result_groups, x_rows, result_rows;
  Index stride = gemm.batch * gemm.m * n;
  for (size_t i = 0; i < batch_rank; ++i) {
    const Dim &x_dim = x.view.dims[i], &w_dim = w.view.dims[i];
    stride /= x_dim.size;
    (w_dim.stride ? x_groups : x_rows).push_back(x_dim);
    (w_dim.stride ? result_groups : result_rows).push_back({x_dim.size, stride});
    if (w_dim.stride) w_groups.push_back(w_dim);
  }
  TabulatedMatrix rows{x.view,
                       tabulate_offsets(concatenate(concatenate(x_groups, x_rows), x.free_dims)),
                       tabulate_offsets(x.k)};
  const Offsets results =
      compute_offsets(concatenate(concatenate(result_groups, result_rows), x.result));
  for (size_t i = 0; i < results.size(); ++i) rows.rows[i].result = results[i];
  return {rows,
          {w.view, tabulate_offsets(concatenate(w_groups, w.free_dims)), tabulate_offsets(w.k)},
          count_elements(w_groups),
          w.result[0].stride};
}

Operands get_operands(const Convolution& conv) {
  const Dims &x = conv.x.dims, &w = conv.weight.dims;
  const Index channels = w[3].size, outputs = w[4].size;
  TabulatedMatrix windows{conv.x, {}, {}, x[1].size, x[2].size};
  const auto make_offset = [&](Index start, Index i, Index j, Index result) {
    return TapOffset{int(start + i * x[1].stride + j * x[2].stride), int(i), int(j), int(result)};
  };
  for (const Index image : compute_offsets(Dims{{w[0].size, channels}, x[0]})) {
    for (Index pixel = 0; pixel < conv.out[0] * conv.out[1]; ++pixel) {
      windows.rows.push_back(make_offset(image, pixel / conv.out[1] * conv.stride[0] - conv.pad[0],
                                         pixel % conv.out[1] * conv.stride[1] - conv.pad[1],
                                         Index(windows.rows.size()) * outputs));
    }
  }
  for (Index tap = 0; tap < w[1].size * w[2].size; ++tap) {
    const Index i = tap / w[2].size * conv.dilation[0], j = tap % w[2].size * conv.dilation[1];
    for (Index channel = 0; channel < channels; ++channel)
      windows.taps.push_back(make_offset(channel, i, j, 0));
  }
  const TabulatedMatrix weights{conv.weight, tabulate_offsets(Dims{w[0], w[4]}),
                                tabulate_offsets(Dims{w[1], w[2], w[3]})};
  return {windows, weights, w[0].size, 1};
}

Operands get_operands(const Kernel& kernel) {
  const auto* gemm = std::get_if<Gemm>(&kernel.main_op);
  return gemm ? get_operands(*gemm) : get_operands(std::get<Convolution>(kernel.main_op));
}

// Whether every `span` consecutive steps of k are contiguous in memory, and aligned to `span`.
bool is_contiguous_in_spans(const TabulatedMatrix& matrix, int span) {
  for (size_t k = 0; k < matrix.taps.size(); ++k) {
    const TapOffset &tap = matrix.taps[k], &first = matrix.taps[k - k % span];
    if (first.offset % span || tap.offset != first.offset + int(k % span)) return false;
    if (tap.y != first.y || tap.x != first.x) return false;
  }
  return matrix.taps.size() % span == 0 &&
         std::ranges::all_of(matrix.rows,
                             [&](const TapOffset& row) { return row.offset % span == 0; });
}

// Whether every four consecutive rows of a group are contiguous in memory, and aligned.
bool has_row_vectors(const TabulatedMatrix& matrix, int rows_per_group) {
  for (size_t i = 0; i < matrix.rows.size(); ++i) {
    const TapOffset &row = matrix.rows[i], &first = matrix.rows[i - i % 4];
    if (first.offset % 4 || row.offset != first.offset + int(i % 4)) return false;
    if (row.y != first.y || row.x != first.x) return false;
  }
  return rows_per_group % 4 == 0 &&
         std::ranges::all_of(matrix.taps, [](const TapOffset& tap) { return tap.offset % 4 == 0; });
}

// Sets the layout of the throughput epilogue's items. Items in consecutive rows share their bias,
// but need rows of one sample whose results are consecutive.
void select_item_layout(GemmStep& step, const TapOffsets& rows) {
  if (step.column_stride != 1) {
    step.item_layout = {step.column_stride, false};
    return;
  }
  step.has_items_along_rows = step.rows.size % kThroughputItems == 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    step.has_items_along_rows &=
        rows[i].result / step.columns % kThroughputItems == int(i % kThroughputItems) &&
        (i % kThroughputItems == 0 || rows[i].result == rows[i - 1].result + step.columns);
  }
  step.item_layout = step.has_items_along_rows
                         ? ItemLayout{step.columns, true}
                         : ItemLayout{kColumnItemStride,
                                      step.columns % (kThroughputItems * kColumnItemStride) == 0};
}

float get_weight(const Plan& plan, const TabulatedMatrix& b, Index row, Index k) {
  return plan.constants[b.view.offset + b.rows[row].offset + b.taps[k].offset];
}

// Whether `b` is constant with at most one non-zero per row. Gathers are lowered to such products,
// and rounding them would create false ties in max pooling.
bool is_selection_matrix(const Plan& plan, const TabulatedMatrix& b) {
  if (b.view.space != MemorySpace::constant) return false;
  for (size_t row = 0; row < b.rows.size(); ++row) {
    int nonzero_count = 0;
    for (size_t k = 0; k < b.taps.size(); ++k) nonzero_count += get_weight(plan, b, row, k) != 0;
    if (nonzero_count > 1) return false;
  }
  return true;
}

// Uploads the offset tables of `matrix`, with one tap per load and padding to complete chunks.
GatheredMatrix upload_offset_tables(ProgramBuilder& builder, const GemmStep& step,
                                    const TabulatedMatrix& matrix, bool allow_vector_loads) {
  const Address base = builder.get_address(matrix.view);
  const int span =
      base.format != Precision::fp32                                                        ? 8
      : allow_vector_loads && builder.is_aligned(base) && is_contiguous_in_spans(matrix, 4) ? 4
                                                                                            : 1;
  TapOffsets taps(step.chunks * get_chunk_depth(step.precision) / span, {0, kOutOfBounds, 0, 0});
  for (size_t k = 0; k < matrix.taps.size(); k += span) taps[k / span] = matrix.taps[k];
  return {base,
          builder.upload(matrix.rows),
          builder.upload(taps),
          builder.upload(std::vector<char>(16)),
          unsigned(matrix.height),
          unsigned(matrix.width),
          span,
          allow_vector_loads && span == 1 && step.column_stride != 1 && builder.is_aligned(base) &&
              has_row_vectors(matrix, step.rows.size)};
}

// Packs `b` in fragment order. A lane holds four words of each half chunk: its first word for
// columns r and r + 8, then its second word for the same columns.
template <class Element, class Convert>
const void* pack_fragments(ProgramBuilder& builder, const GemmStep& step, const TabulatedMatrix& b,
                           const Convert& convert) {
  constexpr Index kElementsPerWord = 4 / sizeof(Element), kElementsPerLane = 4 * kElementsPerWord,
                  kChunkDepth = 4 * kElementsPerLane;
  const Index strips = ceil_divide(step.columns, 16);
  std::vector<Element> packed(step.groups * strips * step.chunks * 16 * kChunkDepth);
  for (Index row = 0; row < Index(b.rows.size()); ++row) {
    const Index column = row % step.columns, strip = row / step.columns * strips + column / 16;
    for (Index k = 0; k < Index(b.taps.size()); ++k) {
      const Index lane = column % 8 * 4 + k % kChunkDepth / kElementsPerLane,
                  word = k % kElementsPerLane / kElementsPerWord;
      const Index half = 2 * (strip * step.chunks + k / kChunkDepth) + word / 2;
      packed[((half * kWarpSize + lane) * 4 + word % 2 * 2 + column % 16 / 8) * kElementsPerWord +
             k % kElementsPerWord] = convert(get_weight(builder.plan, b, row, k));
    }
  }
  return builder.upload(packed);
}

// Packs the constant `b` in `step.precision`.
PackedWeights pack_weights(ProgramBuilder& builder, const GemmStep& step,
                           const TabulatedMatrix& b) {
  if (step.precision == Precision::fp32) {
    return {pack_fragments<float>(builder, step, b, std::identity())};
  }
  float scale = 1;
  // Weights may include a unit conversion, so a power-of-two scale brings them into fp16's range.
  if (step.precision == Precision::fp16) {
    const auto [low, high] = get_extent(b.view);
    float max_magnitude = 0;
    for (Index i = low; i <= high; ++i)
      max_magnitude = std::max(max_magnitude, std::abs(builder.plan.constants[i]));
    if (std::isnormal(max_magnitude / 1024))
      scale = std::ldexp(1.0f, std::ilogb(max_magnitude) - 10);
  }
  const auto convert = [&](float x) { return convert_to_16_bits(x / scale, step.precision); };
  return {pack_fragments<std::uint16_t>(builder, step, b, convert), scale};
}

// Returns the values that determine the result of `pack_weights`.
std::vector<Index> make_weight_key(const GemmStep& step, const TabulatedMatrix& b) {
  std::vector<Index> key{Index(step.precision), b.view.offset, step.groups, step.columns};
  for (const TapOffsets* table : {&b.rows, &b.taps}) {
    for (const TapOffset& entry : *table) key.push_back(entry.offset);
  }
  return key;
}

}  // namespace

GemmStep prepare_gemm(ProgramBuilder& builder, const Kernel& kernel) {
  const auto [a, b, groups, column_stride] = get_operands(kernel);
  GemmStep step{};
  step.precision = is_selection_matrix(builder.plan, b) ? Precision::fp32 : builder.precision;
  step.groups = int(groups), step.rows = Index(a.rows.size()) / groups;
  step.columns = int(b.rows.size() / groups);
  step.chunks = int(ceil_divide(Index(a.taps.size()), get_chunk_depth(step.precision)));
  step.column_stride = int(column_stride);
  step.width = column_stride == 1 || column_stride % 4 == 0 ? 4 : 1;
  step.scale = 1;
  select_item_layout(step, a.rows);
  const bool is_constant = b.view.space == MemorySpace::constant;
  step.a = upload_offset_tables(builder, step, a, is_constant);
  if (is_constant) {
    const PackedWeights& packed = builder.weight_cache.get_or_pack(
        make_weight_key(step, b),
        [&, &weights = b] { return pack_weights(builder, step, weights); });
    step.packed = packed.fragments;
    step.scale = packed.scale;
  } else {
    step.b = upload_offset_tables(builder, step, b, false);
  }
  return step;
}

const StridedView* find_rounded_operand(const Plan& plan, const Kernel& kernel) {
  const Operands operands = get_operands(kernel);
  const bool is_packed =
      operands.b.view.space == MemorySpace::constant && !is_selection_matrix(plan, operands.b);
  return is_packed && is_contiguous_in_spans(operands.a, 8) && operands.a.view.offset % 8 == 0
             ? &operands.a.view
             : nullptr;
}

}  // namespace ldps::cuda
