"""Tests the CPU runtime with sanitizers and on aarch64.

The tests share one file so that a single pytest-xdist worker builds the drivers.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from drivers import VARIANTS, Driver

from ldps_engine import Engine, Model, Observations
from ldps_engine.compiler import ir
from ldps_engine.compiler.autodiff.gradients import differentiate_network
from ldps_engine.compiler.driver import compile_model_networks, compile_network, compile_plan
from ldps_engine.compiler.importer import import_network
from ldps_engine.compiler.ir import build
from ldps_engine.compiler.ir.evaluate import evaluate_graph
from ldps_engine.demo import MODEL
from ldps_engine.flow_solver import FlowSolver
from ldps_engine.pack.gaussian_fit import fit_latents
from support.flow_problems import RandomProblem, build_hill_problem
from support.native_network import list_isas, write_network_plan
from support.onnx_cases import GRAPHS
from support.operator_parity import import_case
from support.random_networks import build_random_network, draw_normal
from support.torch_cases import CASES, Case

TOLERANCE = {"fp32": 2e-5, "bf16": 5e-2}
NON_UNARY_FUNCTIONS = {"add", "sub", "mul", "div", "max", "min", "gt", "ge", "eq", "pow", "where"}
# Together, these cases cover every kind of kernel.
QUICK_CASES = {"unet", "vit", "conv-grouped", "max-pool-odd", "bilinear", "extremes", "where"}
exhaustive = pytest.mark.exhaustive


@pytest.fixture(scope="module", params=VARIANTS)
def driver(request: pytest.FixtureRequest) -> Driver:
    return Driver(request.param, optimised=request.config.getoption("exhaustive"))


@pytest.fixture
def plan_path(tmp_path: Path) -> Path:
    return tmp_path / "case.plan"


@cache
def compute_reference(
    make_network: Callable[..., ir.Network], key: object, step: int
) -> tuple[bytes, ir.Array, list[ir.Array]]:
    """Return the plan of `make_network(key)`, its inputs (x, dy) and float64 reference (y, dx)."""
    net, rng = make_network(key), np.random.default_rng(0)
    x, dy = (draw_normal(rng, 1, *node.shape) for node in (net.x, net.y))
    feeds = {net.x: x.astype(float), net.dy: dy.astype(float)}
    expected = evaluate_graph([net.y, net.dx], feeds, np.array([step]))
    return (
        write_network_plan(net),
        np.r_[x.ravel(), dy.ravel()],
        [array.ravel() for array in expected],
    )


def assert_matches_reference(
    driver: Driver,
    plan_path: Path,
    make_network: Callable[..., ir.Network],
    key: object,
    step: int = 0,
) -> None:
    """Run `make_network(key)` at timestep `step` in `driver`; compare with the reference."""
    plan_bytes, inputs, expected = compute_reference(make_network, key, step)
    plan_path.write_bytes(plan_bytes)
    results = driver("network", plan_path, step, arrays=inputs)
    for (isa, precision), outputs in zip(driver.settings, results, strict=True):
        for result, reference in zip(np.split(outputs, [expected[0].size]), expected, strict=True):
            max_error = TOLERANCE[precision] * (np.linalg.norm(reference) + 0.5)
            assert np.linalg.norm(result - reference) <= max_error, (isa, precision)


def make_exported_network(case: tuple[str, str]) -> ir.Network:
    return compile_network(import_case(*case))


def make_handmade_network(name: str) -> ir.Network:
    return compile_network(import_network(GRAPHS[name].SerializeToString()))


def make_random_network(seed: int) -> ir.Network:
    return build_random_network(np.random.default_rng(seed))


def make_convolution_network(input_channels: int) -> ir.Network:
    """Return a convolution that uses both Winograd kernels, several threads and partial tiles."""
    x = ir.Node(ir.Input("x"), (), (1, input_channels, 18, 13))
    conv = ir.Conv(draw_normal(np.random.default_rng(1), 19, input_channels, 3, 3) / 12, pad=(1, 1))
    return differentiate_network(
        ir.Network(x, build.apply_op("silu", build.make_conv(x, conv, (18, 13))))
    )


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name, marks=[exhaustive] * (case.name not in QUICK_CASES))
        for case in CASES
    ],
)
def test_exported_case(driver: Driver, plan_path: Path, case: Case) -> None:
    assert_matches_reference(
        driver,
        plan_path,
        make_exported_network,
        (case.name, case.exporters[-1]),
        7 if case.takes_step else 0,
    )


@exhaustive
@pytest.mark.parametrize("name", GRAPHS)
def test_handmade_graph(driver: Driver, plan_path: Path, name: str) -> None:
    assert_matches_reference(driver, plan_path, make_handmade_network, name)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[exhaustive] * (seed >= 8)) for seed in range(300)]
)
def test_random_graph(driver: Driver, plan_path: Path, seed: int) -> None:
    assert_matches_reference(driver, plan_path, make_random_network, seed)


def test_convolution(driver: Driver, plan_path: Path) -> None:
    assert_matches_reference(driver, plan_path, make_convolution_network, 27)


@pytest.mark.parametrize("function", sorted(set(get_args(ir.Function)) - NON_UNARY_FUNCTIONS))
def test_function_over_its_full_range(driver: Driver, plan_path: Path, function: str) -> None:
    magnitudes = np.geomspace(1e-6, 3000, 200)
    values = np.r_[-magnitudes, 0, magnitudes, np.nan].astype(np.float32)
    x, dy = (ir.Node(ir.Input(name), (), values.shape) for name in ("x", "dy"))
    y = build.apply_op(function, x)
    with np.errstate(over="ignore"):
        expected = evaluate_graph([y], {x: values[None].astype(float)})[0][0].astype(np.float32)
    plan_path.write_bytes(write_network_plan(ir.Network(x, y, dy, dy)))
    for result in driver("network", plan_path, 0, arrays=[values, values]):
        np.testing.assert_allclose(result[: len(values)], expected, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
@pytest.mark.parametrize("name", ["tiny", pytest.param(MODEL, marks=exhaustive)])
def test_sampler_matches_the_installed_build(
    driver: Driver, plan_path: Path, tiny_model: Path, name: str, sampler: str
) -> None:
    rng = np.random.default_rng(0)
    sample_count, steps = 4, 4
    model = Model.load(tiny_model if name == "tiny" else name)
    if name == "tiny":
        model = replace(
            model, arrays=model.arrays | fit_latents(draw_normal(rng, 16, 24)).to_arrays()
        )
    grid, is_head = model.manifest.grid, np.arange(6) < 4
    row, column = (rng.integers(1, n - 1, 6) for n in (grid.ny, grid.nx))
    wells = Observations(
        *grid.to_world(column + 0.5, row + 0.5),
        rng.uniform(0.02, 0.05, 6),
        sigma=0.02,
        kind=np.where(is_head, "head", "log_k").tolist(),
    )
    options = {"sampler": sampler, "steps": steps, "check": False}
    posterior = Engine(model, "cpu").invert(wells, sample_count, **options)

    sigma, sampler_parameter = posterior.sigma, model.manifest.sampler.relaxation
    if sampler == "ldps":
        sigma, sampler_parameter = wells.sigma, posterior.settings["zeta"]
    plan_path.write_bytes(compile_plan(model, compile_model_networks(model)))
    rows = [row * grid.nx + column, is_head, wells.value, 1 / sigma]
    results = driver(sampler, plan_path, sample_count, steps, sampler_parameter, arrays=rows)
    expected = posterior.samples.ravel()
    for (isa, precision), fields in zip(driver.settings, results, strict=True):
        error = np.linalg.norm(fields - expected) / np.linalg.norm(expected)
        assert error < {"fp32": 2e-3, "bf16": 0.15}[precision], (isa, precision)


@pytest.mark.parametrize("case", ["linear", "standard", "newton", "water table"])
def test_warm_started_flow_matches_a_cold_start(driver: Driver, plan_path: Path, case: str) -> None:
    if case == "water table":
        problem = build_hill_problem(False, "water_table")
        theta = np.random.default_rng(0).normal(1, 0.3, (3, problem.theta_size))
    else:
        random_case = RandomProblem(0, case, "amt-lmk")
        problem, theta = random_case.problem, random_case.draw_theta(3)
    solution = FlowSolver(problem).solve(theta)
    assert set(solution.status) == {"valid"}
    expected = [solution.states, solution.vjp(solution.states), solution.jvp(theta)]
    plan_path.write_bytes(problem.to_bytes())
    offsets = np.cumsum([array.size for array in expected[:-1]])
    for outputs in driver("flow", plan_path, arrays=theta):
        for result, reference in zip(np.split(outputs, offsets), expected, strict=True):
            assert np.linalg.norm(result - reference.ravel()) < 2e-4 * np.linalg.norm(reference)


def test_build_has_the_expected_isas_and_sanitizer(driver: Driver, plan_path: Path) -> None:
    if driver.name == "aarch64":
        assert driver.settings == [("portable", "fp32")]
        return
    assert [isa for isa, precision in driver.settings if precision == "fp32"] == list_isas()
    plan_path.write_bytes(compute_reference(make_handmade_network, next(iter(GRAPHS)), 0)[0])
    fault, report = {"address": ("overrun", "buffer-overflow"), "thread": ("race", "data race")}[
        driver.name
    ]
    with pytest.raises(RuntimeError, match=report):
        driver(fault, plan_path)
