#include "core/chain_diagnostics.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace ldps {
namespace {

// Newton's method on the logarithm of the tail probability, which is concave.
double compute_normal_quantile(double probability) {
  const double tail = std::min(probability, 1 - probability);
  double x = std::sqrt(-2 * std::log(2 * tail)), step;
  do {
    const double tail_at_x = std::erfc(x / std::numbers::sqrt2) / 2;
    const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
    step = std::log(tail_at_x / tail) * tail_at_x / density;
    x += step;
  } while (std::abs(step) > 1e-4);
  return probability < 0.5 ? -x : x;
}

// Returns each half of a chain as a row. The middle draw of an odd count is dropped.
Matrix split_chains(const Matrix& draws) {
  Matrix halves(2 * draws.rows, draws.cols / 2);
  for (Index chain = 0; chain < draws.rows; ++chain) {
    std::copy_n(draws[chain], halves.cols, halves[2 * chain]);
    std::copy_n(draws[chain] + draws.cols - halves.cols, halves.cols, halves[2 * chain + 1]);
  }
  return halves;
}

// Replaces each value by the normal quantile of its rank. Ties get their mean rank.
Matrix normalize_ranks(const std::vector<double>& values, Index row_count) {
  const Index count = Index(values.size());
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Index a, Index b) { return values[a] < values[b]; });
  Matrix scores(row_count, count / row_count);
  for (Index first = 0, end = 0; first < count; first = end) {
    while (++end < count && values[order[end]] == values[order[first]]) continue;
    const double rank = double(first + 1 + end) / 2;
    const double score = compute_normal_quantile((rank - 0.375) / (double(count) + 0.25));
    for (Index i = first; i < end; ++i) scores.values[order[i]] = float(score);
  }
  return scores;
}

// Returns the distance of each value from the median. The count is even.
std::vector<double> fold_at_median(std::vector<double> values) {
  std::vector<double> sorted = values;
  std::sort(sorted.begin(), sorted.end());
  const double median = (sorted[sorted.size() / 2 - 1] + sorted[sorted.size() / 2]) / 2;
  for (double& value : values) value = std::abs(value - median);
  return values;
}

class ChainMoments {
 public:
  explicit ChainMoments(Matrix chains) : centered_(std::move(chains)) {
    const double length = double(centered_.cols), chain_count = double(centered_.rows);
    double mean_sum = 0, squared_mean_sum = 0;
    for (Index chain = 0; chain < centered_.rows; ++chain) {
      float* const row = centered_[chain];
      const double mean = std::accumulate(row, row + centered_.cols, 0.0) / length;
      for (Index i = 0; i < centered_.cols; ++i) row[i] -= float(mean);
      mean_sum += mean;
      squared_mean_sum += mean * mean;
    }
    const double autocovariance = compute_autocovariance(0);
    within_variance_ = autocovariance * length / (length - 1);
    total_variance_ =
        autocovariance + (squared_mean_sum - mean_sum * mean_sum / chain_count) / (chain_count - 1);
  }

  double compute_r_hat() const {
    return within_variance_ > 0 ? std::sqrt(total_variance_ / within_variance_) : INFINITY;
  }

  // Sums the autocorrelations in pairs, by Geyer's initial monotone sequence.
  double compute_ess() const {
    if (!(within_variance_ > 0)) return 1;
    double sum = 0, bound = INFINITY, even = 1, pair = 1 + compute_autocorrelation(1);
    for (Index lag = 2; lag + 2 < centered_.cols && pair > 0; lag += 2) {
      bound = std::min(bound, pair);
      sum += bound;
      even = compute_autocorrelation(lag);
      pair = even + compute_autocorrelation(lag + 1);
    }
    const double draw_count = double(centered_.values.size());
    const double autocorrelation_time = 2 * sum - 1 + (pair < 0 ? std::max(even, 0.0) : even);
    return draw_count / std::max(autocorrelation_time, 1 / std::log10(draw_count));
  }

 private:
  double compute_autocovariance(Index lag) const {
    double sum = 0;
    for (Index chain = 0; chain < centered_.rows; ++chain) {
      const float* const row = centered_[chain];
      sum = std::inner_product(row + lag, row + centered_.cols, row, sum);
    }
    return sum / double(centered_.values.size());
  }

  double compute_autocorrelation(Index lag) const {
    return 1 - (within_variance_ - compute_autocovariance(lag)) / total_variance_;
  }

  Matrix centered_;  // each chain less its mean
  double within_variance_, total_variance_;
};

}  // namespace

ChainDiagnostics diagnose_chains(const Matrix& draws) {
  const Matrix halves = split_chains(draws);
  const std::vector<double> values(halves.values.begin(), halves.values.end());
  const ChainMoments bulk(normalize_ranks(values, halves.rows));
  const ChainMoments folded(normalize_ranks(fold_at_median(values), halves.rows));
  return {std::max(bulk.compute_r_hat(), folded.compute_r_hat()), bulk.compute_ess()};
}

}  // namespace ldps
