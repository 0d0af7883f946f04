// Every CUDA kernel, and the choice of a grid for each.
#include <algorithm>

#include "backends/cuda/kernels/gemm_throughput.h"
#include "backends/cuda/kernels/reduce.h"
#include "backends/cuda/kernels/sparse.h"
#include "backends/cuda/kernels/vector_products.h"
#include "backends/cuda/kernels/vectors.h"
#include "core/error.h"

namespace ldps::cuda {
namespace {

// With few tiles, k is split among blocks until a block has about kChunksPerPart chunks.
constexpr int kChunksPerPart = 4 * kWarpsPerBlock, kMaxParts = 16;
constexpr int kMaxStagedTaps = 512;
constexpr size_t kReservedSharedBytes = 1 << 10;      // CUDA adds this to each block
constexpr size_t kMaxEpilogueSharedBytes = 48 << 10;  // lets two blocks share a multiprocessor
// GEMMs read through the L1 cache, which is carved from the same storage as shared memory. One
// carve-out for all kernels also lets consecutive kernels overlap.
constexpr int kSharedCarveoutPercent = 57;

// The following thresholds are per multiprocessor.
// The tiles that `gemm_throughput` needs for its wide and medium tiles; and for any tile, with a
// short sum over k and with a long one, which the latency variant can divide among warps.
constexpr Index kMinWideTiles = 7, kMinMediumTiles = 5, kMinShortSumTiles = 3, kMinLongSumTiles = 5;
constexpr Index kMaxTeamWarps = kWarpsPerBlock;  // of the latency variant of `gemm`
constexpr Index kMaxLatencyMapBlocks = 4;
constexpr Index kMaxSplitReduceBlocks = 2;  // each part costs a fence and an atomic

// A sum of at most kMaxShortSumChunks chunks is short. In 16 bits, the wide tile needs at least
// kMinWideChunks, since it leaves fewer warps for the epilogue.
constexpr int kMaxShortSumChunks = 2, kMinWideChunks = 4;
constexpr int kMaxLatencyReduceItems = 1;  // per thread

using BlockInterpreter = ThroughputInterpreter<kThreadsPerBlock>;

struct GemmKernel {
  void (*function)(GemmStep, GemmGrid, Epilogue, Frame);
  int rows, columns;
  size_t shared_bytes;
  int blocks_per_multiprocessor = 0;  // of `gemm_throughput`
};

template <Precision kPrecision, int kColumns>
GemmKernel make_throughput_gemm_kernel() {
  using TileType = Tile<kPrecision, kStagedSide, kColumns>;
  return {gemm_throughput<TileType>, kStagedSide, kColumns, kThroughputWarps * sizeof(StagedTile),
          kGemmBlocksPerMultiprocessor<TileType>};
}

template <Precision kPrecision, int kRows, int kColumns>
GemmKernel make_latency_gemm_kernel() {
  using TileType = Tile<kPrecision, kRows, kColumns>;
  return {gemm<TileType>, kRows, kColumns, kWarpsPerBlock * sizeof(WarpMemory<TileType>)};
}

// `wide`, `medium` and `narrow` serve launches that fill the GPU; the others serve smaller ones.
struct GemmKernels {
  GemmKernel wide, medium, narrow, split_k, small;
};

template <Precision kPrecision>
GemmKernels make_gemm_kernels() {
  constexpr int kColumns = kPrecision == Precision::fp32 ? 16 : 32;  // 3×TF32 needs more registers
  return {make_throughput_gemm_kernel<kPrecision, 2 * kColumns>(),
          make_throughput_gemm_kernel<kPrecision, kColumns>(),
          make_throughput_gemm_kernel<kPrecision, 16>(),
          make_latency_gemm_kernel<kPrecision, 32, kColumns>(),
          make_latency_gemm_kernel<kPrecision, 16, 16>()};
}

const GemmKernels& get_gemm_kernels(Precision precision) {
  static const GemmKernels variants[] = {make_gemm_kernels<Precision::fp32>(),
                                         make_gemm_kernels<Precision::bf16>(),
                                         make_gemm_kernels<Precision::fp16>()};
  return variants[int(precision)];
}

struct KernelLauncher {
  template <class... Parameters>
  void emit_kernel(void (*kernel)(Parameters...), Index grid_x, Index grid_y, size_t shared_bytes,
                   std::type_identity_t<Parameters>... arguments) const {
    void* addresses[] = {&arguments...};
    cudaKernelNodeParams node{};
    node.func = reinterpret_cast<void*>(kernel);
    node.kernelParams = addresses;
    node.gridDim = dim3(unsigned(grid_x), unsigned(grid_y));
    node.blockDim = dim3(threads);
    node.sharedMemBytes = unsigned(shared_bytes);
    emit(node);
  }

