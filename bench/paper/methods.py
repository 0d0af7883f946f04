"""The interface of the compared methods, with the engine's samplers and the accuracy limit."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from ldps_engine import Engine, Model
from ldps_engine.model.manifest import Guidance
from ldps_export.darcy import Array

from ..common.cases import Case
from ..common.limit import GRADIENT_TOLERANCE, compute_true_map
from ..common.problem import MODE_COUNT

_COMPILE_LOCK = threading.Lock()


@dataclass(frozen=True)
class Method:
    name: str
    cache_key: object  # everything but the case that determines the result
    sample_fields: Callable[[Case], Array]  # returns (members, ny, nx), whose mean is the estimate
    get_device_name: Callable[[], str] = lambda: "cpu"


LIMIT_METHOD = Method(
    "limit", (MODE_COUNT, GRADIENT_TOLERANCE), lambda case: compute_true_map(case)[None]
)


def make_engine_method(
    model: Model,
    backend: str,
    member_count: int,
    sampler: str = "rto",
    guidance: Guidance | None = None,
) -> Method:
    """Return `sampler` on `model`, which is compiled only if a result is not cached."""

    def sample_fields(case: Case) -> Array:
        posterior = get_engine(model, backend).invert(
            case.wells, member_count, case.index, sampler=sampler, guidance=guidance, check=False
        )
        return posterior.samples

    def get_device_name() -> str:
        engine = get_engine(model, backend)
        return "cpu" if engine.backend == "cpu" else engine.isa

    # The key omits the backend, so that results from different machines can be merged.
    cache_key = model.digest, member_count, sampler, guidance
    return Method(sampler.replace(":", "-"), cache_key, sample_fields, get_device_name)


def get_engine(model: Model, backend: str) -> Engine:
    """Return a single-threaded fp32 engine, compiled once per `model` and `backend`."""
    with _COMPILE_LOCK:
        return _compile_engine(model, backend)


@cache
def _compile_engine(model: Model, backend: str) -> Engine:
    return Engine(model, backend, "fp32", threads=1)
