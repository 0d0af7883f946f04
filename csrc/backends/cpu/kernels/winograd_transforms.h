// The input and output transforms of Winograd's F(m × m, 3 × 3), vectorized along the channels.
// The template parameter kTile is m.
#pragma once

#include "backends/cpu/kernels/microkernel.h"
#include "backends/cpu/winograd_points.h"

namespace ldps::cpu::LDPS_ISA {

// Transforms six vectors of `input` to `output`: one for each of the points 0,
// ±p, ±q and ∞. A point's coefficients are those of Π (x − other point) over the finite points.
LDPS_INLINE void transform_input_1d(const Vec* input, Vec (&output)[6]) {
  using namespace winograd;
  const Vec d0 = input[0];
  const Vec d1 = input[1];
  const Vec d2 = input[2];
  const Vec d3 = input[3];
  const Vec d4 = input[4];
  const Vec even_p = d4 - kQSquared * d2;
  const Vec odd_p = d3 - kQSquared * d1;
  const Vec even_q = d4 - kPSquared * d2;
  const Vec odd_q = d3 - kPSquared * d1;
  output[0] = kPSquared * kQSquared * d0 - (kPSquared + kQSquared) * d2 + d4;
  output[1] = even_p + kP * odd_p;
  output[2] = even_p - kP * odd_p;
  output[3] = even_q + kQ * odd_q;
  output[4] = even_q - kQ * odd_q;
  output[5] = kPSquared * kQSquared * d1 - (kPSquared + kQSquared) * d3 + input[5];
}

// The same for the four points 0, ±1 and ∞.
LDPS_INLINE void transform_input_1d(const Vec* input, Vec (&output)[4]) {
  output[0] = input[0] - input[2];
  output[1] = input[2] + input[1];
  output[2] = input[2] - input[1];
  output[3] = input[3] - input[1];
}

// Transforms the six points' `products` to output[k] = Σ pointᵏ · product, k < 4.
LDPS_INLINE void transform_output_1d(const Vec* products, Vec (&output)[4]) {
  using namespace winograd;
  const Vec even_p = products[1] + products[2];
  const Vec odd_p = products[1] - products[2];
  const Vec even_q = products[3] + products[4];
  const Vec odd_q = products[3] - products[4];
  output[0] = products[0] + even_p + kQScale * even_q;
  output[1] = kP * odd_p + kQScale * kQ * odd_q;
  output[2] = kPSquared * even_p + kQScale * kQSquared * even_q;
  output[3] = products[5] + kP * kPSquared * odd_p + kQScale * kQ * kQSquared * odd_q;
}

// The same for four points, and k < 2.
LDPS_INLINE void transform_output_1d(const Vec* products, Vec (&output)[2]) {
  output[0] = products[0] + (products[1] + products[2]);
  output[1] = products[3] + (products[1] - products[2]);
}

// Pointers to the input pixels from which one output tile is computed.
template <int kTile>
struct InputPatch {
  static constexpr int kSize = kTile + 2;

  // Locates the patch of output tile `tile` in `input`. Pixels outside the image read as zero.
  LDPS_INLINE InputPatch(const WinogradStep& conv, const float* input, Index tile)
      : channel_count(conv.input_channels) {
    const Index top = tile / conv.tiles_per_row * kTile - conv.pad_y;
    const Index left = tile % conv.tiles_per_row * kTile - conv.pad_x;
    const Index y_stride = conv.input_y_stride;
    const Index x_stride = conv.input_x_stride;
    const bool is_interior = top >= 0 && left >= 0 && top + kSize <= conv.input_height &&
                             left + kSize <= conv.input_width;
    const auto set_pixels = [&](const auto& is_in_bounds) LDPS_INLINE_LAMBDA {
      LDPS_UNROLL for (Index i = 0; i < kSize; ++i) {
        LDPS_UNROLL for (Index j = 0; j < kSize; ++j) {
          pixels[i][j] = is_in_bounds(top + i, left + j)
                             ? input + ((top + i) * y_stride + (left + j) * x_stride)
                             : conv.zeros.get();
        }
      }
    };
    if (is_interior) {
      set_pixels([](Index, Index) { return true; });
    } else {
      // The unsigned comparison also rejects negative coordinates.
      set_pixels([&](std::uint64_t y, std::uint64_t x) {
        return y < std::uint64_t(conv.input_height) && x < std::uint64_t(conv.input_width);
      });
    }
  }

  // Calls visit(channel, load_pixel) for each SIMD vector of channels. `channel` is the vector's
  // first channel, and load_pixel(i, j) loads the vector from row i and column j of the patch.
  template <class Visitor>
  LDPS_INLINE void for_each_channel_vector(const Visitor& visit) const {
    Index channel = 0;
    for (; channel + kLanes <= channel_count; channel += kLanes) {
      visit(channel, [&](int i, int j) { return load(pixels[i][j] + channel); });
    }
    if (channel < channel_count) {
      // The bound tells the compiler that these loads are always partial.
      const Index remaining = min_index(channel_count - channel, kLanes - 1);
      visit(channel, [&](int i, int j) { return load(pixels[i][j] + channel, remaining); });
    }
  }

