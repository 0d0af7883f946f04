"""Synthetic wells and the report's checks, with time axes, scalars, meshes and parameters."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Manifest, Output, Parameter
from ldps_engine.sensors import locate_from_manifest
from ldps_export.core.raster import build_raster
from ldps_export.evaluation.checks import check_parameter_coverage
from ldps_export.evaluation.diagnostics import (
    InversionScore,
    compute_parameter_coverage,
    compute_roughness,
)
from ldps_export.evaluation.report import describe_inputs
from ldps_export.evaluation.synthetic import ModelLayout, draw_synthetic_wells
from ldps_export.simulators.well_cells import compute_max_well_count
from support.figure_cases import make_smooth_posterior, make_wells
from support.mesh_factories import (
    make_grid_without_coordinates,
    make_stacked_grid,
    make_triangular_grid,
)

GRIDS = {
    "regular": Grid(7, 5, 250, 100, 2, (5e5, 4.1e6), 30),
    "rectilinear": Grid(5, 6, 3, 1, column_widths=(1, 2, 3, 4, 5)),
    "layered_mesh": make_triangular_grid(10, layers=2),
    "stacked_mesh": make_stacked_grid(),
    "no_coordinates": make_grid_without_coordinates(),
}


def make_layout(grid, outputs, mask):
    manifest = Manifest(name="", grid=grid, latent=(1, 1, 1), outputs=outputs)
    return manifest, ModelLayout(SimpleNamespace(manifest=manifest, arrays={"mask": mask}))


@pytest.mark.parametrize("name", GRIDS)
def test_synthetic_values_are_what_the_runtime_reads(name):
    grid, rng, times = GRIDS[name], np.random.default_rng(0), tuple(1.5**i for i in range(25))
    outputs = (
        Output("head", grid.layers, times=times, modes=1),
        Output("outflow", is_spatial=False),
        Output("gauge", times=times[:3], is_spatial=False, modes=1),
        Output("water_table"),
    )
    mask = rng.random(grid.shape) < 0.9
    manifest, layout = make_layout(grid, outputs, mask)
    state = np.where(layout.state_mask, rng.normal(size=manifest.state_shape), 1e3)
    wells = draw_synthetic_wells(layout, state, 4, lambda index, _: 1e-9 * (index + 1), rng)

    output_indices = np.repeat(range(4), [4 * 12, 1, 3, 4])
    assert wells.output == tuple(outputs[index].name for index in output_indices)
    assert_allclose(wells.sigma, 1e-9 * (output_indices + 1))
    assert {*wells.time[:48]} == {*times[2::2]}
    assert np.abs(wells.value).max() < 10
    assert_allclose(locate_from_manifest(wells, manifest, mask).read(state), wells.value, atol=1e-3)


def test_well_count_is_limited_by_spatial_outputs_only():
    scalar, head = Output("outflow", is_spatial=False), Output("head", times=(1, 2))
    for name, outputs, expected_count in (
        ("rectilinear", (scalar, head), 3 * 4),
        ("rectilinear", (scalar,), 5 * 6),
        ("no_coordinates", (head,), GRIDS["no_coordinates"].nx),
    ):
        layout = make_layout(GRIDS[name], outputs, np.ones(GRIDS[name].shape, bool))[1]
        assert compute_max_well_count(layout) == expected_count


def test_roughness_on_a_mesh_compares_neighbours_in_space():
    grid, rng = GRIDS["layered_mesh"], np.random.default_rng(0)
    site = SimpleNamespace(raster=build_raster(grid))
    smooth = rng.normal(size=(8, 2, 1, 1)) * (grid.compute_cell_centers()[0] - 500)
    shuffled = rng.permuted(smooth, axis=-1)
    assert compute_roughness(site, smooth) < 0.3 * compute_roughness(site, shuffled)


def test_parameter_coverage_counts_active_cells_only():
    grid = GRIDS["regular"]
    parameters = Parameter("rate", 1), Parameter("recharge", 1, per="cell", shape=(1, 5, 7))
    post = make_smooth_posterior(grid, make_wells(grid, 2), parameters=parameters)
    active = np.zeros(grid.shape, bool)
    active[0, 0] = active[1, 1] = True
    recharge = np.where(active.any(axis=0), np.median(post.parameters["recharge"], axis=0), 1e9)
    coverages = compute_parameter_coverage(post, {"rate": 1e9, "recharge": recharge}, active)
    assert coverages == {"rate": [0] * 5, "recharge": [1] * 5}


@pytest.mark.parametrize(
    ("covered_count", "expected_passed"), [(16, True), (11, True), (10, False)]
)
def test_scalar_coverage_has_a_binomial_limit(covered_count, expected_passed):
    """Of 16 intervals of 90%, at most 10 hold with probability 0.3%, and 11 with 1.7%."""
    scores = [InversionScore([], 1, 1, 1, {"rate": [index < covered_count]}) for index in range(16)]
    [result] = check_parameter_coverage(scores)
    assert (result.name, result.passed) == ("Coverage of rate", expected_passed)


def test_report_lists_uncertain_and_fixed_inputs():
    parameters = (
        Parameter("recharge", 0.25, per="period", shape=(25,), package="rch", variable="recharge"),
        Parameter("pumping", 0.3, 100),
    )
    source = SimpleNamespace(parameters=parameters, fixed_inputs=("sto sy", "ghb cond"))
    assert [line.strip() for line in describe_inputs(source)[:6]] == [
        "Uncertain:",
        "K",
        "recharge: a multiplier of rch recharge for each of 25 periods, sd of ln 0.25",
        "pumping: geometric mean 100, sd of ln 0.3",
        "Held fixed:",
        "sto sy, ghb cond",
    ]
