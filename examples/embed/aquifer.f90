! A flow simulator that estimates ln K from a growing set of wells. Usage: aquifer PLAN
! Each campaign adds wells and inverts again, from the latents of the previous campaign. The last
! inversion uses the solver in darcy.f90.
program aquifer
  use, intrinsic :: iso_c_binding, only: dp => c_double, c_float
  use darcy
  use ldps
  implicit none
  integer, parameter :: well_counts(3) = [8, 24, 128], member_count = 8
  real(dp), parameter :: noise = 0.01_dp, two_pi = 8*atan(1.0_dp)
  type(ldps_engine) :: engine
  type(ldps_info) :: info
  type(ldps_wells) :: wells
  type(darcy_model) :: flow
  real(c_float), allocatable :: truth(:), log_k(:, :), latents(:, :), start(:, :)
  real(dp) :: chi2(member_count), error, previous_error
  character(4096) :: plan
  integer :: campaign

  call get_command_argument(1, plan)
  call check_status(engine%load(plan))
  call check_status(engine%get_info(info))
  flow%nx = int(info%nx)
  flow%ny = int(info%ny)
  flow%dx = info%dx
  flow%dy = info%dy
  allocate (truth(flow%nx*flow%ny), log_k(flow%nx*flow%ny, member_count))
  allocate (latents(product(info%latent), member_count))
  allocate (start(0, 0))  ! empty, so that the first campaign is a cold start
  call check_status(engine%sample_prior(truth, samples=1, seed=2027, steps=100))

  print "(a)", "wells  forward model  members  error of the mean  chi2/N"
  previous_error = 1
  do campaign = 1, size(well_counts)
    call simulate_wells(well_counts(campaign))
    call check_status(engine%invert(wells, log_k, member_count, seed=campaign, chi2=chi2, &
                                    start=start, latents=latents))
    start = latents
    call report_result("surrogate", member_count)
    if (error >= previous_error) error stop "more wells gave a worse estimate"
    previous_error = error
  end do

  call check_status(engine%invert(wells, log_k(:, :1), 1, steps=30, physics=flow, chi2=chi2(:1)))
  call report_result("exact solver", 1)
  call engine%destroy()

contains

  subroutine check_status(status)
    integer, intent(in) :: status
    if (status /= LDPS_OK) error stop engine%last_error()
  end subroutine

  ! Sets `wells` to `well_count` points of a low-discrepancy sequence, with noisy heads.
  subroutine simulate_wells(well_count)
    integer, intent(in) :: well_count
    real(dp) :: i(well_count), head(well_count), normal(well_count)
    integer :: k
    i = [(real(k, dp), k=1, well_count)]
    wells%x = 0.03_dp + 0.94_dp*modulo(i*0.7548776662_dp, 1.0_dp)
    wells%y = 0.03_dp + 0.94_dp*modulo(i*0.5698402910_dp, 1.0_dp)
    wells%value = 0*i
    wells%noise = noise
    call check_status(engine%locate(wells, flow%cell, flow%weight))
    if (flow%predict(0, real(truth, dp), head) /= 0) error stop "the solver failed"
    ! Box-Muller transform of two deterministic sequences, so results are compiler-independent.
    normal = sqrt(-2*log(modulo(i**2*sqrt(2.0_dp), 1.0_dp)))*cos(two_pi*i**2*sqrt(3.0_dp))
    wells%value = head + noise*sqrt(sum(head**2)/well_count)*normal
  end subroutine

  subroutine report_result(forward_model, samples)
    character(*), intent(in) :: forward_model
    integer, intent(in) :: samples
    error = norm2(sum(log_k(:, :samples), 2)/samples - truth)/norm2(truth)
    print "(i5, a15, i9, f19.3, f8.2)", size(wells%x), forward_model, samples, error, &
      sum(chi2(:samples))/samples
    if (sum(chi2(:samples)) > 3*samples) error stop "the members do not fit the wells"
  end subroutine
end program
