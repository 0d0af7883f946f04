#include "samplers/rules.h"

namespace ldps {
namespace {

using enum Function;

// scale = −ζ / ‖x‖, or 0 (no guidance) where x is 0.
void set_normalised_scale(Stream& stream, const Tensor& scale, double zeta, const Tensor& x,
                          const Tensor& norm) {
  stream.dot(norm, x, x);
  stream.apply(sqrt, norm, norm);
  stream.apply(div, scale, -zeta, norm);
  stream.apply(where, scale, norm, scale, 0);
}

}  // namespace

GradientNormaliser::GradientNormaliser(const Context& context, double zeta)
    : stream_(context.stream),
      zeta_(zeta),
      magnitudes_(context.allocate_latent()),
      ones_(context.allocate_latent()),
      norm_(context.allocate_scalar()) {
  stream_.apply(copy, ones_, 1);
}

void GradientNormaliser::operator()(const Tensor& g, const Tensor& scale) const {
  Stream& stream = stream_;
  // Σ g² overflows long before g does, so g is first divided by its 1-norm.
  stream.apply(abs, magnitudes_, g);
  stream.dot(norm_, magnitudes_, ones_);
  stream.apply(where, norm_, norm_, norm_, 1);
  stream.apply(div, g, g, norm_);
  set_normalised_scale(stream, scale, zeta_, g, norm_);
}

RuleFactory make_normalised_rule(double zeta) {
  return [=](const Context& context) -> Rule {
    return [normalise = GradientNormaliser(context, zeta)](const DdimStep& step) {
      step.tweedie.differentiate();
      normalise(step.tweedie.gradient, step.scale);
    };
  };
}

RuleFactory make_dps_rule(double zeta) {
  return [=](const Context& context) -> Rule {
    return [=, norm = context.allocate_scalar()](const DdimStep& step) {
      const Tensor& residual = step.tweedie.differentiate();
      set_normalised_scale(context.stream, step.scale, zeta, residual, norm);
    };
  };
}

}  // namespace ldps
