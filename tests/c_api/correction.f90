! Inverts a flow problem, corrects the samples in a simulator, and writes both ensembles.
! correction.c does so in C.
module raised_heads
  use, intrinsic :: iso_c_binding
  use ldps
  implicit none

  ! A second engine, whose heads it raises. It fails where that engine does.
  type, extends(ldps_simulator) :: raised_simulator
    type(ldps_engine) :: engine
  contains
    procedure :: run_batch
  end type

contains

  integer function run_batch(self, theta, readings)
    class(raised_simulator), intent(inout) :: self
    real(c_double), intent(in) :: theta(:, :)
    real(c_double), intent(inout) :: readings(:, :)
    real(c_float) :: field(16), heads(16)
    integer :: i
    do i = 1, size(theta, 2)
      field = real(theta(:, i), c_float)
      if (self%engine%forward(field, heads) == LDPS_OK) readings(:, i) = heads([2, 7]) + 0.25d0
    end do
    run_batch = 0
  end function
end module

program correction
  use raised_heads
  implicit none
  type(ldps_engine) :: engine
  type(raised_simulator) :: simulator
  type(ldps_wells) :: wells
  character(1024) :: plan, output_path
  real(c_float) :: fields(16, 5, 2)
  integer :: run_count, file_unit

  call get_command_argument(1, plan)
  call get_command_argument(2, output_path)
  if (engine%load(plan) /= LDPS_OK) error stop 1
  if (simulator%engine%load(plan) /= LDPS_OK) error stop 2
  allocate (wells%x, source=[150d0, 250d0])
  allocate (wells%y, source=[50d0, 150d0])
  allocate (wells%value, source=[9.25d0, 8d0])
  allocate (wells%sigma, source=[0.1d0])
  if (engine%invert(wells, fields(:, :, 1), 5, seed=2) /= LDPS_OK) error stop 3
  if (engine%invert(wells, fields(:, :, 2), 5, seed=2, simulator=simulator, max_runs=3, &
                    simulator_runs=run_count) /= LDPS_OK) error stop 4
  print *, run_count
  open (newunit=file_unit, file=output_path, access="stream")
  write (file_unit) fields
  close (file_unit)
  call simulator%engine%destroy()
  call engine%destroy()
end program
