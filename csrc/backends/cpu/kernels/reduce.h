// Runs a ReduceStep: sums, maxima and normalization statistics, each in one pass over the input.
//
// Moments are accumulated relative to a shift, the first element of the group, so that a large mean
// does not cause cancellation in the variance.
#pragma once

#include "backends/cpu/kernels/elementwise.h"

namespace ldps::cpu::LDPS_ISA {

using Kind = Reduction::Kind;

// Per-lane running statistics of a reduction:
//
//   kKind     first          second
//   sum       Σ a            unused
//   max       max a          unused
//   moments   Σ (a − shift)  Σ (a − shift)²
//   dots      Σ a            Σ a · b
template <Kind kKind>
struct Accumulator {
  Vec first = splat(kKind == Kind::max ? -maths::kInfinity : 0);
  Vec second = {};

  // Accumulates min(`count`, kLanes) elements from `a` and, for Kind::dots, from `b`.
  LDPS_INLINE void add_elements(const float* a, const float* b, Vec shift, Index count) {
    Vec x = load(a, count);
    if constexpr (kKind == Kind::max) {
      first = maths::max(first, count >= kLanes ? x : make_lane_mask(count) ? x : first);
    } else {
      if constexpr (kKind == Kind::moments) {
        x = count >= kLanes ? x - shift : make_lane_mask(count) ? x - shift : Vec{};
        second += x * x;
      }
      if constexpr (kKind == Kind::dots) second += x * load(b, count);
      first += x;
    }
  }

