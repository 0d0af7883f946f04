"""Outliers, the test of the samples' χ² and redraws, against closed-form posteriors."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chi2

from ldps_engine import Engine, InputError, Observations, SamplingError
from ldps_engine.pack import pack
from support.gaussian_priors import GaussianPrior

PRIOR = GaussianPrior(12, 0.4, exponent=2)
SIGMA = 0.05


def pack_prior(prior):
    return pack(prior.build_denoiser(), None, prior.build_surrogate())


@pytest.fixture(scope="module")
def engine():
    return Engine(pack_prior(PRIOR), threads=1)


def get_warning_codes(posterior):
    return [warning.code for warning in posterior.warnings]


def add_offsets(wells, offsets, **noise):
    """Return `wells` with `offsets` (row index to a multiple of SIGMA) added to the values."""
    value = wells.value.copy()
    value[list(offsets)] += SIGMA * np.array(list(offsets.values()))
    return Observations(wells.x, wells.y, value, **(noise or {"sigma": SIGMA}))


def get_cells(wells):
    return (wells.y * PRIOR.side).astype(int), (wells.x * PRIOR.side).astype(int)


def make_physics(wells, is_failure=lambda field: False):
    """The identity surrogate, with NaN predictions for the fields that `is_failure` selects."""
    cells = get_cells(wells)

    def compute_vjp(cotangent):
        gradient = np.zeros((PRIOR.side, PRIOR.side))
        np.add.at(gradient, cells, cotangent)
        return gradient

    return lambda field: (field[cells] * (np.nan if is_failure(field) else 1), compute_vjp)


@pytest.mark.parametrize(
    "offsets",
    [{7: 10}, {7: -1e6}, {3: 12, 40: -15, 41: 12}, {3: 12, 40: -1e5}],
    ids=["10 sigma", "no-data marker", "several", "masked by an extreme one"],
)
def test_outliers_are_named_and_do_not_move_the_posterior(engine, offsets):
    wells = add_offsets(PRIOR.build_case(100, SIGMA)[0], offsets)
    posterior = engine.invert(wells, 100, steps=12)
    [warning] = posterior.warnings
    assert (warning.code, warning.rows) == ("outlier", tuple(offsets))
    assert all(f"row {row} reads" in warning.message for row in offsets)

    inliers = np.setdiff1d(np.arange(100), list(offsets))
    cells = np.ravel_multi_index(get_cells(wells), (12, 12))[inliers]
    covariance = np.kron(PRIOR.correlation, PRIOR.correlation)
    innovation_covariance = covariance[np.ix_(cells, cells)] + SIGMA**2 * np.eye(len(cells))
    gain = np.linalg.solve(innovation_covariance, covariance[cells])
    std = np.sqrt(1 - np.sum(gain * covariance[cells], axis=0))
    assert np.abs((posterior.mean.ravel() - wells.value[inliers] @ gain) / std).max() < 0.5
    assert posterior.chi2 < 1.5


def test_an_outlier_does_not_inflate_relative_noise(engine):
    wells = add_offsets(PRIOR.build_case(100, SIGMA)[0], {7: -2e5}, noise=0.1)
    posterior = engine.invert(wells, 1)
    assert posterior.warnings[0].rows == (7,)
    assert posterior.sigma == pytest.approx(0.1 * np.sqrt(np.mean(np.delete(wells.value, 7) ** 2)))


def test_two_wells_that_contradict_only_each_other_are_both_named(engine):
    x, y = np.random.default_rng(0).uniform(0, 0.2, (2, 30))
    wells = Observations([*x, 0.9, 0.9], [*y, 0.9, 0.9], [0] * 30 + [0.5, -0.5], sigma=SIGMA)
    assert engine.invert(wells, 1).warnings[0].rows == (30, 31)


def test_an_isolated_well_is_not_an_outlier(engine):
    x, y = np.random.default_rng(0).uniform(0, 0.2, (2, 30))
    posterior = engine.invert(Observations([*x, 0.9], [*y, 0.9], [0] * 30 + [2], sigma=SIGMA), 4)
    assert not posterior.warnings and abs(posterior.residuals[30]) < 2 * SIGMA


def test_valid_data_have_no_warnings_and_the_check_changes_no_sample(engine):
    for seed in range(20):
        wells = PRIOR.build_case(5 + 6 * seed, SIGMA, seed)[0]
        posterior, unchecked = (engine.invert(wells, 1, check=check) for check in (True, False))
        assert not posterior.warnings
        np.testing.assert_array_equal(posterior.samples, unchecked.samples)


@pytest.mark.parametrize("sampler", ["rto", "ldps"])
def test_systematic_errors_are_rejected_and_not_excluded(engine, sampler):
    wells = PRIOR.build_case(64, SIGMA)[0]
    scaled_wells = Observations(wells.x, wells.y, 30 * wells.value, sigma=SIGMA)
    for corrupted_wells in scaled_wells, add_offsets(wells, dict.fromkeys(range(16), 20)):
        with pytest.raises(InputError, match=r"cannot explain.*worst wells"):
            engine.invert(corrupted_wells, 1, sampler=sampler)


def test_without_the_check_an_outlier_is_named_and_fitted(engine):
    wells = add_offsets(PRIOR.build_case(100, SIGMA)[0], {7: 30})
    posterior, checked = (engine.invert(wells, 4, check=check) for check in (False, True))
    assert get_warning_codes(posterior) == ["suspected_outlier", "prior_conflict", "poor_fit"]
    assert all(warning.rows[0] == 7 for warning in posterior.warnings)
    assert posterior.residuals[7] < checked.residuals[7] - SIGMA


def test_a_poor_fit_is_an_error_by_default_and_otherwise_a_warning(engine):
    # The stored Gaussian fit explains these data, but the denoiser's prior is much smoother.
    rough_prior = GaussianPrior(12, 0.1)
    model = replace(pack_prior(rough_prior), graphs=engine.model.graphs)
    arrays = {name: array for name, array in model.arrays.items() if "check" not in name}
    mismatched_engine = Engine(replace(model, arrays=arrays), threads=1)
    wells = rough_prior.build_case(100, 0.2)[0]
    with pytest.raises(InputError, match=r"samples do not fit.*worst wells: row \d+") as error:
        mismatched_engine.invert(wells, 1)
    limit = float(re.search(r"limit of ([\d.]+)", str(error.value))[1])
    assert limit == pytest.approx(1.15 * chi2.isf(3.17e-5, 100) / 100, rel=0.01)
    for options in {"steps": 100}, {"check": False}, {"sampler": "ldps", "steps": 50}:
        posterior = mismatched_engine.invert(wells, 2, **options)
        assert get_warning_codes(posterior) == ["poor_fit"] and posterior.chi2 > limit


def test_a_failed_sample_is_redrawn_and_the_others_are_unchanged(engine):
    wells = Observations([0.1, 0.2], [0.1, 0.2], [0.0, 0.1], sigma=SIGMA)

    def invert(sample_count, lower_bound, first_sample=0):
        physics = make_physics(wells, lambda field: field[-1, -1] < lower_bound)
        return engine.invert(
            wells, sample_count, steps=10, first_sample=first_sample, physics=physics
        )

    baseline, posterior = invert(12, -np.inf), invert(12, -1.2)
    [failed_indices] = np.nonzero((baseline.samples != posterior.samples).any(axis=(1, 2)))
    assert 0 < len(failed_indices) < 6 and posterior.samples[:, -1, -1].min() >= -1.2
    assert get_warning_codes(posterior) == ["redrawn"]
    assert (
        f" {', '.join(map(str, failed_indices))} failed numerically"
        in posterior.warnings[0].message
    )
    single_samples = np.concatenate([invert(1, -1.2, index).samples for index in range(12)])
    np.testing.assert_array_equal(single_samples, posterior.samples)


def test_a_sample_that_always_fails_names_the_cause(engine):
    wells = Observations([0.1], [0.1], [0.0], sigma=SIGMA)
    physics = make_physics(wells, lambda field: abs(field[-1, -1]) > 0.05)
    with pytest.raises(SamplingError, match=r"sample 5 became NaN.*all 4 attempts: the physics"):
        engine.invert(wells, 1, steps=10, first_sample=5, physics=physics)


def test_more_informative_wells_than_the_default_rank_are_accepted():
    prior = GaussianPrior(22, 0.1)
    posterior = Engine(pack_prior(prior), threads=1).invert(prior.build_case(400, 0.002)[0], 2)
    assert not posterior.warnings and posterior.chi2 == pytest.approx(1, abs=0.2)
