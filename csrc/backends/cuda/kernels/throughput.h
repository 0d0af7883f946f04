// The throughput interpreter, for launches that fill the GPU. A thread runs the epilogue on several
// items at a constant stride, so it computes one address per operand. It issues the loads together
// before the first instruction, and keeps their values in registers.
#pragma once

#include "backends/cuda/kernels/elementwise.h"

namespace ldps::cuda {

// Small blocks drift apart, so that one block's loads overlap another's arithmetic.
inline constexpr int kThroughputThreads = 128;

// Item i is `width` results from index first + i · item_stride of one sample, clipped to `end`.
struct StridedItems {
  int sample, first, width, end;
};

template <int kThreads>
class ThroughputInterpreter : public StagedEpilogue<MicroOperation> {
  using Op = MicroOperation;
  static constexpr int kItems = kThroughputItems;

 public:
  static constexpr bool kIsThroughput = true;
  using Values = Float4[kItems];

  LDPS_INLINE ThroughputInterpreter(const Epilogue& epilogue, const Frame& frame)
      : StagedEpilogue(epilogue, epilogue.throughput.operations,
                       epilogue.throughput.operation_count, frame) {}

  LDPS_INLINE char* get_unused_shared_memory() const {
    return get_shared_memory() + epilogue_.get_throughput_shared_bytes(kThreads);
  }

  // Runs the epilogue. `a` holds the main op's results on entry. The first item must not be empty.
  LDPS_INLINE void operator()(const StridedItems& items, Values& a, Sums reduced = {}) const {
    const ThroughputCode& code = epilogue_.throughput;
    Registers registers;
    load_operands(registers, a, items, reduced);
    const Op* next = code_ + code.invariant_count + code.preload_count;
    Op op = *next;
    do {
      const Op current = op;
      op = *++next;  // past the end after the last operation, and unused
      switch (current.opcode) {
#define LDPS_CASE(action, location)                       \
  case Op::encode(Op::action, location):                  \
    execute<Op::action, location>(current, a, registers); \
    break;
#define LDPS_CASES(action) \
  LDPS_CASE(action, 0)     \
  LDPS_CASE(action, 1)     \
  LDPS_CASE(action, 2) LDPS_CASE(action, Op::slot) LDPS_CASE(action, Op::invariant)
        LDPS_CASES(move)
        LDPS_CASES(add)
        LDPS_CASES(mul)
        LDPS_CASE(save, Op::slot)
#undef LDPS_CASES
#undef LDPS_CASE
        case Op::encode(Op::save, Op::transfer):
          store_items(a, current, items);
          break;
        case Op::encode(Op::move, Op::transfer):
          load_items(a, current, items);
          break;
        case Op::encode(Op::evaluate):
          evaluate_function(Function(current.index), a, get_argument(current.arguments[0]),
                            get_argument(current.arguments[1]));
          break;
        default:
          __builtin_unreachable();
      }
    } while (next != code_ + code.operation_count);
  }

 private:
  using Registers = Values[Op::kRegisterCount];

  // The items of a slot or an invariant.
  struct SharedArgument {
    const Float4* first;
    int pitch;

    LDPS_INLINE Float4 operator[](int item) const { return first[item * pitch]; }
  };

  // Decodes an entry of MicroOperation::arguments.
  LDPS_INLINE SharedArgument get_argument(int index) const {
    if (index < 0) return {&get_invariant(~index), 0};
    return {&get_item_slot(index, 0), kThreads};
  }

  LDPS_INLINE bool has_item(const StridedItems& items, int i) const {
    return i == 0 || i * epilogue_.throughput.item_stride < items.end - items.first;
  }

  LDPS_INLINE ResultRange get_item(const StridedItems& items, int i) const {
    if (!has_item(items, i)) return {};
    const int first = items.first + i * epilogue_.throughput.item_stride;
    return {items.sample, first, min_int(items.width, items.end - first)};
  }

  LDPS_INLINE char* compute_address(const ResolvedAccess& access, int element_bytes,
                                    const ResultRange& item) const {
    char* address[1];
    compute_addresses(address, access, terms_, element_bytes, {item});
    return *address;
  }

  // An absent item has the address of another, so it can be loaded without a branch.
  LDPS_INLINE void compute_regular_addresses(char* (&address)[kItems], char* first_address,
                                             Index step_bytes, const StridedItems& items) const {
    address[0] = first_address;
    LDPS_UNROLL for (int i = 1; i < kItems; ++i) address[i] =
        address[i - 1] + (has_item(items, i) ? step_bytes : 0);
  }

