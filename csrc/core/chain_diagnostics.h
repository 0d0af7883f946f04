// Convergence diagnostics of Markov chains, as Vehtari et al. define them (Bayesian Analysis 16(2),
// 2021) and ArviZ computes them.
#pragma once

#include "core/linear_algebra.h"

namespace ldps {

struct ChainDiagnostics {
  double r_hat;  // rank-normalised split R-hat: the larger of the bulk and the folded statistic
  double ess;    // bulk effective sample size
};

// `draws` is (chains, draws per chain), finite, with at least 4 columns. If no chain moves, `r_hat`
// is infinite and `ess` is 1.
ChainDiagnostics diagnose_chains(const Matrix& draws);

}  // namespace ldps
