// The CUDA backend. One stream runs an entire batch: each launch covers every sample.
#include <algorithm>
#include <mutex>
#include <utility>

#include "backends/cuda/queue.h"
#include "core/error.h"

namespace ldps::cuda {
namespace {

// Samples per batch. A larger batch is no faster, and is slower to report progress and to cancel.
constexpr Index kMaxBatch = 1024;
// One inversion opens many streams, of a few batch sizes. Arenas are cached for kMaxIdleArenas
// sizes, and a buffer is freed after kMaxBufferAge streams have not used it.
constexpr size_t kMaxIdleArenas = 8;
constexpr int kMaxBufferAge = 64;
// Up to this many floats, a buffer's size is rounded to a power of two, since ranks depend on the
// data. It is also zeroed by a vector operation, which needs no launch of its own.
constexpr Index kMinBufferSize = 1 << 12, kMaxSmallBufferSize = 1 << 20;
// A product of samples and a matrix gets a tiled launch from this many multiplications per
// multiprocessor.
constexpr Index kMinTiledProductSize = 1 << 16, kMinTiledProductRows = 8;

// The memory and graphs of a stream, for one batch size. It outlives the stream, so that a later
// inversion of the same size reuses both.
struct Arena {
  struct Buffer {
    std::shared_ptr<float[]> memory;
    Index size;
    bool is_network_operand;  // such buffers are kept apart, since graphs hold their addresses
    int age;                  // the number of streams released since the last use
  };

  Arena(const Device& device, int batch) : batch(batch), queue(device) {}

  const int batch;
  std::shared_ptr<float[]> scratch, partials;
  std::shared_ptr<unsigned[]> arrival_counters;
  std::array<std::shared_ptr<float[]>, kNetworkCount> saved, table_row;
  std::vector<Buffer> buffers;
  Queue queue;
};

class CudaBackend : public Backend {
 public:
  CudaBackend(const Plan& plan, int device_index, Precision precision)
      : plan(plan), device(device_index) {
    const DeviceGuard guard(device);
    configure_kernels(device);
    WeightCache<PackedWeights> weight_cache;
    for (int net = 0; net < kNetworkCount; ++net) {
      if (!plan.networks[net]) continue;
      const Network& network = *plan.networks[net];
      const Storage storage(plan, network, precision);
      for (const ProgramKind kind : kProgramKinds) {
        Program& program = programs[net][int(kind)];
        program = prepare_program(
            network[kind], {plan, storage, weight_cache, network.get_input_size(kind),
                            network.get_output_size(kind), get_program_precision(kind, precision)});
        max_elements_ = std::max(max_elements_, program.max_elements);
      }
      const Index steps = network.table.dims[0].size, width = network.table.dims[0].stride;
      const auto rows = std::span(plan.constants).subspan(network.table.offset, steps * width);
      table[net] = {copy_to_device(rows), steps, width, width};
      saved_floats[net] = round_up(network.saved, 32);
      scratch_floats = std::max(scratch_floats, round_up(network.scratch, 32));
      // An estimate that includes the samplers' vectors.
      floats_per_sample_ += saved_floats[net] + 8 * (network.inputs + network.outputs);
    }
    floats_per_sample_ += scratch_floats;
  }

  // Divides `sample_count` into equal batches that fit in half of the free memory.
  BatchSchedule schedule_batches(Index sample_count) const override {
    const DeviceGuard guard(device);
    const std::lock_guard lock(mutex_);
    if (std::ranges::any_of(idle_arenas_,
                            [&](const auto& arena) { return arena->batch == sample_count; }))
      return {1, int(sample_count)};
    Index capacity = count_samples_that_fit();
    for (const auto& arena : idle_arenas_) capacity += arena->batch;
    const Index max_batch =
        std::max<Index>(1, std::min({capacity / 2, kMaxBatch, (1 << 30) / max_elements_}));
    return {1, int(ceil_divide(sample_count, ceil_divide(sample_count, max_batch)))};
  }

  std::unique_ptr<Stream> open_stream(BatchSchedule schedule) override;

