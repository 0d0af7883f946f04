/* libldps: posterior ensembles of conductivity fields from well data (docs/how-to/embed.md).
 *
 *   ldps_engine* engine = ldps_create();
 *   const double sigma = 0.01;
 *   ldps_wells wells = {.size = sizeof wells, .x = {x, n}, .y = {y, n}, .value = {heads, n},
 *                       .sigma = {&sigma, 1}};
 *   ldps_sampling sampling = {.size = sizeof sampling, .samples = 16};
 *   if (ldps_load_file(engine, "model.plan", NULL) != LDPS_OK ||
 *       ldps_invert(engine, &wells, &sampling, log_k, 16 * cell_count, NULL) != LDPS_OK) {
 *     fprintf(stderr, "%s\n", ldps_last_error(engine));
 *   }
 *   ldps_destroy(engine);
 *
 * The caller owns all arrays. They are flat, and accessed only during the call. A length counts
 * elements and must be exact. A field is [layer][y][x] with x fastest, which in Fortran is
 * (nx, ny, layers), and samples are consecutive. An unstructured grid has ny = 1, and its nx cells
 * are in MODFLOW's order. Indices are zero-based, except for MODFLOW's cell numbers.
 *
 * Set a struct's `size` to its sizeof. Any other member that is zero takes its default.
 * An engine serves one call at a time, from any thread. Engines have no shared state. */
#ifndef LDPS_H
#define LDPS_H

#include <stddef.h>
#include <stdint.h>

#define LDPS_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ldps_engine ldps_engine;

typedef struct ldps_doubles {
  const double* data;
  int64_t length;
} ldps_doubles;

typedef struct ldps_ints {
  const int32_t* data;
  int64_t length;
} ldps_ints;

/* After an error the output arrays are unspecified, and the engine remains usable with its plan. */
typedef enum ldps_status {
  LDPS_OK = 0,
  LDPS_ERROR_INPUT = 1,     /* an argument, a well or a path is invalid */
  LDPS_ERROR_PLAN = 2,      /* the plan is damaged, or from another version */
  LDPS_ERROR_SAMPLING = 3,  /* a value became NaN or infinite, or a field has no valid solution */
  LDPS_ERROR_DEVICE = 4,    /* the backend is unavailable, or its device failed */
  LDPS_ERROR_CANCELLED = 5, /* by the progress callback */
  LDPS_ERROR_PHYSICS = 6,   /* a physics or simulator callback failed */
  LDPS_ERROR_DATA = 7,      /* the prior or the samples cannot fit the wells */
  LDPS_ERROR_MEMORY = 8,
  LDPS_ERROR_BUSY = 9, /* another call is in progress; the error message is unchanged */
  LDPS_ERROR_OTHER = 10
} ldps_status;

LDPS_API const char* ldps_version(void);

/* Returns an engine with no plan, or NULL if allocation fails. */
LDPS_API ldps_engine* ldps_create(void);
LDPS_API void ldps_destroy(ldps_engine* engine); /* accepts NULL */

/* Returns the UTF-8 error message of the last call, or "". Never NULL; valid until the next call.
 */
LDPS_API const char* ldps_last_error(const ldps_engine* engine);

/* ---- Loading ---- */

typedef struct ldps_options {
  size_t size;
  const char* backend;   /* "auto" (cuda where there is a GPU), "cpu" or "cuda" */
  const char* precision; /* "auto", "fp32", "bf16" or "fp16" */
  const char* isa;       /* of the CPU: "avx512", "avx2" or "portable"; by default the widest */
  int32_t threads;       /* by default, the cores that the process may use */
  int32_t device;        /* the GPU's index */
} ldps_options;

/* Loads a plan from `ldps compile`, replacing the current one. `options` may be NULL. */
LDPS_API ldps_status ldps_load_file(ldps_engine* engine, const char* path,
                                    const ldps_options* options);
LDPS_API ldps_status ldps_load_memory(ldps_engine* engine, const void* plan, int64_t bytes,
                                      const ldps_options* options);

/* ---- The model. Pointers are valid until the engine loads another plan or is destroyed. ---- */

enum { LDPS_GRID_REGULAR = 0, LDPS_GRID_RECTILINEAR = 1, LDPS_GRID_UNSTRUCTURED = 2 };

