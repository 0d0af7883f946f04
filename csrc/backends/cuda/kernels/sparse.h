// A sparse matrix along one axis: padding, resizing, pooling and their adjoints.
#pragma once

#include "backends/cuda/kernels/throughput.h"

namespace ldps::cuda {

// The grid is (results / width, samples). A thread has one item, whichever interpreter the epilogue
// needs.
template <class Interpreter>
__global__ void __launch_bounds__(kThreadsPerBlock, Interpreter::kIsThroughput ? 2 : 4)
    sparse(const SparseStep step, const __grid_constant__ Epilogue epilogue,
           const __grid_constant__ Frame frame) {
  constexpr bool kIsThroughput = Interpreter::kIsThroughput;
  Interpreter interpreter(epilogue, frame);
  const int unclamped_first = step.width * int(blockIdx.x * kThreadsPerBlock + threadIdx.x);
  const int first = min_int(unclamped_first, step.size - step.width);
  const ResultRange item =
      first == unclamped_first ? ResultRange{int(blockIdx.y), first, step.width} : ResultRange{};
  const int line = step.inner.divide(first), outer = step.rows.divide(line);
  const int* row_offsets = step.starts + (line - outer * step.rows.size);
  const int begin = row_offsets[0], end = row_offsets[1];
  const float* x = reinterpret_cast<float*>(step.x.resolve(frame, blockIdx.y)) + step.outer[outer] +
                   (first - line * step.inner.size);
  interpreter.wait_until_staged();
  if constexpr (!kIsThroughput) interpreter.precompute_addresses(item);
  wait_for_earlier_kernels();
  if (!item.count) return;
  if constexpr (!kIsThroughput) interpreter.prefetch_operands();
  Float4 sum[kThroughputItems] = {};
  _Pragma("unroll 2") for (int entry = begin; entry < end; ++entry) {
    const float *source = x + step.columns[entry] * step.stride, weight = step.weights[entry];
    Float4 values = {};
    if (step.aligned) values = load<Float4>(source);
    LDPS_UNROLL for (int i = 0; i < 4; ++i) {
      if (!step.aligned && i < step.width) values.data[i] = source[i];
      sum[0].data[i] += weight * values.data[i];
    }
  }
  if constexpr (kIsThroughput) {
    interpreter({item.sample, first, item.count, first + item.count}, sum);
  } else {
    interpreter(item, sum[0]);
  }
}

}  // namespace ldps::cuda
