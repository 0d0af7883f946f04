// Stream::gemm_nt and gemm_nn for large batches, in fp32. With a block per sample, each would read
// the entire matrix from the L2 cache.
#pragma once

#include "backends/cuda/kernels/simd.h"

namespace ldps::cuda {

// A block computes a square tile. Its threads form groups that divide each chunk of k, and each
// thread holds 4 × 4 sums.
inline constexpr int kProductTileSize = 32, kProductChunkDepth = 64, kProductGroupCount = 4;
inline constexpr int kProductPitch = kProductTileSize + 4;

union alignas(16) ProductMemory {
  float operands[2][kProductChunkDepth][kProductPitch];  // x, then the matrix
  float sums[kProductGroupCount][kProductTileSize][kProductTileSize];
};

// One thread's part of an operand's chunk. Entry (i, k) is at data[i · stride + k · depth_stride].
struct ProductOperand {
  static constexpr int kCount = kProductTileSize * kProductChunkDepth / kThreadsPerBlock;

  // Consecutive threads take entries that are consecutive in memory.
  LDPS_INLINE void get_position(int item, int& i, int& k) const {
    const int index = item * kThreadsPerBlock + threadIdx.x;
    i = depth_stride == 1 ? index / kProductChunkDepth : index % kProductTileSize;
    k = depth_stride == 1 ? index % kProductChunkDepth : index / kProductTileSize;
  }

  LDPS_INLINE void fetch(int first_k, int depth) {
    LDPS_UNROLL for (int item = 0; item < kCount; ++item) {
      int i, k;
      get_position(item, i, k);
      values[item] =
          i < size && first_k + k < depth ? data[i * stride + (first_k + k) * depth_stride] : 0;
    }
  }

  LDPS_INLINE void stage(float (&chunk)[kProductChunkDepth][kProductPitch]) const {
    LDPS_UNROLL for (int item = 0; item < kCount; ++item) {
      int i, k;
      get_position(item, i, k);
      chunk[k][i] = values[item];
    }
  }

  const float* data;
  Index stride, depth_stride;
  int size;
  float values[kCount] = {};
};

// Runs the one operation of run number `run`. The grid is (column tiles, row tiles).
__global__ void __launch_bounds__(kThreadsPerBlock, 2)
    multiply_vectors(const VectorCommandBuffer* script, int run) {
  ProductMemory& memory = *reinterpret_cast<ProductMemory*>(get_shared_memory());
  allow_next_kernel_launch();
  const VectorOperation& op = script->operations[script->starts[run]];
  const VectorOperand out = op.out;
  const int depth = op.in[0].cols, first_row = blockIdx.y * kProductTileSize,
            first_column = blockIdx.x * kProductTileSize;
  const bool is_transposed = op.kind == VectorOperation::Kind::gemm_nt;
  const Index column_stride = is_transposed ? depth : 1;
  ProductOperand x{op.in[0].data + first_row * op.in[0].stride, op.in[0].stride, 1,
                   op.rows - first_row},
      matrix{op.in[1].data + first_column * column_stride, column_stride,
             is_transposed ? 1 : out.cols, out.cols - first_column};
  wait_for_earlier_kernels();

  constexpr int kGroupDepth = kProductChunkDepth / kProductGroupCount,
                kGroupThreads = kThreadsPerBlock / kProductGroupCount;
  const int group = threadIdx.x / kGroupThreads, row = threadIdx.x % kGroupThreads / 8 * 4,
            column = threadIdx.x % 8 * 4;
  Float4 sums[4] = {};
  x.fetch(0, depth), matrix.fetch(0, depth);
  for (int first_k = 0; first_k < depth; first_k += kProductChunkDepth) {
    x.stage(memory.operands[0]), matrix.stage(memory.operands[1]);
    __syncthreads();
    x.fetch(first_k + kProductChunkDepth, depth), matrix.fetch(first_k + kProductChunkDepth, depth);
    LDPS_UNROLL for (int k = 0; k < kGroupDepth; ++k) {
      const Float4 a = load<Float4>(&memory.operands[0][group * kGroupDepth + k][row]),
                   b = load<Float4>(&memory.operands[1][group * kGroupDepth + k][column]);
      LDPS_UNROLL for (int i = 0; i < 16; ++i) sums[i / 4].data[i % 4] +=
          a.data[i / 4] * b.data[i % 4];
    }
    __syncthreads();
  }

  LDPS_UNROLL for (int i = 0; i < 4; ++i) *
      reinterpret_cast<Float4*>(&memory.sums[group][row + i][column]) = sums[i];
  __syncthreads();
  for (int index = threadIdx.x; index < kProductTileSize * kProductTileSize;
       index += kThreadsPerBlock) {
    const int i = index / kProductTileSize, j = index % kProductTileSize;
    float sum = 0;
    LDPS_UNROLL for (int other = 0; other < kProductGroupCount; ++other) sum +=
        memory.sums[other][i][j];
    if (i < x.size && j < matrix.size)
      out.data[(first_row + i) * out.stride + first_column + j] = sum;
  }
}

}  // namespace ldps::cuda
