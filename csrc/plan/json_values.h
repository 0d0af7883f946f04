// Range-checked conversions of the JSON values in a plan.
#pragma once

#include <nlohmann/json.hpp>

#include "plan/validation.h"

namespace ldps {

using Json = nlohmann::json;

// Returns `json` as an integer in [minimum, kMaxFloats].
inline Index parse_integer(const Json& json, Index minimum = 0) {
  check(json.is_number_integer(), "a size or an offset is out of range; expected an integer");
  const double value = json;  // conversion to Index would wrap on overflow
  if (value < double(minimum) || value > double(kMaxFloats)) {
    throw_damaged_plan(("the size or offset " + json.dump() + " is out of range; expected " +
                        std::to_string(minimum) + " to " + std::to_string(kMaxFloats))
                           .c_str());
  }
  return json.get<Index>();
}

template <size_t kSize>
std::array<Index, kSize> parse_integers(const Json& json, Index minimum) {
  std::array<Index, kSize> result;
  for (size_t i = 0; i < kSize; ++i) result[i] = parse_integer(json.at(i), minimum);
  return result;
}

inline double parse_real(const Json& json, double minimum, double maximum = 1e300) {
  const double value = json;
  if (!(value >= minimum && value <= maximum)) {
    throw_damaged_plan(("the number " + json.dump() + " is out of range; expected " +
                        Json(minimum).dump() + " to " + Json(maximum).dump())
                           .c_str());
  }
  return value;
}

// Throws unless `json` is an array: nlohmann::json would also iterate over a scalar.
inline const Json::array_t& get_array(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

// Returns convert(the JSON in `text`), and reports JSON errors as a damaged plan.
template <class Converter>
auto parse_json(std::string_view text, const Converter& convert) {
  try {
    return convert(Json::parse(text));
  } catch (const Json::exception& error) {
    throw_damaged_plan(error.what());
  }
}

Manifest parse_manifest(const Json& json);

}  // namespace ldps
