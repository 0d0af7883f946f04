"""The surrogate's error in the likelihood, against closed forms with dense covariances."""

import dataclasses

import numpy as np
import pytest
from scipy.stats import truncnorm

from ldps_engine import Engine, ModelError, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Output
from support.joint_problem import JointProblem, build_affine_graph
from support.posterior_checks import assert_exact_posterior, get_theta

TIMES = 0, 10, 30, 60
TIME_MODES = np.array([[0.9, 0.8, 0.7, 0.6], [-0.4, 0.1, 0.5, 0.7]])
TERMS = np.array([[1.0, 0.3], [3.0, 0.6]])  # lengths in cells, and weights
STEADY_OUTPUTS = (Output("head", layers=2, natural_zero=False, spread=1.0),)


def add_arrays(problem, error, scales, **arrays):
    """Return `problem`'s model with the map `error`, and a constant scale for each output."""
    manifest = problem.model.manifest
    weights = np.zeros((len(scales), 8))
    weights[:, 0] = np.log(scales)
    default_arrays = {
        "surrogate_error": np.broadcast_to(error, manifest.state_shape),
        "error_scale_weights": weights,
        "error_scale_limits": np.tile([0.01, 100], (len(scales), 1)),
        "error_scale_reference": np.float32(problem.prior_mean).reshape(
            manifest.parameter_layout.shape
        ),
        "error_correlation_0": TERMS,
    }
    return dataclasses.replace(problem.model, arrays=problem.model.arrays | default_arrays | arrays)


def compute_correlation(points):
    """Return the correlation of `TERMS` between `points` (n, dimensions); 1 if they are equal."""
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    return np.where(
        distance, np.exp(-((distance[..., None] / TERMS[:, 0]) ** 2) / 2) @ TERMS[:, 1], 1
    )


def read_cells(problem, cells, errors, **columns):
    """Return readings of flat `cells` of a steady `problem` with `errors`, and their operator."""
    grid, operator = problem.model.manifest.grid, problem.state_matrix[cells]
    layer, cell = np.divmod(cells, grid.nx * grid.ny)
    x, y = (center.take(cell) for center in grid.compute_cell_centers())
    value = operator @ problem.draw_theta(1)[0] + errors
    return Observations(x, y, value, layer=layer, **columns), operator


@pytest.fixture(scope="module")
def steady_problem():
    return JointProblem(Grid(4, 3, 100, 50, layers=2), STEADY_OUTPUTS, ())


@pytest.mark.parametrize("has_covariance", [False, True])
def test_errors_are_correlated_in_space_and_time_beside_biases(has_covariance):
    error = np.r_[np.repeat([0.3, 0.4, 0.6, 0.5], 12), np.zeros(6)]
    problem = JointProblem()
    model = add_arrays(problem, error, [2, 1, 1], error_modes_0=TIME_MODES)
    template, operator = problem.make_case()
    loadings = np.array([np.interp(template.time[:9], TIMES, mode) for mode in TIME_MODES])
    cells = np.repeat([1, 5, 6], 3)
    correlation = loadings.T @ loadings * compute_correlation(np.transpose(np.divmod(cells, 4)))
    np.fill_diagonal(correlation, 1)
    row_error = 2 * np.interp(template.time[:9], TIMES, error[:48:12])
    rows = np.arange(len(template))
    measurement = 0.04 * (0.5 if has_covariance else 0) ** abs(rows[:, None] - rows)
    covariance = measurement + 0.25 * np.equal.outer(template.name, template.name)
    covariance[:9, :9] += np.outer(row_error, row_error) * correlation
    columns = {"covariance": measurement} if has_covariance else {}
    posterior = Engine(model, threads=1).invert(
        problem.make_case(bias_sigma=0.5, **columns)[0], 400
    )
    assert posterior.settings["error_scale_0"] == pytest.approx(2)
    assert_exact_posterior(problem, posterior, operator, covariance, tolerance=2e-3)


def test_noiseless_layers_are_correlated_without_an_outlier(steady_problem):
    cells = np.r_[0:24:2, 1, 3, 13]
    points = np.transpose(np.unravel_index(cells, (2, 3, 4))) * [1.5, 1, 1]
    covariance = 0.1**2 * compute_correlation(points)
    errors = np.random.default_rng(0).multivariate_normal(np.zeros(len(cells)), covariance)
    errors[4] += 100
    wells, operator = read_cells(steady_problem, cells, errors, sigma=0)
    model = add_arrays(steady_problem, 0.2, [0.5], error_layer_distance=np.array([1.5]))
    posterior = Engine(model, threads=1).invert(wells, 400)
    assert np.flatnonzero(posterior.excluded).tolist() == [4]
    assert_exact_posterior(steady_problem, posterior, operator, covariance, tolerance=5e-3)


def test_repeated_readings_do_not_average_the_error_out(steady_problem):
    """The 5,000 readings of each cell are worth one with the surrogate's error alone."""
    cells, repeat_count = np.arange(0, 12), 5000
    covariance = 0.05**2 * compute_correlation(np.transpose(np.divmod(cells, 4)))
    noise = 0.1 * np.random.default_rng(0).normal(size=len(cells) * repeat_count)
    wells, _ = read_cells(steady_problem, cells.repeat(repeat_count), noise, sigma=0.1)
    posterior = Engine(add_arrays(steady_problem, 0.05, [1]), threads=1).invert(wells, 60)
    predicted = posterior.predicted[:, ::repeat_count]
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (predicted - predicted.mean(0)).T)
    assert whitened.std() == pytest.approx(1, abs=0.1)


