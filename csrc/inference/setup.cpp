#include "inference/setup.h"

#include <algorithm>

#include "core/text.h"
#include "inference/error_scale.h"
#include "inference/outliers.h"
#include "inference/row_groups.h"

namespace ldps {
namespace {

constexpr int kMaxExclusionRounds = 5;
constexpr Index kMinRowCount = 5;  // fewer rows cannot identify an outlier
// More outliers than this indicate a systematic error, which the check against the prior reports.
constexpr Index kRowsPerOutlier = 8, kMaxOutliers = 256;
constexpr size_t kMaxNamedRows = 10;
// A Gaussian fit overstates the prior term of sharp facies. A surrogate's error widens the limit
// enough for that, but a flow solver has none.
constexpr double kLearnedPriorWeight = 0.5;
// Above this rank of a learned prior's Jacobian, a second fit is costly and widens no interval.
constexpr Index kMaxRefinedLearnedRank = 320;

Index get_max_outlier_count(Index row_count) {
  if (row_count < kMinRowCount) return 0;
  return std::clamp(row_count / kRowsPerOutlier, Index{1}, kMaxOutliers);
}

// At the optimum the prior term is at most χ² with one degree of freedom for each direction that
// the data inform. A search that overshot and stalled leaves more.
bool is_stalled(const MapEstimate& estimate) {
  const double rank = double(estimate.jacobian.rows);
  return estimate.compute_prior_term() > rank + 3 * std::sqrt(2 * rank);
}

// A setup and the results of its tests.
struct Assessment {
  Setup setup;
  std::optional<Warning> conflict{};
  std::vector<Index> outlier_candidates{};

  bool has_failed() const { return conflict || !outlier_candidates.empty(); }
  double get_objective() const { return setup.get_map_estimate().compute_objective(); }
};

class SetupSearch {
 public:
  SetupSearch(Backend& backend, const Plan& plan, const GaussianFits& priors,
              const Likelihood& likelihood, std::span<const float> start,
              const ProgressCallback& progress)
      : backend_(backend),
        plan_(plan),
        priors_(priors),
        likelihood_(likelihood),
        start_(start),
        progress_(progress),
        row_count_(likelihood.observations().rows()),
        max_outlier_count_(get_max_outlier_count(row_count_)) {}

  // An unusual field has a larger surrogate error. So if a test fails, it is repeated with the
  // scales that the best fit predicts, which all later tests keep.
  Assessment assess_all_rows() {
    Assessment fast = assess_likelihood(likelihood_, {.start = start_});
    if (fast.has_failed() && needs_error_scales(likelihood_)) {
      std::vector<double> scales = predict_scales(fast.setup);
      for (double& scale : scales) scale = std::max(scale, 1.0);
      if (std::ranges::max(scales) > 1) {
        likelihood_ = likelihood_.with_error_scales(plan_, std::move(scales), false);
        const std::vector<float> start = compute_latent(fast.setup.get_map_estimate());
        fast = assess_likelihood(likelihood_, {.start = start});
      }
    }
    return confirm_assessment(std::move(fast));
  }

  Assessment assess_without_rows(const std::vector<Index>& excluded_rows) {
    return confirm_assessment(
        assess_likelihood(likelihood_.exclude_rows(plan_, excluded_rows), {.start = start_}));
  }

