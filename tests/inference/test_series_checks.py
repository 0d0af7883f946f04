"""The checks of the data on a year of monthly heads at 13 wells, and of flows at a gauge."""

import re

import numpy as np
import pytest

from ldps_engine import Engine, InputError, Model, Observations
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Output, Parameter
from ldps_engine.results.ensemble import update_fit_warnings
from support.joint_problem import JointProblem, build_affine_graph
from support.posterior_checks import assert_exact_posterior

MONTHS = np.arange(1, 13) * 30.0
WELL_INDEX = np.repeat(np.arange(14), 12)  # the last is the gauge
IS_GAUGE = WELL_INDEX == 13
SIGMA = np.where(IS_GAUGE, 200, 0.1)
OUTLIER_ROW = 40


class SeriesProblem(JointProblem):
    """Heads vary by about 1 m. Flows are near 2,000 m³/d, and only they depend on recharge."""

    def __init__(self):
        times = tuple(MONTHS.tolist())
        outputs = (
            Output("head", natural_zero=False, spread=1.0, times=times, modes=3),
            Output("gauge", times=times, modes=1, is_spatial=False),
        )
        super().__init__(Grid(6, 5, 100, 100), outputs, (Parameter("recharge", 0.25),))
        matrix = np.zeros((91, 31))
        matrix[:90, :30] = np.random.default_rng(1).normal(size=(90, 30)) / 3
        matrix[90, 30] = 1
        offset = np.r_[np.zeros(90), 2]
        arrays = {k: v for k, v in self.model.arrays.items() if not k.startswith("check_")}
        arrays["time_basis_1"] = 1000 + 200 * np.sin(MONTHS[None] / 60)
        graphs = self.model.graphs | {"surrogate": build_affine_graph(matrix, offset, (31,), (91,))}
        self.model = Model(self.model.manifest, graphs, arrays)
        self.cells = 2 * np.arange(13)
        coefficients = matrix[:90].reshape(3, 30, 31)[:, self.cells]
        heads = np.einsum("rt,rwk->wtk", arrays["time_basis_0"], coefficients).reshape(-1, 31)
        self.operator = np.r_[heads, arrays["time_basis_1"].T * matrix[90]]
        self.offset = np.r_[np.zeros(len(heads)), 2 * arrays["time_basis_1"][0]]

    def draw_values(self, noise_covariance, seed):
        noise = np.random.default_rng(seed).normal(size=len(SIGMA))
        signal = self.offset + self.operator @ self.draw_theta(1, seed + 100)[0]
        return signal + np.linalg.cholesky(noise_covariance) @ noise

    def make_wells(self, value, **columns):
        x, y = (
            np.r_[np.take(centers, self.cells), np.nan][WELL_INDEX]
            for centers in self.model.manifest.grid.compute_cell_centers()
        )
        name = ["weir" if well == 13 else f"W{well}" for well in WELL_INDEX]
        output = np.where(IS_GAUGE, "gauge", "head").tolist()
        return Observations(
            x, y, value, name=name, output=output, time=np.tile(MONTHS, 14), **columns
        )

    def compute_posterior(self, operator, value, noise_covariance):
        offset = 2 * operator[:, -1]  # as in `self.offset`, for any subset of the rows
        return super().compute_posterior(operator, value - offset, noise_covariance)


PROBLEM = SeriesProblem()


@pytest.fixture(scope="module")
def engine():
    return Engine(PROBLEM.model, "cpu", threads=1)


@pytest.fixture(params=["independent", "bias", "covariance"])
def noise(request):
    """The covariance of the errors, and the columns of `Observations` that state it."""
    if request.param == "independent":
        return np.diag(SIGMA**2), {"sigma": SIGMA}
    bias_sigma = np.where(IS_GAUGE, 0, 20)
    shared = np.outer(bias_sigma, bias_sigma) * (WELL_INDEX[:, None] == WELL_INDEX)
    if request.param == "bias":
        return np.diag(SIGMA**2) + shared, {"sigma": SIGMA, "bias_sigma": bias_sigma}
    rows = np.arange(len(SIGMA))
    covariance = np.outer(SIGMA, SIGMA) * 0.7 ** abs(rows[:, None] - rows) + shared
    return covariance, {"covariance": covariance}


