#include "inference/outliers.h"

#include <algorithm>
#include <numeric>

namespace ldps {
namespace {

using Doubles = std::vector<double>;

constexpr double kMadToStd = 1.4826;  // median absolute deviation to standard deviation
// Deletions to try after the last significant one, since outliers in a group mask each other.
constexpr size_t kLookahead = 3;
// Two rows are tied if their squared scores differ by less than this.
constexpr double kTieTolerance = 6;
// An extreme outlier distorts the linearisation, so scores this many times lower need a refit.
constexpr double kMaxScoreRatio = 5;
// Below this, a row's squared norm in the basis is an accurate enough bound of its leverage.
constexpr double kMinExactLeverage = 0.05;

// Bayesian linear regression of the whitened data, y = Bᵀu + e, with u ~ N(0, A C Aᵀ) and
// e ~ N(0, I), where A is the compressed Jacobian and B its `row_basis`.
//
// An error in row i moves y along column i of W. With Z = W scaled to unit columns, the rows have
// the precision I − H, where H = (B Z)ᵀ · posterior covariance of u · (B Z) + I − ZᵀZ. Independent
// errors have Z = I, and H is then the hat matrix. Deleting or restoring a row is a rank-one update
// of H, in O(rows · rank).
class LinearRegression {
 public:
  LinearRegression(const ErrorModel& errors, const MapEstimate& estimate)
      : whitening_(errors.is_correlated() ? errors.get_whitening().get() : nullptr),
        basis_(whitening_ ? correlated_basis_ : estimate.row_basis),
        rank_(estimate.row_basis.rows),
        covariance_(compute_gain(estimate)),
        leverage_(estimate.row_basis.cols),
        is_deleted_(estimate.row_basis.cols) {
    // `covariance_` holds the gain until the end.
    compute_residual(estimate);
    if (whitening_) transform_to_rows(estimate.row_basis);
    compute_leverage();
    for (double& value : covariance_) value = -value;
    for (Index k = 0; k < rank_; ++k) covariance_[k * rank_ + k] += 1;
  }

  bool is_deleted(Index row) const { return is_deleted_[row]; }

  // Returns |reading − its prediction from the other undeleted rows|, in predictive standard
  // deviations.
  double get_score(Index row) const {
    return std::abs(residual_[row]) / std::sqrt(get_variance(row));
  }

  // Deletes the row, or restores it, by the Sherman–Morrison formula.
  void toggle_row(Index row) {
    Doubles coupling = compute_column(row);
    const double factor = (is_deleted_[row] ? -1 : 1) / get_variance(row);
    const double shift = factor * residual_[row];
    for (Index i = 0; i < basis_.cols; ++i) {
      residual_[i] += shift * coupling[i];
      leverage_[i] += factor * coupling[i] * coupling[i];
    }
    updates_.push_back({factor, std::move(coupling)});
    is_deleted_[row] = !is_deleted_[row];
  }

 private:
  // The term factor · vector · vectorᵀ of H.
  struct Update {
    double factor;
    Doubles vector;
  };

  template <class A, class B>
  static double compute_dot(const A* a, const B* b, Index size) {
    return std::transform_reduce(a, a + size, b, 0.0, std::plus(), std::multiplies<double>());
  }

  // (I + A C Aᵀ)⁻¹, which is I minus the posterior covariance of u.
  static Doubles compute_gain(const MapEstimate& estimate) {
    std::vector<float> prior_std = estimate.prior->variance;
    for (float& value : prior_std) value = std::sqrt(value);
    Matrix whitened = estimate.jacobian;
    scale_columns(whitened, prior_std);
    Doubles gain = compute_gram(whitened);
    for (Index k = 0; k < whitened.rows; ++k) gain[k * whitened.rows + k] += 1;
    invert_positive_definite(gain, whitened.rows);
    return gain;
  }

  // −r after one Gauss–Newton step: −r + Bᵀ (B r + gain · (A x − B r)).
  void compute_residual(const MapEstimate& estimate) {
    const Matrix& basis = estimate.row_basis;
    Doubles projected(rank_), difference(rank_);
    for (Index k = 0; k < rank_; ++k) {
      projected[k] = compute_dot(basis[k], estimate.residual.data(), basis.cols);
      difference[k] =
          compute_dot(estimate.jacobian[k], estimate.point.data(), estimate.jacobian.cols) -
          projected[k];
    }
    const Doubles correction = multiply_covariance(difference);
    for (const float value : estimate.residual) residual_.push_back(-value);
    for (Index k = 0; k < rank_; ++k) add_scaled(residual_, projected[k] + correction[k], basis[k]);
  }

  // Multiplies the basis and the residual by Z.
  void transform_to_rows(const Matrix& row_basis) {
    inverse_norms_ = whitening_->compute_column_norms();
    for (double& value : inverse_norms_) value = value > 0 ? 1 / value : 0;
    correlated_basis_ = whitening_->multiply_rows(row_basis);
    scale_columns(correlated_basis_,
                  std::vector<float>(inverse_norms_.begin(), inverse_norms_.end()));
    whitening_->whiten_transposed(residual_);
    for (size_t i = 0; i < residual_.size(); ++i) residual_[i] *= inverse_norms_[i];
  }