  // Returns the setup without the outliers, if nonlinear refits confirm the candidates of
  // `all_rows` and the prior explains all other rows. If the outliers are most of an output's rows,
  // the error is systematic, and is stored in `all_rows.conflict` instead.
  std::optional<Setup> exclude_outliers(Assessment& all_rows) {
    if (all_rows.outlier_candidates.empty()) return {};
    Assessment current = all_rows;
    std::vector<Index> excluded;
    for (int round = 0; round < kMaxExclusionRounds && !current.outlier_candidates.empty();
         ++round) {
      excluded.insert(excluded.end(), current.outlier_candidates.begin(),
                      current.outlier_candidates.end());
      if (Index(excluded.size()) > max_outlier_count_ + 1) return {};  // + 1 for a tied pair
      current = assess_without_rows(excluded);
    }
    if (current.conflict || !current.outlier_candidates.empty()) return {};

    const double threshold = get_outlier_threshold(row_count_);
    std::vector<float> predicted = predict_rows(current.setup);
    const ErrorModel errors = current.setup.likelihood.get_error_model();
    const std::vector<double> residual = errors.compute_residual(predicted.data());
    const auto is_predicted = [&](Index row) {
      const auto [mean, standard_deviation] = errors.predict_residual(row, residual);
      return std::abs(residual[row] - mean) <= threshold * standard_deviation;
    };
    if (std::erase_if(excluded, is_predicted)) {
      if (excluded.empty()) return {};
      current = assess_without_rows(excluded);
      predicted = predict_rows(current.setup);
    }
    // The likelihood-ratio form of the test, which needs no linearisation.
    const double improvement = all_rows.get_objective() - current.get_objective();
    if (current.conflict || improvement < threshold * threshold) return {};
    const Likelihood& likelihood = current.setup.likelihood;
    if (auto conflict = find_excluded_output(likelihood, *plan_.manifest, predicted)) {
      all_rows.conflict = std::move(conflict);
      return {};
    }
    std::ranges::sort(excluded);
    Warning warning = describe_outliers(likelihood.get_error_model(), excluded, predicted);
    warning.message += describe_excluded_series(likelihood);
    current.setup.warnings = {warning};
    return current.setup;
  }

  // Predicts the scale of the surrogate's error at the best fit of `setup`, and fits again with
  // that scale and the error's correlation in space.
  void refine_surrogate_error(Setup& setup) {
    if (!needs_error_scales(setup.likelihood) && setup.likelihood.get_error_scales().empty())
      return;
    const MapEstimate& estimate = setup.get_map_estimate();
    if (!estimate.prior->exact && estimate.jacobian.rows > kMaxRefinedLearnedRank) return;
    const std::vector<float> start = compute_latent(estimate);
    setup.likelihood = setup.likelihood.with_error_scales(plan_, predict_scales(setup), true);
    setup.families.clear();  // their row bases can be large
    setup.families = compute_family_probabilities(backend_, plan_, setup.likelihood.weighted(),
                                                  priors_, progress_, {.start = start});
    for (const Family& family : setup.families) gradients += family.estimate.gradients;
  }

  double gradients = 0;  // the cost of all searches so far

 private:
  // The fast search can stall far from the optimum, as it does with many wells close together.
  // So the annealed search runs if the fast one stalls, and to confirm any failed test.
  Assessment confirm_assessment(Assessment fast) {
    if (!fast.has_failed() && !is_stalled(fast.setup.get_map_estimate())) return fast;
    Assessment annealed = assess_likelihood(fast.setup.likelihood, {.is_annealed = true});
    const double min_improvement =
        fast.has_failed() ? 0 : double(fast.setup.get_map_estimate().jacobian.rows);
    return annealed.get_objective() < fast.get_objective() - min_improvement ? std::move(annealed)
                                                                             : std::move(fast);
  }

  bool needs_error_scales(const Likelihood& likelihood) const {
    return has_error_scale(plan_) && !likelihood.is_surrogate_error_negligible(plan_);
  }

  std::vector<double> predict_scales(const Setup& setup) {
    ErrorScales scales = predict_error_scales(backend_, plan_, setup.get_map_estimate());
    gradients += scales.gradients;
    return std::move(scales.values);
  }

  Assessment assess_likelihood(const Likelihood& likelihood, const SearchOptions& options) {
    Assessment result{
        {likelihood, compute_family_probabilities(backend_, plan_, likelihood.weighted(), priors_,
                                                  progress_, options)}};
    for (const Family& family : result.setup.families) gradients += family.estimate.gradients;
    const ErrorModel& errors = likelihood.get_error_model();
    const MapEstimate& estimate = result.setup.get_map_estimate();
    const bool needs_slack = plan_.has_flow() && !estimate.prior->exact;
    result.conflict =
        find_prior_conflict(errors, estimate, plan_.manifest->parameters, compute_theta(estimate),
                            needs_slack ? kLearnedPriorWeight : 1);
    result.outlier_candidates = find_outlier_candidates(errors, estimate, max_outlier_count_);
    return result;
  }

