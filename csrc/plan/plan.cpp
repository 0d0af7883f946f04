// Parses a plan: a signature line, a line of JSON, float32 constants, any flow problem and a
// checksum. Each value is range-checked here; validation.cpp then checks that they are consistent.
#include "plan/plan.h"

#include <cstring>

#include "plan/json_values.h"

namespace ldps {
namespace {

constexpr size_t kMaxRank = 64;

// Returns the enumerator whose value is the index of `name` in `names`.
template <class Enum>
Enum parse_enum(const std::string& name, std::span<const char* const> names) {
  const auto match = std::find(names.begin(), names.end(), name);
  check(match != names.end(), "unknown name of a memory space, function, reduction or network");
  return Enum(match - names.begin());
}

// Parses [space, offset, dims, buffer ID].
StridedView parse_view(const Json& json) {
  constexpr const char* kNames[] = {"constant", "step", "input", "output", "saved", "scratch"};
  StridedView view{parse_enum<MemorySpace>(json.at(0), kNames), parse_integer(json.at(1)), {}};
  check(get_array(json.at(2)).size() <= kMaxRank, "a tensor has more than 64 axes");
  for (const Json& dim : json.at(2)) {
    view.dims.push_back({parse_integer(dim.at(0), 1), parse_integer(dim.at(1), -kMaxFloats)});
  }
  view.buffer = parse_integer(json.at(3));
  return view;
}

// Parses [function name, value index of each argument...].
Instruction parse_instruction(const Json& json) {
#define LDPS_NAME(name, arguments) #name,
#define LDPS_ARITY(name, arguments) arguments,
  constexpr const char* kNames[] = {LDPS_FUNCTIONS(LDPS_NAME)};
  constexpr size_t kArity[] = {LDPS_FUNCTIONS(LDPS_ARITY)};
#undef LDPS_NAME
#undef LDPS_ARITY
  Instruction instruction{parse_enum<Function>(json.at(0), kNames), {}};
  const size_t arity = kArity[int(instruction.function)];
  check(json.size() == 1 + arity, "a function has the wrong number of arguments");
  for (size_t i = 0; i < 3; ++i) {
    instruction.arguments[i] = int(parse_integer(json.at(i < arity ? 1 + i : 1)));
  }
  return instruction;
}

Elementwise parse_epilogue(const Json& json) {
  Elementwise epilogue;
  for (const Json& load : get_array(json.at("loads"))) epilogue.loads.push_back(parse_view(load));
  for (const Json& instruction : get_array(json.at("code")))
    epilogue.code.push_back(parse_instruction(instruction));
  for (const Json& store : get_array(json.at("stores"))) {
    epilogue.stores.push_back({int(parse_integer(store.at(0))), parse_view(store.at(1))});
  }
  return epilogue;
}

Kernel parse_kernel(const Json& json) {
  Kernel kernel{
      json.at("name"), parse_integer(json.at("size")), json.at("flops"), {}, parse_epilogue(json)};
  const auto get_view = [&](const char* key) { return parse_view(json.at(key)); };
  const auto get_size = [&](const char* key) { return parse_integer(json.at(key), 1); };
  const auto get_pair = [&](const char* key, Index minimum) {
    return parse_integers<2>(json.at(key), minimum);
  };
  const auto get_indices = [&](const char* key) {
    std::vector<int> values;
    for (const Json& element : get_array(json.at(key)))
      values.push_back(int(parse_integer(element)));
    return values;
  };
  const std::string kind = json.at("kind");
  if (kind == "product") {
    kernel.main_op = Gemm{get_view("a"), get_view("b"), get_size("batch"), get_size("m"),
                          int(get_size("k_rank"))};
  } else if (kind == "convolution") {
    kernel.main_op =
        Convolution{get_view("x"),         get_view("weight"),      get_pair("out", 1),
                    get_pair("stride", 1), get_pair("dilation", 1), get_pair("pad", -kMaxFloats)};
  } else if (kind == "sparse") {
    kernel.main_op =
        Sparse{get_view("x"), get_indices("starts"), get_indices("columns"), json.at("weights")};
  } else if (kind == "reduction") {
    constexpr const char* kNames[] = {"sum", "mean", "max", "moments", "dots"};
    kernel.main_op = Reduction{parse_enum<Reduction::Kind>(json.at("reduce"), kNames),
                               get_view("a"),
                               get_view("b"),
                               get_view("first"),
                               get_view("second"),
                               json.at("eps")};
  } else {
    check(kind == "map",
          "unknown kernel kind; expected product, convolution, sparse, reduction or map");
  }
  return kernel;
}

Network parse_network(const Json& json) {
  Network network;
  network.inputs = parse_integer(json.at("inputs"), 1);
  network.outputs = parse_integer(json.at("outputs"), 1);
  network.saved = parse_integer(json.at("saved"));
  network.scratch = parse_integer(json.at("scratch"));
  network.table = parse_view(json.at("table"));
  for (const ProgramKind kind : kProgramKinds) {
    const char* name = kProgramNames[int(kind)];
    if (kind == ProgramKind::jvp && !json.contains(name)) continue;  // the only optional program
    for (const Json& kernel : get_array(json.at(name))) {
      network.programs[int(kind)].push_back(parse_kernel(kernel));
    }
  }
  return network;
}

}  // namespace

Plan::Plan(std::string_view bytes) {
  check_version(bytes);
  std::uint64_t stored_checksum;
  std::memcpy(&stored_checksum, bytes.data() + bytes.size() - sizeof stored_checksum,
              sizeof stored_checksum);
  bytes.remove_suffix(sizeof stored_checksum);
  check(stored_checksum == compute_checksum(bytes),
        "checksum mismatch: the file is truncated or modified");
  bytes.remove_prefix(bytes.find('\n') + 1);
  const size_t json_end = bytes.find('\n');
  check(json_end != bytes.npos, "no constants follow its JSON line");
  std::string_view constant_bytes = bytes.substr(json_end + 1);
  parse_json(bytes.substr(0, json_end), [&](const Json& json) {
    for (const auto& item : json.at("networks").items()) {
      networks[parse_enum<int>(item.key(), kNetworkNames)] = parse_network(item.value());
    }
    for (const auto& item : json.at("arrays").items()) {
      arrays[item.key()] = parse_view(item.value());
    }
    json.at("alpha_bar").get_to(alpha_bar);
    if (!json.at("manifest").is_null()) manifest = parse_manifest(json.at("manifest"));
    const size_t flow_size = json.contains("flow_size") ? parse_integer(json.at("flow_size")) : 0;
    check(flow_size <= constant_bytes.size(), "flow_size exceeds the size of the file");
    flow = constant_bytes.substr(constant_bytes.size() - flow_size);
    constant_bytes.remove_suffix(flow_size);
  });
  check(
      constant_bytes.size() >= sizeof(float) && constant_bytes.size() / sizeof(float) <= kMaxFloats,
      "the constant count must be from 1 to 2^31 - 1");
  constants.resize(constant_bytes.size() / sizeof(float));
  std::memcpy(constants.data(), constant_bytes.data(), constants.size() * sizeof(float));
  resource_estimate = check_plan(*this);
}

std::span<const float> Plan::array(const std::string& name) const {
  const auto entry = arrays.find(name);
  if (entry == arrays.end()) return {};
  const StridedView& view = entry->second;
  return {constants.data() + view.offset, size_t(count_elements(view.dims))};
}

std::span<const float> Plan::get_time_basis(size_t output) const {
  return array("time_basis_" + std::to_string(output));
}

std::span<const float> Plan::get_error_modes(size_t output) const {
  return array("error_modes_" + std::to_string(output));
}

}  // namespace ldps
