// The encoding of a kernel's fused element-wise epilogue, which the GPU interprets.
#pragma once

#include "backends/cuda/frame.h"

namespace ldps::cuda {

// The source or destination of four consecutive values.
enum class OperandKind {
  none,
  accumulator,       // the previous operation's result; initially the main op's
  slot,              // a per-thread value in shared memory
  reduction_first,   // the first result of a fused reduction
  reduction_second,  // its second result
  fp32_vector,       // this and all later kinds are in global memory: an aligned fp32 vector
  bf16_vector,       // an aligned bf16 vector
  fp16_vector,       // an aligned fp16 vector
  broadcast,         // one float, broadcast
  scattered          // any other layout, accessed element by element
};

// A load or a store. Result i is at offset i · stride + Σ (i / divisor) · factor, summed over the
// transfer's index terms.
struct alignas(16) Transfer {
  Address address;
  unsigned stride;
  int first_term, term_count;
  OperandKind kind;
};

struct alignas(16) IndexTerm {
  Divisor divisor;
  unsigned factor;
};

// A Transfer with its base address resolved for one frame, staged in shared memory.
struct alignas(16) ResolvedAccess {
  char* base;
  unsigned sample_stride, stride;
  int first_term, term_count;
  Precision format;
  OperandKind kind;
};

struct alignas(8) OperandRef {
  OperandKind kind;
  int index;  // of a slot or a transfer
};

// An instruction of the latency interpreter, whose arguments are all in slots. add, sub, mul and
// copy are encoded as `fma`, arguments[0] · arguments[1] + sign · arguments[2], so that they need
// no branch.
struct alignas(16) SlotOperation {
  static constexpr int kAccumulator = -1, kIdentity = -2;
  int arguments[3], result_slot;
  Function function;
  float sign;
  OperandRef store;
};

// Items per thread in launches that fill the GPU, which amortise the interpreter's dispatch.
inline constexpr int kThroughputItems = 4;

// The throughput interpreter's items start `stride` results apart. `is_aligned` states that a
// thread's first item lies in the first `stride` results of a block of kThroughputItems · stride.
struct ItemLayout {
  int stride;
  bool is_aligned;
};

// An instruction of the throughput interpreter, which has an accumulator and kRegisterCount
// read-only registers of kThroughputItems items each. The opcode names the register, because GPU
// registers cannot be indexed at run time. Writable registers would be copied at every instruction.
struct alignas(16) MicroOperation {
  static constexpr int kRegisterCount = 3, kIrregularStep = -(1 << 30);

  // Values below kRegisterCount are registers. An `invariant` is equal for all of a thread's items.
  enum Location { slot = kRegisterCount, invariant, transfer, accumulator };
  enum Action {
    move,      // accumulator = x
    add,       // accumulator += sign · x
    mul,       // accumulator *= x
    save,      // x = accumulator
    evaluate,  // accumulator = function(accumulator, arguments...)
  };
  LDPS_SHARED static constexpr int encode(Action action, int location = 0) {
    return int(action) * accumulator + location;
  }

  int opcode;
  int index;  // of a slot, an invariant or a transfer; or the Function
  union {
    float sign;
    int item_step;     // of a transfer: the elements between consecutive items, or kIrregularStep
    int arguments[2];  // a slot's index, or the complement of an invariant's
  };
};

// `operations` starts with the loads of the invariants, and then those of the first registers. If
// the last register has no load, it holds the main op's result.
struct ThroughputCode {
  const MicroOperation* operations;
  int operation_count, invariant_count, preload_count, slot_count, item_stride;
};

struct Epilogue {
  const SlotOperation* slot_code;
  const Transfer* transfers;  // the loads, then the stores
  const IndexTerm* terms;
  int operation_count, transfer_count, load_count, term_count, slot_count;
  int direct_load_count;     // the leading loads, which need no conversion or gather
  int reduction_slot_count;  // 2 if the code reads a reduction's results, else 0
  ThroughputCode throughput;

  // Shared memory of the throughput interpreter, in a block of `thread_count` threads.
  LDPS_SHARED size_t get_throughput_shared_bytes(int thread_count) const {
    return throughput.operation_count * sizeof(MicroOperation) +
           transfer_count * sizeof(ResolvedAccess) + term_count * sizeof(IndexTerm) +
           (throughput.invariant_count + reduction_slot_count +
            throughput.slot_count * kThroughputItems) *
               thread_count * 16;
  }

  // Shared memory of the latency interpreter. The slots of intermediate values are followed by one
  // per transfer, and by the reduction's results.
  LDPS_SHARED size_t get_latency_shared_bytes() const {
    return operation_count * sizeof(SlotOperation) + transfer_count * sizeof(ResolvedAccess) +
           term_count * sizeof(IndexTerm) +
           (slot_count + transfer_count + reduction_slot_count) * kThreadsPerBlock * 16;
  }
};

}  // namespace ldps::cuda
