#include "samplers/chains.h"

#include <algorithm>
#include <numbers>

#include "plan/offsets.h"

namespace ldps {
namespace {

constexpr double kInitialStepSize = 0.25;
constexpr double kMaxStepSize = 0.8;  // two steps then make the quarter turn that decorrelates
constexpr int kMaxStepCount = 64;     // per move
constexpr double kTargetAcceptance = 0.8, kAdaptationGain = 1.5;
// The lengths of the warm-up's windows, in moves. They double until the last holds a quarter of the
// requested ESS, within these bounds.
constexpr Index kFirstWindow = 10, kMinLastWindow = 40, kMaxLastWindow = 160;
constexpr double kWarmUpProgress = 0.2;
// Each round lengthens the chains by the factor that the diagnostics predict, within these bounds.
constexpr Index kMinDrawsPerChain = 40;
constexpr double kMinGrowth = 1.15, kMaxGrowth = 3;

// Returns rows [0, count) of `tensor`.
Matrix download_rows(Stream& stream, const Tensor& tensor, Index count) {
  Matrix rows(count, tensor.cols);
  stream.download(rows[0], tensor.slice(0, count));
  return rows;
}

}  // namespace

ChainSet::ChainSet(Backend& backend, const Plan& plan, const ObservationModel& observation_model,
                   const MapEstimate& estimate, Matrix latents, std::uint64_t seed,
                   ProgressCallback progress)
    : backend_(backend),
      plan_(plan),
      observation_model_(observation_model),
      prior_(estimate.prior),
      seed_(seed),
      progress_(std::move(progress)),
      latents_(std::move(latents)),
      metric_(make_laplace_metric(estimate)),
      step_size_(kInitialStepSize),
      traces_(kChainCount) {}

// A trajectory is a quarter of the period of the slowest axis.
int ChainSet::get_step_count() const {
  const double duration = std::numbers::pi / 2 * metric_.max_std_ratio;
  return int(std::min<double>(std::round(duration / step_size_), kMaxStepCount));
}

MoveSettings ChainSet::make_move_settings() const {
  return {*backend_.open_stream({1, 1}), prior_, metric_, step_size_, get_step_count()};
}

void ChainSet::run_moves(Index move_count, double final_progress,
                         const MoveCallbackFactory& make_callback) {
  const MoveSettings settings = make_move_settings();
  final_progress = std::max(final_progress, completed_fraction_);
  const auto report_progress = [&](double fraction) {
    if (progress_) progress_(std::lerp(completed_fraction_, final_progress, fraction));
  };
  const auto make_worker = [&](Stream& stream, int batch, const ProgressCounter& advance) {
    const auto workspace =
        std::make_shared<SamplerWorkspace>(stream, plan_, batch, observation_model_, advance);
    const Context& context = workspace->context;
    return [&, workspace, kernel = std::make_shared<HmcKernel>(context, settings),
            callback = make_callback(context, settings),
            z = context.allocate_latent()](Index first, Index count) {
      stream.upload(z.slice(0, count), latents_[first]);
      kernel->start(z);
      for (Index move = 0; move < move_count; ++move) {
        kernel->take_move(seed_, first, move_count_ + move, double(count) / double(move_count));
        callback(*kernel, first, count, move);
      }
      stream.download(latents_[first], kernel->compute_latent().slice(0, count));
    };
  };
  run_batches(backend_, kChainCount, report_progress, make_worker);
  move_count_ += move_count;
  gradient_count_ += double(kChainCount * (1 + move_count * settings.step_count));
  completed_fraction_ = final_progress;
}

// Each chain adapts its own step size, so that no stream waits for another. The next window starts
// from their median.
void ChainSet::adapt(Index move_count, bool fits_metric, double final_progress) {
  const Index skipped_count = fits_metric ? move_count / 4 : move_count;
  Matrix positions((move_count - skipped_count) * kChainCount, prior_->size), gradients = positions;
  std::vector<float> step_sizes(kChainCount);
  run_moves(move_count, final_progress, [&](const Context& context, const MoveSettings&) {
    return [&, &stream = context.stream](HmcKernel& kernel, Index first, Index count, Index move) {
      kernel.adapt_step_size(kTargetAcceptance, kAdaptationGain / std::sqrt(double(move + 1)),
                             kMaxStepSize);
      stream.download(&step_sizes[first], kernel.get_step_size().slice(0, count));
      if (move < skipped_count) return;
      const Index row = (move - skipped_count) * kChainCount + first;
      stream.download(positions[row], kernel.get_state().position.slice(0, count));
      stream.download(gradients[row], kernel.get_state().misfit_gradient.slice(0, count));
    };
  });
  std::sort(step_sizes.begin(), step_sizes.end());
  step_size_ = std::sqrt(double(step_sizes[kChainCount / 2 - 1]) * step_sizes[kChainCount / 2]);
  if (!fits_metric) return;
  // An accepted proposal is finite, so only a chain's start can fail this.
  require(std::ranges::all_of(gradients.values, [](float x) { return std::isfinite(x); }),
          Cause::sampling, "the gradient is NaN or infinite at the start of a Markov chain");
  metric_ = fit_metric(metric_, positions, gradients);
}

// Doubles the stride while chains of `draws_per_chain` would still hold enough latents.
void ChainSet::thin_draws(Index draws_per_chain) {
  const Index needed_count = ceil_divide(selected_count_, kChainCount);
  while (needed_count && draws_per_chain / (2 * thinning_stride_) >= needed_count) {
    thinning_stride_ *= 2;
    for (Trace& trace : traces_) {
      for (size_t i = 1; i < trace.latents.size(); i += 2)
        trace.latents[i / 2] = std::move(trace.latents[i]);
      trace.latents.resize(trace.latents.size() / 2);
    }
  }
}

void ChainSet::draw_until(Index draws_per_chain, double final_progress) {
  thin_draws(draws_per_chain);
  const auto make_callback = [&](const Context& context, const MoveSettings& settings) {
    return [&, &stream = context.stream,
            components = context.stream.allocate_tensor(context.batch, settings.axes.rows)](
               HmcKernel& kernel, Index first, Index count, Index move) {
      stream.gemm_nt(components, kernel.get_state().position, settings.axes);
      for (const Tensor& tensor : {components, kernel.get_state().potential}) {
        const Matrix rows = download_rows(stream, tensor, count);
        for (Index i = 0; i < count; ++i) {
          std::vector<float>& summaries = traces_[first + i].summaries;
          summaries.insert(summaries.end(), rows[i], rows[i + 1]);
        }
      }
      if (!selected_count_ || (draws_per_chain_ + move + 1) % thinning_stride_) return;
      const Matrix latents = download_rows(stream, kernel.compute_latent(), count);
      for (Index i = 0; i < count; ++i)
        traces_[first + i].latents.emplace_back(latents[i], latents[i + 1]);
    };
  };
  run_moves(draws_per_chain - draws_per_chain_, final_progress, make_callback);
  draws_per_chain_ = draws_per_chain;
}

ChainDiagnostics ChainSet::diagnose() const {
  const Index summary_count = metric_.axes.rows + 1;
  ChainDiagnostics worst{0, INFINITY};
  Matrix draws(kChainCount, draws_per_chain_);
  for (Index k = 0; k < summary_count; ++k) {
    for (Index chain = 0; chain < kChainCount; ++chain) {
      for (Index i = 0; i < draws.cols; ++i)
        draws[chain][i] = traces_[chain].summaries[i * summary_count + k];
    }
    const ChainDiagnostics diagnostics = diagnose_chains(draws);
    worst = {std::max(worst.r_hat, diagnostics.r_hat), std::min(worst.ess, diagnostics.ess)};
    if (progress_) progress_(completed_fraction_);
  }
  return worst;
}

ChainDiagnostics ChainSet::run(const StoppingRule& rule) {
  Index last_window = kMinLastWindow;
  while (last_window < kMaxLastWindow && double(last_window * kChainCount) < rule.min_ess / 4)
    last_window *= 2;
  for (Index window = kFirstWindow; window <= last_window; window *= 2)
    adapt(window, /*fits_metric=*/true, kWarmUpProgress * double(window) / double(last_window));
  adapt(kFirstWindow, /*fits_metric=*/false, kWarmUpProgress);

  selected_count_ = rule.min_draw_count;
  const Index min_length = std::max(kMinDrawsPerChain, ceil_divide(selected_count_, kChainCount));
  const Index max_length = std::max(min_length, rule.max_gradients_per_chain / get_step_count());
  Index length = std::clamp(Index(rule.min_ess / kChainCount), min_length, max_length);
  for (double expected_length = kMaxGrowth * double(length);;) {
    const double fraction = std::min(0.95, double(length) / expected_length);
    draw_until(length, std::lerp(kWarmUpProgress, 1.0, fraction));
    const ChainDiagnostics diagnostics = diagnose();
    if (rule.is_met(diagnostics) || length == max_length) return diagnostics;
    // Both 1 / ESS and R-hat − 1 fall in inverse proportion to the length.
    const double shortfall =
        std::max(rule.min_ess / diagnostics.ess, (diagnostics.r_hat - 1) / (rule.max_r_hat - 1));
    expected_length = std::min(shortfall * double(length), double(max_length));
    const double growth = std::clamp(1.05 * shortfall, kMinGrowth, kMaxGrowth);
    length = std::min(Index(growth * double(length)), max_length);
  }
}

Matrix ChainSet::select_draws() const {
  const Index count_per_chain = ceil_divide(selected_count_, kChainCount);
  Matrix selected(selected_count_, latents_.cols);
  for (Index i = 0; i < selected.rows; ++i) {
    const auto& latents = traces_[i % kChainCount].latents;
    const Index index = (i / kChainCount + 1) * Index(latents.size()) / count_per_chain - 1;
    std::copy(latents[index].begin(), latents[index].end(), selected[i]);
  }
  return selected;
}

}  // namespace ldps
