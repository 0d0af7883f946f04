// Validates a network's kernels. A new kernel kind needs an overload of `check_main_op`.
#include <algorithm>
#include <cstdlib>

#include "plan/offsets.h"
#include "plan/validation.h"

namespace ldps {
namespace {

using Dims = std::span<const Dim>;

constexpr Index kPadding = 16;  // backends pad weight rows to a multiple of this vector width
constexpr Index kMaxWindowCoordinate = 1 << 28;  // of a convolution, padding included
constexpr size_t kMaxOperands = 4096;  // per kernel; the overlap check is quadratic in this count
constexpr double kWorkspacePerValue = 2'600;  // floats per value of an epilogue

// The inclusive range of offsets that a view addresses.
struct AddressRange {
  MemorySpace space;
  Index low, high;
};

// Cannot overflow if `view` has at most kMaxFloats elements.
AddressRange compute_address_range(const StridedView& view) {
  AddressRange range{view.space, view.offset, view.offset};
  for (const Dim& dim : view.dims) {
    (dim.stride < 0 ? range.low : range.high) += (dim.size - 1) * dim.stride;
  }
  return range;
}

bool has_same_shape(Dims a, Dims b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const Dim& x, const Dim& y) { return x.size == y.size; });
}

// Returns whether each stride exceeds the span of the axes with smaller strides, which guarantees
// that no two indices have the same offset.
bool has_unique_offsets(std::vector<Dim> dims) {
  std::sort(dims.begin(), dims.end(),
            [](const Dim& a, const Dim& b) { return std::abs(a.stride) < std::abs(b.stride); });
  Index span = 0;
  for (const Dim& dim : dims) {
    if (dim.size > 1 && std::abs(dim.stride) <= span) return false;
    span += (dim.size - 1) * std::abs(dim.stride);
  }
  return true;
}

// Validates the kernels of one program, and accumulates their resource estimate. `space_sizes`
// holds the size of each memory space, in floats.
class ProgramValidator {
 public:
  ProgramValidator(const std::array<Index, kMemorySpaceCount>& space_sizes, ProgramKind kind)
      : space_sizes_(space_sizes), kind_(kind) {}

  void check_kernel(const Kernel& kernel) {
    reads_.clear();
    writes_.clear();
    const Index size = std::visit(
        [&](const auto& main_op) { return check_main_op(main_op, kernel); }, kernel.main_op);
    check(kernel.size == size, "a kernel's size is not that of its source operation");
    check_epilogue(kernel);
    check(!writes_.empty(), "a kernel writes nothing");
    check(reads_.size() + writes_.size() <= kMaxOperands, "a kernel has more than 4096 operands");
    for (const AddressRange& output : writes_) {
      for (const AddressRange& input : reads_) {
        check(output.space != input.space || output.high < input.low || input.high < output.low,
              "a kernel's output overlaps one of its inputs");
      }
    }
  }

  ResourceEstimate resource_estimate;
  double written_floats = 0;

 private:
  void record_read(const StridedView& view) {
    check_bounds(view, space_sizes_[int(view.space)]);
    reads_.push_back(compute_address_range(view));
  }

  void record_write(const StridedView& view) {
    check_bounds(view, space_sizes_[int(view.space)]);
    check(view.space == MemorySpace::output || view.space == MemorySpace::scratch ||
              (view.space == MemorySpace::saved && kind_ == ProgramKind::forward),
          "a kernel writes to memory that it may only read");
    check(has_unique_offsets(view.dims), "a kernel writes to one offset twice");
    writes_.push_back(compute_address_range(view));
    written_floats += double(count_elements(view.dims) + 2 * kPadding);
  }

  // Adds an offset table or a packed copy that a backend may allocate, of shape `factors`.
  void add_workspace(std::initializer_list<Index> factors) {
    resource_estimate.floats += double(multiply_sizes(factors));
  }

