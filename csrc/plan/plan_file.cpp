// A plan's signature line, which is "LDPSPLAN <version> <model>" in every version, and its
// checksum.
#include <bit>
#include <cstring>

#include "core/error.h"
#include "plan/plan.h"

namespace ldps {

static_assert(std::endian::native == std::endian::little, "a plan's numbers are little-endian");

const char* get_engine_version() { return LDPS_ENGINE_VERSION; }

void check_version(std::string_view start, const std::string& file) {
  constexpr std::string_view kMagic = "LDPSPLAN ";
  require(!start.starts_with("PK"), Cause::model,
          "this is a model file, not a plan: make one with ldps compile");
  require(start.starts_with(kMagic), Cause::model, "this is not a plan from ldps compile");
  start = start.substr(kMagic.size(), 400);
  const size_t version_end = start.find(' '), line_end = start.find('\n');
  require(version_end < line_end && line_end != start.npos, Cause::model,
          "the plan is damaged: its first line must be 'LDPSPLAN <version> <model>'");
  std::string line(start.substr(0, line_end));
  // The error message quotes the line, so replace all but printable ASCII.
  for (char& c : line) c = c >= ' ' && c <= '~' ? c : '?';
  require(line.substr(0, version_end) == get_engine_version(), Cause::model,
          "the plan was made by ldps-engine " + line.substr(0, version_end) + " and this is " +
              get_engine_version() + ": rebuild it with this version's ldps compile" +
              line.substr(version_end) + " -o " + file);
}

// `mix` is a bijection of its lane, so any change within one word changes the checksum. Four
// independent lanes let the CPU pipeline the multiplications.
std::uint64_t compute_checksum(std::string_view bytes) {
  const auto mix = [](std::uint64_t state, std::uint64_t word) {
    return std::rotl((state ^ word) * 0x9E3779B97F4A7C15u, 29) * 0xBF58476D1CE4E5B9u;
  };
  std::uint64_t lanes[4] = {1, 2, 3, 4}, words[4], hash = bytes.size();
  for (; bytes.size() >= sizeof words; bytes.remove_prefix(sizeof words)) {
    std::memcpy(words, bytes.data(), sizeof words);
    for (int i = 0; i < 4; ++i) lanes[i] = mix(lanes[i], words[i]);
  }
  for (const std::uint64_t lane : lanes) hash = mix(hash, lane);
  for (const unsigned char byte : bytes) hash = mix(hash, byte);
  return hash;
}

}  // namespace ldps
