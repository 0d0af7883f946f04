/* A host with the released header passes shorter structs. Usage: released_structs PLAN */
#include "fixture.h"

enum { GUARD_BYTE = 0xA5, GUARD_SIZE = 64 };

typedef struct {
  size_t size;
  int64_t samples;
  uint64_t seed;
  int64_t first_sample, steps;
  const float* initial_noise;
  int64_t initial_noise_length;
  const char* sampler;
  ldps_doubles guidance;
  int32_t skip_check;
} released_sampling;

typedef struct {
  size_t size;
  float* predicted;
  int64_t predicted_length;
  double* sigma;
  int64_t sigma_length;
  double* chi2;
  int64_t chi2_length, steps;
  double gradients, zeta;
} released_diagnostics;

typedef struct {
  size_t size;
  ldps_doubles x, y, value;
  const double* noise;
  ldps_doubles sigma;
  ldps_ints kind, output, layer;
  const char* const* name;
  const ldps_physics* physics;
} released_wells;

typedef struct {
  size_t size;
  const char *name, *backend, *precision, *isa;
  int64_t nx, ny, layers, channels, latent[3], timesteps;
  double dx, dy, origin[2], rotation;
  int32_t outputs, threads;
} released_info;

/* Returns a copy of `data`, followed by bytes that the library must neither use nor change. */
static void* copy_with_guard(const void* data, size_t size) {
  return memcpy(memset(malloc(size + GUARD_SIZE), GUARD_BYTE, size + GUARD_SIZE), data, size);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  plan_path = argv[1];
  ldps_engine* engine = create_loaded_engine();
  float fields[ENSEMBLE_SIZE], expected_fields[ENSEMBLE_SIZE];
  ldps_diagnostics expected = {.size = sizeof expected};
  EXPECT_OK(ldps_invert(engine, &valid_wells, &valid_sampling, expected_fields, ENSEMBLE_SIZE,
                        &expected));

  const released_sampling sampling = {.size = sizeof sampling, .samples = SAMPLE_COUNT, .seed = 1};
  released_diagnostics diagnostics = {.size = sizeof diagnostics};
  void* guarded_sampling = copy_with_guard(&sampling, sizeof sampling);
  unsigned char* guarded_diagnostics = copy_with_guard(&diagnostics, sizeof diagnostics);
  released_wells wells;
  memcpy(&wells, &valid_wells, sizeof wells);
  wells.size = sizeof wells;
  void* guarded_wells = copy_with_guard(&wells, sizeof wells);
  EXPECT_OK(ldps_invert(engine, guarded_wells, guarded_sampling, fields, ENSEMBLE_SIZE,
                        (void*)guarded_diagnostics));
  CHECK(memcmp(fields, expected_fields, sizeof fields) == 0);
  memcpy(&diagnostics, guarded_diagnostics, sizeof diagnostics);
  CHECK(diagnostics.size == sizeof diagnostics && diagnostics.gradients == expected.gradients);
  for (int i = 0; i < GUARD_SIZE; ++i)
    CHECK(guarded_diagnostics[sizeof diagnostics + i] == GUARD_BYTE);
  EXPECT_OK(ldps_sample_prior(engine, guarded_sampling, fields, ENSEMBLE_SIZE));

  int32_t index[4 * ROW_COUNT];
  EXPECT_OK(ldps_locate(engine, guarded_wells, index, fields, 4 * ROW_COUNT));
  released_info info = {.size = sizeof info};
  unsigned char* guarded_info = copy_with_guard(&info, sizeof info);
  EXPECT_OK(ldps_get_info(engine, (void*)guarded_info));
  memcpy(&info, guarded_info, sizeof info);
  CHECK(info.size == sizeof info && info.channels == 3 && info.threads == 2);
  for (int i = 0; i < GUARD_SIZE; ++i) CHECK(guarded_info[sizeof info + i] == GUARD_BYTE);
  free(guarded_sampling), free(guarded_diagnostics), free(guarded_wells), free(guarded_info);
  ldps_destroy(engine);
  return 0;
}
