#include "inference/positions.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "core/text.h"

namespace ldps {
namespace {

class PositionResolver {
 public:
  PositionResolver(const Observations& observations, std::span<const int> output,
                   const Manifest& manifest, std::span<const float> mask)
      : observations_(observations),
        labels_(observations.labels),
        output_(output),
        manifest_(manifest),
        grid_(manifest.grid),
        mask_(mask),
        has_coordinates_(!grid_.mesh || grid_.mesh->has_coordinates()),
        is_stacked_(grid_.mesh && grid_.mesh->level_count > 1 && grid_.layers == 1) {}

  RowPositions resolve_rows() {
    validate_positions();
    validate_layers();
    RowPositions positions;
    std::vector<bool> is_located;
    for (Index i = 0; i < observations_.rows(); ++i) {
      if (has_point(i) && !locator_) locator_ = make_locator(grid_);
      const std::optional<Taps> taps = compute_row_taps(i);
      is_located.push_back(taps.has_value());
      positions.taps.push_back(taps.value_or(Taps{}));
      positions.layer.push_back(get_layer(i));
    }
    reject_unlocated_rows(is_located);
    assign_groups(positions);
    return positions;
  }

 private:
  const Output& get_output(Index row) const { return manifest_.outputs[output_[row]]; }
  bool is_spatial(Index row) const {
    return !observations_.is_head[row] || get_output(row).is_spatial;
  }
  bool has_cell(Index row) const { return is_spatial(row) && observations_.cell[row] != 0; }
  bool has_point(Index row) const {
    return is_spatial(row) && has_coordinates_ && std::isfinite(observations_.x[row]) &&
           std::isfinite(observations_.y[row]);
  }
  Position get_point(Index row) const { return {observations_.x[row], observations_.y[row]}; }

  // Returns the index within a layer of the row's `cell`. MODFLOW's rows run from the north.
  Index get_cell(Index row) const {
    const Index number = observations_.cell[row] - 1;
    return (grid_.ny - 1 - number / grid_.nx) * grid_.nx + number % grid_.nx;
  }

  // The layer count of the array that the row reads.
  Index get_layer_count(Index row) const {
    return observations_.is_head[row] ? get_output(row).layers : grid_.layers;
  }
  // Whether the row's `layer` selects a level of stacked cells, and not a layer of its array.
  bool uses_levels(Index row) const {
    return is_stacked_ && is_spatial(row) && get_layer_count(row) == 1;
  }
  Index get_layer(Index row) const {
    return uses_levels(row) ? 0 : std::max(observations_.layer[row], 0);
  }
  Index get_level(Index row) const {
    return uses_levels(row) ? std::max(observations_.layer[row], 0) : 0;
  }
  bool is_at_level(Index row, Index cell) const {
    return !is_stacked_ || grid_.mesh->get_level(cell) == get_level(row);
  }

  // An output whose layer count differs from the grid's is active wherever any layer is.
  bool is_active(Index row, Index cell) const {
    if (mask_.empty()) return true;
    if (get_layer_count(row) == grid_.layers) return mask_[get_layer(row) * grid_.plane() + cell];
    for (Index layer = 0; layer < grid_.layers; ++layer) {
      if (mask_[layer * grid_.plane() + cell]) return true;
    }
    return false;
  }

  void validate_positions() const {
    const std::vector<int>& cell = observations_.cell;
    labels_.reject([&](Index i) { return is_spatial(i) && !has_cell(i) && !has_point(i); },
                   has_coordinates_
                       ? "x and y are missing, NaN or infinite, and no cell is given"
                       : "the model's grid has no coordinates, so x and y cannot locate the well; "
                         "give cell, which is its node number in MODFLOW");
    labels_.reject([&](Index i) { return !is_spatial(i) && cell[i] != 0; },
                   [&](Index i) {
                     return "the output " + get_output(i).name +
                            " has no position, so its cell must be blank";
                   });
    labels_.reject([&](Index i) { return cell[i] < 0 || cell[i] > grid_.plane(); },
                   [&](Index i) {
                     return "unknown cell " + std::to_string(cell[i]) + "; a layer has " +
                            format_thousands(grid_.plane()) + ", counted from 1";
                   });
  }

