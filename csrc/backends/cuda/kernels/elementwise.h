// The element-wise functions on items of four consecutive results, and the epilogue interpreter
// for launches whose latency dominates. throughput.h has the other.
#pragma once

#include "backends/cuda/kernels/transfers.h"

namespace ldps::cuda {

template <auto function, int kArguments, int kItems, class Argument>
LDPS_INLINE void apply_elementwise(Float4 (&a)[kItems], const Argument& b, const Argument& c) {
  LDPS_UNROLL for (int i = 0; i < 4 * kItems; ++i) {
    float& x = a[i / 4].data[i % 4];
    if constexpr (kArguments == 1) {
      x = function(x);
    } else if constexpr (kArguments == 2) {
      x = function(x, b[i / 4].data[i % 4]);
    } else {
      x = function(x, b[i / 4].data[i % 4], c[i / 4].data[i % 4]);
    }
  }
}

// a[i] = function(a[i], b[i], c[i])
template <int kItems, class Argument = Float4[kItems]>
LDPS_INLINE void evaluate_function(Function function, Float4 (&a)[kItems], const Argument& b,
                                   const Argument& c) {
  switch (function) {
#define LDPS_CASE(name, arguments) \
  case Function::name:             \
    return apply_elementwise<maths::name, arguments>(a, b, c);
    LDPS_FUNCTIONS(LDPS_CASE)
#undef LDPS_CASE
  }
  __builtin_unreachable();
}

// The latency interpreter: one item, with as few instructions after the main op as possible, since
// a single warp takes about six cycles per instruction. `precompute_addresses` runs while earlier
// kernels still execute, and `prefetch_operands` issues all loads at once. Call both before each
// `operator()`, whose item must not be empty.
class LatencyInterpreter : public StagedEpilogue<SlotOperation> {
 public:
  static constexpr bool kIsThroughput = false;

  LDPS_INLINE LatencyInterpreter(const Epilogue& epilogue, const Frame& frame)
      : StagedEpilogue(epilogue, epilogue.slot_code, epilogue.operation_count, frame) {}

  LDPS_INLINE char* get_unused_shared_memory() const {
    return get_shared_memory() + epilogue_.get_latency_shared_bytes();
  }

  LDPS_INLINE void precompute_addresses(const ResultRange& item) {
    load_count_ = item.count ? epilogue_.load_count : 0;
    _Pragma("unroll 1") for (int i = 0; item.count && i < epilogue_.transfer_count; ++i) {
      char* address[1];
      compute_addresses(address, accesses_[i], terms_, get_element_bytes(accesses_[i].format),
                        {item});
      get_transfer_slot(i) = as<Float4>(PendingTransfer{*address, accesses_[i].kind, 0});
    }
  }

  LDPS_INLINE void prefetch_operands() const {
    _Pragma("unroll 1") for (int i = 0; i < load_count_; ++i) {
      const PendingTransfer transfer = as<PendingTransfer>(get_transfer_slot(i));
      if (transfer.kind == OperandKind::fp32_vector)
        copy_async<16>(&get_transfer_slot(i), transfer.address);
      if (get_operand_element_bytes(transfer.kind) == 2)
        copy_async<8>(&get_transfer_slot(i), transfer.address);
      LDPS_UNROLL for (int j = 0; j < 4; ++j) {
        if (transfer.kind == OperandKind::broadcast)
          copy_async<4>(get_transfer_slot(i).data + j, transfer.address);
      }
    }
  }

  LDPS_INLINE void operator()(const ResultRange& item, const Float4& main_result,
                              Sums reduced = {}) const {
    Float4 a[] = {main_result};
    if (epilogue_.reduction_slot_count) {
      get_transfer_slot(epilogue_.transfer_count) = broadcast_float4(reduced.first);
      get_transfer_slot(epilogue_.transfer_count + 1) = broadcast_float4(reduced.second);
    }
    wait_for_copies();
    _Pragma("unroll 1") for (int i = epilogue_.direct_load_count; i < epilogue_.load_count; ++i) {
      const OperandKind kind = accesses_[i].kind;
      get_transfer_slot(i) =
          kind == OperandKind::scattered
              ? transfer_scalars(accesses_ + i, terms_, item, {}, false)
              : widen_to_fp32(load<uint2>(&get_transfer_slot(i)), kind == OperandKind::fp16_vector);
    }
    SlotOperation op = code_[0];
    _Pragma("unroll 1") for (int index = 1; index <= epilogue_.operation_count; ++index) {
      const SlotOperation next = code_[index];  // past the end after the last operation, and unused
      const Float4 b = read_argument(op.arguments[1], *a, 1),
                   c = read_argument(op.arguments[2], *a, -0.0f);
      if (op.arguments[0] >= 0) *a = get_slot(op.arguments[0]);
      if (op.function == Function::fma) {
        LDPS_UNROLL for (int i = 0; i < 4; ++i) a->data[i] =
            a->data[i] * b.data[i] + op.sign * c.data[i];
      } else {
        evaluate_function<1>(op.function, a, {b}, {c});
      }
      if (op.result_slot >= 0) get_slot(op.result_slot) = *a;
      if (op.store.kind == OperandKind::scattered) {
        transfer_scalars(accesses_ + op.store.index, terms_, item, *a, true);
      } else if (op.store.kind != OperandKind::none) {
        store_vector(as<PendingTransfer>(get_transfer_slot(op.store.index)).address, op.store.kind,
                     *a);
      }
      op = next;
    }
  }

 private:
  // The content of a transfer's slot until its value is loaded.
  struct PendingTransfer {
    char* address;
    OperandKind kind;
    int padding;
  };

  LDPS_INLINE Float4& get_transfer_slot(int transfer) const {
    return get_slot(epilogue_.slot_count + transfer);
  }

  LDPS_INLINE Float4 read_argument(int slot_index, const Float4& accumulator,
                                   float identity) const {
    Float4 x = slot_index == SlotOperation::kAccumulator ? accumulator : broadcast_float4(identity);
    if (slot_index >= 0) x = get_slot(slot_index);
    return x;
  }

  int load_count_ = 0;
};

// An epilogue with no main op. The grid is (items, samples).
__global__ void __launch_bounds__(kThreadsPerBlock, 4)
    map(const ElementwiseStep step, const __grid_constant__ Epilogue epilogue,
        const __grid_constant__ Frame frame) {
  LatencyInterpreter interpreter(epilogue, frame);
  const int first = 4 * int(blockIdx.x * kThreadsPerBlock + threadIdx.x);
  const ResultRange item = first < step.size
                               ? ResultRange{int(blockIdx.y), first, min_int(4, step.size - first)}
                               : ResultRange{};
  interpreter.wait_until_staged();
  interpreter.precompute_addresses(item);
  wait_for_earlier_kernels();
  interpreter.prefetch_operands();
  if (item.count) interpreter(item, {});
}

}  // namespace ldps::cuda
