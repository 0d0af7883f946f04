"""Models with parameters, time axes and irregular grids, against closed forms."""

import importlib.util
import json

import numpy as np
import pytest

from ldps_engine import Engine, InputError, Model, ModelError, _runtime
from ldps_engine.compiler.driver import compile_model_networks, compile_plan
from support.joint_problem import GRID, JointProblem
from support.mesh_factories import (
    RECTILINEAR_GRID,
    make_grid_without_coordinates,
    make_stacked_grid,
    make_triangular_grid,
)

PROBLEM = JointProblem()
needs_onnxruntime = pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime"), reason="ONNX Runtime is not installed"
)
BACKENDS = ["cpu", pytest.param("onnxruntime", marks=needs_onnxruntime)]


@pytest.fixture(scope="module")
def engine():
    return Engine(PROBLEM.model, "cpu", threads=1)


def assert_gaussian_samples(theta, mean, covariance):
    """Assert that the whitened `theta` (n, size) has the moments of N(0, I)."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (theta - mean).T).T
    standard_error = len(theta) ** -0.5
    assert np.abs(whitened.mean(axis=0)).max() < 4.5 * standard_error
    assert np.abs(np.cov(whitened.T) - np.eye(len(mean))).max() < 5.5 * standard_error


def assert_exact_posterior(problem, posterior, operator):
    wells, layout = posterior.observations, problem.model.manifest.parameter_layout
    theta = layout.join(posterior.samples, posterior.parameters)
    mean, covariance = problem.compute_posterior(operator, wells.value, np.diag(wells.sigma**2))
    assert covariance[-1, -1] < 0.5 * problem.prior_covariance[-1, -1]
    assert_gaussian_samples(theta, mean, covariance)
    np.testing.assert_allclose(posterior.predicted, theta @ operator.T, atol=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_joint_posterior_matches_the_closed_form(backend):
    wells, operator = PROBLEM.make_case()
    posterior = Engine(PROBLEM.model, backend, threads=1).invert(wells, 400)
    assert_exact_posterior(PROBLEM, posterior, operator)


@pytest.mark.parametrize(
    "grid",
    [
        RECTILINEAR_GRID,
        make_triangular_grid(2, layers=2),
        make_stacked_grid(),
        make_grid_without_coordinates(),
    ],
    ids=["rectilinear", "triangular", "stacked", "no_coordinates"],
)
def test_the_posterior_on_an_irregular_grid_matches_the_closed_form(grid):
    problem = JointProblem(grid)
    wells, operator = problem.make_case()
    posterior = Engine(problem.model, "cpu", threads=1).invert(wells, 400)
    assert_exact_posterior(problem, posterior, operator)


@pytest.mark.parametrize("backend", BACKENDS)
def test_forward_returns_every_time(backend):
    theta = PROBLEM.draw_theta(3)
    fields, parameters = PROBLEM.model.manifest.parameter_layout.split(theta)
    states = Engine(PROBLEM.model, backend).forward(fields[:, 0], parameters=parameters)
    np.testing.assert_allclose(states, theta @ PROBLEM.state_matrix.T, atol=1e-4)


def test_prior_samples_hold_the_parameters(engine):
    runtime = _runtime.Runtime(engine.plan(), 1, engine.isa, _runtime.Precision.fp32)
    theta = runtime.sample_prior(_runtime.Request(400, 0, 0, 100))
    assert_gaussian_samples(theta, PROBLEM.prior_mean, PROBLEM.prior_covariance)


def make_linear_physics(operator):
    def physics(log_k, *, recharge, pumping):
        def compute_vjp(cotangent):
            d_field, d_recharge, d_pumping = np.split(cotangent @ operator, [-3, -2])
            gradients = {"recharge": d_recharge[0] / recharge, "pumping": d_pumping / pumping}
            return d_field.reshape(log_k.shape), gradients

        return operator @ np.r_[log_k.ravel(), np.log(recharge), np.log(pumping)], compute_vjp

    return physics


def test_physics_receives_the_parameters(engine):
    wells, operator = PROBLEM.make_case()
    operator[:-1] *= 1.1  # so that the surrogate would give other predictions
    posterior = engine.invert(wells, 100, physics=make_linear_physics(operator))
    assert_exact_posterior(PROBLEM, posterior, operator)


@pytest.mark.parametrize(
    ("physics", "cause"),
    [
        (lambda log_k: None, r"physics must accept \(log_k, recharge=..., pumping=...\)"),
        (
            lambda log_k, **_: (np.zeros(14), lambda cotangent: log_k),
            "a dict of the gradients for recharge, pumping",
        ),
        (
            lambda log_k, **_: (np.zeros(14), lambda _: (log_k, {"recharge": 0, "pumping": 0})),
            r"gradient for pumping must be real numbers of shape \(2,\)",
        ),
    ],
)
def test_physics_that_omits_a_parameter_is_rejected(engine, physics, cause):
    with pytest.raises(InputError, match=cause):
        engine.invert(PROBLEM.make_case()[0], 1, physics=physics)


def test_check_values_cover_the_parameters():
    model = PROBLEM.model
    theta = model.arrays["check_log_k"].copy()
    theta[:, -1] += 1
    with pytest.raises(ModelError, match="the decoder does not reproduce"):
        Engine(Model(model.manifest, model.graphs, model.arrays | {"check_log_k": theta}), "cpu")


@pytest.mark.parametrize(("last_error", "expected"), [(0.01, "fp16"), (1e-12, "fp32")])
def test_rounding_is_compared_with_the_error_at_every_time(engine, last_error, expected):
    surrogate_error = np.full(PROBLEM.model.manifest.state_shape, 0.01)
    surrogate_error[3 * GRID.nx * GRID.ny : 4 * GRID.nx * GRID.ny] = last_error
    model = JointProblem(arrays={"surrogate_error": surrogate_error}).model
    backend = _runtime.create_cpu_backend(engine.isa)  # computes in fp32 for both candidates
    candidates = [(_runtime.Precision.fp16, backend), (_runtime.Precision.fp32, backend)]
    plan = compile_plan(model, compile_model_networks(model))
    assert _runtime.load(plan, "cpu", candidates)[1] == expected


def test_the_parity_check_accepts_a_joint_model(engine):
    backend = _runtime.create_cpu_backend(engine.isa)
    candidates = [(_runtime.Precision.fp32, backend)]
    assert _runtime.select_backend(engine.plan(), candidates, candidates, backend)[2] == ""


@pytest.fixture(scope="module")
def mesh_plan():
    arrays = {"error_modes_0": np.full((2, 4), 0.7)}
    return Engine(JointProblem(make_stacked_grid(), arrays=arrays).model, "cpu").plan()


def replace_plan_value(plan, path, value):
    """Return `plan` with a valid checksum, and `value` at the dotted `path` of its JSON."""
    title, text, constants = plan[:-8].split(b"\n", 2)
    parent = header = json.loads(text)
    *keys, last_key = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in keys:
        parent = parent[key]
    parent[last_key] = value(header) if callable(value) else value
    body = b"\n".join([title, json.dumps(header).encode(), constants])
    return body + _runtime.checksum(body).to_bytes(8, "little")


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("manifest.grid.column_widths", [1.0], "one size for each column"),
        ("manifest.grid.row_heights", [0.0], "out of range"),
        ("manifest.grid.ny", 2, "ny = 1"),
        ("manifest.grid.nx", 22, "one center for each cell"),
        ("manifest.grid.mesh.center_y", [0.0], "different numbers of x and y"),
        ("manifest.grid.mesh.vertex_x.0", 1e200, "out of range"),
        ("manifest.grid.mesh.cell_vertices", [[0, 1, 2]], "one polygon for each cell"),
        ("manifest.grid.mesh.cell_vertices.3", [0, 1], "fewer than 3 vertices"),
        ("manifest.grid.mesh.cell_vertices.3.0", 84, "vertex index"),
        ("manifest.grid.mesh.cell_vertices.3.0", -1, "out of range"),
        ("manifest.grid.mesh.levels", [0], "one level for each cell"),
        ("manifest.grid.mesh.levels.0", 21, "level of the mesh is out of range"),
        ("manifest.parameters.1.shape", [3], "do not fit the manifest"),
        ("manifest.parameters.1.shape", [2**31 - 1], "more than 2.31 - 1 values"),
        ("manifest.parameters.0.geometric_mean", 0, "out of range"),
        ("manifest.outputs.0.times", [0, 10, 10, 60], "must increase"),
        ("manifest.outputs.0.times", [0, 10, 30], "time_basis_0 does not fit"),
        ("manifest.outputs.0.modes", 5, "more modes than times"),
        ("manifest.outputs.0.modes", 1, "do not fit the manifest"),
        ("manifest.outputs.1.layers", 2, "needs 1 layer"),
        ("manifest.outputs", [], "no output"),
        ("arrays.error_modes_1", lambda plan: plan["arrays"]["error_modes_0"], "does not fit"),
        ("arrays.error_modes_2", lambda plan: plan["arrays"]["error_modes_0"], "does not fit"),
        ("arrays.error_modes_0", lambda plan: plan["arrays"]["latent_variance"], "more than 1"),
    ],
)
def test_an_inconsistent_plan_is_rejected(engine, mesh_plan, path, value, cause):
    backend = _runtime.create_cpu_backend(engine.isa)
    _runtime.Runtime(replace_plan_value(mesh_plan, "manifest.name", "valid"), backend)
    with pytest.raises(ModelError, match=f"the plan is damaged: .*{cause}"):
        _runtime.Runtime(replace_plan_value(mesh_plan, path, value), backend)
