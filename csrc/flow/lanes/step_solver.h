// The solution of one time step, in each formulation (docs/explanation/flow.md).
#pragma once

#include "flow/lanes/newton.h"

namespace ldps::flow::LDPS_ISA {

// The saturation floor of a dry sample whose equations have no wet solution.
inline constexpr double kDrySaturationFloor = 0.05;

class StepSolver {
 public:
  explicit StepSolver(StepEquations& equations)
      : equations_(equations),
        context_(equations.context),
        simulation_(equations.simulation),
        newton_(equations) {}

  // Returns the lanes that converged. The step's heads in the lanes `warm` are an earlier solution.
  // A lane that is found to be dry gets a positive saturation floor.
  LaneMask solve_step(LaneMask lanes, LaneMask warm) {
    if (simulation_.is_linear) {
      equations_.load_heads(context_.old_heads, ~LaneMask{0});
      return newton_.solve_linear(lanes);
    }
    const LaneMask converged =
        simulation_.uses_picard ? solve_standard(lanes, warm) : solve_monotone(lanes, warm);
    newton_.apply_final_updates(converged);
    if (simulation_.has_streams) route_streams(context_);
    return converged;
  }

 private:
  void set_floor(LaneMask lanes, const Real& floor) {
    context_.saturation_floor = select(to_mask(lanes), floor, context_.saturation_floor);
  }

  // NEWTON, or no convertible cells: the solution does not depend on the iteration's path.
  LaneMask solve_monotone(LaneMask lanes, LaneMask warm) {
    constexpr int kDirectIterations = 25, kStageIterations = 30, kFinalIterations = 150;
    // A faster decrease leaves thin films on slopes unconverged, which makes a wet sample dry.
    constexpr double kFloorRatio = 0.65;
    equations_.load_heads(context_.old_heads, ~warm);
    LaneMask converged = newton_.solve_nonlinear(lanes, kDirectIterations);
    if (converged == lanes) return converged;

    // Continuation from the confined problem, by a decreasing saturation floor.
    const Real final_floor = context_.saturation_floor;
    equations_.load_heads(context_.old_heads, lanes & ~converged);
    for (double floor = 1; floor > kSmoothingWidth; floor *= kFloorRatio) {
      if (!simulation_.has_convertible_cells) break;
      set_floor(lanes & ~converged, max(floor, final_floor));
      newton_.solve_nonlinear(lanes & ~converged, kStageIterations);
    }
    context_.saturation_floor = final_floor;
    converged |= newton_.solve_nonlinear(lanes & ~converged, kFinalIterations);
    if (converged == lanes || !simulation_.has_convertible_cells) return converged;

    // There is no solution, as when a well takes more than can flow to it.
    set_floor(lanes & ~converged, kDrySaturationFloor);
    equations_.load_heads(context_.old_heads, lanes & ~converged);
    return converged | newton_.solve_nonlinear(lanes & ~converged, kFinalIterations);
  }

  // MODFLOW's Picard iterates decide which cells go dry. Newton's iteration takes the place of the
  // later ones if it finds a stable solution without drying a cell.
  LaneMask solve_standard(LaneMask lanes, LaneMask warm) {
    constexpr int kAttempts = 5, kDryAttempts = 3, kNewtonIterations = 10, kDampedIterations = 40;
    Real* picard_heads = get_buffer(equations_.workspace, Buffer::picard_heads);
    {
      const PicardScope scope(context_, picard_heads);
      equations_.load_heads(context_.old_heads, ~LaneMask{0});
      mark_dry_cells(lanes);
    }
    if (simulation_.removes_cells) warm = 0;
    LaneMask converged = 0;
    for (int attempt = 0; attempt < kAttempts && lanes; ++attempt, warm = 0) {
      // A sample that is known to be dry does not justify the longest attempts.
      if (attempt >= kDryAttempts) lanes &= to_lanes(context_.saturation_floor <= 0.0);
      lanes &= ~iterate_picard(lanes, picard_heads, 1 << 2 * attempt);
      warm &= to_lanes(context_.saturation_floor <= 0.0);
      equations_.load_heads(picard_heads, lanes & ~warm);
      converged |=
          newton_.solve_nonlinear(lanes, attempt < 2 ? kNewtonIterations : kDampedIterations);
      lanes &= ~converged;
    }
    return converged;
  }

