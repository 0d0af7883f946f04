// Loads and stores of an epilogue in global memory.
#pragma once

#include "backends/cuda/kernels/simd.h"

namespace ldps::cuda {

// The results [first, first + count) of one sample, where count ≤ 4. An unused range is all zeros.
struct ResultRange {
  int sample, first, count;
};

// The two accumulators of a reduction.
struct Sums {
  float first, second;
};

// Sets address[i] to the address of the first result of items[i], for elements of `element_bytes`
// bytes.
template <int kItems>
LDPS_INLINE void compute_addresses(char* (&address)[kItems], const ResolvedAccess& access,
                                   const IndexTerm* terms, int element_bytes,
                                   const ResultRange (&items)[kItems]) {
  unsigned offsets[kItems];
  LDPS_UNROLL for (int i = 0; i < kItems; ++i) offsets[i] = items[i].first * access.stride;
  _Pragma("unroll 1") for (int term_index = 0; term_index < access.term_count; ++term_index) {
    const IndexTerm term = terms[access.first_term + term_index];
    LDPS_UNROLL for (int i = 0; i < kItems; ++i) {
      offsets[i] += term.divisor.divide(items[i].first) * term.factor;
    }
  }
  LDPS_UNROLL for (int i = 0; i < kItems; ++i) {
    address[i] = access.base + std::uint64_t(4u * items[i].sample) * access.sample_stride +
                 Index(int(offsets[i])) * element_bytes;
  }
}

// Loads or stores `x` element by element, for layouts without vector access. It is rare, so it is
// not inlined.
LDPS_CALLED Float4 transfer_scalars(const ResolvedAccess* access, const IndexTerm* terms,
                                    ResultRange item, Float4 x, bool is_store) {
  const Precision format = access->format;
  ResultRange scalars[4];
  char* address[4];
  LDPS_UNROLL for (int i = 0; i < 4; ++i)
      scalars[i] = {item.sample, item.first + (i < item.count ? i : 0), 1};
  compute_addresses(address, *access, terms, get_element_bytes(format), scalars);
  LDPS_UNROLL for (int i = 0; i < 4; ++i) {
    if (!is_store) {
      x.data[i] = load_scalar(address[i], 0, format);
    } else if (i < item.count && format == Precision::fp32) {
      *reinterpret_cast<float*>(address[i]) = x.data[i];
    } else if (i < item.count) {
      *reinterpret_cast<std::uint16_t*>(address[i]) =
          std::uint16_t(format == Precision::fp16 ? narrow_to_16_bits<true>(x.data[i], 0)
                                                  : narrow_to_16_bits<false>(x.data[i], 0));
    }
  }
  return x;
}

LDPS_INLINE int get_operand_element_bytes(OperandKind kind) {
  return kind == OperandKind::bf16_vector || kind == OperandKind::fp16_vector ? 2 : 4;
}

// Sets x[i] to the 16-bit vector `get_packed(i)`, with one branch on the format.
template <int kCount, class GetPacked>
LDPS_INLINE void widen_items(Float4 (&x)[kCount], bool is_fp16, const GetPacked& get_packed) {
  if (is_fp16) {
    LDPS_UNROLL for (int i = 0; i < kCount; ++i) x[i] = widen_to_fp32(get_packed(i), true);
  } else {
    LDPS_UNROLL for (int i = 0; i < kCount; ++i) x[i] = widen_to_fp32(get_packed(i), false);
  }
}

LDPS_INLINE void store_vector(char* address, OperandKind kind, const Float4& x) {
  if (kind == OperandKind::fp32_vector) {
    *reinterpret_cast<Float4*>(address) = x;
  } else {
    *reinterpret_cast<uint2*>(address) =
        kind == OperandKind::fp16_vector ? narrow_to_16_bits<true>(x) : narrow_to_16_bits<false>(x);
  }
}

// An epilogue's code, resolved accesses and per-thread slots, staged at the start of shared memory.
// All threads of the block construct it, and then call `wait_until_staged`.
template <class Instruction>
class StagedEpilogue {
 public:
  LDPS_INLINE StagedEpilogue(const Epilogue& epilogue, const Instruction* code, int operation_count,
                             const Frame& frame)
      : epilogue_(epilogue),
        code_(reinterpret_cast<Instruction*>(get_shared_memory())),
        accesses_(reinterpret_cast<ResolvedAccess*>(code_ + operation_count)),
        terms_(reinterpret_cast<IndexTerm*>(accesses_ + epilogue.transfer_count)),
        slots_(reinterpret_cast<Float4*>(terms_ + epilogue.term_count) + threadIdx.x) {
    allow_next_kernel_launch();
    stage_in_shared_memory(code_, code, operation_count);
    stage_in_shared_memory(terms_, epilogue.terms, epilogue.term_count);
    for (int i = threadIdx.x; i < epilogue.transfer_count; i += blockDim.x) {
      const Transfer transfer = epilogue.transfers[i];
      accesses_[i] = {transfer.address.resolve(frame, 0),
                      unsigned(frame.stride[int(transfer.address.space)]),
                      transfer.stride,
                      transfer.first_term,
                      transfer.term_count,
                      transfer.address.format,
                      transfer.kind};
    }
  }

  LDPS_INLINE static void wait_until_staged() {
    wait_for_copies();
    __syncthreads();
  }

 protected:
  template <int kThreads = kThreadsPerBlock>
  LDPS_INLINE Float4& get_slot(int slot_index) const {
    return slots_[slot_index * kThreads];
  }

  const Epilogue& epilogue_;
  Instruction* const code_;
  ResolvedAccess* const accesses_;
  IndexTerm* const terms_;
  Float4* const slots_;
};

}  // namespace ldps::cuda
