! libldps for Fortran 2018 (docs/how-to/embed.md). Each function returns a status, as in ldps.h.
! An ensemble is real(c_float) :: log_k(nx, ny, [layers,] samples), or any other shape of its size.
! Samples, outputs, layers and the rows named in messages count from 0, as they do in C and Python.
! Procedures are recursive so that several threads can call them concurrently.
module ldps
  use ldps_c
  implicit none
  private
  public :: LDPS_OK, LDPS_ERROR_INPUT, LDPS_ERROR_PLAN, LDPS_ERROR_SAMPLING, LDPS_ERROR_DEVICE, &
    LDPS_ERROR_CANCELLED, LDPS_ERROR_PHYSICS, LDPS_ERROR_DATA, LDPS_ERROR_MEMORY, &
    LDPS_ERROR_BUSY, LDPS_ERROR_OTHER, LDPS_HEAD, LDPS_LOG_K, LDPS_BLANK, LDPS_CLEAN
  public :: LDPS_GRID_REGULAR, LDPS_GRID_RECTILINEAR, LDPS_GRID_UNSTRUCTURED
  public :: ldps_info, ldps_progress, ldps_text, ldps_version

  type, public :: ldps_wells
    real(c_double), allocatable :: x(:), y(:), value(:), noise, sigma(:)
    integer(c_int32_t), allocatable :: kind(:), output(:), layer(:)
    real(c_double), allocatable :: time(:), bias_sigma(:), covariance(:, :)
    integer(c_int32_t), allocatable :: cell(:)
    character(:), allocatable :: name(:)  ! of each row's well; blank or omitted if unnamed
  end type

  ! The output is state(offset + 1:offset + length), with the shape (nx, ny, layers, times).
  type, public :: ldps_output
    character(:), allocatable :: name
    integer(c_int64_t) :: layers = 0, offset = 0, length = 0
    real(c_double), allocatable :: times(:)  ! empty if there is no time axis
    logical :: is_spatial = .true.  ! if not, there is one value per time
  end type

  ! The parameter is parameters(offset + 1:offset + length, sample).
  type, public :: ldps_parameter
    character(:), allocatable :: name
    integer(c_int64_t) :: offset = 0, length = 0
    real(c_double) :: geometric_mean = 0, sd_ln = 0
  end type

  type, public :: ldps_warning
    character(:), allocatable :: code, message
    integer(c_int64_t), allocatable :: rows(:)  ! zero-based indices of the affected wells
  end type

  ! Extend it with the host's forward model. `worker` is zero-based.
  type, abstract, public :: ldps_physics
    integer :: workers = 1
  contains
    procedure(physics_call), deferred :: predict, vjp
  end type

  ! Extend it with the host's simulator, in which `invert` corrects the samples.
  type, abstract, public :: ldps_simulator
  contains
    procedure(simulator_call), deferred :: run_batch
  end type

  type, public :: ldps_engine
    type(c_ptr) :: handle = c_null_ptr
  contains
    procedure :: load, destroy, last_error, get_info, get_fallback_reason, set_progress, locate
    procedure :: describe_output, describe_parameter, get_cell_sizes, get_cell_centers
    procedure :: invert, get_warnings, sample_prior, forward, misfit_gradient
  end type

  abstract interface
    integer function physics_call(self, worker, input, output)
      import
      class(ldps_physics), intent(inout) :: self
      integer, intent(in) :: worker
      real(c_double), intent(in) :: input(:)
      real(c_double), intent(inout) :: output(:)
    end function

    ! Maps each column of `theta` to that column of `readings`, or leaves NaN if its run fails.
    integer function simulator_call(self, theta, readings)
      import
      class(ldps_simulator), intent(inout) :: self
      real(c_double), intent(in) :: theta(:, :)
      real(c_double), intent(inout) :: readings(:, :)
    end function
  end interface

  interface
    pure integer(c_size_t) function c_strlen(address) bind(c, name="strlen")
      import
      type(c_ptr), value :: address
    end function
  end interface

  ! Wraps a polymorphic object, to which c_loc cannot be applied.
  type :: physics_wrapper
    class(ldps_physics), pointer :: host
    type(c_physics) :: c
  end type

  type :: simulator_wrapper
    class(ldps_simulator), pointer :: host
  end type

  ! The wells' names as C strings: one column of `characters` each, and its address.
  type :: name_buffer
    character(kind=c_char), allocatable :: characters(:, :)
    type(c_ptr), allocatable :: addresses(:)
  end type

