// Prepares matrix products and convolutions as a GemmStep: chooses the algorithm and the task size,
// and packs the weights.
#include <algorithm>
#include <bit>

#include "backends/cpu/panels.h"
#include "backends/cpu/prepare.h"
#include "backends/cpu/prepare_winograd.h"
#include "backends/rounding.h"

namespace ldps::cpu {
namespace {

// Returns a 32-bit word, typed as float, that holds `low` and `high` rounded to bf16.
float pack_bf16_pair(float low, float high) {
  const std::uint32_t low_bits = convert_to_16_bits(low, Precision::bf16);
  const std::uint32_t high_bits = convert_to_16_bits(high, Precision::bf16);
  return std::bit_cast<float>(low_bits | high_bits << 16);
}

// Packs the constant matrices at gemm.b into gemm.packed_b, and updates gemm.b_batch_offsets to
// refer to the packed copies. Batches that share a matrix share its copy.
void pack_constant_b(GemmStep& gemm, const PrepareContext& context) {
  const IsaKernels& isa = context.isa;
  const float* b = context.plan.constants.data() + gemm.b.offset;
  const bool is_bf16 = gemm.bf16_pairs_per_tap != 0;
  const Index rows_per_tap = is_bf16 ? gemm.bf16_pairs_per_tap : gemm.tap_depth;
  const Index row_count = gemm.tap_count * rows_per_tap;
  const Index padded_tap_depth = round_up(gemm.tap_depth, isa.lane_count);
  const Index matrix_size = gemm.uses_dot_products ? gemm.tap_count * padded_tap_depth * gemm.n
                                                   : row_count * round_up(gemm.n, isa.lane_count);
  Offsets unique_offsets = gemm.b_batch_offsets;
  std::ranges::sort(unique_offsets);
  unique_offsets.erase(std::unique(unique_offsets.begin(), unique_offsets.end()),
                       unique_offsets.end());
  gemm.packed_b_size = Index(unique_offsets.size()) * matrix_size;
  gemm.packed_b = context.weight_allocator.allocate_zeros(gemm.packed_b_size);

  std::vector<float> bf16_row(gemm.n);
  for (size_t matrix_index = 0; matrix_index < unique_offsets.size(); ++matrix_index) {
    const float* matrix = b + unique_offsets[matrix_index];
    float* packed = gemm.packed_b.get() + matrix_index * matrix_size;
    for (Index row_index = 0; row_index < row_count; ++row_index) {
      const Index tap = row_index / rows_per_tap;
      const Index k = row_index % rows_per_tap * (is_bf16 ? 2 : 1);
      const float* row = matrix + gemm.b_tap_offsets[tap] + k * gemm.b_stride;
      if (is_bf16) {
        for (Index column = 0; column < gemm.n; ++column) {
          const float next_row_value = k + 1 < gemm.tap_depth ? row[gemm.b_stride + column] : 0;
          bf16_row[column] = pack_bf16_pair(row[column], next_row_value);
        }
        row = bf16_row.data();
      }
      if (gemm.uses_dot_products) {
        const Index lane = k % isa.lane_count;
        float* vectors = packed + (tap * padded_tap_depth + k - lane) * gemm.n;
        for (Index column = 0; column < gemm.n; ++column) {
          vectors[column * isa.lane_count + lane] = row[column];
        }
      } else {
        pack_row(packed, row, row_index, row_count, gemm.n, gemm.panel_width, isa.lane_count);
      }
    }
  }
  for (std::int32_t& offset : gemm.b_batch_offsets) {
    const auto matrix_index =
        std::ranges::lower_bound(unique_offsets, offset) - unique_offsets.begin();
    offset = std::int32_t(matrix_index * matrix_size);
  }
}

// Calls pack_constant_b, unless another step has packed the same matrices in the same layout.
void share_or_pack_constant_b(GemmStep& gemm, const PrepareContext& context) {
  std::vector<Index> key{
      gemm.b.offset, gemm.n,           gemm.tap_count,         gemm.tap_depth,
      gemm.b_stride, gemm.panel_width, gemm.uses_dot_products, gemm.bf16_pairs_per_tap};
  for (const Offsets* offsets : {&gemm.b_tap_offsets, &gemm.b_batch_offsets}) {
    key.insert(key.end(), offsets->begin(), offsets->end());
  }
  const GemmStep& packed = context.gemm_weights.get_or_pack(std::move(key), [&] {
    pack_constant_b(gemm, context);
    return gemm;
  });
  gemm.packed_b = packed.packed_b;
  gemm.packed_b_size = packed.packed_b_size;
  gemm.b_batch_offsets = packed.b_batch_offsets;
}

// Sets the columns, rows and batches per task of `gemm`.
//
// By default a task covers complete rows, in the order in which the next kernel reads them. If B is
// large and A has few rows, a task covers one panel instead, so that B is read only once. The
// exception is a tall, wide result, for which writing one panel at a time would cost more than
// reading B again.
void choose_task_shape(GemmStep& gemm) {
  constexpr Index kRowMultiple = 24;  // divisible by both register tile heights, 6 and 8
  const Index depth = gemm.tap_count * gemm.tap_depth;
  const bool has_large_b = depth * gemm.n > 32768 && gemm.m <= 256;
  const bool is_tall = has_large_b && gemm.m >= 128;
  const bool is_tall_and_wide =
      is_tall && !gemm.packs_b_at_run_time && depth <= gemm.n && gemm.n <= 2048;

  Index columns;
  if (is_tall_and_wide) {
    columns = gemm.n;
  } else if (has_large_b) {
    columns = gemm.panel_width;
  } else {
    columns = gemm.n <= 512 ? gemm.n : 256 / gemm.panel_width * gemm.panel_width;
  }
  // The epilogue runs once per row, which is slow if there are many rows only one panel wide.
  if (is_tall) columns *= ceil_divide(std::min<Index>(gemm.n, 2048), 8 * gemm.panel_width);
  columns = std::min(columns, gemm.n);

  Index rows;
  if (is_tall_and_wide) {
    rows = 64;
  } else if (has_large_b || gemm.packs_b_at_run_time) {
    rows = 11 * kRowMultiple;
  } else {
    rows = std::max(kRowMultiple, 8 * kTileSize / columns / kRowMultiple * kRowMultiple);
  }
  // If only the rows can be split, split them so that a second thread has work.
  if (gemm.batch_count == 1 && columns == gemm.n) {
    rows = std::min(rows, std::max(kRowMultiple, round_up(ceil_divide(gemm.m, 2), 8)));
  }
  rows = std::min(rows, gemm.m);

  gemm.columns_per_task = columns;
  gemm.rows_per_task = rows;
  gemm.batches_per_task = rows == gemm.m ? std::clamp<Index>(4 * kTileSize / (gemm.m * columns), 1,
                                                             ceil_divide(gemm.batch_count, 2))
                                         : 1;
}

// Returns the value of GemmStep::a_row_stride for `gemm`.
Index find_row_stride(const GemmStep& gemm) {
  const Offsets& offsets = gemm.a_offsets;
  if (gemm.tap_count > 1 || std::ranges::min(offsets) < 0) return 0;
  if (gemm.m == 1) return gemm.tap_depth;
  const Index stride = offsets[1] - offsets[0];
  for (Index row = 0; row < Index(offsets.size()); ++row) {
    if (row % gemm.m != 0 && offsets[row] - offsets[row - 1] != stride) return 0;
  }
  return stride;
}

// Removes the taps that read only padding, as those of a filter larger than its image do.
void remove_padding_taps(GemmStep& gemm) {
  std::vector<bool> is_used(gemm.tap_count);
  for (size_t i = 0; i < gemm.a_offsets.size(); ++i) {
    if (gemm.a_offsets[i] >= 0) is_used[i % gemm.tap_count] = true;
  }
  if (std::ranges::count(is_used, true) == 0) is_used[0] = true;  // the kernels need one tap
  for (Offsets* offsets : {&gemm.a_offsets, &gemm.b_tap_offsets}) {
    size_t size = 0;
    for (size_t i = 0; i < offsets->size(); ++i) {
      if (is_used[i % gemm.tap_count]) (*offsets)[size++] = (*offsets)[i];
    }
    offsets->resize(size);
  }
  gemm.tap_count = Index(gemm.b_tap_offsets.size());
}

// Makes `gemm` the main op of `step`. The caller sets the addresses, shape, strides and offset
// tables of `gemm`; this function sets the remaining members.
void prepare_gemm(Step& step, GemmStep gemm, const PrepareContext& context) {
  const IsaKernels& isa = context.isa;
  const Index depth = gemm.tap_count * gemm.tap_depth;
  const bool is_b_constant = gemm.b.space == MemorySpace::constant;
  gemm.a_row_stride = find_row_stride(gemm);
  gemm.panel_width = choose_panel_width(gemm.m, gemm.n, isa);
  gemm.uses_dot_products = is_b_constant && gemm.a_stride == 1 &&
                           gemm.tap_depth >= isa.lane_count && 4 * gemm.n <= isa.lane_count;
  // Rows of B with a large stride map to only a few cache sets.
  const bool has_cache_conflicts = gemm.b_stride > 128 && gemm.m > 16;
  gemm.packs_b_at_run_time =
      !is_b_constant && (gemm.n % isa.lane_count != 0 || gemm.tap_count > 1 || has_cache_conflicts);
  if (context.use_bf16 && is_b_constant && gemm.a_stride == 1 && gemm.tap_depth >= 16 &&
      !gemm.uses_dot_products) {
    gemm.bf16_pairs_per_tap = ceil_divide(gemm.tap_depth, 2);
  }
  if (is_b_constant) share_or_pack_constant_b(gemm, context);
  gemm.zeros = context.weight_allocator.allocate_zeros(gemm.tap_depth);
  choose_task_shape(gemm);

  step.task_count = ceil_divide(gemm.batch_count, gemm.batches_per_task) *
                    ceil_divide(gemm.m, gemm.rows_per_task) *
                    ceil_divide(gemm.n, gemm.columns_per_task);
  // The workspace holds a task's results, followed by a packed panel of B or a bf16 copy of A.
  const Index results_per_task = gemm.batches_per_task * gemm.rows_per_task * gemm.columns_per_task;
  step.workspace_size += round_up(results_per_task, kCacheLineFloats) + kCacheLineFloats;
  if (gemm.packs_b_at_run_time) step.workspace_size += depth * gemm.panel_width;
  if (gemm.bf16_pairs_per_tap) {
    step.workspace_size +=
        gemm.rows_per_task * gemm.tap_count * gemm.bf16_pairs_per_tap + isa.lane_count;
  }
  // Two vector multiply-adds per cycle; fewer than four rows cost as much as four.
  const Index multiply_add_count =
      gemm.batch_count * std::max<Index>(gemm.m, 4) * depth * ceil_divide(gemm.n, isa.lane_count);
  step.estimated_cycles += double(multiply_add_count) / 2;
  step.main_op = std::move(gemm);
}

}  // namespace

void prepare_product(Step& step, const Gemm& product, const PrepareContext& context) {
  const std::span<const Dim> a_dims = product.a.dims;
  const std::span<const Dim> b_dims = product.b.dims;
  // The innermost reduction axis is k; the other reduction axes enumerate the taps.
  const auto b_reduction_dims = b_dims.last(product.k_rank + 1).first(product.k_rank);
  GemmStep gemm{};
  gemm.a = get_address(product.a);
  gemm.b = get_address(product.b);
  gemm.batch_count = product.batch;
  gemm.m = product.m;
  gemm.n = b_dims.back().size;
  gemm.tap_depth = a_dims.back().size;
  gemm.a_stride = a_dims.back().stride;
  gemm.b_stride = b_reduction_dims.back().stride;
  gemm.b_tap_offsets = compute_offsets(b_reduction_dims.first(b_reduction_dims.size() - 1));
  gemm.tap_count = Index(gemm.b_tap_offsets.size());
  gemm.b_batch_offsets = compute_offsets(b_dims.first(b_dims.size() - b_reduction_dims.size() - 1));
  gemm.a_offsets = compute_offsets(a_dims.first(a_dims.size() - 1));
  // Flipped axes have negative strides. Rebase the offsets, since negative ones denote padding.
  const std::int32_t min_offset = std::ranges::min(gemm.a_offsets);
  for (std::int32_t& offset : gemm.a_offsets) offset -= min_offset;
  gemm.a.offset += min_offset;
  prepare_gemm(step, std::move(gemm), context);
}

void prepare_convolution(Step& step, const Convolution& conv, const PrepareContext& context) {
  if (const int tile_size = choose_winograd_tile_size(conv, context)) {
    return prepare_winograd(step, conv, tile_size, context);
  }
  const Dim& images = conv.x.dims[0];
  const Dim& input_y = conv.x.dims[1];
  const Dim& input_x = conv.x.dims[2];
  const Dim& groups = conv.weight.dims[0];
  const Index filter_height = conv.weight.dims[1].size;
  const Index filter_width = conv.weight.dims[2].size;
  const Index channels_per_group = conv.weight.dims[3].size;
  const auto [output_height, output_width] = conv.out;
  // If no window crosses the left or right edge, each of its rows can be one contiguous tap.
  const bool has_contiguous_rows =
      conv.pad[1] == 0 && conv.dilation[1] == 1 && input_x.stride == channels_per_group &&
      (output_width - 1) * conv.stride[1] + filter_width <= input_x.size;
  const Index taps_per_row = has_contiguous_rows ? 1 : filter_width;

  GemmStep gemm{};
  gemm.a = get_address(conv.x);
  gemm.b = get_address(conv.weight);
  gemm.batch_count = groups.size;
  gemm.m = images.size * output_height * output_width;
  gemm.n = conv.weight.dims[4].size;
  gemm.tap_count = filter_height * taps_per_row;
  gemm.tap_depth = channels_per_group * filter_width / taps_per_row;
  gemm.a_stride = 1;
  gemm.b_stride = gemm.n;
  const Dim taps{gemm.tap_count, gemm.tap_depth * gemm.n};
  gemm.b_tap_offsets = compute_offsets({&taps, 1});
  gemm.b_batch_offsets = compute_offsets({&groups, 1});

  const Dim groups_and_images[] = {{groups.size, channels_per_group}, images};
  gemm.a_offsets.reserve(groups.size * gemm.m * gemm.tap_count);
  for (const Index image_offset : compute_offsets(groups_and_images)) {
    for (Index pixel = 0; pixel < output_height * output_width; ++pixel) {
      const Index top = pixel / output_width * conv.stride[0] - conv.pad[0];
      const Index left = pixel % output_width * conv.stride[1] - conv.pad[1];
      for (Index tap = 0; tap < gemm.tap_count; ++tap) {
        const Index y = top + tap / taps_per_row * conv.dilation[0];
        const Index x = left + tap % taps_per_row * conv.dilation[1];
        const bool is_in_bounds = y >= 0 && y < input_y.size && x >= 0 && x < input_x.size;
        gemm.a_offsets.push_back(
            is_in_bounds ? std::int32_t(image_offset + y * input_y.stride + x * input_x.stride)
                         : -1);
      }
    }
  }
  remove_padding_taps(gemm);
  prepare_gemm(step, std::move(gemm), context);
}

}  // namespace ldps::cpu
