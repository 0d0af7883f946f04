#include "c_api/session.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "c_api/convert.h"

namespace ldps {

#ifndef LDPS_WITH_CUDA
bool cuda::is_gpu_present() { return false; }

std::string cuda::device_name(int) {
  throw Error(Cause::device,
              "this library has no cuda backend: put nvcc on the PATH and build it again");
}

std::unique_ptr<Backend> cuda::make_backend(const Plan&, int device, Precision) {
  throw Error(Cause::device, device_name(device));
}
#endif

namespace c_api {
namespace {

constexpr const char* kBackends[] = {"auto", "cpu", "cuda"};

}  // namespace

Session::Session(std::string_view plan, const ldps_options* requested_options) {
  const ldps_options options =
      requested_options ? validate_struct("options", requested_options) : ldps_options{};
  backend = kBackends[options.backend ? parse_choice("backend", options.backend, kBackends) : 0];
  const bool may_use_gpu = backend == "auto" && !options.device && !options.isa;
  if (backend == "auto") backend = options.device ? "cuda" : "cpu";
  // Only a request that involves a GPU parses the plan twice.
  bool should_probe_gpu = may_use_gpu && cuda::is_gpu_present();
  if ((should_probe_gpu || backend == "cuda") && Plan(plan).has_flow()) {
    check_flow_options(backend, "auto");
    should_probe_gpu = false;
  }
  require(backend == "cuda" ? !options.isa : !options.device, Cause::input,
          "isa is for the cpu backend only, and device for cuda");
  threads = thread_count(options.threads ? std::optional<IntegerArgument>(options.threads)
                                         : std::nullopt);
  isa = backend == "cuda" ? cuda::device_name(options.device)
        : options.isa     ? options.isa
                          : cpu::list_supported_isas()[0];
  const auto list_candidates = [&](const std::string& name) {
    Candidates candidates;
    for (const Precision precision :
         list_precision_candidates(name, options.precision ? options.precision : "auto")) {
      const BackendFactory cuda_factory = [=](const Plan& parsed_plan) {
        return cuda::make_backend(parsed_plan, options.device, precision);
      };
      candidates.emplace_back(
          precision, name == "cuda" ? cuda_factory : make_cpu_factory(isa, threads, precision));
    }
    return candidates;
  };
  if (!should_probe_gpu) {
    loaded = load(plan, backend, list_candidates(backend));
    return;
  }
  Selection selection = select_backend(plan, list_candidates("cuda"), list_candidates("cpu"),
                                       make_cpu_factory(isa, threads, Precision::fp32));
  loaded = std::move(selection.loaded);
  fallback_reason = selection.fallback_reason;
  if (fallback_reason.empty()) {
    backend = "cuda";
    isa = cuda::device_name(0);
  }
}

std::string read_plan_file(const char* path) {
  require_pointer("path", path);
  const std::string error_prefix = std::string("cannot read ") + path + ": ";
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);  // fails unless a regular file
  require(!error, Cause::input, error_prefix + error.message());
  const auto close_file = [](std::FILE* handle) { std::fclose(handle); };
  const std::unique_ptr<std::FILE, decltype(close_file)> file(std::fopen(path, "rbe"), close_file);
  if (!file) throw Error(Cause::input, error_prefix + std::generic_category().message(errno));
  std::string bytes;
  const auto read_until = [&](size_t end) {
    const size_t start = bytes.size();
    bytes.resize(end);
    require(std::fread(bytes.data() + start, 1, end - start, file.get()) == end - start,
            Cause::input, error_prefix + "unexpected end of file");
  };
  // Check the signature first, so that a large file of another type is not read in full.
  read_until(std::min<size_t>(size, 4096));
  check_version(bytes, path);
  read_until(size);
  return bytes;
}

}  // namespace c_api
}  // namespace ldps
