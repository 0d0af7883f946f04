/* ensemble PLAN BACKEND SAMPLER STEPS SAMPLES: inverts the heads in the file "wells", whose columns
 * are x, y, value and sigma, in fp32. Writes the samples to the file "samples". */
#include "check.h"

int main(int argc, char** argv) {
  CHECK(argc == 6);
  ldps_engine* engine = ldps_create();
  const ldps_options options = {.size = sizeof options, .backend = argv[2], .precision = "fp32"};
  EXPECT_OK(ldps_load_file(engine, argv[1], &options));
  ldps_info info = {.size = sizeof info};
  EXPECT_OK(ldps_get_info(engine, &info));

  int64_t bytes;
  const double* columns = read_file("wells", &bytes);
  const int64_t row_count = bytes / (4 * sizeof(double));
  const ldps_wells wells = {.size = sizeof wells,
                            .x = {columns, row_count},
                            .y = {columns + row_count, row_count},
                            .value = {columns + 2 * row_count, row_count},
                            .sigma = {columns + 3 * row_count, row_count}};
  const ldps_sampling sampling = {.size = sizeof sampling,
                                  .samples = atoi(argv[5]),
                                  .steps = atoi(argv[4]),
                                  .sampler = argv[3]};
  const int64_t length = sampling.samples * info.layers * info.ny * info.nx;
  float* samples = malloc(length * sizeof(float));
  EXPECT_OK(ldps_invert(engine, &wells, &sampling, samples, length, NULL));
  FILE* file = fopen("samples", "wb");
  CHECK(file && fwrite(samples, length * sizeof(float), 1, file) == 1 && fclose(file) == 0);
  ldps_destroy(engine);
  return 0;
}
