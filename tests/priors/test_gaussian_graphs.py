"""The closed-form decoder and denoiser of a variogram prior, against GSTools."""

import math

import gstools
import numpy as np
import onnx
import onnxruntime
import pytest
from msgspec import structs
from scipy.linalg import block_diag

from ldps_engine import Engine, Model, Observations
from ldps_engine.compiler.driver import compile_network
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field, Manifest, Parameter
from ldps_engine.model.mesh import Mesh
from ldps_export.core.raster import build_raster
from ldps_export.priors import BinaryPrior, VariogramPrior
from ldps_export.priors.cells import build_cell_prior
from ldps_export.priors.gaussian_graphs import NotGaussian, build_gaussian_prior
from ldps_export.priors.gaussian_graphs.builder import GraphBuilder
from ldps_export.priors.parameters import build_parameter_priors
from support import mesh_factories
from support.native_network import NativeNetwork
from support.unit_noise import compute_exact_covariance

SMALL = Grid(7, 5, 30.0, 20.0, layers=2, origin=(5e5, 4e6), rotation=25)
LARGE = Grid(48, 40, 10.0, 12.0, origin=(5e5, 4e6), rotation=25)
SMOOTHNESS = {"matern": 1.3, "stable": 0.7}
MODELS = "exponential", "gaussian", "spherical", "cubic", *SMOOTHNESS
OBLIQUE = {"anisotropy": 0.4, "angle": 70}
# The accuracies that docs/reference/priors.md states, as correlations.
DENSE_TOLERANCE, SPECTRAL_TOLERANCE = 1e-5, 5e-4


def make_variogram(model="exponential", **changes):
    keys = {"length": 120, "geometric_mean": 1.0, "sd_ln": 1.0, "smoothness": SMOOTHNESS.get(model)}
    return VariogramPrior(model=model, **keys | changes)


def make_graded_mesh(cell_count=2000):
    """Return scattered cells, of which a quarter lie in 1% of the area."""
    points = np.random.default_rng(0).uniform(0, 500, (2, cell_count))
    points[:, : cell_count // 4] *= 0.1
    return Grid(cell_count, 1, 10, 10, mesh=Mesh(*map(tuple, points.tolist())))


def build_prior(variogram, grid, mask=None, transform="ln", original=None, parameters=(), **tables):
    raster = build_raster(grid, mask)
    cell_prior = build_cell_prior(variogram, raster, Field(transform), original)
    return build_gaussian_prior(cell_prior, build_parameter_priors(parameters, tables, raster))


def compute_covariance_rows(prior, indices):
    """Return the rows `indices` of J Jᵀ, where J is the compiled decoder's Jacobian."""
    network = NativeNetwork(compile_network(prior.decoder))
    mean, rows = network.forward(np.zeros(prior.latent_shape)), []
    for index in indices:
        unit_vector = np.arange(mean.size) == index
        rows.append((network.forward(network.vjp(unit_vector)) - mean).ravel())
    return np.array(rows)


def build_gstools_model(variogram):
    shape_key = {"matern": "nu", "stable": "alpha"}.get(variogram.model)
    variance = float(variogram.sd) ** 2
    return getattr(gstools, variogram.model.capitalize())(
        dim=2,
        var=variance * (1 - variogram.nugget),
        nugget=variance * variogram.nugget,
        len_scale=variogram.length,
        rescale=1.0,
        anis=variogram.anisotropy,
        angles=math.radians(variogram.angle),
        **({shape_key: variogram.smoothness} if shape_key else {}),
    )


def compute_expected_rows(variogram, grid, indices):
    """Return the rows `indices` of GSTools' covariance between the cells of `grid`."""
    x, y = (np.tile(centers.ravel(), grid.layers) for centers in grid.compute_cell_centers())
    levels = grid.mesh.levels if grid.mesh and grid.mesh.levels else None
    layers = np.array(levels) if levels else np.indices(grid.shape)[0].ravel()
    model, rows = build_gstools_model(variogram), []
    for i in indices:
        offsets = x - x[i], y - y[i]
        covariance = model.cov_spatial(offsets) + model.nugget * (np.hypot(*offsets) == 0)
        rows.append(covariance * variogram.layer_correlation ** abs(layers - layers[i]))
    return np.array(rows)


def measure_covariance_errors(variogram, grid, mask=None):
    """Return the prior, and the errors between its first, last and 30 random cells and all."""
    prior = build_prior(variogram, grid, mask)
    active = np.arange(math.prod(grid.shape)) if mask is None else np.flatnonzero(mask)
    indices = [active[0], active[-1], *np.random.default_rng(0).choice(active, 30)]
    expected = compute_expected_rows(variogram, grid, indices)
    return prior, abs(compute_covariance_rows(prior, indices) - expected)[:, active]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("grid", "tolerance"),
    [(SMALL, DENSE_TOLERANCE), (LARGE, SPECTRAL_TOLERANCE)],
    ids=["dense", "spectral"],
)
def test_the_covariance_on_a_regular_grid_is_the_variograms(model, grid, tolerance):
    mask = np.random.default_rng(0).random(grid.shape) < 0.9
    variogram = make_variogram(model, nugget=0.1, layer_correlation=0.6, **OBLIQUE)
    assert measure_covariance_errors(variogram, grid, mask)[1].max() < tolerance