  const LaunchSink& emit;
  unsigned threads;
};

Index count_reduce_blocks(const ReduceStep& reduction, int samples) {
  return ceil_divide(Index(samples) * reduction.outer * reduction.runs, reduction.group_threads);
}

// Visits Step::main_op to select the kernel variant and the grid.
struct StepLauncher : KernelLauncher {
  template <class Kernel, class... Arguments>
  void emit_latency_variant(Kernel kernel, Index grid_x, Index grid_y, size_t kernel_shared_bytes,
                            const Arguments&... arguments) const {
    emit_step(kernel, grid_x, grid_y, threads,
              step.epilogue.get_latency_shared_bytes() + kernel_shared_bytes, arguments...);
  }

  template <class Kernel, class... Arguments>
  void emit_throughput_variant(Kernel kernel, Index grid_x, Index grid_y, unsigned thread_count,
                               size_t kernel_shared_bytes, const Arguments&... arguments) const {
    emit_step(kernel, grid_x, grid_y, thread_count,
              step.epilogue.get_throughput_shared_bytes(thread_count) + kernel_shared_bytes,
              arguments...);
  }

  // Emits a kernel that iterates over `block_count` blocks of work, with only as many blocks as are
  // resident at once. Its registers allow `max_resident_blocks` per multiprocessor.
  template <class Kernel, class... Arguments>
  void emit_persistent_variant(Kernel kernel, Index block_count, int max_resident_blocks,
                               size_t kernel_shared_bytes, const Arguments&... arguments) const {
    const size_t block_bytes = step.epilogue.get_throughput_shared_bytes(kThroughputThreads) +
                               kernel_shared_bytes + kReservedSharedBytes;
    const Index resident_blocks =
        std::clamp<Index>(device.max_shared_bytes * kSharedCarveoutPercent / 100 / block_bytes, 1,
                          max_resident_blocks);
    emit_throughput_variant(kernel,
                            std::min(block_count, resident_blocks * device.multiprocessor_count), 1,
                            kThroughputThreads, kernel_shared_bytes, arguments...);
  }

  template <class Kernel, class... Arguments>
  void emit_step(Kernel kernel, Index grid_x, Index grid_y, unsigned thread_count,
                 size_t shared_bytes, const Arguments&... arguments) const {
    if (shared_bytes > device.max_shared_bytes) {
      throw Error(Cause::device, "the kernel '" + step.name.substr(0, 60) +
                                     "' needs more shared memory than the " + device.name +
                                     " has: " + std::to_string(shared_bytes) +
                                     " bytes, with a limit of " +
                                     std::to_string(device.max_shared_bytes));
    }
    KernelLauncher{emit, thread_count}.emit_kernel(kernel, grid_x, grid_y, shared_bytes,
                                                   arguments..., step.epilogue, frame);
  }

  // The throughput variant also serves a small launch whose latency variant needs too much shared
  // memory.
  bool should_use_throughput_variant(bool fills_device) const {
    if (!step.epilogue.operation_count) return false;
    const size_t latency_bytes = step.epilogue.get_latency_shared_bytes();
    return fills_device ||
           (latency_bytes > kMaxEpilogueSharedBytes &&
            step.epilogue.get_throughput_shared_bytes(kThreadsPerBlock) < latency_bytes);
  }

  void operator()(const ElementwiseStep& params) const {
    const Index blocks = ceil_divide(params.size, 4 * kThreadsPerBlock);
    if (!should_use_throughput_variant(blocks > 1 &&
                                       blocks * frame.samples >
                                           kMaxLatencyMapBlocks * device.multiprocessor_count))
      return emit_latency_variant(map, blocks, frame.samples, 0, params);
    const Index item_stride = step.epilogue.throughput.item_stride;
    const MapGrid grid{ceil_divide(params.size, kThroughputItems * item_stride) * item_stride / 4,
                       item_stride / 4};
    const Index block_count =
        ceil_divide(Index(grid.threads_per_sample.size) * frame.samples, kThroughputThreads);
    emit_persistent_variant(map_throughput, block_count, kMapBlocksPerMultiprocessor, 0, params,
                            grid);
  }

  void operator()(const SparseStep& params) const {
    const Index blocks = ceil_divide(params.size, params.width * kThreadsPerBlock);
    if (!should_use_throughput_variant(false))
      return emit_latency_variant(sparse<LatencyInterpreter>, blocks, frame.samples, 0, params);
    emit_throughput_variant(sparse<BlockInterpreter>, blocks, frame.samples, threads, 0, params);
  }

