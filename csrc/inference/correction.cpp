#include "inference/correction.h"

#include <numeric>

#include "core/text.h"
#include "samplers/refit.h"

namespace ldps {
namespace {

// A sample has converged once the squared change of its whitened shift is below these fractions of
// the rows, and of the informed directions when it is projected on them.
constexpr double kMaxChangePerRow = 0.15, kMaxChangePerDirection = 0.25;
// A first run can be final if the surrogate's error adds at most this factor to each row's σ.
constexpr double kMaxSigmaRatio = 1.05;
// A sample keeps its best run after this many candidates have not fitted.
constexpr int kMaxPoorCandidates = 2;
// The correction fails after this many runs of one sample are dry or fail, or as many of all
// samples before any is valid.
constexpr Index kMaxInvalidRuns = 200;
// The first runs' median χ² may be this many times the limit that allows for the surrogate's error.
constexpr double kMaxMismatchFactor = 100;

// The uses of random numbers in a round. Their attempt numbers exceed those of BatchSampler.
enum class RandomUse : std::uint64_t { replacement = 1, perturbation };

struct SampleState {
  Index candidate_run_count = 0, invalid_run_count = 0;
  int poor_candidate_count = 0;
  double best_chi2 = INFINITY;  // of the run that the ensemble holds
  bool is_replaced = false;
};

enum class Action { finish, refit, replace };

bool has_gaussian_prior(const Setup& setup) {
  return std::ranges::all_of(setup.families, [&](const Family& family) {
    const bool is_most_probable = &family.estimate == &setup.get_map_estimate();
    return is_most_probable ? family.estimate.prior->exact : !is_sampled(family, setup.families);
  });
}

// Each pending sample has a candidate, which takes one run per round. So the round's index, and
// with it every random number, depends on that sample's history alone.
class Correction {
 public:
  Correction(Backend& backend, const Plan& plan, const CorrectionRequest& request,
             const Ensemble& ensemble, const ProgressCallback& progress)
      : request_(request),
        ensemble_(ensemble),
        progress_(progress),
        errors_(request.likelihood.get_error_model()),
        is_gaussian_(has_gaussian_prior(request.setup)),
        fields_(ensemble.samples, plan.get_theta_size()),
        latents_(ensemble.samples, plan.manifest->latent_size()),
        predicted_(ensemble.samples, target_model_.rows()),
        state_{latents_[0], fields_[0], predicted_[0],
               Matrix(ensemble.samples, request.setup.get_map_estimate().prior->size), predicted_},
        refitter_(backend, plan, original_model_, request.setup.get_map_estimate(), target_model_,
                  is_gaussian_, ensemble.first, check_cancellation_) {
    std::copy_n(ensemble.fields, fields_.values.size(), fields_[0]);
    std::copy_n(ensemble.latents, latents_.values.size(), latents_[0]);
    std::copy_n(ensemble.predicted, predicted_.values.size(), predicted_[0]);
    for (Index row = 0; row < predicted_.cols; ++row) {
      has_wider_errors_ |=
          request.setup.likelihood.sigma()[row] > kMaxSigmaRatio * request.likelihood.sigma()[row];
    }
    report_.run_counts.resize(ensemble.samples);
  }

  CorrectionReport run_rounds() {
    std::vector<Index> pending(ensemble_.samples);
    std::iota(pending.begin(), pending.end(), 0);
    for (; !pending.empty(); ++round_) {
      const std::vector<double> readings = run_simulator(pending);
      if (round_ == 0 && request_.check) check_first_runs(readings);
      std::vector<Index> refitted, first_refitted, replaced;
      for (size_t k = 0; k < pending.size(); ++k) {
        const Index i = pending[k];
        const Action action = assess_run(i, &readings[k * predicted_.cols]);
        if (action == Action::replace) replaced.push_back(i);
        if (action != Action::refit) continue;
        refitted.push_back(i);
        if (samples_[i].candidate_run_count == 1) first_refitted.push_back(i);
      }
      pending.clear();
      std::ranges::merge(refitted, replaced, std::back_inserter(pending));
      completed_fraction_ = 1 - double(pending.size()) / double(ensemble_.samples);
      check_cancellation_(0);
      refitter_.recover_perturbations(state_, first_refitted, get_seed(RandomUse::perturbation));
      refitter_.refit(state_, shifts_, refitted);
      draw_replacements(replaced);
    }
    report_.replaced_count = std::ranges::count(samples_, true, &SampleState::is_replaced);
    report_.gradient_count += refitter_.get_gradient_count();
    return std::move(report_);
  }

