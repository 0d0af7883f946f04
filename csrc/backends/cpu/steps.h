// Steps: a plan's kernels prepared for one instruction set, with weights packed, offsets
// precomputed and the work split into tasks. The split depends only on tensor shapes, so results
// do not depend on the thread count. Sizes, offsets and strides are in floats.
#pragma once

#include <variant>
#include <vector>

#include "backends/cpu/loop_patterns.h"
#include "backends/cpu/memory.h"
#include "plan/plan.h"

namespace ldps::cpu {

// Number of floats that an epilogue processes at once. A dozen such tiles fit in L1.
inline constexpr Index kTileSize = 512;

// Floats in a 64-byte cache line.
inline constexpr Index kCacheLineFloats = 16;

// Tensors of at least this size are unlikely to be in L2 when next used.
inline constexpr Index kPrefetchThreshold = 1 << 16;

// Packed weights are prefetched up to this far beyond the next panel.
inline constexpr Index kWeightLookahead = 2048;

// The maximum sizes of Epilogue::uncached_operands and Step::prefetch_ranges.
inline constexpr int kMaxUncachedOperands = 6;
inline constexpr int kMaxPrefetchRanges = 8;

// Panel width, in SIMD vectors, of a GEMM with a single row. With fewer independent accumulators,
// the loop would be bound by the latency of the multiply-add.
inline constexpr int kSingleRowPanelVectors = 4;

// The start of each memory space for the current sample, indexed by Space.
using BasePointers = std::array<float*, kMemorySpaceCount>;

// A location relative to the start of a memory space.
struct Address {
  MemorySpace space = MemorySpace::constant;
  Index offset = 0;

  float* resolve(const BasePointers& bases) const { return bases[int(space)] + offset; }
};

// A tensor that an epilogue loads or stores, as a sequence of equally long strided runs. Element i
// is at base + run_offsets[i / run_length] + (i % run_length) · stride.
struct EpilogueOperand {
  Address base;
  Index run_length;
  Index stride;
  Offsets run_offsets;
  // If nonzero, the elements repeat with this period and are gathered once for all tiles.
  Index period = 0;
  int value_index = 0;  // the value that is loaded or stored, numbered as in Elementwise

  bool is_contiguous() const { return run_offsets.size() == 1 && stride == 1; }
};

// Consecutive instructions of an epilogue, which run as one compiled loop (kernels/fused_loops.h).
struct FusedLoop {
  int pattern_index;  // into kLoopPatterns
  int first_value;    // instruction i computes the value with index first_value + i
  // The indices of the values that each instruction loads; 0 for its other arguments.
  int arguments[kMaxPatternLength][3] = {};
  bool is_stored[kMaxPatternLength] = {};  // whether a result is used outside this loop
};

// The element-wise code that is applied to a main op's results while they are in cache.
struct Epilogue {
  std::vector<EpilogueOperand> loads;
  std::vector<EpilogueOperand> stores;
  std::vector<FusedLoop> loops;
  // The contiguous loads and stores that are unlikely to be in L2.
  std::vector<Address> uncached_operands;
  // Workspace offset of each value's tile; unused where the value is accessed in place.
  std::vector<Index> tile_offsets;
  Index workspace_size = 0;
  // The epilogue only stores the main op's result contiguously, so the main op may write it there.
  bool is_plain_store = false;
};

// A kernel that consists of its epilogue alone.
struct ElementwiseStep {
  Index element_count;
  Index elements_per_task;
};

// A kernel without a main op, one of whose loads is contiguous along its second-last axis. That
// load takes the place of the main op, and has the shape (outer, row_count, column_count):
//
//   result[outer, row, column] = input[outer_offsets[outer] + row + column · column_stride]
struct TransposeStep {
  static constexpr Index kColumnsPerTask = 256;

