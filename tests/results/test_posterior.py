"""The statistics, summary, file and figure of a posterior."""

import fcntl
import resource
import tracemalloc

import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure
from PIL import Image

from ldps_engine import InputError, Posterior, ResultWarning
from ldps_engine.core.file_kinds import has_kind
from support.model_factories import SITE_GRID, SQUARE_GRID, make_posterior

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.mark.parametrize("grid", [SQUARE_GRID, SITE_GRID])
def test_statistics_match_numpy_across_blocks(grid, monkeypatch):
    monkeypatch.setattr("ldps_engine.results.statistics._BLOCK_SIZE", 55)
    post = make_posterior(grid)
    samples = post.samples.astype(float)
    np.testing.assert_allclose(post.mean, samples.mean(0), rtol=1e-6)
    np.testing.assert_allclose(post.std, samples.std(0, ddof=1), rtol=1e-6)
    for q in (0.05, [0, 0.3, 1]):
        np.testing.assert_allclose(post.quantile(q), np.quantile(samples, q, 0), rtol=1e-6)
    with pytest.raises(InputError, match="between 0 and 1"):
        post.quantile(95)


def test_statistics_do_not_copy_the_ensemble():
    post = make_posterior(samples=np.ones((1000, 128, 128), np.float32))
    tracemalloc.start()
    post.std, post.quantile(0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < post.samples.nbytes / 2


def test_the_fit_is_measured_in_sigmas():
    post = make_posterior(members=2, sigma=[1, 1, 0.1, 1, 1, 1], names=list("abcdef"))
    post.predicted[:] = post.observations.value - [[0, 3, 0.5, 0, 0, 0], [0, 1, 0.3, 0, 0, 0]]
    np.testing.assert_allclose(post.residuals, [0, 2, 0.4, 0, 0, 0], atol=1e-12)
    np.testing.assert_allclose(post.member_chi2, [34 / 6, 10 / 6])
    lines = post.summary().splitlines()
    assert "χ²/N = 3.67" in lines[2]
    assert lines[4].startswith("  c at") and lines[4].endswith("+0.4 (+4.0 σ)")


def test_an_excluded_outlier_is_listed_but_not_counted_in_chi2():
    post = make_posterior(
        members=2, sigma=1, warnings=(ResultWarning("outlier", "d is an outlier", (3,)),)
    )
    post.predicted[:] = post.observations.value + np.array([1, 1, 1, 50, 1, 1])
    np.testing.assert_allclose(post.member_chi2, [1, 1])
    assert post.find_largest_residuals(1) == [3] and "Warning: d is an outlier" in post.summary()


def test_one_member_without_noise_has_a_summary_and_a_figure(tmp_path):
    post = make_posterior(members=1, sigma=0)
    assert not post.std.any()
    np.testing.assert_array_equal(post.quantile(0.9), post.samples[0])
    assert "rms residual" in post.summary() and "nan" not in post.summary()
    post.plot(path=tmp_path / "p.png")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("grid", [SQUARE_GRID, SITE_GRID])
def test_the_file_stores_the_ensemble_and_its_settings(grid, tmp_path):
    settings = {"seed": 2**64 - 1, "first_sample": 40, "sampler": "ldps", "zeta": 0.25}
    mask = np.random.default_rng(0).random(grid.shape) < 0.8
    post = make_posterior(grid, names=["Süd", *"bcde", ""], settings=settings, mask=mask)
    post.save(tmp_path / "p.nc")
    data = xarray.load_dataset(tmp_path / "p.nc")
    xarray.testing.assert_identical(data, post.to_xarray())

    assert data.log_k.dims == ("sample", *("layer",) * (grid is SITE_GRID), "y", "x")
    np.testing.assert_array_equal(data.log_k, post.samples)
    np.testing.assert_array_equal(data.predicted, post.predicted)
    np.testing.assert_array_equal(data.active.values.ravel(), mask.ravel())
    assert {key: data.attrs[key] for key in settings} == settings
    assert (data.well_name[0], data.sample[0]) == ("Süd", 40)
    cell = data.log_k.isel(y=1, x=3)
    position = (cell.easting, cell.northing) if grid is SITE_GRID else (cell.x, cell.y)
    np.testing.assert_allclose(position, grid.to_world(3.5, 1.5))


@pytest.mark.parametrize("has_fallocate", [True, False])
def test_a_full_disk_keeps_the_old_result(tmp_path, monkeypatch, has_fallocate):
    if not has_fallocate:
        monkeypatch.delattr("os.posix_fallocate", raising=False)
    path, post = tmp_path / "p.nc", make_posterior(members=500)
    make_posterior().save(path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write .*p\.nc: File too large"):
            post.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("method", "name"), [("save", "wells.csv"), ("plot", "scan.jpg")])
def test_another_kind_of_file_is_replaced_only_with_overwrite(tmp_path, method, name):
    write_output, path = getattr(make_posterior(), method), tmp_path / name
    if method == "plot":
        Image.new("RGB", (1800, 10)).save(path, dpi=(300, 300))
    else:
        path.write_text("x,y,head\n0.5,0.5,1\n")
    content = path.read_bytes()
    with pytest.raises(InputError, match=rf"{name}: it exists .* \(overwrite=True"):
        write_output(path=path)
    assert path.read_bytes() == content
    write_output(path=path, overwrite=True)
    assert has_kind(path, "figure" if method == "plot" else "result")


@pytest.mark.parametrize("name", ["p.jpg", "p.tif"])
def test_an_unmarked_figure_of_the_released_version_counts_as_a_figure(tmp_path, name):
    Figure((12, 1)).savefig(tmp_path / name, dpi=150)
    assert has_kind(tmp_path / name, "figure")


def test_a_result_is_saved_and_loaded_while_another_handle_locks_it(tmp_path):
    path = tmp_path / "p.nc"
    make_posterior(members=2).save(path)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert len(Posterior.load(path).samples) == 2
        make_posterior(members=3).save(path)
    assert len(Posterior.load(path).samples) == 3