  // Returns an idle arena for `batch` samples, or allocates one.
  std::unique_ptr<Arena> acquire_arena(int batch) {
    const DeviceGuard guard(device);
    const std::lock_guard lock(mutex_);
    for (auto idle = idle_arenas_.begin(); idle != idle_arenas_.end(); ++idle) {
      if ((*idle)->batch != batch) continue;
      auto arena = std::move(*idle);
      idle_arenas_.erase(idle);
      return arena;
    }
    if (count_samples_that_fit() < 2 * batch) idle_arenas_.clear();
    auto arena = std::make_unique<Arena>(device, batch);
    WorkspaceSize max_workspace{};
    for (int net = 0; net < kNetworkCount; ++net) {
      arena->saved[net] = allocate<float>(batch * saved_floats[net]);
      arena->table_row[net] = allocate<float>(table[net].cols);
      for (const Program& program : programs[net]) {
        for (const Step& step : program.steps) {
          const auto [partials, arrival_counters] = get_workspace_size(step, batch, device);
          max_workspace = {std::max(max_workspace.partials, partials),
                           std::max(max_workspace.arrival_counters, arrival_counters)};
        }
      }
    }
    arena->scratch = allocate<float>(batch * scratch_floats);
    arena->partials = allocate<float>(max_workspace.partials);
    arena->arrival_counters =
        copy_to_device<unsigned>(std::vector<unsigned>(max_workspace.arrival_counters));
    return arena;
  }

  // Uploads do not wait, so a stream that opens waits for the others, whose constants it may read.
  void register_stream(cudaStream_t stream) {
    const DeviceGuard guard(device);
    const std::lock_guard lock(mutex_);
    for (const cudaStream_t other : open_streams_) LDPS_CHECK(cudaStreamSynchronize, other);
    open_streams_.push_back(stream);
  }

  bool has_several_streams() const {
    const std::lock_guard lock(mutex_);
    return open_streams_.size() > 1;
  }

  bool is_network_size(Index size) const {
    return std::ranges::any_of(plan.networks, [&](const auto& network) {
      return network && (size == network->inputs || size == network->outputs);
    });
  }

  // Caches `arena` for reuse, unless the device has failed.
  void release_arena(std::unique_ptr<Arena> arena) {
    const bool is_usable = arena->queue.reset();
    for (Arena::Buffer& buffer : arena->buffers) ++buffer.age;
    std::erase_if(arena->buffers,
                  [](const Arena::Buffer& candidate) { return candidate.age > kMaxBufferAge; });
    const std::lock_guard lock(mutex_);
    std::erase(open_streams_, arena->queue.stream());
    if (!is_usable) return;
    idle_arenas_.insert(idle_arenas_.begin(), std::move(arena));
    if (idle_arenas_.size() > kMaxIdleArenas) idle_arenas_.pop_back();
  }

  const Plan& plan;
  Device device;
  std::array<PerProgram<Program>, kNetworkCount> programs;
  std::array<Tensor, kNetworkCount> table;
  std::array<Index, kNetworkCount> saved_floats{};
  Index scratch_floats = 0;

 private:
  Index count_samples_that_fit() const {
    size_t free_bytes, total_bytes;
    LDPS_CHECK(cudaMemGetInfo, &free_bytes, &total_bytes);
    return Index(free_bytes / sizeof(float)) / floats_per_sample_;
  }

  Index floats_per_sample_ = 0, max_elements_ = 1;  // per sample
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Arena>> idle_arenas_;  // the most recent first
  std::vector<cudaStream_t> open_streams_;
};

class CudaStream : public Stream {
  using Kind = VectorOperation::Kind;

 public:
  CudaStream(CudaBackend& backend, int batch)
      : backend_(backend), arena_(backend.acquire_arena(batch)), queue_(arena_->queue) {
    backend.register_stream(queue_.stream());
  }
  ~CudaStream() override { backend_.release_arena(std::move(arena_)); }

