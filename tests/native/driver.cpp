// Runs a plan with each instruction set and precision that the processor supports, on one thread
// and on three. Reads float32 arrays from standard input and writes them to standard output.
//
//   driver settings                                lists the instruction sets and precisions
//   driver network PLAN STEP                       reads x and dy; writes y and dx
//   driver rto|ldps PLAN SAMPLES STEPS PARAMETER   reads wells; writes fields
//   driver flow PROBLEM                            reads θ; writes states, a VJP and a JVP
//   driver overrun|race PLAN                       commits an error that a sanitizer must report
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <future>
#include <sstream>

#include "backends/cpu/cpu.h"
#include "flow/solver.h"
#include "inference/runtime.h"
#include "samplers/rto.h"
#include "samplers/rules.h"

using namespace ldps;

namespace {

using Floats = std::vector<float>;
using Arguments = std::vector<std::string>;

// Returns each supported (instruction set, precision) pair.
std::vector<std::pair<std::string, Precision>> list_settings() {
  std::vector<std::pair<std::string, Precision>> supported;
  for (const std::string& isa : cpu::list_supported_isas()) {
    supported.emplace_back(isa, Precision::fp32);
    if (cpu::supports_bf16(isa)) supported.emplace_back(isa, Precision::bf16);
  }
  return supported;
}

Floats read_input() {
  Floats values;
  for (float chunk[1024]; const size_t count = std::fread(chunk, sizeof(float), 1024, stdin);) {
    values.insert(values.end(), chunk, chunk + count);
  }
  return values;
}

// Runs the denoiser at timestep `step`. `input` holds x and dy; the result holds y and dx.
Floats run_network(const Runtime& runtime, const Floats& input, int step) {
  const Network& network = *runtime.plan()[Net::denoiser];
  const auto stream = runtime.backend().open_stream({1, 1});
  const Tensor x = stream->upload_constant(std::span(input).first(network.inputs));
  const Tensor dy = stream->upload_constant(std::span(input).last(network.outputs));
  const Tensor y = stream->allocate_tensor(1, dy.cols), dx = stream->allocate_tensor(1, x.cols);
  stream->forward(Net::denoiser, x, y, step);
  // The second VJP is correct only if the first preserved the saved activations.
  for (int i = 0; i < 2; ++i) stream->vjp(Net::denoiser, dy, dx);
  Floats result(input.size());
  stream->download(result.data(), y);
  stream->download(result.data() + y.cols, dx);
  return result;
}

// Owns wells at cell centres. `rows` holds four arrays with one element per well: the cell index,
// whether the observation is a head, the value and 1 / σ.
class CentredWells {
 public:
  CentredWells(std::span<const float> rows, Index output_size)
      : well_count_(rows.size() / 4), rows_(rows) {
    for (size_t i = 0; i < well_count_; ++i) {
      const bool is_head = rows[well_count_ + i] != 0;
      observation_operator_.add_entry(Index(rows[i]) + (is_head ? 0 : output_size), 1);
      observation_operator_.finish_row();
    }
  }

  ObservationModel get_view() const {
    return {&observation_operator_, rows_.subspan(2 * well_count_, well_count_),
            make_diagonal_noise(rows_.last(well_count_))};
  }

