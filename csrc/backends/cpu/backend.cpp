// The CPU backend. Kernels process one sample at a time, whatever the batch size, so a sample's
// result does not depend on the other samples in its batch.
#include <algorithm>
#include <bit>
#include <chrono>

#include "backends/cpu/arena.h"
#include "backends/cpu/batch_solver.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/pool.h"
#include "backends/cpu/prepare.h"
#include "core/error.h"
#include "core/random.h"
#include "core/text.h"

namespace ldps::cpu {

// Defined in kernels.cpp.
// clang-format off
namespace portable { extern const IsaKernels kKernels; }
namespace avx2 { extern const IsaKernels kKernels; }
namespace avx512 { extern const IsaKernels kKernels; }
// clang-format on

namespace {

// Minimum work per thread. Below it, waking a thread and moving its data costs more than it saves.
constexpr double kMinCyclesPerThread = 3000;

// Assumed capacity of the last-level cache.
constexpr Index kLastLevelCacheFloats = 8 << 20;

// Returns the kernels of each instruction set that this processor supports, fastest first.
std::vector<const IsaKernels*> detect_supported_isas() {
  std::vector<const IsaKernels*> supported;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    supported.push_back(&avx512::kKernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    supported.push_back(&avx2::kKernels);
  }
#endif
  supported.push_back(&portable::kKernels);
  return supported;
}

// Holds the prepared programs of a plan's networks, and the memory sizes that a stream needs.
class CpuBackend : public Backend {
 public:
  CpuBackend(const Plan& plan, int thread_count, const IsaKernels& isa, bool use_bf16,
             std::shared_ptr<const BatchSolver> solver)
      : plan(plan), isa(isa), solver(std::move(solver)), thread_count_(thread_count) {
    const PrepareContext context{plan, isa, use_bf16};
    for (int net = 0; net < kNetworkCount; ++net) {
      if (!plan.networks[net]) continue;
      const Network& network = *plan.networks[net];
      const Index free_scratch_offset = round_up(network.scratch, kCacheLineFloats);
      saved_offsets[net] = saved_size;
      saved_size += round_up(network.saved, kCacheLineFloats);
      scratch_size = std::max(scratch_size, free_scratch_offset);
      for (const ProgramKind kind : kProgramKinds) {
        programs[net][int(kind)] = prepare_program(network[kind], context, free_scratch_offset);
        for (const Step& step : programs[net][int(kind)]) {
          // The padding separates the threads' workspaces, to prevent false sharing.
          constexpr Index kPadding = 2 * kCacheLineFloats;
          workspace_size =
              std::max(workspace_size, round_up(step.workspace_size, kPadding) + kPadding);
          scratch_size = std::max(scratch_size, round_up(step.scratch_size, kCacheLineFloats));
        }
      }
    }
  }

  // Uses one stream per thread, which needs no synchronization. Several threads work on one sample
  // only if there are fewer samples than threads.
  BatchSchedule schedule_batches(Index sample_count) const override {
    if (solver) return solver->schedule_batches(sample_count, thread_count_);
    const Index stream_count = std::min<Index>(sample_count, thread_count_);
    const Index samples_per_stream = ceil_divide(sample_count, thread_count_);
    // Batching pays only if the weights exceed the cache and a sample's activations are small
    // relative to them: one read of the weights from main memory then serves several samples.
    const Index weight_size = Index(plan.constants.size());
    const Index max_batch_size =
        weight_size < kLastLevelCacheFloats
            ? 1
            : std::min<Index>(8, weight_size / (saved_size + scratch_size + 1) / 3);
    // Reading the weights costs about a third of one sample's computation, and a partial last batch
    // costs as much as a full one.
    const auto estimate_cost = [&](Index batch_size) {
      return ceil_divide(samples_per_stream, batch_size) * (3 * batch_size + 1);
    };
    Index best_batch_size = 1;
    for (Index batch_size = 2; batch_size <= max_batch_size; ++batch_size) {
      if (estimate_cost(batch_size) < estimate_cost(best_batch_size)) best_batch_size = batch_size;
    }
    return {
        .stream_count = int(stream_count), .batch = int(best_batch_size), .is_sequential = true};
  }

  std::unique_ptr<Stream> open_stream(BatchSchedule schedule) override;

  const Plan& plan;
  const IsaKernels& isa;
  const std::shared_ptr<const BatchSolver> solver;  // null if the plan has a surrogate
  std::array<PerProgram<std::vector<Step>>, kNetworkCount> programs;
  std::array<Index, kNetworkCount>
      saved_offsets{};       // of each network within a sample's saved activations
  Index saved_size = 0;      // floats per sample, summed over the networks
  Index scratch_size = 0;    // floats per sample, shared by the networks
  Index workspace_size = 0;  // floats per thread
  ArenaPool arena_pool;