 private:
  std::uint64_t get_seed(RandomUse use) const {
    return derive_seed(ensemble_.seed, (std::uint64_t(use) << 56) + (std::uint64_t(round_) << 32));
  }

  // A candidate whose refit overflowed is not run, and its readings are NaN.
  std::vector<double> run_simulator(std::span<const Index> offsets) {
    const Index row_count = predicted_.cols;
    std::vector<float> theta;
    std::vector<size_t> positions;
    for (size_t k = 0; k < offsets.size(); ++k) {
      const Index i = offsets[k];
      if (!is_finite(fields_[i], fields_.cols) || !is_finite(predicted_[i], row_count)) continue;
      theta.insert(theta.end(), fields_[i], fields_[i + 1]);
      positions.push_back(k);
      ++report_.run_counts[i];
    }
    std::vector<double> results(positions.size() * row_count, NAN),
        readings(offsets.size() * row_count, NAN);
    if (!theta.empty()) request_.simulator(theta, results);
    const auto& is_head = errors_.get_observations().is_head;
    for (size_t j = 0; j < positions.size(); ++j) {
      for (Index row = 0; row < row_count; ++row) {
        readings[positions[j] * row_count + row] =
            is_head[row] ? results[j * row_count + row] : predicted_[offsets[positions[j]]][row];
      }
    }
    return readings;
  }

  // Shifting samples by a difference that is not the surrogate's error gives meaningless fields.
  void check_first_runs(std::span<const double> readings) const {
    const ErrorModel& errors = request_.setup.likelihood.get_error_model();
    std::vector<double> chi2;
    for (auto run = readings.begin(); run != readings.end(); run += predicted_.cols) {
      const std::vector<float> simulated(run, run + predicted_.cols);
      if (is_finite(simulated.data(), predicted_.cols))
        chi2.push_back(errors.compute_chi2(simulated.data()));
    }
    if (chi2.empty()) return;
    std::ranges::sort(chi2);
    const double median = chi2[(chi2.size() - 1) / 2];
    require(median <= kMaxMismatchFactor * errors.compute_chi2_threshold(), Cause::data,
            "the simulator does not match the model: samples that fit in the model have a median "
            "χ²/N of " +
                format_number(median / double(errors.count_rows()), 3) +
                " in it, allowing for the surrogate's error. Check its units, boundaries and "
                "stresses, and train again if they have changed. check=False corrects anyway");
  }

  Action assess_run(Index i, const double* readings) {
    SampleState& sample = samples_[i];
    const std::vector<float> simulated(readings, readings + predicted_.cols);
    if (!is_finite(simulated.data(), predicted_.cols)) {
      record_invalid_run(i);
      return Action::replace;
    }
    has_valid_run_ = true;
    const bool is_first_run = ++sample.candidate_run_count == 1;
    const bool has_converged = update_shift(i, readings) && !(is_first_run && has_wider_errors_);
    const double chi2 = errors_.compute_chi2(simulated.data());
    // A learned prior's sample has no optimum to converge to, so a typical χ² ends it too.
    const double row_count = double(errors_.count_rows());
    const bool is_typical =
        !is_gaussian_ && !is_first_run && chi2 <= row_count + std::sqrt(2 * row_count);
    // Among runs that fit, the lowest χ² would favour small data perturbations.
    if (chi2 < sample.best_chi2 || chi2 <= chi2_limit_) store_run(i, simulated, chi2);
    if (is_typical || (has_converged && chi2 <= chi2_limit_)) return Action::finish;
    if (!has_converged && sample.candidate_run_count < request_.max_runs) return Action::refit;
    const bool is_kept =
        sample.best_chi2 <= chi2_limit_ || ++sample.poor_candidate_count == kMaxPoorCandidates;
    return is_kept ? Action::finish : Action::replace;
  }

