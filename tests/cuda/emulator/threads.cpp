#include "threads.h"

#include <ucontext.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr int kWarpSize = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

using Context = void* [5];

// One lane's arguments to a warp-wide instruction.
struct Operands {
  void* result;
  const void *a, *b;
};
using WarpInstruction = void (*)(const Operands* lanes);

struct Copy {
  void* destination;
  char data[16];
  int bytes;
};

struct Thread {
  Context context;
  bool is_started = false, has_waited = false;
  WarpInstruction instruction;  // the warp instruction at which the thread is suspended, or null
  int barrier_line;  // otherwise the source line of its barrier, or 0 once it has returned
  std::vector<Copy> copies;
};

Thread threads[kMaxThreads];
Operands operands[kWarpSize];
Context scheduler;
const std::function<void()>* kernel_body;
char* shared_buffer;
bool pending_barrier_result, barrier_result, is_order_reversed;

void require_valid(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "emulator: %s, in block (%u, %u)\n", message, blockIdx.x, blockIdx.y);
  std::abort();
}

// Uses longjmp, since swapcontext would make a system call each time.
[[gnu::noinline]] void switch_context(Context context) { __builtin_longjmp(context, 1); }

[[gnu::noinline]] void yield_to_scheduler(WarpInstruction instruction, int barrier_line) {
  Thread& thread = threads[threadIdx.x];
  thread.instruction = instruction;
  thread.barrier_line = barrier_line;
  if (!__builtin_setjmp(thread.context)) switch_context(scheduler);
}

void run_thread() {
  for (;;) {
    (*kernel_body)();
    require_valid(std::exchange(threads[threadIdx.x].has_waited, false),
                  "a thread did not call wait_for_earlier_kernels");
    require_valid(threads[threadIdx.x].copies.empty(),
                  "a thread returned with asynchronous copies pending");
    yield_to_scheduler(nullptr, 0);
  }
}

[[gnu::noinline]] void start_thread(Thread& thread) {
  static ucontext_t context;
  thread.is_started = true;
  getcontext(&context);
  // Varying the size maps the stack tops to different cache sets.
  const size_t bytes = kStackBytes + threadIdx.x % 64 * 576;
  context.uc_stack = {.ss_sp = std::malloc(bytes), .ss_flags = 0, .ss_size = bytes};
  makecontext(&context, run_thread, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume_thread(unsigned thread_index) {
  Thread& thread = threads[threadIdx.x = thread_index];
  if (!__builtin_setjmp(scheduler))
    thread.is_started ? switch_context(thread.context) : start_thread(thread);
}

unsigned get_scheduled_index(unsigned position, unsigned count) {
  return is_order_reversed ? count - 1 - position : position;
}

void run_warp(unsigned first_thread) {
  for (;;) {
    for (int lane = 0; lane < kWarpSize; ++lane)
      resume_thread(first_thread + get_scheduled_index(lane, kWarpSize));
    const WarpInstruction instruction = threads[first_thread].instruction;
    for (int lane = 1; lane < kWarpSize; ++lane) {
      require_valid(threads[first_thread + lane].instruction == instruction,
                    "a warp diverged at an instruction");
    }
    if (!instruction) return;
    instruction(operands);
  }
}

void run_block() {
  const unsigned warps = blockDim.x / kWarpSize;
  do {
    barrier_result = pending_barrier_result;
    pending_barrier_result = false;
    for (unsigned warp = 0; warp < warps; ++warp)
      run_warp(get_scheduled_index(warp, warps) * kWarpSize);
    for (unsigned i = 1; i < blockDim.x; ++i) {
      require_valid(threads[i].barrier_line == threads[0].barrier_line,
                    "some threads missed a barrier");
    }
  } while (threads[0].barrier_line);
}

void run_warp_instruction(WarpInstruction instruction, Operands lane_operands) {
  operands[threadIdx.x % kWarpSize] = lane_operands;
  yield_to_scheduler(instruction, 0);
}

template <class T>
const T& read_as(const void* array, int index = 0) {
  return static_cast<const T*>(array)[index];
}

// Returns element `index` of a fragment. A register holds two elements, the low half first.
template <bool kIsFp16>
float read_16_bit_element(const void* registers, int index) {
  const auto bits = std::uint16_t(read_as<std::uint32_t>(registers, index / 2) >> (index % 2 * 16));
  return kIsFp16 ? float(std::bit_cast<_Float16>(bits))
                 : std::bit_cast<float>(unsigned(bits) << 16);
}

float read_tf32_element(const void* registers, int index) {
  return std::bit_cast<float>(read_as<std::uint32_t>(registers, index) & 0xFFFFE000);
}

// The PTX ISA's "Matrix Fragments for mma.m16n8k16 with floating point type", with two numbers in a
// register, and "for mma.m16n8k8" with .tf32, which has one.
template <auto read_element, int kElementsPerRegister>
void execute_mma(const Operands* lanes) {
  constexpr int kDepth = 8 * kElementsPerRegister;
  float a[16][kDepth], b[kDepth][8], product[16][8] = {};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int group = lane >> 2, first = lane % 4 * kElementsPerRegister;
    for (int i = 0; i < 4 * kElementsPerRegister; ++i) {
      const int word = i / kElementsPerRegister;
      a[group + word % 2 * 8][first + i % kElementsPerRegister + word / 2 * kDepth / 2] =
          read_element(lanes[lane].a, i);
      if (word < 2)
        b[first + i % kElementsPerRegister + word * kDepth / 2][group] =
            read_element(lanes[lane].b, i);
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      static_cast<float*>(lanes[lane].result)[i] +=
          product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
    }
  }
}

void exchange_lanes(const Operands* lanes) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int partner = lane ^ read_as<int>(lanes[lane].b);
    require_valid(partner < kWarpSize, "shuffle_xor: `bit` selects a lane outside the warp");
    *static_cast<float*>(lanes[lane].result) = read_as<float>(lanes[partner].a);
  }
}

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel) {
  require_valid(block.x % kWarpSize == 0 && block.y * block.z * grid.z == 1,
                "expected block.x to be a multiple of 32, and block.y = block.z = grid.z = 1");
  gridDim = grid;
  blockDim = block;
  kernel_body = &kernel;
  is_order_reversed = !is_order_reversed;
  shared_buffer = static_cast<char*>(std::malloc(shared_bytes));
  for (unsigned i = 0, blocks = grid.x * grid.y; i < blocks; ++i) {
    blockIdx = {get_scheduled_index(i, blocks) % grid.x, get_scheduled_index(i, blocks) / grid.x,
                0};
    std::memset(shared_buffer, 0xFF, shared_bytes);
    run_block();
  }
  std::free(shared_buffer);
}

