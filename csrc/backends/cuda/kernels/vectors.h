// The samplers' vector operations. All are row-wise, so one launch executes a sequence (a run) of
// them, with a block for each sample and a barrier after each operation.
#pragma once

#include "backends/cuda/kernels/elementwise.h"
#include "core/random.h"

namespace ldps::cuda {

inline constexpr int kVectorThreads = 512, kVectorWarps = kVectorThreads / kWarpSize;
inline constexpr int kStagedOperations = 64;

struct VectorMemory {
  VectorOperation operations[kStagedOperations];
  Float4 exchange[kVectorThreads];
};

LDPS_INLINE float* get_block_row(const VectorOperand& operand) {
  return operand.data + blockIdx.x * operand.stride;
}

// Whether `row`, of `length` floats, can be accessed as aligned vectors.
LDPS_INLINE bool is_float4_aligned(const float* row, int length) {
  return ((reinterpret_cast<std::uintptr_t>(row) >> 2 | length) & 3) == 0;
}

// Returns entries [column, column + 4) of `row`, with zeros from index `length` on.
LDPS_INLINE Float4 load_float4(const float* row, int column, int length) {
  if (is_float4_aligned(row, length)) return load<Float4>(row + column);
  Float4 x;
  LDPS_UNROLL for (int i = 0; i < 4; ++i) x.data[i] = column + i < length ? row[column + i] : 0;
  return x;
}

LDPS_INLINE void store_float4(float* row, int column, int length, const Float4& x) {
  if (is_float4_aligned(row, length)) {
    *reinterpret_cast<Float4*>(row + column) = x;
    return;
  }
  LDPS_UNROLL for (int i = 0; i < 4; ++i) {
    if (column + i < length) row[column + i] = x.data[i];
  }
}

LDPS_INLINE Float4 load_operand(const VectorOperand& operand, int column) {
  if (!operand.data) return broadcast_float4(operand.scalar);
  return operand.cols > 1 ? load_float4(get_block_row(operand), column, operand.cols)
                          : broadcast_float4(*get_block_row(operand));
}

LDPS_INLINE void apply_pointwise(const VectorOperation& op) {
  for (int column = 4 * threadIdx.x; column < op.out.cols; column += 4 * kVectorThreads) {
    Float4 a[1] = {load_operand(op.in[0], column)};
    const Float4 b = load_operand(op.in[1], column), c = load_operand(op.in[2], column);
    if (op.kind == VectorOperation::Kind::apply) {
      evaluate_function<1>(op.function, a, {b}, {c});
    } else {
      const Float4 d = load_operand(op.in[3], column);
      LDPS_UNROLL for (int i = 0; i < 4; ++i) a->data[i] =
          a->data[i] * b.data[i] + c.data[i] * d.data[i];
    }
    store_float4(get_block_row(op.out), column, op.out.cols, *a);
  }
}

LDPS_INLINE float dot_float4(const Float4& x, const Float4& y) {
  return x.data[0] * y.data[0] + x.data[1] * y.data[1] +
         (x.data[2] * y.data[2] + x.data[3] * y.data[3]);
}

LDPS_INLINE float sum_over_warp(float x) {
  LDPS_UNROLL for (int bit = kWarpSize / 2; bit; bit /= 2) x += shuffle_xor(x, bit);
  return x;
}

LDPS_INLINE void compute_dot(const VectorOperation& op, Float4* exchange) {
  const float *x = get_block_row(op.in[0]), *y = get_block_row(op.in[1]);
  const int length = op.in[0].cols;
  float sum = 0, *const sums = exchange->data;
  for (int column = 4 * threadIdx.x; column < length; column += 4 * kVectorThreads)
    sum += dot_float4(load_float4(x, column, length), load_float4(y, column, length));
  sum = sum_over_warp(sum);
  if (threadIdx.x % kWarpSize == 0) sums[threadIdx.x / kWarpSize] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  Float4 total{};
  LDPS_UNROLL for (int i = 0; i < kVectorWarps / 4; ++i) accumulate(total, exchange[i]);
  *get_block_row(op.out) = dot_float4(total, broadcast_float4(1));
}

// Calls `body` with a branch-free reader of four entries, so that its loads can overlap.
template <class Body>
LDPS_INLINE void call_with_reader(bool is_aligned, int length, const Body& body) {
  if (is_aligned)
    return body([](const float* row, int column) { return load<Float4>(row + column); });
  body([length](const float* row, int column) {
    Float4 x;
    LDPS_UNROLL for (int i = 0; i < 4; ++i) x.data[i] = column + i < length ? row[column + i] : 0;
    return x;
  });
}

// out = x · matrixᵀ. A warp processes four matrix rows at a time.
LDPS_INLINE void gemm_nt(const VectorOperation& op) {
  const float *x = get_block_row(op.in[0]), *matrix = op.in[1].data;
  const int length = op.in[0].cols, rows = op.out.cols, lane = threadIdx.x % kWarpSize;
  call_with_reader(
      is_float4_aligned(x, length) && is_float4_aligned(matrix, length), length,
      [&](const auto& read) {
        for (int first = threadIdx.x / kWarpSize * 4; first < rows; first += 4 * kVectorWarps) {
          Float4 sums{};
          _Pragma("unroll 4") for (int column = 4 * lane; column < length;
                                   column += 4 * kWarpSize) {
            const Float4 values = read(x, column);
            LDPS_UNROLL for (int i = 0; i < 4; ++i) {
              sums.data[i] += dot_float4(
                  values, read(matrix + Index(min_int(first + i, rows - 1)) * length, column));
            }
          }
          LDPS_UNROLL for (int i = 0; i < 4; ++i) sums.data[i] = sum_over_warp(sums.data[i]);
          if (lane == 0) store_float4(get_block_row(op.out), first, rows, sums);
        }
      });
}

// out = x · matrix. If the result is short, groups of threads divide the matrix's rows.
LDPS_INLINE void gemm_nn(const VectorOperation& op, Float4* exchange) {
  const float *x = get_block_row(op.in[0]), *matrix = op.in[1].data;
  const int length = op.out.cols, rows = op.in[0].cols,
            column_threads = min_int((length + 3) / 4, kVectorThreads);
  const int row_groups = min_int(kVectorThreads / column_threads, 8),
            row_group = threadIdx.x / column_threads;
  for (int start = 0; start < length; start += 4 * column_threads) {
    const int column = start + 4 * (threadIdx.x - row_group * column_threads);
    Float4 sum{};
    if (row_group < row_groups && column < length) {
      call_with_reader(is_float4_aligned(matrix, length), length, [&](const auto& read) {
        _Pragma("unroll 16") for (int row = row_group; row < rows; row += row_groups) {
          const Float4 values = read(matrix + Index(row) * length, column);
          LDPS_UNROLL for (int i = 0; i < 4; ++i) sum.data[i] += x[row] * values.data[i];
        }
      });
    }
    if (row_groups > 1) {  // implies a single iteration of the outer loop
      exchange[threadIdx.x] = sum;
      __syncthreads();
      for (int other = 1; row_group == 0 && other < row_groups; ++other)
        accumulate(sum, exchange[threadIdx.x + other * column_threads]);
    }
    if (row_group == 0 && column < length) store_float4(get_block_row(op.out), column, length, sum);
  }
}

// out += matrix · x, with one thread per row of the SparseMatrix whose values and indices are
// inputs 1 and 2.
LDPS_INLINE void add_sparse_product(const VectorOperation& op) {
  const float *x = get_block_row(op.in[0]), *values = op.in[1].data;
  const int row_count = (op.in[2].cols - op.in[1].cols - 1) / 2;
  const auto* row_offsets = reinterpret_cast<const std::int32_t*>(op.in[2].data);
  const std::int32_t *output_indices = row_offsets + row_count + 1,
                     *columns = output_indices + row_count;
  for (int row = threadIdx.x; row < row_count; row += kVectorThreads) {
    float sum = get_block_row(op.out)[output_indices[row]];
    for (int entry = row_offsets[row]; entry < row_offsets[row + 1]; ++entry) {
      sum += values[entry] * x[columns[entry]];
    }
    get_block_row(op.out)[output_indices[row]] = sum;
  }
}

// Input 0, if there is one, holds each row's offset from the first sample.
LDPS_INLINE void fill_normal(const VectorOperation& op) {
  const unsigned offset = op.in[0].data ? unsigned(*get_block_row(op.in[0])) : blockIdx.x;
  for (int column = 4 * threadIdx.x; column < op.out.cols; column += 4 * kVectorThreads) {
    float values[4];
    normal4(op.seed, op.first_sample + offset, op.draw, column / 4, values);
    LDPS_UNROLL for (int i = 0; i < 4; ++i) {
      if (column + i < op.out.cols) get_block_row(op.out)[column + i] = values[i];
    }
  }
}

LDPS_INLINE void execute_operation(const VectorOperation& op, Float4* exchange) {
  using Kind = VectorOperation::Kind;
  switch (op.kind) {
    case Kind::apply:
    case Kind::axpby:
      return apply_pointwise(op);
    case Kind::gemm_nt:
      return gemm_nt(op);
    case Kind::gemm_nn:
      return gemm_nn(op, exchange);
    case Kind::dot:
      return compute_dot(op, exchange);
    case Kind::sparse_product:
      return add_sparse_product(op);
    case Kind::normal:
      return fill_normal(op);
  }
}

__global__ void __launch_bounds__(kVectorThreads, 1)
    execute_vector_operations(const VectorCommandBuffer* script, int run) {
  VectorMemory& memory = *reinterpret_cast<VectorMemory*>(get_shared_memory());
  allow_next_kernel_launch();
  const int end = script->starts[run + 1];
  for (int first = script->starts[run]; first < end; first += kStagedOperations) {
    const int count = min_int(kStagedOperations, end - first);
    stage_in_shared_memory(memory.operations, script->operations + first, count);
    wait_for_copies();
    __syncthreads();
    wait_for_earlier_kernels();
    for (int i = 0; i < count; ++i) {
      if (int(blockIdx.x) < memory.operations[i].rows)
        execute_operation(memory.operations[i], memory.exchange);
      __syncthreads();
    }
  }
}

}  // namespace ldps::cuda
