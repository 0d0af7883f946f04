// Checks that the library leaves the host process's state unchanged, and is safe on threads.
// Usage: host_isolation PLAN TEST_NAME. It prints nothing unless a check fails.
#include <algorithm>
#include <cfenv>
#include <chrono>
#include <clocale>
#include <csignal>
#include <filesystem>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "fixture.h"

namespace {

using Fields = std::vector<float>;

// Creates an engine, runs one inversion, and destroys the engine.
Fields run_engine_lifecycle(int steps = 0) {
  Fields fields(ENSEMBLE_SIZE);
  ldps_engine* engine = create_loaded_engine();
  ldps_sampling sampling = valid_sampling;
  sampling.steps = steps;
  EXPECT_OK(ldps_invert(engine, &valid_wells, &sampling, fields.data(), ENSEMBLE_SIZE, nullptr));
  ldps_destroy(engine);
  return fields;
}

long count_entries(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

int enabled_traps;  // 0 on processors without floating-point traps

void check_host_environment() {
  CHECK(fegetround() == FE_UPWARD && fegetexcept() == enabled_traps);
}

// A physics callback that checks the host's environment, records its worker, and then changes the
// rounding mode, which the library must undo.
int probe_host_environment(void* is_worker_used, int32_t worker, const double* in,
                           int64_t in_length, double* out, int64_t out_length) {
  check_host_environment();
  static_cast<bool*>(is_worker_used)[worker] = true;
  std::this_thread::sleep_for(std::chrono::microseconds(200));  // lets the other worker start
  fesetround(FE_DOWNWARD);
  return copy_first_cells(nullptr, worker, in, in_length, out, out_length);
}

int predict_overflow(void*, int32_t, const double*, int64_t, double* out, int64_t) {
  out[0] = 1e300;  // which overflows a float
  return 0;
}

void test_float_environment() {
  const Fields expected = run_engine_lifecycle();
  feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
  enabled_traps = fegetexcept();
  fesetround(FE_UPWARD);
  const Fields fields = run_engine_lifecycle();
  ldps_engine* engine = create_loaded_engine();
  EXPECT_OK(ldps_set_progress(
      engine, [](void*, double) { return check_host_environment(), 0; }, nullptr));
  bool is_worker_used[2] = {};
  ldps_physics physics{sizeof physics, probe_host_environment, probe_host_environment,
                       is_worker_used, 2};
  EXPECT_OK(invert_with_physics(engine, &physics));
  CHECK(is_worker_used[0] && is_worker_used[1]);
  physics.predict = predict_overflow;
  EXPECT_STATUS(invert_with_physics(engine, &physics), LDPS_ERROR_SAMPLING,
                "NaN or infinite in round 0");
  ldps_destroy(engine);
  check_host_environment();
  CHECK(!fetestexcept(FE_ALL_EXCEPT) && fields == expected);
}

// Returns the number of open files, and each signal's handler and blocked flag.
std::vector<long> get_process_state() {
  std::vector<long> state{count_entries("/proc/self/fd")};
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < 32; ++signal) {
    struct sigaction action;
    sigaction(signal, nullptr, &action);
    state.insert(state.end(), {long(action.sa_handler), sigismember(&blocked, signal)});
  }
  return state;
}

void test_signals_files_and_threads() {
  std::signal(SIGFPE, SIG_IGN);
  const std::vector<long> initial_state = get_process_state();
  Fields fields(ENSEMBLE_SIZE);
  ldps_engine* engine = create_loaded_engine();
  EXPECT_OK(invert_default_wells(engine, fields.data()));
  CHECK(get_process_state() == initial_state);
  // A thread that has been joined may remain in /proc/self/task briefly.
  for (int poll_count = 0; count_entries("/proc/self/task") > 1; ++poll_count) {
    CHECK(poll_count < 1000);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  ldps_destroy(engine);
}

void test_decimal_comma_locale() {
  const Fields expected = run_engine_lifecycle();
  CHECK(setlocale(LC_NUMERIC, "comma") && *localeconv()->decimal_point == ',');
  CHECK(run_engine_lifecycle() == expected &&
        std::string(setlocale(LC_NUMERIC, nullptr)) == "comma");
}

void test_concurrent_engines() {
  const Fields expected = run_engine_lifecycle();
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int round = 0; round < 10; ++round) CHECK(run_engine_lifecycle() == expected);
    });
  }
}