char* get_shared_memory() { return shared_buffer; }

bool wait_at_barrier(bool predicate, int source_line) {
  pending_barrier_result |= predicate;
  yield_to_scheduler(nullptr, source_line);
  return barrier_result;
}

float shuffle_xor(float x, int bit) {
  float result;
  run_warp_instruction(exchange_lanes, {&result, &x, &bit});
  return result;
}

void start_copy(void* destination, const void* source, int bytes) {
  Copy& copy = threads[threadIdx.x].copies.emplace_back(Copy{destination, {}, bytes});
  std::memcpy(copy.data, source, bytes);
}

void finish_copies() {
  std::vector<Copy>& copies = threads[threadIdx.x].copies;
  for (const auto& [destination, data, bytes] : copies) std::memcpy(destination, data, bytes);
  copies.clear();
}

std::uint16_t narrow_to_16_bits(float x, bool is_fp16) {
  if (x != x) return 0x7FFF;
  if (is_fp16) return std::bit_cast<std::uint16_t>(_Float16(x));
  const auto bits = std::bit_cast<std::uint32_t>(x), high_bits = bits >> 16,
             low_bits = bits & 0xFFFF;
  return std::uint16_t(high_bits + (low_bits > 0x8000 || (low_bits == 0x8000 && high_bits % 2)));
}

float widen_fp16(std::uint16_t bits) { return float(std::bit_cast<_Float16>(bits)); }

void multiply_add(float* c, const std::uint32_t* a, const std::uint32_t* b, bool is_tf32,
                  bool is_fp16) {
  run_warp_instruction(is_tf32   ? execute_mma<read_tf32_element, 1>
                       : is_fp16 ? execute_mma<read_16_bit_element<true>, 2>
                                 : execute_mma<read_16_bit_element<false>, 2>,
                       {c, a, b});
}

void wait_for_earlier_kernels() { threads[threadIdx.x].has_waited = true; }

}  // namespace emulator
