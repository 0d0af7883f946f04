"""Decides whether the flow solver replaces a site's simulator (`surrogate.kind`)."""

from typing import NamedTuple

from ldps_engine.errors import InputError, ModelError
from ldps_engine.flow_solver import FlowSolver

from ...config import Config, apply_native_defaults
from ...simulators.base import UnsupportedFlow
from ...simulators.flow_comparison import FlowComparison, compare_flow
from .cost import DATA_SET_COUNT, MAX_COST_RATIO, estimate_costs
from .prior_source import PriorSource, open_prior

COMPARISON_DRAW_COUNT = 24  # among which `compare_flow` selects those that the simulator runs


class NativeChoice(NamedTuple):
    """A flow problem that reproduces the simulator on draws from `prior`."""

    config: Config  # with the defaults of a native model
    flow: bytes
    solver: FlowSolver
    prior: PriorSource
    comparison: FlowComparison


class NetworkChoice(NamedTuple):
    reason: str | None  # None if the site file selects the network


def choose_forward_model(config: Config, threads: int | None) -> NativeChoice | NetworkChoice:
    """Return the forward model of `config`. The comparison uses at most `threads` cores.

    Raises:
        InputError: If `surrogate.kind` is "native", and the flow solver cannot be used.
    """
    if config.surrogate.kind == "network":
        return NetworkChoice(None)
    try:
        return _validate_flow_solver(config, threads)
    except UnsupportedFlow as error:
        if config.surrogate.kind == "native":
            raise InputError(
                f'`surrogate.kind` is "native", but {error}. Remove the key to train a network'
            ) from error
        return NetworkChoice(str(error))


def _validate_flow_solver(config: Config, threads: int | None) -> NativeChoice:
    """Raise `UnsupportedFlow` unless the solver is correct and, for "auto", not too slow."""
    source = config.site.source
    problem = source.build_flow_problem()
    flow = problem.to_bytes()
    try:
        solver = FlowSolver(flow, threads)
    except ModelError as error:
        raise UnsupportedFlow(f"the flow solver rejects the simulation ({error})") from error
    if config.surrogate.kind == "auto":
        costs = estimate_costs(config, problem, solver.estimated_flops)
        if costs.native > MAX_COST_RATIO * costs.network:
            raise UnsupportedFlow(
                f"the flow solver would take about {costs.native / costs.network:.1f} times as "
                f"long for {DATA_SET_COUNT} data sets as a network with its training "
                '(`surrogate.kind = "native"` selects it regardless)'
            )
    prior = open_prior(config)
    thetas = prior.draw_theta("validation", COMPARISON_DRAW_COUNT)
    comparison = compare_flow(source, problem, thetas, threads)
    if comparison.mismatch:
        raise UnsupportedFlow(comparison.mismatch)
    return NativeChoice(apply_native_defaults(config), flow, solver, prior, comparison)
