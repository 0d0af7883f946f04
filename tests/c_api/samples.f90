! Writes the result of every call, for test_same_samples.py. samples.c does so in C.
module test_support
  use, intrinsic :: iso_c_binding
  use ldps
  implicit none

  ! With n rows, prediction i is field(i) (1 + field(n + i)).
  type, extends(ldps_physics) :: quadratic_physics
    real(c_double), allocatable :: last_fields(:, :)
  contains
    procedure :: predict, vjp
  end type

contains

  recursive integer function predict(self, worker, input, output)
    class(quadratic_physics), intent(inout) :: self
    integer, intent(in) :: worker
    real(c_double), intent(in) :: input(:)
    real(c_double), intent(inout) :: output(:)
    self%last_fields(:, worker) = input
    associate (n => size(output))
      output = input(:n) + input(:n)*input(n + 1:2*n)
    end associate
    predict = 0
  end function

  recursive integer function vjp(self, worker, input, output)
    class(quadratic_physics), intent(inout) :: self
    integer, intent(in) :: worker
    real(c_double), intent(in) :: input(:)
    real(c_double), intent(inout) :: output(:)
    associate (n => size(input), field => self%last_fields(:, worker))
      output(:2*n) = [input + input*field(n + 1:2*n), input*field(:n)]
    end associate
    vjp = 0
  end function

  integer(c_int) function cancel_call(data, fraction) bind(c)
    type(c_ptr), value :: data
    real(c_double), value :: fraction
    cancel_call = merge(1, 0, fraction >= 0 .and. .not. c_associated(data))
  end function

  integer function open_stream(name)
    character(*), intent(in) :: name
    open (newunit=open_stream, file=name, access="stream")
  end function
end module

program samples
  use test_support
  implicit none
  type(ldps_engine) :: engine
  type(ldps_info) :: info
  type(ldps_wells) :: wells
  type(ldps_warning), allocatable :: warnings(:)
  character(:), allocatable :: reason
  type(quadratic_physics) :: physics
  real(c_float), allocatable :: fields(:, :, :, :), state(:, :, :, :), z(:, :), gradient(:, :)
  real(c_float), allocatable :: predicted(:, :), weight(:, :), start(:, :), latents(:, :)
  real(c_double), allocatable :: sigma(:)
  integer, allocatable :: cell_index(:, :)
  real(c_float) :: misfit(2)
  real(c_double) :: chi2(2), gradients, r_hat, ess
  character(4096) :: plan_path
  integer :: file_size, row_count, unit

  call get_command_argument(1, plan_path)
  if (engine%load("missing.plan") /= LDPS_ERROR_INPUT) error stop 1
  if (index(engine%last_error(), "cannot read missing.plan:") /= 1) error stop 2
  call check(engine%load(plan_path, backend="cpu", threads=2))
  call check(engine%get_info(info))
  print "(4(a, 1x), 3(i0, 1x), f4.1)", ldps_version(), ldps_text(info%name), ldps_text(info%isa), &
    ldps_text(info%precision), info%outputs, info%timesteps, int(info%origin(2)), info%rotation

  inquire (file="reals", size=file_size)
  row_count = file_size/32  ! four columns of 8-byte reals
  allocate (wells%x(row_count), wells%y(row_count), wells%value(row_count))
  allocate (wells%sigma(row_count))
  allocate (wells%kind(row_count), wells%output(row_count), wells%layer(row_count))
  allocate (predicted(row_count, 2), sigma(row_count), z(product(info%latent), 2))
  allocate (fields(info%nx, info%ny, info%layers, 2), state(info%nx, info%ny, info%channels, 2))
  allocate (gradient, latents, mold=z)
  unit = open_stream("reals"); read (unit) wells%x, wells%y, wells%value, wells%sigma
  unit = open_stream("ints"); read (unit) wells%kind, wells%output, wells%layer
  unit = open_stream("z"); read (unit) z
  call check(engine%locate(wells, cell_index, weight))
  unit = open_stream("index"); write (unit) cell_index - 1
  unit = open_stream("weight"); write (unit) weight

  if (engine%invert(wells, fields, 3) /= LDPS_ERROR_INPUT) error stop 3
  call check(engine%set_progress(cancel_call))
  if (engine%invert(wells, fields, 2) /= LDPS_ERROR_CANCELLED) error stop 4
  call check(engine%set_progress())
  allocate (start(0, 0))  ! a cold start
  call check(engine%invert(wells, fields, 2, 5, 3, predicted=predicted, sigma=sigma, &
                           chi2=chi2, gradients=gradients, start=start, latents=latents))
  unit = open_stream("rto"); write (unit) fields
  unit = open_stream("predicted"); write (unit) predicted
  unit = open_stream("sigma"); write (unit) sigma
  unit = open_stream("chi2"); write (unit) chi2
  unit = open_stream("gradients"); write (unit) gradients
  call check(engine%get_warnings(warnings))
  if (size(warnings) > 0) then
    unit = open_stream("warning_code"); write (unit) warnings(1)%code
    unit = open_stream("warning_message"); write (unit) warnings(1)%message
    unit = open_stream("warning_rows"); write (unit) warnings(1)%rows
  end if
  call check(engine%get_fallback_reason(reason))
  if (len(reason) > 0) error stop 5

  unit = open_stream("latents"); write (unit) latents
  start = latents
  call check(engine%invert(wells, fields, 2, 6, 3, start=start, latents=latents))
  unit = open_stream("warm"); write (unit) fields
  unit = open_stream("warm_latents"); write (unit) latents

  if (info%layers > 1) then  ! only the small model, since Markov chains take many steps
    call check(engine%invert(wells, fields, 2, 5, sampler="mcmc", ess=100, r_hat=r_hat, &
                             achieved_ess=ess))
    unit = open_stream("mcmc"); write (unit) fields
    unit = open_stream("chains"); write (unit) r_hat, ess
  end if

  call check(engine%sample_prior(fields, 2, 5, 3, 7))
  call check(engine%forward(fields, state))
  call check(engine%misfit_gradient(wells, 11, z, misfit, gradient))
  unit = open_stream("prior"); write (unit) fields
  unit = open_stream("state"); write (unit) state
  unit = open_stream("misfit"); write (unit) misfit
  unit = open_stream("gradient"); write (unit) gradient

  call check(engine%invert(wells, fields, 2, 5, 3, 7, z, "ldps", [0.25d0, 0.125d0, 10d0]))
  unit = open_stream("ldps"); write (unit) fields
  call check(engine%invert(wells, fields, 2, 5, 3, 7, z, "ldps:diffstategrad", &
                           [0.25d0, 0d0, 0d0]))
  unit = open_stream("rule"); write (unit) fields

  physics%workers = 2
  allocate (physics%last_fields(size(fields)/2, 0:1))
  call check(engine%invert(wells, fields, 2, 5, 3, 7, skip_check=.true., physics=physics))
  call check(engine%misfit_gradient(wells, LDPS_CLEAN, z, misfit, gradient, physics))
  unit = open_stream("physics"); write (unit) fields
  unit = open_stream("physics_gradient"); write (unit) gradient
  call engine%destroy()

contains

  subroutine check(status)
    integer, intent(in) :: status
    if (status /= LDPS_OK) error stop engine%last_error()
  end subroutine
end program