  void check_epilogue(const Kernel& kernel) {
    const Elementwise& epilogue = kernel.epilogue;
    const auto check_operand = [&](const StridedView& view) {
      check(count_elements(view.dims) == kernel.size,
            "an epilogue operand's size differs from its kernel's");
      const Dims dims = view.dims;
      if (!dims.empty()) add_workspace({count_elements(dims.first(dims.size() - 1))});
    };
    Index value_count = 1 + Index(epilogue.loads.size());
    const auto check_value_index = [&](int value) {
      check(value < value_count && (value > 0 || kernel.main_op.index() > 0),
            "a kernel uses a value that it does not have");
    };
    for (const StridedView& load : epilogue.loads) {
      record_read(load);
      check_operand(load);
    }
    for (const Instruction& instruction : epilogue.code) {
      for (const int argument : instruction.arguments) check_value_index(argument);
      ++value_count;
    }
    for (const Store& store : epilogue.stores) {
      check_value_index(store.value);
      record_write(store.to);
      check_operand(store.to);
    }
    resource_estimate.floats += kWorkspacePerValue * double(value_count);
    resource_estimate.operations +=
        double(kernel.size) * double(value_count + epilogue.stores.size());
  }

  // Each overload returns the number of results that the main operation passes to the epilogue.

  Index check_main_op(std::monostate, const Kernel& kernel) { return kernel.size; }

  Index check_main_op(const Gemm& gemm, const Kernel&) {
    record_read(gemm.a);
    record_read(gemm.b);
    const Dims a = gemm.a.dims, b = gemm.b.dims;
    const size_t k_rank = gemm.k_rank;
    check(b.size() > k_rank && a.size() + 1 >= b.size(),
          "a GEMM operand has too few axes for k_rank");
    const size_t batch_rank = b.size() - k_rank - 1;
    const Dims batch = b.first(batch_rank), k = a.last(k_rank);
    check(has_same_shape(a.first(batch_rank), batch) &&
              has_same_shape(b.subspan(batch_rank, k_rank), k) &&
              count_elements(batch) == gemm.batch &&
              count_elements(a) == multiply_sizes({gemm.batch, gemm.m, count_elements(k)}),
          "a GEMM's operand shapes do not match");
    check(k.back().stride != 0 && b.back().stride == 1,
          "a GEMM needs a nonzero stride along k and a stride of 1 along n");
    const Index n = b.back().size;
    Index matrix_count = 1;
    for (const Dim& dim : batch) matrix_count *= dim.stride ? dim.size : 1;
    add_workspace({gemm.batch, gemm.m, count_elements(k) / k.back().size});
    add_workspace({gemm.b.space == MemorySpace::constant ? matrix_count : 1, count_elements(k),
                   round_up(n, kPadding)});
    resource_estimate.operations += double(count_elements(a)) * double(n);
    return multiply_sizes({gemm.batch, gemm.m, n});
  }

  Index check_main_op(const Convolution& convolution, const Kernel&) {
    record_read(convolution.x);
    record_read(convolution.weight);
    const Dims x = convolution.x.dims, w = convolution.weight.dims;
    check(x.size() == 4 && w.size() == 5 && x[3].size == w[0].size * w[3].size,
          "a convolution's input and weight shapes do not match");
    check(convolution.weight.space == MemorySpace::constant && is_dense(convolution.weight),
          "a convolution's weight is not a dense constant");
    check(x[0].stride >= 0 && x[1].stride >= 0 && x[2].stride >= 0 &&
              (x[3].stride == 1 || x[3].size == 1),
          "a convolution's input needs nonnegative strides and contiguous channels");
    double max_offset = double(compute_address_range(convolution.x).high);
    for (int i = 0; i < 2; ++i) {
      const double max_coordinate = double(std::abs(convolution.pad[i])) +
                                    double((convolution.out[i] - 1) * convolution.stride[i]) +
                                    double((w[1 + i].size - 1) * convolution.dilation[i]);
      max_offset += max_coordinate * double(x[1 + i].stride);
      check(max_coordinate <= kMaxWindowCoordinate && max_offset <= kMaxFloats,
            "a convolution's window lies too far outside its input");
    }
    const Index window_count =
        multiply_sizes({w[0].size, x[0].size, convolution.out[0], convolution.out[1]});
    add_workspace({window_count, w[1].size, w[2].size});
    add_workspace(
        {4, count_elements(w.first(4)), round_up(w[4].size, kPadding)});  // worst case: Winograd
    resource_estimate.operations += double(window_count) * double(count_elements(w.last(4)));
    return multiply_sizes({window_count, w[4].size});
  }

