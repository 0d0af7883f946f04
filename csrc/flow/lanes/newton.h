// Newton's iteration on one step's equations.
//
// Every decision is made for each lane from its own values, and a lane that has converged keeps its
// heads until the step ends. So other lanes cannot change its result, or its factors.
#pragma once

#include "flow/lanes/step_equations.h"

namespace ldps::flow::LDPS_ISA {

// The size of an update of the heads.
struct UpdateSize {
  Real error;      // in units of the tolerance; NaN or infinite if the iteration has diverged
  Real largest;    // of any cell
  Real range;      // of the heads; after the update in a linear simulation
  Real relative;   // the largest, as a fraction of a convertible cell's saturated thickness
  Real limit;      // the largest that may be applied
  Real round_off;  // below this it is rounding error
};

class Newton {
 public:
  explicit Newton(StepEquations& equations)
      : equations_(equations),
        context_(equations.context),
        simulation_(equations.simulation),
        nodes_(simulation_.nodes),
        node_count_(simulation_.get_node_count()),
        update_(equations.residual),
        tolerance_(simulation_.factor_options.precision == FactorPrecision::fp32 ? 1e-5 : 1e-8),
        solve_error_(simulation_.factor_options.precision == FactorPrecision::fp32 ? 2e-6 : 1e-14) {
  }

  // Measures the update in `equations.residual`.
  UpdateSize measure_update() {
    constexpr double kMinThickness = 1e-4;  // as a fraction of the cell's
    constexpr double kMaxHead = 1e15, kRoundOff = 1e-13, kRelativeTolerance = 100;
    Real largest = 0.0, relative = 0.0, sum = 0.0, lowest = kMaxHead, highest = -kMaxHead;
    const Real* heads = context_.heads;
    for (int node = 0; node < node_count_; ++node) {
      const Real size = abs(update_[node]);
      sum += size;
      largest = max(size, largest);
      const Real head = simulation_.is_linear ? heads[node] + update_[node] : heads[node];
      highest = max(head, highest);
      lowest =
          min(simulation_.removes_cells ? select(context_.is_present(node), head, lowest) : head,
              lowest);
      if (!nodes_.is_convertible[node]) continue;
      const double minimum = kMinThickness * (nodes_.top[node] - nodes_.bottom[node]);
      relative = max(size / max(abs(heads[node] - nodes_.bottom[node]), minimum), relative);
    }
    const Real magnitude = max(abs(lowest), abs(highest)), range = max(highest - lowest, 0.0);
    // Includes the first iterate's, since the solution can be 0 everywhere.
    if (!has_first_magnitude_)
      first_magnitude_ = simulation_.is_linear ? magnitude + largest : magnitude;
    has_first_magnitude_ = true;
    const Real round_off = kRoundOff * max(magnitude, first_magnitude_) + kTiny;
    const Real error = max(largest / (tolerance_ * range + round_off),
                           keep(largest > round_off, relative / (kRelativeTolerance * tolerance_)));
    const Mask is_finite = (sum < __builtin_inf()) & (magnitude < kMaxHead);
    return {select(is_finite, error, __builtin_inf()),
            largest,
            range,
            relative,
            10.0 * (max(highest, simulation_.max_top) - min(lowest, simulation_.min_bottom)),
            round_off};
  }

  void add_update(const Real* update, LaneMask lanes) {
    const Mask mask = to_mask(lanes);
    for (int node = 0; node < node_count_; ++node) context_.heads[node] += keep(mask, update[node]);
  }

  // Returns the lanes that converged. Iterating refines the solution, where its error may need it.
  LaneMask solve_linear(LaneMask lanes) {
    constexpr int kMaxIterations = 12;
    LaneMask converged = 0;
    for (int i = 0; i < kMaxIterations && lanes; ++i) {
      Real cancellation = __builtin_inf();
      if (equations_.has_factors()) {
        equations_.compute_residual();
        equations_.solve();
      } else {
        equations_.assemble_system();
        cancellation = bound_cancellation();
        lanes &= ~equations_.solve_system();
      }
      const UpdateSize size = measure_update();
      lanes &= to_lanes(size.error < __builtin_inf());
      add_update(update_, lanes);
      const Real rounding_error = solve_error_ * (size.largest + 2.0 * cancellation);
      converged |=
          lanes & to_lanes((size.error <= 1.0) | (rounding_error <= tolerance_ * size.range));
      lanes &= ~converged;
    }
    return converged;
  }

