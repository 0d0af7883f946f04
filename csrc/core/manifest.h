// What the runtime needs of a model's manifest (docs/reference/model-format.md).
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ldps {

using Index = std::int64_t;

struct Mesh;  // core/mesh.h

// Regular, rectilinear if it has `column_widths` or `row_heights`, or unstructured if it has a
// `mesh`. An unstructured grid has one row, whose columns are its cells.
struct Grid {
  Index nx, ny, layers;
  double dx, dy;
  std::array<double, 2> origin;
  double rotation;     // degrees anticlockwise about the origin
  std::string extent;  // a description of the domain, for messages

  std::vector<double> column_widths{};  // from the west; empty if all are dx
  std::vector<double> row_heights{};    // from the south; empty if all are dy
  std::shared_ptr<const Mesh> mesh{};

  Index plane() const { return nx * ny; }
  Index cells() const { return layers * plane(); }
};

// A state holds a block (times, layers, plane) of each output, and the surrogate's result a block
// (modes, layers, plane). Without a time axis, both blocks are (layers, plane).
struct Output {
  std::string name;
  Index layers;
  bool natural_zero;
  double spread;              // standard deviation of the training outputs; 0 if unknown
  std::vector<double> times;  // increasing; empty if there is no time axis
  Index modes;                // 0 if there is no time axis
  bool is_spatial;
  Index plane;                           // the grid's, or 1 if the output is not spatial
  Index state_offset, surrogate_offset;  // of its blocks

  Index get_time_count() const { return times.empty() ? 1 : Index(times.size()); }
  Index get_mode_count() const { return times.empty() ? 1 : modes; }
  // The number of values at one time, or of coefficients of one mode.
  Index get_snapshot_size() const { return layers * plane; }
};

// An unknown beside the field. θ holds its natural logarithm, in [offset, offset + size).
struct Parameter {
  std::string name;
  Index size;
  double geometric_mean;
  Index offset;
  double sd_ln;  // the prior standard deviation of its logarithm
  bool is_per_cell;
};

// ζ = zeta_min + (zeta_max − zeta_min) η / (η + c γ²)
struct Guidance {
  double zeta_max, zeta_min, c;
};

struct Manifest {
  std::string name;
  Grid grid;
  std::array<Index, 3> latent;
  std::vector<Parameter> parameters;
  std::vector<Output> outputs;  // never empty
  Index channels;  // Σ times · layers of the outputs if all are spatial, and otherwise 0
  Index steps;     // the default sampler's step count
  double relaxation;
  Guidance guidance;
  bool linear;  // the field is K itself, not a logarithm

  Index latent_size() const { return latent[0] * latent[1] * latent[2]; }
  // θ holds the field, then each parameter.
  Index theta_size() const {
    return parameters.empty() ? grid.cells() : parameters.back().offset + parameters.back().size;
  }
  Index state_size() const {
    const Output& last = outputs.back();
    return last.state_offset + last.get_time_count() * last.get_snapshot_size();
  }
  Index surrogate_size() const {
    const Output& last = outputs.back();
    return last.surrogate_offset + last.get_mode_count() * last.get_snapshot_size();
  }
  bool has_time_axis() const {
    for (const Output& output : outputs) {
      if (!output.times.empty()) return true;
    }
    return false;
  }
};

// Parse the JSON of a manifest that a plan stores, or of its grid alone. They throw unless every
// number is in range.
Manifest read_manifest(std::string_view json);
Grid read_grid(std::string_view json);

}  // namespace ldps
