"""The samples that a forecast runs: a posterior's, and draws from the site's prior."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, structs
from numpy.typing import NDArray

from ldps_engine.model.layout import ParameterValues
from ldps_engine.model.manifest import Parameter

from ..core.raster import Raster, build_raster
from ..core.toml_file import convert_tables, prefix_file_errors
from ..priors import Prior
from ..priors.cells import build_cell_prior
from ..priors.parameters import ParameterPrior, build_parameter_priors
from ..simulators import LoadedSimulator
from ..site_simulator import SiteFile


class _PriorTables(Struct):
    seed: Annotated[int, Meta(ge=0)] = 0
    prior: Prior | None = None


class SiteSamples:
    """Supplies `simulator`, which was loaded from `site`, with fields and parameters."""

    def __init__(self, site: SiteFile, simulator: LoadedSimulator, is_scenario: bool) -> None:
        """Raises `InputError` unless the simulator's parameters are those of `site.matcher`.

        A scenario may have other stress periods than the posterior.
        """
        self._site, self._simulator = site, simulator
        self._inverted = {item.name: item for item in site.matcher.manifest.parameters}
        site.matcher.check_field(simulator)
        site.matcher.check_parameters(
            tuple(map(self._adopt_periods, simulator.parameters))
            if is_scenario
            else simulator.parameters
        )

    def draw_prior(self, count: int) -> tuple[NDArray[Any], ParameterValues] | None:
        """Return the first `count` training draws, or all there are; None if there is no prior."""
        simulator, (seed, prior) = self._simulator, structs.astuple(self._prior_tables)
        if prior is None:
            return None
        with prefix_file_errors(self._site.path):
            raster = self._raster
            cell_prior = build_cell_prior(
                prior, raster, simulator.unknown, simulator.original_field
            )
            draw = cell_prior.create_sampler("train")
            grid = simulator.grid if prior.is_on_cells() else raster.grid
            indices = range(min(count, prior.count_fields(grid, "train") or count))
            fields = [draw(np.random.default_rng([seed, 0, index]), index) for index in indices]
        return np.array(fields, np.float32), {
            name: self._parameter_priors[name].draw_values(seed, "train", indices)
            for name in self._inverted
        }

    def convert_parameters(self, values: ParameterValues, indices: list[int]) -> ParameterValues:
        """Return the posterior `values` of the samples `indices` as the simulator takes them.

        No data inform a stress period that only a scenario has, so its value is a prior draw.
        """
        converted = {name: values[name] for name in self._inverted}
        for parameter in self._simulator.parameters:
            inverted = self._inverted.get(parameter.name)
            if inverted is not None and inverted.labels != parameter.labels:
                prior, seed = self._parameter_priors[parameter.name], self._prior_tables.seed
                draws = converted[parameter.name] = prior.draw_values(seed, "validation", indices)
                _, columns, inverted_columns = np.intersect1d(
                    parameter.labels, inverted.labels, return_indices=True
                )
                draws[:, columns] = values[parameter.name][:, inverted_columns]
        return converted

    def _adopt_periods(self, parameter: Parameter) -> Parameter:
        """Return `parameter` with the posterior's periods, if both have a value for each period."""
        inverted = self._inverted.get(parameter.name)
        if inverted is None or not parameter.per == inverted.per == "period":
            return parameter
        return structs.replace(parameter, shape=inverted.shape, labels=inverted.labels)

    @cached_property
    def _prior_tables(self) -> _PriorTables:
        with prefix_file_errors(self._site.path):
            return convert_tables(self._site.tables, _PriorTables, Path(self._site.path).parent)

    @cached_property
    def _raster(self) -> Raster:
        return build_raster(self._simulator.grid, self._simulator.mask)

    @cached_property
    def _parameter_priors(self) -> dict[str, ParameterPrior]:
        variograms = {name: section.variogram for name, section in self._site.parameters.items()}
        with prefix_file_errors(self._site.path):
            priors = build_parameter_priors(self._simulator.parameters, variograms, self._raster)
        return {prior.parameter.name: prior for prior in priors}
