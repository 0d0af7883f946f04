! One binding per declaration of ldps.h. The module ldps wraps them with Fortran arrays and strings.
module ldps_c
  use, intrinsic :: iso_c_binding
  implicit none

  integer(c_int), parameter :: LDPS_OK = 0, LDPS_ERROR_INPUT = 1, LDPS_ERROR_PLAN = 2, &
    LDPS_ERROR_SAMPLING = 3, LDPS_ERROR_DEVICE = 4, LDPS_ERROR_CANCELLED = 5, &
    LDPS_ERROR_PHYSICS = 6, LDPS_ERROR_DATA = 7, LDPS_ERROR_MEMORY = 8, LDPS_ERROR_BUSY = 9, &
    LDPS_ERROR_OTHER = 10
  integer(c_int), parameter :: LDPS_HEAD = 0, LDPS_LOG_K = 1, LDPS_BLANK = -1, LDPS_CLEAN = -1
  integer(c_int), parameter :: LDPS_GRID_REGULAR = 0, LDPS_GRID_RECTILINEAR = 1, &
    LDPS_GRID_UNSTRUCTURED = 2

  ! A pointer and its length, which ldps.h declares either as a struct or as two adjacent members.
  type, bind(c) :: c_array
    type(c_ptr) :: data = c_null_ptr
    integer(c_int64_t) :: length = 0
  end type

  type, bind(c) :: c_options
    integer(c_size_t) :: size = 0
    type(c_ptr) :: backend = c_null_ptr, precision = c_null_ptr, isa = c_null_ptr
    integer(c_int32_t) :: threads = 0, device = 0
  end type

  type, bind(c) :: ldps_info
    integer(c_size_t) :: size = 0
    type(c_ptr) :: name, backend, precision, isa
    integer(c_int64_t) :: nx, ny, layers, channels, latent(3), timesteps
    real(c_double) :: dx, dy, origin(2), rotation
    integer(c_int32_t) :: outputs, threads, grid_kind, parameter_count
    integer(c_int64_t) :: cell_count, parameter_size, state_size, tap_count
  end type

  type, bind(c) :: c_output
    integer(c_size_t) :: size = 0
    type(c_ptr) :: name = c_null_ptr
    integer(c_int64_t) :: layers = 0, offset = 0, length = 0
    type(c_array) :: times
    integer(c_int32_t) :: is_spatial = 0
  end type

  type, bind(c) :: c_parameter
    integer(c_size_t) :: size = 0
    type(c_ptr) :: name = c_null_ptr
    integer(c_int64_t) :: offset = 0, length = 0
    real(c_double) :: geometric_mean = 0, sd_ln = 0
  end type

  type, bind(c) :: c_physics
    integer(c_size_t) :: size = 0
    type(c_funptr) :: predict = c_null_funptr, vjp = c_null_funptr
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: workers = 0
  end type

  type, bind(c) :: c_wells
    integer(c_size_t) :: size = 0
    type(c_array) :: x, y, value
    type(c_ptr) :: noise = c_null_ptr
    type(c_array) :: sigma, kind, output, layer
    type(c_ptr) :: name = c_null_ptr, physics = c_null_ptr
    type(c_array) :: time, cell, bias_sigma, covariance
    integer(c_int64_t) :: name_length = 0
  end type

  type, bind(c) :: c_sampling
    integer(c_size_t) :: size = 0
    integer(c_int64_t) :: samples = 0, seed = 0, first_sample = 0, steps = 0
    type(c_array) :: initial_noise
    type(c_ptr) :: sampler = c_null_ptr
    type(c_array) :: guidance
    integer(c_int32_t) :: skip_check = 0
    type(c_array) :: start
    integer(c_int64_t) :: ess = 0
    type(c_funptr) :: simulator = c_null_funptr
    type(c_ptr) :: simulator_data = c_null_ptr
    integer(c_int64_t) :: max_runs = 0
  end type

  type, bind(c) :: c_diagnostics
    integer(c_size_t) :: size = 0
    type(c_array) :: predicted, sigma, chi2
    integer(c_int64_t) :: steps = 0
    real(c_double) :: gradients = 0, zeta = 0, r_hat = 0, ess = 0
    type(c_array) :: latents, parameters
    integer(c_int64_t) :: simulator_runs = 0
  end type

  type, bind(c) :: c_warning
    integer(c_size_t) :: size = 0
    type(c_ptr) :: code = c_null_ptr, message = c_null_ptr
    type(c_array) :: rows
  end type

  abstract interface
    integer(c_int) function ldps_progress(data, fraction) bind(c)
      import
      type(c_ptr), value :: data
      real(c_double), value :: fraction
    end function
  end interface

  interface
    pure type(c_ptr) function c_version() bind(c, name="ldps_version")
      import
    end function

    type(c_ptr) function c_create() bind(c, name="ldps_create")
      import
    end function

    subroutine c_destroy(engine) bind(c, name="ldps_destroy")
      import
      type(c_ptr), value :: engine
    end subroutine

    pure type(c_ptr) function c_last_error(engine) bind(c, name="ldps_last_error")
      import
      type(c_ptr), value :: engine
    end function

    integer(c_int) function c_load_file(engine, path, options) bind(c, name="ldps_load_file")
      import
      type(c_ptr), value :: engine
      character(kind=c_char), intent(in) :: path(*)
      type(c_options), intent(in) :: options
    end function

    integer(c_int) function c_load_memory(engine, plan, bytes, options) &
      bind(c, name="ldps_load_memory")
      import
      type(c_ptr), value :: engine
      character(kind=c_char), intent(in) :: plan(*)
      integer(c_int64_t), value :: bytes
      type(c_options), intent(in) :: options
    end function

    integer(c_int) function c_get_info(engine, info) bind(c, name="ldps_get_info")
      import
      type(c_ptr), value :: engine
      type(ldps_info), intent(inout) :: info
    end function

    integer(c_int) function c_get_output(engine, output, name, layers) &
      bind(c, name="ldps_get_output")
      import
      type(c_ptr), value :: engine
      integer(c_int32_t), value :: output
      type(c_ptr), intent(inout) :: name
      integer(c_int64_t), intent(inout) :: layers
    end function

    integer(c_int) function c_describe_output(engine, index, output) &
      bind(c, name="ldps_describe_output")
      import
      type(c_ptr), value :: engine
      integer(c_int32_t), value :: index
      type(c_output), intent(inout) :: output
    end function

    integer(c_int) function c_describe_parameter(engine, index, parameter) &
      bind(c, name="ldps_describe_parameter")
      import
      type(c_ptr), value :: engine
      integer(c_int32_t), value :: index
      type(c_parameter), intent(inout) :: parameter
    end function

    integer(c_int) function c_get_cell_sizes(engine, widths, widths_length, heights, &
                                             heights_length) bind(c, name="ldps_get_cell_sizes")
      import
      type(c_ptr), value :: engine
      real(c_double), intent(out) :: widths(*), heights(*)
      integer(c_int64_t), value :: widths_length, heights_length
    end function

    integer(c_int) function c_get_cell_centers(engine, x, y, length) &
      bind(c, name="ldps_get_cell_centers")
      import
      type(c_ptr), value :: engine
      real(c_double), intent(out) :: x(*), y(*)
      integer(c_int64_t), value :: length
    end function

    integer(c_int) function c_get_fallback_reason(engine, reason) &
      bind(c, name="ldps_get_fallback_reason")
      import
      type(c_ptr), value :: engine
      type(c_ptr), intent(inout) :: reason
    end function

    integer(c_int) function c_set_progress(engine, progress, data) bind(c, name="ldps_set_progress")
      import
      type(c_ptr), value :: engine, data
      type(c_funptr), value :: progress
    end function

    integer(c_int) function c_locate(engine, wells, index, weight, length) &
      bind(c, name="ldps_locate")
      import
      type(c_ptr), value :: engine
      type(c_wells), intent(in) :: wells
      integer(c_int32_t), intent(out) :: index(*)
      real(c_float), intent(out) :: weight(*)
      integer(c_int64_t), value :: length
    end function

    integer(c_int) function c_invert(engine, wells, sampling, log_k, log_k_length, diagnostics) &
      bind(c, name="ldps_invert")
      import
      type(c_ptr), value :: engine, log_k
      type(c_wells), intent(in) :: wells
      type(c_sampling), intent(in) :: sampling
      integer(c_int64_t), value :: log_k_length
      type(c_diagnostics), intent(inout) :: diagnostics
    end function

    integer(c_int) function c_get_warning_count(engine, count) &
      bind(c, name="ldps_get_warning_count")
      import
      type(c_ptr), value :: engine
      integer(c_int32_t), intent(inout) :: count
    end function

    integer(c_int) function c_get_warning(engine, index, warning) bind(c, name="ldps_get_warning")
      import
      type(c_ptr), value :: engine
      integer(c_int32_t), value :: index
      type(c_warning), intent(inout) :: warning
    end function

    integer(c_int) function c_sample_prior(engine, sampling, log_k, log_k_length) &
      bind(c, name="ldps_sample_prior")
      import
      type(c_ptr), value :: engine, log_k
      type(c_sampling), intent(in) :: sampling
      integer(c_int64_t), value :: log_k_length
    end function

    integer(c_int) function c_forward(engine, log_k, log_k_length, state, state_length) &
      bind(c, name="ldps_forward")
      import
      type(c_ptr), value :: engine, log_k, state
      integer(c_int64_t), value :: log_k_length, state_length
    end function

    integer(c_int) function c_sample_prior_with_parameters(engine, sampling, log_k, log_k_length, &
                                                           parameters, parameters_length) &
      bind(c, name="ldps_sample_prior_with_parameters")
      import
      type(c_ptr), value :: engine, log_k, parameters
      type(c_sampling), intent(in) :: sampling
      integer(c_int64_t), value :: log_k_length, parameters_length
    end function

    integer(c_int) function c_forward_with_parameters(engine, log_k, log_k_length, parameters, &
                                                      parameters_length, state, state_length) &
      bind(c, name="ldps_forward_with_parameters")
      import
      type(c_ptr), value :: engine, log_k, parameters, state
      integer(c_int64_t), value :: log_k_length, parameters_length, state_length
    end function

    integer(c_int) function c_misfit_gradient(engine, wells, t, z, z_length, misfit, &
                                              misfit_length, gradient, gradient_length) &
      bind(c, name="ldps_misfit_gradient")
      import
      type(c_ptr), value :: engine, z, misfit, gradient
      type(c_wells), intent(in) :: wells
      integer(c_int64_t), value :: t, z_length, misfit_length, gradient_length
    end function
  end interface
end module
