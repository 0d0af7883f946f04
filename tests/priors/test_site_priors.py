"""The priors that describe a real site."""

import msgspec
import numpy as np
import pytest

from ldps_engine import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field
from ldps_export.priors import Region, StackPrior, TrainingImagePrior, VariogramPrior
from support.unit_noise import compute_exact_covariance

SITE = Grid(7, 5, 30.0, 20.0, layers=2, origin=(5e5, 4e6), rotation=25)
SPLITS = "train", "validation", "test"
CORRELATIONS = {
    "exponential": lambda r: np.exp(-r),
    "gaussian": lambda r: np.exp(-(r**2)),
    "spherical": lambda r: np.where(r < 1, 1 - 1.5 * r + 0.5 * r**3, 0),
    "matern": lambda r: (1 + 1.5**0.5 * r) * np.exp(-(1.5**0.5) * r),
}


def make_variogram(**changes):
    return VariogramPrior(
        **{"model": "exponential", "length": 90, "geometric_mean": 1.0, "sd_ln": 0.5} | changes
    )


@pytest.mark.parametrize(
    ("model", "length"), [*((model, 90) for model in CORRELATIONS), ("exponential", 400)]
)
def test_the_covariance_is_the_variograms_on_the_map(model, length):
    shape = {"anisotropy": 0.4, "angle": 70, "nugget": 0.1, "layer_correlation": 0.6}
    prior = make_variogram(
        model=model, length=length, smoothness={"matern": 1.5}.get(model), **shape
    )
    layer, row, column = np.indices(SITE.shape).reshape(3, -1)
    x, y = SITE.to_world(column, row)
    lag = np.subtract.outer(x + 1j * y, x + 1j * y) * np.exp(-1j * np.radians(70))
    r = np.hypot(lag.real, lag.imag / 0.4) / length
    layer_correlation = 0.6 ** abs(np.subtract.outer(layer, layer))
    expected = 0.25 * (0.9 * CORRELATIONS[model](r) + 0.1 * (r == 0)) * layer_correlation
    np.testing.assert_allclose(
        compute_exact_covariance(prior.create_sampler(SITE), 0), expected, atol=0.25e-4
    )


def test_a_variogram_means_the_same_k_in_every_transform():
    def draw_k(transform, **std_keys):
        draw = make_variogram(geometric_mean=(1e-4, 1e-7), **std_keys).create_sampler(
            SITE, Field(transform)
        )
        return Field(transform).to_k([draw(np.random.default_rng(n), n) for n in range(200)])

    np.testing.assert_allclose(np.log10(draw_k("ln")).mean((0, 2, 3)), [-4, -7], atol=0.03)
    np.testing.assert_allclose(draw_k("linear"), draw_k("ln"))
    np.testing.assert_allclose(draw_k("log10", sd_ln=None, sd_log10=0.5 / np.log(10)), draw_k("ln"))


@pytest.mark.parametrize("shape", [{}, *({"anisotropy": 0.5, "angle": a} for a in (115, 0))])
def test_a_variogram_claims_exactly_the_symmetries_that_it_has(shape):
    grid, prior = Grid(4, 4, 30.0, 30.0, rotation=25), make_variogram(length=40, **shape)
    covariance, symmetries = compute_exact_covariance(prior.create_sampler(grid), 0), []
    for code in range(8):
        cells = np.arange(16).reshape(4, 4)[:: -1 if code & 2 else 1, :: -1 if code & 1 else 1]
        cells = (cells.T if code & 4 else cells).ravel()
        symmetries += [code] * np.allclose(covariance[cells][:, cells], covariance, atol=1e-4)
    assert prior.get_symmetries(grid) == tuple(symmetries)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"length": 0.2}, "prior.length"),
        ({"length": 9000}, "prior.length"),
        ({"geometric_mean": (1, 2, 3)}, "prior.geometric_mean"),
        ({"sd_log10": 0.2}, "sd_log10"),
        ({"sd_ln": 50}, "sd_ln"),
        ({"model": "matern"}, "smoothness"),
    ],
)
def test_an_invalid_variogram_is_rejected_with_its_key(changes, key):
    with pytest.raises(ValueError, match=f"`{key}`"):
        make_variogram(**changes).create_sampler(SITE)


@pytest.fixture
def image(tmp_path):
    """Each pixel is a distinct facies, with K = 1 + its index."""
    np.save(tmp_path / "image.npy", np.arange(3 * 20 * 30).reshape(1, 3, 20, 30))
    return TrainingImagePrior(tmp_path / "image.npy", {str(n): n + 1.0 for n in range(1800)})


def draw_pixel_indices(prior, split, count=1500):
    draw, rng = prior.create_sampler(SITE, Field("linear"), split), np.random.default_rng(0)
    return np.array([draw(rng, n) for n in range(count)]).astype(int) - 1


