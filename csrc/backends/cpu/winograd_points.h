// Constants of Winograd's F(4, 3), which interpolates at the points 0, ±p, ±q and ∞, and of
// F(2, 3), which interpolates at 0, ±1 and ∞.
#pragma once

namespace ldps::cpu::winograd {

// Points near 1 whose product is near 1 give several times less rounding error than the usual 1
// and 2. Both values are exactly representable.
inline constexpr float kP = 0.625f;
inline constexpr float kQ = 1.5f;
inline constexpr float kPSquared = kP * kP;
inline constexpr float kQSquared = kQ * kQ;

// The weights at ±q are divided by this factor, and the output transform multiplies by it, so that
// the transformed weights have similar magnitudes at all points.
inline constexpr float kQScale = 0.3125f;

// Upper bound on max|transformed patch| / max|patch| for the 2-D input transform.
inline constexpr float kMaxInputGrowth = (1 + kP) * (1 + kQSquared) * (1 + kP) * (1 + kQSquared);

// Reciprocals of the Lagrange denominators at ±p and at ±q.
inline constexpr double kPFactor = 1 / (2.0 * kPSquared * (kPSquared - kQSquared));
inline constexpr double kQFactor = 1 / (2.0 * kQSquared * (kQSquared - kPSquared) * kQScale);

// Row i evaluates the filter's polynomial at point i and divides by the Lagrange denominator.
inline constexpr double kWeightTransform4[6][3] = {
    {1.0 / (kPSquared * kQSquared), 0, 0},             // 0
    {kPFactor, kPFactor * kP, kPFactor * kPSquared},   // +p
    {kPFactor, -kPFactor * kP, kPFactor * kPSquared},  // −p
    {kQFactor, kQFactor * kQ, kQFactor * kQSquared},   // +q
    {kQFactor, -kQFactor * kQ, kQFactor * kQSquared},  // −q
    {0, 0, 1},                                         // ∞
};

// The same for F(2, 3).
inline constexpr double kWeightTransform2[4][3] = {
    {1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};

// Returns the number of interpolation points of the 2-D transform.
constexpr int count_points(int tile_size) { return (tile_size + 2) * (tile_size + 2); }

}  // namespace ldps::cpu::winograd
