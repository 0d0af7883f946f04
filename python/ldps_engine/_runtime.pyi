"""Types of the extension module that csrc/python defines."""

from collections.abc import Callable, Mapping, Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import ResultWarning
from .physics import PhysicsAdapter

_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]

SAMPLERS: tuple[str, ...]
RULES: tuple[str, ...]
MAX_ROWS: int
MAX_COVARIANCE_ROWS: int
BLANK: int

def isas() -> list[str]: ...
def has_bf16(isa: str, /) -> bool: ...
def checksum(data: bytes, /) -> int: ...
def check_row_count(rows: int, /) -> None: ...
def parse_integer(name: str, value: object, low: int, high: int, /) -> int: ...
def parse_seed(seed: object, /) -> int: ...
def parse_choice(name: str, value: object, choices: Sequence[str], /) -> str: ...
def transform_to_cells(grid: bytes, x: ArrayLike, y: ArrayLike, /) -> tuple[_Doubles, _Doubles]: ...
def locate_cells(grid: bytes, x: ArrayLike, y: ArrayLike, level: int, /) -> NDArray[np.int64]: ...
def sample_count(samples: object, /) -> int: ...
def thread_count(threads: object, /) -> int: ...
def format_row_label(row: int, name: str, line: int, /) -> str: ...
def chi2(value: ArrayLike, sigma: ArrayLike, predicted: ArrayLike, /) -> float: ...
def diagnose_chains(draws: ArrayLike, /) -> tuple[float, float]: ...
def find_misfit(
    wells: Wells, sigma: ArrayLike, predicted: ArrayLike, first_sample: int, /
) -> ResultWarning | None: ...
def compute_error_features(
    manifest: bytes,
    mask: ArrayLike,
    reference_theta: ArrayLike,
    reference_result: ArrayLike,
    theta: ArrayLike,
    results: ArrayLike,
    /,
) -> _Doubles: ...
def locate(
    wells: Wells, manifest: bytes, mask: ArrayLike, /
) -> tuple[NDArray[np.int32], _Floats]: ...

class Precision:
    fp32: Precision
    bf16: Precision
    fp16: Precision
    name: str

class Labels:
    def __init__(self, names: Sequence[str], lines: Sequence[int], /) -> None: ...
    def reject_rows(self, bad: Sequence[bool], problem: str, /) -> None: ...

class Wells:
    def __init__(
        self,
        labels: Labels,
        x: ArrayLike,
        y: ArrayLike,
        value: ArrayLike,
        is_head: ArrayLike,
        output: ArrayLike,
        layer: ArrayLike,
        sigma: ArrayLike,
        relative_noise: ArrayLike,
        /,
        time: ArrayLike | None = None,
        cell: ArrayLike | None = None,
        bias_sigma: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
    ) -> None: ...
    def compute_absolute_sigma(self, noise: float | None, shared: float | None, /) -> _Doubles: ...

class Likelihood:
    def __init__(self, runtime: Runtime, wells: Wells, /) -> None: ...
    def step_size(self, guidance: Sequence[float], /) -> float: ...

class Request:
    def __init__(
        self,
        samples: int,
        seed: int,
        first_sample: int,
        steps: int | None,
        initial_noise: ArrayLike | None = None,
        sampler: str | None = None,
        guidance: Sequence[float] | None = None,
        check: bool = False,
        start: ArrayLike | None = None,
        ess: int | None = None,
        simulator: Callable[[_Floats], ArrayLike] | None = None,
        max_runs: int | None = None,
    ) -> None: ...

class Programs:
    def forward(self, name: str, x: ArrayLike, step: int, /) -> _Floats: ...
    def vjp(self, name: str, dy: ArrayLike, /) -> _Floats: ...
    def jvp(self, name: str, dx: ArrayLike, /) -> _Floats: ...

class Backend: ...

