"""Parameters, time axes and hydrographs in the engine's results, and through the commands."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from ldps_engine import Engine, InputError, Observations, Posterior
from ldps_engine.cases import invert_cases
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Clock, Parameter
from ldps_engine.model.mesh import Mesh
from ldps_engine.results import hydrographs
from support.command_line import capture_error, run_ldps
from support.joint_problem import GRID, OUTPUTS, PARAMETERS, JointProblem

MESH_GRID = Grid(9, 1, 1, 1, mesh=Mesh(tuple(range(9)), (0,) * 9))
CELL_PARAMETER = Parameter(
    "storage", 0.1, per="cell", shape=GRID.shape, package="sto", variable="sy"
)
MASK = np.arange(12).reshape(GRID.shape) != 11


@pytest.fixture(scope="module")
def problem():
    arrays = {"mask": MASK, "boundary_wel": ~MASK, "input_recharge": np.ones(3)}
    clock = Clock("d", "2020-01-01T00:00:00")
    return JointProblem(parameters=(*PARAMETERS, CELL_PARAMETER), arrays=arrays, clock=clock)


@pytest.fixture(scope="module")
def engine(problem):
    return Engine(problem.model, "cpu", threads=1)


def decode_latents(problem, post):
    """Return θ of each sample of `post`, from its latent and without the engine."""
    factor = np.linalg.cholesky(problem.prior_covariance)
    return problem.prior_mean + post.latents.reshape(len(post.latents), -1) @ factor.T


def test_a_result_holds_the_field_and_the_parameters_of_each_latent(problem, engine):
    post = engine.invert(problem.make_case()[0], 3)
    theta = decode_latents(problem, post)
    expected_fields = np.where(MASK, theta[:, :12].reshape(3, 3, 4), np.nan)
    np.testing.assert_allclose(post.samples, expected_fields, atol=1e-5)
    expected = {"recharge": theta[:, 12], "pumping": theta[:, 13:15]}
    expected["storage"] = theta[:, 15:].reshape(3, 3, 4)
    assert list(post.parameters) == list(expected)
    for name, logarithms in expected.items():
        assert post.parameters[name].shape == logarithms.shape
        np.testing.assert_allclose(post.parameters[name], np.exp(logarithms), rtol=1e-5)
    assert set(post.site_arrays) == {"boundary_wel", "input_recharge"}


@pytest.mark.parametrize("grid", [GRID, MESH_GRID], ids=["regular", "unstructured"])
def test_hydrographs_are_the_states_at_the_observed_cells(grid):
    problem = JointProblem(grid)
    engine = Engine(problem.model, "cpu", threads=1)
    [(_, post)] = invert_cases(engine, [problem.make_case()[0]], 3)
    assert post.samples.shape == ((3, 1, 9) if grid.mesh else (3, 3, 4))
    assert post.hydrographs.row_series.tolist() == [*np.repeat([0, 1, 2, 3], 3), -1, -1]
    series = [(1, OUTPUTS[0]), (5, OUTPUTS[0]), (6, OUTPUTS[0]), (0, OUTPUTS[1])]
    for values, (cell, output) in zip(post.hydrographs.values, series, strict=True):
        count = len(output.times)
        operator = problem.build_operator([cell] * count, [output.name] * count, output.times)
        np.testing.assert_allclose(values, decode_latents(problem, post) @ operator.T, atol=1e-4)


def test_hydrographs_between_cells_pass_through_the_predictions(engine, monkeypatch):
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.uniform(0, 200, (2, 5)), 2)
    time = rng.uniform(0, 60, 10)
    wells = Observations(x, y, np.zeros(10), sigma=50, output="head", time=time)
    post = engine.invert(wells, 3)
    assert post.hydrographs.row_series.tolist() == [0, 1, 2, 3, 4] * 2
    for row, series in enumerate(post.hydrographs.row_series):
        values = post.hydrographs.values[series]
        readings = [np.interp(time[row], OUTPUTS[0].times, sample) for sample in values]
        np.testing.assert_allclose(readings, post.predicted[:, row], atol=1e-4)

    monkeypatch.setattr(hydrographs, "_CHUNK_VALUES", 1)
    monkeypatch.setattr(hydrographs, "MAX_VALUES_PER_SAMPLE", 2 * len(OUTPUTS[0].times) + 1)
    limited = engine.invert(wells, 3)
    assert limited.hydrographs.row_series.tolist() == [0, 1, -1, -1, -1] * 2
    np.testing.assert_array_equal(limited.hydrographs.values, post.hydrographs.values[:2])
    assert "hydrograph_limit" in [warning.code for warning in limited.warnings]


def test_rows_without_times_have_no_hydrographs(engine):
    assert engine.invert(Observations(value=[0], sigma=50, name="outflow"), 1).hydrographs is None


def test_forward_takes_parameters_and_returns_every_time():
    problem = JointProblem(MESH_GRID, OUTPUTS[:1])
    engine = Engine(problem.model, "cpu", threads=1)
    fields, parameters = engine.sample_joint_prior(2, seed=3)
    np.testing.assert_array_equal(engine.sample_prior(2, seed=3), fields)
    theta = np.column_stack([fields[:, 0], *map(np.log, parameters.values())])
    expected = (theta @ problem.state_matrix.T).reshape(2, 4, 9)
    np.testing.assert_allclose(engine.forward(fields, parameters), expected, atol=1e-4)
    theta[:, 9:] = np.log([2, 50, 50])  # pumping has its geometric mean
    expected = (theta @ problem.state_matrix.T).reshape(2, 4, 9)
    np.testing.assert_allclose(engine.forward(fields, {"recharge": 2}), expected, atol=1e-4)
    with pytest.raises(InputError, match="unknown parameter 'rain'"):
        engine.forward(fields, {"rain": 2})


def test_the_command_passes_dates_a_bias_and_a_covariance(problem, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem.model.save("joint.ldps")
    rows = ["A,150,50,11/01/2020,1,head", "A,150,50,21/01/2020,2,head", "gauge,,,10/02/2020,3,"]
    (tmp_path / "wells.csv").write_text("\n".join(["name,x,y,date,value,output", *rows]))
    covariance = 20 * np.eye(3) + 5
    np.save("c.npy", covariance)
    command = "invert wells.csv -m joint.ldps --backend cpu --samples 2 --covariance c.npy"
    run_ldps(f"{command} --bias-sigma 4")
    run_ldps(f"{command} --bias-sigma 4 --first-sample 2")
    wells = Observations(
        *([150, 150, math.nan], [50, 50, math.nan], [1, 2, 3]),
        name=["A", "A", "gauge"],
        output=["head", "head", "gauge"],
        time=[10, 20, 40],
        bias_sigma=4,
        covariance=covariance,
    )
    post, expected = Posterior.load("post.nc"), engine.invert(wells, 4)
    np.testing.assert_array_equal(post.samples, expected.samples)
    np.testing.assert_array_equal(post.hydrographs.values[1], expected.hydrographs.values[1])
    residuals = wells.value - post.predicted
    total_covariance = covariance + 16 * np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    chi2 = (residuals * np.linalg.solve(total_covariance, residuals.T).T).mean(axis=1)
    np.testing.assert_allclose(post.member_chi2, chi2, rtol=1e-4)
    assert "bias_sigma" in capture_error(f"{command} --bias-sigma 5 --first-sample 4")
    assert "c.npy" in capture_error(f"{command} -o c.npy --overwrite")


@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        (MESH_GRID, "unstructured, 9 cells, 1 layer"),
        (
            replace(GRID, column_widths=(50, 50, 100, 200)),
            "4 columns of 50 to 200 m × 3 rows of 100",
        ),
    ],
)
def test_info_shows_the_grid_the_parameters_and_the_times(tmp_path, grid, expected):
    JointProblem(grid, clock=Clock("d", "2020-01-01")).model.save(tmp_path / "joint.ldps")
    text = " ".join(run_ldps(f"info {tmp_path / 'joint.ldps'}").output.split())
    assert expected in text
    assert "pumping (geometric mean 50, 2 values, one per period, sd of ln 0.4)" in text
    assert "gauge (no position, 5 times: 5 to 60," in text
    assert "in d from 2020-01-01" in text
