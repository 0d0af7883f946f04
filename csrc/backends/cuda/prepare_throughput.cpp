// Lowers a scheduled epilogue to the throughput interpreter's instructions: selects the items'
// layout, assigns registers, and splits each operation into instructions with one operand.
#include <algorithm>
#include <numeric>

#include "backends/cuda/prepare.h"

namespace ldps::cuda {
namespace {

using Location = MicroOperation::Location;

constexpr int kMaxInvariants = 8;

// Returns the distance in elements between consecutive items of `transfer`, or kIrregularStep if it
// varies. An index term is linear in the item if its divisor divides the stride, and constant if
// all items lie between two of its carries.
int compute_item_step(const ScheduledEpilogue& epilogue, const Transfer& transfer,
                      ItemLayout layout) {
  unsigned step = layout.stride * transfer.stride;
  for (const IndexTerm& term : epilogue.terms.subspan(transfer.first_term, transfer.term_count)) {
    const Index divisor = term.divisor.size;
    if (layout.stride % divisor == 0) {
      step += unsigned(layout.stride / divisor) * term.factor;
    } else if (!layout.is_aligned || divisor % (Index(kThroughputItems) * layout.stride)) {
      return MicroOperation::kIrregularStep;
    }
  }
  return int(step);
}

// Returns the aligned layout with the most regular and invariant transfers.
ItemLayout find_best_item_layout(const ScheduledEpilogue& epilogue, Index size) {
  std::vector<ItemLayout> candidates{{4 * kWarpSize, true}};
  for (const IndexTerm& term : epilogue.terms) {
    Index stride = std::lcm<Index>(term.divisor.size, 4);
    while (stride < kWarpSize) stride *= 2;  // a full cache line
    if (kThroughputItems * stride <= size) candidates.push_back({int(stride), true});
  }
  return std::ranges::max(candidates, {}, [&](ItemLayout layout) {
    int score = 0;
    for (const Transfer& transfer : epilogue.transfers) {
      const int step = compute_item_step(epilogue, transfer, layout);
      score += step == MicroOperation::kIrregularStep ? 0 : step == 0 ? 3 : 2;
    }
    return score;
  });
}

class MicroOperationEmitter {
  using enum MicroOperation::Action;

 public:
  MicroOperationEmitter(const ScheduledEpilogue& epilogue, ItemLayout layout, bool is_vectorized)
      : epilogue_(epilogue), layout_(layout), slot_operands_(epilogue.slot_count) {
    for (int i = 0; i < int(epilogue.transfers.size()); ++i)
      transfer_operands_.push_back({Location::transfer, i});
    for (int i = 0; i < epilogue.load_count && code.invariant_count < kMaxInvariants; ++i) {
      if (!is_invariant(epilogue.transfers[i], is_vectorized)) continue;
      emit(move, transfer_operands_[i]);
      transfer_operands_[i] = {Location::invariant, code.invariant_count++};
    }
    for (int i = 0; i < epilogue.load_count && code.preload_count < kRegisterCount; ++i) {
      if (transfer_operands_[i].location != Location::transfer ||
          !can_preload(epilogue.transfers[i]))
        continue;
      emit(move, transfer_operands_[i]);
      transfer_operands_[i] = {code.preload_count++, 0};
    }
    for (const Operation& op : epilogue.code) lower_operation(op);
    code.operation_count = int(operations.size());
    code.slot_count = int(is_slot_used_.size());
    code.item_stride = layout.stride;
  }

  ThroughputCode code{};
  std::vector<MicroOperation> operations;

 private:
  static constexpr int kRegisterCount = MicroOperation::kRegisterCount;

  struct MicroOperand {
    int location, index;
    bool is_accumulator() const { return location == Location::accumulator; }
  };

  // Whether all items of `transfer` are vectors with the same offset modulo 16 bytes.
  bool can_preload(const Transfer& transfer) const {
    const int step = compute_item_step(epilogue_, transfer, layout_);
    return transfer.kind < OperandKind::broadcast && step != MicroOperation::kIrregularStep &&
           step % (16 / get_element_bytes(transfer.address.format)) == 0;
  }

  // Whether all items of `transfer` are the same four floats, at a constant stride.
  bool is_invariant(const Transfer& transfer, bool is_vectorized) const {
    return transfer.address.format == Precision::fp32 &&
           compute_item_step(epilogue_, transfer, layout_) == 0 &&
           (transfer.kind != OperandKind::scattered ||
            (is_vectorized && transfer.term_count &&
             epilogue_.terms[transfer.first_term].divisor.size % 4 == 0));
  }

  MicroOperand locate_operand(OperandRef operand) const {
    if (operand.kind >= OperandKind::fp32_vector) return transfer_operands_[operand.index];
    if (operand.kind == OperandKind::slot) return slot_operands_[operand.index];
    if (operand.kind < OperandKind::slot) return {Location::accumulator, 0};
    return {Location::invariant,
            code.invariant_count + (operand.kind == OperandKind::reduction_second)};
  }

