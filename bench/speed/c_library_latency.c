/* Usage: c_library_latency PLAN WELLS FUNCTION CALL_COUNT
 * Prints the seconds of loading PLAN, then those of each call of FUNCTION.
 * WELLS holds four consecutive arrays of doubles: x, y, value and sigma. */
#define _POSIX_C_SOURCE 199309L
#include <ldps.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double get_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int argc, char** argv) {
  static double table[4096];
  FILE* file = argc == 5 ? fopen(argv[2], "rb") : NULL;
  if (!file) return 2;
  const int64_t well_count = fread(table, sizeof *table, 4096, file) / 4;
  const ldps_wells wells = {.size = sizeof wells,
                            .x = {table, well_count},
                            .y = {table + well_count, well_count},
                            .value = {table + 2 * well_count, well_count},
                            .sigma = {table + 3 * well_count, well_count}};

  double start = get_seconds();
  ldps_engine* engine = ldps_create();
  const ldps_options options = {.size = sizeof options, .backend = "cpu"};
  ldps_status status = ldps_load_file(engine, argv[1], &options);
  printf("%.9f\n", get_seconds() - start);
  ldps_info info = {.size = sizeof info};
  if (!status) status = ldps_get_info(engine, &info);
  const int64_t cell_count = info.nx * info.ny,
                latent_size = info.latent[0] * info.latent[1] * info.latent[2];
  float *input = calloc(cell_count, sizeof *input), *output = calloc(cell_count, sizeof *output),
        misfit;
  for (int i = 0; i < atoi(argv[4]) && !status; ++i) {
    const ldps_sampling sampling = {.size = sizeof sampling, .samples = 1, .seed = i};
    start = get_seconds();
    if (strcmp(argv[3], "invert") == 0) {
      status = ldps_invert(engine, &wells, &sampling, output, cell_count, NULL);
    } else if (strcmp(argv[3], "forward") == 0) {
      status = ldps_forward(engine, input, cell_count, output, cell_count);
    } else {
      status = ldps_misfit_gradient(engine, &wells, 500, input, latent_size, &misfit, 1, output,
                                    latent_size);
    }
    printf("%.9f\n", get_seconds() - start);
  }
  fputs(ldps_last_error(engine), stderr);
  return status;
}
