"""The figure of a posterior: what it draws, and that its texts do not overlap."""

import dataclasses
from functools import cache, partial

import msgspec
import numpy as np
import pytest
from matplotlib import dates, pyplot
from matplotlib.collections import PolyCollection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch
from numpy.testing import assert_allclose
from scipy.stats import lognorm

from ldps_engine import InputError, Observations, ResultWarning
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field, Output, Parameter
from ldps_engine.results.hydrographs import Hydrographs
from ldps_engine.results.panels import hydrographs, maps, overlays
from support import figure_cases
from support.figure_cases import list_overlapping_texts, make_smooth_posterior, make_wells
from support.mesh_factories import make_grid_without_coordinates, make_stacked_grid
from support.model_factories import make_posterior

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

CASES = {
    "transient": figure_cases.make_transient_posterior,
    "layered": figure_cases.make_layered_posterior,
    "rotated": figure_cases.make_rotated_posterior,
    "stacked": partial(figure_cases.make_mesh_posterior, make_stacked_grid()),
    "no_coordinates": partial(figure_cases.make_mesh_posterior, make_grid_without_coordinates()),
}


def plot_posterior(post, truth=None):
    """Return the figure of `post`, and its axes by title."""
    figure = post.plot(truth)
    pyplot.close(figure)
    return figure, {axes.get_title(): axes for axes in figure.axes}


@cache
def plot_case(name):
    """Return a posterior of `CASES`, its figure, and its axes by title."""
    post = CASES[name]()
    return post, *plot_posterior(post, post.samples[3] if name == "rotated" else None)


def find_artist(axes, label):
    [artist] = [child for child in axes.get_children() if child.get_label() == label]
    return artist


def list_legend_texts(figure):
    legends = [legend for section in figure.subfigs for legend in section.legends]
    return [[text.get_text() for text in legend.get_texts()] for legend in legends]


@pytest.mark.parametrize("name", CASES)
def test_no_two_texts_overlap(name):
    assert list_overlapping_texts(plot_case(name)[1]) == []


def test_overlapping_texts_are_detected():
    figure = Figure()
    figure.subplots().set_title("title")
    figure.text(0.5, 0.9, "heading")
    assert list_overlapping_texts(figure) == [("heading", "title")]


def test_maps_show_log10_k_in_world_coordinates():
    post, figure, panels = plot_case("rotated")
    [mean_title] = [title for title in panels if title.startswith("Posterior mean")]
    log10_k = np.log10(post.k)
    error = np.sqrt(np.mean((log10_k.mean(axis=0) - log10_k[3]) ** 2))
    assert f"rms error {error:.2g}" in mean_title
    for title, field in (
        ("Truth", log10_k[3]),
        (mean_title, log10_k.mean(axis=0)),
        ("Standard deviation", log10_k.std(axis=0, ddof=1)),
    ):
        [mesh] = panels[title].findobj(QuadMesh)
        assert_allclose(mesh.get_array(), field, atol=1e-6)
    corner = 512_000 + 4_100_000j + (150 + 50j) * np.exp(1j * np.radians(20))
    assert_allclose(mesh.get_coordinates()[1, 3], [corner.real, corner.imag], rtol=1e-12)
    assert "log10 K (K in m/d)" in {axes.get_xlabel() for axes in figure.axes}


def test_layers_count_from_one_and_cells_have_their_own_sizes():
    post, _, panels = plot_case("layered")
    for layer in range(3):
        [mesh] = panels[f"One sample, layer {layer + 1}"].findobj(QuadMesh)
        assert_allclose(mesh.get_array(), np.log10(post.k[0, layer]), atol=1e-6)
    assert_allclose(np.diff(mesh.get_coordinates()[0, :, 0]), post.manifest.grid.column_widths)
    [mesh] = panels["One sample"].findobj(QuadMesh)  # of recharge, which has no layers
    assert_allclose(mesh.get_array(), np.log10(post.parameters["recharge"][0]))


def test_stacked_cells_are_polygons_on_the_map_of_their_level():
    post, _, panels = plot_case("stacked")
    mesh, wells = post.manifest.grid.mesh, post.observations
    vertices, levels = np.column_stack([mesh.vertex_x, mesh.vertex_y]), np.array(mesh.levels)
    for level in range(2):
        axes = panels[f"Posterior mean, layer {level + 1}"]
        cells = axes.findobj(PolyCollection)[0]
        assert_allclose(cells.get_array(), post.mean[0, levels == level] / np.log(10), rtol=1e-6)
        polygons = [path.vertices[:4] for path in cells.get_paths()]
        assert_allclose(polygons, vertices[np.array(mesh.cell_vertices)[levels == level]])
        assert {text.get_text(): text.xy for text in axes.texts} == {
            name: (mesh.center_x[cell - 1], mesh.center_y[cell - 1])
            for name, cell in zip(wells.name, wells.cell, strict=True)
            if levels[cell - 1] == level
        }


