"""The result of an inversion."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from ..core.files import PathLike, check_figure_path, check_replaceable
from ..formats import FirstRow
from .dataset import build_dataset
from .ensemble import Ensemble
from .export import export_ensemble
from .storage import load_ensemble, save_dataset
from .summary import format_summary

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Ensemble):
    """An ensemble of S fields conditioned on n observations, and its fit to them.

    `Engine.invert` and `Posterior.load` return one.

    Attributes:
        samples: The fields in the model's transform, (S, ny, nx) or (S, layers, ny, nx). x and y
            increase with the index, layer 0 is the top, and inactive cells are NaN. On an
            unstructured grid the shape is (S, layers, cells), with the cells in MODFLOW's order.
        predicted: Each sample's prediction of each observation, (S, n).
        observations: The observations, in the model's units.
        sigma: The standard deviation of each observation in the likelihood, (n,): measurement
            noise and the networks' error together.
        manifest: The model's manifest, with its grid and the field's transform and units.
        settings: The settings that reproduce the run, and its cost in "gradients" per sample.
            "start_sha256" identifies the latents of a warm start.
        seconds: The wall time of the run.
        mask: Whether each cell is active, (layers, ny, nx); None if the model has no mask.
        ratios: The ratios of K22 and K33 to K, by the names "k22" and "k33", if the model has any.
        warnings: Conditions that affect how to interpret the result.
        sample_indices: The index of each sample, or None if they are consecutive from
            `settings["first_sample"]`. `members` gives the indices in both cases.
        latents: The latent of each sample, (S, C, h, w), for a warm start. None in a result of an
            earlier version.
        parameters: The unknowns beside K, by name: multipliers for MODFLOW, and values for a Python
            simulator. Each is (S,), or (S, n) per layer, period or zone. One per cell has the axes
            of `samples`.
        site_arrays: The model's record of the simulation's input and boundaries, from which
            exports and figures are made.
        hydrographs: Each sample's prediction at all of an output's times, for each well that
            observes an output with a time axis; None if there is no such well.
        stored_chi2: `member_chi2` as the run computed it if the noise is correlated; else None.
        run_counts: The simulator runs that each sample took, (S,), if the samples were corrected
            in the simulator; otherwise None. `predicted` then holds the simulator's readings, and
            `sigma` the measurement noise alone.
    """

    def __repr__(self) -> str:
        return f"<Posterior {self.samples.shape} of {self.manifest.name!r}, χ²/N {self.chi2:.3g}>"

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a result file.

        Args:
            path: A NetCDF file from `save` or `ldps invert`, of this or an earlier version.

        Returns:
            The stored posterior.

        Raises:
            InputError: The file is unreadable, damaged, not a result, or of a later format.
        """
        return load_ensemble(cls, path)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a NetCDF-4 result file atomically.

        Args:
            path: The file to create, or an earlier result to replace.
            overwrite: Whether to replace an existing file that is not a result.

        Raises:
            InputError: The file cannot be written or replaced. Any existing file is then unchanged.
        """
        check_replaceable(path, "result", overwrite)
        save_dataset(build_dataset(self), path)

    def to_xarray(self) -> "xarray.Dataset":
        """Convert the posterior to an xarray dataset.

        Returns:
            The dataset that `xarray.open_dataset` returns for the saved file.
        """
        import xarray

        return xarray.decode_cf(build_dataset(self))

    def summary(self) -> str:
        """Summarize the posterior as text.

        Returns:
            A few lines on the run, the parameters, the fit, the warnings and the largest residuals.
        """
        return format_summary(self)

    def plot(
        self,
        truth: ArrayLike | None = None,
        path: PathLike | None = None,
        *,
        overwrite: bool = False,
    ) -> "Figure":
        """Draw maps of log10 K, the parameters, the hydrographs and the fit to the observations.

        Up to four layers are shown. A grid without coordinates has K by cell number in place of
        maps.

        Args:
            truth: A known field to draw beside the mean, with the shape and the transform of one
                sample.
            path: An image file to write, such as .png, .pdf or .svg.
            overwrite: Whether to replace an existing file that is not a figure.

        Returns:
            The Matplotlib figure. Without `path` it is registered with pyplot, ready to show.

        Raises:
            InputError: `truth` has another shape, or `path` cannot be written or replaced.
        """
        from .plotting import plot_ensemble

        if path is not None:
            check_figure_path(path, overwrite)
        return plot_ensemble(self, truth, path)

    def export(
        self,
        path: PathLike,
        format: str,
        units: str | None = None,
        names: str | None = None,
        keyword: str = "PERMX",
        first_row: FirstRow | None = None,
        *,
        templates: Sequence[PathLike] = (),
        quantiles: Sequence[float] | None = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write K and the parameters for a simulator, or maps of their statistics.

        An export to a directory includes a `parameters.csv` if there are parameters. It removes the
        files that were exported there from another ensemble, and logs their number.

        Args:
            path: A directory for "modflow" and "grdecl", a CSV file for "pest", a directory or
                one .tif file for "geotiff", and a directory or one .vtu file for "vtk".
            format: "modflow", "pest", "grdecl", "geotiff" or "vtk".
            units: The units of K, such as "m/d". By default the simulator's, or mD for "grdecl".
            names: For "pest", the pattern of the names of the cells' K; by default
                `"k_{layer}_{row}_{column}"`, or `"k_{layer}_{cell}"` on an unstructured grid.
            keyword: For "grdecl", the keyword of the array.
            first_row: The side at which rows start, "north" or "south". By default the north, or
                the south for "grdecl".
            templates: For "pest", pyEMU's template files that name the parameters, one for each
                layer. They exclude `names`.
            quantiles: For "geotiff" and "vtk", the levels to map; by default 0.05, 0.5 and 0.95.
            overwrite: Whether to replace files that no export wrote, or that were modified since.

        Returns:
            The paths of the files that were written.

        Raises:
            InputError: An option is invalid or does not apply to `format`, `format` cannot
                describe the grid, a sample has no positive K in an active cell, or a file cannot
                be written or replaced.
        """
        return export_ensemble(
            self, path, format, units, names, keyword, first_row, templates, quantiles, overwrite
        )