  Tensor allocate_tensor(Index rows, Index cols) override {
    const DeviceGuard guard(backend_.device);
    Arena::Buffer& buffer =
        find_buffer(rows * cols, rows == arena_->batch && backend_.is_network_size(cols));
    buffer.age = 0;
    const Tensor tensor{buffer.memory, rows, cols, cols};
    if (buffer.size > kMaxSmallBufferSize) {
      queue_.submit();  // queued work may still use the buffer
      LDPS_CHECK(cudaMemsetAsync, tensor.data.get(), 0, rows * cols * sizeof(float),
                 queue_.stream());
    } else if (rows * cols > 0) {
      apply(Function::copy, tensor, 0, {}, {});
    }
    return tensor;
  }

  Tensor upload_constant(std::span<const float> values, Index rows) override {
    const DeviceGuard guard(backend_.device);
    const Index size = Index(values.size());
    Arena::Buffer& buffer = find_buffer(size, false);
    if (std::exchange(buffer.age, 0) == 0) queue_.submit();  // queued work may still use the buffer
    enqueue_copy(buffer.memory.get(), values.data(), size, cudaMemcpyHostToDevice);
    if (backend_.has_several_streams()) queue_.wait();
    return {buffer.memory, rows, size / rows, size / rows};
  }

  // CUDA has read a source in pageable memory by the time that the call returns.
  void upload(const Tensor& destination, const float* source) override {
    const DeviceGuard guard(backend_.device);
    queue_.submit();
    enqueue_copy(destination.data.get(), source, destination.rows * destination.cols,
                 cudaMemcpyHostToDevice);
  }

  void download(float* destination, const Tensor& source) override {
    const DeviceGuard guard(backend_.device);
    queue_.submit();
    enqueue_copy(destination, source.data.get(), source.rows * source.cols, cudaMemcpyDeviceToHost);
    queue_.wait();
  }

  void run_program(Net net, ProgramKind kind, const Tensor& input, const Tensor& output,
                   int step) override {
    // Copies the timestep's table row to a fixed buffer, so that one graph serves every timestep.
    if (const Tensor& table = backend_.table[int(net)];
        kind == ProgramKind::forward && table.cols) {
      apply(Function::copy, {arena_->table_row[int(net)], 1, table.cols, 0}, table.slice(step, 1),
            {}, {});
    }
    enqueue_program(backend_.programs[int(net)][int(kind)], int(net), input, output);
  }

  bool has_jvp(Net net) const override { return backend_.plan.has_jvp(net); }

  void apply(Function function, const Tensor& out, Operand a, Operand b, Operand c) override {
    enqueue_operation(out,
                      {.kind = Kind::apply,
                       .in = {to_vector_operand(a), to_vector_operand(b), to_vector_operand(c)},
                       .function = function});
  }

  void axpby(const Tensor& out, Operand a, const Tensor& x, Operand b, const Tensor& y) override {
    enqueue_operation(out, {.kind = Kind::axpby,
                            .in = {to_vector_operand(a), to_vector_operand(x), to_vector_operand(b),
                                   to_vector_operand(y)}});
  }

  void gemm_nt(const Tensor& out, const Tensor& x, const Tensor& matrix) override {
    enqueue_operation(
        out, {.kind = Kind::gemm_nt, .in = {to_vector_operand(x), to_shared_operand(matrix)}});
  }

  void gemm_nn(const Tensor& out, const Tensor& x, const Tensor& matrix) override {
    enqueue_operation(
        out, {.kind = Kind::gemm_nn, .in = {to_vector_operand(x), to_shared_operand(matrix)}});
  }

  void dot(const Tensor& out, const Tensor& x, const Tensor& y) override {
    enqueue_operation(out, {.kind = Kind::dot, .in = {to_vector_operand(x), to_vector_operand(y)}});
  }

  void add_sparse_product(const Tensor& out, const Tensor& x, const SparseMatrix& matrix) override {
    enqueue_operation(out, {.kind = Kind::sparse_product,
                            .in = {to_vector_operand(x), to_shared_operand(matrix.values),
                                   to_shared_operand(matrix.indices)}});
  }

