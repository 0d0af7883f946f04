/* An engine and valid arguments for the model of layered_model.py. */
#include "check.h"

enum {
  ROW_COUNT = 3,
  CELL_COUNT = 48,
  STATE_SIZE = 72,
  LATENT_SIZE = 12,
  SAMPLE_COUNT = 4,
  ENSEMBLE_SIZE = SAMPLE_COUNT * CELL_COUNT
};

static const char* plan_path;
static const double well_x[] = {500100, 500400, 500900}, well_y[] = {4100200, 4100400, 4100700};
static const double well_values[] = {0.1, -0.1, 0.05}, shared_sigma = 0.2;
static const int32_t zeros[ROW_COUNT] = {0};

static const ldps_options two_thread_options = {sizeof(ldps_options), "cpu", NULL, NULL, 2, 0};
static const ldps_wells valid_wells = {sizeof(ldps_wells),
                                       {well_x, ROW_COUNT},
                                       {well_y, ROW_COUNT},
                                       {well_values, ROW_COUNT},
                                       NULL,
                                       {&shared_sigma, 1},
                                       {NULL, 0},
                                       {zeros, ROW_COUNT},
                                       {zeros, ROW_COUNT},
                                       NULL,
                                       NULL,
                                       {NULL, 0},
                                       {NULL, 0},
                                       {NULL, 0},
                                       {NULL, 0},
                                       0};
static const ldps_sampling valid_sampling = {sizeof(ldps_sampling),
                                             SAMPLE_COUNT,
                                             1,
                                             0,
                                             0,
                                             NULL,
                                             0,
                                             NULL,
                                             {NULL, 0},
                                             0,
                                             NULL,
                                             0,
                                             0,
                                             NULL,
                                             NULL,
                                             0};

static inline ldps_engine* create_loaded_engine(void) {
  ldps_engine* engine = ldps_create();
  EXPECT_OK(ldps_load_file(engine, plan_path, &two_thread_options));
  return engine;
}

static inline ldps_status invert_default_wells(ldps_engine* engine, float* fields) {
  return ldps_invert(engine, &valid_wells, &valid_sampling, fields, ENSEMBLE_SIZE, NULL);
}

static inline ldps_status invert_with_physics(ldps_engine* engine, const ldps_physics* physics) {
  float fields[ENSEMBLE_SIZE];
  ldps_wells wells = valid_wells;
  wells.physics = physics;
  return ldps_invert(engine, &wells, &valid_sampling, fields, ENSEMBLE_SIZE, NULL);
}

/* A forward model whose prediction i is cell i. The same function is its VJP. */
static inline int copy_first_cells(void* data, int32_t worker, const double* in, int64_t in_length,
                                   double* out, int64_t out_length) {
  (void)data, (void)worker;
  CHECK(in_length * out_length == ROW_COUNT * CELL_COUNT);
  memcpy(out, in, ROW_COUNT * sizeof *out);
  return 0;
}
