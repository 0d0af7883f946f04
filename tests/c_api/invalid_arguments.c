/* Checks that each invalid argument returns an error that names it, and leaves the engine usable.
 * Usage: invalid_arguments PLAN MODEL */
#include <math.h>

#include "fixture.h"

#define EXPECT_INPUT_ERROR(call, substring) EXPECT_STATUS(call, LDPS_ERROR_INPUT, substring)
/* Expects ldps_invert to fail after `change` modifies `wells`, `sampling` or `diagnostics`. */
#define EXPECT_REJECTED(change, substring)                                                       \
  do {                                                                                           \
    ldps_wells wells = valid_wells;                                                              \
    ldps_sampling sampling = valid_sampling;                                                     \
    ldps_diagnostics diagnostics = {.size = sizeof diagnostics};                                 \
    change;                                                                                      \
    EXPECT_INPUT_ERROR(                                                                          \
        ldps_invert(engine, &wells, &sampling, output, ENSEMBLE_SIZE, &diagnostics), substring); \
  } while (0)
#define EXPECT_OPTION_ERROR(option, status, substring)                                          \
  EXPECT_STATUS(                                                                                \
      ldps_load_file(engine, plan_path, &(ldps_options){.size = sizeof(ldps_options), option}), \
      status, substring)

static float input[ENSEMBLE_SIZE], output[ENSEMBLE_SIZE], scratch[ENSEMBLE_SIZE];
static double chi2_buffer[ENSEMBLE_SIZE];
static int32_t index_buffer[ENSEMBLE_SIZE];

static void check_every_call_fails(ldps_engine* engine, const char* substring) {
  const char* name;
  int64_t layers;
  EXPECT_INPUT_ERROR(ldps_get_info(engine, &(ldps_info){.size = sizeof(ldps_info)}), substring);
  EXPECT_INPUT_ERROR(ldps_get_output(engine, 0, &name, &layers), substring);
  EXPECT_INPUT_ERROR(ldps_locate(engine, &valid_wells, index_buffer, output, 4 * ROW_COUNT),
                     substring);
  EXPECT_INPUT_ERROR(invert_default_wells(engine, output), substring);
  EXPECT_INPUT_ERROR(ldps_sample_prior(engine, &valid_sampling, output, ENSEMBLE_SIZE), substring);
  EXPECT_INPUT_ERROR(ldps_forward(engine, input, CELL_COUNT, output, STATE_SIZE), substring);
  EXPECT_INPUT_ERROR(ldps_misfit_gradient(engine, &valid_wells, 0, input, LATENT_SIZE, output, 1,
                                          scratch, LATENT_SIZE),
                     substring);
}

static void test_invalid_loads(ldps_engine* engine, const char* model_path) {
  EXPECT_INPUT_ERROR(ldps_load_file(engine, NULL, NULL), "null pointer");
  EXPECT_INPUT_ERROR(ldps_load_memory(engine, NULL, 9, NULL), "null pointer");
  if (!engine) return;
  EXPECT_INPUT_ERROR(ldps_load_file(engine, "no/such.plan", NULL),
                     "cannot read no/such.plan: No such file");
  EXPECT_INPUT_ERROR(ldps_load_file(engine, ".", NULL), "directory");
  EXPECT_INPUT_ERROR(ldps_load_memory(engine, input, -1, NULL), "negative");
  EXPECT_INPUT_ERROR(ldps_load_file(engine, plan_path, &(ldps_options){.size = 4}),
                     "options.size must be");
  EXPECT_STATUS(ldps_load_file(engine, model_path, NULL), LDPS_ERROR_PLAN,
                "make one with ldps compile");
  EXPECT_OPTION_ERROR(.backend = "tpu", LDPS_ERROR_INPUT, "backend must be one of auto, cpu, cuda");
  EXPECT_OPTION_ERROR(.precision = "fp8", LDPS_ERROR_INPUT, "precision must be one of");
  EXPECT_OPTION_ERROR(.isa = "mmx", LDPS_ERROR_INPUT, "cannot run the instruction set 'mmx'");
  EXPECT_OPTION_ERROR(.threads = -1, LDPS_ERROR_INPUT, "threads must be an integer");
  EXPECT_OPTION_ERROR(.device = 999, LDPS_ERROR_DEVICE, "");

  int64_t bytes;
  char* plan = read_file(plan_path, &bytes);
  for (int64_t i = 0; i < bytes; ++i) {
    EXPECT_STATUS(ldps_load_memory(engine, plan, i, NULL), LDPS_ERROR_PLAN, "plan");
    plan[i] ^= 1 << i % 8;
    EXPECT_STATUS(ldps_load_memory(engine, plan, bytes, NULL), LDPS_ERROR_PLAN, "plan");
    plan[i] ^= 1 << i % 8;
  }
  free(plan);
}