 private:
  const int thread_count_;
};

// Runs every operation synchronously. Its arena holds one workspace per thread, followed by the
// scratch space and the saved activations of each sample in the batch.
class CpuStream : public Stream {
 public:
  CpuStream(CpuBackend& backend, int batch_size, int thread_count)
      : backend_(backend),
        isa_(backend.isa),
        thread_pool_(thread_count),
        arena_(
            backend.arena_pool.acquire(thread_count * backend.workspace_size +
                                       batch_size * (backend.scratch_size + backend.saved_size))) {}
  ~CpuStream() override { backend_.arena_pool.release(std::move(arena_)); }

  Tensor allocate_tensor(Index row_count, Index column_count) override {
    return {allocate_zeros(row_count * column_count), row_count, column_count, column_count};
  }

  void upload(const Tensor& destination, const float* source) override {
    std::copy_n(source, destination.rows * destination.cols, destination.data.get());
  }

  void download(float* destination, const Tensor& source) override {
    std::copy_n(source.data.get(), source.rows * source.cols, destination);
  }

  void run_program(Net net, ProgramKind kind, const Tensor& input, const Tensor& output,
                   int timestep) override {
    if (kind == ProgramKind::forward) last_timesteps_[int(net)] = timestep;
    run_steps(backend_.programs[int(net)][int(kind)], net, input, output);
  }

  bool has_jvp(Net net) const override { return backend_.plan.has_jvp(net); }

  std::shared_ptr<ForwardModel> open_flow_model() override {
    return backend_.solver ? backend_.solver->open_model(kernel_times_) : Stream::open_flow_model();
  }

  void apply(Function function, const Tensor& out, Operand a, Operand b, Operand c) override {
    for_each_row(out, [&](Index i) {
      const float* arrays[] = {get_array(a, i), get_array(b, i), get_array(c, i)};
      const float scalars[] = {get_scalar(a, i), get_scalar(b, i), get_scalar(c, i)};
      isa_.apply_function(function, out.cols, out.row(i), arrays, scalars);
    });
  }

  void axpby(const Tensor& out, Operand a, const Tensor& x, Operand b, const Tensor& y) override {
    for_each_row(out, [&](Index i) {
      isa_.axpby(out.cols, out.row(i), get_scalar(a, i), x.row(i), get_scalar(b, i), y.row(i));
    });
  }

  void gemm_nt(const Tensor& out, const Tensor& x, const Tensor& matrix) override {
    for_each_row(out, [&](Index i) {
      isa_.gemv(matrix.rows, matrix.cols, out.row(i), x.row(i), matrix.data.get());
    });
  }

  void gemm_nn(const Tensor& out, const Tensor& x, const Tensor& matrix) override {
    for_each_row(out, [&](Index i) {
      isa_.gemv_transposed(matrix.rows, matrix.cols, out.row(i), x.row(i), matrix.data.get());
    });
  }

  void dot(const Tensor& out, const Tensor& x, const Tensor& y) override {
    for_each_row(out, [&](Index i) { isa_.gemv(1, x.cols, out.row(i), x.row(i), y.row(i)); });
  }

  void add_sparse_product(const Tensor& out, const Tensor& x, const SparseMatrix& matrix) override {
    const Index row_count = matrix.row_count;
    const float* values = matrix.values.data.get();
    const float* columns = matrix.indices.data.get() + 2 * row_count + 1;
    constexpr Index kPrefetchDistance = 512;  // entries
    const auto get_index = [bits = matrix.indices.data.get()](Index position) {
      return std::bit_cast<std::int32_t>(bits[position]);
    };
    for_each_row(out, [&](Index sample) {
      const float* input = x.row(sample);
      float* const output = out.row(sample);
      for (Index row = 0, entry = get_index(0); row < row_count; ++row) {
        float sum = 0;
        const auto get_term = [&](Index i) {
          return values[i] * input[std::bit_cast<std::int32_t>(columns[i])];
        };
        const Index end = get_index(row + 1);
        for (; entry + 4 <= end; entry += 4) {  // a well has four entries
          __builtin_prefetch(values + entry + kPrefetchDistance);
          __builtin_prefetch(columns + entry + kPrefetchDistance);
          sum +=
              (get_term(entry) + get_term(entry + 1)) + (get_term(entry + 2) + get_term(entry + 3));
        }
        for (; entry < end; ++entry) sum += get_term(entry);
        output[get_index(row_count + 1 + row)] += sum;
      }
    });
  }

  void fill_normal(const Tensor& out, std::uint64_t seed, SampleIndices samples,
                   int draw_index) override {
    for_each_row(out, [&](Index i) {
      for (Index column = 0; column < out.cols; column += 4) {
        float values[4];
        normal4(seed, samples[i], draw_index, std::uint32_t(column / 4), values);
        std::copy_n(values, std::min<Index>(4, out.cols - column), out.row(i) + column);
      }
    });
  }

  void profile(std::vector<KernelTime>& times) override { kernel_times_ = &times; }

 private:
  // Returns the value of `operand` for sample `row`; for a tensor, that is the row's first element.
  static float get_scalar(Operand operand, Index row) {
    return operand.tensor ? *operand.tensor->row(row) : operand.number;
  }

  // Returns row `row` of `operand`, or null if the operand has a single value per sample.
  static const float* get_array(Operand operand, Index row) {
    return operand.tensor && operand.tensor->cols > 1 ? operand.tensor->row(row) : nullptr;
  }

