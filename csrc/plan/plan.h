// A plan: the compiled networks, as plain data that depends on no instruction set or device.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/functions.h"
#include "core/manifest.h"

namespace ldps {

// `step` is row t of the network's table. `saved` stays valid from a forward program through its
// VJPs and JVPs, and `scratch` during one program.
enum class MemorySpace { constant, step, input, output, saved, scratch };
inline constexpr int kMemorySpaceCount = 6;

struct Dim {
  Index size, stride;
};

// The floats at offset + Σ index · stride, visited in row-major order of `dims`.
struct StridedView {
  MemorySpace space = MemorySpace::constant;
  Index offset = 0;
  std::vector<Dim> dims;
  Index buffer = -1;  // ID of the underlying tensor; −1 in views that a backend constructs
};

inline Index count_elements(std::span<const Dim> dims) {
  Index total = 1;
  for (const Dim& dim : dims) total *= dim.size;
  return total;
}

struct Instruction {
  Function function;
  std::array<int, 3> arguments;  // value indices; unused entries repeat the first
};

struct Store {
  int value;
  StridedView to;
};

// Value 0 is the result of the kernel's `main_op`; the `loads` follow, then the results of `code`.
struct Elementwise {
  std::vector<StridedView> loads;
  std::vector<Instruction> code;
  std::vector<Store> stores;
};

// Produces [batch, m, n]. The dims of `a` span (batch, m, k), and those of `b` (batch, k, n). In
// both, k consists of the same `k_rank` axes. n is the last axis of `b`, and is contiguous.
struct Gemm {
  StridedView a, b;
  Index batch, m;
  int k_rank;
};

// Produces [group, image, y, x, output channel] from x (image, y, x, channel) and a dense weight
// (group, ky, kx, input channel, output channel).
struct Convolution {
  StridedView x, weight;
  std::array<Index, 2> out, stride, dilation, pad;
};

// Produces [outer, row, inner] = Σ weight · x[outer, column, inner], with weights in CSR format.
// The last two axes of `x` are column and inner; inner is contiguous.
struct Sparse {
  StridedView x;
  std::vector<int> starts, columns;
  std::vector<float> weights;
};

// Reduces dense `a` (outer, rows, runs, run) over rows and run, into `first` and `second`: for
// `moments`, the mean and 1 / sqrt(variance + eps); for `dots`, the means of a and of a · b.
struct Reduction {
  enum class Kind { sum, mean, max, moments, dots } kind;
  StridedView a, b, first, second;
  float eps;
};

// A main operation, and an element-wise `epilogue` fused onto its `size` results.
struct Kernel {
  std::string name;
  Index size;
  double flops;
  std::variant<std::monostate, Gemm, Convolution, Sparse, Reduction> main_op;
  Elementwise epilogue;
};

// The programs of a network. The forward program maps x to y, and writes the saved values. The
// others only read those: the VJP maps dy to dx = Jᵀ dy, and the JVP maps dx to dy = J dx.
enum class ProgramKind { forward, vjp, jvp };
inline constexpr std::array kProgramKinds{ProgramKind::forward, ProgramKind::vjp, ProgramKind::jvp};
inline constexpr const char* kProgramNames[] = {"forward", "vjp", "jvp"};

// One value for each program of a network, indexed by int(ProgramKind).
template <class T>
using PerProgram = std::array<T, kProgramKinds.size()>;

struct Network {
  const std::vector<Kernel>& operator[](ProgramKind kind) const { return programs[int(kind)]; }
  Index get_input_size(ProgramKind kind) const {
    return kind == ProgramKind::vjp ? outputs : inputs;
  }
  Index get_output_size(ProgramKind kind) const {
    return kind == ProgramKind::vjp ? inputs : outputs;
  }

  Index inputs, outputs, saved, scratch;
  StridedView table;                         // (steps, width)
  PerProgram<std::vector<Kernel>> programs;  // empty for a program that was not compiled
};

enum class Net { denoiser, decoder, surrogate };
inline constexpr int kNetworkCount = 3;
inline constexpr const char* kNetworkNames[kNetworkCount] = {"denoiser", "decoder", "surrogate"};

// Upper bounds per sample: memory in floats, and the arithmetic operations of all programs.
struct ResourceEstimate {
  double floats = 0, operations = 0;
};

struct Plan {
  // Throws unless `bytes` is intact, from this version, and safe to run (plan/validation.h).
  explicit Plan(std::string_view bytes);

  const std::optional<Network>& operator[](Net net) const { return networks[int(net)]; }
  bool has_jvp(Net net) const { return (*this)[net] && !(*(*this)[net])[ProgramKind::jvp].empty(); }
  // Whether a flow problem replaces the surrogate network. Its time bases are the identity.
  bool has_flow() const { return !flow.empty(); }
  Index get_theta_size() const {
    return has_flow() ? manifest->theta_size() : (*this)[Net::surrogate]->inputs;
  }
  // Returns the model's array `name`, such as a statistic of the prior; empty if it is absent.
  std::span<const float> array(const std::string& name) const;
  // The arrays (modes, times) and (q, times) of the output with index `output`, or empty.
  std::span<const float> get_time_basis(size_t output) const;
  std::span<const float> get_error_modes(size_t output) const;

  std::vector<float> constants;
  std::array<std::optional<Network>, kNetworkCount> networks;
  std::map<std::string, StridedView> arrays;
  std::vector<double> alpha_bar;
  std::optional<Manifest> manifest;  // absent in a plan of standalone networks
  std::string flow;  // the MessagePack that flow::Problem parses and validates, or empty
  ResourceEstimate resource_estimate;
};

const char* get_engine_version();

// Throws unless `start` begins with this version's plan signature. The error message names `file`.
void check_version(std::string_view start, const std::string& file = "model.plan");

// A plan ends with the checksum of its other bytes. It detects corruption but is not cryptographic.
std::uint64_t compute_checksum(std::string_view bytes);

}  // namespace ldps