def test_the_splits_of_an_image_have_no_common_pixel(image):
    regions = {"validation": Region((0, 8), (0, 6)), "test": Region((12, 20), (7, 13))}
    for prior in image, msgspec.structs.replace(image, **regions):
        train, validation, test = (
            set((draw_pixel_indices(prior, split) % 600).flat) for split in SPLITS
        )
        assert not (train & validation or train & test or validation & test)
        assert len(train) > 400
    assert test == set(np.arange(600).reshape(20, 30)[7:13, 12:20].flat)


@pytest.mark.parametrize(("mirror", "steps"), [((), {(30, 1)}), (("x",), {(30, 1), (30, -1)})])
def test_windows_are_mirrored_only_where_that_is_allowed(image, mirror, steps):
    windows = draw_pixel_indices(msgspec.structs.replace(image, mirror=mirror), "train", 50)
    assert {
        (window[0, 1, 0] - window[0, 0, 0], window[0, 0, 1] - window[0, 0, 0]) for window in windows
    } == steps
    assert (windows[:, 1] - windows[:, 0] == 600).all()
    assert set(windows[:, 0, 0, 0] // 600) == {0, 1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": {"0": 1.0, "1": 2.0}}, "`prior.k` has no K for the image's facies 2, 3"),
        ({"path": "absent.gslib"}, "`prior.path`: cannot read"),
        ({"test": Region((0, 6), (10, 20))}, "`prior.test` must be at least 7 × 5"),
        ({"test": Region((5, 15), (5, 15))}, "overlap"),
        ({"test": Region((20, 31), (0, 10))}, "`prior.test` leaves"),
        ({"test": Region((10, 30), (0, 20))}, "room for 24 windows"),
    ],
)
def test_an_invalid_image_is_rejected_with_its_key(image, changes, message):
    regions = {"validation": Region((0, 10), (0, 10))} if "test" in changes else {}
    with pytest.raises(InputError, match=message):
        msgspec.structs.replace(image, **regions, **changes).create_sampler(SITE)


@pytest.fixture
def k():
    return np.random.default_rng(0).lognormal(size=(60, *SITE.shape))


def draw_all_fields(prior, split, unknown=Field("linear"), mask=None):  # noqa: B008
    draw = prior.create_sampler(SITE, unknown, split, mask)
    return np.array([draw(None, n) for n in range(prior.count_fields(SITE, split))])


def test_each_realisation_is_in_one_split_in_the_models_units(tmp_path, k):
    for number, field in enumerate(k):
        np.save(tmp_path / f"real{number}.npy", np.log10(field[:, ::-1]))
    prior = StackPrior(tmp_path, "log10", units="m/s", first_row="north")
    parts = [draw_all_fields(prior, split, Field("ln", "m/d")) for split in SPLITS]
    assert list(map(len, parts)) == [48, 6, 6]
    actual = np.concatenate(parts)
    actual, k = (fields[fields[:, 0, 0, 0].argsort()] for fields in (actual, k))
    np.testing.assert_allclose(actual, np.log(86400 * k))


def test_grdecl_holds_millidarcies(tmp_path):
    cells = SITE.nx * SITE.ny * SITE.layers
    text = "".join(f"PERMX\n{cells}*{1000 + n / 100} /\n" for n in range(50))
    (tmp_path / "k.GRDECL").write_text(text)
    fields = draw_all_fields(
        StackPrior(tmp_path / "k.GRDECL", "linear"), "test", Field("linear", "m/d")
    )
    np.testing.assert_allclose(fields, 0.833, rtol=2e-3)  # a darcy, for water at 20 °C


def test_mirrored_realisations_stay_in_their_split(tmp_path, k):
    np.save(tmp_path / "k.npy", k)
    plain = draw_all_fields(StackPrior(tmp_path / "k.npy", "linear"), "test")
    both = draw_all_fields(StackPrior(tmp_path / "k.npy", "linear", mirror=("y",)), "test")
    np.testing.assert_array_equal(both, np.concatenate([plain, plain[:, :, ::-1]]))


def test_a_marker_is_allowed_in_inactive_cells_only(tmp_path, k):
    k[:, 1, :, 0], mask = 1e30, np.ones(SITE.shape, bool)
    np.save(tmp_path / "k.npy", k)
    prior = StackPrior(tmp_path / "k.npy", "linear")
    with pytest.raises(InputError, match=r"1e\+30 in the active cell at layer 1, row 0"):
        prior.create_sampler(SITE)
    mask[1, :, 0] = False
    fields = draw_all_fields(prior, "train", mask=mask)
    np.testing.assert_array_equal(fields[:, 1, :, 0], fields[:, 1, :, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (np.log, "check `transform`"),
        (np.ones_like, "all the same"),
        (lambda k: k[:20], "20 realisations; expected at least 50"),
        (lambda k: k[:, :1], "`prior.path`.*not 7 × 5 × 2"),
    ],
)
def test_an_invalid_stack_is_rejected_with_its_key(tmp_path, k, change, message):
    np.save(tmp_path / "k.npy", change(k))
    with pytest.raises(InputError, match=message):
        StackPrior(tmp_path / "k.npy", "linear").create_sampler(SITE)
