/* Inverts a flow problem, corrects the samples in a simulator, and writes both ensembles.
 * Usage: correction PLAN OUTPUT. correction.f90 does the same. */
#include "check.h"

enum { SAMPLE_COUNT = 5, CELL_COUNT = 16, ROW_COUNT = 2 };

/* The simulator is a second engine, whose heads it raises. It fails where that engine does. */
static int run_simulator(void* data, int64_t count, const double* theta, int64_t theta_length,
                         double* readings, int64_t readings_length) {
  CHECK(theta_length == count * CELL_COUNT && readings_length == count * ROW_COUNT);
  for (int64_t i = 0; i < count; ++i) {
    float field[CELL_COUNT], heads[CELL_COUNT];
    for (int j = 0; j < CELL_COUNT; ++j) field[j] = (float)theta[i * CELL_COUNT + j];
    if (ldps_forward(data, field, CELL_COUNT, heads, CELL_COUNT) != LDPS_OK) continue;
    readings[i * ROW_COUNT] = heads[1] + 0.25;
    readings[i * ROW_COUNT + 1] = heads[6] + 0.25;
  }
  return 0;
}

static int fail_simulator(void* data, int64_t count, const double* theta, int64_t theta_length,
                          double* readings, int64_t readings_length) {
  (void)data, (void)count, (void)theta, (void)theta_length, (void)readings, (void)readings_length;
  return 7;
}

int main(int argc, char** argv) {
  CHECK(argc == 3);
  ldps_engine *engine = ldps_create(), *simulator = ldps_create();
  const ldps_options on_gpu = {.size = sizeof on_gpu, .backend = "cuda"};
  EXPECT_STATUS(ldps_load_file(engine, argv[1], &on_gpu), LDPS_ERROR_INPUT, "kind = \"network\"");
  EXPECT_OK(ldps_load_file(engine, argv[1], NULL));
  CHECK(ldps_load_file(simulator, argv[1], NULL) == LDPS_OK);

  const double x[] = {150, 250}, y[] = {50, 150}, heads[] = {9.25, 8.0}, sigma = 0.1;
  const ldps_wells wells = {
      .size = sizeof wells, .x = {x, 2}, .y = {y, 2}, .value = {heads, 2}, .sigma = {&sigma, 1}};
  ldps_sampling sampling = {.size = sizeof sampling, .samples = SAMPLE_COUNT, .seed = 2};
  ldps_diagnostics diagnostics = {.size = sizeof diagnostics};
  float fields[2][SAMPLE_COUNT * CELL_COUNT];
  EXPECT_OK(ldps_invert(engine, &wells, &sampling, fields[0], SAMPLE_COUNT * CELL_COUNT, NULL));
  sampling.simulator = fail_simulator;
  EXPECT_STATUS(ldps_invert(engine, &wells, &sampling, fields[1], SAMPLE_COUNT * CELL_COUNT, NULL),
                LDPS_ERROR_PHYSICS, "sampling.simulator returned 7");
  sampling.simulator = run_simulator;
  sampling.simulator_data = simulator;
  sampling.max_runs = 3;
  EXPECT_OK(
      ldps_invert(engine, &wells, &sampling, fields[1], SAMPLE_COUNT * CELL_COUNT, &diagnostics));
  printf("%d\n", (int)diagnostics.simulator_runs);

  FILE* file = fopen(argv[2], "wb");
  CHECK(file && fwrite(fields, sizeof fields, 1, file) == 1 && fclose(file) == 0);
  ldps_destroy(simulator);
  ldps_destroy(engine);
  return 0;
}