  LDPS_INLINE void merge(const Accumulator& other) {
    first = kKind == Kind::max ? maths::max(first, other.first) : first + other.first;
    second += other.second;
  }
};

// Returns the maximum of the lanes of `v`, which propagates NaN.
LDPS_INLINE float max_lanes(Vec v) {
  LDPS_UNROLL for (int count = kLanes; count > 1; count /= 2) {
    v = maths::max(take_alternate_lanes<0>(v, v), take_alternate_lanes<1>(v, v));
  }
  return v[0];
}

// Merges two partial values of Accumulator::first. The maximum propagates NaN.
template <Kind kKind>
LDPS_INLINE double merge_scalars(double a, double b) {
  return kKind != Kind::max ? a + b : a != a || a > b ? a : b;
}

// Converts the statistics `first` and `second`, accumulated over all of `group` relative to
// `shift`, to the outputs that Reduction defines, and stores them.
template <Kind kKind>
void store_group_outputs(const ReduceStep& step, const TaskContext& context, Index group,
                         double first, double second, double shift) {
  const double scale =
      step.kind == Kind::sum || kKind == Kind::max ? 1 : 1.0 / (step.row_count * step.run_length);
  first *= scale;
  second *= scale;
  if constexpr (kKind == Kind::moments) {
    const double variance = second - first * first;
    second = 1 / __builtin_sqrt((variance < 0 ? 0 : variance) + step.epsilon);
    first += shift;
  }
  step.first_output.resolve(context.bases)[group] = float(first);
  if (kKind == Kind::moments || kKind == Kind::dots) {
    step.second_output.resolve(context.bases)[group] = float(second);
  }
}

// Phase::single_row. Each task reduces one group, which is a contiguous run.
template <Kind kKind>
void reduce_single_row(const ReduceStep& step, const TaskContext& context) {
  for (Index group = context.task_begin; group < context.task_end; ++group) {
    const float* a = step.a.resolve(context.bases) + group * step.run_length;
    const float* b = step.b.resolve(context.bases) + group * step.run_length;
    const Vec shift = splat(a[0]);
    Accumulator<kKind> accumulators[4];  // independent, to hide the latency of the additions
    Index i = 0;
    for (; i + 4 * kLanes <= step.run_length; i += 4 * kLanes) {
      LDPS_UNROLL for (int v = 0; v < 4; ++v) {
        accumulators[v].add_elements(a + i + v * kLanes, b + i + v * kLanes, shift, kLanes);
      }
    }
    for (; i < step.run_length; i += kLanes) {
      accumulators[0].add_elements(a + i, b + i, shift, step.run_length - i);
    }
    LDPS_UNROLL for (int v = 1; v < 4; ++v) accumulators[0].merge(accumulators[v]);
    const float first =
        kKind == Kind::max ? max_lanes(accumulators[0].first) : sum_lanes(accumulators[0].first);
    store_group_outputs<kKind>(step, context, group, first, sum_lanes(accumulators[0].second),
                               a[0]);
  }
}

// Phase::partial. Each task reduces one block of rows to the statistics of each column.
template <Kind kKind>
void reduce_row_blocks(const ReduceStep& step, const TaskContext& context) {
  // A strip of this many rows stays in L1 while its columns are visited one vector at a time.
  constexpr Index kStripRows = 32;
  const Index column_count = step.run_count * step.run_length;
  const Index block_count = ceil_divide(step.row_count, step.rows_per_block);
  float* const shifts = context.workspace;  // one per column
  for (Index task = context.task_begin; task < context.task_end; ++task) {
    const Index outer_offset = task / block_count * step.row_count * column_count;
    const Index first_row = task % block_count * step.rows_per_block;
    const Index row_count = min_index(step.rows_per_block, step.row_count - first_row);
    const float* a = step.a.resolve(context.bases) + outer_offset;
    const float* b = step.b.resolve(context.bases) + outer_offset;
    if constexpr (kKind == Kind::moments) {
      for (Index column = 0; column < column_count; column += step.run_length) {
        for (Index i = 0; i < step.run_length; ++i) shifts[column + i] = a[column];
      }
    }
    float* partials = step.partial_results.resolve(context.bases) + task * 2 * column_count;
    for (Index strip_row = 0; strip_row < row_count; strip_row += kStripRows) {
      for (Index column = 0; column < column_count; column += kLanes) {
        const Index remaining = column_count - column;
        const Index end =
            (first_row + min_index(strip_row + kStripRows, row_count)) * column_count + column;
        const Vec shift = load(shifts + column);
        Accumulator<kKind> accumulators[2];  // even and odd rows
        if (strip_row > 0) {
          accumulators[0] = {load(partials + column, remaining),
                             load(partials + column_count + column, remaining)};
        }
        Index i = (first_row + strip_row) * column_count + column;
        for (; i + column_count < end; i += 2 * column_count) {
          accumulators[0].add_elements(a + i, b + i, shift, remaining);
          accumulators[1].add_elements(a + i + column_count, b + i + column_count, shift,
                                       remaining);
        }
        if (i < end) accumulators[0].add_elements(a + i, b + i, shift, remaining);
        accumulators[0].merge(accumulators[1]);
        store(partials + column, accumulators[0].first, remaining);
        store(partials + column_count + column, accumulators[0].second, remaining);
      }
    }
  }
}

// Phase::combine. Each task merges the partial results of one outer index, in double precision.
template <Kind kKind>
void combine_partial_results(const ReduceStep& step, const TaskContext& context) {
  const Index column_count = step.run_count * step.run_length;
  const Index block_count = ceil_divide(step.row_count, step.rows_per_block);
  for (Index outer = context.task_begin; outer < context.task_end; ++outer) {
    for (Index run = 0; run < step.run_count; ++run) {
      const float* partials = step.partial_results.resolve(context.bases) +
                              outer * block_count * 2 * column_count + run * step.run_length;
      double first = kKind == Kind::max ? -maths::kInfinity : 0;
      double second = 0;
      for (Index block = 0; block < block_count; ++block, partials += 2 * column_count) {
        for (Index i = 0; i < step.run_length; ++i) {
          first = merge_scalars<kKind>(first, partials[i]);
          second += partials[column_count + i];
        }
      }
      const float shift = step.a.resolve(
          context.bases)[outer * step.row_count * column_count + run * step.run_length];
      store_group_outputs<kKind>(step, context, outer * step.run_count + run, first, second, shift);
    }
  }
}

template <Kind kKind>
void run_reduce_phase(const ReduceStep& step, const TaskContext& context) {
  switch (step.phase) {
    case ReduceStep::Phase::single_row:
      return reduce_single_row<kKind>(step, context);
    case ReduceStep::Phase::partial:
      return reduce_row_blocks<kKind>(step, context);
    case ReduceStep::Phase::combine:
      return combine_partial_results<kKind>(step, context);
  }
}

inline void run_tasks(const ReduceStep& step, const TaskContext& context) {
  switch (step.kind) {
    case Kind::sum:
    case Kind::mean:  // differs from a sum only in store_group_outputs
      return run_reduce_phase<Kind::sum>(step, context);
    case Kind::max:
      return run_reduce_phase<Kind::max>(step, context);
    case Kind::moments:
      return run_reduce_phase<Kind::moments>(step, context);
    case Kind::dots:
      return run_reduce_phase<Kind::dots>(step, context);
  }
}

}  // namespace ldps::cpu::LDPS_ISA
