// Chooses the cache lines that the GEMM microkernels prefetch between their multiply-adds. A
// network's weights and saved activations rarely fit in L2, and this overlaps their transfer with
// arithmetic.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace ldps::cpu::LDPS_ISA {

// The start addresses of equally spaced groups of cache lines. A stride of 0 means that nothing is
// pending, and the address is then one that is in L1.
struct PrefetchSequence {
  const char* address;
  Index byte_stride;
};

// A list of memory streams in order of priority, for one thread and one step. A stream is
// prefetched in ascending order and at most once, up to a limit that its consumer advances.
class Prefetcher {
 public:
  // The indices of the step's own streams. Those of Step::prefetch_ranges follow.
  static constexpr int kWeightStream = 0;
  static constexpr int kInputStream = 1;
  static constexpr int kFirstOperandStream = 2;

  explicit Prefetcher(const Step& step)
      : stream_count_(kFirstOperandStream + int(step.epilogue.uncached_operands.size())) {
    for (int i = 0; i < stream_count_; ++i) streams_[i] = {};
    for (const MemoryRange& range : step.prefetch_ranges) {
      const char* begin = static_cast<const char*>(range.data);
      streams_[stream_count_++] = {begin, begin + range.byte_count};
    }
  }

  // Makes the floats in [begin, end) pending in stream `index`, except those already prefetched.
  void advance_stream(int index, const float* begin, const float* end) {
    Stream& stream = streams_[index];
    const char* begin_byte = reinterpret_cast<const char*>(begin);
    if (stream.next < begin_byte) stream.next = begin_byte;
    stream.end = reinterpret_cast<const char*>(end);
    if (index < first_pending_) first_pending_ = index;
  }

  // Allows stream `index` to be prefetched again.
  void reset_stream(int index) { streams_[index] = {}; }

  // Returns `count` groups of `group_lines` lines from the first pending stream. They overlap if
  // the stream has fewer lines.
  LDPS_INLINE PrefetchSequence take_lines(Index count, Index group_lines) {
    const Index group_bytes = group_lines * kCacheLineBytes;
    for (; first_pending_ < stream_count_; ++first_pending_) {
      Stream& stream = streams_[first_pending_];
      if (stream.next >= stream.end) continue;
      const Index remaining = stream.end - stream.next;
      const Index stride = remaining >= count * group_bytes
                               ? group_bytes
                               : std::uint32_t(remaining + count - 1) / std::uint32_t(count);
      const PrefetchSequence sequence{stream.next, stride};
      stream.next += count * stride;
      return sequence;
    }
    return {reinterpret_cast<const char*>(this), 0};
  }

 private:
  struct Stream {
    const char* next;
    const char* end;
  };

  Stream streams_[kFirstOperandStream + kMaxUncachedOperands + kMaxPrefetchRanges];
  int stream_count_;
  int first_pending_ = 0;  // no stream before this index is pending
};

}  // namespace ldps::cpu::LDPS_ISA
