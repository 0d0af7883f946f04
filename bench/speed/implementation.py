"""The interface through which the engine and the baselines are timed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ldps_engine import Engine, Observations
from ldps_engine.compiler.ir import Array
from ldps_engine.sensors import locate

from .configurations import ENGINE_NAME
from .workloads import Workload

TIMESTEP = 100  # the baselines repeat this diffusion timestep; all timesteps cost the same
# The engine decodes once more at the end of a run, which would distort the mean of a shorter run.
MIN_ENGINE_STEP_COUNT = 10


@dataclass(frozen=True)
class Implementation:
    """One implementation of the guided step, bound to a batch of latents."""

    name: str
    variant: str  # describes the memory layout, chunk size, ISA or precision
    compute_gradient: Callable[[], Array]  # of the misfit, to verify that implementations agree
    run_steps: Callable[[int], object]  # runs that many guided steps on the entire batch


def wrap_engine(engine: Engine, wells: Observations, latents: Array) -> Implementation:
    """Time `engine` through `invert`, which includes validation, threading and final decoding."""
    return Implementation(
        ENGINE_NAME,
        engine.isa,
        lambda: engine.misfit_gradient(latents, TIMESTEP, wells)[1],
        lambda steps: engine.invert(wells, len(latents), sampler="ldps", steps=steps, check=False),
    )


def build_observation_maps(workload: Workload) -> tuple[Array, Array]:
    """Return a mask and a map of observed values for `workload`'s wells, which are cell-centred."""
    wells, shape = workload.wells, (1, *workload.model.manifest.state_shape)
    sensors = locate(wells, workload.model)
    cells = np.take_along_axis(sensors.index, sensors.weight.argmax(1)[:, None], 1).ravel()
    mask, values = np.zeros((2, math.prod(shape)), np.float32)
    mask[cells], values[cells] = 1, wells.value
    return mask.reshape(shape), values.reshape(shape)


def call_repeatedly(function: Callable[[], object], count: int) -> None:
    for _ in range(count):
        function()