  void operator()(ReduceStep reduction) const {
    const Index blocks = count_reduce_blocks(reduction, frame.samples),
                shared_bytes = kThreadsPerBlock * sizeof(Sums);
    if (!step.epilogue.operation_count) {
      reduction.parts = int(std::clamp<Index>(
          kMaxSplitReduceBlocks * device.multiprocessor_count / blocks, 1, reduction.parts));
      return emit_latency_variant(reduce<LatencyInterpreter>, blocks, reduction.parts, shared_bytes,
                                  reduction);
    }
    const Index replica_count =
        std::clamp<Index>(device.multiprocessor_count / blocks, 1, reduction.steps);
    if (!should_use_throughput_variant(reduction.steps > kMaxLatencyReduceItems * replica_count))
      return emit_latency_variant(reduce<LatencyInterpreter>, blocks, replica_count, shared_bytes,
                                  reduction);
    emit_throughput_variant(reduce<BlockInterpreter>, blocks,
                            std::min(replica_count, ceil_divide(reduction.steps, kThroughputItems)),
                            threads, shared_bytes, reduction);
  }

  // Returns the taps of `chunk_count` chunks if they fit in shared memory, otherwise 0.
  static int count_staged_taps(const GemmStep& params, Index chunk_count) {
    const Index taps = chunk_count * get_chunk_depth(params.precision) / params.a.span;
    return taps > kMaxStagedTaps ? 0 : int(taps);
  }

  // Emits `gemm_throughput` with the widest tile that fills the GPU. Returns false, and emits
  // nothing, if the latency kernel is preferable.
  bool emit_throughput_gemm(const GemmStep& params, Index rows, Index groups) const {
    const Index row_tiles = groups * ceil_divide(rows, kStagedSide);
    const auto count_tiles = [&](const GemmKernel& kernel) {
      return row_tiles * ceil_divide(params.columns, kernel.columns);
    };
    const auto has_tiles = [&](const GemmKernel& kernel, Index min_tiles) {
      return count_tiles(kernel) >= min_tiles * device.multiprocessor_count;
    };
    const GemmKernels& variants = get_gemm_kernels(params.precision);
    const GemmKernel* kernel = &variants.narrow;
    if (params.packed && params.columns > kernel->columns &&
        has_tiles(variants.medium, kMinMediumTiles))
      kernel = &variants.medium;
    const bool fills_last_wide_tile =
        (params.columns - 1) % variants.wide.columns >= variants.medium.columns;
    if (params.packed && fills_last_wide_tile && has_tiles(variants.wide, kMinWideTiles) &&
        (params.precision == Precision::fp32 || params.chunks >= kMinWideChunks)) {
      kernel = &variants.wide;
    }
    const Index min_tiles =
        params.chunks <= kMaxShortSumChunks ? kMinShortSumTiles : kMinLongSumTiles;
    if (!should_use_throughput_variant(rows > 16 && has_tiles(*kernel, min_tiles))) return false;
    const Index column_tiles = ceil_divide(params.columns, kernel->columns);
    const GemmGrid grid{ceil_divide(rows, kStagedSide),
                        column_tiles,
                        params.groups,
                        int(row_tiles),
                        0,
                        params.chunks,
                        count_staged_taps(params, params.chunks)};
    emit_persistent_variant(
        kernel->function, ceil_divide(row_tiles, kThroughputWarps) * column_tiles,
        kernel->blocks_per_multiprocessor,
        kernel->shared_bytes + grid.staged_taps * sizeof(TapOffset), params, grid);
    return true;
  }

