// A libFuzzer target. Each input is a plan without its checksum; one that passes validation is run.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "backends/cpu/cpu.h"
#include "c_api/ldps.h"
#include "core/error.h"
#include "core/mesh.h"
#include "plan/plan.h"

using namespace ldps;

namespace {

struct Statistics {
  ~Statistics() {
    std::fprintf(stderr, "%ld plans were parsed, and %ld run\n", parsed_count, run_count);
  }
  long parsed_count = 0, run_count = 0;
} statistics;

void run_networks(const Plan& plan, const std::string& isa, Precision precision) {
  const auto backend = cpu::make_backend(plan, 1, isa, precision);
  const auto stream = backend->open_stream({1, 1});
  for (int net = 0; net < kNetworkCount; ++net) {
    const auto& network = plan.networks[net];
    if (!network) continue;
    const Tensor x = stream->allocate_tensor(1, network->inputs),
                 y = stream->allocate_tensor(1, network->outputs);
    stream->fill_normal(x, 0, 0, 0);
    stream->forward(Net(net), x, y, int(plan.alpha_bar.size()) - 1);
    stream->vjp(Net(net), y, x);
    if (stream->has_jvp(Net(net))) stream->jvp(Net(net), x, y);
  }
}

// Inverts two readings of each output, at two times, and one of the field.
void run_inversions(const std::string& bytes, const Manifest& manifest, const std::string& isa) {
  ldps_engine* engine = ldps_create();
  ldps_options options{sizeof options, "cpu", nullptr, isa.c_str(), 1, 0};
  ldps_load_memory(engine, bytes.data(), Index(bytes.size()), &options);
  const Grid& grid = manifest.grid;
  const bool needs_cell = grid.mesh && !grid.mesh->has_coordinates();
  std::vector<int32_t> kind{LDPS_LOG_K}, output{0}, cell{needs_cell};
  std::vector<double> time{NAN};
  for (size_t k = 0; k < manifest.outputs.size(); ++k) {
    const std::vector<double>& times = manifest.outputs[k].times;
    for (const double fraction : {0.1, 1.0}) {
      kind.push_back(LDPS_HEAD);
      output.push_back(int32_t(k));
      cell.push_back(needs_cell && manifest.outputs[k].is_spatial);
      time.push_back(times.empty() ? NAN : std::lerp(times.front(), times.back(), fraction));
    }
  }
  const Index row_count = Index(kind.size());
  const std::vector<double> x(row_count, grid.origin[0]), y(row_count, grid.origin[1]),
      value(row_count, 0.2);
  const std::vector<int32_t> layer(row_count);
  ldps_wells wells{};
  wells.size = sizeof wells;
  wells.x = {x.data(), row_count};
  wells.y = {y.data(), row_count};
  wells.value = wells.sigma = wells.bias_sigma = {value.data(), row_count};
  wells.kind = {kind.data(), row_count};
  wells.output = {output.data(), row_count};
  wells.layer = {layer.data(), row_count};
  wells.time = {time.data(), row_count};
  wells.cell = {cell.data(), row_count};
  std::vector<float> field(grid.cells());
  for (const char* sampler : {"rto", "ldps"}) {
    ldps_sampling sampling{};
    sampling.size = sizeof sampling;
    sampling.samples = 1;
    sampling.steps = 3;
    sampling.sampler = sampler;
    sampling.skip_check = 1;  // the readings are arbitrary, and a rejection would skip the sampler
    if (ldps_invert(engine, &wells, &sampling, field.data(), grid.cells(), nullptr) ==
        LDPS_ERROR_OTHER) {
      std::abort();
    }
  }
  ldps_destroy(engine);
}

struct Token {
  size_t start, length;
};

// Returns the tokens of the JSON line: its numbers if `is_numeric`, otherwise its quoted words.
std::vector<Token> find_tokens(const std::string& text, bool is_numeric) {
  const char* alphabet = is_numeric ? "-0123456789.e" : "abcdefghijklmnopqrstuvwxyz_";
  const size_t json_start = text.find('\n'), json_end = text.find('\n', json_start + 1);
  std::vector<Token> tokens;
  for (size_t position = json_start;
       (position = text.find_first_of(alphabet, position)) < json_end;) {
    const size_t end = std::min(text.find_first_not_of(alphabet, position), text.size());
    if (is_numeric ? text[position] != 'e' : text[position - 1] == '"')
      tokens.push_back({position, end - position});
    position = end;
  }
  return tokens;
}

// Replaces a random token and the equal tokens within a random radius, so that shapes can stay
// consistent.
void mutate_tokens(std::string& text, std::minstd_rand& random) {
  const bool is_numeric = random() % 5;
  const std::vector<Token> tokens = find_tokens(text, is_numeric);
  if (tokens.empty()) return;
  const auto get_text = [&](const Token& token) { return text.substr(token.start, token.length); };
  const size_t token_index = random() % tokens.size(),
               radius = random() % 2 ? 0 : 1 << random() % 12;
  const std::string old_text = get_text(tokens[token_index]);
  std::string new_text = get_text(tokens[random() % tokens.size()]);
  if (is_numeric && random() % 4) {
    const Index number =
        std::clamp<Index>(std::strtoll(old_text.c_str(), nullptr, 10), -1e12, 1e12);
    const Index power = Index{1} << random() % 34;
    const Index choices[] = {0,          1,          -1,    number - 1, number + 1, -number,
                             number / 2, 2 * number, power, power - 1,  -power};
    new_text = std::to_string(choices[random() % std::size(choices)]);
  }
  for (size_t i = std::min(tokens.size(), token_index + radius + 1);
       i-- > token_index - std::min(token_index, radius);) {
    if (get_text(tokens[i]) == old_text) text.replace(tokens[i].start, tokens[i].length, new_text);
  }
}

std::string append_checksum(std::string bytes) {
  const std::uint64_t hash = compute_checksum(bytes);
  return bytes.append(reinterpret_cast<const char*>(&hash), sizeof hash);
}

bool is_valid_plan(const std::string& text) {
  try {
    return Plan(append_checksum(text)), true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes = append_checksum({data, data + size});
  const unsigned char selector = bytes.back();  // a checksum byte chooses the ISA and the precision
  static const std::vector<std::string> isas = cpu::list_supported_isas();
  const std::string& isa = isas[selector % isas.size()];
  try {
    const Plan plan(bytes);
    ++statistics.parsed_count;
    if (plan.resource_estimate.floats > 2e7 || plan.resource_estimate.operations > 2e7)
      return 0;  // valid, but slow
    ++statistics.run_count;
    run_networks(plan, isa,
                 cpu::supports_bf16(isa) && selector >> 7 ? Precision::bf16 : Precision::fp32);
    if (plan.manifest) run_inversions(bytes, *plan.manifest, isa);
  } catch (const Error&) {
  }
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Mutates tokens, because most byte-level mutations only produce invalid JSON.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  random.discard(1);
  if (random() % 5 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string original(data, data + size);
  std::string text;
  // Prefer mutations that pass validation, since only those reach the kernels.
  int attempts_left = random() % 4 && is_valid_plan(original) ? 8 : 1;
  do {
    mutate_tokens(text = original, random);
  } while (--attempts_left && (text == original || !is_valid_plan(text)));
  return text.copy(reinterpret_cast<char*>(data), max_size);
}