typedef struct ldps_info {
  size_t size;
  const char *name, *backend, *precision, *isa; /* on a GPU, `isa` is its name */
  int64_t nx, ny, layers;
  int64_t channels;  /* state_size / (nx * ny) if every output is spatial, otherwise 0 */
  int64_t latent[3]; /* channels, height, width */
  int64_t timesteps; /* of the noise schedule */
  double dx, dy;     /* of a regular grid; see ldps_get_cell_sizes */
  double origin[2];  /* the outer corner of cell [0][0] */
  double rotation;   /* degrees anticlockwise about the origin */
  int32_t outputs, threads;
  int32_t grid_kind;       /* LDPS_GRID_REGULAR, LDPS_GRID_RECTILINEAR or LDPS_GRID_UNSTRUCTURED */
  int32_t parameter_count; /* the unknowns beside the field */
  int64_t cell_count;      /* the length of one field: nx * ny * layers */
  int64_t parameter_size;  /* the length of one sample's parameters */
  int64_t state_size;      /* the length of one state: the outputs in order */
  int64_t tap_count;       /* per row, in ldps_locate: 8 if an output has times, otherwise 4 */
} ldps_info;

/* A state holds an output at [offset, offset + length), as [time][layer][y][x]. */
typedef struct ldps_output {
  size_t size;
  const char* name;
  int64_t layers, offset, length;
  ldps_doubles times; /* simulation times; empty if the output has no time axis */
  int32_t is_spatial; /* if 0, it has one value per time, and its rows need no position */
} ldps_output;

/* A sample's parameters hold this one at [offset, offset + length). They are multipliers of
 * MODFLOW's input or values for a Python simulator, never logarithms. */
typedef struct ldps_parameter {
  size_t size;
  const char* name;
  int64_t offset, length;       /* values per cell are in the order of a field */
  double geometric_mean, sd_ln; /* of the log-normal prior */
} ldps_parameter;

LDPS_API ldps_status ldps_get_info(ldps_engine* engine, ldps_info* info);
LDPS_API ldps_status ldps_get_output(ldps_engine* engine, int32_t output, const char** name,
                                     int64_t* layers);
LDPS_API ldps_status ldps_describe_output(ldps_engine* engine, int32_t index, ldps_output* output);
LDPS_API ldps_status ldps_describe_parameter(ldps_engine* engine, int32_t index,
                                             ldps_parameter* parameter);

/* Fills widths[nx] from the west and heights[ny] from the south. Fails on an unstructured grid. */
LDPS_API ldps_status ldps_get_cell_sizes(ldps_engine* engine, double* widths, int64_t widths_length,
                                         double* heights, int64_t heights_length);
/* Fills x and y, each of `length` nx * ny, in the order of a field's layer. Fails on a grid that
 * has no coordinates. */
LDPS_API ldps_status ldps_get_cell_centers(ldps_engine* engine, double* x, double* y,
                                           int64_t length);

/* Gets why the backend "auto" rejected a GPU, or "". Valid as long as ldps_info's strings. */
LDPS_API ldps_status ldps_get_fallback_reason(ldps_engine* engine, const char** reason);

/* ---- Callbacks. They run in the caller's floating-point environment, and must return. ---- */

/* Receives the completed `fraction`, on the calling thread and between steps: up to 20 times per
 * second, and with 0 after every step of an inversion's setup. A nonzero result cancels. */
typedef int (*ldps_progress)(void* data, double fraction);

/* Sets the callback for all later calls. A NULL `progress` removes it. */
LDPS_API ldps_status ldps_set_progress(ldps_engine* engine, ldps_progress progress, void* data);

/* Fills the zero-initialized `out`. A nonzero result ends the call with LDPS_ERROR_PHYSICS. */
typedef int (*ldps_physics_call)(void* data, int32_t worker, const double* in, int64_t in_length,
                                 double* out, int64_t out_length);

/* The host's forward model, which replaces the surrogate. Predictions and cotangents have an entry
 * for every row of the wells, but only the entries of heads are used. On a model with parameters,
 * their natural logarithms follow the field, in the input of `predict` and the output of `vjp`. */