static void test_invalid_arrays(ldps_engine* engine) {
  const ldps_wells* wells = &valid_wells;
  const char* name;
  int64_t layers;
  EXPECT_INPUT_ERROR(ldps_get_info(engine, NULL), "info is a null pointer");
  EXPECT_INPUT_ERROR(ldps_get_output(engine, 2, &name, &layers), "from 0 to 1, not 2");
  EXPECT_INPUT_ERROR(ldps_get_output(engine, 0, NULL, &layers), "name is a null");
  EXPECT_INPUT_ERROR(ldps_locate(engine, wells, index_buffer, NULL, 4 * ROW_COUNT),
                     "weight is a null");
  EXPECT_INPUT_ERROR(ldps_locate(engine, wells, index_buffer, output, ROW_COUNT),
                     "index has length 3, not 12");
  EXPECT_INPUT_ERROR(ldps_invert(engine, NULL, &valid_sampling, output, ENSEMBLE_SIZE, NULL),
                     "wells is a null");
  EXPECT_INPUT_ERROR(ldps_invert(engine, wells, NULL, output, ENSEMBLE_SIZE, NULL),
                     "sampling is a null");
  EXPECT_INPUT_ERROR(invert_default_wells(engine, NULL), "log_k is a null");
  EXPECT_INPUT_ERROR(ldps_invert(engine, wells, &valid_sampling, output, CELL_COUNT, NULL),
                     "length 48, not 192");
  EXPECT_INPUT_ERROR(ldps_sample_prior(engine, &valid_sampling, output, -ENSEMBLE_SIZE),
                     "length -192, not 192");
  EXPECT_INPUT_ERROR(ldps_forward(engine, NULL, CELL_COUNT, output, STATE_SIZE), "log_k is a null");
  EXPECT_INPUT_ERROR(ldps_forward(engine, input, CELL_COUNT + 1, output, STATE_SIZE),
                     "not a multiple of 48");
  EXPECT_INPUT_ERROR(
      ldps_forward(engine, input, INT64_MAX / CELL_COUNT * CELL_COUNT, output, STATE_SIZE),
      "fits in memory");
  EXPECT_INPUT_ERROR(ldps_forward(engine, input, CELL_COUNT, output, CELL_COUNT),
                     "state has length 48, not 72");
  EXPECT_INPUT_ERROR(
      ldps_misfit_gradient(engine, wells, 20, input, LATENT_SIZE, output, 1, scratch, LATENT_SIZE),
      "t must be");
  EXPECT_INPUT_ERROR(
      ldps_misfit_gradient(engine, wells, 0, input, LATENT_SIZE, output, 2, scratch, LATENT_SIZE),
      "misfit has");
  EXPECT_INPUT_ERROR(
      ldps_misfit_gradient(engine, wells, 0, input, LATENT_SIZE, output, 1, NULL, LATENT_SIZE),
      "gradient is a");
  input[CELL_COUNT] = NAN;
  EXPECT_INPUT_ERROR(ldps_forward(engine, input, 2 * CELL_COUNT, output, 2 * STATE_SIZE),
                     "log_k[1] holds a NaN");
}