  Address input;
  Offsets outer_offsets;
  Index row_count;
  Index column_count;
  Index column_stride;
};

// A batched matrix product or a direct convolution, of shape (batch_count, m, n):
//
//   C[batch, row, :] = Σ_tap Σ_k a[a_offsets[batch, row, tap] + k · a_stride] · B[batch, tap, k, :]
//
// The reduction axis is split into `tap_count` segments (for a convolution, the filter taps) of
// `tap_depth` elements. A panel is a group of adjacent columns that one register tile spans.
struct GemmStep {
  Address a;
  Address b;
  Index batch_count;
  Index m;
  Index n;
  Index tap_count;
  Index tap_depth;
  Index a_stride;      // along k
  Index b_stride = 0;  // along k
  Offsets a_offsets;   // a negative entry denotes zero padding
  // If nonzero, A has one tap and equally spaced rows, so only a block's first offset is read.
  Index a_row_stride = 0;
  Offsets b_batch_offsets;  // relative to `packed_b` if that is set, otherwise to `b`
  Offsets b_tap_offsets;
  FloatBuffer packed_b;  // a constant B as [batch][panel][tap, k][column]; otherwise null
  Index packed_b_size = 0;
  FloatBuffer zeros;  // `tap_depth` zeros, read instead of A for padding
  Index panel_width;
  Index rows_per_task;
  Index columns_per_task;
  Index batches_per_task;  // more than 1 only if m is small
  // For very small n: vectorize along k, with `packed_b` as [batch][tap, vector of k][n][lane].
  bool uses_dot_products = false;
  // In bf16, two elements adjacent along k share a 32-bit word, both in `packed_b` and in the
  // converted copy of a task's rows of A. Zero in fp32.
  Index bf16_pairs_per_tap = 0;
  bool packs_b_at_run_time = false;  // copy each panel of a non-constant B to the workspace first
};

// A 3 × 3 convolution by Winograd's F(m × m, 3 × 3), which computes each m × m output tile from an
// (m + 2) × (m + 2) input patch with (m + 2)² multiplications per channel pair instead of 9 m².
// Transformed data has one plane for each interpolation point, and one row per tile in each plane.
struct WinogradStep {
  int tile_size;  // m: 2 or 4
  Address input;
  Index input_height;
  Index input_width;
  Index input_y_stride;
  Index input_x_stride;
  Index pad_y;
  Index pad_x;
  Index output_height;
  Index output_width;
  Index input_channels;
  Index output_channels;
  Index tiles_per_row;
  Index tile_count;
  Index tiles_per_task;
  Index tiles_per_pass;  // a thread merges its tasks into passes over the weights, up to this size
  Index panel_width;
  // Strides of the transformed input, and of its products with the transformed weights.
  Index transformed_row_stride;
  Index product_row_stride;
  Index transformed_plane_stride;
  Index product_plane_stride;
  FloatBuffer packed_weights;  // [point][panel][input word][column]
  Index packed_weight_size;
  FloatBuffer zeros;      // `input_channels` zeros, read instead of padding pixels
  Index input_words = 0;  // 32-bit words in a row of the transformed input

  // With Precision::bf16 the operands may be quantized to int16, two to a word. bf16 itself is not
  // used, because the transforms would amplify its rounding error. Both buffers are null in fp32.
  FloatBuffer input_gains;        // per input channel: multiplies the input and divides the weights
  FloatBuffer weight_scales;      // per output channel: the quantization step of the weights
  float max_quantized_input = 0;  // each patch is scaled so that its largest magnitude is this
};

// output[outer, row, :] = Σ_column matrix[row, column] · input[outer, column, :]. A line is the
// `inner_size` contiguous results of one (outer, row) pair.
struct SparseStep {
  Address input;
  const Sparse* matrix;
  Offsets outer_offsets;
  Index row_count;
  Index inner_size;
  Index column_stride;  // of `input`
  Index lines_per_task;
};

// Reduces `a`, of shape (outer_count, row_count, run_count, run_length), over its second and fourth
// axes. A group is the elements of one (outer, run) pair; see Reduction for the outputs per group.
struct ReduceStep {
  // With one row, a `single_row` step does all the work. Otherwise a `partial` step reduces blocks
  // of rows into `partial_results`, and a `combine` step reduces those.
  enum class Phase { single_row, partial, combine };

  Phase phase;
  Reduction::Kind kind;
  Address a;
  Address b;  // the second factor of Kind::dots
  Address first_output;
  Address second_output;
  Address partial_results;  // [outer][block][first or second][run_count · run_length]
  Index outer_count;
  Index row_count;
  Index run_count;
  Index run_length;
  Index rows_per_block;
  float epsilon;  // added to the variance
};

struct MemoryRange {
  const void* data;
  Index byte_count;
};

// A main op and its epilogue, split into independent tasks.
struct Step {
  const Kernel* kernel;
  std::variant<ElementwiseStep, TransposeStep, GemmStep, WinogradStep, SparseStep, ReduceStep>
      main_op;
  Epilogue epilogue;
  Index task_count = 1;
  Index workspace_size = 0;     // per thread: the epilogue's part, followed by the main op's
  Index scratch_size = 0;       // minimum size of Space::scratch for this step's own temporaries
  double estimated_cycles = 0;  // determines the number of threads to use
  // Constant data of the following steps, which this step prefetches while it multiplies.
  std::vector<MemoryRange> prefetch_ranges = {};
  // The cache lines that describe the next step, which this step prefetches as it starts.
  std::vector<const void*> next_step_lines = {};
};

// The parameters and entry points of kernels.cpp, as compiled for one instruction set.
struct IsaKernels {
  const char* name;
  int lane_count;                  // floats in a SIMD vector
  int max_panel_vectors;           // SIMD vectors across a register tile with more than one row
  int multiply_adds_per_prefetch;  // vector multiply-adds per cache line that a GEMM prefetches

  // Runs tasks [task_begin, task_end) of `step` on the sample at `bases`. `workspace` is private to
  // the calling thread, and holds at least step.workspace_size floats.
  void (*run_step)(const Step& step, const BasePointers& bases, float* workspace, Index task_begin,
                   Index task_end);

  // These are documented in kernels/vectors.h.
  void (*apply_function)(Function function, Index size, float* output, const float* const* arrays,
                         const float* scalars);
  void (*axpby)(Index size, float* output, float a, const float* x, float b, const float* y);
  void (*gemv)(Index row_count, Index column_count, float* output, const float* x,
               const float* matrix);
  void (*gemv_transposed)(Index row_count, Index column_count, float* output, const float* x,
                          const float* matrix);
};

}  // namespace ldps::cpu
