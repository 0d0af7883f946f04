"""The statistical tests of `ldps verify`, on a simulator whose readings are known exactly."""

import dataclasses

import msgspec
import numpy as np
import pytest
from typer.testing import CliRunner

from ldps_engine import Observations, Posterior, ResultWarning
from ldps_engine.cli import app
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output
from ldps_export.evaluation.thresholds import compute_agreement, compute_chi2_limit
from ldps_export.verify import verify

SITE_TOML = """
grid = { nx = 10, ny = 10, dx = 1, dy = 1, crs = 32614 }
simulator = { kind = "python", file = "flow.py", function = "solve" }
"""
GRID, SIGMA, ROW_COUNT = Grid(10, 10, 1.0, 1.0), 0.1, 90
MASK = np.arange(100).reshape(1, 10, 10) < ROW_COUNT


@pytest.fixture
def site_path(tmp_path):
    """A site file whose simulator fails if it gets NaN in any cell, active or not."""
    (tmp_path / "flow.py").write_text("def solve(y): return 50 + y + 0 * y.sum()")
    (tmp_path / "site.toml").write_text(SITE_TOML)
    return tmp_path / "site.toml"


def make_posterior(surrogate_bias=0.0, data_bias=0.0, sigma=SIGMA, model_error=0.02, warnings=()):
    samples = np.random.default_rng(0).normal(0, SIGMA / 2, (4, 10, 10)).astype(np.float32)
    predicted = 50 + samples.reshape(4, -1)[:, :ROW_COUNT] + surrogate_bias
    row, column = np.divmod(np.arange(ROW_COUNT), 10)
    value = np.full(ROW_COUNT, 50.0) + data_bias
    wells = Observations(column + 0.5, row + 0.5, value, sigma=sigma)
    outputs = (Output("head", natural_zero=False),)
    manifest = Manifest(name="site", grid=GRID, latent=(1, 1, 1), outputs=outputs)
    sigma_total = np.hypot(wells.sigma, model_error)
    return Posterior(samples, predicted, wells, sigma_total, manifest, {}, 1.0, MASK, {}, warnings)


def make_row_bias(row, value):
    """Return a bias of `value` in `row`, and of zero in all other rows."""
    return value * (np.arange(ROW_COUNT) == row)


@pytest.mark.parametrize(
    ("options", "expected_status", "expected_text"),
    [
        ({"surrogate_bias": 0.03}, 0, "members fit the wells"),
        ({"surrogate_bias": 0.2}, 1, "differ by more than sigma_total allows"),
        ({"surrogate_bias": make_row_bias(7, 0.5)}, 1, "Over the limit for one row"),
        ({"data_bias": 0.3}, 1, "miss the wells in both"),
        ({"sigma": 0.0, "model_error": 0.0}, 0, "surrogate agrees with the simulator"),
        ({"sigma": 0.0, "model_error": 0.0, "surrogate_bias": 1.0}, 1, "differ by more"),
    ],
)
def test_exit_status_matches_verdict(site_path, options, expected_status, expected_text):
    warning = ResultWarning("model_unfit", "the model failed its report")
    make_posterior(**options, warnings=(warning,)).save(path := site_path.with_name("post.nc"))
    table = site_path.with_name("table.csv")
    arguments = ["verify", str(path), "--site", str(site_path), "--workers", "1", "-o", str(table)]
    result = CliRunner().invoke(app, arguments)
    assert (result.exit_code, expected_text in result.stdout) == (expected_status, True)
    assert warning.message in result.stderr and table.exists()


def test_output_replaces_other_file_kinds_only_with_overwrite(site_path):
    make_posterior().save(path := site_path.with_name("post.nc"))
    (table := site_path.with_name("wells.csv")).write_text("x,y,head\n")
    arguments = ["verify", str(path), "--site", str(site_path), "--workers", "1", "-o", str(table)]
    assert "--overwrite" in CliRunner().invoke(app, arguments).stderr
    assert table.read_text() == "x,y,head\n"
    for options in ["--overwrite"], []:
        assert CliRunner().invoke(app, arguments + options).exit_code == 0


def test_outlier_is_excluded_from_chi2_but_not_from_agreement(site_path):
    post = make_posterior(data_bias=make_row_bias(7, 5.0))
    assert not verify(post, site_path, workers=1).passed
    post = dataclasses.replace(post, warnings=(ResultWarning("outlier", "row 7", (7,)),))
    verification = verify(post, site_path, workers=1)
    assert verification.passed and "Outliers, excluded from χ²" in verification.summary()
    biased = dataclasses.replace(post, predicted=post.predicted + make_row_bias(7, 0.5))
    assert verify(biased, site_path, workers=1).agreement.failed_rows == [7]


def test_result_crs_is_ignored(site_path):
    post = make_posterior()
    grid = msgspec.structs.replace(GRID, crs="EPSG:32614")
    post = dataclasses.replace(post, manifest=msgspec.structs.replace(post.manifest, grid=grid))
    assert verify(post, site_path, workers=1).passed


@pytest.mark.parametrize("row_count", [1, 5, 300])
@pytest.mark.parametrize("correlation", [0.0, 0.5, 1.0])
def test_valid_errors_pass_at_any_correlation(row_count, correlation):
    """The worst case: all members have the same error, and it makes up all of sigma_total."""
    rng = np.random.default_rng(0)
    errors = np.sqrt(correlation) * rng.normal(size=(2000, 1))
    errors = errors + np.sqrt(1 - correlation) * rng.normal(size=(2000, row_count))
    noise_std, model_std = np.zeros(row_count), np.ones(row_count)
    failure_count = sum(
        not compute_agreement(np.abs(row), noise_std, model_std).passed for row in errors
    )
    assert failure_count <= 10  # at most 4 are expected, from two tests at 0.1%


def test_chi2_limit_is_tabulated_quantile_with_floor_of_two():
    limits = [compute_chi2_limit(count) for count in (1, 10, 100)]
    assert limits == pytest.approx([10.828, 2.9588, 2], rel=1e-4)