  LDPS_INLINE void compute_item_addresses(char* (&address)[kItems], const Op& op, int element_bytes,
                                          const StridedItems& items) const {
    if (op.item_step != Op::kIrregularStep) {
      return compute_regular_addresses(
          address, compute_address(accesses_[op.index], element_bytes, get_item(items, 0)),
          Index(op.item_step) * element_bytes, items);
    }
    ResultRange ranges[kItems];
    LDPS_UNROLL for (int i = 0; i < kItems; ++i) ranges[i] = get_item(items, i);
    compute_addresses(address, accesses_[op.index], terms_, element_bytes, ranges);
  }

  // Loads the invariants into shared memory, and the first operands into `registers`. Every format
  // is loaded as the enclosing 16 bytes, since a branch on it would wait for the load.
  LDPS_INLINE void load_operands(Registers& registers, const Values& main_result,
                                 const StridedItems& items, Sums reduced) const {
    const ThroughputCode& code = epilogue_.throughput;
    const Op* const preloads = code_ + code.invariant_count;
    bool is_upper_half[Op::kRegisterCount] = {};
    LDPS_UNROLL for (int r = 0; r < Op::kRegisterCount; ++r) {
      if (r >= code.preload_count) {
        LDPS_UNROLL for (int i = 0; i < kItems; ++i) registers[r][i] =
            r == Op::kRegisterCount - 1 ? main_result[i] : Float4{};
        continue;
      }
      const Op op = preloads[r];
      const int element_bytes = get_operand_element_bytes(accesses_[op.index].kind);
      char* const first_address =
          compute_address(accesses_[op.index], element_bytes, get_item(items, 0));
      const unsigned misalignment = std::uintptr_t(first_address) & 8;
      is_upper_half[r] = misalignment;
      char* address[kItems];
      compute_regular_addresses(address, first_address - misalignment,
                                Index(op.item_step) * element_bytes, items);
      LDPS_UNROLL for (int i = 0; i < kItems; ++i) registers[r][i] =
          load<Float4>(assume_global(address[i]));
    }
    _Pragma("unroll 1") for (int i = 0; i < code.invariant_count; ++i) {
      const ResolvedAccess access = accesses_[code_[i].index];
      const char* const address = compute_address(access, 4, get_item(items, 0));
      if (access.kind == OperandKind::fp32_vector) {
        copy_async<16>(&get_invariant(i), address);
      } else {
        LDPS_UNROLL for (int j = 0; j < 4; ++j)
            copy_async<4>(get_invariant(i).data + j, address + Index(int(access.stride)) * 4 * j);
      }
    }
    if (epilogue_.reduction_slot_count) {
      get_invariant(code.invariant_count) = broadcast_float4(reduced.first);
      get_invariant(code.invariant_count + 1) = broadcast_float4(reduced.second);
    }
    LDPS_UNROLL for (int r = 0; r < Op::kRegisterCount; ++r) {
      if (r >= code.preload_count) break;
      const Precision format = accesses_[preloads[r].index].format;
      if (format == Precision::fp32) continue;
      widen_items(registers[r], format == Precision::fp16, [&](int i) {
        const Word4 x = as<Word4>(registers[r][i]);
        return is_upper_half[r] ? uint2{x.data[2], x.data[3]} : uint2{x.data[0], x.data[1]};
      });
    }
    wait_for_copies();
  }

  LDPS_INLINE void load_items(Values& x, const Op& op, const StridedItems& items) const {
    const ResolvedAccess* const access = accesses_ + op.index;
    const OperandKind kind = access->kind;
    if (kind == OperandKind::scattered) {
      LDPS_UNROLL for (int i = 0; i < kItems; ++i) x[i] =
          transfer_scalars(access, terms_, get_item(items, i), {}, false);
      return;
    }
    char* address[kItems];
    compute_item_addresses(address, op, get_operand_element_bytes(kind), items);
    if (kind == OperandKind::broadcast) {
      LDPS_UNROLL for (int i = 0; i < kItems; ++i) x[i] = broadcast_float4(load<float>(address[i]));
    } else if (kind == OperandKind::fp32_vector) {
      LDPS_UNROLL for (int i = 0; i < kItems; ++i) x[i] = load<Float4>(address[i]);
    } else {
      widen_items(x, kind == OperandKind::fp16_vector,
                  [&](int i) { return load<uint2>(address[i]); });
    }
  }