  // Returns the lanes that converged within `max_factorizations`. Their heads are those of their
  // factors, and `apply_final_updates` completes them.
  LaneMask solve_nonlinear(LaneMask lanes, int max_factorizations) {
    constexpr int kUndampedIterations = 5;
    constexpr double kMaxChordUpdate = 0.5;  // of the saturated thickness
    LaneMask converged = 0;
    for (int i = 0; i < max_factorizations && lanes; ++i) {
      equations_.assemble_system();
      // In the standard formulation, a negative pivot marks the branch of unstable solutions.
      lanes &= ~equations_.solve_system();
      const UpdateSize size = measure_update();
      lanes &= to_lanes(size.error < __builtin_inf());
      if (LaneMask finished = lanes & to_lanes(size.error <= 1.0)) {
        finished &= ~find_corner_crossings(size.round_off);
        store_final_update(finished);
        converged |= finished;
        lanes &= ~finished;
      }
      if (!lanes) break;
      if (i >= kUndampedIterations) damp_oscillations(i == kUndampedIterations);
      lanes &= ~apply_limited_update(lanes, size.limit);
      if (i < kUndampedIterations) {
        lanes &= ~reuse_factors(lanes & to_lanes(size.relative < kMaxChordUpdate), size.error);
      }
    }
    return converged;
  }

  void apply_final_updates(LaneMask lanes) {
    add_update(get_buffer(equations_.workspace, Buffer::final_update), lanes);
  }

  // Returns the lanes in which the update changes the slope of a cell's storage and boundaries by a
  // factor of 2 or more, as at a drain's elevation. The next update can then be of any size.
  LaneMask find_corner_crossings(const Real& round_off) {
    if (!simulation_.has_nonlinear_cell_terms) return 0;
    StepContext trial = context_;
    trial.heads = get_buffer(equations_.workspace, Buffer::trial_heads);
    Real* before = get_buffer(equations_.workspace, Buffer::column_sums);
    Real* after = get_buffer(equations_.workspace, Buffer::trial_slopes);
    for (int node = 0; node < node_count_; ++node) {
      trial.heads[node] = context_.heads[node] + update_[node];
      before[node] = after[node] = 0.0;
    }
    visit_cell_terms(context_, SlopeCollector{before});
    visit_cell_terms(trial, SlopeCollector{after});
    Mask has_crossing{};
    for (int node = 0; node < node_count_; ++node) {
      const Mask is_corner =
          abs(after[node] - before[node]) > min(abs(after[node]), abs(before[node]));
      has_crossing = has_crossing | (is_corner & (abs(update_[node]) > round_off));
    }
    return to_lanes(has_crossing);
  }

 private:
  // The error of a solve is proportional to A⁻¹|r|, which exceeds |A⁻¹r| by at most twice the
  // solution for the entries of r of one sign. Returns a bound of that, from A·1 = column sums.
  Real bound_cancellation() {
    const Real* sums = get_buffer(equations_.workspace, Buffer::column_sums);
    Real lowest = 0.0, highest = 0.0;
    for (int node = 0; node < node_count_; ++node) {
      const Real ratio = update_[node] / sums[node];
      lowest = min(ratio, lowest);
      highest = max(ratio, highest);
    }
    return min(-lowest, highest);
  }

  // Takes chord steps while they converge fast. Returns the lanes in which a cell went dry.
  LaneMask reuse_factors(LaneMask lanes, Real error) {
    constexpr int kMaxSteps = 8;
    constexpr double kMaxContraction = 0.25;
    LaneMask dry = 0;
    // Quadratic convergence takes a smaller error below the tolerance without them.
    lanes &= to_lanes(error * error * tolerance_ > 0.1);
    for (int i = 0; i < kMaxSteps && lanes; ++i) {
      equations_.compute_residual();
      equations_.solve();
      const UpdateSize size = measure_update();
      const Real contraction = size.error / error;
      lanes &= to_lanes(contraction < kMaxContraction);
      dry |= apply_limited_update(lanes, size.limit);
      error = size.error;
      lanes &= ~dry & to_lanes(2.0 * contraction * error > 1.0);
    }
    return dry;
  }