  // ‖b‖² − bᵀ gain b, for each column b of B Z.
  void compute_leverage() {
    for (Index k = 0; k < rank_; ++k) {
      for (Index i = 0; i < basis_.cols; ++i) leverage_[i] += double(basis_[k][i]) * basis_[k][i];
    }
    std::vector<Index> rows;
    for (Index i = 0; i < basis_.cols; ++i) {
      if (leverage_[i] >= kMinExactLeverage) rows.push_back(i);
    }
    Matrix columns(rank_, Index(rows.size())), gain(rank_, rank_);
    gain.values.assign(covariance_.begin(), covariance_.end());
    for (Index k = 0; k < rank_; ++k) {
      for (Index j = 0; j < columns.cols; ++j) columns[k][j] = basis_[k][rows[j]];
    }
    const Matrix product = multiply_matrices(gain, columns);
    for (const Index i : rows)
      leverage_[i] = 1 - std::abs(1 - leverage_[i]);  // B has rounding errors
    for (Index k = 0; k < rank_; ++k) {
      for (Index j = 0; j < columns.cols; ++j)
        leverage_[rows[j]] -= double(columns[k][j]) * product[k][j];
    }
  }

  double get_variance(Index row) const {
    return std::max(is_deleted_[row] ? 1 + leverage_[row] : 1 - leverage_[row], 1e-10);
  }

  template <class Real>
  static void add_scaled(Doubles& sum, double factor, const Real* values) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * values[i];
  }

  Doubles multiply_covariance(const Doubles& x) const {
    Doubles result(rank_);
    for (Index k = 0; k < rank_; ++k)
      result[k] = compute_dot(&covariance_[k * rank_], x.data(), rank_);
    return result;
  }

  // Returns column `row` of H.
  Doubles compute_column(Index row) const {
    Doubles result(basis_.cols), basis_column(rank_);
    if (whitening_) {
      result[row] = -inverse_norms_[row];
      whitening_->whiten(result);
      whitening_->whiten_transposed(result);
      for (Index i = 0; i < basis_.cols; ++i) result[i] *= inverse_norms_[i];
      result[row] = 0;  // the diagonal of I − ZᵀZ
    }
    for (Index k = 0; k < rank_; ++k) basis_column[k] = basis_[k][row];
    const Doubles coefficients = multiply_covariance(basis_column);
    for (Index k = 0; k < rank_; ++k) add_scaled(result, coefficients[k], basis_[k]);
    for (const auto& [factor, vector] : updates_)
      add_scaled(result, factor * vector[row], vector.data());
    return result;
  }

  const Whitening* const whitening_;  // null if the errors are independent
  Matrix correlated_basis_;
  const Matrix& basis_;  // B Z
  const Index rank_;
  Doubles inverse_norms_;  // of the columns of W
  Doubles covariance_, residual_, leverage_;
  std::vector<Update> updates_;
  std::vector<bool> is_deleted_;
};

// Returns each row's score, divided by the scores' robust standard deviation if that exceeds 1. A
// high median score indicates a large network error on this field, a wrong σ or a systematic error
// in the data.
Doubles compute_scores(const LinearRegression& regression, const ErrorModel& errors) {
  Doubles scores, included_scores;
  for (Index i = 0; i < errors.get_observations().rows(); ++i) {
    scores.push_back(regression.get_score(i));
    if (!errors.is_excluded(i) && !regression.is_deleted(i)) included_scores.push_back(scores[i]);
  }
  const auto median = included_scores.begin() + (included_scores.size() - 1) / 2;
  std::ranges::nth_element(included_scores, median);
  for (double& score : scores) score /= std::max(1.0, kMadToStd * *median);
  return scores;
}

}  // namespace

double get_outlier_threshold(Index row_count) {
  return std::sqrt(2 * std::log(1000 * double(row_count)));
}

std::vector<Index> find_outlier_candidates(const ErrorModel& errors, const MapEstimate& estimate,
                                           Index max_count) {
  if (max_count < 1) return {};
  const double threshold = get_outlier_threshold(errors.get_observations().rows());
  LinearRegression regression(errors, estimate);
  const Doubles initial_scores = compute_scores(regression, errors);

  // Forward deletion of the highest score, as in the generalised ESD test.
  Doubles scores = initial_scores;
  std::vector<Index> deleted_rows;
  for (size_t significant_count = 0; Index(deleted_rows.size()) < max_count &&
                                     deleted_rows.size() < significant_count + kLookahead;) {
    for (const Index row : deleted_rows) scores[row] = -1;
    deleted_rows.push_back(std::ranges::max_element(scores) - scores.begin());
    if (scores[deleted_rows.back()] > threshold) significant_count = deleted_rows.size();
    regression.toggle_row(deleted_rows.back());
    scores = compute_scores(regression, errors);
  }
  // Backward pass: restore the rows that the remaining ones predict.
  const auto get_score = [&](Index row) { return scores[row]; };
  while (!deleted_rows.empty()) {
    const auto lowest = std::ranges::min_element(deleted_rows, {}, get_score);
    if (scores[*lowest] > threshold) break;
    regression.toggle_row(*lowest);
    deleted_rows.erase(lowest);
    scores = compute_scores(regression, errors);
  }
  if (deleted_rows.empty()) return {};

  const Index worst_row = std::ranges::max(deleted_rows, {}, get_score);
  std::erase_if(deleted_rows,
                [&](Index row) { return scores[row] * kMaxScoreRatio < scores[worst_row]; });
  // Where two rows contradict only each other, either may be the outlier: return both.
  for (Index i = 0; i < errors.get_observations().rows(); ++i) {
    const double gap = initial_scores[worst_row] * initial_scores[worst_row] -
                       initial_scores[i] * initial_scores[i];
    const bool is_tied = initial_scores[i] > threshold && std::abs(gap) < kTieTolerance;
    if (is_tied && !regression.is_deleted(i) && scores[i] <= threshold) deleted_rows.push_back(i);
  }
  return deleted_rows;
}

}  // namespace ldps
