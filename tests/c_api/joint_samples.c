/* Writes the results of the calls on a model with parameters and times, for test_joint_samples.py.
 * joint_samples.f90 does so in Fortran. Usage: joint_samples PLAN */
#include "check.h"

enum { ROW_COUNT = 14, SAMPLE_COUNT = 3, MAX_LENGTH = 4096 };

static void write_array(const char* name, const void* data, size_t element_size, int64_t length) {
  FILE* file = fopen(name, "wb");
  CHECK(file && fwrite(data, element_size, length, file) == (size_t)length);
  fclose(file);
}
#define WRITE_ARRAY(name, array, length) write_array(name, array, sizeof *(array), length)

static float fields[MAX_LENGTH], parameters[MAX_LENGTH], values[MAX_LENGTH];

static void print_model(ldps_engine* engine, const ldps_info* info) {
  printf("%d %d %d %d %d\n", info->grid_kind, (int)info->cell_count, (int)info->parameter_size,
         (int)info->state_size, (int)info->tap_count);
  for (int i = 0; i < info->outputs; ++i) {
    ldps_output output = {.size = sizeof output};
    EXPECT_OK(ldps_describe_output(engine, i, &output));
    printf("%s %d %d %d %d\n", output.name, (int)output.layers, (int)output.offset,
           (int)output.length, output.is_spatial);
    for (int k = 0; k < output.times.length; ++k) printf("%d\n", (int)output.times.data[k]);
  }
  ldps_parameter parameter = {.size = sizeof parameter};
  for (int i = 0; i < info->parameter_count; ++i) {
    EXPECT_OK(ldps_describe_parameter(engine, i, &parameter));
    printf("%s %d %d %d %d\n", parameter.name, (int)parameter.offset, (int)parameter.length,
           (int)parameter.geometric_mean, (int)(100 * parameter.sd_ln));
  }
  EXPECT_STATUS(ldps_describe_parameter(engine, 2, &parameter), LDPS_ERROR_INPUT,
                "the parameter count is 2");

  double x[MAX_LENGTH], y[MAX_LENGTH];
  if (ldps_get_cell_centers(engine, x, y, info->nx * info->ny) == LDPS_OK) {
    WRITE_ARRAY("center_x", x, info->nx * info->ny);
    WRITE_ARRAY("center_y", y, info->nx * info->ny);
  }
  if (ldps_get_cell_sizes(engine, x, info->nx, y, info->ny) == LDPS_OK) {
    WRITE_ARRAY("widths", x, info->nx);
    WRITE_ARRAY("heights", y, info->ny);
  }
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  ldps_engine* engine = ldps_create();
  const ldps_options options = {.size = sizeof options, .backend = "cpu", .threads = 2};
  EXPECT_OK(ldps_load_file(engine, argv[1], &options));
  ldps_info info = {.size = sizeof info};
  EXPECT_OK(ldps_get_info(engine, &info));
  print_model(engine, &info);

  int64_t bytes;
  const double (*reals)[ROW_COUNT] = (const double (*)[ROW_COUNT])read_file("reals", &bytes);
  const int32_t (*ints)[ROW_COUNT] = (const int32_t (*)[ROW_COUNT])read_file("ints", &bytes);
  const char* const names[ROW_COUNT] = {"A", "A", "A", "A", "A", "A", "BB", "BB"};
  ldps_wells wells = {.size = sizeof wells,
                      .value = {reals[2], ROW_COUNT},
                      .sigma = {reals[3], ROW_COUNT},
                      .time = {reals[4], ROW_COUNT},
                      .bias_sigma = {reals[5], ROW_COUNT},
                      .kind = {ints[0], ROW_COUNT},
                      .output = {ints[1], ROW_COUNT},
                      .layer = {ints[2], ROW_COUNT},
                      .cell = {ints[3], ROW_COUNT},
                      .name = names};
  if (ints[3][0] == 0) {
    wells.x = (ldps_doubles){reals[0], ROW_COUNT};
    wells.y = (ldps_doubles){reals[1], ROW_COUNT};
  }

  int32_t index[8 * ROW_COUNT];
  EXPECT_STATUS(ldps_locate(engine, &wells, index, values, 4 * ROW_COUNT), LDPS_ERROR_INPUT,
                "info.tap_count is 8");
  EXPECT_OK(ldps_locate(engine, &wells, index, values, 8 * ROW_COUNT));
  WRITE_ARRAY("index", index, 8 * ROW_COUNT);
  WRITE_ARRAY("weight", values, 8 * ROW_COUNT);

  const int64_t fields_length = SAMPLE_COUNT * info.cell_count,
                parameters_length = SAMPLE_COUNT * info.parameter_size,
                state_length = SAMPLE_COUNT * info.state_size;
  ldps_sampling sampling = {.size = sizeof sampling, .samples = SAMPLE_COUNT, .seed = 5};
  double sigma[ROW_COUNT], chi2[SAMPLE_COUNT];
  ldps_diagnostics diagnostics = {.size = sizeof diagnostics,
                                  .sigma = sigma,
                                  .sigma_length = ROW_COUNT,
                                  .chi2 = chi2,
                                  .chi2_length = SAMPLE_COUNT,
                                  .parameters = parameters,
                                  .parameters_length = parameters_length};
  EXPECT_OK(ldps_invert(engine, &wells, &sampling, fields, fields_length, &diagnostics));
  WRITE_ARRAY("fields", fields, fields_length);
  WRITE_ARRAY("parameters", parameters, parameters_length);
  WRITE_ARRAY("sigma", sigma, ROW_COUNT);
  WRITE_ARRAY("chi2", chi2, SAMPLE_COUNT);

  wells.sigma = (ldps_doubles){NULL, 0};
  wells.bias_sigma.length = 1;
  wells.covariance = (ldps_doubles){reals[6], ROW_COUNT};
  EXPECT_STATUS(ldps_invert(engine, &wells, &sampling, fields, fields_length, NULL),
                LDPS_ERROR_INPUT, "wells.covariance has length 14, not 196");
  wells.covariance.length *= ROW_COUNT;
  EXPECT_OK(ldps_invert(engine, &wells, &sampling, fields, fields_length, NULL));
  WRITE_ARRAY("covariance_fields", fields, fields_length);

  sampling.steps = 7;
  EXPECT_OK(ldps_sample_prior_with_parameters(engine, &sampling, fields, fields_length, parameters,
                                              parameters_length));
  WRITE_ARRAY("prior_fields", fields, fields_length);
  WRITE_ARRAY("prior_parameters", parameters, parameters_length);
  EXPECT_OK(ldps_sample_prior(engine, &sampling, values, fields_length));
  CHECK(memcmp(values, fields, fields_length * sizeof *fields) == 0);

  EXPECT_OK(ldps_forward(engine, fields, fields_length, values, state_length));
  WRITE_ARRAY("default_state", values, state_length);
  EXPECT_OK(ldps_forward_with_parameters(engine, fields, fields_length, parameters,
                                         parameters_length, values, state_length));
  WRITE_ARRAY("state", values, state_length);
  parameters[4] = 0;
  EXPECT_STATUS(ldps_forward_with_parameters(engine, fields, fields_length, parameters,
                                             parameters_length, values, state_length),
                LDPS_ERROR_INPUT, "parameters[4], a value of 'pumping', is 0");
  ldps_destroy(engine);
  return 0;
}
