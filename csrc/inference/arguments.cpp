#include "inference/arguments.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "core/error.h"
#include "core/text.h"

namespace ldps {

Index parse_integer(const char* name, const IntegerArgument& argument, Index low, Index high) {
  if (argument.value >= low && argument.value <= high) return argument.value;
  throw Error(Cause::input, std::string(name) + " must be an integer from " +
                                format_thousands(low) + " to " + format_thousands(high) + ", not " +
                                argument.text);
}

int parse_choice(const char* name, const std::string& argument,
                 std::span<const char* const> choices) {
  const auto match = std::find(choices.begin(), choices.end(), argument);
  if (match != choices.end()) return int(match - choices.begin());
  throw Error(Cause::input, std::string(name) + " must be one of " + join_strings(choices) +
                                ", not '" + argument + "'");
}

void require_finite(const char* name, std::span<const float> rows, Index row_size) {
  const auto non_finite =
      std::find_if(rows.begin(), rows.end(), [](float x) { return !std::isfinite(x); });
  if (non_finite == rows.end()) return;
  throw Error(Cause::input, name + ("[" + std::to_string((non_finite - rows.begin()) / row_size)) +
                                "] holds a NaN or an infinite value");
}

Index sample_count(const IntegerArgument& samples) {
  return parse_integer("samples", samples, 1, 1'000'000);
}

int thread_count(const std::optional<IntegerArgument>& threads, const char* name) {
  if (threads) return int(parse_integer(name, *threads, 1, 1024));
#if defined(__linux__)
  cpu_set_t cpu_set;
  if (sched_getaffinity(0, sizeof cpu_set, &cpu_set) == 0) return CPU_COUNT(&cpu_set);
#endif
  return std::max(1, int(std::thread::hardware_concurrency()));
}

}  // namespace ldps
