// DiffStateGrad (Zirvi, Tolooshams and Anandkumar, arXiv:2410.03463). For each channel, with U and
// V the fewest singular vectors of z that hold 99% of its energy:
//
//   g ← U Uᵀ g V Vᵀ
//
// An SVD branches on each sample's values, so it runs on the host, and a step waits for the device.
#include "samplers/rules.h"

namespace ldps {
namespace {

constexpr double kEnergyFraction = 0.99;

}  // namespace

RuleFactory make_diffstategrad_rule(double zeta) {
  return [=](const Context& context) -> Rule {
    const Manifest& manifest = *context.plan.manifest;
    const Index height = manifest.latent[1], width = manifest.latent[2];
    const std::vector<float> host_batch(context.batch * manifest.latent_size());
    return [=, z = host_batch, g = host_batch,
            normalise = GradientNormaliser(context, zeta)](const DdimStep& step) mutable {
      step.tweedie.differentiate();
      // Normalising before the projection, as the authors do, lets it shorten the step.
      normalise(step.tweedie.gradient, step.scale);
      context.stream.download(z.data(), step.z);
      context.stream.download(g.data(), step.tweedie.gradient);
      for (size_t offset = 0; offset < z.size(); offset += height * width) {
        project_on_singular_vectors(&g[offset], &z[offset], height, width, kEnergyFraction);
      }
      context.stream.upload(step.tweedie.gradient, g.data());
    };
  };
}

}  // namespace ldps