def test_more_positions_than_knots_give_the_dense_models_intervals():
    """The heads are two trends, and are read with little noise in each of 900 cells."""
    problem = JointProblem(Grid(30, 30, 1, 1), (Output("head", natural_zero=False, spread=1),), ())
    points = np.transpose(np.divmod(np.arange(900), 30))
    trends = np.column_stack([np.ones(900), np.cos(points[:, 0] / 4)])
    problem.state_matrix = np.pad(trends, ((0, 0), (0, 898)))
    surrogate = build_affine_graph(problem.state_matrix, 0, (1, 30, 30), (1, 30, 30))
    problem.model = dataclasses.replace(
        problem.model,
        graphs=problem.model.graphs | {"surrogate": surrogate},
        arrays={name: a for name, a in problem.model.arrays.items() if "check_" not in name},
    )
    wells, _ = read_cells(problem, np.arange(900), 0, sigma=0.01)
    posterior = Engine(add_arrays(problem, 0.1, [1]), threads=1).invert(wells, 400)
    covariance = 0.1**2 * compute_correlation(points) + 0.01**2 * np.eye(900)
    expected_std = np.linalg.inv(trends.T @ np.linalg.solve(covariance, trends)).diagonal() ** 0.5
    np.testing.assert_allclose(get_theta(posterior)[:, :2].std(0), expected_std, 0.15)


def test_the_scale_follows_the_field_within_its_limits(steady_problem):
    """The scale is exp(mean of θ − its reference), and precise log_k rows fix θ."""
    weights = np.eye(8)[[1]]
    limits = np.array([[0.5, 4]])
    model = add_arrays(
        steady_problem, 0.1, [1], error_scale_weights=weights, error_scale_limits=limits
    )
    engine, grid = Engine(model, threads=1), model.manifest.grid
    x, y = (np.resize(center, 25) for center in grid.compute_cell_centers())
    for shift, expected_scale in (0.7, np.exp(0.7)), (-1.2, 0.5):
        theta = steady_problem.prior_mean + shift
        wells = Observations(
            x,
            y,
            np.r_[theta, steady_problem.state_matrix[0] @ theta],
            sigma=[0.01] * 24 + [0],
            kind=["log_k"] * 24 + ["head"],
            layer=[0] * 12 + [1] * 12 + [0],
        )
        assert engine.invert(wells, 1).sigma[-1] == pytest.approx(0.1 * expected_scale, rel=0.01)


def test_a_negligible_error_changes_no_sample(steady_problem):
    wells, _ = read_cells(steady_problem, np.arange(6), 0, sigma=1)
    model = add_arrays(steady_problem, 0.1, [2])
    arrays = {name: array for name, array in model.arrays.items() if not name.startswith("error_")}
    expected = Engine(dataclasses.replace(model, arrays=arrays), threads=1).invert(wells, 3)
    posterior = Engine(model, threads=1).invert(wells, 3)
    np.testing.assert_array_equal(posterior.samples, expected.samples)
    assert posterior.settings["gradients"] == expected.settings["gradients"]


def test_a_wet_margin_truncates_the_posterior(steady_problem):
    """The margin is head 7 + 2 θ₃ − a threshold, which rejects the lower 60% of the posterior."""
    wells, operator = read_cells(steady_problem, np.arange(4), 0, sigma=0.3)
    mean, covariance = steady_problem.compute_posterior(operator, wells.value, 0.09 * np.eye(4))
    direction = steady_problem.state_matrix[7] + 2 * np.eye(24)[3]
    center, std = direction @ mean, (direction @ covariance @ direction) ** 0.5
    arrays = {
        "wet_margin_indices": np.array([[7, 24 + 3], [0, 0]]),
        "wet_margin_weights": np.array([[1.0, 2], [0, 0]]),
        "wet_margin_offsets": np.array([-center - 0.25 * std, 1]),
    }
    model = dataclasses.replace(steady_problem.model, arrays=steady_problem.model.arrays | arrays)
    theta = get_theta(Engine(model, threads=1).invert(wells, 400))
    scores = (theta @ direction - center) / std
    assert scores.min() > 0.2499
    assert scores.mean() == pytest.approx(truncnorm(0.25, np.inf).mean(), abs=0.1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"error_scale_weights": np.zeros((1, 7))}, r"error_scale_weights has shape \(1, 7\)"),
        ({"error_scale_limits": np.zeros((1, 2))}, "error_scale_limits holds a value"),
        ({"error_correlation_0": np.array([[0, 0.5]])}, "a length .* is 0"),
        ({"error_correlation_0": np.array([[1, 0.6], [2, 0.6]])}, "sum to more than 1"),
        ({"error_layer_distance": np.array([-1.0])}, "error_layer_distance holds a value"),
        ({"wet_margin_offsets": np.zeros(1)}, "incomplete: add wet_margin_indices"),
        (
            {
                "wet_margin_offsets": np.zeros(1),
                "wet_margin_weights": np.ones((1, 1)),
                "wet_margin_indices": np.array([[48]]),
            },
            "wet_margin_indices holds a value",
        ),
    ],
)
def test_invalid_arrays_are_rejected(steady_problem, arrays, message):
    with pytest.raises(ModelError, match=message):
        Engine(add_arrays(steady_problem, 0.1, [1], **arrays), threads=1)
