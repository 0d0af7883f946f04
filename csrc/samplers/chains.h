// A set of Markov chains that adapt their move together, and run until they have mixed. Results
// depend on neither the thread count nor the batch size. See docs/explanation/mcmc.md.
#pragma once

#include "core/chain_diagnostics.h"
#include "samplers/hmc.h"

namespace ldps {

inline constexpr Index kChainCount = 8;

struct StoppingRule {
  double min_ess, max_r_hat;
  Index max_gradients_per_chain;  // the work limit, which excludes the warm-up
  Index min_draw_count = 0;       // over all chains; takes precedence over the work limit

  bool is_met(const ChainDiagnostics& diagnostics) const {
    return diagnostics.ess >= min_ess && diagnostics.r_hat <= max_r_hat;
  }
};

class ChainSet {
 public:
  // Row c of `latents` (kChainCount, latent) starts chain c. `progress` receives an estimate of the
  // completed fraction. The referenced arguments must outlive the set.
  ChainSet(Backend& backend, const Plan& plan, const ObservationModel& observation_model,
           const MapEstimate& estimate, Matrix latents, std::uint64_t seed,
           ProgressCallback progress);

  // Adapts the move, then draws until `rule` is met or its work limit is reached. Returns the
  // largest R-hat and the least ESS over the metric's axes and the log density. Call it once.
  ChainDiagnostics run(const StoppingRule& rule);

  // Returns `rule.min_draw_count` latents, evenly spaced. Row i is from chain i % kChainCount.
  Matrix select_draws() const;
  MoveSettings make_move_settings() const;
  Index get_draws_per_chain() const { return draws_per_chain_; }
  double get_gradient_count() const { return gradient_count_; }

 private:
  // Runs after each move of the chains [first, first + count), on their stream's thread. Each
  // stream creates one.
  using MoveCallback = std::function<void(HmcKernel&, Index first, Index count, Index move)>;
  using MoveCallbackFactory = std::function<MoveCallback(const Context&, const MoveSettings&)>;

  int get_step_count() const;
  void run_moves(Index move_count, double final_progress, const MoveCallbackFactory& make_callback);
  void adapt(Index move_count, bool fits_metric, double final_progress);
  void thin_draws(Index draws_per_chain);
  void draw_until(Index draws_per_chain, double final_progress);
  ChainDiagnostics diagnose() const;

  struct Trace {
    std::vector<float> summaries;  // for each draw, the axes' components and the potential
    std::vector<std::vector<float>> latents;  // of every `thinning_stride_`-th draw
  };

  Backend& backend_;
  const Plan& plan_;
  const ObservationModel& observation_model_;
  const std::shared_ptr<const GaussianFit> prior_;
  const std::uint64_t seed_;
  const ProgressCallback progress_;
  Matrix latents_;  // the chains' current states
  Metric metric_;
  double step_size_;
  std::vector<Trace> traces_;
  Index move_count_ = 0, draws_per_chain_ = 0, selected_count_ = 0, thinning_stride_ = 1;
  double gradient_count_ = 0, completed_fraction_ = 0;
};

}  // namespace ldps
