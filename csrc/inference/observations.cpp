#include "inference/observations.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.h"
#include "core/text.h"

namespace ldps {
namespace {

constexpr double kNoDataMarker = 1e30;  // simulators mark dry and inactive cells with ±1e30
constexpr Index kMaxNamedRows = 3;      // in one error message

// The relative difference allowed between covariances that should be equal: float32's rounding.
constexpr double kCovarianceTolerance = 1e-6;

// Row i may be NaN if may_be_blank(i).
void validate_column(const Labels& labels, const std::string& name, std::span<const double> column,
                     const Labels::RowPredicate& may_be_blank) {
  labels.reject(
      [&](Index i) { return std::isnan(column[i]) ? !may_be_blank(i) : std::isinf(column[i]); },
      name + " is missing, NaN or infinite");
  labels.reject([&](Index i) { return std::abs(column[i]) >= kNoDataMarker; },
                name + " is a no-data marker (±1e30 or beyond)");
}

void validate_sigma_range(const Labels& labels, const std::string& name,
                          std::span<const double> column) {
  labels.reject([&](Index i) { return column[i] < 0 || column[i] >= kNoDataMarker; },
                [&](Index i) {
                  return name + " must be at least 0 and below 1e30, not " +
                         format_number(column[i], 6);
                });
}

void validate_noise_level(const std::string& name, std::optional<double> level) {
  if (!level || (*level >= 0 && *level < kNoDataMarker)) return;
  throw Error(Cause::input, name + " must be one finite number that is not negative, not " +
                                format_number(*level, 15));
}

// Sets σ = noise.relative · rms(the output's heads) in each head row that has no σ.
void apply_relative_noise(Observations& observations, const Noise& noise) {
  struct Sums {
    double squares = 0, count = 0;
  };
  // A blank output is valid only where the model has one output, whose index is 0.
  std::map<int, Sums> sums_by_output;
  const auto get_sums = [&](Index row) -> Sums& {
    return sums_by_output[std::max(observations.output[row], 0)];
  };
  Index head_count = 0;
  for (Index i = 0; i < observations.rows(); ++i) {
    if (!observations.is_head[i]) continue;
    Sums& sums = get_sums(i);
    sums.squares += observations.value[i] * observations.value[i];
    ++sums.count;
    ++head_count;
  }
  require(head_count > 0, Cause::input,
          "noise is relative to the heads, and there are none: give sigma");
  // Together with relative noise, a single sigma applies to the log_k rows only.
  const bool overrides_sigma = noise.scalar_sigma && head_count < observations.rows();
  bool is_applied = false;
  for (Index i = 0; i < observations.rows(); ++i) {
    if (!observations.is_head[i] || !(overrides_sigma || std::isnan(observations.sigma[i])))
      continue;
    const Sums& sums = get_sums(i);
    observations.sigma[i] = *noise.relative * std::sqrt(sums.squares / sums.count);
    observations.relative_noise[i] = *noise.relative;
    is_applied = true;
  }
  require(is_applied, Cause::input, "both noise and sigma are given for every head: give only one");
}

// Validates the covariance, and sets `sigma` from its diagonal. A `sigma` that is already set must
// equal that, as it does in observations that were saved.
void apply_covariance(Observations& observations, const Noise& noise) {
  require(!noise.relative, Cause::input, "both noise and covariance are given: give only one");
  const Index row_count = observations.rows();
  const Labels& labels = observations.labels;
  const auto get_entry = [&](Index i, Index j) {
    return (*observations.covariance)[i * row_count + j];
  };
  const auto describe_entry = [&](Index i, Index j) {
    return "covariance[" + std::to_string(i) + ", " + std::to_string(j) + "] is " +
           format_number(get_entry(i, j), 10);
  };
  std::vector<double> sigma;
  for (Index i = 0; i < row_count; ++i) sigma.push_back(std::sqrt(get_entry(i, i)));
  labels.reject([&](Index i) { return !(sigma[i] < kNoDataMarker); },
                [&](Index i) {
                  return describe_entry(i, i) + "; a variance must be finite and not negative";
                });
  for (Index i = 0; i < row_count; ++i) {
    for (Index j = 0; j < row_count; ++j) {
      if (!std::isfinite(get_entry(i, j)))
        throw Error(Cause::input, describe_entry(i, j) + "; expected a finite number");
      if (j < i && std::abs(get_entry(i, j) - get_entry(j, i)) >
                       kCovarianceTolerance * sigma[i] * sigma[j]) {
        throw Error(Cause::input, "covariance must be symmetric, but " + describe_entry(j, i) +
                                      " and " + describe_entry(i, j));
      }
    }
  }
  labels.reject(
      [&](Index i) {
        return std::abs(observations.sigma[i] - sigma[i]) > kCovarianceTolerance * sigma[i];
      },
      "both sigma and covariance are given, and sigma is not the square root of the covariance's "
      "diagonal: give only one");
  observations.sigma = std::move(sigma);
}

}  // namespace

std::string format_row_label(Index row, const std::string& name, Index line) {
  if (!name.empty()) return name;
  return line ? "line " + std::to_string(line) : "row " + std::to_string(row);
}

std::string Labels::operator[](Index row) const {
  return format_row_label(row, names[row], lines.empty() ? 0 : lines[row]);
}

void Labels::reject(const RowPredicate& is_invalid,
                    const std::function<std::string(Index)>& describe_problem) const {
  std::vector<std::string> row_labels;
  Index first_invalid_row = 0, invalid_count = 0;
  for (Index i = 0; i < Index(names.size()); ++i) {
    if (!is_invalid(i) || ++invalid_count > kMaxNamedRows) continue;
    if (invalid_count == 1) first_invalid_row = i;
    row_labels.push_back((*this)[i]);
    if (!lines.empty() && !names[i].empty())
      row_labels.back() += " (" + format_row_label(i, "", lines[i]) + ")";
  }
  if (!invalid_count) return;
  const std::string suffix =
      invalid_count > kMaxNamedRows
          ? " and " + format_thousands(invalid_count - kMaxNamedRows) + " more"
          : "";
  throw Error(Cause::input,
              join_strings(row_labels) + suffix + ": " + describe_problem(first_invalid_row));
}

void Labels::reject(const RowPredicate& is_invalid, const std::string& problem) const {
  reject(is_invalid, [&](Index) { return problem; });
}

void check_row_count(Index rows) {
  require(rows > 0, Cause::input, "there are no observations");
  require(rows <= kMaxRows, Cause::input,
          "there are " + format_thousands(rows) + " observations; the limit is " +
              format_thousands(kMaxRows));
}

void Observations::fill_optional_columns() {
  time.resize(rows(), NAN);
  cell.resize(rows(), 0);
  bias_sigma.resize(rows(), 0);
  std::ranges::replace_if(bias_sigma, [](double level) { return std::isnan(level); }, 0);
}

void Observations::set_covariance(std::span<const double> values) {
  require(rows() <= kMaxCovarianceRows, Cause::input,
          "there are " + format_thousands(rows()) +
              " observations; the limit with a covariance is " +
              format_thousands(kMaxCovarianceRows));
  require(Index(values.size()) == rows() * rows(), Cause::input,
          "covariance has " + format_thousands(Index(values.size())) + " entries; expected " +
              format_thousands(rows()) + " × " + format_thousands(rows()));
  covariance = std::make_shared<const std::vector<double>>(values.begin(), values.end());
}

void Observations::validate_and_resolve_sigma(const Noise& noise) {
  check_row_count(rows());
  fill_optional_columns();
  validate_column(labels, "value", value, [](Index) { return false; });
  validate_column(labels, "x", x, [&](Index i) { return std::isnan(y[i]); });
  validate_column(labels, "y", y, [&](Index i) { return std::isnan(x[i]); });
  validate_column(labels, "time", time, [](Index) { return true; });
  labels.reject(
      [&](Index i) { return cell[i] < 0; },
      [&](Index i) { return "cell is " + std::to_string(cell[i]) + "; cells count from 1"; });
  validate_sigma_range(labels, "bias_sigma", bias_sigma);
  validate_noise_level("noise", noise.relative);
  validate_noise_level("sigma", noise.scalar_sigma);
  sigma = noise.per_row;
  sigma.resize(rows(), noise.scalar_sigma.value_or(NAN));
  validate_sigma_range(labels, "sigma", sigma);
  if (covariance) apply_covariance(*this, noise);
  const auto is_blank = [](double level) { return std::isnan(level); };
  require(noise.relative || !std::all_of(sigma.begin(), sigma.end(), is_blank), Cause::input,
          "no noise level: give noise (relative, such as 0.01), sigma (absolute, in the values' "
          "units) or a sigma column");
  relative_noise.assign(rows(), 0);
  if (noise.relative) apply_relative_noise(*this, noise);
  labels.reject([&](Index i) { return is_blank(sigma[i]) && !is_head[i]; },
                "a log_k row needs a sigma of its own");
  labels.reject([&](Index i) { return is_blank(sigma[i]); },
                "sigma is missing or NaN; fill it in, or give a noise level");
}

}  // namespace ldps