  void validate_layers() const {
    const std::vector<int>& layer = observations_.layer;
    const auto count_choices = [&](Index i) {
      return uses_levels(i) ? grid_.mesh->level_count : get_layer_count(i);
    };
    const auto reject = [&](const std::string& problem, const Labels::RowPredicate& is_invalid) {
      labels_.reject(is_invalid, [&](Index i) {
        return problem + "; the model has " + std::to_string(count_choices(i)) + ", counted from 0";
      });
    };
    const auto has_stacked_cell = [&](Index i) { return uses_levels(i) && has_cell(i); };
    reject("no layer is given", [&](Index i) {
      return layer[i] == kUnspecified && count_choices(i) > 1 && !has_stacked_cell(i);
    });
    reject("unknown layer",
           [&](Index i) { return layer[i] < kUnspecified || layer[i] >= count_choices(i); });
    // Layer 0 is also the one layer that holds all of the stacked cells.
    labels_.reject(
        [&](Index i) {
          return has_stacked_cell(i) && layer[i] > 0 && !is_at_level(i, get_cell(i));
        },
        [&](Index i) {
          return "cell " + std::to_string(observations_.cell[i]) + " is in layer " +
                 std::to_string(grid_.mesh->get_level(get_cell(i))) + ", not " +
                 std::to_string(layer[i]) + " (both counted from 0)";
        });
  }

  // Whether a cell for which `is_eligible` is true contains the row's x and y.
  bool is_point_in(Index row, const CellPredicate& is_eligible) const {
    return locator_->compute_taps(get_point(row), is_eligible).has_value();
  }
  bool contradicts_cell(Index row) const {
    return has_cell(row) && has_point(row) &&
           !is_point_in(row, [&](Index cell) { return cell == get_cell(row); });
  }

  std::optional<Taps> compute_row_taps(Index row) const {
    if (!is_spatial(row)) return Taps::select_cell(0);
    if (!has_cell(row)) {
      return locator_->compute_taps(get_point(row), [&](Index cell) {
        return is_at_level(row, cell) && is_active(row, cell);
      });
    }
    if (!is_active(row, get_cell(row)) || contradicts_cell(row)) return std::nullopt;
    return Taps::select_cell(get_cell(row));
  }

  // Throws an error that gives the cause, if any row is not located.
  void reject_unlocated_rows(const std::vector<bool>& is_located) const {
    const auto describe_well = [&](Index i) {
      return "the well at (" + format_number(observations_.x[i], 10) + ", " +
             format_number(observations_.y[i], 10) + ")";
    };
    labels_.reject([&](Index i) { return !is_located[i] && contradicts_cell(i); },
                   [&](Index i) {
                     return describe_well(i) + " is not in cell " +
                            std::to_string(observations_.cell[i]) +
                            "; give either x and y, or cell";
                   });
    const auto has_unlocated_point = [&](Index i) { return !is_located[i] && !has_cell(i); };
    labels_.reject(
        [&](Index i) {
          return has_unlocated_point(i) && !is_point_in(i, [](Index) { return true; });
        },
        [&](Index i) {
          const auto [length, cells] = locator_->measure_distance(get_point(i));
          return describe_well(i) + " is outside the domain; the model covers " + grid_.extent +
                 "; the well is " + format_number(length, 4) + " (" + format_number(cells, 3) +
                 " cells) from its boundary";
        });
    labels_.reject(
        [&](Index i) {
          return has_unlocated_point(i) &&
                 !is_point_in(i, [&](Index cell) { return is_at_level(i, cell); });
        },
        [&](Index i) {
          return describe_well(i) + " has no cell in layer " + std::to_string(get_level(i)) +
                 ", counted from 0";
        });
    labels_.reject([&](Index i) { return !is_located[i]; }, "the well is in an inactive cell");
  }

  void assign_groups(RowPositions& positions) const {
    // The output (−1 for the field), layer, level, cell, x and y.
    std::map<std::tuple<int, Index, Index, int, double, double>, Index> groups;
    for (Index i = 0; i < observations_.rows(); ++i) {
      const bool uses_point = has_point(i) && !has_cell(i);
      const Position point = uses_point ? get_point(i) : Position{};
      const std::tuple key(observations_.is_head[i] ? output_[i] : -1, get_layer(i),
                           uses_point ? get_level(i) : 0, observations_.cell[i], point.x, point.y);
      positions.group.push_back(groups.try_emplace(key, Index(groups.size())).first->second);
    }
    positions.group_count = Index(groups.size());
  }

  const Observations& observations_;
  const Labels& labels_;
  const std::span<const int> output_;
  const Manifest& manifest_;
  const Grid& grid_;
  const std::span<const float> mask_;
  const bool has_coordinates_, is_stacked_;
  std::unique_ptr<Locator> locator_;  // built for the first row that has x and y
};

}  // namespace

RowPositions resolve_positions(const Observations& observations, std::span<const int> output,
                               const Manifest& manifest, std::span<const float> mask) {
  return PositionResolver(observations, output, manifest, mask).resolve_rows();
}

}  // namespace ldps