def test_valid_data_are_neither_rejected_nor_flagged(engine, noise):
    covariance, columns = noise
    chi2_values = []
    for seed in range(15):
        wells = PROBLEM.make_wells(PROBLEM.draw_values(covariance, seed), **columns)
        posterior = engine.invert(wells, 8)
        assert not posterior.warnings, seed
        chi2_values.append(posterior.chi2)
    assert np.mean(chi2_values) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("row", "name"), [(OUTLIER_ROW, "W3"), (160, "weir")])
def test_one_gross_outlier_in_a_series_is_marginalised(engine, noise, row, name):
    """It is 10 σ off, which is a twentieth of a head's marginal standard deviation with a bias."""
    covariance, columns = noise
    value = PROBLEM.draw_values(covariance, 0)
    valid_value = value[row]
    value[row] += 10 * SIGMA[row]
    posterior = engine.invert(PROBLEM.make_wells(value, **columns), 300)
    (warning,) = posterior.warnings
    assert (warning.code, warning.rows) == ("outlier", (row,))
    expected_value = re.search(
        rf"{name} reads \S+ at time 150 where .* gives (\S+)", warning.message
    )
    assert float(expected_value[1]) == pytest.approx(valid_value, abs=3.5 * SIGMA[row])
    assert_exact_posterior(PROBLEM, posterior, PROBLEM.operator, covariance)


def test_adjacent_outliers_in_one_series_are_all_excluded(engine, noise):
    covariance, columns = noise
    value = PROBLEM.draw_values(covariance, 1)
    value[[37, 38, 43]] += 3
    posterior = engine.invert(PROBLEM.make_wells(value, **columns), 2)
    assert np.flatnonzero(posterior.excluded).tolist() == [37, 38, 43]


def test_a_gauge_that_needs_an_implausible_parameter_is_rejected_by_name(engine, noise):
    """Recharge explains these flows at 7 standard deviations, which the total χ² would allow."""
    covariance, columns = noise
    value = PROBLEM.draw_values(covariance, 2)
    value += (7 * 0.25 - PROBLEM.draw_theta(1, 102)[0, -1]) * PROBLEM.operator[:, -1]
    with pytest.raises(InputError, match=r"they need recharge = \d.*worst wells: weir") as error:
        engine.invert(PROBLEM.make_wells(value, **columns), 2)
    assert "nan" not in str(error.value)


@pytest.mark.parametrize("wrong_count", [7, 12])
@pytest.mark.parametrize("factor", [35, 1000])
def test_a_gauge_in_the_wrong_units_is_rejected_and_not_excluded(engine, factor, wrong_count):
    value = PROBLEM.draw_values(np.diag(SIGMA**2), 2)
    value[-wrong_count:] *= factor
    wells = PROBLEM.make_wells(value, sigma=SIGMA)
    with pytest.raises(InputError, match=r"weir reads.*the units"):
        engine.invert(wells, 2)


def test_an_output_whose_rows_are_mostly_outliers_is_named(engine):
    """No recharge fits flows that alternate, so each wrong one is an outlier."""
    value = PROBLEM.draw_values(np.diag(SIGMA**2), 2)
    value[-8:] += 20_000 * (-1) ** np.arange(8)
    wells = PROBLEM.make_wells(value, sigma=SIGMA)
    with pytest.raises(InputError, match=r"8 of 12 readings of the output gauge: weir.*the units"):
        engine.invert(wells, 2)
    unchecked = engine.invert(wells, 2, check=False)
    assert not unchecked.excluded.any()
    assert unchecked.warnings[0].code == "prior_conflict"
    assert unchecked.warnings[0].rows == tuple(range(160, 168))


def test_an_excluded_well_is_named_with_its_datum_as_a_cause(engine):
    value = PROBLEM.draw_values(np.diag(SIGMA**2), 3) + 5 * (WELL_INDEX == 5)
    (warning,) = engine.invert(PROBLEM.make_wells(value, sigma=SIGMA), 2).warnings
    assert warning.code == "outlier"
    assert "most readings of a well (12 of 12 at W5): check its datum" in warning.message


@pytest.fixture(scope="module")
def inaccurate_engine():
    """The surrogate's error is about 300 times the σ of the tests that use it."""
    error = np.full(JointProblem().model.manifest.state_shape, 0.3)
    return Engine(JointProblem(arrays={"surrogate_error": error}).model, "cpu", threads=1)


