"""Estimates the cost of the flow solver and of a network from sizes alone.

No time is measured, so a site gets the same kind of model on every machine. The rates are round
figures for one AVX2 core (docs/reference/networks.md).
"""

import math
from typing import NamedTuple

from ldps_engine.model.flow import FlowProblem

from ...config import Config, apply_native_defaults
from ...networks.presets import CompactSurrogate, ExactDenoiser
from ...networks.shapes import compute_downsampled_shape

DATA_SET_COUNT = 10  # inversions over which a network's training must pay off
SAMPLE_COUNT = 100  # of each inversion
# The estimates are uncertain by about this factor, and only the flow solver is exact.
MAX_COST_RATIO = 2

SOLVER_FLOPS_PER_SECOND = 1e10
NETWORK_FLOPS_PER_SECOND = 4e10
TRAINING_FLOPS_PER_SECOND = 1e10
TRAINING_STEP_SECONDS = 0.02  # PyTorch's overhead, at any size
MODFLOW_START_SECONDS = 0.02
MODFLOW_SECONDS_PER_CELL_STEP = 1e-5


class CostEstimate(NamedTuple):
    """Core-seconds for `ldps train` and `DATA_SET_COUNT` inversions, without the prior's."""

    native: float
    network: float


def estimate_costs(config: Config, problem: FlowProblem, solver_flops: float) -> CostEstimate:
    """Compare the flow solver, at `solver_flops` for one gradient, with the default network."""
    solver_seconds = solver_flops / SOLVER_FLOPS_PER_SECOND
    run_seconds = solver_seconds  # of the built-in simulator, which is the flow solver
    if config.site.source.is_subprocess:
        run_seconds = sum(
            MODFLOW_START_SECONDS
            + MODFLOW_SECONDS_PER_CELL_STEP * len(part.nodes.top) * len(part.step_length)
            for part in problem.simulations
        )
    run_count = config.surrogate.runs + config.data.validation + config.data.test
    network_flops, training = _estimate_network_flops(config), config.surrogate.training
    # The weights' gradients add half to the forward pass and the VJP.
    step_seconds = 1.5 * training.batch * network_flops / TRAINING_FLOPS_PER_SECOND
    return CostEstimate(
        native=_count_gradients(apply_native_defaults(config)) * solver_seconds,
        network=run_count * run_seconds
        + training.steps * (TRAINING_STEP_SECONDS + step_seconds)
        + _count_gradients(config) * network_flops / NETWORK_FLOPS_PER_SECOND,
    )


def _count_gradients(config: Config) -> int:
    """Return the gradients of the forward model in the report and in the inversions."""
    sample_count = DATA_SET_COUNT * SAMPLE_COUNT + config.report.cases * config.report.samples
    is_gaussian = isinstance(config.denoiser.network, ExactDenoiser)  # its samples converge early
    return sample_count * config.sampler.steps // (2 if is_gaussian else 1)


def _estimate_network_flops(config: Config) -> float:
    """Return the operations of the default surrogate's convolutions, forward and in a VJP."""
    site, preset = config.site, config.surrogate.network
    assert isinstance(preset, CompactSurrogate)  # any other preset selects a network
    patch_count = math.prod(compute_downsampled_shape(site.raster.grid.shape, 1, preset.patch))
    layer_weights = preset.depth * (9 + 1 + 1) * preset.width * preset.hidden
    # The first and the last convolution map patches of the field and of the state.
    end_values = site.raster.mask.size + min(site.state_layout.size, 32 * site.raster.mask.size)
    return 2.0 * 2 * (patch_count * layer_weights + preset.width * end_values)
