"""Posteriors with every kind of grid, output and parameter, for tests of figures."""

from itertools import combinations
from unittest.mock import patch

import numpy as np
from matplotlib.text import Text

from ldps_engine import Observations, Posterior, ResultWarning
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Clock, Field, Manifest, Output, Parameter
from ldps_engine.results.hydrographs import Hydrographs

SAMPLE_COUNT = 40
TIMES = tuple(3652.5 + 30.5 * np.arange(25))
HEAD = Output("head", units="m")


def draw_smooth_fields(grid, count, rng):
    """Return `count` sums of random waves, (count, layers, ny, nx)."""
    x, y = (
        values / np.ptp(values) if np.ptp(values) else values
        for values in grid.compute_cell_centers()
    )
    x_rate, y_rate, phase = rng.normal(0, 6, (3, 12, count, grid.layers, 1, 1))
    return np.sin(x_rate * x + y_rate * y + phase).sum(axis=0) / 3


def make_smooth_posterior(grid, wells, outputs=(HEAD,), parameters=(), clock=None, **overrides):
    """Return a posterior whose predictions are within the noise of `wells`."""
    rng = np.random.default_rng(1)
    fields = draw_smooth_fields(grid, SAMPLE_COUNT + 1, rng)
    samples = 1 + fields[0] + 0.4 * fields[1:]
    values = {}
    for parameter in parameters:
        scores = rng.normal(0, 0.8, parameter.shape) + rng.normal(
            0, 0.3, (SAMPLE_COUNT, *parameter.shape)
        )
        if parameter.per == "cell":
            scores = draw_smooth_fields(grid, SAMPLE_COUNT, rng)[:, : parameter.shape[0]]
        values[parameter.name] = parameter.geometric_mean * np.exp(parameter.sd_ln * scores)
    errors = rng.normal(size=len(wells)) + rng.normal(0, 0.5, (SAMPLE_COUNT, len(wells)))
    manifest = Manifest(
        name="site",
        grid=grid,
        latent=(1, 1, 1),
        unknown=Field("ln", "m/d"),
        outputs=outputs,
        parameters=parameters,
        clock=clock or Clock(),
    )
    arguments = {
        "samples": samples.reshape(-1, *grid.get_public_shape()).astype(np.float32),
        "predicted": wells.value + wells.sigma * errors,
        "observations": wells,
        "sigma": wells.sigma,
        "manifest": manifest,
        "settings": {},
        "seconds": 1.0,
        "parameters": values,
    }
    return Posterior(**arguments | overrides)


def make_wells(grid, count, name="MW-{}", **columns):
    """Return `count` heads in distinct cells, which are given by `cell` on a mesh."""
    rng = np.random.default_rng(2)
    cells = rng.choice(grid.ny * grid.nx, count, replace=False)
    x, y = (centers.take(cells) for centers in grid.compute_cell_centers())
    defaults = {"cell": cells + 1} if grid.mesh else {"x": x, "y": y}
    if grid.layers > 1:
        defaults["layer"] = np.arange(count) % grid.layers
    names = [name.format(index + 1) for index in range(count)]
    defaults |= {"value": rng.normal(35, 2, count), "sigma": 0.1, "name": names}
    return Observations(**defaults | columns)