  void fill_normal(const Tensor& out, std::uint64_t seed, SampleIndices samples,
                   int draw) override {
    enqueue_operation(out, {.kind = Kind::normal,
                            .in = {samples.offsets ? to_vector_operand(samples.offsets->device)
                                                   : VectorOperand{}},
                            .draw = draw,
                            .seed = seed,
                            .first_sample = samples.first});
  }

  void submit() override {
    const DeviceGuard guard(backend_.device);
    queue_.submit();
  }

  void run_external(const std::function<void(void*)>& work) override {
    const DeviceGuard guard(backend_.device);
    queue_.submit();
    work(queue_.stream());
  }

  void profile(std::vector<KernelTime>& times) override {
    submit();
    queue_.profile(times);
  }

 private:
  static VectorOperand to_vector_operand(Operand operand) {
    if (!operand.tensor) return {nullptr, 0, 0, operand.number};
    const Tensor& tensor = *operand.tensor;
    return {tensor.data.get(), tensor.rows == 1 ? 0 : tensor.stride, int(tensor.cols), 0};
  }

  // Flattens `tensor` into one row that every sample reads.
  static VectorOperand to_shared_operand(const Tensor& tensor) {
    return {tensor.data.get(), 0, int(tensor.rows * tensor.cols), 0};
  }

  void enqueue_operation(const Tensor& out, VectorOperation operation) {
    if (queue_.is_full()) submit();
    operation.out = to_vector_operand(out);
    operation.rows = int(out.rows);
    const bool is_product = operation.kind == Kind::gemm_nt || operation.kind == Kind::gemm_nn;
    if (is_product && out.rows >= kMinTiledProductRows &&
        out.rows * operation.in[1].cols >=
            kMinTiledProductSize * backend_.device.multiprocessor_count) {
      queue_.add_tiled_product(operation);
    } else {
      queue_.add(operation);
    }
  }

  void enqueue_program(const Program& program, int net, const Tensor& in, const Tensor& out) {
    const Arena& arena = *arena_;
    queue_.add(program, {{nullptr, arena.table_row[net].get(), in.data.get(), out.data.get(),
                          arena.saved[net].get(), arena.scratch.get()},
                         {0, 0, to_vector_operand(in).stride, to_vector_operand(out).stride,
                          backend_.saved_floats[net], backend_.scratch_floats},
                         arena.partials.get(),
                         arena.arrival_counters.get(),
                         int(out.rows)});
    if (queue_.is_profiling()) submit();
  }

  // Returns an unused buffer for `size` floats, which it allocates if there is none.
  Arena::Buffer& find_buffer(Index size, bool is_network_operand) {
    if (!is_network_operand && size <= kMaxSmallBufferSize)
      size = std::bit_ceil(size_t(std::max(size, kMinBufferSize)));
    auto& buffers = arena_->buffers;
    const auto buffer = std::ranges::find_if(buffers, [&](const Arena::Buffer& candidate) {
      return candidate.size == size && candidate.is_network_operand == is_network_operand &&
             candidate.memory.use_count() == 1;
    });
    if (buffer != buffers.end()) return *buffer;
    return *buffers.insert(buffer, {allocate<float>(size), size, is_network_operand, /*age=*/1});
  }

  void enqueue_copy(void* destination, const void* source, Index float_count,
                    cudaMemcpyKind direction) {
    if (float_count == 0) return;
    LDPS_CHECK(cudaMemcpyAsync, destination, source, float_count * sizeof(float), direction,
               queue_.stream());
  }

  CudaBackend& backend_;
  std::unique_ptr<Arena> arena_;
  Queue& queue_;
};

std::unique_ptr<Stream> CudaBackend::open_stream(BatchSchedule schedule) {
  return std::make_unique<CudaStream>(*this, schedule.batch);
}

}  // namespace

std::unique_ptr<Backend> make_backend(const Plan& plan, int device, Precision precision) {
  return std::make_unique<CudaBackend>(plan, device, precision);
}

}  // namespace ldps::cuda