  Index check_main_op(const Sparse& sparse, const Kernel&) {
    record_read(sparse.x);
    const Dims x = sparse.x.dims;
    check(x.size() >= 2 && x.back().stride == 1,
          "a sparse kernel's input needs at least 2 axes, with the last contiguous");
    check(sparse.starts.size() >= 2 && sparse.starts.front() == 0 &&
              std::is_sorted(sparse.starts.begin(), sparse.starts.end()) &&
              size_t(sparse.starts.back()) == sparse.columns.size() &&
              sparse.columns.size() == sparse.weights.size(),
          "a sparse kernel's starts, columns and weights are not a valid CSR matrix");
    for (const int column : sparse.columns) {
      check(column < x[x.size() - 2].size, "a sparse kernel's column index is out of range");
    }
    const Index outer = count_elements(x.first(x.size() - 2)), inner = x.back().size;
    add_workspace({outer});
    add_workspace({inner});
    resource_estimate.operations += double(outer * inner) * double(sparse.columns.size());
    return multiply_sizes({outer, Index(sparse.starts.size()) - 1, inner});
  }

  Index check_main_op(const Reduction& reduction, const Kernel&) {
    record_read(reduction.a);
    record_read(reduction.b);
    const Dims a = reduction.a.dims;
    check(a.size() == 4 && has_same_shape(a, reduction.b.dims) && is_dense(reduction.a) &&
              is_dense(reduction.b),
          "a reduction's operands are not dense and alike in their 4 axes");
    const Index group_count = a[0].size * a[2].size;
    for (const StridedView* result : {&reduction.first, &reduction.second}) {
      record_write(*result);
      const AddressRange range = compute_address_range(*result);
      check(count_elements(result->dims) == group_count && range.low == result->offset &&
                range.high == range.low + group_count - 1,
            "a reduction's result must be contiguous, with one element per group");
    }
    // The partial sums.
    add_workspace({2, a[0].size, ceil_divide(a[1].size, 16), a[2].size, a[3].size});
    resource_estimate.operations += double(count_elements(a));
    return 0;
  }

  const std::array<Index, kMemorySpaceCount> space_sizes_;
  const ProgramKind kind_;
  std::vector<AddressRange> reads_, writes_;
};

}  // namespace

Index multiply_sizes(std::initializer_list<Index> factors) {
  Index total = 1;
  for (const Index factor : factors) {
    check(factor <= kMaxFloats && (total *= factor) <= kMaxFloats,
          "a tensor is too large; the limit is 2^31 - 1 elements");
  }
  return total;
}

void check_bounds(const StridedView& view, Index floats) {
  Index total = 1;
  for (const Dim& dim : view.dims) total = multiply_sizes({total, dim.size});
  const AddressRange range = compute_address_range(view);
  check(range.low >= 0 && range.high < floats, "a tensor extends outside its memory space");
}

bool is_dense(const StridedView& view) {
  Index stride = 1;
  for (auto dim = view.dims.rbegin(); dim != view.dims.rend(); stride *= dim++->size) {
    if (dim->size > 1 && dim->stride != stride) return false;
  }
  return true;
}

ResourceEstimate check_network(const Network& network, Index constants, Index steps) {
  check_bounds(network.table, constants);
  const Dims table = network.table.dims;
  check(network.table.space == MemorySpace::constant && table.size() == 2 &&
            is_dense(network.table) &&
            (table[0].size == steps || (table[0].size == 1 && table[0].stride == 0)),
        "a network's step table does not have a row for each step");
  const Index width = table[1].size;
  ResourceEstimate total{
      .floats = double(network.saved + network.scratch + 2 * (network.inputs + network.outputs))};
  double written_floats = 0;
  for (const ProgramKind kind : kProgramKinds) {
    ProgramValidator validator({constants, width, network.get_input_size(kind),
                                network.get_output_size(kind), network.saved, network.scratch},
                               kind);
    for (const Kernel& kernel : network[kind]) validator.check_kernel(kernel);
    written_floats += validator.written_floats;
    total.floats += validator.resource_estimate.floats;
    total.operations += validator.resource_estimate.operations;
  }
  check(double(std::max(network.saved, network.scratch)) <= 2 * written_floats,
        "a network requests far more memory than it writes");
  return total;
}

}  // namespace ldps