static void test_invalid_struct_members(ldps_engine* engine) {
  const double nan_value[] = {0, NAN, 0}, outside_x[] = {0, well_x[1], well_x[2]}, negative = -1;
  const int32_t invalid_indices[] = {0, 0, 2};
  const char* const names[] = {"A", "B", NULL};
  EXPECT_REJECTED(wells.size = 0, "wells.size must be");
  EXPECT_REJECTED(sampling.size += 8, "sampling.size must be");
  EXPECT_REJECTED(diagnostics.size = 1, "diagnostics.size must be");
  EXPECT_REJECTED(wells.x.data = NULL, "wells.x is a null");
  EXPECT_REJECTED(wells.y.length = 2, "wells.y has length 2, not 3");
  EXPECT_REJECTED(wells.value.length = -1, "no observations");
  EXPECT_REJECTED(wells.value.length = INT64_MAX, "the limit is 100,000");
  EXPECT_REJECTED((wells.value.data = nan_value, wells.name = names), "B: value is missing");
  EXPECT_REJECTED(wells.x.data = outside_x,
                  "row 0: the well at (0, 4100200) is outside the domain");
  EXPECT_REJECTED(wells.sigma.length = 2, "wells.sigma has length 2, not 3");
  EXPECT_REJECTED(wells.sigma = (ldps_doubles){0}, "no noise level");
  EXPECT_REJECTED(wells.noise = &shared_sigma, "both noise and sigma");
  EXPECT_REJECTED(wells.noise = &negative, "noise must be");
  EXPECT_REJECTED(wells.kind = ((ldps_ints){invalid_indices, ROW_COUNT}), "row 2: kind must be");
  EXPECT_REJECTED(wells.output.data = invalid_indices,
                  "row 2: unknown output 2; the model's outputs are head, drawdown");
  EXPECT_REJECTED(wells.layer.data = invalid_indices, "row 2: unknown layer");
  EXPECT_REJECTED(wells.layer = (ldps_ints){0}, "no layer is given");
  EXPECT_REJECTED(wells.physics = &(const ldps_physics){.size = sizeof(ldps_physics)},
                  "is a null pointer");
  EXPECT_REJECTED(sampling.samples = 0, "samples must be");
  EXPECT_REJECTED(sampling.samples = INT64_MAX, "samples must be");
  EXPECT_REJECTED(sampling.first_sample = -1, "first_sample must be");
  EXPECT_REJECTED(sampling.steps = -1, "steps must be");
  EXPECT_REJECTED(sampling.sampler = "typo", "sampler must be one of rto, ");
  EXPECT_REJECTED(sampling.sampler = "ldps:mcmc",
                  "guidance rule must be one of adaptive, constant");
  EXPECT_REJECTED(sampling.guidance = valid_wells.x, "guidance is for");
  EXPECT_REJECTED((sampling.guidance = valid_wells.value, sampling.sampler = "ldps"),
                  "not negative");
  EXPECT_REJECTED((sampling.initial_noise = scratch, sampling.initial_noise_length = LATENT_SIZE),
                  "1 rows for 4 samples");
  EXPECT_REJECTED(sampling.start_length = LATENT_SIZE, "sampling.start is a null");
  EXPECT_REJECTED((sampling.start = scratch, sampling.start_length = 5),
                  "sampling.start has length 5, not a multiple of 12");
  EXPECT_REJECTED(
      (sampling.start = scratch, sampling.start_length = LATENT_SIZE, sampling.sampler = "ldps"),
      "start does not apply");
  EXPECT_REJECTED(sampling.ess = 100, "ess");
  EXPECT_REJECTED((sampling.ess = -1, sampling.sampler = "mcmc"), "ess must be");
  EXPECT_REJECTED(diagnostics.latents = scratch, "diagnostics.latents has length 0, not 48");
  EXPECT_REJECTED(diagnostics.predicted = scratch, "diagnostics.predicted has length 0, not 12");
  EXPECT_REJECTED(diagnostics.sigma_length = ROW_COUNT, "diagnostics.sigma is a null");
  EXPECT_REJECTED((diagnostics.chi2 = chi2_buffer, diagnostics.chi2_length = 1),
                  "diagnostics.chi2 has length 1, not 4");
}

static void test_nan_sigma_of_single_row_uses_noise(ldps_engine* engine) {
  const double nan_sigma = NAN;
  ldps_wells wells = valid_wells;
  wells.x.length = wells.y.length = wells.value.length = wells.output.length = wells.layer.length =
      1;
  wells.sigma.data = &nan_sigma, wells.noise = &shared_sigma;
  ldps_sampling sampling = valid_sampling;
  sampling.skip_check = 1; /* the untrained model cannot fit the value to within this noise */
  EXPECT_OK(ldps_invert(engine, &wells, &sampling, output, ENSEMBLE_SIZE, NULL));
}

int main(int argc, char** argv) {
  CHECK(argc == 3);
  plan_path = argv[1];
  ldps_engine* engine = NULL;
  check_every_call_fails(engine, "engine is a null pointer");
  EXPECT_INPUT_ERROR(ldps_set_progress(engine, NULL, NULL), "engine is a null pointer");
  test_invalid_loads(engine, argv[2]);
  ldps_destroy(engine);
  engine = ldps_create();
  check_every_call_fails(engine, "no plan");
  ldps_destroy(engine);

  float expected_fields[ENSEMBLE_SIZE];
  engine = create_loaded_engine();
  EXPECT_OK(invert_default_wells(engine, expected_fields));
  test_invalid_loads(engine, argv[2]);
  test_invalid_arrays(engine);
  test_invalid_struct_members(engine);
  test_nan_sigma_of_single_row_uses_noise(engine);
  EXPECT_OK(invert_default_wells(engine, output));
  CHECK(memcmp(expected_fields, output, sizeof output) == 0);
  ldps_destroy(engine);
  return 0;
}
