// Validation of the arguments that Python, C and Fortran share.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/manifest.h"

namespace ldps {

// An argument that should be an integer. In Python it can be any object, so `text` holds its
// representation for messages.
struct IntegerArgument {
  IntegerArgument(Index value) : value(value), text(std::to_string(value)) {}
  IntegerArgument(Index value, std::string text) : value(value), text(std::move(text)) {}
  Index value;
  std::string text;
};

// Returns the value of the parameter `name`. Throws unless it is within [low, high].
Index parse_integer(const char* name, const IntegerArgument& argument, Index low, Index high);

// Returns the index of `argument` in `choices`. Throws if it is not among them.
int parse_choice(const char* name, const std::string& argument,
                 std::span<const char* const> choices);

// Throws, naming the row of the parameter `name`, if a value in `rows` is NaN or infinite.
void require_finite(const char* name, std::span<const float> rows, Index row_size);

// Returns the value of `samples`. Throws unless it is within [1, 1,000,000].
Index sample_count(const IntegerArgument& samples);

// Validates `threads`. The default is the number of cores that this process may use.
int thread_count(const std::optional<IntegerArgument>& threads, const char* name = "threads");

}  // namespace ldps