def test_grid_without_coordinates_has_k_by_cell_and_no_map():
    post, figure, _ = plot_case("no_coordinates")
    assert not figure.findobj(PolyCollection) and not figure.findobj(QuadMesh)
    mean = find_artist(figure.axes[0], "posterior mean").get_data().values
    assert_allclose(mean, np.log10(post.k).mean(axis=0)[0], atol=1e-6)


def test_cell_numbers_of_a_structured_grid_count_from_the_north():
    wells = Observations(value=[0, 0], sigma=1, cell=[1, 6])
    assert_allclose(overlays.compute_positions(wells, Grid(3, 2, 10, 10)), [[5, 15], [25, 5]])


def test_boundaries_and_named_wells_are_on_the_map_of_the_mean():
    post, figure, panels = plot_case("transient")
    axes = panels["Posterior mean"]
    assert {text.get_text() for text in axes.texts} == set(post.observations.name) - {"gage-1"}
    centers = [path.vertices[:4].mean(axis=0) for path in find_artist(axes, "WEL").get_paths()]
    expected_centers = 250 * (np.argwhere(post.site_arrays["boundary_wel"][0])[:, ::-1] + 0.5)
    assert_allclose(centers, expected_centers)
    expected_texts = {"observation well", "GHB", "SFR", "WEL", "RCH (areal, not drawn)"}
    assert set(list_legend_texts(figure)[0]) == expected_texts


def test_names_are_omitted_if_there_are_too_many_wells():
    grid = Grid(16, 12, 1, 1)
    _, panels = plot_posterior(make_smooth_posterior(grid, make_wells(grid, 31)))
    assert not panels["Posterior mean"].texts
    assert len(find_artist(panels["Standard deviation"], "observation well").get_offsets()) == 31


def test_hydrographs_have_bands_readings_and_dates():
    post, _, panels = plot_case("transient")
    assert set(post.observations.name) <= set(panels)
    axes, wells = panels["gage-1"], post.observations
    start = dates.date2num(np.datetime64("2008-01-01"))
    band = find_artist(axes, "90% of the posterior").get_paths()[0].vertices
    for time, values in zip(figure_cases.TIMES, post.hydrographs.values[-1].T, strict=True):
        ends = np.unique(band[np.isclose(band[:, 0], start + time, rtol=0), 1])
        assert_allclose(ends, np.percentile(values, [5, 95]), rtol=1e-6)
    points, _, [bars] = axes.containers[0]
    assert_allclose(points.get_xydata().T, [start + wells.time[-12:], wells.value[-12:]])
    assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 4 * 100)
    assert "2019" in [label.get_text() for label in axes.get_xticklabels()]
    assert axes.get_ylabel() == "gauge (m3/d)"


def test_limited_hydrographs_include_each_output_and_the_worst_fit(monkeypatch):
    monkeypatch.setattr(hydrographs, "MAX_HYDROGRAPHS", 2)
    post = figure_cases.make_transient_posterior(start_date=None)
    post.predicted[:, 12 * 4] += 1
    [section] = hydrographs.plan_hydrographs(post)
    section.draw(figure := Figure())
    assert [axes.get_title() for axes in figure.axes] == ["trgw-0-26-5", "gage-1"]
    assert figure.axes[0].get_xlabel() == "time (d)"
    assert figure.legends[0].get_title().get_text().startswith("2 of 14 hydrographs")


@pytest.mark.parametrize(("reading_time", "expected_start"), [(1005, 1000), (500, 0)])
def test_long_spin_up_is_shown_only_if_it_has_a_reading(reading_time, expected_start):
    grid, outputs = Grid(4, 3, 1, 1), (Output("head", times=(0, 1000, 1010, 1020)),)
    series = Hydrographs(np.array([0]), (np.ones((figure_cases.SAMPLE_COUNT, 4)),))
    wells = make_wells(grid, 1, time=reading_time)
    [section] = hydrographs.plan_hydrographs(
        make_smooth_posterior(grid, wells, outputs, hydrographs=series)
    )
    section.draw(figure := Figure())
    assert find_artist(figure.axes[0], "posterior median").get_xdata()[0] == expected_start


