// Runs a WinogradStep. The tiles of a pass stay in L2 through all four stages: the input transform,
// one GEMM per interpolation point, the output transform and the epilogue.
#pragma once

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/winograd_transforms.h"

namespace ldps::cpu::LDPS_ISA {

// Prefetches the epilogue's operands for tiles [first_tile, end_tile), and a large input for as
// many following tiles. Streams are row-major, so both extend to complete rows of tiles.
inline void prefetch_tiles(const WinogradStep& conv, const TaskContext& context, Index first_tile,
                           Index end_tile) {
  const Index top = first_tile / conv.tiles_per_row * conv.tile_size;
  const Index bottom = ceil_divide(2 * end_tile - first_tile, conv.tiles_per_row) * conv.tile_size;
  const Index row_size = conv.output_width * conv.output_channels;
  context.epilogue.prefetch_operands(context.prefetcher, top * row_size,
                                     min_index(bottom, conv.output_height) * row_size);
  if (conv.input_height * conv.input_y_stride < kPrefetchThreshold) return;
  const auto get_input_row = [&](Index y) {
    return conv.input.resolve(context.bases) +
           min_index(y, conv.input_height) * conv.input_y_stride;
  };
  context.prefetcher.advance_stream(
      Prefetcher::kInputStream, get_input_row(top + conv.tile_size + 1), get_input_row(bottom + 1));
}

// Runs the tasks of `context` with tiles of kTile × kTile pixels, and GEMM operands in kFormat.
template <int kTile, WordFormat kFormat>
void run_winograd_tasks(const WinogradStep& conv, const TaskContext& context) {
  constexpr int kPointCount = winograd::count_points(kTile);
  const float* input = conv.input.resolve(context.bases);
  float* const transformed = context.workspace;
  float* const products = transformed + kPointCount * conv.transformed_plane_stride;
  float* const input_scales = products + kPointCount * conv.product_plane_stride;
  float* const output_pixels = input_scales + round_up(conv.tiles_per_pass, kCacheLineFloats);
  Panel panel{.a = nullptr,
              .zeros = nullptr,
              .a_offsets = nullptr,
              .a_row_stride = conv.transformed_row_stride,
              .tap_count = 1,
              .tap_depth = conv.input_words,
              .a_stride = 1,
              .b = nullptr,
              .b_stride = 0,
              .c = nullptr,
              .c_stride = conv.product_row_stride,
              .column_count = 0,
              .prefetcher = context.prefetcher};
  const float* const weights = conv.packed_weights.get();
  const Index end_tile = min_index(context.task_end * conv.tiles_per_task, conv.tile_count);
  for (Index first_tile = context.task_begin * conv.tiles_per_task; first_tile < end_tile;
       first_tile += conv.tiles_per_pass) {
    const Index tile_count = min_index(conv.tiles_per_pass, end_tile - first_tile);
    for (Index tile = 0; tile < tile_count; ++tile) {
      input_scales[tile] = transform_input_patch<kTile, kFormat>(
          conv, input, first_tile + tile, transformed + tile * conv.transformed_row_stride);
    }

    prefetch_tiles(conv, context, first_tile, first_tile + tile_count);
    if (conv.packed_weight_size >= kPrefetchThreshold) {
      context.prefetcher.reset_stream(Prefetcher::kWeightStream);
    }
    panel.b = weights;
    for (Index point = 0; point < kPointCount; ++point) {
      panel.a = transformed + point * conv.transformed_plane_stride;
      for (Index column = 0; column < conv.product_row_stride; column += conv.panel_width) {
        panel.column_count = min_index(conv.panel_width, conv.product_row_stride - column);
        panel.b_stride = panel.column_count;
        panel.c = products + point * conv.product_plane_stride + column;
        const Index panel_size = conv.input_words * panel.column_count;
        prefetch_next_weights(panel, panel_size, weights + conv.packed_weight_size);
        multiply_panel<kFormat>(panel, tile_count);
        panel.b += panel_size;
      }
    }

    // Horizontally adjacent tiles are processed as a group, so that each of its pixel rows is
    // long enough (about kTileSize floats) for the epilogue to run efficiently.
    const Index max_group_size = ceil_divide(kTileSize, kTile * conv.output_channels);
    for (Index tile = 0, group_size; tile < tile_count; tile += group_size) {
      const Index top = (first_tile + tile) / conv.tiles_per_row * kTile;
      const Index tile_x = (first_tile + tile) % conv.tiles_per_row;
      group_size =
          min_index(min_index(tile_count - tile, conv.tiles_per_row - tile_x), max_group_size);
      const Index row_stride = group_size * kTile * conv.output_channels;
      for (Index i = 0; i < group_size; ++i) {
        transform_output_tile<kTile, kFormat>(
            conv, products + (tile + i) * conv.product_row_stride, input_scales[tile + i],
            output_pixels + i * kTile * conv.output_channels, row_stride);
      }
      const Index width = min_index(kTile * group_size, conv.output_width - kTile * tile_x);
      for (Index row = 0; row < min_index(kTile, conv.output_height - top); ++row) {
        context.epilogue.run_range(
            ((top + row) * conv.output_width + kTile * tile_x) * conv.output_channels,
            width * conv.output_channels, output_pixels + row * row_stride);
      }
    }
  }
}

inline void run_tasks(const WinogradStep& conv, const TaskContext& context) {
  // Avoids instantiating the int16 kernel for instruction sets that lack it.
  constexpr WordFormat kInt16Format = kHas16BitDot ? WordFormat::int16_pair : WordFormat::fp32;
  if (conv.input_gains) {
    run_winograd_tasks<4, kInt16Format>(conv, context);
  } else if (conv.tile_size == 2) {
    run_winograd_tasks<2, WordFormat::fp32>(conv, context);
  } else {
    run_winograd_tasks<4, WordFormat::fp32>(conv, context);
  }
}

}  // namespace ldps::cpu::LDPS_ISA