def make_boundaries(grid):
    """Return the site arrays of a river, a general-head boundary, wells and areal recharge."""
    maps = {name: np.zeros(grid.shape, bool) for name in ("sfr", "ghb", "wel", "rch")}
    maps["sfr"][0, :, 3 * grid.nx // 4] = maps["ghb"][:, 0, 2:-2] = maps["rch"][0] = True
    maps["wel"][-1, grid.ny // 5 :: 11, 4::7] = True
    return {f"boundary_{name}": cells for name, cells in maps.items()}


def make_transient_posterior(start_date="2008-01-01"):
    """Return a year of heads at 13 wells and of flows at a gauge, with four kinds of parameter."""
    grid, rng = Grid(20, 40, 250, 250, units="m"), np.random.default_rng(3)
    wells = make_wells(grid, 13, "trgw-0-26-{}")
    means = np.append(wells.value, 3000)[:, None, None]
    sigmas = np.append(wells.sigma, 100)[:, None, None]
    curves = means + sigmas * (
        4 * np.sin(np.arange(25) / 2) + rng.normal(size=(14, SAMPLE_COUNT, 1))
    )
    predicted = curves[:, :, 1:13].transpose(1, 0, 2).reshape(SAMPLE_COUNT, -1)
    series = np.repeat(np.arange(14), 12)
    sigma = sigmas.ravel()[series]
    readings = Observations(
        np.append(wells.x, np.nan)[series],
        np.append(wells.y, np.nan)[series],
        predicted.mean(axis=0) + sigma * rng.normal(size=len(series)),
        sigma=sigma,
        name=np.append(wells.name, "gage-1")[series],
        output=np.where(series < 13, "head", "gauge"),
        time=np.tile(TIMES[1:13], 14),
    )
    outputs = (
        Output("head", units="m", times=TIMES),
        Output("gauge", units="m3/d", times=TIMES, is_spatial=False),
    )
    parameters = (
        Parameter("recharge", 0.25, package="rch"),
        Parameter("specific_yield", 0.5, package="sto"),
        Parameter(
            "pumping", 0.2, per="period", shape=(25,), labels=(*range(1, 26),), package="wel"
        ),
    )
    mask = np.ones(grid.shape, bool)
    mask[0, 20:32, 4:8] = False
    return make_smooth_posterior(
        grid,
        readings,
        outputs,
        parameters,
        Clock("d", start_date),
        predicted=predicted,
        mask=mask,
        site_arrays=make_boundaries(grid),
        hydrographs=Hydrographs(series, tuple(curves.astype(np.float32))),
    )


def make_layered_posterior():
    """Return three rectilinear layers, with a warning and a multiplier for each cell."""
    widths, heights = np.abs(np.arange(-12, 12) + 0.5) * 8 + 20, np.linspace(20, 100, 16)
    sizes = {"column_widths": tuple(widths), "row_heights": tuple(heights)}
    grid = Grid(24, 16, widths.mean(), heights.mean(), 3, units="ft", **sizes)
    parameters = (
        Parameter("k33", 1.0, per="layer", shape=(3,), labels=(1, 2, 3), package="npf"),
        Parameter("recharge", 0.3, per="cell", shape=(1, 16, 24), package="rch"),
    )
    return make_smooth_posterior(
        grid,
        make_wells(grid, 18),
        (Output("head", 3, "ft"),),
        parameters,
        site_arrays=make_boundaries(grid),
        warnings=(ResultWarning("outlier", "MW-4 is an outlier, and was not fitted", (3,)),),
    )


def make_rotated_posterior():
    """Return a site with UTM coordinates, long names, three outputs and measurements of K."""
    grid = Grid(24, 16, 50, 50, origin=(512_000, 4_100_000), rotation=20, units="m")
    wells = make_wells(
        grid,
        16,
        "Grundwassermessstelle Nord {}",
        output=["ambient", "drawdown_of_the_long_pumping_test", "tracer", ""] * 4,
        kind=["head", "head", "head", "log_k"] * 4,
    )
    outputs = tuple(Output(name, units="m") for name in wells.output[:3])
    parameters = (Parameter("pumping", 0.3, 12_000), Parameter("storativity", 2.0, 1e-4))
    return make_smooth_posterior(
        grid, wells, outputs, parameters, site_arrays=make_boundaries(grid)
    )


def make_mesh_posterior(grid):
    """Return a posterior on the mesh `grid`, with a constant-head boundary."""
    boundary = np.broadcast_to(grid.compute_cell_centers()[0] < 60, grid.shape)
    outputs = (Output("head", grid.layers, "m"),)
    return make_smooth_posterior(
        grid, make_wells(grid, 10), outputs, site_arrays={"boundary_chd": boundary}
    )


def list_overlapping_texts(figure):
    """Return the pairs of drawn texts that overlap, and (text, "") for each that is cut off."""
    boxes, draw_text = {}, Text.draw

    def record_box(text, renderer):
        if text.get_visible() and text.get_text():
            # `Text`'s own extent omits an annotation's leader line.
            boxes[text] = Text.get_window_extent(text, renderer)
        draw_text(text, renderer)

    with patch.object(Text, "draw", record_box):
        figure.draw_without_rendering()
    pairs = [(a, b) for a, b in combinations(boxes, 2) if boxes[a].fully_overlaps(boxes[b])]
    frame = figure.bbox.padded(1)
    return sorted(tuple(sorted(text.get_text() for text in pair)) for pair in pairs) + [
        (text.get_text(), "")
        for text, box in boxes.items()
        if not (frame.contains(*box.min) and frame.contains(*box.max))
    ]