  std::vector<float> compute_latent(const MapEstimate& estimate) {
    const auto stream = backend_.open_stream({1, 1});
    const Coordinates coordinates(*stream, *estimate.prior, 1);
    std::vector<float> latent(estimate.prior->latent);
    stream->download(latent.data(), coordinates.to_latent(stream->upload_constant(estimate.point)));
    return latent;
  }

  // Returns θ at `estimate`, or nothing if the model has no parameters.
  std::vector<float> compute_theta(const MapEstimate& estimate) {
    if (plan_.manifest->parameters.empty()) return {};
    const auto stream = backend_.open_stream({1, 1});
    ForwardMap forward_map(*stream, plan_, 1, {});
    const Coordinates coordinates(*stream, *estimate.prior, 1);
    const Tensor point = stream->upload_constant(estimate.point);
    std::vector<float> theta(plan_.manifest->theta_size());
    stream->download(theta.data(), forward_map.decode(coordinates.to_latent(point)));
    return theta;
  }

  std::vector<float> predict_rows(const Setup& setup) {
    gradients += 0.5;
    return predict_readings(backend_, plan_, setup.likelihood.weighted(), setup.get_map_estimate());
  }

  Warning describe_outliers(const ErrorModel& errors, const std::vector<Index>& rows,
                            const std::vector<float>& predicted) const {
    const std::vector<double> residual = errors.compute_residual(predicted.data());
    std::vector<std::string> parts;
    for (const Index row : std::span(rows).first(std::min(rows.size(), kMaxNamedRows))) {
      // Includes the error that the row shares with the others, such as its well's bias.
      const double expected = predicted[row] - errors.predict_residual(row, residual).mean;
      parts.push_back(
          describe_reading(likelihood_.observations(), row, "the fit to the rest", expected));
    }
    if (rows.size() > parts.size()) {
      parts.push_back("and " + format_thousands(Index(rows.size() - parts.size())) + " more");
    }
    return {"outlier", join_strings(parts, "; "), rows};
  }

  Backend& backend_;
  const Plan& plan_;
  const GaussianFits& priors_;
  Likelihood likelihood_;
  const std::span<const float> start_;
  const ProgressCallback& progress_;
  const Index row_count_, max_outlier_count_;
};

}  // namespace

const MapEstimate& Setup::get_map_estimate() const {
  return std::ranges::max_element(families, {}, &Family::probability)->estimate;
}

Setup prepare_inversion(Backend& backend, const Plan& plan, const GaussianFits& priors,
                        const Likelihood& likelihood, std::span<const float> start, bool check,
                        const ProgressCallback& progress) {
  SetupSearch search(backend, plan, priors, likelihood, start, progress);
  Assessment all_rows = search.assess_all_rows();
  std::optional<Setup> without_outliers = search.exclude_outliers(all_rows);
  if (check && !without_outliers && all_rows.conflict)
    throw Error(Cause::data, all_rows.conflict->message);

  Setup setup = check && without_outliers ? *without_outliers : std::move(all_rows.setup);
  search.refine_surrogate_error(setup);
  setup.gradients = search.gradients;
  if (without_outliers) {
    Warning warning = without_outliers->warnings[0];
    const Index outlier_count = Index(warning.rows.size());
    const std::string subject =
        outlier_count == 1 ? "1 outlier was" : format_thousands(outlier_count) + " outliers were";
    const char* action = check ? " excluded from the fit: " : " fitted, since the check is off: ";
    warning.message = subject + action + warning.message;
    if (!check) warning.code = "suspected_outlier";
    setup.warnings = {warning};
  }
  if (!check && all_rows.conflict) {
    setup.warnings.push_back(*all_rows.conflict);
  } else if (const auto warning = find_conflicting_readings(
                 without_outliers ? without_outliers->likelihood : likelihood)) {
    setup.warnings.push_back(*warning);
  }
  return setup;
}

}  // namespace ldps
