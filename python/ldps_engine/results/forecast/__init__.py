"""The result of a forecast: the simulator's outputs for a posterior ensemble, and for the prior."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.files import PathLike, check_figure_path, check_replaceable
from ..storage import save_dataset
from .dataset import build_dataset
from .quantities import ForecastData, Quantity
from .summary import format_summary

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

__all__ = ["Forecast", "Quantity"]


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(ForecastData):
    """Quantities that the simulator computed for each sample. `forecast[name]` selects one.

    Attributes:
        quantities: Each `Quantity` by name.
        status: The outcome of each posterior sample's run, (S,): "usable", "dry" or "failed".
        prior_status: Likewise for the prior's samples; empty if there are none.
        members: The index of each posterior sample, as in `Posterior.members`.
        level: The probability of the intervals in summaries, files and figures.
        manifest: The model's name and grid, with the clock of the simulation that was run.
        scenario: The scenario's directory, or "" for the site's own simulation.
        last_reading_time: The time of the last observation; None if they have no times.
        warnings: Conditions that affect how to interpret the forecast, the posterior's included.
    """

    def __repr__(self) -> str:
        return f"<Forecast of {', '.join(self.quantities)} from {len(self.status)} samples>"

    def summary(self) -> str:
        """Summarize the forecast as text.

        Returns:
            The counts of runs, the interval of each quantity at its last time, and the warnings.
        """
        return format_summary(self)

    def to_xarray(self) -> "xarray.Dataset":
        """Convert the forecast to an xarray dataset.

        Returns:
            The dataset that `xarray.open_dataset` returns for the saved file.
        """
        import xarray

        return xarray.decode_cf(build_dataset(self), decode_timedelta=False)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a NetCDF-4 file atomically.

        Args:
            path: The file to create, or an earlier forecast to replace.
            overwrite: Whether to replace an existing file that is not a forecast.

        Raises:
            InputError: The file cannot be written or replaced.
        """
        check_replaceable(path, "forecast", overwrite)
        save_dataset(build_dataset(self), path)

    def plot(self, path: PathLike | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw the intervals of the posterior and the prior: series, scalars and maps.

        Args:
            path: An image file to write, such as .png, .pdf or .svg.
            overwrite: Whether to replace an existing file that is not a figure.

        Returns:
            The Matplotlib figure. Without `path` it is registered with pyplot, ready to show.

        Raises:
            InputError: `path` cannot be written or replaced.
        """
        from .figure import plot_forecast

        if path is not None:
            check_figure_path(path, overwrite)
        return plot_forecast(self, path)