typedef struct ldps_physics {
  size_t size;
  ldps_physics_call predict; /* maps one field to the wells' predictions */
  ldps_physics_call vjp;     /* maps their cotangent to the field's, at this worker's last
                                `predict`; called repeatedly, so cache the factorisation */
  void* data;
  int32_t workers; /* calls with distinct `worker` indices below this count may run concurrently,
                      on other threads; by default 1, which uses the calling thread */
} ldps_physics;

/* Runs the host's simulator on theta[count][field and the logarithms of any parameters], and fills
 * readings[count][rows of the wells], of which only the heads are used. The runs are independent,
 * so the host may distribute them. A run that is dry or fails leaves a NaN, which is each entry's
 * initial value, and its sample is replaced. A nonzero result ends the call with
 * LDPS_ERROR_PHYSICS. It is called on the calling thread, once per round of runs. */
typedef int (*ldps_simulator)(void* data, int64_t count, const double* theta, int64_t theta_length,
                              double* readings, int64_t readings_length);

/* ---- Observations ---- */

enum { LDPS_HEAD = 0, LDPS_LOG_K = 1 };
enum { LDPS_BLANK = -1 }; /* marks a row's output or layer as unspecified */

/* The noise level has no default: set `noise`, `sigma` or both, or else `covariance`. */
typedef struct ldps_wells {
  size_t size;
  ldps_doubles x, y; /* NaN in a row with a `cell` or no position; empty if all rows are so */
  ldps_doubles value;
  const double* noise;         /* relative: sigma = *noise * rms(heads of the same output) */
  ldps_doubles sigma;          /* absolute: one value, or one per row (NaN uses `noise`) */
  ldps_ints kind;              /* LDPS_HEAD or LDPS_LOG_K; by default all heads */
  ldps_ints output, layer;     /* needed only where the model has several */
  const char* const* name;     /* of each row's well, or NULL */
  const ldps_physics* physics; /* predicts these wells; by default the surrogate does */
  ldps_doubles time; /* simulation time, for outputs with a time axis; NaN in other rows */
  ldps_ints cell;    /* in place of x and y: MODFLOW's number within a layer, from 1; 0 if blank */
  /* The standard deviation of an error that a well's readings of one output share: one value, or
   * one per row (0 or NaN if none). A well is the rows with one name, or with one position and
   * layer if they have no name. */
  ldps_doubles bias_sigma;
  ldps_doubles covariance; /* of the measurement errors: [rows][rows], for at most 4,096 rows */
  int64_t name_length;     /* checked unless it is 0 */
} ldps_wells;

/* With n = info.tap_count, row i reads the sum over k < n of weight[ni + k] * flat[index[ni + k]],
 * where `flat` is the state for a head and otherwise the field. `index` and `weight` each have
 * `length` elements. */
LDPS_API ldps_status ldps_locate(ldps_engine* engine, const ldps_wells* wells, int32_t* index,
                                 float* weight, int64_t length);

/* ---- Sampling ---- */

/* A sample depends only on the seed, its index and `start`, so MPI ranks can split an ensemble,
 * except with the sampler "mcmc". */
typedef struct ldps_sampling {
  size_t size;
  int64_t samples; /* required */
  uint64_t seed;
  int64_t first_sample;
  int64_t steps;              /* a fixed count; by default the sampler chooses */
  const float* initial_noise; /* [samples][latent], replaces the standard normal draw */
  int64_t initial_noise_length;
  /* The remaining members apply to inversions only. */
  const char* sampler; /* "rto" (the default), "mcmc", "ldps" (the paper's), or "ldps:" and a rule:
                          adaptive, constant, dps, bayesian, japs or diffstategrad */
  /* zeta_max, zeta_min and c for "ldps"; by default the model's. Rules other than adaptive read
   * only zeta_max, which for japs defaults to 1. */
  ldps_doubles guidance;
  int32_t skip_check; /* if nonzero, fit every row, and report failed checks as warnings */
  /* A warm start: [n][latent], the `latents` of an earlier inversion with this plan. Sample i
   * starts from row i modulo n, or with a learned prior starts cold if i >= n. The wells must still
   * hold all the data. It is for "rto" only. */
  const float* start;
  int64_t start_length;
  int64_t ess; /* the effective sample size that "mcmc" must reach; by default 400 */
  /* Corrects each sample of "rto" in the host's simulator. The diagnostics then hold the
   * simulator's predictions, and sigma and chi2 omit the surrogate's error. */
  ldps_simulator simulator;
  void* simulator_data;
  int64_t max_runs; /* of one sample, after which it is replaced unless it fits; by default 4 */
} ldps_sampling;

