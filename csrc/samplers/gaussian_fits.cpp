#include "samplers/gaussian_fits.h"

#include <algorithm>
#include <cmath>

#include "core/linear_algebra.h"

namespace ldps {
namespace {

using enum Function;

constexpr int kDrawsPerLevel = 6;
// Noise levels run from the largest standard deviation to kMinRelativeLevel times the rms one.
constexpr double kLevelRatio = 2.5, kMinRelativeLevel = 0.1;
// Added to the variances that whiten the difference, to hide the rounding errors of 16-bit
// networks: fractions of ρ² and of the latent's mean variance.
constexpr double kNoiseFloor = 0.05, kSignalFloor = 0.1;
// One bimodal direction gives about 1, and a UNet that was trained on a Gaussian prior about 0.01.
constexpr double kMaxDeparture = 0.1;

// Returns the Frobenius norm of E[d dᵀ], where d is the denoiser's estimate minus the Gaussian's,
// in the Gaussian's posterior standard deviations. One large direction among many shows in that
// norm.
double measure_departure(Stream& stream, const Plan& plan, const GaussianFit& prior, int timestep) {
  const double alpha_bar = plan.alpha_bar[timestep];
  const double noise_variance = std::max(1 - alpha_bar, 1e-8) / alpha_bar;  // ρ²
  const double floor =
      kNoiseFloor + kSignalFloor * prior.total_variance / double(prior.latent) / noise_variance;
  std::vector<float> host_noisy_std, host_gain, host_weight;
  for (const double variance : prior.variance) {
    const double noisy_variance = variance + noise_variance;
    host_noisy_std.push_back(float(std::sqrt(noisy_variance)));
    host_gain.push_back(float(std::sqrt(noise_variance) / noisy_variance));
    host_weight.push_back(float(1 / std::sqrt(variance / noisy_variance + floor)));
  }
  const Coordinates coordinates(stream, prior, 1);
  const Tensor noisy_std = stream.upload_constant(host_noisy_std),
               gain = stream.upload_constant(host_gain),
               weight = stream.upload_constant(host_weight), x = coordinates.allocate(),
               difference = coordinates.allocate(),
               epsilon = stream.allocate_tensor(1, prior.latent);
  Matrix differences(kDrawsPerLevel, prior.size);
  for (int i = 0; i < kDrawsPerLevel; ++i) {
    coordinates.fill_normal(x, 0, i, timestep);
    stream.apply(mul, x, x, noisy_std);
    stream.forward(Net::denoiser, coordinates.to_latent(x, std::sqrt(alpha_bar)), epsilon,
                   timestep);
    coordinates.from_direction(difference, epsilon);
    stream.apply(mul, x, x, gain);  // the Gaussian's ε
    stream.apply(sub, difference, difference, x);
    stream.apply(mul, difference, difference, weight);
    stream.download(differences[i], difference);
  }
  Matrix gram = multiply_transposed(differences, differences);
  for (int i = 0; i < kDrawsPerLevel; ++i) gram[i][i] = 0;
  return std::sqrt(sum_squares(gram.values) / (kDrawsPerLevel * (kDrawsPerLevel - 1)));
}

bool matches_denoiser(Stream& stream, const Plan& plan, const GaussianFit& prior) {
  const double min_level =
      kMinRelativeLevel * std::sqrt(prior.total_variance / double(prior.latent));
  for (double level = std::sqrt(std::ranges::max(prior.variance)); level > min_level;
       level /= kLevelRatio) {
    const double departure = measure_departure(stream, plan, prior, find_timestep(plan, level));
    if (!(departure < kMaxDeparture)) return false;
  }
  return true;
}

}  // namespace

int find_timestep(const Plan& plan, double noise_level) {
  return int(std::lower_bound(plan.alpha_bar.begin(), plan.alpha_bar.end() - 1,
                              1 / (1 + noise_level * noise_level), std::greater()) -
             plan.alpha_bar.begin());
}

GaussianFits load_gaussian_fits(Backend& backend, const Plan& plan) {
  const auto stream = backend.open_stream({1, 1});
  const size_t family_count = plan.array("latent_tail").size();
  GaussianFits fits;
  do {
    const auto fit = std::make_shared<GaussianFit>(*stream, plan, Index(fits.size()));
    if (family_count == 1 && plan.array("gaussian_families").empty())
      fit->exact = matches_denoiser(*stream, plan, *fit);
    fits.push_back(fit);
  } while (fits.size() < family_count);
  return fits;
}

}  // namespace ldps
