// The element-wise functions, accurate to a few float32 roundings. Each propagates NaN.
//
// A backend's simd.h includes this file after defining, in the namespace LDPS_TARGET, the value
// type Vec (a vector of floats, or one float), its integer types Ints and Bits, and the functions
// splat, root, as and to_float.
#pragma once

namespace LDPS_TARGET::maths {

inline constexpr float kInfinity = __builtin_inff(), kNan = __builtin_nanf("");
// Adding this rounds a small float to an integer, which then sits in the sum's low bits.
inline constexpr float kRoundingBias = 12582912.0f;
inline constexpr float kLog2e = 1.44269504f;

// c0 + c1 x + c2 x² + ...
template <class... Rest>
LDPS_INLINE Vec polynomial(Vec x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return polynomial(x, rest...) * x + c0;
  }
}

LDPS_INLINE Vec copy(Vec a) { return a; }
LDPS_INLINE Vec add(Vec a, Vec b) { return a + b; }
LDPS_INLINE Vec sub(Vec a, Vec b) { return a - b; }
LDPS_INLINE Vec mul(Vec a, Vec b) { return a * b; }
LDPS_INLINE Vec div(Vec a, Vec b) { return a / b; }
LDPS_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
LDPS_INLINE Vec max(Vec a, Vec b) { return a != a ? a : a > b ? a : b; }
LDPS_INLINE Vec min(Vec a, Vec b) { return a != a ? a : a < b ? a : b; }
LDPS_INLINE Vec gt(Vec a, Vec b) { return a > b ? splat(1) : Vec{}; }
LDPS_INLINE Vec ge(Vec a, Vec b) { return a >= b ? splat(1) : Vec{}; }
LDPS_INLINE Vec eq(Vec a, Vec b) { return a == b ? splat(1) : Vec{}; }
LDPS_INLINE Vec where(Vec condition, Vec a, Vec b) { return condition != 0 ? a : b; }
LDPS_INLINE Vec neg(Vec a) { return -a; }
LDPS_INLINE Vec abs(Vec a) { return as<Vec>(as<Bits>(a) & 0x7FFFFFFFu); }
LDPS_INLINE Vec sqrt(Vec a) { return root(a); }
LDPS_INLINE Vec with_sign(Vec magnitude, Vec sign_source) {
  return as<Vec>(as<Bits>(magnitude) | (as<Bits>(sign_source) & 0x80000000u));
}

// a / b to two roundings, for a divisor of at least 1.
LDPS_INLINE Vec quotient(Vec a, Vec b) {
#if defined(__CUDA_ARCH__)
  return __fdividef(a, b);
#else
  return a / b;
#endif
}

LDPS_INLINE Vec floor(Vec a) {
  const Vec shift = with_sign(splat(8388608.0f), a);
  const Vec nearest = abs(a) < 8388608.0f ? (a + shift) - shift : a;
  return nearest > a ? nearest - 1 : nearest;
}

// The min and max instructions return their second argument for a NaN. GCC does not emit them from
// the generic form.
LDPS_INLINE Vec clamp(Vec x, float low, float high) {
#if defined(LDPS_AVX512)
  return _mm512_min_ps(splat(high), _mm512_max_ps(splat(low), x));
#elif defined(LDPS_AVX2)
  return _mm256_min_ps(splat(high), _mm256_max_ps(splat(low), x));
#else
  return x < low ? splat(low) : x > high ? splat(high) : x;
#endif
}

// exp(x) = 2ⁿ exp(r), with |r| ≤ ln 2 / 2.
LDPS_INLINE Vec exp(Vec x) {
  x = clamp(x, -104, 89);
  const Vec shifted = x * kLog2e + kRoundingBias, n = shifted - kRoundingBias;
  const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  const Vec approximation =
      polynomial(r, 1.0f, 1.0f, 0.49999231f, 0.16667114f, 0.04189012f, 0.00831253f);
#if defined(LDPS_AVX512)
  return _mm512_scalef_ps(approximation, n);
#else
  // Applies 2ⁿ as two factors, so that the result overflows and underflows correctly.
  const Ints integer = as<Ints>(as<Bits>(shifted) - as<Bits>(splat(kRoundingBias))),
             half = integer >> 1;
  return approximation * as<Vec>((as<Bits>(half) + 127) << 23) *
         as<Vec>((as<Bits>(integer - half) + 127) << 23);
#endif
}

