#include "samplers/families.h"

#include <algorithm>
#include <numbers>

#include "core/random.h"

namespace ldps {
namespace {

constexpr double kMinRelativeProbability = 1e-4;        // below this, a family is not sampled
constexpr std::uint32_t kFamilyDrawIndex = 0xFFFFFFFF;  // a draw index that no sampler uses

// ln p(d | family), up to a constant, by Laplace's approximation at the MAP estimate.
double compute_log_evidence(Stream& stream, const MapEstimate& estimate) {
  const NoiseLevel level = make_prior_level(stream, *estimate.prior, estimate.jacobian);
  return -(estimate.compute_objective() - estimate.decrement + level.log_determinant) / 2;
}

double draw_uniform(std::uint64_t seed, std::uint64_t sample) {
  float normal[4];
  normal4(seed, sample, kFamilyDrawIndex, 0, normal);
  return std::erfc(normal[0] / std::numbers::sqrt2) / 2;
}

// A batch runs once for each family that it holds, since a sampler's rows share their constants.
class MixtureSampler {
 public:
  MixtureSampler(const Context& context, std::span<const SamplerFactory> factories,
                 std::vector<double> cumulative_probabilities)
      : context_(context), cumulative_probabilities_(std::move(cumulative_probabilities)) {
    for (const SamplerFactory& factory : factories)
      samplers_.push_back(factory(context.with_progress(advance_)));
  }

  LastEvaluation draw(const Tensor& z, std::uint64_t seed, SampleIndices samples) {
    std::vector<std::vector<float>> masks(samplers_.size());
    for (int row = 0; row < context_.batch; ++row) {
      const auto family_bound =
          std::lower_bound(cumulative_probabilities_.begin(), cumulative_probabilities_.end() - 1,
                           draw_uniform(seed, samples[row]));
      std::vector<float>& mask = masks[family_bound - cumulative_probabilities_.begin()];
      mask.resize(context_.batch);
      mask[row] = 1;
    }
    family_run_count_ =
        double(std::ranges::count_if(masks, [](const auto& mask) { return !mask.empty(); }));

    Stream& stream = context_.stream;
    stream.apply(Function::copy, noise_, z);
    LastEvaluation last_evaluation = LastEvaluation::elsewhere;
    for (size_t k = 0; k < masks.size(); ++k) {
      if (masks[k].empty()) continue;
      stream.upload(mask_, masks[k].data());
      stream.apply(Function::copy, family_z_, noise_);
      last_evaluation = samplers_[k](family_z_, seed, samples);
      stream.apply(Function::where, z, mask_, family_z_, z);
    }
    return family_run_count_ == 1 ? last_evaluation : LastEvaluation::elsewhere;
  }

 private:
  const Context context_;
  const std::vector<double> cumulative_probabilities_;
  double family_run_count_ = 1;
  const ProgressCounter advance_ = [this](double samples) {
    context_.advance(samples / family_run_count_);
  };
  std::vector<Sampler> samplers_;
  const Tensor noise_ = context_.allocate_latent(), family_z_ = context_.allocate_latent(),
               mask_ = context_.allocate_scalar();
};

}  // namespace

std::vector<Family> compute_family_probabilities(Backend& backend, const Plan& plan,
                                                 const ObservationModel& observation_model,
                                                 const GaussianFits& priors,
                                                 const ProgressCallback& progress,
                                                 const SearchOptions& options) {
  std::vector<Family> families;
  for (const auto& prior : priors)
    families.push_back(
        {find_map_estimate(backend, plan, observation_model, prior, progress, options), 1});
  if (families.size() == 1) return families;

  // `probability` holds the log evidence until the softmax below.
  const auto stream = backend.open_stream({1, 1});
  for (Family& family : families)
    family.probability = compute_log_evidence(*stream, family.estimate);
  const double max_log_evidence =
      std::ranges::max_element(families, {}, &Family::probability)->probability;
  double sum = 0;
  for (Family& family : families) {
    family.probability = std::exp(family.probability - max_log_evidence);
    sum += family.probability;
  }
  require(std::isfinite(sum), Cause::sampling,
          "the evidence for the prior's families became NaN or infinite");
  for (Family& family : families) family.probability /= sum;
  return families;
}

bool is_sampled(const Family& family, std::span<const Family> families) {
  const double max_probability =
      std::ranges::max_element(families, {}, &Family::probability)->probability;
  return family.probability >= kMinRelativeProbability * max_probability;
}

SamplerFactory make_mixture_sampler(
    std::span<const Family> families,
    const std::function<SamplerFactory(const Family&)>& make_sampler) {
  std::vector<SamplerFactory> factories;
  std::vector<double> cumulative_probabilities;
  double sum = 0;
  for (const Family& family : families) {
    sum += family.probability;
    if (!is_sampled(family, families)) continue;
    factories.push_back(make_sampler(family));
    cumulative_probabilities.push_back(sum);
  }
  if (factories.size() == 1) return factories[0];
  return [factories, cumulative_probabilities](const Context& context) -> Sampler {
    return std::bind_front(
        &MixtureSampler::draw,
        std::make_shared<MixtureSampler>(context, factories, cumulative_probabilities));
  };
}

}  // namespace ldps
