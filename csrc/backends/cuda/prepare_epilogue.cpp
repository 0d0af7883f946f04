// Schedules an epilogue. A result stays in the accumulator for the next operation, and gets a slot
// only if a later one reads it too.
#include <algorithm>
#include <utility>

#include "backends/cuda/prepare.h"

namespace ldps::cuda {
namespace {

class EpilogueScheduler {
 public:
  EpilogueScheduler(ProgramBuilder& builder, const Elementwise& epilogue,
                    const ResultLayout& layout, const Reduction* reduction)
      : builder_(builder),
        epilogue_(epilogue),
        layout_(layout),
        reduction_(reduction),
        first_computed_value_(1 + int(epilogue.loads.size())),
        last_reader_(first_computed_value_ + epilogue.code.size(), -1),
        locations_(last_reader_.size()) {}

  Epilogue schedule() {
    if (epilogue_.stores.empty()) return {};
    Epilogue result{};
    assign_loads(result);
    const std::vector<ScheduledInstruction> instructions = order_instructions();
    for (int i = 0; i < int(instructions.size()); ++i) {
      for (const int argument : instructions[i].arguments) last_reader_[argument] = i;
    }
    for (int i = 0; i < int(instructions.size()); ++i) emit_operation(instructions[i], i);
    std::vector<SlotOperation> slot_code;
    for (const Operation& op : code_) slot_code.push_back(to_slot_operation(op));
    result.slot_code = builder_.upload(slot_code);
    result.operation_count = int(code_.size());
    result.transfers = builder_.upload(transfers_);
    result.transfer_count = int(transfers_.size());
    result.terms = builder_.upload(terms_);
    result.term_count = int(terms_.size());
    result.slot_count = slot_count_;
    result.throughput = prepare_throughput_code(
        builder_, {code_, transfers_, terms_, result.load_count, slot_count_}, layout_);
    return result;
  }

 private:
  struct ScheduledInstruction : Instruction {
    int value;
    const StridedView* store;
  };

  // Returns the instructions in execution order, with copies inserted so that each has at most one
  // store.
  std::vector<ScheduledInstruction> order_instructions() const {
    std::vector<ScheduledInstruction> instructions;
    const auto make_copy = [](int value) {
      return ScheduledInstruction{{Function::copy, {value, value, value}}, value, {}};
    };
    const auto attach_stores = [&](int value, bool is_just_computed) {
      for (const Store& candidate : epilogue_.stores) {
        if (candidate.value != value) continue;
        if (!std::exchange(is_just_computed, false)) instructions.push_back(make_copy(value));
        instructions.back().store = &candidate.to;
      }
    };
    const auto reads_main_result = [](const Instruction& instruction) {
      return std::ranges::count(instruction.arguments, 0);
    };
    // The main op's result needs a copy into a slot, unless only the first instruction reads it.
    const bool needs_copy =
        !epilogue_.code.empty() &&
        std::any_of(epilogue_.code.begin() + 1, epilogue_.code.end(), reads_main_result);
    if (needs_copy) instructions.push_back(make_copy(0));
    attach_stores(0, needs_copy);
    for (int i = 0; i < int(epilogue_.code.size()); ++i) {
      instructions.push_back({epilogue_.code[i], first_computed_value_ + i, {}});
      attach_stores(first_computed_value_ + i, true);
    }
    for (int value = 1; value < first_computed_value_; ++value) attach_stores(value, false);
    return instructions;
  }

  // Appends `instruction`, which has index `position`, to `code_`, and frees and assigns slots.
  void emit_operation(const ScheduledInstruction& instruction, int position) {
    Operation op{{}, instruction.function, -1};
    for (int i = 0; i < kArity[int(instruction.function)]; ++i) {
      const int value = instruction.arguments[i];
      op.operands[i] =
          value == accumulator_value_ ? OperandRef{OperandKind::accumulator, 0} : locations_[value];
    }
    for (const int value : instruction.arguments) {
      if (last_reader_[value] != position || locations_[value].kind != OperandKind::slot) continue;
      free_slots_.push_back(std::exchange(locations_[value], {}).index);
    }
    accumulator_value_ = instruction.value;
    if (locations_[accumulator_value_].kind == OperandKind::none &&
        last_reader_[accumulator_value_] > position + 1) {
      if (free_slots_.empty()) free_slots_.push_back(slot_count_++);
      locations_[accumulator_value_] = {OperandKind::slot, free_slots_.back()};
      op.result_slot = free_slots_.back();
      free_slots_.pop_back();
    }
    if (instruction.store) {
      const Address address = builder_.get_address(*instruction.store);
      const OperandKind kind = classify_access(*instruction.store, address);
      op.operands[3] = add_transfer(*instruction.store, address,
                                    kind == OperandKind::broadcast ? OperandKind::scattered : kind);
    }
    code_.push_back(op);
  }

