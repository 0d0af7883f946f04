// Converts the positions and times of observations to interpolation weights.
#pragma once

#include "core/csr_matrix.h"
#include "inference/observations.h"
#include "plan/plan.h"

namespace ldps {

// Row i reads Σ weight · values[index] over its taps, where `values` is the flattened state for a
// head, and otherwise θ, which starts with the field.
struct Sensors {
  static constexpr int kTapCount = 4;  // at one time

  // The spatial taps (rows, kTapCount), at the row's `time_index`.
  std::vector<std::int32_t> index;
  std::vector<float> weight;
  std::vector<int> output;  // index in the manifest's outputs; 0 for log_k rows
  // A row reads (1 − time_weight) at times[time_index], and time_weight at the next time, whose
  // taps are `time_stride` further. All three are 0 in a row without a time axis. If `time_weight`
  // is 0, the next time may not exist, and `time_stride` is 0.
  std::vector<Index> time_index, time_stride;
  std::vector<double> time_weight;
  // Rows of the same kind, output, position and layer share a group, numbered in order from 0.
  std::vector<Index> position_group;
  Index position_group_count = 0;

  // Calls visit(index, weight) for each tap of `row`, with its time weight included.
  template <class Visitor>
  void for_each_tap(Index row, const Visitor& visit) const {
    const double next_weight = time_weight[row];
    for (Index tap = row * kTapCount; tap < (row + 1) * kTapCount; ++tap)
      visit(Index(index[tap]), float(weight[tap] * (1 - next_weight)));
    for (Index tap = row * kTapCount; next_weight != 0 && tap < (row + 1) * kTapCount; ++tap)
      visit(index[tap] + time_stride[row], float(weight[tap] * next_weight));
  }
};

// The taps of `Sensors::for_each_tap` as matrices (rows, tap_count), padded with zero weights.
struct TapTable {
  TapTable(const Sensors& sensors, const Manifest& manifest);

  Index tap_count;  // 8 if the model has a time axis, and otherwise 4
  std::vector<std::int32_t> index;
  std::vector<float> weight;
};

// Interpolates between cell centers (inference/locators.h), and linearly between an output's times.
// `mask` is 0 in the field's inactive cells, or empty.
Sensors locate(const Observations& observations, const Manifest& manifest,
               std::span<const float> mask);

// Returns the observation operator over [s; θ]. With `has_host_physics`, s has one entry per row,
// which a head selects. Otherwise s is a flow solver's state, or else the surrogate's result, for
// which the time bases of `plan` are folded into the weights.
CsrMatrix build_observation_operator(const Observations& observations, const Sensors& sensors,
                                     const Plan& plan, bool has_host_physics);

}  // namespace ldps