@pytest.mark.parametrize(
    ("difference", "columns", "is_conflict"),
    [
        (0.02, {}, True),
        (0.02, {"bias_sigma": 1}, True),
        (0.005, {}, False),
        (0.02, {"time": [20, 20, 21]}, False),
        (0.02, {"bias_sigma": 1, "name": ["A", "B", "C"]}, False),
    ],
)
def test_repeated_readings_are_compared_by_their_measurement_error(
    inaccurate_engine, difference, columns, is_conflict
):
    columns = {"time": 20, "name": ["A", "B", "A"], "output": "head", "sigma": 0.001} | columns
    wells = Observations([50, 250, 50], [50] * 3, [-6, 5, -6 + difference], **columns)
    warnings = inaccurate_engine.invert(wells, 2).warnings
    expected = [("conflicting_readings", (0, 2))] if is_conflict else []
    assert [(warning.code, warning.rows) for warning in warnings] == expected
    assert not is_conflict or "A reads -5.98 at time 20 where row 0 gives -6" in warnings[0].message


def test_the_limit_of_a_parameter_grows_with_the_number_of_values():
    """One of 1,024 values exceeds 4.6 standard deviations in 1 of 230 valid data sets."""
    parameter = Parameter("pumping", 0.5, per="period", shape=(1024,), labels=tuple(range(1, 1025)))
    problem = JointProblem(outputs=(Output("flow", is_spatial=False),), parameters=(parameter,))
    surrogate = build_affine_graph(np.eye(1036)[-1:], 0, (1036,), (1,))  # ln of the last value
    arrays = {k: v for k, v in problem.model.arrays.items() if not k.startswith("check_")}
    model = Model(problem.model.manifest, problem.model.graphs | {"surrogate": surrogate}, arrays)
    engine = Engine(model, "cpu", threads=1)
    # 100 readings, so that the limit of χ² allows either value.
    assert not engine.invert(Observations(value=[5.2 * 0.5] * 100, sigma=0.01), 1).warnings
    with pytest.raises(InputError, match=r"they need pumping\[1023\] = 17.3, 5.7 standard"):
        engine.invert(Observations(value=[5.7 * 0.5] * 100, sigma=0.01), 1)


def test_too_many_rows_times_modes_are_rejected():
    output = Output("gauge", times=tuple(map(float, range(251))), modes=251, is_spatial=False)
    engine = Engine(JointProblem(outputs=(output,)).model, "cpu", threads=1)
    wells = Observations(value=np.zeros(100_000), sigma=1, time=1.0)
    with pytest.raises(InputError, match=r"100,400,000 values .* the limit is 100,000,000"):
        engine.invert(wells, 1)


def test_a_well_far_outside_its_bias_is_named(engine):
    value = PROBLEM.draw_values(np.diag(SIGMA**2), 3) + 100 * (WELL_INDEX == 5)
    wells = PROBLEM.make_wells(value, sigma=SIGMA, bias_sigma=np.where(IS_GAUGE, 0, 2))
    (conflict,) = [
        warning
        for warning in engine.invert(wells, 2, check=False).warnings
        if warning.code == "prior_conflict"
    ]
    assert WELL_INDEX[list(conflict.rows)].tolist() == [5] * 3
    observed, fitted = re.search(r"W5 reads (\S+) .*? gives ([^;]+);", conflict.message).groups()
    assert float(observed) - float(fitted) == pytest.approx(100, abs=3)


def test_a_stored_result_is_judged_with_its_correlation():
    """One bias of 3 standard deviations gives every reading a marginal χ² of 9."""
    problem = JointProblem(outputs=(Output("head"),), parameters=())
    x, y = np.full((2, 200), 150)
    value = 30 + 0.1 * np.random.default_rng(0).normal(size=200)
    wells = Observations(x, y, value, sigma=0.1, bias_sigma=10)
    posterior = Engine(problem.model, "cpu", threads=1).invert(wells, 4)
    assert not update_fit_warnings(posterior).warnings
    posterior.predicted[:, ::2] += 1
    assert [warning.code for warning in update_fit_warnings(posterior).warnings] == ["poor_fit"]