void test_ensemble_split_across_ranks() {
  Fields fields(ENSEMBLE_SIZE);
  for (int rank = 0; rank < SAMPLE_COUNT; ++rank) {
    ldps_engine* engine = create_loaded_engine();
    ldps_sampling rank_sampling = valid_sampling;
    rank_sampling.samples = 1, rank_sampling.first_sample = rank;
    EXPECT_OK(ldps_invert(engine, &valid_wells, &rank_sampling, &fields[rank * CELL_COUNT],
                          CELL_COUNT, nullptr));
    ldps_destroy(engine);
  }
  CHECK(fields == run_engine_lifecycle() && fields[0] != fields[CELL_COUNT]);
}

void test_callbacks() {
  Fields fields(ENSEMBLE_SIZE);
  ldps_engine* engine = create_loaded_engine();
  static std::vector<double> fractions;
  const auto record_progress = [](void* busy_engine, double fraction) {
    CHECK(ldps_load_file(static_cast<ldps_engine*>(busy_engine), plan_path, nullptr) ==
          LDPS_ERROR_BUSY);
    return fractions.push_back(fraction), 0;
  };
  EXPECT_OK(ldps_set_progress(engine, record_progress, engine));
  EXPECT_OK(invert_default_wells(engine, fields.data()));
  CHECK(std::ranges::is_sorted(fractions) && fractions.front() == 0 && fractions.back() == 1);
  EXPECT_OK(ldps_set_progress(engine, [](void*, double) { return 1; }, nullptr));
  EXPECT_STATUS(invert_default_wells(engine, fields.data()), LDPS_ERROR_CANCELLED, "cancelled");
  EXPECT_OK(ldps_set_progress(engine, [](void*, double) -> int { throw 7; }, nullptr));
  EXPECT_STATUS(invert_default_wells(engine, fields.data()), LDPS_ERROR_OTHER, "threw");
  EXPECT_OK(ldps_set_progress(engine, nullptr, nullptr));
  const auto return_error = [](void*, int32_t, const double*, int64_t, double*, int64_t) {
    return -3;
  };
  const ldps_physics physics{sizeof physics, copy_first_cells, return_error, nullptr, 2};
  EXPECT_STATUS(invert_with_physics(engine, &physics), LDPS_ERROR_PHYSICS,
                "physics.vjp returned -3");
  EXPECT_OK(invert_default_wells(engine, fields.data()));
  CHECK(fields == run_engine_lifecycle());
  ldps_destroy(engine);
}

void test_repeated_lifecycles() {
  // The default runs Markov chains on this nonlinear model, which take far longer than fixed steps.
  constexpr int kStepCount = 20;
  const Fields expected = run_engine_lifecycle(),
               expected_of_steps = run_engine_lifecycle(kStepCount);
  const std::vector<long> initial_state = get_process_state();
  for (int i = 0; i < 1000; ++i) CHECK(run_engine_lifecycle(kStepCount) == expected_of_steps);
  for (int i = 0; i < 20; ++i) CHECK(run_engine_lifecycle() == expected);
  CHECK(get_process_state() == initial_state);
  test_callbacks();
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 3);
  plan_path = argv[1];
  const std::map<std::string, void (*)()> tests{
      {"float_environment", test_float_environment},
      {"signals_files_and_threads", test_signals_files_and_threads},
      {"decimal_comma_locale", test_decimal_comma_locale},
      {"concurrent_engines", test_concurrent_engines},
      {"ensemble_split_across_ranks", test_ensemble_split_across_ranks},
      {"callbacks", test_callbacks},
      {"repeated_lifecycles", test_repeated_lifecycles},
      {"deliberate_leak", [] {
         std::jthread(
             [] { create_loaded_engine(), create_loaded_engine(), create_loaded_engine(); });
       }}};
  tests.at(argv[2])();
}
