#include "flow/message_pack.h"

#include <bit>

#include "core/error.h"

namespace ldps::flow {
namespace {

enum class Type { nil, boolean, number, bytes, array, map };

// A value without its items.
struct Token {
  Type type;
  double number = 0;
  std::uint64_t item_count = 0;  // a map's keys and values both count
  std::string_view bytes = {};
};

std::string_view take_bytes(std::string_view& input, std::uint64_t count) {
  if (count > input.size()) throw_invalid_problem("its data is truncated");
  const std::string_view result = input.substr(0, count);
  input.remove_prefix(count);
  return result;
}

std::uint64_t take_unsigned(std::string_view& input, int byte_count) {
  std::uint64_t result = 0;
  for (const unsigned char byte : take_bytes(input, byte_count)) result = result << 8 | byte;
  return result;
}

Token take_token(std::string_view& input) {
  const int tag = int(take_unsigned(input, 1));
  // Reads the field after a tag whose family starts at `first_tag`, with `first_size` bytes.
  const auto take_field = [&](int first_tag, int first_size) {
    return take_unsigned(input, first_size << (tag - first_tag));
  };
  const auto take_string = [&](std::uint64_t size) {
    return Token{.type = Type::bytes, .bytes = take_bytes(input, size)};
  };
  if (tag < 0x80 || tag >= 0xE0) return {Type::number, double(std::int8_t(tag))};
  if (tag < 0x90) return {.type = Type::map, .item_count = 2u * (tag & 15)};
  if (tag < 0xA0) return {.type = Type::array, .item_count = tag & 15u};
  if (tag < 0xC0) return take_string(tag & 31);
  if (tag == 0xC0) return {Type::nil};
  if (tag == 0xC2 || tag == 0xC3) return {Type::boolean, double(tag & 1)};
  if (tag >= 0xC4 && tag <= 0xC6) return take_string(take_field(0xC4, 1));
  if (tag == 0xCA) return {Type::number, std::bit_cast<float>(std::uint32_t(take_field(0xCA, 4)))};
  if (tag == 0xCB) return {Type::number, std::bit_cast<double>(take_field(0xCB, 8))};
  if (tag >= 0xCC && tag <= 0xCF) return {Type::number, double(take_field(0xCC, 1))};
  if (tag >= 0xD0 && tag <= 0xD3) {
    const int shift = 64 - (8 << (tag - 0xD0));  // extends the sign
    return {Type::number, double(std::int64_t(take_field(0xD0, 1) << shift) >> shift)};
  }
  if (tag >= 0xD9 && tag <= 0xDB) return take_string(take_field(0xD9, 1));
  if (tag == 0xDC || tag == 0xDD) return {.type = Type::array, .item_count = take_field(0xDC, 2)};
  if (tag >= 0xDE) return {.type = Type::map, .item_count = 2 * take_field(0xDE, 2)};
  throw_invalid_problem("its data has the unsupported MessagePack tag " + std::to_string(tag));
}

// Not recursive, so no depth of nesting can overflow the stack.
void skip_value(std::string_view& input) {
  for (std::uint64_t pending = 1; pending > 0; --pending) pending += take_token(input).item_count;
}

Token peek_token(std::string_view input) { return take_token(input); }

}  // namespace

void throw_invalid_problem(const std::string& reason) {
  throw Error(Cause::model, "the flow problem is invalid: " + reason);
}

PackedValue PackedValue::parse(std::string_view bytes) {
  std::string_view rest = bytes;
  skip_value(rest);
  if (!rest.empty()) throw_invalid_problem("its data continues after the end");
  return {bytes, "problem"};
}

void PackedValue::check(bool condition, std::string_view reason) const {
  if (!condition) throw_invalid_problem("`" + path_ + "` " + std::string(reason));
}

bool PackedValue::is_nil() const { return peek_token(bytes_).type == Type::nil; }

bool PackedValue::get_boolean() const {
  const Token token = peek_token(bytes_);
  check(token.type == Type::boolean, "is not a boolean");
  return token.number != 0;
}

double PackedValue::get_number() const {
  const Token token = peek_token(bytes_);
  check(token.type == Type::number, "is not a number");
  return token.number;
}

std::int64_t PackedValue::get_integer(std::int64_t minimum, std::int64_t maximum) const {
  const double number = get_number();
  check(number >= double(minimum) && number <= double(maximum) &&
            number == double(std::int64_t(number)),
        "is not an integer from " + std::to_string(minimum) + " to " + std::to_string(maximum));
  return std::int64_t(number);
}

std::string_view PackedValue::get_bytes() const {
  const Token token = peek_token(bytes_);
  check(token.type == Type::bytes, "is neither a string nor binary data");
  return token.bytes;
}

std::vector<PackedValue> PackedValue::get_items() const {
  constexpr std::uint64_t kMaxItems = 100'000;
  std::string_view rest = bytes_;
  const Token token = take_token(rest);
  check(token.type == Type::array && token.item_count <= kMaxItems,
        "is not a list of at most 100,000 items");
  std::vector<PackedValue> items;
  for (std::uint64_t i = 0; i < token.item_count; ++i, skip_value(rest)) {
    items.push_back({rest, path_ + "[" + std::to_string(i) + "]"});
  }
  return items;
}

std::int64_t PackedValue::get_member_count() const {
  const Token token = peek_token(bytes_);
  check(token.type == Type::map, "is not a map");
  return std::int64_t(token.item_count / 2);
}

PackedValue PackedValue::operator[](std::string_view key) const {
  std::string path = path_ + "." + std::string(key);
  std::string_view rest = bytes_;
  take_token(rest);
  for (std::int64_t count = get_member_count(); count > 0; --count, skip_value(rest)) {
    const Token name = take_token(rest);
    check(name.type == Type::bytes, "has a key that is not a string");
    if (name.bytes == key) return {rest, std::move(path)};
  }
  return {"\xC0", std::move(path)};
}

}  // namespace ldps::flow