// 2ˣ, in half the time of exp. Scaling an argument for it costs about |x| roundings, which is
// harmless in activations, since they saturate where |x| is large.
LDPS_INLINE Vec exp2(Vec x) {
  [[maybe_unused]] const auto approximation = [](Vec r) {
    return polynomial(r, 1.0f, 0.693151312f, 0.24016445f, 0.0557999153f, 0.00901702728f,
                      0.00186713149f);
  };
#if defined(__CUDA_ARCH__)
  return exp2f(x);
#elif defined(LDPS_AVX512)
  return _mm512_scalef_ps(approximation(_mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF)), x);
#else
  // The limits give exactly 0 and infinity.
  x = clamp(x, -127, 128);
#if defined(LDPS_AVX2)
  const Vec n = _mm256_floor_ps(x);
#else
  const Vec nearest = (x + kRoundingBias) - kRoundingBias, n = nearest > x ? nearest - 1 : nearest;
#endif
  return approximation(x - n) * as<Vec>((as<Bits>(n + kRoundingBias) + 127) << 23);
#endif
}

// ln(1 + f) = 2 atanh(f / (2 + f)), for 1 + f between √½ and √2.
LDPS_INLINE Vec log_near_one(Vec f) {
  const Vec s = f / (f + 2);
  return s * polynomial(s * s, 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
}

LDPS_INLINE Vec log(Vec x) {
  const Ints exponent = as<Ints>(as<Bits>(x) - 0x3F3504F3u) >> 23;
  const Vec mantissa = as<Vec>(as<Bits>(x) - (as<Bits>(exponent) << 23));
  const Vec y = to_float(exponent) * 0.693147181f + log_near_one(mantissa - 1);
  return x == kInfinity ? x : x > 0 ? y : x == 0 ? splat(-kInfinity) : splat(kNan);
}

// ln(1 + x). Near 0 the sum is never formed, since it would round x away.
LDPS_COLD Vec log1p(Vec x) { return abs(x) < 0.29f ? log_near_one(x) : log(1 + x); }

// exp(x) − 1, by its Taylor series where the difference would cancel.
LDPS_COLD Vec expm1(Vec x) {
  const Vec series = x * polynomial(x, 1.0f, 1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720,
                                    1.0f / 5040, 1.0f / 40320);
  return abs(x) < 0.5f ? series : exp(x) - 1;
}

// exp(|x|) / 2, which is finite up to |x| = 89.4 although exp(|x|) overflows at 88.7.
LDPS_INLINE Vec halved_exp(Vec x) {
  const Vec square_root = exp(0.5f * abs(x));
  return (0.5f * square_root) * square_root;
}

LDPS_COLD Vec sinh(Vec x) {
  const Vec series = x * polynomial(x * x, 1.0f, 1.0f / 6, 1.0f / 120, 1.0f / 5040, 1.0f / 362880);
  const Vec dominant = halved_exp(x);
  return abs(x) < 1 ? series : with_sign(dominant - 0.25f / dominant, x);
}

LDPS_COLD Vec cosh(Vec x) {
  const Vec dominant = halved_exp(x);
  return dominant + 0.25f / dominant;
}

// C's powf, to about |exponent · ln base| roundings. A negative base needs an integer exponent.
LDPS_COLD Vec pow(Vec base, Vec exponent) {
  const Vec magnitude = abs(base) == 1 ? splat(1) : exp(exponent * log(abs(base)));
  const Vec half = 0.5f * exponent;
  const Vec if_integer = floor(half) == half ? magnitude : with_sign(magnitude, base);
  const Vec if_fraction = base < 0 ? splat(kNan) : magnitude;
  return exponent == 0 ? splat(1) : floor(exponent) == exponent ? if_integer : if_fraction;
}

// sin(x − turns · π), where |x − turns · π| ≤ π / 2, with its sign flipped by `odd`'s lowest bit.
// Returns NaN for |x| ≥ 10⁷, where kRoundingBias cannot round `turns` and floats are 1 apart.
LDPS_INLINE Vec reduced_sine(Vec x, Vec turns, Vec odd) {
  const Vec r = x - turns * 3.140625f - turns * 9.67502594e-4f - turns * 1.50995799e-7f;
  const Vec y = r * polynomial(r * r, 1.0f, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880,
                               -1.0f / 39916800);
  return abs(x) < 1e7f ? as<Vec>(as<Bits>(y) ^ (as<Bits>(odd) << 31)) : splat(kNan);
}

LDPS_INLINE Vec sin(Vec x) {
  const Vec shifted = x * 0.318309886f + kRoundingBias;
  return reduced_sine(x, shifted - kRoundingBias, shifted);
}

LDPS_INLINE Vec cos(Vec x) {
  const Vec shifted = (x * 0.318309886f + 0.5f) + kRoundingBias;
  return reduced_sine(x, (shifted - kRoundingBias) - 0.5f, shifted);
}

// result_scale · erfc(x) / exp(−x²) at x = argument_scale · magnitude (Abramowitz and
// Stegun 7.1.26).
LDPS_INLINE Vec erfc_factor(Vec magnitude, float argument_scale, float result_scale) {
  const Vec t = quotient(splat(1), magnitude * (0.3275911f * argument_scale) + 1);
  const float s = result_scale;
  return t * polynomial(t, 0.254829592f * s, -0.284496736f * s, 1.421413741f * s, -1.453152027f * s,
                        1.061405429f * s);
}

LDPS_INLINE Vec erf(Vec x) {
  const Vec series =
      x * polynomial(x * x, 1.12837917f, -0.376126389f, 0.112837917f, -0.0268661706f);
  return abs(x) < 0.25f ? series : with_sign(1 - erfc_factor(abs(x), 1, 1) * exp(-x * x), x);
}

LDPS_INLINE Vec tanh(Vec x) {
  const Vec series = x * polynomial(x * x, 1.0f, -1.0f / 3, 2.0f / 15, -17.0f / 315, 62.0f / 2835);
  return abs(x) < 0.25f ? series
                        : with_sign(1 - quotient(splat(2), exp2(2 * kLog2e * abs(x)) + 1), x);
}

LDPS_INLINE Vec sigmoid(Vec x) { return quotient(splat(1), 1 + exp2(-kLog2e * x)); }

LDPS_INLINE Vec softplus(Vec x) {
  const Vec e = exp(-abs(x));
  const auto is_halved = e > 0.41421356f;  // 1 + e > √2, outside the range of log_near_one
  return max(x, Vec{}) + log_near_one(is_halved ? (e - 1) * 0.5f : e) +
         (is_halved ? splat(0.693147181f) : Vec{});
}

LDPS_INLINE Vec silu(Vec x) { return quotient(x, 1 + exp2(-kLog2e * x)); }

LDPS_INLINE Vec dsilu(Vec x) {
  const Vec s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

// Φ(x), given exp(−x² / 2).
LDPS_INLINE Vec normal_cdf(Vec x, Vec gaussian) {
  const Vec tail_probability = erfc_factor(abs(x), 0.707106781f, 0.5f) * gaussian;
  return x < 0 ? tail_probability : 1 - tail_probability;
}

LDPS_INLINE Vec gelu(Vec x) { return x * normal_cdf(x, exp2(-0.5f * kLog2e * x * x)); }

LDPS_INLINE Vec dgelu(Vec x) {
  const Vec gaussian = exp2(-0.5f * kLog2e * x * x);
  return normal_cdf(x, gaussian) + x * gaussian * 0.398942280f;
}

}  // namespace LDPS_TARGET::maths