/* Arrays that are left NULL are skipped. */
typedef struct ldps_diagnostics {
  size_t size;
  float* predicted; /* [samples][rows] */
  int64_t predicted_length;
  double* sigma; /* [rows]: the marginal sd of the noise, the bias and the surrogate's error */
  int64_t sigma_length;
  double* chi2; /* [samples]: mean squared whitened residual of the non-outlier rows with
 sigma > 0; NaN if none */
  int64_t chi2_length;
  /* Set by the call. */
  int64_t steps;
  double gradients;  /* gradient evaluations per sample, including the amortized setup */
  double zeta;       /* the step size of "ldps", otherwise 0 */
  double r_hat, ess; /* of the chains of "mcmc", otherwise NaN */
  /* [samples][latent], for a later warm start. It is written only on success, and may be the same
   * array as `start`. */
  float* latents;
  int64_t latents_length;
  float* parameters; /* [samples][info.parameter_size] */
  int64_t parameters_length;
  int64_t simulator_runs; /* set by the call: the total over all samples */
} ldps_diagnostics;

/* Fills log_k[samples][field]. `diagnostics` may be NULL. */
LDPS_API ldps_status ldps_invert(ldps_engine* engine, const ldps_wells* wells,
                                 const ldps_sampling* sampling, float* log_k, int64_t log_k_length,
                                 ldps_diagnostics* diagnostics);

/* A condition that did not stop an inversion, but that affects the result's interpretation. Its
 * pointers are valid until the engine's next ldps_invert, or until it is destroyed. */
typedef struct ldps_warning {
  size_t size;
  const char* code;    /* stable, such as "outlier" or "poor_fit" (docs/explanation/checks.md) */
  const char* message; /* in UTF-8 */
  const int64_t* rows; /* indices of the affected rows of the wells */
  int64_t rows_length;
} ldps_warning;

/* The warnings of the last ldps_invert. There are none after it fails. */
LDPS_API ldps_status ldps_get_warning_count(ldps_engine* engine, int32_t* count);
LDPS_API ldps_status ldps_get_warning(ldps_engine* engine, int32_t index, ldps_warning* warning);

LDPS_API ldps_status ldps_sample_prior(ldps_engine* engine, const ldps_sampling* sampling,
                                       float* log_k, int64_t log_k_length);

/* Also fills parameters[samples][info.parameter_size], unless it is NULL. */
LDPS_API ldps_status ldps_sample_prior_with_parameters(ldps_engine* engine,
                                                       const ldps_sampling* sampling, float* log_k,
                                                       int64_t log_k_length, float* parameters,
                                                       int64_t parameters_length);

/* Runs the surrogate or the flow solver, from log_k[n][field] to state[n][info.state_size]. Each
 * parameter has its geometric mean. A dry or failed solve gives LDPS_ERROR_SAMPLING. */
LDPS_API ldps_status ldps_forward(ldps_engine* engine, const float* log_k, int64_t log_k_length,
                                  float* state, int64_t state_length);
/* The same with parameters[n][info.parameter_size], unless it is NULL. */
LDPS_API ldps_status ldps_forward_with_parameters(ldps_engine* engine, const float* log_k,
                                                  int64_t log_k_length, const float* parameters,
                                                  int64_t parameters_length, float* state,
                                                  int64_t state_length);

enum { LDPS_CLEAN = -1 };

/* Computes the unweighted sum of squared residuals, misfit[n], and its gradient[n][latent], for
 * latents z[n][latent] at step `t` of the schedule. For noise-free latents, `t` is LDPS_CLEAN. */
LDPS_API ldps_status ldps_misfit_gradient(ldps_engine* engine, const ldps_wells* wells, int64_t t,
                                          const float* z, int64_t z_length, float* misfit,
                                          int64_t misfit_length, float* gradient,
                                          int64_t gradient_length);

#ifdef __cplusplus
}
#endif
#endif
