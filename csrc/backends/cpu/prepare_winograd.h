// Prepares a 3 × 3 convolution as a WinogradStep: transforms, quantizes and packs the weights, and
// chooses the task size.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/panels.h"
#include "backends/cpu/prepare.h"
#include "backends/cpu/winograd_points.h"

namespace ldps::cpu {

// Transforms `weights`, laid out as [3][3][input channel][output channel], to the interpolation
// points of `tile_size`. Returns [point][input channel][output channel].
inline std::vector<float> transform_weights(const float* weights, Index input_channels,
                                            Index output_channels, int tile_size) {
  const int patch_size = tile_size + 2;
  const auto* transform =
      tile_size == 4 ? winograd::kWeightTransform4 : winograd::kWeightTransform2;
  const Index plane_size = input_channels * output_channels;
  std::vector<float> transformed(winograd::count_points(tile_size) * plane_size);
  std::vector<float> y_transformed(3 * plane_size);
  // Writes the linear combination of the three consecutive arrays of `size` floats at `source`.
  const auto combine_taps = [](float* destination, const double* coefficients, const float* source,
                               Index size) {
    for (Index i = 0; i < size; ++i) {
      destination[i] = float(coefficients[0] * source[i] + coefficients[1] * source[size + i] +
                             coefficients[2] * source[2 * size + i]);
    }
  };
  for (int i = 0; i < patch_size; ++i) {
    combine_taps(y_transformed.data(), transform[i], weights, 3 * plane_size);
    for (int j = 0; j < patch_size; ++j) {
      combine_taps(&transformed[(patch_size * i + j) * plane_size], transform[j],
                   y_transformed.data(), plane_size);
    }
  }
  return transformed;
}

// Quantizes the transformed `weights` to int16, and sets the quantization parameters of `conv`.
// Returns [point][input word][output channel], where each 32-bit word holds two input channels.
//
// The int32 accumulators cannot overflow: a sum is at most the bound on the transformed inputs
// times the L1 norm of a weight column, and the scales keep that product below 2³¹.
inline std::vector<float> quantize_weights(WinogradStep& conv, std::vector<float> weights) {
  constexpr float kMaxInt16 = 32000;  // leaves a margin for rounding
  constexpr float kMinDivisor = 1e-30f;
  const Index input_channels = conv.input_channels;
  const Index output_channels = conv.output_channels;
  const Index point_count = winograd::count_points(conv.tile_size);
  // Calls visit(point, input channel, weights of all output channels).
  const auto for_each_row = [&](const auto& visit) {
    for (Index row = 0; row < point_count * input_channels; ++row) {
      visit(row / input_channels, row % input_channels, &weights[row * output_channels]);
    }
  };
  conv.input_gains = allocate_zeros(round_up(input_channels, kCacheLineFloats));
  conv.weight_scales = allocate_zeros(conv.product_row_stride);
  float* const gains = conv.input_gains.get();
  float* const scales = conv.weight_scales.get();

  // An input channel's gain is the L1 norm of its weights. Moving that factor from the weights to
  // the input makes the quantization invariant to rescaling one against the other.
  for_each_row([&](Index, Index input, float* row) {
    for (Index output = 0; output < output_channels; ++output) {
      gains[input] += std::abs(row[output]);
    }
  });

  // This bound gives the inputs and the weights about equal rounding errors.
  const float input_bound = std::min(kMaxInt16, 2.4e5f / std::sqrt(float(input_channels)));
  const float max_column_norm = 0x1p31f / (input_bound + 1) - float(input_channels);
  conv.max_quantized_input = input_bound / winograd::kMaxInputGrowth;
  std::vector<float> column_norms(point_count * output_channels);
  for_each_row([&](Index point, Index input, float* row) {
    for (Index output = 0; output < output_channels; ++output) {
      row[output] /= gains[input] + kMinDivisor;
      const float magnitude = std::abs(row[output]);
      float& column_norm = column_norms[point * output_channels + output];
      column_norm += magnitude;
      scales[output] = std::max(
          {scales[output], magnitude / kMaxInt16, column_norm / max_column_norm, kMinDivisor});
    }
  });

  std::vector<float> words(point_count * conv.input_words * output_channels);
  for_each_row([&](Index point, Index input, float* row) {
    float* word_row = &words[(point * conv.input_words + input / 2) * output_channels];
    char* destination = reinterpret_cast<char*>(word_row) + input % 2 * sizeof(std::int16_t);
    for (Index output = 0; output < output_channels; ++output) {
      const auto quantized = std::int16_t(std::lrint(row[output] / scales[output]));
      std::memcpy(destination + output * sizeof(float), &quantized, sizeof(quantized));
    }
  });
  return words;
}

// Returns the tile size with which Winograd's algorithm computes `conv` fastest, or 0 if it does
// not support `conv` or a direct convolution is faster.
inline int choose_winograd_tile_size(const Convolution& conv, const PrepareContext& context) {
  const IsaKernels& isa = context.isa;
  const auto& weight_dims = conv.weight.dims;  // (group, y, x, input channel, output channel)
  constexpr std::array<Index, 2> kOnes{1, 1};
  const bool is_supported = weight_dims[0].size == 1 && conv.x.dims[0].size == 1 &&
                            weight_dims[1].size == 3 && weight_dims[2].size == 3 &&
                            conv.stride == kOnes && conv.dilation == kOnes;
  const bool has_enough_channels =
      weight_dims[3].size >= 4 && 4 * weight_dims[4].size > isa.lane_count;
  if (!is_supported || !has_enough_channels) return 0;
  // With few tiles, reading more weights costs more than the multiplications saved. F(4 × 4) has 4
  // times the weights of a direct convolution, and F(2 × 2) has 16/9 times.
  const Index pixel_count = conv.out[0] * conv.out[1];
  if (pixel_count >= 128) return 4;
  // bf16 doubles the rate of a direct convolution and halves its weights.
  return pixel_count >= 12 && !context.use_bf16 ? 2 : 0;
}

// Makes `convolution` the main op of `step`. `tile_size` is from choose_winograd_tile_size.
inline void prepare_winograd(Step& step, const Convolution& convolution, int tile_size,
                             const PrepareContext& context) {
  const Index point_count = winograd::count_points(tile_size);
  const IsaKernels& isa = context.isa;
  const auto& input_dims = convolution.x.dims;  // (image, y, x, channel)
  const Index input_channels = convolution.weight.dims[3].size;
  const Index output_channels = convolution.weight.dims[4].size;
  WinogradStep conv{};
  conv.tile_size = tile_size;
  conv.input = get_address(convolution.x);
  conv.input_height = input_dims[1].size;
  conv.input_width = input_dims[2].size;
  conv.input_y_stride = input_dims[1].stride;
  conv.input_x_stride = input_dims[2].stride;
  conv.pad_y = convolution.pad[0];
  conv.pad_x = convolution.pad[1];
  conv.output_height = convolution.out[0];
  conv.output_width = convolution.out[1];
  conv.input_channels = input_channels;
  conv.output_channels = output_channels;
  conv.tiles_per_row = ceil_divide(conv.output_width, tile_size);
  conv.tile_count = ceil_divide(conv.output_height, tile_size) * conv.tiles_per_row;
  conv.panel_width = choose_panel_width(conv.tile_count, output_channels, isa);
  conv.zeros = context.weight_allocator.allocate_zeros(input_channels);

  // With fewer input channels, quantization costs as much time as it saves. With more, keeping the
  // sums within int32 would make the integers less precise than bf16.
  const bool use_int16 = context.use_bf16 && input_channels >= 24 && input_channels <= 128;
  const Index channels_per_word = use_int16 ? 2 : 1;
  conv.input_words = ceil_divide(input_channels, channels_per_word);
  conv.transformed_row_stride = round_up(input_channels, isa.lane_count) / channels_per_word;
  conv.product_row_stride = round_up(output_channels, isa.lane_count);

  // Every pass reloads the weights, so larger passes amortize that cost. An even number of tasks
  // balances two threads.
  const Index max_tiles_per_pass = input_channels * output_channels > 4096 ? 24 : 16;
  const Index even_task_count = round_up(ceil_divide(conv.tile_count, max_tiles_per_pass), 2);
  conv.tiles_per_task = ceil_divide(conv.tile_count, even_task_count);
  conv.tiles_per_pass =
      conv.tile_count <= max_tiles_per_pass ? conv.tile_count : conv.tiles_per_task;
  conv.transformed_plane_stride =
      round_up(conv.tiles_per_pass * conv.transformed_row_stride, kCacheLineFloats) +
      kCacheLineFloats;
  conv.product_plane_stride = conv.tiles_per_pass * conv.product_row_stride + kCacheLineFloats;

  const Index packed_plane_size = conv.input_words * conv.product_row_stride;
  conv.packed_weight_size = point_count * packed_plane_size;
  const auto pack_weights = [&] {
    auto weights = transform_weights(context.plan.constants.data() + convolution.weight.offset,
                                     input_channels, output_channels, tile_size);
    if (use_int16) weights = quantize_weights(conv, std::move(weights));
    conv.packed_weights = context.weight_allocator.allocate_zeros(conv.packed_weight_size);
    for (Index row = 0; row < point_count * conv.input_words; ++row) {
      const Index point = row / conv.input_words;
      pack_row(conv.packed_weights.get() + point * packed_plane_size,
               &weights[row * output_channels], row % conv.input_words, conv.input_words,
               output_channels, conv.panel_width, isa.lane_count);
    }
    return conv;
  };
  const WinogradStep& packed = context.winograd_weights.get_or_pack(
      {convolution.weight.offset, input_channels, output_channels, tile_size, conv.panel_width},
      pack_weights);
  conv.packed_weights = packed.packed_weights;
  conv.input_gains = packed.input_gains;
  conv.weight_scales = packed.weight_scales;
  conv.max_quantized_input = packed.max_quantized_input;

  step.task_count = ceil_divide(conv.tile_count, conv.tiles_per_task);
  // The transformed input and the products, a scale per tile, and the pixels of each tile.
  step.workspace_size += point_count * (conv.transformed_plane_stride + conv.product_plane_stride);
  step.workspace_size += round_up(conv.tiles_per_pass, kCacheLineFloats);
  step.workspace_size +=
      tile_size * tile_size * conv.tiles_per_pass * output_channels + kCacheLineFloats;
  step.estimated_cycles += double(point_count * conv.tile_count * input_channels *
                                  conv.product_row_stride / isa.lane_count);
  step.main_op = std::move(conv);
}

}  // namespace ldps::cpu
