// A block's threads as fibers on one CPU thread. Each warp runs as far as it can before the next
// starts, and the order reverses from launch to launch, so a missing barrier changes the result.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// Runs `kernel` on every thread of `grid`, one block at a time.
void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel);

// The following are called from kernels. Misuse, such as a barrier that some threads miss, aborts.
char* get_shared_memory();                              // initialised to NaNs
bool wait_at_barrier(bool predicate, int source_line);  // returns the OR over the block
float shuffle_xor(float x, int bit);                    // all lanes of the warp must call it
void start_copy(void* destination, const void* source, int bytes);
void finish_copies();
std::uint16_t narrow_to_16_bits(float x, bool is_fp16);
float widen_fp16(std::uint16_t bits);
void multiply_add(float* c, const std::uint32_t* a, const std::uint32_t* b, bool is_tf32,
                  bool is_fp16);
void wait_for_earlier_kernels();  // every thread must call it

}  // namespace emulator