 private:
  size_t well_count_;
  std::span<const float> rows_;
  CsrMatrix observation_operator_;
};

// Returns the fields sampled for the wells in `input`. First cancels a run, then samples from two
// threads concurrently: sample 0 with the entire thread pool, and the others with one thread each.
Floats run_sampler(const Runtime& runtime, const Floats& input, const Arguments& arguments) {
  const CentredWells well_storage(input, runtime.plan()[Net::surrogate]->outputs);
  const ObservationModel wells = well_storage.get_view();
  const Index sample_count = std::stoi(arguments.at(2));
  const Index cell_count = runtime.plan()[Net::surrogate]->inputs;
  const int steps = std::stoi(arguments.at(3));
  const double parameter = std::stod(arguments.at(4));
  const MapEstimate estimate = arguments[0] == "ldps"
                                   ? MapEstimate()
                                   : find_map_estimate(runtime.backend(), runtime.plan(), wells,
                                                       runtime.get_gaussian_fits()[0], {});
  const SamplerFactory sampler = arguments[0] == "ldps"
                                     ? make_ldps_sampler(steps, make_normalised_rule(parameter))
                                     : make_rto_sampler(runtime.backend(), runtime.plan(), estimate,
                                                        {steps, /*is_fixed=*/true}, parameter);

  Floats fields(sample_count * cell_count), predicted(sample_count * wells.rows());
  const auto draw_samples = [&](Index first, Index count, const ProgressCallback& progress) {
    const Ensemble ensemble{count,
                            0,
                            std::uint64_t(first),
                            nullptr,
                            &fields[first * cell_count],
                            &predicted[first * wells.rows()]};
    runtime.sample(sampler, wells, ensemble, progress);
  };
  struct Cancelled {};
  try {
    draw_samples(0, sample_count, [](double) { throw Cancelled{}; });
    throw std::logic_error("the run was not cancelled");
  } catch (const Cancelled&) {
  }
  auto background_task = std::async(std::launch::async, draw_samples, 0, 1, ProgressCallback{});
  draw_samples(1, sample_count - 1, [](double) {});
  background_task.get();
  return fields;
}

// Solves for the rows of `theta`, from the solutions for half of it. Returns the states s, Jᵀs and
// Jθ.
Floats run_flow(std::string_view bytes, const std::string& isa, const Floats& theta) {
  const auto problem = std::make_shared<flow::Problem>(bytes, isa);
  const Index theta_size = problem->get_theta_size(), state_size = problem->get_state_size();
  const int count = int(std::ssize(theta) / theta_size);
  Floats start = theta, result(count * (2 * state_size + theta_size));
  for (float& value : start) value /= 2;
  float *states = result.data(), *d_theta = states + count * state_size;
  flow::Solver solver(problem);
  solver.predict(count, {start.data(), theta_size}, {states, state_size});
  solver.predict(count, {theta.data(), theta_size}, {states, state_size});
  solver.compute_vjp({states, state_size}, {d_theta, theta_size});
  solver.compute_jvp({theta.data(), theta_size}, {d_theta + count * theta_size, state_size});
  return result;
}

// Causes a buffer overflow (`fault` is "overrun") or a data race inside a kernel.
Floats trigger_fault(const Runtime& runtime, const std::string& fault) {
  const auto stream = runtime.backend().open_stream({1, 1});
  const Tensor x = stream->allocate_tensor(1, 64);
  const auto negate = [&](const Tensor& y) { stream->apply(Function::neg, y, y); };
  if (fault == "overrun") {
    negate(x.columns(0, 128));
  } else {
    const auto background_task = std::async(std::launch::async, negate, x);
    negate(x);
  }
  return {};
}

// Runs the command named by arguments[0].
Floats run_command(const Runtime& runtime, const Floats& input, const Arguments& arguments) {
  const std::string& command = arguments[0];
  if (command == "network") return run_network(runtime, input, std::stoi(arguments.at(2)));
  if (command == "rto" || command == "ldps") return run_sampler(runtime, input, arguments);
  return trigger_fault(runtime, command);
}

}  // namespace

int main(int argc, char** argv) {
  const Arguments arguments(argv + 1, argv + argc);
  if (arguments.at(0) == "settings") {
    for (const auto& [isa, precision] : list_settings()) {
      std::printf("%s %s\n", isa.c_str(), precision == Precision::bf16 ? "bf16" : "fp32");
    }
    return 0;
  }
  std::ostringstream plan;
  plan << std::ifstream(arguments.at(1), std::ios::binary).rdbuf();
  const Floats input = read_input();
  for (const auto& [isa, precision] : list_settings()) {
    for (const int threads : {1, 3}) {
      const Floats result =
          arguments[0] == "flow"
              ? run_flow(plan.view(), isa, input)
              : run_command(Runtime(plan.view(), threads, isa, precision), input, arguments);
      if (!result.empty()) std::fwrite(result.data(), sizeof(float), result.size(), stdout);
    }
  }
}