  const Index channel_count;
  const float* pixels[kSize][kSize];
};

// Returns the maximum of |pixel · gains[channel]| over `patch`. Magnitudes are compared by their
// bit patterns, which propagates NaN.
LDPS_INLINE float find_max_magnitude(const InputPatch<4>& patch, const float* gains) {
  const auto max_lanes = [](Ints a, Ints b) { return a > b ? a : b; };
  Ints patch_max{};
  patch.for_each_channel_vector([&](Index channel, const auto& load_pixel) LDPS_INLINE_LAMBDA {
    Ints channel_max{};
    LDPS_UNROLL for (int i = 0; i < 6; ++i) {
      LDPS_UNROLL for (int j = 0; j < 6; ++j) {
        channel_max = max_lanes(channel_max, as<Ints>(maths::abs(load_pixel(i, j))));
      }
    }
    patch_max =
        max_lanes(patch_max, as<Ints>(maths::abs(as<Vec>(channel_max) * load(gains + channel))));
  });
  return reduce_max_as_float(patch_max);
}

// Transforms the patch of `input` for output tile `tile`. Writes one row of channels per point to
// `transformed`, conv.transformed_plane_stride apart. Returns the quantization step (1 in fp32).
template <int kTile, WordFormat kFormat>
float transform_input_patch(const WinogradStep& conv, const float* input, Index tile,
                            float* transformed) {
  constexpr int kSize = kTile + 2;
  const InputPatch<kTile> patch(conv, input, tile);
  const Index plane_stride = conv.transformed_plane_stride;
  float scale = 1;
  if constexpr (kFormat == WordFormat::int16_pair) {
    // The small constant prevents division by zero for an all-zero patch.
    scale = find_max_magnitude(patch, conv.input_gains.get()) / conv.max_quantized_input + 1e-37f;
  }
  const float inverse_scale = 1 / scale;
  patch.for_each_channel_vector([&](Index channel, const auto& load_pixel) LDPS_INLINE_LAMBDA {
    Vec x_transformed[kSize][kSize], row[kSize], column[kSize];
    LDPS_UNROLL for (int i = 0; i < kSize; ++i) {
      LDPS_UNROLL for (int j = 0; j < kSize; ++j) row[j] = load_pixel(i, j);
      transform_input_1d(row, x_transformed[i]);
    }
    const Vec gain = kFormat == WordFormat::fp32
                         ? Vec{}
                         : load(conv.input_gains.get() + channel) * inverse_scale;
    LDPS_UNROLL for (int j = 0; j < kSize; ++j) {
      LDPS_UNROLL for (int i = 0; i < kSize; ++i) row[i] = x_transformed[i][j];
      transform_input_1d(row, column);
      LDPS_UNROLL for (int i = 0; i < kSize; ++i) {
        if constexpr (kFormat == WordFormat::fp32) {
          store(transformed + (kSize * i + j) * plane_stride + channel, column[i]);
        } else {
          // Adding kRoundingBias leaves the nearest integer in the low bits of each lane.
          store_int16(transformed + (kSize * i + j) * plane_stride + channel / 2,
                      column[i] * gain + maths::kRoundingBias);
        }
      }
    }
  });
  return scale;
}

// Transforms one tile's `products`, conv.product_plane_stride apart, to its pixels, and
// writes them to `output` in rows `output_row_stride` apart. `input_scale` is the quantization step
// that transform_input_patch returned for the tile.
template <int kTile, WordFormat kFormat>
void transform_output_tile(const WinogradStep& conv, const float* products, float input_scale,
                           float* output, Index output_row_stride) {
  constexpr int kSize = kTile + 2;
  const Index channel_count = conv.output_channels;
  const Index plane_stride = conv.product_plane_stride;
  for (Index channel = 0; channel < channel_count; channel += kLanes) {
    Vec x_transformed[kSize][kTile], row[kSize], column[kTile];
    LDPS_UNROLL for (int i = 0; i < kSize; ++i) {
      LDPS_UNROLL for (int j = 0; j < kSize; ++j) {
        row[j] = load(products + (kSize * i + j) * plane_stride + channel);
        if constexpr (kFormat != WordFormat::fp32) row[j] = to_float(as<Ints>(row[j]));
      }
      transform_output_1d(row, x_transformed[i]);
    }
    const Vec scale = kFormat == WordFormat::fp32
                          ? splat(1)
                          : load(conv.weight_scales.get() + channel) * input_scale;
    LDPS_UNROLL for (int j = 0; j < kTile; ++j) {
      LDPS_UNROLL for (int i = 0; i < kSize; ++i) row[i] = x_transformed[i][j];
      transform_output_1d(row, column);
      LDPS_UNROLL for (int i = 0; i < kTile; ++i) {
        store(output + i * output_row_stride + j * channel_count + channel, column[i] * scale,
              channel_count - channel);
      }
    }
  }
}

}  // namespace ldps::cpu::LDPS_ISA
