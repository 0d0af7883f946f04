/* Inverts five heads on the unit square. Usage: minimal PLAN */
#include <ldps.h>
#include <stdio.h>
#include <stdlib.h>

enum { WELL_COUNT = 5, SAMPLE_COUNT = 4 };

static void check_status(const ldps_engine* engine, ldps_status status) {
  if (status == LDPS_OK) return;
  fprintf(stderr, "error: %s\n", ldps_last_error(engine));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 2) return fprintf(stderr, "usage: minimal PLAN\n"), 2;
  const double x[WELL_COUNT] = {0.25, 0.75, 0.5, 0.25, 0.75};
  const double y[WELL_COUNT] = {0.25, 0.25, 0.5, 0.75, 0.75};
  const double head[WELL_COUNT] = {0.052, 0.041, 0.075, 0.049, 0.038};
  const double noise = 0.01;

  ldps_engine* engine = ldps_create();
  ldps_info info = {.size = sizeof info};
  check_status(engine, ldps_load_file(engine, argv[1], NULL));
  check_status(engine, ldps_get_info(engine, &info));

  const int64_t cell_count = info.layers * info.ny * info.nx;
  float* log_k = malloc(SAMPLE_COUNT * cell_count * sizeof *log_k);
  double chi2[SAMPLE_COUNT];
  const ldps_wells wells = {.size = sizeof wells,
                            .x = {x, WELL_COUNT},
                            .y = {y, WELL_COUNT},
                            .value = {head, WELL_COUNT},
                            .noise = &noise};
  const ldps_sampling sampling = {.size = sizeof sampling, .samples = SAMPLE_COUNT, .seed = 0};
  ldps_diagnostics diagnostics = {
      .size = sizeof diagnostics, .chi2 = chi2, .chi2_length = SAMPLE_COUNT};
  check_status(engine, ldps_invert(engine, &wells, &sampling, log_k, SAMPLE_COUNT * cell_count,
                                   &diagnostics));

  printf("ldps %s: %s on %s (%s)\n", ldps_version(), info.name, info.backend, info.isa);
  const int64_t center_index = info.ny / 2 * info.nx + info.nx / 2;
  int all_samples_fit = 1;
  for (int i = 0; i < SAMPLE_COUNT; ++i) {
    printf("sample %d: ln K at the centre %+.3f, chi2/N %.2f\n", i,
           log_k[i * cell_count + center_index], chi2[i]);
    all_samples_fit &= chi2[i] < 5;
  }
  free(log_k);
  ldps_destroy(engine);
  return all_samples_fit ? 0 : 1;
}