  SlotOperation to_slot_operation(const Operation& op) const {
    const auto get_slot_index = [&](OperandRef operand) {
      if (operand.kind == OperandKind::none) return SlotOperation::kIdentity;
      if (operand.kind == OperandKind::accumulator) return SlotOperation::kAccumulator;
      if (operand.kind == OperandKind::slot) return operand.index;
      if (operand.kind >= OperandKind::fp32_vector) return slot_count_ + operand.index;
      return slot_count_ + int(transfers_.size()) + (operand.kind == OperandKind::reduction_second);
    };
    using enum Function;
    const Function function = op.function;
    SlotOperation slot_op{{get_slot_index(op.operands[0]), get_slot_index(op.operands[1]),
                           get_slot_index(op.operands[2])},
                          op.result_slot,
                          function,
                          function == sub ? -1.0f : 1.0f,
                          op.operands[3]};
    if (function == Function::add || function == sub)
      std::swap(slot_op.arguments[1], slot_op.arguments[2]);
    if (function == Function::add || function == sub || function == mul || function == copy)
      slot_op.function = fma;
    return slot_op;
  }

  // Assigns a location to every loaded value. Direct loads precede those that need a conversion or
  // a gather.
  void assign_loads(Epilogue& result) {
    std::vector<std::pair<int, Address>> converted_loads;
    for (int value = 1; value < first_computed_value_; ++value) {
      const StridedView& load = epilogue_.loads[value - 1];
      const auto aliases_load = [&](const StridedView& result_view) {
        return result_view.space == load.space && result_view.offset == load.offset;
      };
      if (reduction_ && (aliases_load(reduction_->first) || aliases_load(reduction_->second))) {
        locations_[value] = {aliases_load(reduction_->first) ? OperandKind::reduction_first
                                                             : OperandKind::reduction_second,
                             0};
        result.reduction_slot_count = 2;
        continue;
      }
      const Address address = builder_.get_address(load);
      const OperandKind kind = locations_[value].kind = classify_access(load, address);
      if (kind == OperandKind::fp32_vector || kind == OperandKind::broadcast) {
        locations_[value] = add_transfer(load, address, kind);
      } else {
        converted_loads.emplace_back(value, address);
      }
    }
    result.direct_load_count = int(transfers_.size());
    for (const auto& [value, address] : converted_loads)
      locations_[value] = add_transfer(epilogue_.loads[value - 1], address, locations_[value].kind);
    result.load_count = int(transfers_.size());
  }

  OperandKind classify_access(const StridedView& view, const Address& address) const {
    const auto& dims = view.dims;
    const bool is_fp32 = address.format == Precision::fp32;
    if (is_fp32 && std::ranges::none_of(dims, &Dim::stride)) return OperandKind::broadcast;
    if (!layout_.is_vectorized || dims.empty() || dims.back().size % 4)
      return OperandKind::scattered;
    if (is_fp32 && dims.back().stride == 0) return OperandKind::broadcast;
    const auto is_multiple_of_four = [](const Dim& dim) { return dim.stride % 4 == 0; };
    if (dims.back().stride != 1 || !builder_.is_aligned(address) ||
        !std::all_of(dims.begin(), dims.end() - 1, is_multiple_of_four)) {
      return OperandKind::scattered;
    }
    return is_fp32                             ? OperandKind::fp32_vector
           : address.format == Precision::bf16 ? OperandKind::bf16_vector
                                               : OperandKind::fp16_vector;
  }

  // Each outer axis contributes one index term: at a carry it adds its own stride, and subtracts
  // the extent of the axis inside it.
  OperandRef add_transfer(const StridedView& view, const Address& address, OperandKind kind) {
    const auto& dims = view.dims;
    const size_t first = terms_.size();
    Index divisor = 1;
    for (Index i = Index(dims.size()) - 1; i > 0; --i) {
      divisor *= dims[i].size;
      terms_.push_back({divisor, unsigned(dims[i - 1].stride - dims[i].size * dims[i].stride)});
    }
    transfers_.push_back({address, unsigned(dims.empty() ? 0 : dims.back().stride), int(first),
                          int(terms_.size() - first), kind});
    return {kind, int(transfers_.size()) - 1};
  }

  ProgramBuilder& builder_;
  const Elementwise& epilogue_;
  const ResultLayout layout_;
  const Reduction* const reduction_;
  const int first_computed_value_;  // values before it are the main op's result and the loads
  std::vector<int> last_reader_, free_slots_;
  std::vector<OperandRef> locations_;
  int accumulator_value_ = 0, slot_count_ = 0;
  std::vector<Operation> code_;
  std::vector<Transfer> transfers_;
  std::vector<IndexTerm> terms_;
};

}  // namespace

Epilogue prepare_epilogue(ProgramBuilder& builder, const Elementwise& epilogue,
                          const ResultLayout& layout, const Reduction* reduction) {
  return EpilogueScheduler(builder, epilogue, layout, reduction).schedule();
}

}  // namespace ldps::cuda
