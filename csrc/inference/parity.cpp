#include "inference/parity.h"

#include <numeric>

#include "core/random.h"
#include "core/text.h"
#include "samplers/rto.h"
#include "samplers/rules.h"

namespace ldps {
namespace {

using Floats = std::vector<float>;

// Relative L2 error, in the order of `Precision`. An fp16 backend computes derivatives in bf16.
constexpr double kTolerance[] = {5e-3, 0.15, 0.1};
constexpr int kStepCount = 4;
// The candidate samples an ensemble of the default size, since kernels are chosen by batch size.
// The reference repeats the last sample alone.
constexpr Index kSampleCount = 32;

Floats draw_normal(Index count, std::uint32_t draw) {
  Floats values(count + 3);
  for (Index i = 0; i < count; i += 4) normal4(0, 0, draw, std::uint32_t(i / 4), &values[i]);
  values.resize(count);
  return values;
}

double compute_norm(std::span<const float> values) {
  const auto add_square = [](double sum, double value) { return sum + value * value; };
  return std::sqrt(std::accumulate(values.begin(), values.end(), 0.0, add_square));
}

void verify_relative_error(const std::string& name, Floats actual, const Floats& expected,
                           Precision precision) {
  for (size_t i = 0; i < actual.size(); ++i) actual[i] -= expected[i];
  const double error = compute_norm(actual), norm = compute_norm(expected);
  const double tolerance = kTolerance[int(precision)];
  require(error <= tolerance * norm, Cause::device,
          name + " differs from the CPU's by a relative error of " +
              format_number(error / norm, 3) + "; expected at most " + format_number(tolerance, 3));
}

// Returns the result of each program of `net` at `input`; empty for a JVP that is not available.
PerProgram<Floats> run_network(const Runtime& runtime, Net net, const Floats& input) {
  const Network& network = *runtime.plan()[net];
  const auto stream = runtime.backend().open_stream({1, 1});
  const int timestep = net == Net::denoiser ? int(runtime.plan().alpha_bar.size() / 10) : 0;
  PerProgram<Floats> results;
  for (const ProgramKind kind : kProgramKinds) {
    if (kind == ProgramKind::jvp && !stream->has_jvp(net)) continue;
    const Tensor program_input = stream->upload_constant(
        kind == ProgramKind::forward ? input
                                     : draw_normal(network.get_input_size(kind), int(kind)));
    const Tensor output = stream->allocate_tensor(1, network.get_output_size(kind));
    stream->run_program(net, kind, program_input, output, timestep);
    results[int(kind)].resize(output.cols);
    stream->download(results[int(kind)].data(), output);
  }
  return results;
}

// The default sampler around the prior's mean, or the paper's if the plan has no Gaussian fit.
// It refers to `estimate`, which it sets.
SamplerFactory make_parity_sampler(const Runtime& runtime, Index row_count, MapEstimate& estimate) {
  const Plan& plan = runtime.plan();
  if (!plan.arrays.contains("latent_mean"))
    return make_ldps_sampler(kStepCount, make_dps_rule(1e-3));
  estimate.prior = std::make_shared<GaussianFit>(*runtime.backend().open_stream({1, 1}), plan, 0);
  estimate.point = estimate.misfit_gradient = std::vector<float>(estimate.prior->size);
  estimate.jacobian = Matrix(1, estimate.prior->size);
  estimate.row_basis = Matrix(1, row_count);
  estimate.residual.resize(row_count);
  return make_rto_sampler(runtime.backend(), plan, estimate, {kStepCount, /*is_fixed=*/true}, 0);
}

// Returns the latent of sample kSampleCount − 1, from an ensemble of `sample_count` that ends with
// it.
Floats sample_last_latent(const Runtime& runtime, const ObservationModel& observation_model,
                          Index sample_count) {
  const Index latent_size = runtime.plan()[Net::denoiser]->inputs;
  Floats latents(sample_count * latent_size);
  Floats unused_predictions(sample_count * observation_model.rows());
  Ensemble ensemble{};
  ensemble.samples = sample_count;
  ensemble.first = kSampleCount - sample_count;
  ensemble.fields = latents.data();
  ensemble.predicted = unused_predictions.data();
  ensemble.decode = false;
  MapEstimate estimate;
  runtime.sample(make_parity_sampler(runtime, observation_model.rows(), estimate),
                 observation_model, ensemble, {});
  return {latents.end() - latent_size, latents.end()};
}

}  // namespace

void check_parity(const Runtime& candidate, const Runtime& reference, Precision precision) {
  const Plan& plan = reference.plan();
  const Index latent_size = plan[Net::denoiser]->inputs;
  const auto check_latents = plan.array("check_z");
  Floats input = check_latents.empty()
                     ? draw_normal(latent_size, 0)
                     : Floats(check_latents.begin(), check_latents.begin() + latent_size);
  for (const Net net : {Net::denoiser, Net::decoder, Net::surrogate}) {
    if (!plan[net]) continue;
    const std::string name = std::string("the ") + kNetworkNames[int(net)];
    const PerProgram<Floats> actual = run_network(candidate, net, input);
    const PerProgram<Floats> expected = run_network(reference, net, input);
    const PerProgram<const char*> labels{"'s output", "'s VJP", "'s JVP"};
    for (size_t i = 0; i < labels.size(); ++i) {
      if (actual[i].empty() || expected[i].empty()) continue;
      verify_relative_error(name + labels[i], actual[i], expected[i], precision);
    }
    if (net != Net::denoiser) input = expected[int(ProgramKind::forward)];
  }

  // One weak observation of the surrogate's result, so that rounding cannot change which steps are
  // accepted.
  const Floats& state = input;
  const size_t cell = state.size() / 2;
  CsrMatrix observation_operator;
  observation_operator.add_entry(Index(cell), 1);
  observation_operator.finish_row();
  const float inverse_sigma = float(1 / (compute_norm(state) + 1));
  const ObservationModel observation_model{
      &observation_operator, {&state[cell], 1}, make_diagonal_noise({&inverse_sigma, 1})};
  verify_relative_error("a sample after " + std::to_string(kStepCount) + " steps",
                        sample_last_latent(candidate, observation_model, kSampleCount),
                        sample_last_latent(reference, observation_model, 1), precision);
}

}  // namespace ldps