  // Calls body(i) for each row index i of `tensor`, in the kernels' floating-point mode.
  template <class Body>
  static void for_each_row(const Tensor& tensor, const Body& body) {
    const ScopedFloatMode float_mode;
    for (Index i = 0; i < tensor.rows; ++i) body(i);
  }

  // Runs `program`, which belongs to `net`, from each row of `input` to that row of `output`. Each
  // step runs on all samples before the next one starts, so that its weights stay in cache.
  void run_steps(const std::vector<Step>& program, Net net, const Tensor& input,
                 const Tensor& output) {
    const StridedView& timestep_table = backend_.plan[net]->table;
    float* const constants = const_cast<float*>(backend_.plan.constants.data());
    float* const timestep_row = constants + timestep_table.offset +
                                last_timesteps_[int(net)] * timestep_table.dims[0].stride;
    float* const sample_memory =
        arena_.memory.get() + thread_pool_.thread_count() * backend_.workspace_size;
    const ScopedFloatMode float_mode;
    for (const Step& step : program) {
      for (Index i = 0; i < output.rows; ++i) {
        float* const scratch = sample_memory + i * (backend_.scratch_size + backend_.saved_size);
        float* const saved = scratch + backend_.scratch_size + backend_.saved_offsets[int(net)];
        const BasePointers bases{constants,     timestep_row, input.row(i),
                                 output.row(i), saved,        scratch};
        if (kernel_times_) {
          profile_step(step, bases);
        } else {
          run_step(step, bases);
        }
      }
    }
  }

  // Runs `step` on the sample at `bases`, on as many threads as its estimated cost justifies.
  void run_step(const Step& step, const BasePointers& bases) {
    const Index max_useful_threads =
        std::min(step.task_count, Index(step.estimated_cycles / kMinCyclesPerThread));
    const int partition_count =
        int(std::clamp<Index>(max_useful_threads, 1, thread_pool_.thread_count()));
    thread_pool_.parallel_for(partition_count, [&](int partition) {
      float* const workspace = arena_.memory.get() + partition * backend_.workspace_size;
      const Index task_begin = step.task_count * partition / partition_count;
      const Index task_end = step.task_count * (partition + 1) / partition_count;
      isa_.run_step(step, bases, workspace, task_begin, task_end);
    });
  }

  // Calls run_step, and adds the elapsed time to the kernel's entry in `kernel_times_`.
  void profile_step(const Step& step, const BasePointers& bases) {
    const auto start_time = std::chrono::steady_clock::now();
    run_step(step, bases);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_time;
    const auto [entry, is_new] =
        kernel_time_indices_.try_emplace(step.kernel, kernel_times_->size());
    if (is_new) kernel_times_->push_back({step.kernel->name, 0, step.kernel->flops});
    (*kernel_times_)[entry->second].seconds += elapsed.count();
  }

  CpuBackend& backend_;
  const IsaKernels& isa_;
  ThreadPool thread_pool_;
  Arena arena_;
  std::array<int, kNetworkCount> last_timesteps_{};  // of each network's last forward pass
  std::vector<KernelTime>* kernel_times_ = nullptr;  // null unless profiling
  std::map<const Kernel*, size_t> kernel_time_indices_;
};

std::unique_ptr<Stream> CpuBackend::open_stream(BatchSchedule schedule) {
  const int threads_per_stream = std::max(1, thread_count_ / schedule.stream_count);
  return std::make_unique<CpuStream>(*this, schedule.batch, threads_per_stream);
}

}  // namespace

std::vector<std::string> list_supported_isas() {
  std::vector<std::string> names;
  for (const IsaKernels* isa : detect_supported_isas()) names.push_back(isa->name);
  return names;
}

bool supports_bf16([[maybe_unused]] const std::string& isa) {
#if defined(__x86_64__)
  return isa == avx512::kKernels.name && __builtin_cpu_supports("avx512bf16") &&
         __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

std::unique_ptr<Backend> make_backend(const Plan& plan, int threads, const std::string& isa,
                                      Precision precision) {
  return make_backend(plan, threads, isa, precision, nullptr);
}

std::unique_ptr<Backend> make_backend(const Plan& plan, int threads, const std::string& isa,
                                      Precision precision,
                                      std::shared_ptr<const BatchSolver> solver) {
  const bool use_bf16 = precision == Precision::bf16;
  require(precision != Precision::fp16, Cause::input,
          "the cpu backend has no fp16 support: use precision fp32");
  require(
      !use_bf16 || supports_bf16(isa), Cause::input,
      "bf16 on the cpu backend needs a processor with AVX-512 BF16 and VNNI: use precision fp32");
  for (const IsaKernels* kernels : detect_supported_isas()) {
    if (isa == kernels->name)
      return std::make_unique<CpuBackend>(plan, threads, *kernels, use_bf16, std::move(solver));
  }
  throw Error(Cause::input, "this processor cannot run the instruction set '" + isa +
                                "'; expected one of: " + join_strings(list_supported_isas()));
}

}  // namespace ldps::cpu
