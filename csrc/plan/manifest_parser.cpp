// Parses the manifest of a plan, and derives the offsets of its blocks.
#include <algorithm>
#include <functional>

#include "core/mesh.h"
#include "plan/json_values.h"

namespace ldps {
namespace {

constexpr double kMaxMagnitude = 1e30;  // of a coordinate, a cell size or a time

std::vector<double> parse_reals(const Json& json, double minimum = -kMaxMagnitude) {
  std::vector<double> values;
  for (const Json& element : get_array(json))
    values.push_back(parse_real(element, minimum, kMaxMagnitude));
  return values;
}

// Returns the array `key` of `object`, or an empty array if the key is absent.
const Json& get_optional_array(const Json& object, const char* key) {
  static const Json empty = Json::array();
  return object.contains(key) ? object.at(key) : empty;
}

std::vector<Position> parse_positions(const Json& mesh, const char* x_key, const char* y_key) {
  const std::vector<double> x = parse_reals(get_optional_array(mesh, x_key)),
                            y = parse_reals(get_optional_array(mesh, y_key));
  check(x.size() == y.size(), "the mesh has different numbers of x and y coordinates");
  std::vector<Position> positions;
  for (size_t i = 0; i < x.size(); ++i) positions.push_back({x[i], y[i]});
  return positions;
}

Mesh parse_mesh(const Json& json, Index cell_count) {
  Mesh mesh;
  mesh.centers = parse_positions(json, "center_x", "center_y");
  check(Index(mesh.centers.size()) == cell_count, "the mesh needs one center for each cell");
  const std::vector<Position> vertices = parse_positions(json, "vertex_x", "vertex_y");
  const Json::array_t& polygons = get_array(get_optional_array(json, "cell_vertices"));
  check(Index(polygons.size()) == (vertices.empty() ? 0 : cell_count),
        "the mesh needs one polygon for each cell, or no vertices");
  for (const Json& polygon : polygons) {
    check(get_array(polygon).size() >= 3, "a polygon of the mesh has fewer than 3 vertices");
    for (const Json& element : polygon) {
      const size_t vertex = parse_integer(element);
      check(vertex < vertices.size(), "a vertex index of the mesh is out of range");
      mesh.vertices.push_back(vertices[vertex]);
    }
    mesh.polygon_offsets.push_back(Index(mesh.vertices.size()));
  }
  for (const Json& level : get_array(get_optional_array(json, "levels"))) {
    mesh.levels.push_back(parse_integer(level));
    mesh.level_count = std::max(mesh.level_count, mesh.levels.back() + 1);
  }
  check(mesh.levels.empty() || Index(mesh.levels.size()) == cell_count,
        "the mesh needs one level for each cell, or none");
  check(mesh.level_count <= cell_count, "a level of the mesh is out of range");
  return mesh;
}

std::vector<double> parse_cell_sizes(const Json& json, Index count) {
  std::vector<double> sizes = parse_reals(json, 1e-300);
  check(sizes.empty() || Index(sizes.size()) == count,
        "column_widths or row_heights does not have one size for each column or row");
  return sizes;
}

Grid parse_grid(const Json& json) {
  Grid grid{};
  grid.nx = parse_integer(json.at("nx"), 1);
  grid.ny = parse_integer(json.at("ny"), 1);
  grid.layers = parse_integer(json.at("layers"), 1);
  multiply_sizes({grid.layers, grid.ny, grid.nx});
  grid.dx = parse_real(json.at("dx"), 1e-300);
  grid.dy = parse_real(json.at("dy"), 1e-300);
  grid.origin = json.at("origin");
  grid.rotation = json.at("rotation");
  grid.column_widths = parse_cell_sizes(json.at("column_widths"), grid.nx);
  grid.row_heights = parse_cell_sizes(json.at("row_heights"), grid.ny);
  if (!json.at("mesh").is_null()) {
    check(grid.ny == 1, "a grid with a mesh must have ny = 1");
    grid.mesh = std::make_shared<const Mesh>(parse_mesh(json.at("mesh"), grid.nx));
  }
  return grid;
}

// Returns the offset of a block of `block_size` values that is appended to `total_size` values.
Index append_block(Index& total_size, Index block_size) {
  total_size += block_size;
  check(total_size <= kMaxFloats, "θ or the state has more than 2^31 - 1 values");
  return total_size - block_size;
}

std::vector<Parameter> parse_parameters(const Json& json, const Grid& grid) {
  std::vector<Parameter> parameters;
  Index theta_size = grid.cells();
  for (const Json& parameter : get_array(json)) {
    Index size = 1;
    for (const Json& length : get_array(parameter.at("shape")))
      size = multiply_sizes({size, parse_integer(length, 1)});
    parameters.push_back({parameter.at("name"), size,
                          parse_real(parameter.at("geometric_mean"), 1e-300),
                          append_block(theta_size, size), parse_real(parameter.at("sd_ln"), 1e-300),
                          parameter.at("per") == "cell"});
  }
  return parameters;
}

// Leaves the offsets at 0.
Output parse_output(const Json& json, const Grid& grid) {
  Output output{};
  output.name = json.at("name");
  output.layers = parse_integer(json.at("layers"), 1);
  output.natural_zero = json.at("natural_zero");
  output.spread = json.at("spread").is_null() ? 0 : parse_real(json.at("spread"), 0);
  output.times = parse_reals(json.at("times"));
  output.modes = parse_integer(json.at("modes"));
  output.is_spatial = json.at("is_spatial");
  output.plane = output.is_spatial ? grid.plane() : 1;
  check(std::ranges::adjacent_find(output.times, std::greater_equal()) == output.times.end(),
        "the times of an output must increase");
  // An output that has times and no modes is untrained. It can be located, but not run.
  check(output.modes <= Index(output.times.size()), "an output has more modes than times");
  check(output.is_spatial || output.layers == 1, "an output without a position needs 1 layer");
  return output;
}

void parse_outputs(const Json& json, Manifest& manifest) {
  Index state_size = 0, surrogate_size = 0;
  for (const Json& element : get_array(json)) {
    Output& output = manifest.outputs.emplace_back(parse_output(element, manifest.grid));
    output.state_offset = append_block(
        state_size, multiply_sizes({output.get_time_count(), output.layers, output.plane}));
    output.surrogate_offset =
        append_block(surrogate_size, output.get_mode_count() * output.get_snapshot_size());
  }
  check(!manifest.outputs.empty(), "the model has no output");
  if (std::ranges::all_of(manifest.outputs, &Output::is_spatial))
    manifest.channels = state_size / manifest.grid.plane();
}

}  // namespace

Manifest parse_manifest(const Json& json) {
  const Json &sampler = json.at("sampler"), &guidance = json.at("guidance");
  Manifest result{};
  result.name = json.at("name");
  result.grid = parse_grid(json.at("grid"));
  result.grid.extent = json.at("extent");
  result.latent = parse_integers<3>(json.at("latent"), 1);
  multiply_sizes({result.latent[0], result.latent[1], result.latent[2]});
  result.parameters = parse_parameters(json.at("parameters"), result.grid);
  parse_outputs(json.at("outputs"), result);
  check(result.surrogate_size() + result.theta_size() <= kMaxFloats,
        "the observation operator would have more than 2^31 - 1 columns");
  result.steps = parse_integer(sampler.at("steps"), 1);
  result.relaxation = parse_real(sampler.at("relaxation"), 0, 1);
  result.guidance = {parse_real(guidance.at("zeta_max"), 0), parse_real(guidance.at("zeta_min"), 0),
                     parse_real(guidance.at("c"), 0)};
  result.linear = json.at("unknown").at("transform") == "linear";
  return result;
}

Manifest read_manifest(std::string_view json) { return parse_json(json, parse_manifest); }

Grid read_grid(std::string_view json) { return parse_json(json, parse_grid); }

}  // namespace ldps