  LDPS_INLINE void store_items(const Values& x, const Op& op, const StridedItems& items) const {
    const ResolvedAccess* const access = accesses_ + op.index;
    const OperandKind kind = access->kind;
    if (kind == OperandKind::scattered) {
      LDPS_UNROLL for (int i = 0; i < kItems; ++i)
          transfer_scalars(access, terms_, get_item(items, i), x[i], true);
      return;
    }
    char* address[kItems];
    compute_item_addresses(address, op, get_operand_element_bytes(kind), items);
    const auto store_as = [&](OperandKind constant_kind) {
      LDPS_UNROLL for (int i = 0; i < kItems; ++i) {
        if (has_item(items, i)) store_vector(assume_global(address[i]), constant_kind, x[i]);
      }
    };
    kind == OperandKind::fp32_vector   ? store_as(OperandKind::fp32_vector)
    : kind == OperandKind::fp16_vector ? store_as(OperandKind::fp16_vector)
                                       : store_as(OperandKind::bf16_vector);
  }

  LDPS_INLINE Float4& get_item_slot(int index, int item) const {
    return get_slot<kThreads>(index * kItems + item);
  }

  LDPS_INLINE Float4& get_invariant(int index) const {
    return get_slot<kThreads>(epilogue_.throughput.slot_count * kItems + index);
  }

  template <int kLocation>
  LDPS_INLINE Float4& get_operand(const Op& op, Registers& registers, int item) const {
    if constexpr (kLocation == Op::invariant) {
      return get_invariant(op.index);
    } else if constexpr (kLocation == Op::slot) {
      return get_item_slot(op.index, item);
    } else {
      return registers[kLocation][item];
    }
  }

  template <Op::Action kAction, int kLocation>
  LDPS_INLINE void execute(const Op& op, Values& a, Registers& registers) const {
    LDPS_UNROLL for (int i = 0; i < kItems; ++i) {
      Float4& operand = get_operand<kLocation>(op, registers, i);
      if constexpr (kAction == Op::save) {
        operand = a[i];
      } else if constexpr (kAction == Op::move && kLocation >= Op::kRegisterCount) {
        a[i] = operand;
      } else {
        const Float4 x = operand;
        LDPS_UNROLL for (int j = 0; j < 4; ++j) {
          float& y = a[i].data[j];
          // A move multiplies by 1. The compiler would hoist a plain copy above the dispatch, and
          // then copy the accumulator in every other instruction.
          y = kAction == Op::move  ? op.sign * x.data[j]
              : kAction == Op::add ? y + op.sign * x.data[j]
                                   : y * x.data[j];
        }
      }
    }
  }
};

// Thread t of a sample starts at result 4 (t % threads_per_item) of block t / threads_per_item,
// where a block is kThroughputItems · item_stride results.
struct MapGrid {
  Divisor threads_per_sample, threads_per_item;
};

inline constexpr int kMapBlocksPerMultiprocessor = 4;

// An epilogue with no main op. The blocks iterate over all samples.
__global__ void __launch_bounds__(kThroughputThreads, kMapBlocksPerMultiprocessor)
    map_throughput(const ElementwiseStep step, const MapGrid grid,
                   const __grid_constant__ Epilogue epilogue, const __grid_constant__ Frame frame) {
  const ThroughputInterpreter<kThroughputThreads> interpreter(epilogue, frame);
  const int item_stride = epilogue.throughput.item_stride;
  const auto get_items = [&](int index) {
    const int sample = grid.threads_per_sample.divide(index),
              thread = index - sample * grid.threads_per_sample.size;
    return StridedItems{
        sample,
        4 * thread + grid.threads_per_item.divide(thread) * (kThroughputItems - 1) * item_stride, 4,
        step.size};
  };
  const int end = frame.samples * grid.threads_per_sample.size,
            stride = gridDim.x * kThroughputThreads;
  interpreter.wait_until_staged();
  wait_for_earlier_kernels();
  _Pragma("unroll 1") for (int index = blockIdx.x * kThroughputThreads + threadIdx.x; index < end;
                           index += stride) {
    const StridedItems items = get_items(index);
    Float4 values[kThroughputItems] = {};
    if (items.first < step.size) interpreter(items, values);
  }
}

}  // namespace ldps::cuda
