"""Data worth against the closed form of a linear Gaussian problem."""

import csv
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ldps_engine import Engine, InputError
from ldps_engine.data_worth import Target, rank_wells
from ldps_engine.data_worth.confirmation import Confirmation, order_confirmed
from ldps_engine.observations.positions import read_positions
from support.command_line import capture_error, run_ldps
from support.flow_models import PumpedAquifer
from support.joint_problem import JointProblem
from support.linear_site import write_site
from support.site_posteriors import GRIDS

TIMES = [0, 17.5, 60]  # at which the existing wells are read
SIGMA, MANY_SAMPLES = 0.3, 20_000
NAN = np.nan


def compute_exact_reduction(problem, forecast, wells):
    """Return the fraction of the variance of `forecast` that `wells` [(matrix, Σ)] remove."""
    observations, operator = problem.make_case(sigma=1.0)
    _, covariance = problem.compute_posterior(operator, observations.value, np.eye(len(operator)))
    precision = np.linalg.inv(covariance)
    precision += sum(matrix.T @ np.linalg.solve(noise, matrix) for matrix, noise in wells)
    after, before = (
        np.trace(forecast @ c @ forecast.T) for c in (np.linalg.inv(precision), covariance)
    )
    return 1 - after / before


def build_cell_well(problem, cell, bias=0.0):
    """Return (matrix, Σ) of a well in `cell`, which counts from the north-west as in MODFLOW."""
    index = (2 - (cell - 1) // 4) * 4 + (cell - 1) % 4
    return problem.build_operator([index] * 3, ["head"] * 3, TIMES), SIGMA**2 * np.eye(3) + bias**2


def build_forecasts(problem):
    return {
        "outflow": problem.build_operator([0], ["outflow"], [NAN]),
        "gauge": problem.build_operator([0], ["gauge"], [60]),
        "B": problem.build_operator([5], ["head"], [60]),
        "recharge": np.eye(13)[12:],
        "log_k": np.eye(13)[:12],
        Target("head", 20, 250, 150): problem.build_operator([6], ["head"], [20]),
        Target("head", 10): problem.build_operator(range(12), ["head"] * 12, [10] * 12),
    }


@pytest.mark.parametrize("index", range(7))
def test_every_cell_matches_the_closed_form(problem, engine, post, index):
    target, matrix = list(build_forecasts(problem).items())[index]
    worth = rank_wells(engine, post, target, sigma=SIGMA, bias_sigma=0.5, samples=4096, confirm=0)
    wells = [build_cell_well(problem, cell, 0.5) for cell in worth.columns["cell"]]
    expected = [compute_exact_reduction(problem, matrix, [well]) for well in wells]
    assert sorted(worth.columns["cell"]) == list(range(1, 13))
    assert (np.abs(worth.reduction - expected) < 3.5 * worth.columns["screening_error"]).all()
    assert_allclose(worth.reduction, expected, atol=0.04)
    assert (np.diff(worth.reduction) <= 0).all()


def test_the_best_set_matches_an_exhaustive_search_and_its_inversions(problem, engine, post):
    matrix = build_forecasts(problem)["outflow"]
    worth = rank_wells(
        engine, post, "outflow", sigma=SIGMA, select=3, samples=MANY_SAMPLES, truths=48
    )

    def compute_set_reduction(cells):
        return compute_exact_reduction(
            problem, matrix, [build_cell_well(problem, c) for c in cells]
        )

    cells = worth.columns["cell"][list(worth.selected)]
    expected = [compute_set_reduction(cells[:count]) for count in (1, 2, 3)]
    assert_allclose(worth.set_reductions, expected, atol=0.015)
    assert expected[-1] > max(map(compute_set_reduction, combinations(range(1, 13), 3))) - 0.005
    assert worth.set_confirmed[0] == pytest.approx(expected[-1], abs=0.03)
    best = [compute_set_reduction([cell]) for cell in worth.columns["cell"][:3]]
    assert_allclose(worth.columns["confirmed_reduction"][:3], best, atol=0.05)
    assert np.isnan(worth.columns["confirmed_reduction"][3:]).all() and not worth.warnings


def test_a_small_ensemble_does_not_inflate_the_worth(problem, engine, post):
    matrix, cells = build_forecasts(problem)["outflow"], range(1, 13)
    wells = [build_cell_well(problem, cell) for cell in cells]
    expected = compute_exact_reduction(problem, matrix, wells[:4])
    table = read_positions(pd.DataFrame({"cell": cells[:4]}))
    options = {"sigma": SIGMA, "select": 4, "samples": 32, "confirm": 0}
    estimates = [
        rank_wells(engine, post, "outflow", table, seed=seed, **options).set_reductions[-1]
        for seed in range(60)
    ]
    assert np.mean(estimates) == pytest.approx(expected, abs=0.03)


def test_rows_of_one_name_are_one_candidate_with_their_own_noise(problem, engine, post):
    columns = ["name", "x", "y", "kind", "time", "sigma"]
    rows = [
        ("deep", 50, 50, "head", 10, 0.1),
        ("core", 350, 250, "log_k", NAN, 0.2),
        ("deep", 50, 50, "log_k", NAN, NAN),
    ]
    table = read_positions(pd.DataFrame(rows, columns=columns))
    worth = rank_wells(engine, post, "log_k", table, samples=MANY_SAMPLES, confirm=0)
    wells = {
        "deep": (problem.build_operator([0, 0], ["head", "log_k"], [10, NAN]), np.diag([0.01, 1])),
        "core": (np.eye(13)[[11]], [[0.04]]),
    }
    matrix = build_forecasts(problem)["log_k"]
    expected = [compute_exact_reduction(problem, matrix, [wells[n]]) for n in worth.columns["name"]]
    assert_allclose(worth.reduction, expected, atol=0.01)


def test_a_saved_ranking_is_a_table_of_candidates_with_the_default_noise(engine, post, tmp_path):
    worth = rank_wells(engine, post, "B", samples=32, confirm=0)
    assert worth.summary().startswith("Forecast: head at B, time 60")
    assert "A candidate reads head at 3 times from time 0" in worth.summary()
    worth.save(tmp_path / "worth.csv")
    candidates = read_positions(tmp_path / "worth.csv")
    repeated = rank_wells(engine, post, "B", candidates, samples=32, confirm=0)
    assert_allclose(repeated.reduction, worth.reduction, atol=1e-6)


def test_only_a_significant_difference_changes_the_linear_order():
    noise = np.random.default_rng(0).normal(0, 0.1, (3, 16))
    noise -= noise.mean(axis=1, keepdims=True)
    confirmations = dict(
        zip([7, 3, 5], map(Confirmation, noise + np.c_[[0.3, 0.31, 0.6]]), strict=True)
    )
    assert order_confirmed(confirmations) == [5, 7, 3]


@pytest.mark.parametrize(
    ("forecast", "options", "message"),
    [
        ("flux", {}, "unknown forecast 'flux'; expected one of head, gauge, outflow, log_k, rech"),
        (Target("outflow", 3), {}, "time does not apply to outflow"),
        (Target("gauge", cell=3), {}, "cell does not apply to gauge"),
        (Target("gauge", 99), {}, "99"),
        (Target("head", x=50), {}, "x and y together"),
        (Target("f", function=lambda k, _: np.ones(len(k))), {}, "is the same in every sample"),
        (Target("f", function=lambda k, _: [1.0]), {}, r"returned the shape \(1,\)"),
        ("gauge", {"measure": "gauge"}, "expected one of head, log_k"),
        ("gauge", {"measure": "log_k", "reading_times": [5]}, "has no time axis"),
        ("gauge", {"reading_times": [61]}, "the time 61 is outside those of 'head', 0 to 60"),
        ("gauge", {"select": 13}, "select"),
        ("gauge", {"sigma": -1}, "sigma must be finite and not negative"),
        ("gauge", {"samples": 8}, "samples"),
    ],
)
def test_invalid_arguments_are_rejected(engine, post, forecast, options, message):
    with pytest.raises(InputError, match=message):
        rank_wells(engine, post, forecast, **{"samples": 32} | options)


@pytest.mark.parametrize("grid_name", ["rotated", "disu", "no_coordinates"])
def test_active_cells_of_any_grid_are_ranked_and_drawn(grid_name, tmp_path):
    grid = GRIDS[grid_name]
    mask = np.arange(np.prod(grid.shape)).reshape(grid.shape) != 3
    problem = JointProblem(grid, arrays={"mask": mask})
    engine, first_cell = Engine(problem.model, threads=1), grid.nx * (grid.ny - 1) + 1
    wells = read_positions(pd.DataFrame({"cell": [first_cell], "kind": "log_k", "sigma": 1}))
    wells = wells.replace(layer=np.array([0 if grid.layers > 1 else -1]), conventions=None)
    target = Target("log_k", cell=first_cell + 1, layer=grid.layers - 1)
    options = {"measure": "log_k", "sigma": 0.01, "samples": 64, "confirm": 1, "truths": 4}
    worth = rank_wells(engine, engine.invert(wells, 2), target, select=2, **options)
    assert len(worth.reduction) == mask.sum() and worth.reduction[0] > 0.99
    assert (worth.columns["cell"][0], worth.columns["layer"][0]) == (target.cell, target.layer)
    titles = [axes.get_title() for axes in worth.plot(tmp_path / "worth.svg").axes]
    assert sum("Each candidate" in title for title in titles) == 2 * grid.has_coordinates


def test_the_command_takes_a_table_and_a_forecast_from_the_simulator(
    problem, post, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    problem.model.save("model.ldps")
    post.save("post.nc")
    write_site(tmp_path, problem.state_matrix)
    Path("wells.csv").write_text("Well;Easting (m);Northing (m)\n=A1;50,5;50\nB;250;150\n")
    command = (
        "data-worth post.nc -m model.ldps --forecast head --forecast-cell 7 --forecast-time 20"
    )
    command += " --candidates wells.csv --samples 32 --confirm 1 --truths 4"
    tables = []
    for options in "--plot worth.svg", "--site site.toml --workers 1":
        assert "by inversion" in run_ldps(f"{command} {options}").stdout
        tables.append(list(csv.DictReader(Path("worth.csv").read_text().splitlines())))
    assert [(row["name"], row["x"]) for row in tables[0]] == [("B", "250.0"), ("'=A1", "50.5")]
    reductions = [[float(row["variance_reduction"]) for row in table] for table in tables]
    assert_array_equal(*np.round(reductions, 3))
    assert "would overwrite" in capture_error(f"{command} -o wells.csv --overwrite")
    assert "--scenario needs --site" in capture_error(f"{command} --scenario dry")
    JointProblem().model.save("model.ldps")
    assert "the posterior is a result of another model" in capture_error(command)


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_a_native_model_matches_importance_sampling(is_gaussian):
    aquifer, sigma = PumpedAquifer(5.0, is_gaussian=is_gaussian), 0.05
    factor = np.linalg.cholesky(np.kron(*[aquifer.prior.correlation] * 2) + 1e-9 * np.eye(16))
    fields = aquifer.prior.std * np.random.default_rng(0).normal(size=(4000, 16)) @ factor.T
    heads = aquifer.solve(fields).states
    value = np.median(heads[:, 5])
    covariance = np.cov(heads.T, aweights=np.exp(-0.5 * ((heads[:, 5] - value) / sigma) ** 2))
    reductions = covariance[15] ** 2 / (covariance.diagonal() + sigma**2) / covariance[15, 15]
    engine = Engine(aquifer.model, threads=1)
    post = engine.invert(aquifer.make_wells(np.array([5]), [value], sigma), 2)
    worth = rank_wells(engine, post, Target("head", cell=4), samples=512, confirm=1)
    expected = reductions.reshape(4, 4)[::-1].ravel()[worth.columns["cell"] - 1]
    assert_allclose(worth.reduction, expected, atol=0.1)
    assert worth.columns["confirmed_reduction"][0] == pytest.approx(expected[0], abs=0.1)
    assert expected[0] > 0.3 and expected[-1] < 1e-6