class Runtime:
    @overload
    def __init__(self, plan: bytes, backend: Backend, /) -> None: ...
    @overload
    def __init__(self, plan: bytes, threads: int, isa: str, precision: Precision, /) -> None: ...
    def invert(
        self,
        wells: Wells,
        request: Request,
        physics: PhysicsAdapter | None,
        progress: Callable[[float], None] | None,
        with_statistics: Callable[[], Runtime],
        /,
    ) -> tuple[
        _Floats,
        _Floats,
        _Floats,
        _Doubles,
        dict[str, str | int | float],
        list[ResultWarning],
        _Doubles | None,
        NDArray[np.int64],
    ]: ...
    def sample_prior(self, request: Request, /) -> _Floats: ...
    def surrogate(self, theta: ArrayLike, /) -> _Floats: ...
    def misfit_gradient(
        self, wells: Wells, z: ArrayLike, t: int | None, physics: PhysicsAdapter | None, /
    ) -> tuple[_Floats, _Floats]: ...
    def forward(self, name: str, x: ArrayLike, step: int, /) -> _Floats: ...
    def best_fit(self, wells: Wells, /) -> tuple[_Floats, _Floats, _Floats]: ...
    def take_moves(
        self,
        wells: Wells,
        z: ArrayLike,
        seed: int,
        step_size: float,
        step_count: int,
        move_count: int,
        /,
    ) -> _Floats: ...
    def open(self, batch: int, /) -> Programs: ...
    def profile(self, wells: Wells, steps: int, /) -> list[tuple[str, float, float]]: ...

def list_precision_candidates(backend: str, precision: str, /) -> list[Precision]: ...
def check_flow_options(backend: str, precision: str, /) -> None: ...
def describe_network_requirement(subject: str, /) -> str: ...
def load(
    plan: bytes, backend: str, candidates: Sequence[tuple[Precision, Backend]], /
) -> tuple[Runtime, str]: ...
def select_backend(
    plan: bytes,
    gpu: Sequence[tuple[Precision, Backend]],
    cpu: Sequence[tuple[Precision, Backend]],
    cpu_reference: Backend,
    /,
) -> tuple[Runtime, str, str]: ...

class ExternalStream:
    batch: int
    handle: int
    def allocate(self, floats: int, /) -> int: ...
    def wait(self) -> None: ...

def create_cpu_backend(isa: str, threads: int = 1, precision: Precision = ...) -> Backend: ...
def create_delegate_backend(
    native: Backend,
    open: Callable[[ExternalStream], Callable[[str, str, int, int, int, int], None]],
    max_batch: int,
    flops: Mapping[tuple[str, str], float],
    /,
) -> Backend: ...

class SparseSolver:
    lane_count: int
    estimated_flops: float
    def __init__(
        self,
        node_count: int,
        first: NDArray[np.int32],
        second: NDArray[np.int32],
        isa: str,
        is_fp64: bool,
        is_symmetric: bool,
        /,
    ) -> None: ...
    def factorize(
        self,
        column_sums: NDArray[np.float64],
        upper: NDArray[np.float64],
        lower: NDArray[np.float64],
        right_sides: NDArray[np.float64],
        /,
    ) -> tuple[int, NDArray[np.float64]]: ...
    def solve(
        self, right_sides: NDArray[np.float64], is_transposed: bool, /
    ) -> NDArray[np.float64]: ...

class FlowBatch:
    states: _Doubles
    status: NDArray[np.uint8]
    wetness: _Doubles
    def vjp(self, cotangents: _Doubles, /) -> _Doubles: ...
    def jvp(self, tangents: _Doubles, /) -> _Doubles: ...

class FlowSolver:
    theta_size: int
    state_size: int
    lane_count: int
    estimated_flops: float
    estimated_bytes: int
    def __init__(self, problem: bytes, threads: int, is_fp64: bool, isa: str, /) -> None: ...
    def solve(self, theta: _Doubles, /) -> FlowBatch: ...
