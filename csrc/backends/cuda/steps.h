// The plain-data launch parameters of a plan's kernels. None depends on the batch size.
#pragma once

#include <variant>

#include "backends/cuda/cuda.h"
#include "backends/cuda/device.h"
#include "backends/cuda/epilogue.h"

namespace ldps::cuda {

// A kernel with no main op: only an epilogue over `size` elements per sample.
struct ElementwiseStep {
  int size;
};

// The offset of a matrix row, or of a step along k. The sum of the two offsets locates an entry,
// which is zero padding unless its (y, x) lies within the image.
struct alignas(16) TapOffset {
  int offset, y, x;
  int result;  // of a row: the index of its first result
};
inline constexpr int kOutOfBounds = -(1 << 29);  // a y coordinate outside every image

// A warp multiplies a chunk of k at a time, of which each lane holds 16 bytes of a row.
LDPS_SHARED constexpr int get_chunk_depth(Precision precision) {
  return 64 / get_element_bytes(precision);
}

// The stride of items along the columns of a row-major result: two threads share 32 columns.
inline constexpr int kColumnItemStride = 8;

// A matrix of any layout, addressed through offset tables.
struct GatheredMatrix {
  Address base;
  const TapOffset* rows;  // [group][row]
  const TapOffset* taps;  // [k / span], padded to complete chunks
  const char* zeros;      // 16 bytes, for the padding
  unsigned height, width;
  int span;              // consecutive k per aligned load: 1, 4 (fp32) or 8 (16-bit)
  bool has_row_vectors;  // with a span of 1: every four rows are one aligned fp32 vector
};

// result[group, row, column] = scale · Σ_k a[group, row, k] b[group, column, k].
struct GemmStep {
  GatheredMatrix a, b;
  // A constant b in the tensor cores' fragment order, [group][16 columns][chunk][half][lane][16
  // bytes]; null otherwise. With a constant b, the batch is folded into the rows.
  const void* packed;
  int groups, columns, chunks;
  Divisor rows;
  int column_stride;  // in the result; if not 1, the result is stored transposed
  int width;          // consecutive results per thread: 4 or 1
  float scale;
  Precision precision;
  ItemLayout item_layout;
  bool has_items_along_rows;  // a thread's items are in consecutive rows, not along the columns
};

// result[outer, row, inner] = Σ weight · x[outer, column, inner], with the weights in CSR format.
struct SparseStep {
  Address x;
  const int *outer, *starts, *columns;
  const float* weights;
  Divisor rows, inner;
  int size, stride, width;
  bool aligned;  // x is read in vectors
};

// A block's threads are arranged as (rows, groups, run), each a power of two. They cover a group in
// `steps` loads of `width` floats each, divided among `parts` blocks.
struct ReduceStep {
  Reduction::Kind kind;
  Address a, b, first, second;
  int outer, rows, runs, run;
  int group_threads, run_threads, width, steps, parts;
  Divisor run_steps;  // 1, or a multiple of kThroughputItems
  int item_stride;    // elements between a thread's consecutive steps
  float eps;
};

// One kernel launch of a program.
struct Step {
  std::string name;
  double flops;
  std::variant<ElementwiseStep, GemmStep, SparseStep, ReduceStep> main_op;
  Epilogue epilogue;  // after a reduction: the fused next kernel, if any
};

// One row of floats per sample, or `scalar` if `data` is null. A row that all samples
// share has stride 0.
struct VectorOperand {
  float* data;
  Index stride;
  int cols;
  float scalar;
};

// One of Stream's vector operations.
struct alignas(16) VectorOperation {
  enum class Kind { apply, axpby, gemm_nt, gemm_nn, dot, sparse_product, normal } kind;
  int rows = 0;
  VectorOperand out{}, in[4]{};
  Function function{};
  int draw = 0;
  std::uint64_t seed = 0, first_sample = 0;
};

// A sampler step's vector operations, grouped into runs; a run is one launch. They are data in
// device memory, so a new scalar or timestep needs no new graph.
struct VectorCommandBuffer {
  static constexpr int kMaxRuns = 255, kMaxOperations = 1024;
  int starts[kMaxRuns + 1];
  VectorOperation operations[kMaxOperations];
};

// Element counts of Frame::partials and Frame::arrival_counters.
struct WorkspaceSize {
  Index partials, arrival_counters;
};

// Receives a kernel with its grid and arguments, to launch it or add it to a graph.
using LaunchSink = std::function<void(const cudaKernelNodeParams&)>;

// The following are defined in kernels.cu.

// Sets the kernels' shared-memory attributes, and `device.supports_dependent_launch`.
void configure_kernels(Device& device);
WorkspaceSize get_workspace_size(const Step& step, int samples, const Device& device);
// Selects the kernel variant and the grid for `step`, and passes the launch to `emit`.
void emit_launch(const Step& step, const Frame& frame, const Device& device,
                 const LaunchSink& emit);
// Passes the launch of run number `run` of `script`, on `rows` samples, to `emit`. If
// `product_columns` is not 0, the run is one matrix product with that many columns, which is tiled.
void emit_launch(const VectorCommandBuffer* script, int run, int rows, int product_columns,
                 const LaunchSink& emit);

}  // namespace ldps::cuda
