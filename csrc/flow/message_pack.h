// A reader of untrusted MessagePack, for the subset that a flow problem uses.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ldps::flow {

// Throws Error with Cause::model.
[[noreturn]] void throw_invalid_problem(const std::string& reason);

// A view of one encoded value. Every getter throws, naming the value, if it has another type.
class PackedValue {
 public:
  // Throws unless `bytes` is exactly one value. `bytes` must outlive the result.
  static PackedValue parse(std::string_view bytes);

  bool is_nil() const;
  bool get_boolean() const;
  double get_number() const;
  std::int64_t get_integer(std::int64_t minimum, std::int64_t maximum) const;
  std::string_view get_bytes() const;  // of a string or of binary data
  std::vector<PackedValue> get_items() const;
  std::int64_t get_member_count() const;
  // Returns a map's member, or nil if it has none called `key`.
  PackedValue operator[](std::string_view key) const;

  // Throws "`<path>` <reason>" unless `condition` holds.
  void check(bool condition, std::string_view reason) const;

 private:
  PackedValue(std::string_view bytes, std::string path) : bytes_(bytes), path_(std::move(path)) {}

  std::string_view bytes_;  // starts with the value
  std::string path_;        // such as "simulations[0].nodes.top"
};

}  // namespace ldps::flow