contains

  ! Copies a C string, such as those in ldps_info. String results have explicit lengths, since
  ! gfortran stores a deferred length in a static variable, which is not thread-safe.
  recursive function ldps_text(address) result(text)
    type(c_ptr), intent(in) :: address
    character(c_strlen(address)) :: text
    character(kind=c_char), pointer :: characters(:)
    call c_f_pointer(address, characters, [len(text)])
    if (len(text) > 0) text = transfer(characters, text)
  end function

  recursive function ldps_version() result(text)
    character(c_strlen(c_version())) :: text
    text = ldps_text(c_version())
  end function

  recursive function last_error(self) result(text)
    class(ldps_engine), intent(in) :: self
    character(c_strlen(c_last_error(self%handle))) :: text
    text = ldps_text(c_last_error(self%handle))
  end function

  ! Creates the engine if it does not exist. Call `destroy` even if this fails.
  recursive integer function load(self, path, backend, precision, isa, threads, device)
    class(ldps_engine), intent(inout) :: self
    character(*), intent(in) :: path
    character(*), intent(in), optional :: backend, precision, isa
    integer, intent(in), optional :: threads, device
    character(64, c_char), target :: string_buffers(3)
    type(c_options) :: options
    if (.not. c_associated(self%handle)) self%handle = c_create()
    options%size = c_sizeof(options)
    options%backend = to_c_string(backend, string_buffers(1))
    options%precision = to_c_string(precision, string_buffers(2))
    options%isa = to_c_string(isa, string_buffers(3))
    if (present(threads)) options%threads = threads
    if (present(device)) options%device = device
    load = c_load_file(self%handle, trim(path)//c_null_char, options)
  end function

  recursive subroutine destroy(self)
    class(ldps_engine), intent(inout) :: self
    call c_destroy(self%handle)
    self%handle = c_null_ptr
  end subroutine

  recursive integer function get_info(self, info)
    class(ldps_engine), intent(in) :: self
    type(ldps_info), intent(out) :: info
    info%size = c_sizeof(info)
    get_info = c_get_info(self%handle, info)
  end function

  recursive integer function describe_output(self, index, output)
    class(ldps_engine), intent(in) :: self
    integer, intent(in) :: index
    type(ldps_output), intent(out) :: output
    type(c_output) :: description
    real(c_double), pointer :: times(:)
    description%size = c_sizeof(description)
    describe_output = c_describe_output(self%handle, index, description)
    if (describe_output /= LDPS_OK) return
    output%name = ldps_text(description%name)
    output%layers = description%layers
    output%offset = description%offset
    output%length = description%length
    output%is_spatial = description%is_spatial /= 0
    allocate (output%times(description%times%length))
    if (description%times%length == 0) return
    call c_f_pointer(description%times%data, times, [description%times%length])
    output%times(:) = times
  end function

  recursive integer function describe_parameter(self, index, parameter)
    class(ldps_engine), intent(in) :: self
    integer, intent(in) :: index
    type(ldps_parameter), intent(out) :: parameter
    type(c_parameter) :: description
    description%size = c_sizeof(description)
    describe_parameter = c_describe_parameter(self%handle, index, description)
    if (describe_parameter /= LDPS_OK) return
    parameter%name = ldps_text(description%name)
    parameter%offset = description%offset
    parameter%length = description%length
    parameter%geometric_mean = description%geometric_mean
    parameter%sd_ln = description%sd_ln
  end function

  ! Gets the columns' widths from the west and the rows' heights from the south.
  recursive integer function get_cell_sizes(self, widths, heights)
    class(ldps_engine), intent(in) :: self
    real(c_double), allocatable, intent(out) :: widths(:), heights(:)
    type(ldps_info) :: info
    get_cell_sizes = self%get_info(info)
    if (get_cell_sizes /= LDPS_OK) return
    allocate (widths(info%nx), heights(info%ny))
    get_cell_sizes = c_get_cell_sizes(self%handle, widths, info%nx, heights, info%ny)
  end function

  ! Gets x and y with the shape (nx, ny).
  recursive integer function get_cell_centers(self, x, y)
    class(ldps_engine), intent(in) :: self
    real(c_double), allocatable, intent(out) :: x(:, :), y(:, :)
    type(ldps_info) :: info
    get_cell_centers = self%get_info(info)
    if (get_cell_centers /= LDPS_OK) return
    allocate (x(info%nx, info%ny), y(info%nx, info%ny))
    get_cell_centers = c_get_cell_centers(self%handle, x, y, info%nx*info%ny)
  end function

  ! Gets why the backend "auto" rejected a GPU, or "".
  recursive integer function get_fallback_reason(self, reason)
    class(ldps_engine), intent(in) :: self
    character(:), allocatable, intent(out) :: reason
    type(c_ptr) :: address
    reason = ""
    get_fallback_reason = c_get_fallback_reason(self%handle, address)
    if (get_fallback_reason == LDPS_OK) reason = ldps_text(address)
  end function

  ! Removes the callback if `progress` is absent.
  recursive integer function set_progress(self, progress, data)
    class(ldps_engine), intent(in) :: self
    procedure(ldps_progress), optional :: progress
    type(c_ptr), intent(in), optional :: data
    type(c_funptr) :: callback
    type(c_ptr) :: address
    callback = c_null_funptr
    address = c_null_ptr
    if (present(progress)) callback = c_funloc(progress)
    if (present(data)) address = data
    set_progress = c_set_progress(self%handle, callback, address)
  end function

  ! Row i reads sum(weight(:, i) * flat(index(:, i))). These indices count from 1.
  recursive integer function locate(self, wells, index, weight)
    class(ldps_engine), intent(in) :: self
    type(ldps_wells), intent(in), target :: wells
    integer(c_int32_t), allocatable, intent(out) :: index(:, :)
    real(c_float), allocatable, intent(out) :: weight(:, :)
    type(name_buffer), target :: names
    type(c_wells) :: c_rows
    type(ldps_info) :: info
    locate = self%get_info(info)
    if (locate /= LDPS_OK) return
    c_rows = to_wells(wells, names)
    allocate (index(info%tap_count, c_rows%value%length))
    allocate (weight(info%tap_count, c_rows%value%length))
    locate = c_locate(self%handle, c_rows, index, weight, size(index, kind=c_int64_t))
    if (locate == LDPS_OK) index = index + 1
  end function

  ! `start` takes the `latents` of an earlier call, in another array: Fortran forbids aliasing.
  ! An empty `start` is a cold start.
  ! `ess` is the target of the sampler "mcmc", which sets `r_hat` and `achieved_ess`.
  recursive integer function invert(self, wells, log_k, samples, seed, first_sample, steps, &
                                    initial_noise, sampler, guidance, skip_check, physics, &
                                    predicted, sigma, chi2, gradients, start, latents, ess, &
                                    r_hat, achieved_ess, parameters, simulator, max_runs, &
                                    simulator_runs)
    class(ldps_engine), intent(in) :: self
    type(ldps_wells), intent(in), target :: wells
    real(c_float), intent(inout), contiguous, target :: log_k(..)
    integer, intent(in) :: samples
    integer, intent(in), optional :: seed, first_sample, steps, ess, max_runs
    real(c_float), intent(in), contiguous, target, optional :: initial_noise(..), start(..)
    character(*), intent(in), optional :: sampler
    real(c_double), intent(in), target, optional :: guidance(3)
    logical, intent(in), optional :: skip_check
    class(ldps_physics), intent(inout), target, optional :: physics
    real(c_float), intent(inout), contiguous, target, optional :: predicted(..), latents(..)
    real(c_float), intent(inout), contiguous, target, optional :: parameters(..)
    real(c_double), intent(inout), contiguous, target, optional :: sigma(:), chi2(:)
    real(c_double), intent(out), optional :: gradients, r_hat, achieved_ess
    class(ldps_simulator), intent(inout), target, optional :: simulator
    integer, intent(out), optional :: simulator_runs
    type(simulator_wrapper), target :: simulator_data
    character(64, c_char), target :: sampler_buffer
    type(physics_wrapper), target :: wrapper
    type(name_buffer), target :: names
    type(c_wells) :: c_rows
    type(c_sampling) :: sampling
    type(c_diagnostics) :: diagnostics
    type(c_array) :: fields
    c_rows = to_wells(wells, names)
    if (present(physics)) c_rows%physics = to_physics(physics, wrapper)
    sampling = to_sampling(samples, seed, first_sample, steps)
    sampling%sampler = to_c_string(sampler, sampler_buffer)
    if (present(initial_noise)) sampling%initial_noise = to_c_array(initial_noise)
    if (present(guidance)) sampling%guidance = to_c_array(guidance)
    if (present(skip_check)) sampling%skip_check = merge(1, 0, skip_check)
    if (present(start)) sampling%start = to_c_array(start)
    if (present(ess)) sampling%ess = ess
    if (present(simulator)) then
      simulator_data%host => simulator
      sampling%simulator = c_funloc(call_simulator)
      sampling%simulator_data = c_loc(simulator_data)
    end if
    if (present(max_runs)) sampling%max_runs = max_runs
    diagnostics%size = c_sizeof(diagnostics)
    if (present(predicted)) diagnostics%predicted = to_c_array(predicted)
    if (present(sigma)) diagnostics%sigma = to_c_array(sigma)
    if (present(chi2)) diagnostics%chi2 = to_c_array(chi2)
    if (present(latents)) diagnostics%latents = to_c_array(latents)
    if (present(parameters)) diagnostics%parameters = to_c_array(parameters)
    fields = to_c_array(log_k)
    invert = c_invert(self%handle, c_rows, sampling, fields%data, fields%length, diagnostics)
    if (present(gradients)) gradients = diagnostics%gradients
    if (present(r_hat)) r_hat = diagnostics%r_hat
    if (present(achieved_ess)) achieved_ess = diagnostics%ess
    if (present(simulator_runs)) simulator_runs = int(diagnostics%simulator_runs)
  end function

  ! Gets the warnings of the last `invert`.
  recursive integer function get_warnings(self, warnings)
    class(ldps_engine), intent(in) :: self
    type(ldps_warning), allocatable, intent(out) :: warnings(:)
    type(c_warning) :: warning
    integer(c_int64_t), pointer :: rows(:)
    integer(c_int32_t) :: warning_count, i
    warning_count = 0
    get_warnings = c_get_warning_count(self%handle, warning_count)
    allocate (warnings(warning_count))
    warning%size = c_sizeof(warning)
    do i = 1, warning_count
      get_warnings = c_get_warning(self%handle, i - 1, warning)
      if (get_warnings /= LDPS_OK) return
      warnings(i)%code = ldps_text(warning%code)
      warnings(i)%message = ldps_text(warning%message)
      allocate (warnings(i)%rows(warning%rows%length))
      if (warning%rows%length == 0) cycle
      call c_f_pointer(warning%rows%data, rows, [warning%rows%length])
      warnings(i)%rows(:) = rows
    end do
  end function

  recursive integer function sample_prior(self, log_k, samples, seed, first_sample, steps, &
                                          parameters)
    class(ldps_engine), intent(in) :: self
    real(c_float), intent(inout), contiguous, target :: log_k(..)
    integer, intent(in) :: samples
    integer, intent(in), optional :: seed, first_sample, steps
    real(c_float), intent(inout), contiguous, target, optional :: parameters(..)
    type(c_sampling) :: sampling
    type(c_array) :: fields, values
    sampling = to_sampling(samples, seed, first_sample, steps)
    fields = to_c_array(log_k)
    values = c_array()
    if (present(parameters)) values = to_c_array(parameters)
    sample_prior = c_sample_prior_with_parameters(self%handle, sampling, fields%data, &
                                                  fields%length, values%data, values%length)
  end function

  ! Without `parameters`, each has its geometric mean.
  recursive integer function forward(self, log_k, state, parameters)
    class(ldps_engine), intent(in) :: self
    real(c_float), intent(in), contiguous, target :: log_k(..)
    real(c_float), intent(inout), contiguous, target :: state(..)
    real(c_float), intent(in), contiguous, target, optional :: parameters(..)
    type(c_array) :: fields, values, states
    fields = to_c_array(log_k)
    values = c_array()
    if (present(parameters)) values = to_c_array(parameters)
    states = to_c_array(state)
    forward = c_forward_with_parameters(self%handle, fields%data, fields%length, values%data, &
                                        values%length, states%data, states%length)
  end function

  recursive integer function misfit_gradient(self, wells, t, z, misfit, gradient, physics)
    class(ldps_engine), intent(in) :: self
    type(ldps_wells), intent(in), target :: wells
    integer, intent(in) :: t
    real(c_float), intent(in), contiguous, target :: z(..)
    real(c_float), intent(inout), contiguous, target :: misfit(..), gradient(..)
    class(ldps_physics), intent(inout), target, optional :: physics
    type(physics_wrapper), target :: wrapper
    type(name_buffer), target :: names
    type(c_wells) :: c_rows
    type(c_array) :: latents, misfits, gradients
    c_rows = to_wells(wells, names)
    if (present(physics)) c_rows%physics = to_physics(physics, wrapper)
    latents = to_c_array(z)
    misfits = to_c_array(misfit)
    gradients = to_c_array(gradient)
    misfit_gradient = c_misfit_gradient(self%handle, c_rows, int(t, c_int64_t), latents%data, &
                                        latents%length, misfits%data, misfits%length, &
                                        gradients%data, gradients%length)
  end function

  ! `array` must be contiguous. The `contiguous` attribute would permit a temporary copy, and so
  ! a dangling pointer.
  recursive type(c_array) function to_c_array(array)
    type(*), target :: array(..)
    to_c_array%length = size(array, kind=c_int64_t)
    if (to_c_array%length > 0) to_c_array%data = c_loc(array)
  end function

  ! Copies `text` to `buffer`, null-terminated, and returns its address; null if `text` is absent.
  recursive type(c_ptr) function to_c_string(text, buffer)
    character(*), intent(in), optional :: text
    character(*, c_char), intent(out), target :: buffer
    to_c_string = c_null_ptr
    if (.not. present(text)) return
    buffer = text(:min(len_trim(text), len(buffer) - 1))//c_null_char
    to_c_string = c_loc(buffer)
  end function

  ! The result points into `wells` and `names`.
  recursive type(c_wells) function to_wells(wells, names) result(c_rows)
    type(ldps_wells), intent(in), target :: wells
    type(name_buffer), intent(out), target :: names
    integer :: row, length
    c_rows%size = c_sizeof(c_rows)
    if (allocated(wells%x)) c_rows%x = to_c_array(wells%x)
    if (allocated(wells%y)) c_rows%y = to_c_array(wells%y)
    if (allocated(wells%value)) c_rows%value = to_c_array(wells%value)
    if (allocated(wells%noise)) c_rows%noise = c_loc(wells%noise)
    if (allocated(wells%sigma)) c_rows%sigma = to_c_array(wells%sigma)
    if (allocated(wells%kind)) c_rows%kind = to_c_array(wells%kind)
    if (allocated(wells%output)) c_rows%output = to_c_array(wells%output)
    if (allocated(wells%layer)) c_rows%layer = to_c_array(wells%layer)
    if (allocated(wells%time)) c_rows%time = to_c_array(wells%time)
    if (allocated(wells%cell)) c_rows%cell = to_c_array(wells%cell)
    if (allocated(wells%bias_sigma)) c_rows%bias_sigma = to_c_array(wells%bias_sigma)
    if (allocated(wells%covariance)) c_rows%covariance = to_c_array(wells%covariance)
    if (.not. allocated(wells%name)) return
    c_rows%name_length = size(wells%name)
    if (c_rows%name_length == 0) return
    allocate (names%characters(len(wells%name) + 1, size(wells%name)), source=c_null_char)
    allocate (names%addresses(size(wells%name)))
    do row = 1, size(wells%name)
      length = len_trim(wells%name(row))
      names%characters(:length, row) = transfer(wells%name(row), c_null_char, length)
      names%addresses(row) = c_loc(names%characters(1, row))
    end do
    c_rows%name = c_loc(names%addresses)
  end function

  recursive type(c_sampling) function to_sampling(samples, seed, first_sample, steps) &
    result(sampling)
    integer, intent(in) :: samples
    integer, intent(in), optional :: seed, first_sample, steps
    sampling%size = c_sizeof(sampling)
    sampling%samples = samples
    if (present(seed)) sampling%seed = seed
    if (present(first_sample)) sampling%first_sample = first_sample
    if (present(steps)) sampling%steps = steps
  end function

  recursive type(c_ptr) function to_physics(physics, wrapper)
    class(ldps_physics), intent(inout), target :: physics
    type(physics_wrapper), intent(out), target :: wrapper
    wrapper%host => physics
    wrapper%c = c_physics(c_sizeof(wrapper%c), c_funloc(call_predict), c_funloc(call_vjp), &
                          c_loc(wrapper), physics%workers)
    to_physics = c_loc(wrapper%c)
  end function

  ! Returns the object that to_physics wrapped at the address `data`.
  recursive function get_physics(data) result(physics)
    type(c_ptr), intent(in) :: data
    class(ldps_physics), pointer :: physics
    type(physics_wrapper), pointer :: wrapper
    call c_f_pointer(data, wrapper)
    physics => wrapper%host
  end function

  ! The two callbacks of type ldps_physics_call (ldps.h).
  recursive integer(c_int) function call_predict(data, worker, field, cell_count, predictions, &
                                                 row_count) bind(c, name="")
    type(c_ptr), value :: data
    integer(c_int32_t), value :: worker
    integer(c_int64_t), value :: cell_count, row_count
    real(c_double) :: field(cell_count), predictions(row_count)
    class(ldps_physics), pointer :: physics
    physics => get_physics(data)
    call_predict = physics%predict(worker, field, predictions)
  end function

  recursive integer(c_int) function call_vjp(data, worker, cotangent, row_count, gradient, &
                                             cell_count) bind(c, name="")
    type(c_ptr), value :: data
    integer(c_int32_t), value :: worker
    integer(c_int64_t), value :: row_count, cell_count
    real(c_double) :: cotangent(row_count), gradient(cell_count)
    class(ldps_physics), pointer :: physics
    physics => get_physics(data)
    call_vjp = physics%vjp(worker, cotangent, gradient)
  end function

  ! The callback of type ldps_simulator (ldps.h).
  recursive integer(c_int) function call_simulator(data, run_count, theta, theta_length, readings, &
                                                   readings_length) bind(c, name="")
    type(c_ptr), value :: data
    integer(c_int64_t), value :: run_count, theta_length, readings_length
    real(c_double) :: theta(theta_length/run_count, run_count)
    real(c_double) :: readings(readings_length/run_count, run_count)
    type(simulator_wrapper), pointer :: wrapper
    call c_f_pointer(data, wrapper)
    call_simulator = wrapper%host%run_batch(theta, readings)
  end function
end module