@pytest.mark.parametrize(
    "grid",
    [
        mesh_factories.make_triangular_grid(layers=2),
        mesh_factories.make_nested_grid(),
        mesh_factories.make_stacked_grid(),
        mesh_factories.make_grid_without_coordinates(),
        Grid(4, 3, 100, 100, column_widths=(0.5, 0.5, 99, 300), rotation=40),
        Grid(2, 1, 100, 100),
    ],
    ids=["triangles", "nested", "stacked", "chain", "rectilinear", "two-cells"],
)
def test_the_covariance_on_an_irregular_grid_is_that_of_the_cell_centres(grid):
    variogram = make_variogram(length=150, layer_correlation=0.5, **OBLIQUE)
    assert measure_covariance_errors(variogram, grid)[1].max() < DENSE_TOLERANCE


@pytest.mark.parametrize(
    ("grid", "changes", "max_latent_ratio"),
    [
        (Grid(128, 128, 4.0, 4.0), {}, 1.8),
        (Grid(128, 128, 4.0, 4.0), {"model": "gaussian"}, 0.05),
        (Grid(96, 128, 4.0, 4.0), OBLIQUE, 2.7),
        (Grid(1500, 1, 1.0, 1.0, layers=2), {"layer_correlation": 0.9}, 1.3),
        (Grid(1, 1500, 1.0, 1.0), OBLIQUE, 1.3),
        (Grid(512, 512, 1.0, 1.0), {"length": 40}, 1.4),
    ],
)
def test_a_large_regular_grid_has_a_small_latent(grid, changes, max_latent_ratio):
    variogram, indices = make_variogram(**changes), [0, grid.nx * grid.ny // 3]
    prior = build_prior(variogram, grid)
    expected = compute_expected_rows(variogram, grid, indices)
    assert abs(compute_covariance_rows(prior, indices) - expected).max() < SPECTRAL_TOLERANCE
    assert math.prod(prior.latent_shape) < max_latent_ratio * math.prod(grid.shape)


@pytest.mark.parametrize(
    ("changes", "tolerance", "max_latent_size"),
    [
        ({"nugget": 0.2, **OBLIQUE}, 0.01, 4100),
        ({"model": "spherical"}, 0.05, 2100),
        ({"model": "matern"}, 0.01, 2100),
        ({"model": "cubic", "length": 60}, 0.05, 2100),
        ({"model": "gaussian", "length": 200}, DENSE_TOLERANCE, 150),
    ],
)
def test_many_scattered_cells_have_nearly_the_variograms_covariance(
    changes, tolerance, max_latent_size
):
    prior, errors = measure_covariance_errors(make_variogram(**changes), make_graded_mesh())
    assert errors.max() < tolerance
    assert np.sqrt(np.square(errors).mean()) < tolerance / 10
    assert math.prod(prior.latent_shape) <= max_latent_size


def test_the_variogram_between_the_nearest_scattered_cells_is_accurate():
    grid, variogram, indices = make_graded_mesh(), make_variogram(), np.arange(0, 2000, 50)
    expected = compute_expected_rows(variogram, grid, indices)
    nearest = expected.argsort(axis=1)[:, -2]
    prior, rows = build_prior(variogram, grid), np.arange(len(indices))
    first, second = (compute_covariance_rows(prior, cells) for cells in (indices, nearest))
    semivariances = (first[rows, indices] + second[rows, nearest]) / 2 - first[rows, nearest]
    np.testing.assert_allclose(semivariances, 1 - expected[rows, nearest], rtol=0.02)


@pytest.mark.parametrize(
    ("grid", "tolerance"),
    [
        (SMALL, DENSE_TOLERANCE),
        (structs.replace(LARGE, layers=2), SPECTRAL_TOLERANCE),
        (structs.replace(make_graded_mesh(1200), layers=2), 0.01),
    ],
    ids=["dense", "spectral", "sequential"],
)
def test_each_layer_has_its_own_variogram(grid, tolerance):
    keys = {"length": (60, 150), "sd_ln": (0.5, 2.0), "geometric_mean": (1e-4, 3.0)}
    prior = build_prior(make_variogram(layer_correlation=0.7, **keys), grid)
    size, one_layer = grid.nx * grid.ny, structs.replace(grid, layers=1)
    mean = prior.decode(np.zeros((1, *prior.latent_shape))).reshape(2, size)
    rows = compute_covariance_rows(prior, [17, size + 17]).reshape(2, 2, size)
    for layer in range(2):
        variogram = make_variogram(**{key: values[layer] for key, values in keys.items()})
        [expected] = compute_expected_rows(variogram, one_layer, [17])
        np.testing.assert_allclose(rows[layer, layer], expected, atol=tolerance * expected.max())
        np.testing.assert_allclose(mean[layer], math.log(variogram.geometric_mean), rtol=1e-6)
    assert 0.6 < rows[0, 1, 17] / (0.5 * 2.0) < 0.7


def test_layers_of_different_lengths_correlate_as_in_draws():
    variogram = make_variogram(length=(40, 90), layer_correlation=0.7)
    expected = compute_exact_covariance(variogram.create_sampler(SMALL), 0)
    rows = compute_covariance_rows(build_prior(variogram, SMALL), range(70))
    np.testing.assert_allclose(rows, expected, atol=0.03)


@pytest.mark.parametrize("transform", ["ln", "log10", "linear"])
def test_k_is_log_normal_around_the_models_k_in_every_transform(transform):
    rng, unknown = np.random.default_rng(0), Field(transform)
    mask, model_k = rng.random(SMALL.shape) < 0.7, np.exp(rng.normal(-9, 3, SMALL.shape))
    original = np.where(mask, unknown.from_k(model_k), np.nan)
    variogram = make_variogram(geometric_mean=None, mean="model", sd_ln=3)
    prior = build_prior(variogram, SMALL, mask, transform, original)
    z = rng.standard_normal((20, *prior.latent_shape))
    k = unknown.to_k(prior.decode(z))
    anomalies = build_prior(make_variogram(sd_ln=3), SMALL, mask).decode(z)
    assert (k > 0).all()
    expected = model_k.ravel() * np.exp(anomalies)
    np.testing.assert_allclose(k[:, mask.ravel()], expected[:, mask.ravel()], rtol=1e-5)


def build_joint_prior():
    parameters = (
        Parameter("recharge", 0.25, 2.0),
        Parameter("storage", 0.5, 1e-3, "cell", SMALL.shape),
        Parameter("pumping", 0.1, 1.0, "period", (3,), (1, 2, 3)),
        Parameter("infiltration", 2, 1.0, "cell", (1, 5, 7)),
    )
    return build_prior(
        make_variogram(),
        SMALL,
        parameters=parameters,
        storage={"model": "spherical", "length": 80, "layer_correlation": 0.3},
        infiltration={"model": "gaussian", "length": 200},
    )


def test_the_parameters_are_independent_blocks_of_theta():
    storage = make_variogram("spherical", length=80, sd_ln=0.5, layer_correlation=0.3)
    infiltration = make_variogram("gaussian", length=200, sd_ln=2)
    expected = block_diag(
        compute_expected_rows(make_variogram(), SMALL, range(70)),
        0.25**2,
        compute_expected_rows(storage, SMALL, range(70)),
        0.1**2 * np.eye(3),
        compute_expected_rows(infiltration, structs.replace(SMALL, layers=1), range(35)),
    )
    prior = build_joint_prior()
    np.testing.assert_allclose(compute_covariance_rows(prior, range(179)), expected, atol=2e-5)
    [mean] = prior.decode(np.zeros((1, *prior.latent_shape)))
    np.testing.assert_allclose(np.exp(mean), np.repeat([1, 2, 1e-3, 1], [70, 1, 70, 38]), 1e-6)


@pytest.mark.parametrize(
    "build",
    [
        build_joint_prior,
        lambda: build_prior(make_variogram(**OBLIQUE), LARGE, transform="linear"),
        lambda: build_prior(make_variogram(nugget=0.1), make_graded_mesh(1200)),
    ],
    ids=["joint", "spectral", "sequential"],
)
def test_onnx_runtime_reproduces_the_check_values(build):
    prior = build()
    z, t = prior.arrays["check_z"], prior.arrays["check_t"]
    for role, feeds, name in (
        ("decoder", {"z": z}, "log_k"),
        ("denoiser", {"z": z, "t": t}, "epsilon"),
    ):
        onnx.checker.check_model(prior.graphs[role], full_check=True)
        [result] = onnxruntime.InferenceSession(prior.graphs[role]).run(None, feeds)
        np.testing.assert_allclose(result, prior.arrays[f"check_{name}"], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    "grid", [structs.replace(SMALL, layers=3), LARGE], ids=["dense", "spectral"]
)
def test_the_latent_basis_holds_the_leading_principal_components(grid):
    variogram = make_variogram(layer_correlation=0.8, **OBLIQUE)
    prior = build_prior(variogram, grid)
    basis = prior.arrays["latent_basis"]
    np.testing.assert_allclose(basis @ basis.T, np.eye(16), atol=1e-5)
    variances = np.square(prior.decode(basis.reshape(16, *prior.latent_shape))).sum(axis=1)
    covariance = compute_expected_rows(variogram, grid, range(math.prod(grid.shape)))
    expected = np.linalg.eigvalsh(covariance)[:-17:-1]
    np.testing.assert_allclose(variances[:4], expected[:4], rtol=0.02)
    assert variances.sum() > 0.9 * expected.sum()


def load_engine(prior, grid):
    """Return an engine whose head is the field itself."""
    graph = GraphBuilder("surrogate")
    graphs = prior.graphs | {
        "surrogate": graph.serialize(graph.add_input("x", grid.shape), grid.shape)
    }
    manifest = Manifest(name="kriging", grid=grid, latent=prior.latent_shape)
    arrays = prior.arrays | {"check_state": prior.arrays["check_log_k"]}
    return Engine(Model(manifest, graphs, arrays), backend="cpu", threads=1)


@pytest.mark.parametrize(
    "grid", [structs.replace(SMALL, layers=1), LARGE], ids=["dense", "spectral"]
)
def test_conditioning_on_measured_k_is_simple_kriging(grid):
    variogram, sample_count = make_variogram(geometric_mean=5.0, sd_ln=0.8, **OBLIQUE), 1000
    x, y = (centers.ravel() for centers in grid.compute_cell_centers())
    rng = np.random.default_rng(0)
    cells, values = rng.choice(len(x), 8, replace=False), rng.normal(math.log(5), 0.5, 8)
    kriging = gstools.krige.Simple(
        build_gstools_model(variogram), (x[cells], y[cells]), values, math.log(5), cond_err=0.1**2
    )
    expected_mean, expected_variance = kriging((x, y))

    wells = Observations(x=x[cells], y=y[cells], value=values, sigma=0.1, kind="log_k")
    post = load_engine(build_prior(variogram, grid), grid).invert(wells, samples=sample_count)
    samples = post.samples.reshape(sample_count, -1)
    standard_errors = np.sqrt(expected_variance / sample_count)
    assert (abs(samples.mean(axis=0) - expected_mean) / standard_errors).max() < 5
    np.testing.assert_allclose(samples.var(axis=0), expected_variance, rtol=0.22)
    assert post.settings["gradients"] < 2  # a prior that is not exactly Gaussian is annealed


def test_a_latent_of_one_entry_is_sampled():
    grid = Grid(2, 1, 100, 100)
    prior = build_prior(make_variogram(), grid, np.array([[[True, False]]]))
    wells = Observations(cell=[1], value=[1.0], sigma=1.0, kind="log_k")
    samples = load_engine(prior, grid).invert(wells, samples=2000).samples[:, 0, 0]
    assert (samples.mean(), samples.var()) == pytest.approx((0.5, 0.5), abs=0.06)


def test_another_prior_is_not_gaussian():
    with pytest.raises(NotGaussian, match="not a variogram"):
        build_prior(BinaryPrior(), Grid(8, 8, 0.125, 0.125))