  // Sets the shift W (simulator − surrogate) of sample i. Returns whether it has converged.
  bool update_shift(Index i, const double* readings) {
    std::vector<double> shift(predicted_.cols);
    for (Index row = 0; row < predicted_.cols; ++row)
      shift[row] = readings[row] - predicted_[i][row];
    errors_.get_whitening()->whiten(shift);
    Matrix change(1, predicted_.cols);
    for (Index row = 0; row < predicted_.cols; ++row) {
      change[0][row] = float(shift[row]) - shifts_[i][row];
      shifts_[i][row] = float(shift[row]);
    }
    const Matrix& row_basis = refitter_.get_linearization().row_basis;
    return sum_squares(change.values) <= kMaxChangePerRow * double(errors_.count_rows()) &&
           sum_squares(multiply_transposed(change, row_basis).values) <=
               kMaxChangePerDirection * double(row_basis.rows);
  }

  void store_run(Index i, std::span<const float> simulated, double chi2) {
    std::copy_n(fields_[i], fields_.cols, ensemble_.fields + i * fields_.cols);
    std::copy_n(latents_[i], latents_.cols, ensemble_.latents + i * latents_.cols);
    std::ranges::copy(simulated, ensemble_.predicted + i * predicted_.cols);
    samples_[i].best_chi2 = chi2;
  }

  void record_invalid_run(Index i) {
    SampleState& sample = samples_[i];
    // An earlier run that fitted had not converged: the corrected sample is the invalid one.
    if (sample.best_chi2 <= chi2_limit_) sample.best_chi2 = INFINITY;
    ++sample.invalid_run_count;
    ++invalid_run_count_;
  }

  void draw_replacements(std::span<const Index> offsets) {
    if (offsets.empty()) return;
    const std::string advice =
        ". Check that the simulator reproduces the model's site, and returns a finite value for "
        "every head";
    if (!has_valid_run_ && invalid_run_count_ >= kMaxInvalidRuns) {
      throw InvalidDraws("all " + format_thousands(invalid_run_count_) +
                         " simulator runs were dry or failed" + advice);
    }
    for (const Index i : offsets) {
      if (samples_[i].invalid_run_count >= kMaxInvalidRuns) {
        throw InvalidDraws(format_thousands(kMaxInvalidRuns) + " simulator runs of sample " +
                           std::to_string(ensemble_.first + i) + " were dry or failed" + advice);
      }
      samples_[i].candidate_run_count = 0;
      samples_[i].is_replaced = true;
      std::fill_n(shifts_[i], shifts_.cols, 0);
    }
    const Ensemble candidates{.samples = ensemble_.samples,
                              .seed = get_seed(RandomUse::replacement),
                              .first = ensemble_.first,
                              .initial_noise = nullptr,
                              .fields = fields_[0],
                              .predicted = predicted_[0],
                              .latents = latents_[0],
                              .offsets = offsets};
    report_.gradient_count += request_.sampler(candidates, check_cancellation_).gradient_count;
  }

  const CorrectionRequest& request_;
  const Ensemble& ensemble_;
  const ProgressCallback& progress_;
  double completed_fraction_ = 0;
  const ProgressCallback check_cancellation_ = [this](double) {
    if (progress_) progress_(completed_fraction_);
  };
  const ErrorModel& errors_;
  const double chi2_limit_ = errors_.compute_chi2_threshold();
  const ObservationModel original_model_ = request_.setup.likelihood.weighted(),
                         target_model_ = request_.likelihood.weighted();
  const bool is_gaussian_;
  Matrix fields_, latents_, predicted_;  // of the candidates; the predictions are the surrogate's
  Matrix shifts_ = predicted_;           // zeros
  RefitState state_;
  Refitter refitter_;
  std::vector<SampleState> samples_ = std::vector<SampleState>(ensemble_.samples);
  CorrectionReport report_;
  Index round_ = 0, invalid_run_count_ = 0;
  bool has_wider_errors_ = false, has_valid_run_ = false;
};

}  // namespace

CorrectionReport correct_samples(Backend& backend, const Plan& plan,
                                 const CorrectionRequest& request, const Ensemble& ensemble,
                                 const ProgressCallback& progress) {
  return Correction(backend, plan, request, ensemble, progress).run_rounds();
}

}  // namespace ldps
