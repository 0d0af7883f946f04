#include "samplers/coordinates.h"

#include <algorithm>

#include "core/error.h"

namespace ldps {

GaussianFit::GaussianFit(Stream& stream, const Plan& plan, Index family)
    : latent(plan[Net::denoiser]->inputs) {
  const size_t family_count = plan.array("latent_tail").size();
  require(family_count && !plan.array("latent_variance").empty(), Cause::model,
          "the plan has no prior statistics");
  const auto get_family_array = [&](const char* name) {
    const auto all_families = plan.array(name);
    return all_families.subspan(all_families.size() / family_count * family,
                                all_families.size() / family_count);
  };
  const auto leading_variance = get_family_array("latent_variance"),
             trailing_variance = get_family_array("latent_tail");
  exact = !get_family_array("gaussian_families").empty() &&
          get_family_array("gaussian_families")[0] != 0;
  rank = Index(leading_variance.size());
  size = rank + latent;
  variance.assign(size, trailing_variance[0]);
  std::copy(leading_variance.begin(), leading_variance.end(), variance.begin());
  total_variance = double(trailing_variance[0]) * double(latent - rank);
  for (const float value : leading_variance) total_variance += value;
  // A direction with a smaller variance is below the float32 rounding error of the others.
  for (float& value : variance) value = std::max(value, float(1e-10 * total_variance));
  mean = stream.upload_constant(get_family_array("latent_mean"));
  basis = stream.upload_constant(get_family_array("latent_basis"), rank);
}

const Tensor& Coordinates::to_direction(const Tensor& x) const {
  stream_.gemm_nn(latent_, x.columns(0, prior.rank), prior.basis);
  stream_.apply(Function::add, latent_, latent_, x.columns(prior.rank, prior.latent));
  return latent_;
}

void Coordinates::from_direction(const Tensor& x, const Tensor& direction) const {
  const Tensor leading = x.columns(0, prior.rank), trailing = x.columns(prior.rank, prior.latent);
  stream_.gemm_nt(leading, direction, prior.basis);
  stream_.gemm_nn(trailing, leading, prior.basis);
  stream_.apply(Function::sub, trailing, direction, trailing);
}

const Tensor& Coordinates::to_latent(const Tensor& x, double scale) const {
  stream_.axpby(latent_, scale, to_direction(x), scale, prior.mean);
  return latent_;
}

void Coordinates::fill_normal(const Tensor& x, std::uint64_t seed, SampleIndices samples,
                              int draw) const {
  stream_.fill_normal(latent_, seed, samples, draw);
  from_direction(x, latent_);
}

}  // namespace ldps
