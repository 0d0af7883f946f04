"""The variables of a result file that hold the observations, the fit and the hydrographs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..formats.netcdf_grid import Variable, get_units_attribute, make_variable
from ..model.manifest import Clock, Manifest
from ..observations import Observations
from ..sensors import get_output_indices
from .ensemble import Ensemble
from .hydrographs import Hydrographs

if TYPE_CHECKING:
    import xarray

# The variables that only some results have, by the argument of `Observations` that each holds.
_OPTIONAL_VARIABLES = {
    "time": "well_time",
    "cell": "well_cell",
    "bias_sigma": "bias_sigma",
    "covariance": "covariance",
}
_DIMS = ("observation",)


def build_observation_variables(post: Ensemble) -> dict[str, Variable]:
    """Return the observations, and the variables that describe the fit to them."""
    wells, length_units = post.observations, post.manifest.grid.units
    units = get_units_attribute(*post.units)
    chi2_attrs = {} if post.stored_chi2 is None else {"noise_model": "correlated"}
    source = "the member's" if post.run_counts is None else "the simulator's"
    variables = {
        "well_name": make_variable(_DIMS, wells.name, "name of the well"),
        "well_x": make_variable(_DIMS, wells.x, "x of the well", units=length_units),
        "well_y": make_variable(_DIMS, wells.y, "y of the well", units=length_units),
        "well_layer": make_variable(_DIMS, np.maximum(wells.layer, 0), "layer, counted from 0"),
        "kind": make_variable(_DIMS, wells.kind, "head or log_k"),
        "output": make_variable(_DIMS, wells.output, "the model's output, where one was named"),
        "observed": make_variable(_DIMS, wells.value, "observed value", **units),
        "observed_units": make_variable(_DIMS, post.units, "units of the observed value"),
        "sigma": make_variable(
            _DIMS, wells.sigma, "standard deviation of the measurement noise", **units
        ),
        "sigma_total": make_variable(
            _DIMS, post.sigma, "sigma with the networks' error added", **units
        ),
        "predicted": make_variable(
            ("sample", *_DIMS), post.predicted, f"{source} prediction", **units
        ),
        "residual": make_variable(_DIMS, post.residuals, "observed minus mean predicted", **units),
        "chi2": make_variable(
            ("sample",), post.member_chi2, "chi-square per observation", **chi2_attrs
        ),
    }
    if post.run_counts is not None:
        variables["simulator_runs"] = make_variable(
            ("sample",), post.run_counts, "simulator runs that the member's correction took"
        )
    if not np.isnan(wells.time).all():
        variables["well_time"] = make_time_variable(_DIMS, wells.time, post.manifest.clock)
    if wells.cell.any():
        variables["well_cell"] = make_variable(_DIMS, wells.cell, "cell, from 1; 0 if not given")
    if wells.bias_sigma.any():
        variables["bias_sigma"] = make_variable(
            _DIMS, wells.bias_sigma, "standard deviation of the well's shared error", **units
        )
    if wells.covariance is not None:
        variables["covariance"] = make_variable(
            (*_DIMS, "other_observation"), wells.covariance, "covariance of the measurement noise"
        )
    return variables


def parse_observations(dataset: "xarray.Dataset", noise: float | None) -> Observations:
    """Return the observations of `dataset`, whose relative noise was `noise`."""
    x, y, value, sigma, layer = (
        dataset[key].values for key in ("well_x", "well_y", "observed", "sigma", "well_layer")
    )
    name, kind, output = (dataset[key].values.tolist() for key in ("well_name", "kind", "output"))
    columns: dict[str, Any] = {
        argument: dataset[key].values
        for argument, key in _OPTIONAL_VARIABLES.items()
        if key in dataset
    }
    wells = Observations(x, y, value, None, sigma, name, kind, output, layer, **columns)
    return wells.replace(noise=noise)  # for the record only: `sigma` is already absolute


def parse_stored_chi2(dataset: "xarray.Dataset") -> NDArray[np.float64] | None:
    """Return the χ² of `dataset` if its other variables do not determine it; otherwise None."""
    return dataset["chi2"].values if "noise_model" in dataset["chi2"].attrs else None


def build_hydrograph_variables(post: Ensemble) -> dict[str, Variable]:
    """Return the series of each output as one array, with its times and its wells."""
    if post.hydrographs is None:
        return {}
    row_series, wells = post.hydrographs.row_series, post.observations
    variables = {
        "well_series": make_variable(_DIMS, row_series, "the hydrograph's number; -1 if none")
    }
    first_rows = post.hydrographs.first_rows
    output_indices = np.maximum(get_output_indices(wells, post.manifest), 0)[first_rows]
    for index in np.unique(output_indices).tolist():
        output, series = post.manifest.outputs[index], np.flatnonzero(output_indices == index)
        series_dim, time_dim = f"series_{index}", f"time_{index}"
        names = tuple(wells.name[row] for row in first_rows[series])
        variables |= {
            series_dim: make_variable((series_dim,), series, "the hydrograph's number"),
            f"series_name_{index}": make_variable((series_dim,), names, "name of the well"),
            time_dim: make_time_variable((time_dim,), np.array(output.times), post.manifest.clock),
            f"hydrograph_{index}": make_variable(
                ("sample", series_dim, time_dim),
                np.stack([post.hydrographs.values[number] for number in series], axis=1),
                f"the member's prediction of {output.name}",
                output=output.name,
                **get_units_attribute(output.units),
            ),
        }
    return variables


def parse_hydrographs(dataset: "xarray.Dataset", manifest: Manifest) -> Hydrographs | None:
    """Invert `build_hydrograph_variables`."""
    if "well_series" not in dataset:
        return None
    row_series = dataset["well_series"].values
    values: dict[int, NDArray[np.float32]] = {}
    for index in range(len(manifest.outputs)):
        if (key := f"hydrograph_{index}") in dataset:
            numbers = dataset[f"series_{index}"].values.tolist()
            values.update(zip(numbers, dataset[key].values.swapaxes(0, 1), strict=True))
    return Hydrographs(row_series, tuple(values[number] for number in range(row_series.max() + 1)))


def make_time_variable(dims: tuple[str, ...], times: NDArray[np.float64], clock: Clock) -> Variable:
    attrs = get_units_attribute(clock.units)
    attrs |= {"start_date": clock.start_date} if clock.start_date else {}
    return make_variable(dims, times, "simulation time", **attrs)