  void emit(MicroOperation::Action action, MicroOperand x, float sign = 1) {
    MicroOperation op{MicroOperation::encode(action, x.location), x.index, {sign}};
    if (x.location == Location::transfer)
      op.item_step = compute_item_step(epilogue_, epilogue_.transfers[x.index], layout_);
    operations.push_back(op);
  }

  void emit_move(MicroOperand x) {
    if (!x.is_accumulator()) emit(move, x);
  }

  // Saves the accumulator in a free slot, which stays in use until `release_slots`.
  MicroOperand emit_save() {
    const auto index = std::ranges::find(is_slot_used_, false) - is_slot_used_.begin();
    if (index == std::ssize(is_slot_used_)) is_slot_used_.push_back(false);
    is_slot_used_[index] = true;
    emit(save, {Location::slot, int(index)});
    return {Location::slot, int(index)};
  }

  // Frees the temporary slots: those that hold none of the schedule's slots.
  void release_slots() {
    is_slot_used_.assign(is_slot_used_.size(), false);
    for (const MicroOperand& x : slot_operands_) {
      if (x.location == Location::slot) is_slot_used_[x.index] = true;
    }
  }

  // Emits accumulator = x + sign · y or x · y, for `action` add or mul.
  void emit_binary(MicroOperation::Action action, MicroOperand x, MicroOperand y, float sign = 1) {
    // Only `move` reads global memory, so a transfer must be the first operand.
    const bool is_swapped =
        y.location == Location::transfer || (y.is_accumulator() && x.location < Location::transfer);
    if (is_swapped) std::swap(x, y);
    if (y.location >= Location::transfer) emit_move(y), y = emit_save();
    emit_move(x);
    if (is_swapped && sign < 0) emit_function(Function::neg, {{Location::accumulator, 0}});
    emit(action, y, is_swapped ? 1 : sign);
  }

  // Emits accumulator = function(arguments...). Arguments after the first are in shared memory.
  void emit_function(Function function, std::vector<MicroOperand> arguments) {
    arguments.resize(kArity[int(function)]);
    const auto is_in_shared_memory = [](MicroOperand x) {
      return x.location == Location::slot || x.location == Location::invariant;
    };
    if (!std::all_of(arguments.begin() + 1, arguments.end(), is_in_shared_memory) &&
        std::ranges::any_of(arguments, &MicroOperand::is_accumulator)) {
      std::ranges::replace_if(arguments, &MicroOperand::is_accumulator, emit_save());
    }
    MicroOperation op{MicroOperation::encode(evaluate), int(function), {.arguments = {}}};
    for (size_t i = 1; i < arguments.size(); ++i) {
      MicroOperand x = arguments[i];
      if (!is_in_shared_memory(x)) emit_move(x), x = emit_save();
      op.arguments[i - 1] = x.location == Location::slot ? x.index : ~x.index;
    }
    emit_move(arguments[0]);
    if (function != Function::copy) operations.push_back(op);
  }

  void lower_operation(const Operation& op) {
    const MicroOperand x = locate_operand(op.operands[0]), y = locate_operand(op.operands[1]),
                       z = locate_operand(op.operands[2]);
    if (op.function == Function::add || op.function == Function::sub) {
      emit_binary(add, x, y, op.function == Function::sub ? -1 : 1);
    } else if (op.function == Function::mul) {
      emit_binary(mul, x, y);
    } else if (op.function == Function::fma && !z.is_accumulator()) {
      emit_binary(mul, x, y);
      emit_binary(add, {Location::accumulator, 0}, z);
    } else if (op.function == Function::fma && !x.is_accumulator() && !y.is_accumulator()) {
      const MicroOperand addend = emit_save();
      emit_binary(mul, x, y);
      emit(add, addend);
    } else {
      emit_function(op.function, {x, y, z});
    }
    if (op.result_slot >= 0) slot_operands_[op.result_slot] = {};
    release_slots();
    if (op.result_slot >= 0) {
      const bool is_main_result =
          int(operations.size()) == code.invariant_count + code.preload_count;
      slot_operands_[op.result_slot] = is_main_result && code.preload_count < kRegisterCount
                                           ? MicroOperand{kRegisterCount - 1, 0}
                                           : emit_save();
    }
    if (op.operands[3].kind != OperandKind::none) emit(save, locate_operand(op.operands[3]));
  }

  const ScheduledEpilogue& epilogue_;
  const ItemLayout layout_;
  std::vector<MicroOperand> transfer_operands_, slot_operands_;
  std::vector<bool> is_slot_used_;
};

}  // namespace

ThroughputCode prepare_throughput_code(ProgramBuilder& builder, const ScheduledEpilogue& epilogue,
                                       const ResultLayout& layout) {
  const ItemLayout items =
      layout.items ? *layout.items : find_best_item_layout(epilogue, layout.size);
  MicroOperationEmitter emitter(epilogue, items, layout.is_vectorized);
  emitter.code.operations = builder.upload(emitter.operations);
  return emitter.code;
}

}  // namespace ldps::cuda
