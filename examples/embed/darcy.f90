! -div(K grad u) = 1 with u = 0 on the boundary, by cell-centred finite volumes with harmonic face
! means, and its adjoint. As an ldps_physics it replaces the surrogate.
module darcy
  use, intrinsic :: iso_c_binding, only: dp => c_double, c_float
  use ldps, only: ldps_physics
  implicit none
  private

  type, extends(ldps_physics), public :: darcy_model
    integer :: nx, ny
    real(dp) :: dx, dy
    integer, allocatable :: cell(:, :)  ! of each well, from the engine's `locate`
    real(c_float), allocatable :: weight(:, :)
    ! State of the last solve, for the adjoint. tx and ty are the face transmissibilities.
    real(dp), allocatable :: resistance(:, :), tx(:, :), ty(:, :), band(:, :), head(:)
  contains
    procedure :: predict, vjp
  end type

contains

  ! Maps ln K (`input`) to the heads at the wells (`output`).
  integer function predict(self, worker, input, output)
    class(darcy_model), intent(inout) :: self
    integer, intent(in) :: worker
    real(dp), intent(in) :: input(:)
    real(dp), intent(inout) :: output(:)
    integer :: well
    call assemble_matrix(self, input)
    call factorize_banded(self%band)
    self%head = solve_banded(self%band, spread(1.0_dp, 1, size(input)))
    do well = 1, size(output)
      output(well) = sum(self%weight(:, well)*self%head(self%cell(:, well)))
    end do
    predict = worker  ! 0 is success; this model stores the state of worker 0 only
  end function

  ! The gradient of sum(input * heads at the wells) with respect to ln K: one more solve.
  integer function vjp(self, worker, input, output)
    class(darcy_model), intent(inout) :: self
    integer, intent(in) :: worker
    real(dp), intent(in) :: input(:)
    real(dp), intent(inout) :: output(:)
    real(dp), allocatable :: sources(:), u(:, :), adjoint(:, :), x_faces(:, :), y_faces(:, :)
    integer :: well, corner
    allocate (sources(size(output)), source=0.0_dp)
    do well = 1, size(input)
      do corner = 1, 4
        associate (cell => self%cell(corner, well))
          sources(cell) = sources(cell) + self%weight(corner, well)*input(well)
        end associate
      end do
    end do
    call pad_field(self, self%head, u)
    call pad_field(self, solve_banded(self%band, sources), adjoint)
    associate (nx => self%nx, ny => self%ny)
      x_faces = (self%tx*self%dx)**2/2*(u(1:, 1:ny) - u(:nx, 1:ny)) &
        *(adjoint(1:, 1:ny) - adjoint(:nx, 1:ny))
      y_faces = (self%ty*self%dy)**2/2*(u(1:nx, 1:) - u(1:nx, :ny)) &
        *(adjoint(1:nx, 1:) - adjoint(1:nx, :ny))
      output = -reshape(self%resistance(1:nx, 1:ny)*sum_faces(x_faces, y_faces), [nx*ny])
    end associate
    vjp = worker
  end function

  ! Pads `flat` with one cell of zeros. Zero resistance puts the boundary at the outer cell face.
  subroutine pad_field(self, flat, padded)
    type(darcy_model), intent(in) :: self
    real(dp), intent(in) :: flat(:)
    real(dp), allocatable, intent(out) :: padded(:, :)
    allocate (padded(0:self%nx + 1, 0:self%ny + 1), source=0.0_dp)
    padded(1:self%nx, 1:self%ny) = reshape(flat, [self%nx, self%ny])
  end subroutine

  ! Sums the values on the four faces of each cell.
  pure function sum_faces(x_faces, y_faces) result(cells)
    real(dp), intent(in) :: x_faces(:, :), y_faces(:, :)
    real(dp) :: cells(size(y_faces, 1), size(x_faces, 2))
    cells = x_faces(:size(cells, 1), :) + x_faces(2:, :) &
      + y_faces(:, :size(cells, 2)) + y_faces(:, 2:)
  end function

  ! band(m, k) is the flow matrix's entry m rows below the diagonal in column k.
  subroutine assemble_matrix(self, log_k)
    type(darcy_model), intent(inout) :: self
    real(dp), intent(in) :: log_k(:)
    real(dp), allocatable :: r(:, :)
    call pad_field(self, exp(-log_k), r)
    associate (nx => self%nx, ny => self%ny, n => size(log_k))
      self%tx = 2/self%dx**2/(r(:nx, 1:ny) + r(1:, 1:ny))
      self%ty = 2/self%dy**2/(r(1:nx, :ny) + r(1:nx, 1:))
      if (.not. allocated(self%band)) allocate (self%band(0:nx, n))
      self%band = 0
      self%band(0, :) = reshape(sum_faces(self%tx, self%ty), [n])
      self%band(1, :) = -reshape(self%tx(2:, :), [n])
      self%band(1, nx::nx) = 0
      self%band(nx, :n - nx) = -reshape(self%ty(:, 2:ny), [n - nx])
    end associate
    call move_alloc(r, self%resistance)
  end subroutine

  ! In-place Cholesky factorisation of the banded matrix `band`.
  subroutine factorize_banded(band)
    real(dp), intent(inout), contiguous :: band(0:, :)
    real(dp) :: column(0:ubound(band, 1))
    integer :: k, m, bandwidth
    bandwidth = ubound(band, 1)
    do k = 1, size(band, 2)
      column = band(:, k)/sqrt(band(0, k))
      band(:, k) = column
      do m = 1, min(bandwidth, size(band, 2) - k)
        band(:bandwidth - m, k + m) = band(:bandwidth - m, k + m) - column(m)*column(m:)
      end do
    end do
  end subroutine

  ! Solves the system with Cholesky factor `band` and right-hand side `sources`.
  function solve_banded(band, sources) result(u)
    real(dp), intent(in), contiguous :: band(0:, :)
    real(dp), intent(in) :: sources(:)
    real(dp), allocatable :: u(:)
    integer :: k, m
    u = sources
    do k = 1, size(u)
      m = min(ubound(band, 1), size(u) - k)
      u(k) = u(k)/band(0, k)
      u(k + 1:k + m) = u(k + 1:k + m) - u(k)*band(1:m, k)
    end do
    do k = size(u), 1, -1
      m = min(ubound(band, 1), size(u) - k)
      u(k) = (u(k) - dot_product(band(1:m, k), u(k + 1:k + m)))/band(0, k)
    end do
  end function
end module
