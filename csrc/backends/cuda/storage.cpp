// Two kinds of buffer are stored in 16 bits. The first is read only by GEMMs that would round it
// anyway, so no result changes. The second holds the operands of a normalisation's VJP or JVP:
// the normalised values, which are near 1, and their cotangent or tangent. Any other buffer might
// overflow, cancel or be compared.
#include "backends/cuda/storage.h"

#include <algorithm>
#include <set>

#include "backends/cuda/prepare.h"

namespace ldps::cuda {
namespace {

// Whether the epilogue computes `value` as a product with one of the buffers in `scale_buffers`.
bool is_scaled(const Elementwise& epilogue, int value, const std::set<Index>& scale_buffers) {
  const int load_count = int(epilogue.loads.size());
  if (value <= load_count) return false;
  const Instruction& instruction = epilogue.code[value - load_count - 1];
  return instruction.function == Function::mul &&
         std::ranges::any_of(instruction.arguments, [&](int argument) {
           return argument >= 1 && argument <= load_count &&
                  scale_buffers.contains(epilogue.loads[argument - 1].buffer);
         });
}

}  // namespace

std::pair<Index, Index> get_extent(const StridedView& view) {
  Index low = view.offset, high = view.offset;
  for (const Dim& dim : view.dims) (dim.stride < 0 ? low : high) += (dim.size - 1) * dim.stride;
  return {low, high};
}

Storage::Storage(const Plan& plan, const Network& network, Precision precision) {
  if (precision == Precision::fp32) return;
  for (const ProgramKind kind : kProgramKinds) {
    analyze_program(plan, network[kind], get_program_precision(kind, precision),
                    kind != ProgramKind::forward);
  }
  std::erase_if(buffers_, [](const auto& entry) {
    const auto& [key, buffer] = entry;
    return (key.first != MemorySpace::saved && key.first != MemorySpace::scratch) ||
           key.second < 0 || buffer.start % 8 || buffer.needs_fp32 ||
           (buffer.read_by_derivative_arithmetic && !buffer.in_normalisation);
  });
}

Address Storage::get_address(const StridedView& view) const {
  const auto entry = buffers_.find({view.space, view.buffer});
  if (entry == buffers_.end()) return {nullptr, view.space, Precision::fp32, 4 * view.offset};
  const Buffer& buffer = entry->second;
  return {nullptr, view.space, buffer.format,
          4 * buffer.start + get_element_bytes(buffer.format) * (view.offset - buffer.start)};
}

// Compares byte ranges, since 16-bit elements are not at the plan's float offsets.
bool Storage::has_overlap(const StridedView& a, const StridedView& b) const {
  const auto get_byte_range = [&](const StridedView& view) {
    const Address base = get_address(view);
    const auto [low, high] = get_extent(view);
    return std::pair(base.byte_offset + (low - view.offset) * get_element_bytes(base.format),
                     base.byte_offset + (high + 1 - view.offset) * get_element_bytes(base.format));
  };
  return a.space == b.space && get_byte_range(a).first < get_byte_range(b).second &&
         get_byte_range(b).first < get_byte_range(a).second;
}

Storage::Buffer& Storage::record_access(const StridedView& view) {
  Buffer& buffer = buffers_[{view.space, view.buffer}];
  buffer.start = std::min(buffer.start, get_extent(view).first);
  return buffer;
}

// Records in `buffers_` how `kernels` read and write each buffer.
void Storage::analyze_program(const Plan& plan, const std::vector<Kernel>& kernels,
                              Precision precision, bool is_derivative) {
  std::set<Index> scale_buffers;  // buffers of inverse standard deviations
  const auto require_fp32 = [&](const auto&... accesses) {
    ((record_access(accesses).needs_fp32 = true), ...);
  };
  const auto record_arithmetic_use = [&](const StridedView& view) {
    (is_derivative ? record_access(view).read_by_derivative_arithmetic
                   : record_access(view).needs_fp32) = true;
  };
  for (const Kernel& kernel : kernels) {
    const auto record_gemm_use = [&](const StridedView& view) {
      Buffer& buffer = record_access(view);
      buffer.needs_fp32 |=
          buffer.format != precision || &view != find_rounded_operand(plan, kernel);
    };
    if (const auto* gemm = std::get_if<Gemm>(&kernel.main_op)) {
      record_gemm_use(gemm->a);
      record_gemm_use(gemm->b);
    } else if (const auto* conv = std::get_if<Convolution>(&kernel.main_op)) {
      record_gemm_use(conv->x);
      require_fp32(conv->weight);
    } else if (const auto* sparse = std::get_if<Sparse>(&kernel.main_op)) {
      require_fp32(sparse->x);
    } else if (const auto* reduction = std::get_if<Reduction>(&kernel.main_op)) {
      require_fp32(reduction->first, reduction->second);
      if (reduction->kind == Reduction::Kind::moments)
        scale_buffers.insert(reduction->second.buffer);
      if (is_derivative && reduction->kind == Reduction::Kind::dots &&
          record_access(reduction->b).in_normalisation) {
        record_access(reduction->a).in_normalisation = true;
      } else {
        require_fp32(reduction->a, reduction->b);
      }
    }
    for (const StridedView& load : kernel.epilogue.loads) record_arithmetic_use(load);
    for (const Store& store : kernel.epilogue.stores) {
      Buffer& buffer = record_access(store.to);
      buffer.format = precision;
      buffer.in_normalisation =
          !is_derivative && is_scaled(kernel.epilogue, store.value, scale_buffers);
    }
  }
}

}  // namespace ldps::cuda