def test_every_output_has_its_own_fit_panel():
    post, _, panels = plot_case("transient")
    for name, rows in ("head", slice(-12)), ("gauge", slice(-12, None)):
        expected_points = post.observations.value[rows], post.predicted[:, rows].mean(axis=0)
        assert_allclose(panels[f"Fit of {name}"].collections[-1].get_offsets().T, expected_points)
    assert sum(title.startswith("Fit of") for title in plot_case("rotated")[2]) == 4


def test_parameters_show_the_prior_beside_the_posterior():
    post, _, panels = plot_case("transient")
    samples = post.parameters["recharge"]
    [axes] = [axes for title, axes in panels.items() if title.startswith("recharge\n")]
    assert f"median {np.median(samples):.3g}" in axes.get_title()
    x, y = find_artist(axes, "prior").get_paths()[0].vertices.T
    density = x * lognorm.pdf(x, 0.25) / lognorm.pdf(1, 0.25)  # per unit of ln x
    assert_allclose(y[y > 0], density[y > 0])
    heights, edges, _ = axes.findobj(StepPatch)[0].get_data()
    counts = np.histogram(samples, edges)[0]
    assert_allclose(heights, counts / counts.max())
    assert counts.sum() == len(samples)

    intervals = np.array(find_artist(panels["pumping"], "posterior").get_segments())[:, :, 1]
    assert_allclose(intervals.T, np.percentile(post.parameters["pumping"], [5, 95], axis=0))
    prior = find_artist(panels["pumping"], "prior").get_bbox().intervaly
    assert_allclose(prior, lognorm.interval(0.9, 0.2))


@pytest.mark.parametrize(("shift", "label"), [(10, "log10 K (K in mD)"), (0, "K (mD)")])
def test_linear_field_is_shown_in_log10_if_it_is_positive(shift, label):
    post = make_posterior()
    manifest = msgspec.structs.replace(post.manifest, unknown=Field("linear", "mD"))
    post = dataclasses.replace(post, manifest=manifest, samples=post.samples + shift)
    [section] = maps.plan_field_maps(post, None)
    section.draw(figure := Figure())
    expected_mean = (np.log10(post.samples) if shift else post.samples).mean(axis=0)
    assert_allclose(figure.axes[0].findobj(QuadMesh)[0].get_array(), expected_mean, atol=1e-6)
    assert figure.axes[-1].get_xlabel() == label


def test_warnings_are_shown():
    post, figure, _ = plot_case("layered")
    assert figure.subfigs[0].texts[0].get_text() == f"Warning: {post.warnings[0].message}"


def test_names_and_units_are_drawn_as_text(tmp_path):
    text, grid = r"$\frac$", Grid(4, 3, 1, 1, units=r"$\x$")
    post = make_smooth_posterior(
        grid,
        make_wells(grid, 2, text + "{}"),
        (Output(f"_{text}", units=text),),
        (Parameter(text, 1.0),),
        site_arrays={f"boundary_{text}": np.eye(3, 4, dtype=bool)[None]},
        warnings=(ResultWarning("note", text),),
    )
    post.plot(path=tmp_path / "p.SVG")  # mathtext would raise an error
    assert f"<!-- _{text} -->" in (tmp_path / "p.SVG").read_text()


def test_plot_rejects_an_invalid_truth_or_suffix(tmp_path):
    with pytest.raises(InputError, match=r"shape \(16, 12\), not \(12, 16\)"):
        make_posterior().plot(np.zeros((16, 12)))
    with pytest.raises(InputError, match=r"\.png"):
        make_posterior().plot(path=tmp_path / "p.docx")


@pytest.mark.parametrize(("row", "value"), [(0, -9999), (5, 5072.8)])
def test_an_excluded_outlier_is_drawn_at_the_edge_of_the_fitted_rows(row, value):
    wells = make_posterior().observations
    values = np.where(np.arange(6) == row, value, wells.value)
    post = make_posterior(
        observations=Observations(wells.x, wells.y, values, sigma=0.5),
        warnings=(ResultWarning("outlier", "excluded", (row,)),),
    )
    panels = [axes for axes in plot_posterior(post)[0].axes if axes.get_title()]
    for axes in panels[-3:]:  # the map of the wells, the fit and the residuals
        assert np.abs([axes.get_xlim(), axes.get_ylim()]).max() < 10
        assert axes.viewLim.contains(*find_artist(axes, "not fitted").get_offsets()[0])
