/* Writes the result of every call, for test_same_samples.py. samples.f90 does so in Fortran. */
#include <math.h>

#include "check.h"

#define DECLARE_ARRAY(type, name, length) \
  const int64_t name##_length = (length); \
  type* name = malloc(name##_length * sizeof(type))
#define WRITE_ARRAY(file, array) write_file(file, array, array##_length * sizeof *array)

static void write_file(const char* path, const void* data, size_t bytes) {
  FILE* file = fopen(path, "wb");
  CHECK(file && fwrite(data, bytes, 1, file) == 1 && fclose(file) == 0);
}

/* Prediction i is field[i] (1 + field[rows + i]). `data` stores each worker's last field. */
static int predict(void* data, int32_t worker, const double* field, int64_t cells, double* out,
                   int64_t rows) {
  memcpy((double*)data + worker * cells, field, cells * sizeof *field);
  for (int64_t i = 0; i < rows; ++i) out[i] = field[i] + field[i] * field[rows + i];
  return 0;
}

static int compute_vjp(void* data, int32_t worker, const double* in, int64_t rows, double* out,
                       int64_t cells) {
  const double* field = (double*)data + worker * cells;
  for (int64_t i = 0; i < rows; ++i) {
    out[i] = in[i] + in[i] * field[rows + i];
    out[rows + i] = in[i] * field[i];
  }
  return 0;
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  int64_t bytes;
  ldps_engine* engine = ldps_create();
  const ldps_options options = {.size = sizeof options, .backend = "cpu", .threads = 2};
  void* plan = read_file(argv[1], &bytes);
  EXPECT_OK(ldps_load_memory(engine, plan, bytes, &options));
  free(memset(plan, 0, bytes));
  ldps_info info = {.size = sizeof info};
  EXPECT_OK(ldps_get_info(engine, &info));
  const char* name;
  int64_t layers;
  EXPECT_OK(ldps_get_output(engine, 0, &name, &layers));
  CHECK(strcmp(name, "head") == 0 && layers == info.layers);
  printf("%s %s %s %s %d %d %d %.1f\n", ldps_version(), info.name, info.isa, info.precision,
         info.outputs, (int)info.timesteps, (int)info.origin[1], info.rotation);

  /* "reals" holds the columns x, y, value and sigma; "ints" holds kind, output and layer. */
  const float* z = read_file("z", &bytes);
  const int32_t* ints = read_file("ints", &bytes);
  const double* reals = read_file("reals", &bytes);
  const int64_t row_count = bytes / (4 * sizeof(double)), layer_size = info.ny * info.nx;
  DECLARE_ARRAY(float, fields, 2 * info.layers * layer_size);
  DECLARE_ARRAY(float, state, 2 * info.channels * layer_size);
  DECLARE_ARRAY(float, gradient, 2 * info.latent[0] * info.latent[1] * info.latent[2]);
  DECLARE_ARRAY(float, misfit, 2);
  DECLARE_ARRAY(float, predicted, 2 * row_count);
  DECLARE_ARRAY(double, sigma, row_count);
  DECLARE_ARRAY(double, chi2, 2);
  DECLARE_ARRAY(int32_t, index, 4 * row_count);
  DECLARE_ARRAY(float, weight, 4 * row_count);
  ldps_wells wells = {.size = sizeof wells,
                      .x = {reals, row_count},
                      .y = {reals + row_count, row_count},
                      .value = {reals + 2 * row_count, row_count},
                      .sigma = {reals + 3 * row_count, row_count},
                      .kind = {ints, row_count},
                      .output = {ints + row_count, row_count},
                      .layer = {ints + 2 * row_count, row_count}};
  EXPECT_OK(ldps_locate(engine, &wells, index, weight, index_length));
  WRITE_ARRAY("index", index), WRITE_ARRAY("weight", weight);

  ldps_sampling sampling = {.size = sizeof sampling, .samples = 2, .seed = 5, .first_sample = 3};
  DECLARE_ARRAY(float, latents, gradient_length);
  ldps_diagnostics diagnostics = {.size = sizeof diagnostics,
                                  .predicted = predicted,
                                  .predicted_length = predicted_length,
                                  .sigma = sigma,
                                  .sigma_length = sigma_length,
                                  .chi2 = chi2,
                                  .chi2_length = chi2_length,
                                  .latents = latents,
                                  .latents_length = latents_length};
  EXPECT_OK(ldps_invert(engine, &wells, &sampling, fields, fields_length, &diagnostics));
  WRITE_ARRAY("rto", fields), WRITE_ARRAY("predicted", predicted), WRITE_ARRAY("sigma", sigma),
      WRITE_ARRAY("chi2", chi2);
  write_file("gradients", &diagnostics.gradients, sizeof diagnostics.gradients);

  int32_t warning_count;
  ldps_warning warning = {.size = sizeof warning};
  EXPECT_OK(ldps_get_warning_count(engine, &warning_count));
  EXPECT_STATUS(ldps_get_warning(engine, warning_count, &warning), LDPS_ERROR_INPUT,
                "warning count is");
  if (warning_count) {
    EXPECT_OK(ldps_get_warning(engine, 0, &warning));
    write_file("warning_code", warning.code, strlen(warning.code));
    write_file("warning_message", warning.message, strlen(warning.message));
    write_file("warning_rows", warning.rows, warning.rows_length * sizeof *warning.rows);
  }
  const char* reason;
  EXPECT_OK(ldps_get_fallback_reason(engine, &reason));
  CHECK(strcmp(reason, "") == 0);

  WRITE_ARRAY("latents", latents);
  ldps_sampling warm_sampling = sampling; /* reads and writes the same array */
  warm_sampling.seed = 6, warm_sampling.start = latents,
  warm_sampling.start_length = latents_length;
  EXPECT_OK(ldps_invert(engine, &wells, &warm_sampling, fields, fields_length, &diagnostics));
  WRITE_ARRAY("warm", fields), WRITE_ARRAY("warm_latents", latents);
  CHECK(isnan(diagnostics.r_hat) && isnan(diagnostics.ess));

  if (info.layers > 1) { /* only the small model, since Markov chains take many steps */
    ldps_sampling chain_sampling = sampling;
    chain_sampling.sampler = "mcmc", chain_sampling.first_sample = 0, chain_sampling.ess = 100;
    EXPECT_OK(ldps_invert(engine, &wells, &chain_sampling, fields, fields_length, &diagnostics));
    WRITE_ARRAY("mcmc", fields);
    write_file("chains", (double[]){diagnostics.r_hat, diagnostics.ess}, 2 * sizeof(double));
  }

  sampling.steps = 7;
  EXPECT_OK(ldps_sample_prior(engine, &sampling, fields, fields_length));
  EXPECT_OK(ldps_forward(engine, fields, fields_length, state, state_length));
  EXPECT_OK(ldps_misfit_gradient(engine, &wells, 11, z, gradient_length, misfit, 2, gradient,
                                 gradient_length));
  WRITE_ARRAY("prior", fields), WRITE_ARRAY("state", state), WRITE_ARRAY("misfit", misfit),
      WRITE_ARRAY("gradient", gradient);

  ldps_sampling guided_sampling = sampling;
  guided_sampling.sampler = "ldps",
  guided_sampling.guidance = (ldps_doubles){(double[]){0.25, 0.125, 10}, 3};
  guided_sampling.initial_noise = z, guided_sampling.initial_noise_length = gradient_length;
  EXPECT_OK(ldps_invert(engine, &wells, &guided_sampling, fields, fields_length, NULL));
  WRITE_ARRAY("ldps", fields);
  guided_sampling.sampler = "ldps:diffstategrad";
  EXPECT_OK(ldps_invert(engine, &wells, &guided_sampling, fields, fields_length, NULL));
  WRITE_ARRAY("rule", fields);

  DECLARE_ARRAY(double, last_fields, fields_length);
  const ldps_physics physics = {sizeof physics, predict, compute_vjp, last_fields, 2};
  wells.physics = &physics, sampling.skip_check = 1;
  EXPECT_OK(ldps_invert(engine, &wells, &sampling, fields, fields_length, NULL));
  EXPECT_OK(ldps_misfit_gradient(engine, &wells, LDPS_CLEAN, z, gradient_length, misfit, 2,
                                 gradient, gradient_length));
  WRITE_ARRAY("physics", fields), WRITE_ARRAY("physics_gradient", gradient);
  ldps_destroy(engine);
  return 0;
}
