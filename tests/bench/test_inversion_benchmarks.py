"""The tables of `bench.inversions`, from mock methods whose times and errors are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from small_cases import make_small_config

from bench.common.cases import draw_case
from bench.common.engine_process import InversionResult
from bench.common.settings import BASE_SETTING
from bench.inversions import facies, gaussian, measurement, rows, warm_start
from bench.inversions.measurement import measure_methods
from ldps_export.priors import BinaryPrior, MixedPrior


@pytest.fixture(autouse=True)
def skip_idle_time(monkeypatch):
    monkeypatch.setattr(measurement, "IDLE_SECONDS", 0)


def make_cases(prior=None, count=3, setting=BASE_SETTING):
    config = make_small_config(prior, 20, 18)
    return [draw_case(config, "validation", index, setting) for index in range(count)]


def make_mock_method(seconds, error, std=0.001):
    """Returns a method whose ensemble mean has the relative error `error`."""

    def draw_samples(case):
        offsets = std * np.linspace(-1, 1, 20)[:, None, None]
        samples = (1 + error) * case.truth + offsets
        return InversionResult(samples, seconds * (1 + case.index), {})

    return draw_samples


def list_target_outcomes(row):
    return {name: cell.meets_target for name, cell in row.items() if getattr(cell, "target", None)}


def test_methods_are_interleaved_and_report_the_median_time():
    calls, durations = [], iter([9, 1, 2, 1, 3, 1])

    def make_method(name):
        def run_method(case):
            calls.append(name)
            return InversionResult(case.truth[None], next(durations), {"gradients": 4})

        return run_method

    scores = measure_methods({name: make_method(name) for name in "ab"}, make_cases(count=1), 3)
    assert calls == list("ababab")
    [first] = scores["a"]
    assert (first.seconds, first.gradient_count, first.error, first.coverage) == (3, 4, 0, None)


def test_gaussian_rows_compare_each_method_with_the_default():
    methods = {
        gaussian.DEFAULT_SAMPLER: make_mock_method(1, 0.1),
        "slow": make_mock_method(12, 0.2),
        "fast": make_mock_method(1.5, 0.1),
    }
    scores = measure_methods(methods, make_cases())
    _, slow, fast = gaussian.make_rows(scores, {"slow": 10, "fast": 2})
    assert slow["Time ÷ default's"].value == pytest.approx(12)
    assert slow["Error ÷ default's"].value == pytest.approx(2)
    assert [row["Time ÷ default's"].meets_target for row in (slow, fast)] == [True, False]


@pytest.mark.parametrize(("seconds", "error", "expected"), [(1, 0.001, True), (2, 0.5, False)])
def test_facies_targets_detect_a_slow_and_biased_sampler(seconds, error, expected):
    methods = {"new": make_mock_method(seconds, error), "old": make_mock_method(5, 0.001)}
    scores = measure_methods(methods, make_cases(BinaryPrior())).values()
    row = facies.make_time_columns(*scores, "old") | facies.make_accuracy_rows(*scores, "old")[0]
    names = "Speed-up", "Error ÷ old's", "Median χ²/N", "Facies gap"
    assert list_target_outcomes(row) == dict.fromkeys(names, expected)


def test_mixed_cases_are_grouped_by_their_truths_family():
    cases = make_cases(MixedPrior(), 6)
    groups = facies.group_by_family(cases)
    assert {name: len(indices) for name, indices in groups.items()} == {
        "all": 6,
        "gaussian": 2,
        "multiscale": 2,
        "binary": 2,
    }
    assert groups["binary"] == [case.index for case in cases if len(np.unique(case.truth)) <= 2]


def test_warm_start_begins_from_the_posterior_without_the_added_wells():
    [case], calls = make_cases(count=1, setting=warm_start.SETTING), []

    def invert_mock(wells, samples, seed, sampler, start=None):
        calls.append((len(wells), seed, start and start.well_count))
        return SimpleNamespace(
            samples=case.truth[None], seconds=1, settings={}, well_count=len(wells)
        )

    measure_methods(warm_start.make_methods(SimpleNamespace(invert=invert_mock), 1), [case])
    other_seed = warm_start.SEED_OFFSET
    assert calls == [(128, 0, None), (136, 0, None), (136, 0, 128), (136, other_seed, 128)]


def test_warm_start_targets_detect_a_slow_and_collapsed_ensemble():
    methods = {
        warm_start.COLD: make_mock_method(3, 0.1, std=0.2),
        "calibrated": make_mock_method(1, 0.1, std=0.2),
        "collapsed": make_mock_method(2, 0.1, std=0.02),
    }
    table_rows = warm_start.make_rows(measure_methods(methods, make_cases()))
    outcomes = [list(list_target_outcomes(row).values()) for row in table_rows]
    assert outcomes == [[], [True] * 3, [False] * 3]


def test_scattered_wells_read_the_true_heads_with_the_stated_noise():
    [case] = make_cases(count=1)
    grid = case.config.grid
    at_centres = rows.interpolate_heads(grid, case.head, case.wells.x, case.wells.y)
    np.testing.assert_allclose(at_centres, case.head.ravel()[case.cells])
    wells = rows.draw_scattered_wells(case, 10_000)
    assert rows.compute_chi2(grid, wells, case.truth) == pytest.approx(1, abs=0.05)
    assert rows.compute_chi2(grid, wells, case.truth + 0.1) > 50
