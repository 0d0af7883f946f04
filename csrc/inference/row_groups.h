// Checks of groups of rows: those of one output, of one well, or of one position and time.
// See docs/explanation/checks.md.
#pragma once

#include "inference/likelihood.h"
#include "inference/warning.h"

namespace ldps {

// Returns the warning "prior_conflict" if `likelihood` excludes more than half of the rows of an
// output. `predicted` holds each row's prediction by the fit to the included rows.
std::optional<Warning> find_excluded_output(const Likelihood& likelihood, const Manifest& manifest,
                                            std::span<const float> predicted);

// Returns a sentence to append to the warning "outlier" if `likelihood` excludes more than half of
// the readings of a series, and otherwise "".
std::string describe_excluded_series(const Likelihood& likelihood);

// Returns the warning "conflicting_readings" if included rows of one output, position and time
// differ by far more than their measurement errors. Their χ² may not show that, since it counts
// part of the networks' error as independent between them.
std::optional<Warning> find_conflicting_readings(const Likelihood& likelihood);

}  // namespace ldps
