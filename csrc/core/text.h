// Locale-independent formatting of numbers and lists for messages.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>

namespace ldps {

// Formats `value` with at most `significant_digits` digits, like printf's %.*g.
inline std::string format_number(double value, int significant_digits) {
  char buffer[40];
  const auto result = std::to_chars(buffer, std::end(buffer), value, std::chars_format::general,
                                    significant_digits);
  return {buffer, result.ptr};
}

// Formats `value` with commas as thousands separators, as in "1,000,000".
inline std::string format_thousands(std::int64_t value) {
  std::string text = std::to_string(value);
  const int sign_length = value < 0 ? 1 : 0;
  for (int position = int(text.size()) - 3; position > sign_length; position -= 3) {
    text.insert(position, 1, ',');
  }
  return text;
}

// Concatenates `strings`, with `separator` between them.
template <class Strings>
std::string join_strings(const Strings& strings, const char* separator = ", ") {
  std::string result;
  for (const auto& item : strings) result.append(result.empty() ? "" : separator).append(item);
  return result;
}

}  // namespace ldps
