#include "inference/locators.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/error.h"

namespace ldps {

double estimate_rounding(double coordinate) {
  char buffer[400];  // holds any double in fixed notation
  const auto end = std::to_chars(buffer, std::end(buffer), coordinate, std::chars_format::fixed);
  const std::string_view text(buffer, end.ptr);
  const size_t point_index = text.find('.');
  const double decimals = point_index == text.npos ? 0 : double(text.size() - point_index - 1);
  return 0.5 * std::max(std::pow(10.0, -decimals),
                        std::numeric_limits<float>::epsilon() * std::abs(coordinate));
}

std::unique_ptr<Locator> make_locator(const Grid& grid) {
  if (!grid.mesh) return make_structured_locator(grid);
  require(grid.mesh->has_coordinates(), Cause::input,
          "the grid has no coordinates, so x and y cannot be located on it");
  return make_mesh_locator(*grid.mesh);
}

}  // namespace ldps
