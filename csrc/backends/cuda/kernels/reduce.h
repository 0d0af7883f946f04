// Sums, maxima and the statistics of normalisation, each in one launch. Moments are taken about
// the group's first value, so that a large mean does not cancel the variance.
#pragma once

#include "backends/cuda/kernels/throughput.h"

namespace ldps::cuda {

LDPS_INLINE Sums get_identity_sums(bool is_max) { return {is_max ? -maths::kInfinity : 0, 0}; }

LDPS_INLINE void accumulate(Sums& sums, Sums other, bool is_max) {
  sums.first = is_max ? maths::max(sums.first, other.first) : sums.first + other.first;
  sums.second += other.second;
}

// Reduces over the threads whose indices differ only in `thread_mask`. Each of them receives the
// result.
LDPS_INLINE Sums reduce_across_threads(Sums sums, int thread_mask, bool is_max, Sums* exchange) {
  LDPS_UNROLL for (int bit = 1; bit < kWarpSize; bit *= 2) {
    if (thread_mask & bit)
      accumulate(sums, {shuffle_xor(sums.first, bit), shuffle_xor(sums.second, bit)}, is_max);
  }
  thread_mask &= kThreadsPerBlock - kWarpSize;
  if (!thread_mask) return sums;
  exchange[threadIdx.x] = sums;
  __syncthreads();
  sums = get_identity_sums(is_max);
  LDPS_UNROLL for (int warp = 0; warp < kThreadsPerBlock; warp += kWarpSize) {
    if (!(warp & ~thread_mask))
      accumulate(sums, exchange[(threadIdx.x & ~thread_mask) | warp], is_max);
  }
  return sums;
}

template <class Vector, int kCount>
LDPS_INLINE void load_vectors(Vector (&vectors)[kCount], const char* array,
                              const int (&element_index)[kCount]) {
  LDPS_UNROLL for (int j = 0; j < kCount; ++j) vectors[j] =
      reinterpret_cast<const Vector*>(assume_global(array))[element_index[j] >> 2];
}

// Loads kCount items at the element indices `element_index`. An item of width 1 is padded with
// `padding`.
template <int kCount>
LDPS_INLINE void load_items(Float4 (&items)[kCount], const char* array,
                            const int (&element_index)[kCount], Precision format, int width,
                            float padding) {
  if (width == 1) {
    LDPS_UNROLL for (int j = 0; j < kCount; ++j)
        items[j] = {load_scalar(array, element_index[j], format), padding, padding, padding};
  } else if (format == Precision::fp32) {
    load_vectors(items, array, element_index);
  } else {
    uint2 packed[kCount];
    load_vectors(packed, array, element_index);
    widen_items(items, format == Precision::fp16, [&](int j) { return packed[j]; });
  }
}

// Adds the items of kStepCount steps from `first_step` to `sums`. All loads are issued before any
// is used.
template <int kStepCount, class GetItems>
LDPS_INLINE void accumulate_items(Sums& sums, const ReduceStep& params, const char* a,
                                  const char* b, float pivot, int first_step,
                                  const GetItems& get_items) {
  const bool is_max = params.kind == Reduction::Kind::max,
             is_dots = params.kind == Reduction::Kind::dots;
  Float4 x[kStepCount], y[kStepCount];
  int element_index[kStepCount];
  bool is_present[kStepCount];
  LDPS_UNROLL for (int j = 0; j < kStepCount; ++j) {
    const StridedItems items = get_items(first_step + j / kThroughputItems * kThroughputItems);
    const int index = items.first + j % kThroughputItems * params.item_stride;
    is_present[j] = index < items.end;
    element_index[j] = is_present[j] ? index : 0;
  }
  const auto accumulate_terms = [&](bool is_max_term, const auto& get_term) {
    LDPS_UNROLL for (int j = 0; j < kStepCount; ++j) {
      Sums item_sums = get_term(j, 0);
      LDPS_UNROLL for (int i = 1; i < 4; ++i) accumulate(item_sums, get_term(j, i), is_max_term);
      if (is_present[j]) accumulate(sums, item_sums, is_max_term);
    }
  };
  if (is_dots) {
    if (params.width > 1 && params.a.format != Precision::fp32 &&
        params.b.format != Precision::fp32) {
      // Converting one operand first would delay the other's loads.
      uint2 packed_x[kStepCount], packed_y[kStepCount];
      load_vectors(packed_x, a, element_index);
      load_vectors(packed_y, b, element_index);
      widen_items(x, params.a.format == Precision::fp16, [&](int j) { return packed_x[j]; });
      widen_items(y, params.b.format == Precision::fp16, [&](int j) { return packed_y[j]; });
    } else {
      load_items(y, b, element_index, params.b.format, params.width, 0);
      load_items(x, a, element_index, params.a.format, params.width, 0);
    }
    accumulate_terms(false,
                     [&](int j, int i) { return Sums{x[j].data[i], x[j].data[i] * y[j].data[i]}; });
    return;
  }
  load_items(x, a, element_index, params.a.format, params.width,
             is_max ? -maths::kInfinity : pivot);
  if (is_max) {
    accumulate_terms(true, [&](int j, int i) { return Sums{x[j].data[i], 0}; });
  } else {
    accumulate_terms(false, [&](int j, int i) {
      const float value = x[j].data[i] - pivot;
      return Sums{value, value * value};
    });
  }
}

// The grid is (groups of all samples, parts). With an epilogue there is one part: each block along
// y repeats the reduction and runs a fraction of the epilogue, which is faster than a second
// launch.
template <class Interpreter>
__global__ void __launch_bounds__(kThreadsPerBlock, 2)
    reduce(const __grid_constant__ ReduceStep params, const __grid_constant__ Epilogue epilogue,
           const __grid_constant__ Frame frame) {
  using Kind = Reduction::Kind;
  constexpr int kLoadsInFlight = 2 * kThroughputItems;
  constexpr bool kIsThroughput = Interpreter::kIsThroughput;
  Interpreter interpreter(epilogue, frame);
  Sums* const exchange = reinterpret_cast<Sums*>(interpreter.get_unused_shared_memory());
  const bool is_max = params.kind == Kind::max;

  const int thread = threadIdx.x, run_lane = thread % params.run_threads;
  const int group_in_block = thread / params.run_threads % params.group_threads;
  const int team_size = kThreadsPerBlock / params.group_threads,
            row_threads = team_size / params.run_threads;
  const int row_lane = thread / (params.run_threads * params.group_threads);
  const int team_mask = ~((params.group_threads - 1) * params.run_threads);
  const int groups = params.outer * params.runs,
            group_index = blockIdx.x * params.group_threads + group_in_block;
  // Threads past the last group load nothing, but still reach the barriers.
  const bool is_active = group_index < groups * frame.samples;
  const int sample = is_active ? group_index / groups : 0, group = group_index % groups,
            cols = params.runs * params.run;
  const int start = group / params.runs * params.rows * cols + group % params.runs * params.run;
  // Returns this thread's items from load step `step` on. They are in consecutive rows of the group
  // or, if a run takes several steps, in one run.
  const auto get_items = [&](int step) {
    const int row_step = params.run_steps.divide(step), row = row_step * row_threads + row_lane;
    const int i =
        ((step - row_step * params.run_steps.size) * params.run_threads + run_lane) * params.width;
    const int last_row = params.run_steps.size == 1 ? params.rows - 1 : row;
    return is_active && row < params.rows && i < params.run
               ? StridedItems{sample, start + row * cols + i, params.width,
                              start + last_row * cols + params.run}
               : StridedItems{};
  };
  const auto get_item = [&](int step) {
    const StridedItems items = get_items(step);
    return ResultRange{items.sample, items.first, items.width};
  };

  const char *a = params.a.resolve(frame, sample), *b = params.b.resolve(frame, sample);
  interpreter.wait_until_staged();
  if constexpr (!kIsThroughput) interpreter.precompute_addresses(get_item(blockIdx.y));
  wait_for_earlier_kernels();
  const float pivot = params.kind == Kind::moments ? load_scalar(a, start, Precision::fp32) : 0;
  if constexpr (!kIsThroughput) interpreter.prefetch_operands();
  Sums sums = get_identity_sums(is_max);
  if (params.steps <= kThroughputItems) {
    accumulate_items<kThroughputItems>(sums, params, a, b, pivot, 0, get_items);
  } else {
    _Pragma("unroll 1") for (int step = params.parts > 1 ? kLoadsInFlight * blockIdx.y : 0;
                             step < params.steps; step += kLoadsInFlight * params.parts) {
      accumulate_items<kLoadsInFlight>(sums, params, a, b, pivot, step, get_items);
    }
  }
  sums = reduce_across_threads(sums, team_mask, is_max, exchange);

  const int team_lane = row_lane * params.run_threads + run_lane;
  if (params.parts > 1) {
    float* const partials = frame.partials + Index(group_index) * params.parts * 2;
    if (team_lane == 0) {
      partials[2 * blockIdx.y] = sums.first, partials[2 * blockIdx.y + 1] = sums.second;
    }
    if (!is_last_block_to_arrive(frame.arrival_counters + blockIdx.x, params.parts)) return;
    sums = get_identity_sums(is_max);
    _Pragma("unroll 4") for (int part = team_lane; part < params.parts; part += team_size) {
      accumulate(sums, {__ldcg(partials + 2 * part), __ldcg(partials + 2 * part + 1)}, is_max);
    }
    sums = reduce_across_threads(sums, team_mask, is_max, exchange);
  }

  const float term_count = params.kind == Kind::sum || is_max ? 1 : float(params.rows * params.run);
  const float mean = sums.first / term_count, second_moment = sums.second / term_count;
  const bool is_moments = params.kind == Kind::moments;
  sums = {mean + pivot, is_moments
                            ? 1 / root(maths::max(second_moment - mean * mean, 0) + params.eps)
                            : second_moment};
  if (is_active && team_lane == 0 && (params.parts > 1 || blockIdx.y == 0)) {
    reinterpret_cast<float*>(params.first.resolve(frame, sample))[group] = sums.first;
    if (is_moments || params.kind == Kind::dots) {
      reinterpret_cast<float*>(params.second.resolve(frame, sample))[group] = sums.second;
    }
  }

  if (epilogue.operation_count == 0) return;
  if constexpr (kIsThroughput) {
    _Pragma("unroll 1") for (int step = kThroughputItems * blockIdx.y; step < params.steps;
                             step += kThroughputItems * gridDim.y) {
      const StridedItems items = get_items(step);
      Float4 values[kThroughputItems] = {};
      if (items.width) interpreter(items, values, sums);
    }
  } else {
    for (int step = blockIdx.y; step < params.steps; step += gridDim.y) {
      const ResultRange item = get_item(step);
      if (step != int(blockIdx.y))
        interpreter.precompute_addresses(item), interpreter.prefetch_operands();
      if (item.count) interpreter(item, {}, sums);
    }
  }
}

}  // namespace ldps::cuda