  // Makes the equations those of Picard's iteration, on heads of its own.
  class PicardScope {
   public:
    PicardScope(StepContext& context, Real* heads)
        : context_(context), saved_heads_(context.heads) {
      context.heads = heads;
      context.is_picard = true;
    }
    ~PicardScope() {
      context_.heads = saved_heads_;
      context_.is_picard = false;
    }

   private:
    StepContext& context_;
    Real* saved_heads_;
  };

  // Takes `min_count` iterations, and more while the next may dry a cell. Returns the lanes that
  // diverged.
  LaneMask iterate_picard(LaneMask lanes, Real* heads, int min_count) {
    constexpr int kMaxExtraIterations = 50, kMaxCornerIterations = 12;
    constexpr double kSettledUpdate = 0.05;  // of the saturated thickness
    const PicardScope scope(context_, heads);
    const LaneMask were_dry = to_lanes(context_.saturation_floor > 0.0);
    LaneMask diverged = 0;
    for (int i = 1; i <= min_count + kMaxExtraIterations && lanes; ++i) {
      equations_.assemble_system();
      diverged |= lanes & equations_.solve_system();
      const UpdateSize size = newton_.measure_update();
      diverged |= lanes & ~to_lanes(size.error < __builtin_inf());
      lanes &= ~diverged;
      // A region with no active boundary has an unbounded update.
      const Real bound = kMaxPicardGrowth * size.limit;
      for (int node = 0; node < simulation_.get_node_count(); ++node) {
        equations_.residual[node] = clamp(equations_.residual[node], -bound, bound);
      }
      LaneMask unsettled =
          i <= kMaxCornerIterations ? newton_.find_corner_crossings(size.round_off) & ~were_dry : 0;
      newton_.add_update(equations_.residual, lanes);
      unsettled |= mark_dry_cells(lanes);
      if (simulation_.removes_cells) unsettled |= to_lanes(size.relative > kSettledUpdate);
      // Once a lane is dry, MODFLOW's iterates no longer matter.
      const LaneMask newly_dry = to_lanes(context_.saturation_floor > 0.0) & ~were_dry;
      lanes &= unsettled | (i < min_count ? ~newly_dry : 0);
    }
    return diverged;
  }

  // Removes each dry cell that no readout needs. Any other dry cell makes its lane dry, which then
  // keeps its cells, since removals can leave a region with no outlet. Returns the lanes whose
  // equations this changes.
  LaneMask mark_dry_cells(LaneMask lanes) {
    const Mask mask = to_mask(lanes) & (context_.saturation_floor <= 0.0);
    Mask is_dry{}, has_removal{};
    for (int node = 0; node < simulation_.get_node_count(); ++node) {
      if (!simulation_.nodes.is_convertible[node] || context_.is_fixed[node]) continue;
      Real& head = context_.heads[node];
      const Mask is_empty = mask & (head <= simulation_.nodes.bottom[node]);
      if (simulation_.last_read_step[node] >= context_.step) {
        is_dry = is_dry | is_empty;
      } else {
        has_removal = has_removal | (is_empty & context_.is_present(node));
        head = select(is_empty, kRemovedHead, head);
      }
    }
    set_floor(to_lanes(is_dry), kDrySaturationFloor);
    if (simulation_.removes_cells) equations_.load_heads(context_.old_heads, to_lanes(is_dry));
    return to_lanes(is_dry | has_removal);
  }

  static constexpr double kMaxPicardGrowth = 1e3;

  StepEquations& equations_;
  StepContext& context_;
  const PreparedSimulation& simulation_;
  Newton newton_;
};

}  // namespace ldps::flow::LDPS_ISA
