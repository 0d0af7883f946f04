// The interface of a backend. A backend runs programs and a few vector operations on its own
// buffers, and is independent of the samplers.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "plan/plan.h"

namespace ldps {

class ForwardModel;  // forward_model.h

// A matrix on the device, with one row per sample. Copies share the memory. A per-sample scalar is
// one column; a value common to all samples is one row.
struct Tensor {
  std::shared_ptr<float[]> data;
  Index rows = 0, cols = 0, stride = 0;

  float* row(Index i) const { return data.get() + (rows == 1 ? 0 : i * stride); }
  Tensor slice(Index first, Index count) const { return {{data, row(first)}, count, cols, stride}; }
  // A view of `count` columns. Only element-wise operations accept it: networks, transfers and
  // matrix operands need complete rows.
  Tensor columns(Index first, Index count) const {
    return {{data, row(0) + first}, rows, count, stride};
  }
};

// A scalar, or a tensor whose single row or column is broadcast.
struct Operand {
  Operand(double number = 0) : number(float(number)) {}
  Operand(const Tensor& tensor) : tensor(&tensor) {}
  float number = 0;
  const Tensor* tensor = nullptr;
};

// The non-empty rows of a CSR matrix, on the device (see sparse_operator.h). `indices` holds the
// bits of int32 values: row_count + 1 row offsets, then each row's index in the complete matrix,
// then each entry's column.
struct SparseMatrix {
  Index row_count = 0;
  Tensor indices, values;
};

// The offset of each row's sample from the first, on the host and as a column on the device.
struct SampleOffsets {
  std::vector<Index> host;
  Tensor device;
};

// The index of the sample in each row of a batch. They are consecutive unless there are `offsets`.
struct SampleIndices {
  SampleIndices(std::uint64_t first, const SampleOffsets* offsets = nullptr)
      : first(first), offsets(offsets) {}
  std::uint64_t operator[](Index row) const { return first + (offsets ? offsets->host[row] : row); }

  std::uint64_t first;
  const SampleOffsets* offsets;
};

// The format of GEMM operands. Sums and all other operations are fp32.
enum class Precision { fp32, bf16, fp16 };

struct KernelTime {
  std::string name;
  double seconds, flops;
};

// An ordered queue of work on a batch of samples. Only `download` waits for the device, and only
// `allocate_tensor` and `upload_constant` allocate. An output may alias an input, except in
// networks and matrix products.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual Tensor allocate_tensor(Index rows, Index cols) = 0;  // filled with zeros
  virtual void upload(const Tensor& destination, const float* source) = 0;
  virtual void download(float* destination, const Tensor& source) = 0;

  // Runs one program of `net`. Only a forward program reads `step`, the denoiser's timestep; the
  // others use the point and the timestep of the last forward program of `net`.
  virtual void run_program(Net net, ProgramKind kind, const Tensor& input, const Tensor& output,
                           int step) = 0;
  // Whether the plan has a JVP of `net`, and the backend can run it.
  virtual bool has_jvp(Net net) const = 0;
  // Throws unless `has_jvp(net)`.
  void require_jvp(Net net) const {
    if (has_jvp(net)) return;
    throw Error(Cause::input, std::string("the ") + kNetworkNames[int(net)] +
                                  " has no JVP in this plan or on this backend");
  }

  // Returns a solver of the plan's flow problem, for this stream's batches. A backend that has none
  // must not load such a plan.
  virtual std::shared_ptr<ForwardModel> open_flow_model() {
    throw std::logic_error("open_flow_model was called on a backend without a flow solver");
  }

  // y = net(x).
  void forward(Net net, const Tensor& x, const Tensor& y, int step = 0) {
    run_program(net, ProgramKind::forward, x, y, step);
  }
  // dx = Jᵀ dy at the last `forward` of `net`. May be repeated.
  void vjp(Net net, const Tensor& dy, const Tensor& dx) {
    run_program(net, ProgramKind::vjp, dy, dx, 0);
  }
  // dy = J dx at the last `forward` of `net`. May be repeated, and interleaved with VJPs. Throws
  // unless `has_jvp(net)`.
  void jvp(Net net, const Tensor& dx, const Tensor& dy) {
    require_jvp(net);
    run_program(net, ProgramKind::jvp, dx, dy, 0);
  }

  // out = function(a, b, c), element by element.
  virtual void apply(Function function, const Tensor& out, Operand a, Operand b = {},
                     Operand c = {}) = 0;
  // out = a x + b y, where a and b are numbers or per-sample scalars.
  virtual void axpby(const Tensor& out, Operand a, const Tensor& x, Operand b, const Tensor& y) = 0;
  // out[i, j] = x[i] · matrix[j], and its adjoint out[i] = Σ x[i, j] matrix[j].
  virtual void gemm_nt(const Tensor& out, const Tensor& x, const Tensor& matrix) = 0;
  virtual void gemm_nn(const Tensor& out, const Tensor& x, const Tensor& matrix) = 0;
  virtual void dot(const Tensor& out, const Tensor& x, const Tensor& y) = 0;  // row by row
  // out += matrix · x, for each sample.
  virtual void add_sparse_product(const Tensor& out, const Tensor& x,
                                  const SparseMatrix& matrix) = 0;
  // Row i is draw number `draw` of sample samples[i], as random.h defines it.
  virtual void fill_normal(const Tensor& out, std::uint64_t seed, SampleIndices samples,
                           int draw) = 0;

  // Ends a sampler step. A backend may defer work until this call, and replay a step that it has
  // recorded. It may block while several steps ahead of the device, so that reported progress is
  // accurate.
  virtual void submit() {}

  // Submits, then lets another library enqueue work: `work` runs with the device current, and
  // receives the native stream (a cudaStream_t; null on the CPU).
  virtual void run_external(const std::function<void(void* handle)>& work) { work(nullptr); }

  // Starts accumulating each kernel's time in `times`.
  virtual void profile(std::vector<KernelTime>& times) = 0;

  // Returns a new tensor of `rows` rows that holds `values`, and that any stream may read.
  virtual Tensor upload_constant(std::span<const float> values, Index rows = 1) {
    Tensor result = allocate_tensor(rows, Index(values.size()) / rows);
    upload(result, values.data());
    return result;
  }
};

// How a backend divides samples: `stream_count` concurrent streams, of `batch` samples each.
struct BatchSchedule {
  int stream_count, batch;
  bool is_sequential = false;  // the rows of a batch run sequentially, so each adds its full time
};

// Holds the packed weights. Any thread may open streams on it.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual BatchSchedule schedule_batches(Index sample_count) const = 0;
  // Opens one of the streams of `schedule`.
  virtual std::unique_ptr<Stream> open_stream(BatchSchedule schedule) = 0;
};

// The plan must outlive the backend.
using BackendFactory = std::function<std::unique_ptr<Backend>(const Plan&)>;

}  // namespace ldps