  // Selects the largest tile, and the fewest warps per tile, that still fill the GPU.
  void operator()(const GemmStep& params) const {
    const Index rows = Index(params.rows.size) * (params.packed ? frame.samples : 1);
    const Index groups = Index(params.groups) * (params.packed ? 1 : frame.samples);
    if (emit_throughput_gemm(params, rows, groups)) return;
    const auto count_tiles = [&](const GemmKernel& kernel) {
      return groups * ceil_divide(rows, kernel.rows) * ceil_divide(params.columns, kernel.columns);
    };
    const GemmKernels& variants = get_gemm_kernels(params.precision);
    // The warp count at one block per multiprocessor.
    const Index device_warps = kWarpsPerBlock * device.multiprocessor_count;
    const Index max_team_warps =
        std::min<Index>(kWarpsPerBlock, std::bit_ceil(unsigned(params.chunks)));
    const GemmKernel* kernel =
        rows > 16 && params.packed && params.columns > 16 &&
                8 * count_tiles(variants.split_k) * max_team_warps >= 5 * device_warps
            ? &variants.split_k
            : &variants.small;
    // Warps without a chunk still shorten the epilogue, until each thread has one item.
    const Index epilogue_warps = kernel->rows * kernel->columns / params.width / kWarpSize;
    const Index useful_team_warps =
        std::clamp<Index>(epilogue_warps, max_team_warps, kWarpsPerBlock);
    int log2_team_warps = 0;
    while (2 << log2_team_warps <= useful_team_warps &&
           count_tiles(*kernel) << (log2_team_warps + 1) <=
               kMaxTeamWarps * device.multiprocessor_count)
      ++log2_team_warps;
    const Index blocks = ceil_divide(count_tiles(*kernel) << log2_team_warps, kWarpsPerBlock);
    Index parts = 1;
    if (1 << log2_team_warps == kWarpsPerBlock && params.chunks > 2 * kChunksPerPart) {
      parts = std::min(device.multiprocessor_count / blocks,
                       ceil_divide(params.chunks, kChunksPerPart / 2));
      parts = std::clamp<Index>(parts, 1, kMaxParts);
    }
    const Index chunks_per_part = ceil_divide(params.chunks, parts);
    const int taps = count_staged_taps(params, chunks_per_part);
    const GemmGrid grid{ceil_divide(rows, kernel->rows),
                        ceil_divide(params.columns, kernel->columns),
                        params.groups,
                        int(count_tiles(*kernel)),
                        log2_team_warps,
                        int(chunks_per_part),
                        taps};
    emit_latency_variant(kernel->function, blocks, ceil_divide(params.chunks, chunks_per_part),
                         kernel->shared_bytes + taps * sizeof(TapOffset), params, grid);
  }

  const Step& step;
  const Frame& frame;
  const Device& device;
};

}  // namespace

void configure_kernels(Device& device) {
  const auto configure = [&](auto*... kernels) {
    const auto set_attribute = [&](cudaFuncAttribute attribute, int value) {
      (LDPS_CHECK(cudaFuncSetAttribute, kernels, attribute, value), ...);
    };
    set_attribute(cudaFuncAttributeMaxDynamicSharedMemorySize, int(device.max_shared_bytes));
    set_attribute(cudaFuncAttributePreferredSharedMemoryCarveout, kSharedCarveoutPercent);
  };
  configure(map, map_throughput, sparse<LatencyInterpreter>, sparse<BlockInterpreter>,
            reduce<LatencyInterpreter>, reduce<BlockInterpreter>, execute_vector_operations,
            multiply_vectors);
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp16}) {
    const GemmKernels& variants = get_gemm_kernels(precision);
    configure(variants.wide.function, variants.medium.function, variants.narrow.function,
              variants.split_k.function, variants.small.function);
  }
  // Depends on the compiled PTX version, not the GPU: a new GPU may run code built for an older
  // one.
  cudaFuncAttributes attributes;
  LDPS_CHECK(cudaFuncGetAttributes, &attributes, execute_vector_operations);
  int driver_version;
  LDPS_CHECK(cudaDriverGetVersion, &driver_version);
  device.supports_dependent_launch = attributes.ptxVersion >= 90 && driver_version >= 12030;
}

// The returned size is sufficient for any batch size up to `samples`.
WorkspaceSize get_workspace_size(const Step& step, int samples, const Device& device) {
  if (std::holds_alternative<GemmStep>(step.main_op)) {
    return {device.multiprocessor_count * 4 * kThreadsPerBlock, device.multiprocessor_count};
  }
  const auto* reduction = std::get_if<ReduceStep>(&step.main_op);
  if (!reduction || reduction->parts == 1) return {};
  const Index blocks = count_reduce_blocks(*reduction, samples);
  return {blocks * reduction->group_threads * reduction->parts * 2, blocks};
}

void emit_launch(const Step& step, const Frame& frame, const Device& device,
                 const LaunchSink& emit) {
  std::visit(StepLauncher{{emit, kThreadsPerBlock}, step, frame, device}, step.main_op);
}

void emit_launch(const VectorCommandBuffer* script, int run, int rows, int product_columns,
                 const LaunchSink& emit) {
  if (product_columns) {
    return KernelLauncher{emit, kThreadsPerBlock}.emit_kernel(
        multiply_vectors, ceil_divide(product_columns, kProductTileSize),
        ceil_divide(rows, kProductTileSize), sizeof(ProductMemory), script, run);
  }
  KernelLauncher{emit, kVectorThreads}.emit_kernel(execute_vector_operations, rows, 1,
                                                   sizeof(VectorMemory), script, run);
}

}  // namespace ldps::cuda
