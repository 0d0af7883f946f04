import numpy as np
import pytest
import torch

from ldps_engine.model.grids import Grid
from ldps_export import data
from ldps_export.priors import (
    BinaryPrior,
    GaussianPrior,
    MixedPrior,
    MultiscalePrior,
    create_matern_sampler,
)
from ldps_export.simulators import DarcySimulator
from support.unit_noise import compute_exact_covariance

SQUARE = Grid(16, 16, 1 / 16, 1 / 16)
RECTANGLE = Grid(10, 6, 0.1, 0.125)


def compute_lags(grid):
    """Return the matrices of Δx and Δy between all pairs of cells of `grid`."""
    x, y = grid.to_world(*np.meshgrid(np.arange(grid.nx), np.arange(grid.ny)))
    return np.subtract.outer(x.ravel(), x.ravel()), np.subtract.outer(y.ravel(), y.ravel())


def compute_periodic_covariance(grid, length):
    dx, dy = compute_lags(grid)
    images = [(i * grid.nx * grid.dx, j * grid.ny * grid.dy) for i, j in np.ndindex(7, 7)]
    centre = images[len(images) // 2]
    squares = [(dx + x - centre[0]) ** 2 + (dy + y - centre[1]) ** 2 for x, y in images]
    covariance = np.exp(-np.array(squares) / (2 * length**2)).sum(0)
    return covariance / covariance[0, 0]


def test_gaussian_covariance_is_exact():
    covariance = compute_exact_covariance(GaussianPrior().create_layer_sampler(RECTANGLE))
    np.testing.assert_allclose(covariance, compute_periodic_covariance(RECTANGLE, 0.23), atol=1e-12)


def test_karhunen_loeve_modes_rebuild_the_covariance():
    modes = GaussianPrior().karhunen_loeve(RECTANGLE, 120).reshape(120, -1)
    np.testing.assert_allclose(
        modes.T @ modes, compute_periodic_covariance(RECTANGLE, 0.23), atol=1e-12
    )


def test_29_modes_hold_the_papers_fraction_of_the_variance():
    variance_fraction = np.cumsum(
        np.mean(GaussianPrior().karhunen_loeve(SQUARE, 40) ** 2, axis=(1, 2))
    )
    assert np.searchsorted(variance_fraction, 0.9999) + 1 == 29


def test_multiscale_fields_and_modes_have_the_two_lengths():
    squares = np.hypot(*compute_lags(RECTANGLE)) ** 2
    expected = (np.exp(-squares / (2 * 0.4**2)) + np.exp(-squares / (2 * 0.2**2))) / 2
    modes = MultiscalePrior().karhunen_loeve(RECTANGLE, 60).reshape(60, -1)
    np.testing.assert_allclose(modes.T @ modes, expected, atol=1e-7)
    fields = data.draw_fields(MultiscalePrior(), RECTANGLE, 0, "train", range(4000)).flatten(1)
    np.testing.assert_allclose(fields.T @ fields / 4000, expected, atol=0.08)


def test_a_mixed_prior_cycles_through_its_families():
    mixed = data.draw_fields(MixedPrior(), SQUARE, 0, "train", range(6))
    for k, family in enumerate([GaussianPrior(), MultiscalePrior(), BinaryPrior()]):
        assert torch.equal(mixed[k::3], data.draw_fields(family, SQUARE, 0, "train", [k, k + 3]))


def test_matern_covariance_is_exact():
    s = np.sqrt(5) * np.hypot(*compute_lags(RECTANGLE)) / 0.2
    covariance = compute_exact_covariance(create_matern_sampler(RECTANGLE, 0.2))
    np.testing.assert_allclose(covariance, (1 + s + s**2 / 3) * np.exp(-s), atol=1e-6)


def test_binary_fields_are_half_of_each_facies():
    k = data.draw_fields(BinaryPrior(), SQUARE, 0, "train", range(300)).exp()
    np.testing.assert_allclose(k.unique(), [4, 12], rtol=1e-6)
    assert (k > 8).float().mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("prior", [GaussianPrior(), BinaryPrior()])
def test_a_field_depends_on_seed_split_and_index_alone(prior):
    def draw(seed, split, *indices):
        return data.draw_fields(prior, SQUARE, seed, split, indices)

    assert torch.equal(draw(0, "train", 0, 1, 2)[2:], draw(0, "train", 2))
    keys = (0, "train", 0), (0, "train", 1), (1, "train", 0), (0, "validation", 0), (0, "test", 0)
    assert len(torch.cat([draw(*key) for key in keys]).unique(dim=0)) == len(keys)


def test_the_requested_fraction_of_fields_is_spliced_and_stays_sharp():
    arguments = BinaryPrior(), SQUARE, 0, "train", range(200)
    plain, spliced = data.draw_fields(*arguments), data.draw_fields(*arguments, spliced=0.3)
    changed = (plain != spliced).float().mean(dim=(1, 2, 3))
    assert 0.2 < (changed > 0).float().mean() < 0.4 and changed.max() <= 0.5
    assert spliced.unique().tolist() == plain.unique().tolist()


def test_the_requested_fraction_of_fields_is_blurred():
    fields = data.draw_fields(BinaryPrior(), SQUARE, 0, "train", range(200), blurred=0.3)
    assert np.mean([len(field.unique()) > 2 for field in fields]) == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize(
    ("grid", "count"), [(SQUARE, 8), (RECTANGLE, 4), (Grid(8, 8, 1.0, 2.0), 4)]
)
def test_augmented_pairs_still_solve_the_problem(grid, count):
    def solve(field):
        return torch.from_numpy(DarcySimulator().load(grid).run(field.numpy()))

    field = torch.from_numpy(np.random.default_rng(0).normal(size=grid.shape))
    images = [
        data.apply_symmetry(field, symmetry) for symmetry in GaussianPrior().get_symmetries(grid)
    ]
    assert len(torch.stack(images).unique(dim=0)) == count
    for symmetry, image in enumerate(images):
        torch.testing.assert_close(solve(image), data.apply_symmetry(solve(field), symmetry))


def test_interrupted_simulator_runs_resume(config, workspace, monkeypatch):
    simulator, calls = config.site.source, []
    run, workspace.workers = type(simulator).run, 1

    def interrupt_once(*arguments):
        calls.append(None)
        if len(calls) == 45:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(type(simulator), "run", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        data.simulate_pairs(config, workspace, "train")
    fields, states, *_ = data.simulate_pairs(config, workspace, "train")
    assert len(calls) == 64 + 1
    np.testing.assert_allclose(
        states, [run(simulator, field) for field in fields.numpy()], rtol=1e-6
    )
