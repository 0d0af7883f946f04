// The test of whether the prior can explain the data, and descriptions of the rows that fit worst.
// See docs/explanation/checks.md.
#pragma once

#include "inference/error_model.h"
#include "inference/warning.h"
#include "samplers/map_estimate.h"

namespace ldps {

inline constexpr const char* kDataAdvice =
    ". Check the units, the datum, the wells' positions and the noise level";

// Returns up to three non-excluded rows that fit worst, from `residual` = predicted − value.
std::vector<Index> find_worst_rows(const ErrorModel& errors, std::span<const double> residual);

// Returns a text such as "W1 reads 2 at time 30 where `source` gives 3".
std::string describe_reading(const Observations& observations, Index row, const std::string& source,
                             double predicted);
// The same for each of `rows`, from `residual` = predicted − value.
std::string describe_residuals(const Observations& observations, std::span<const Index> rows,
                               std::span<const double> residual, const std::string& source);

// Returns the warning "prior_conflict" if the prior cannot explain the data. `estimate` must have
// been found with the whitening of `errors`. `theta` is its θ, or empty if `parameters` is.
// `prior_weight` scales the prior term of the χ² that is tested.
std::optional<Warning> find_prior_conflict(const ErrorModel& errors, const MapEstimate& estimate,
                                           std::span<const Parameter> parameters,
                                           std::span<const float> theta, double prior_weight);

}  // namespace ldps
