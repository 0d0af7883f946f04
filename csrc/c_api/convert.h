// Converts the structs of ldps.h to those of csrc/inference. Only pointers and lengths are
// validated here. `name` is the argument's name in error messages.
#pragma once

#include <cstring>

#include "c_api/float_mode.h"
#include "c_api/ldps.h"
#include "inference/inversion.h"

namespace ldps::c_api {

void require_pointer(const std::string& name, const void* pointer);

// Returns `*pointer`. Throws if it is null, or if its `size` member is not sizeof(Struct).
template <class Struct>
Struct& validate_struct(const std::string& name, Struct* pointer) {
  require_pointer(name, pointer);
  require(pointer->size == sizeof(Struct), Cause::input,
          name + ".size must be " + std::to_string(sizeof(Struct)) + ", the struct's sizeof, not " +
              std::to_string(pointer->size));
  return *pointer;
}

// Like validate_struct, but returns a copy, and also accepts `base_size`: the size in a host whose
// header lacks the later members. Those are zero in the copy.
template <class Struct>
Struct read_extended_struct(const std::string& name, const Struct* pointer, size_t base_size) {
  require_pointer(name, pointer);
  if (pointer->size != base_size) validate_struct(name, pointer);
  Struct copy{};
  std::memcpy(&copy, pointer, pointer->size);
  return copy;
}

// Throws if `length` differs from `expected_length`, or if `data` is null.
template <class T>
std::span<T> make_span(const std::string& name, T* data, Index length, Index expected_length) {
  require(
      length == expected_length, Cause::input,
      name + " has length " + std::to_string(length) + ", not " + std::to_string(expected_length));
  require_pointer(name, data);
  return {data, size_t(length)};
}

// Like make_span, but returns an empty span if `data` is null and `length` is 0.
template <class T>
std::span<T> make_optional_span(const std::string& name, T* data, Index length,
                                Index expected_length) {
  return data || length ? make_span(name, data, length, expected_length) : std::span<T>();
}

// Like make_span, but `length` may be any positive multiple of `row_size`.
std::span<const float> make_batch_span(const std::string& name, const float* data, Index length,
                                       Index row_size);

ldps_wells read_wells(const ldps_wells* wells);  // by read_extended_struct
Observations to_observations(const ldps_wells& wells);
SamplingOptions to_sampling(const ldps_sampling* sampling, const Manifest& manifest,
                            const ScopedFloatEnvironment& host_environment);
std::unique_ptr<Physics> to_physics(const ldps_physics* physics,
                                    const ScopedFloatEnvironment& host_environment);

}  // namespace ldps::c_api
