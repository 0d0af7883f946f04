// Observations, with the validation that needs no model.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <valarray>
#include <vector>

#include "core/manifest.h"

namespace ldps {

inline constexpr Index kMaxRows = 100'000;
inline constexpr Index kMaxCovarianceRows = 4096;
inline constexpr int kUnspecified = -1;  // a layer or an output that is not given

// Returns a row's name for messages: its well's name, else its line in a file (if not 0), else its
// index.
std::string format_row_label(Index row, const std::string& name, Index line);

struct Labels {
  std::vector<std::string> names;  // one per row; a name may be empty
  std::vector<Index> lines;        // one line number per row, or empty

  std::string operator[](Index row) const;

  using RowPredicate = std::function<bool(Index row)>;
  // Throws an error that names the first few rows for which `is_invalid` is true, if there are any.
  // `describe_problem` receives the first of them.
  void reject(const RowPredicate& is_invalid,
              const std::function<std::string(Index first)>& describe_problem) const;
  void reject(const RowPredicate& is_invalid, const std::string& problem) const;
};

// The noise level, as the caller specified it.
struct Noise {
  std::optional<double> relative;      // σ = relative · rms(the output's heads), if a head has no σ
  std::optional<double> scalar_sigma;  // one σ for every row
  std::vector<double> per_row;         // one σ per row, NaN where blank; or empty
};

struct Observations {
  Labels labels;
  std::vector<double> x, y, value;  // x and y are both NaN in a row without coordinates
  std::valarray<bool> is_head;      // otherwise the field itself is measured
  std::vector<int> output, layer;
  std::vector<double> sigma{};           // absolute standard deviations
  std::vector<double> relative_noise{};  // the `Noise::relative` that set each σ, or 0

  // The optional columns, which are empty until `fill_optional_columns`.
  std::vector<double> time{};        // simulation time; NaN if blank
  std::vector<int> cell{};           // from 1 within a layer, in MODFLOW's order; 0 if blank
  std::vector<double> bias_sigma{};  // of an error that a well's readings share; 0 if none
  // The measurement covariance (rows, rows), or null. Copies of the observations share it.
  std::shared_ptr<const std::vector<double>> covariance{};

  Index rows() const { return Index(value.size()); }

  // Fills each empty optional column with blanks, and replaces NaN in `bias_sigma` by 0.
  void fill_optional_columns();
  // Copies the row-major matrix `values`, after checking its size against `rows()`.
  void set_covariance(std::span<const double> values);
  // Checks the columns, which must be equally long or optional and empty, and sets `sigma` and
  // `relative_noise`. With a covariance, `sigma` is the square root of its diagonal.
  void validate_and_resolve_sigma(const Noise& noise);
};

// Throws unless `rows` is within [1, kMaxRows].
void check_row_count(Index rows);

}  // namespace ldps
