// An fp64 value and a boolean for each sample, on the instruction set being compiled.
#pragma once

#include <cstdint>

#include "flow/sparse/sparse_solver.h"

// Forced inlining takes minutes to compile in a build that does not optimise it away.
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define LDPS_FLOW_LAMBDA __attribute__((always_inline))
#else
#define LDPS_FLOW_LAMBDA
#endif
#define LDPS_FLOW_INLINE inline LDPS_FLOW_LAMBDA

namespace ldps::flow::LDPS_ISA {

inline constexpr int kLaneCount = get_lane_count(Isa::LDPS_ISA), kHalfCount = kLaneCount / 2;

// A value takes two registers, since GCC 12 turns comparisons of wider vectors into scalar code.
typedef double Doubles __attribute__((vector_size(8 * kHalfCount)));
using Bits = decltype(Doubles{} < Doubles{});

struct Mask {
  Bits low, high;
};

struct Real {
  Real() = default;
  LDPS_FLOW_INLINE Real(double value) : low(value - Doubles{}), high(low) {}
  LDPS_FLOW_INLINE Real(Doubles low, Doubles high) : low(low), high(high) {}

  Doubles low, high;
};

LDPS_FLOW_INLINE double* get_lanes(Real* x) { return reinterpret_cast<double*>(x); }
LDPS_FLOW_INLINE double get_lane(const Real& x, int lane) {
  return reinterpret_cast<const double*>(&x)[lane];
}

#define LDPS_FLOW_OPERATOR(Result, Operand, op)                             \
  LDPS_FLOW_INLINE Result operator op(const Operand& a, const Operand& b) { \
    return {a.low op b.low, a.high op b.high};                              \
  }
LDPS_FLOW_OPERATOR(Real, Real, +)
LDPS_FLOW_OPERATOR(Real, Real, -)
LDPS_FLOW_OPERATOR(Real, Real, *)
LDPS_FLOW_OPERATOR(Real, Real, /)
LDPS_FLOW_OPERATOR(Mask, Real, <)
LDPS_FLOW_OPERATOR(Mask, Real, <=)
LDPS_FLOW_OPERATOR(Mask, Real, >)
LDPS_FLOW_OPERATOR(Mask, Real, >=)
LDPS_FLOW_OPERATOR(Mask, Mask, &)
LDPS_FLOW_OPERATOR(Mask, Mask, |)
#undef LDPS_FLOW_OPERATOR

LDPS_FLOW_INLINE Mask operator~(const Mask& a) { return {~a.low, ~a.high}; }
LDPS_FLOW_INLINE Real operator-(const Real& a) { return {-a.low, -a.high}; }
LDPS_FLOW_INLINE void operator+=(Real& a, const Real& b) { a = a + b; }
LDPS_FLOW_INLINE void operator-=(Real& a, const Real& b) { a = a - b; }
LDPS_FLOW_INLINE void operator*=(Real& a, const Real& b) { a = a * b; }

// Returns `a` where `mask` is set, and 0 elsewhere.
LDPS_FLOW_INLINE Real keep(const Mask& mask, const Real& a) {
  return {Doubles(mask.low & Bits(a.low)), Doubles(mask.high & Bits(a.high))};
}
// Bitwise, since SSE2 cannot test 64-bit integers.
LDPS_FLOW_INLINE Real select(const Mask& mask, const Real& a, const Real& b) {
  return {Doubles((mask.low & Bits(a.low)) | (~mask.low & Bits(b.low))),
          Doubles((mask.high & Bits(a.high)) | (~mask.high & Bits(b.high)))};
}

// Both return `b` if either argument is NaN.
LDPS_FLOW_INLINE Real max(const Real& a, const Real& b) {
  return {a.low > b.low ? a.low : b.low, a.high > b.high ? a.high : b.high};
}
LDPS_FLOW_INLINE Real min(const Real& a, const Real& b) {
  return {a.low < b.low ? a.low : b.low, a.high < b.high ? a.high : b.high};
}
LDPS_FLOW_INLINE Real clamp(const Real& x, const Real& low, const Real& high) {
  return min(max(x, low), high);
}
LDPS_FLOW_INLINE Real abs(const Real& x) {
  return keep({Bits{} + INT64_MAX, Bits{} + INT64_MAX}, x);
}

inline LaneMask to_lanes(const Mask& mask) {
  LaneMask lanes = 0;
  for (int i = 0; i < kHalfCount; ++i) {
    lanes |= LaneMask(mask.low[i] & 1) << i | LaneMask(mask.high[i] & 1) << (i + kHalfCount);
  }
  return lanes;
}

inline Mask to_mask(LaneMask lanes) {
  Mask mask{};
  for (int i = 0; i < kHalfCount; ++i) {
    mask.low[i] = -int(lanes >> i & 1);
    mask.high[i] = -int(lanes >> (i + kHalfCount) & 1);
  }
  return mask;
}

template <class Function>
LDPS_FLOW_INLINE Real apply_to_lanes(Real x, const Function& function) {
  for (int i = 0; i < kHalfCount; ++i) {
    x.low[i] = function(x.low[i]);
    x.high[i] = function(x.high[i]);
  }
  return x;
}

LDPS_FLOW_INLINE Real log(const Real& x) {
  return apply_to_lanes(x, [](double value) { return __builtin_log(value); });
}
LDPS_FLOW_INLINE Real sqrt(const Real& x) {
  return apply_to_lanes(x, [](double value) { return __builtin_sqrt(value); });
}

// Has a relative error below 1e-13 for |x| ≤ 700.
LDPS_FLOW_INLINE Real exp(const Real& x) {
  // Adding this rounds to an integer n, and leaves n + 1023 in the low bits.
  constexpr double kRounder = 0x1.8p52 + 1023;
  const Real shifted = x * 1.4426950408889634 + kRounder;
  const Real r = x - (shifted - kRounder) * 0.6931471805599453, r2 = r * r, r4 = r2 * r2;
  const auto cubic = [&](double c0, double c1, double c2, double c3) LDPS_FLOW_LAMBDA {
    return (1 / c0 + 1 / c1 * r) + (1 / c2 + 1 / c3 * r) * r2;
  };
  const Real series =  // Taylor's, to degree 11
      cubic(1, 1, 2, 6) +
      r4 * (cubic(24, 120, 720, 5040) + r4 * cubic(40320, 362880, 3628800, 39916800));
  typedef std::uint64_t Words __attribute__((vector_size(sizeof(Doubles))));
  return series * Real(Doubles(Words(shifted.low) << 52), Doubles(Words(shifted.high) << 52));
}

// A function's value and derivative.
struct Tangent {
  Real value, slope;
};

}  // namespace ldps::flow::LDPS_ISA