  void store_final_update(LaneMask lanes) {
    Real* final_update = get_buffer(equations_.workspace, Buffer::final_update);
    const Mask mask = to_mask(lanes);
    for (int node = 0; node < node_count_; ++node) {
      final_update[node] = select(mask, update_[node], final_update[node]);
    }
  }

  // Scales each cell's update by a weight that halves when its sign changes, and otherwise grows.
  void damp_oscillations(bool is_first) {
    Real* previous = get_buffer(equations_.workspace, Buffer::previous_update);
    Real* weights = get_buffer(equations_.workspace, Buffer::damping);
    for (int node = 0; node < node_count_; ++node) {
      const Real update = update_[node];
      const Mask is_reversed =
          (update * previous[node] < 0.0) & (abs(update) > 0.3 * abs(previous[node]));
      weights[node] =
          is_first ? 1.0 : select(is_reversed, 0.5 * weights[node], min(1.5 * weights[node], 1.0));
      previous[node] = update;
      update_[node] = weights[node] * update;
    }
  }

  // Stops a head that enters the depths where evapotranspiration varies. It would otherwise
  // alternate between the constant rates above and below them.
  void limit_at_evapotranspiration() {
    constexpr double kEntryDepth = 0.05;
    for (const Boundary& boundary : simulation_.boundaries) {
      if (boundary.kind != BoundaryKind::evt) continue;
      const std::int64_t row_offset = boundary.schedule.get_row_offset(context_.step);
      for (int i = 0; i < boundary.schedule.entry_count; ++i) {
        if (!boundary.schedule.is_active[row_offset + i]) continue;
        const Real depth =
            context_.get_input(boundary.columns[column::kExtinction], row_offset + i);
        const Real below_surface =
            context_.get_input(boundary.columns[column::kSurface], row_offset + i) -
            context_.heads[boundary.node[i]];
        Real& update = update_[boundary.node[i]];
        update =
            select(below_surface <= 0.0, max(update, below_surface - kEntryDepth * depth), update);
        update = select(below_surface >= depth,
                        min(update, below_surface - (1 - kEntryDepth) * depth), update);
      }
    }
  }

  // Stops each head just past a corner of its cell's saturation, where the slope changes. Returns
  // the lanes in which a cell went dry in the standard formulation.
  LaneMask apply_limited_update(LaneMask lanes, const Real& limit) {
    constexpr double kEntryDepth = 0.01, kMinRemainder = 0.1, kThinFilm = 1e-3;
    const bool has_storage = simulation_.storage && simulation_.step_length[context_.step] > 0;
    const Mask mask = to_mask(lanes);
    limit_at_evapotranspiration();
    Mask is_dry{};
    for (int node = 0; node < node_count_; ++node) {
      const Real head = context_.heads[node];
      Real target = head + clamp(update_[node], -limit, limit);
      const double top = nodes_.top[node], bottom = nodes_.bottom[node], thickness = top - bottom;
      const bool has_yield = has_storage && simulation_.storage->is_convertible[node];
      if (has_yield)
        target = select(head >= top, max(target, top - kEntryDepth * thickness), target);
      const bool can_dry = nodes_.is_convertible[node] && simulation_.uses_picard;
      if (can_dry && !context_.is_fixed[node]) {
        is_dry = is_dry | ((target <= bottom) & context_.is_present(node));
      }
      if (has_yield || (nodes_.is_convertible[node] && !can_dry)) {
        const Real height = head - bottom;
        const Real lowest = bottom + kMinRemainder * min(height, thickness);
        target = select(height > kThinFilm * thickness, max(target, lowest), target);
        target = select(height <= kSmoothingWidth * thickness,
                        min(target, bottom + kEntryDepth * thickness), target);
      }
      context_.heads[node] = select(mask, target, head);
    }
    return lanes & to_lanes(is_dry & (context_.saturation_floor <= 0.0));
  }

  Real first_magnitude_ = 0.0;
  StepEquations& equations_;
  StepContext& context_;
  const PreparedSimulation& simulation_;
  const Nodes& nodes_;
  const int node_count_;
  Real* const update_;
  // An update within this fraction of the range of the heads is the last. It is still applied.
  const double tolerance_;
  const double solve_error_;  // relative, for a right side of one sign
  bool has_first_magnitude_ = false;
};

}  // namespace ldps::flow::LDPS_ISA
