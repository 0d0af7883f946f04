! Writes the results of the calls on a model with parameters and times, for test_joint_samples.py.
! joint_samples.c does so in C.
program joint_samples
  use, intrinsic :: iso_c_binding
  use ldps
  implicit none
  integer, parameter :: row_count = 14, sample_count = 3
  type(ldps_engine) :: engine
  type(ldps_info) :: info
  type(ldps_output) :: output
  type(ldps_parameter) :: unknown
  type(ldps_wells) :: wells
  character(1024) :: plan
  real(c_double) :: reals(row_count, 6 + row_count), sigma(row_count), chi2(sample_count)
  real(c_double), allocatable :: x(:, :), y(:, :), widths(:), heights(:)
  real(c_float), allocatable :: fields(:, :), parameters(:, :), state(:, :), weight(:, :)
  integer(c_int32_t) :: ints(row_count, 4)
  integer(c_int32_t), allocatable :: indices(:, :)
  integer :: i, file_unit

  call get_command_argument(1, plan)
  call check_status(engine%load(plan, backend="cpu", threads=2))
  call check_status(engine%get_info(info))
  print *, info%grid_kind, info%cell_count, info%parameter_size, info%state_size, info%tap_count
  do i = 0, info%outputs - 1
    call check_status(engine%describe_output(i, output))
    print *, output%name, output%layers, output%offset, output%length, &
      merge(1, 0, output%is_spatial), int(output%times)
  end do
  do i = 0, info%parameter_count - 1
    call check_status(engine%describe_parameter(i, unknown))
    print *, unknown%name, unknown%offset, unknown%length, int(unknown%geometric_mean), &
      int(100*unknown%sd_ln)
  end do
  if (engine%get_cell_centers(x, y) == LDPS_OK) then
    call write_bytes("center_x", transfer(x, ["a"]))
    call write_bytes("center_y", transfer(y, ["a"]))
  end if
  if (engine%get_cell_sizes(widths, heights) == LDPS_OK) then
    call write_bytes("widths", transfer(widths, ["a"]))
    call write_bytes("heights", transfer(heights, ["a"]))
  end if

  open (newunit=file_unit, file="reals", access="stream")
  read (file_unit) reals
  open (newunit=file_unit, file="ints", access="stream")
  read (file_unit) ints
  if (ints(1, 4) == 0) then
    allocate (wells%x, source=reals(:, 1))
    allocate (wells%y, source=reals(:, 2))
  end if
  allocate (wells%value, source=reals(:, 3))
  allocate (wells%sigma, source=reals(:, 4))
  allocate (wells%time, source=reals(:, 5))
  allocate (wells%bias_sigma, source=reals(:, 6))
  allocate (wells%kind, source=ints(:, 1))
  allocate (wells%output, source=ints(:, 2))
  allocate (wells%layer, source=ints(:, 3))
  allocate (wells%cell, source=ints(:, 4))
  wells%name = ["A "]
  if (engine%locate(wells, indices, weight) /= LDPS_ERROR_INPUT) error stop "one name was accepted"
  wells%name = [("A ", i=1, 6), "BB", "BB", ("  ", i=9, row_count)]

  call check_status(engine%locate(wells, indices, weight))
  call write_bytes("index", transfer(indices - 1, ["a"]))
  call write_bytes("weight", transfer(weight, ["a"]))

  allocate (fields(info%cell_count, sample_count), parameters(info%parameter_size, sample_count))
  call check_status(engine%invert(wells, fields, sample_count, seed=5, sigma=sigma, chi2=chi2, &
                                  parameters=parameters))
  call write_bytes("fields", transfer(fields, ["a"]))
  call write_bytes("parameters", transfer(parameters, ["a"]))
  call write_bytes("sigma", transfer(sigma, ["a"]))
  call write_bytes("chi2", transfer(chi2, ["a"]))

  deallocate (wells%sigma)
  wells%bias_sigma = reals(:1, 6)
  allocate (wells%covariance, source=reals(:, 7:))
  call check_status(engine%invert(wells, fields, sample_count, seed=5))
  call write_bytes("covariance_fields", transfer(fields, ["a"]))

  call check_status(engine%sample_prior(fields, sample_count, 5, steps=7, parameters=parameters))
  call write_bytes("prior_fields", transfer(fields, ["a"]))
  call write_bytes("prior_parameters", transfer(parameters, ["a"]))
  allocate (state(info%state_size, sample_count))
  call check_status(engine%forward(fields, state))
  call write_bytes("default_state", transfer(state, ["a"]))
  call check_status(engine%forward(fields, state, parameters))
  call write_bytes("state", transfer(state, ["a"]))
  call engine%destroy()

contains

  subroutine check_status(status)
    integer, intent(in) :: status
    if (status /= LDPS_OK) error stop engine%last_error()
  end subroutine

  subroutine write_bytes(name, bytes)
    character(*), intent(in) :: name
    character, intent(in) :: bytes(:)
    integer :: output_unit
    open (newunit=output_unit, file=name, access="stream")
    write (output_unit) bytes
    close (output_unit)
  end subroutine
end program
