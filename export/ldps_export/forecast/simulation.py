"""The simulator of a forecast: a site's own or a scenario, with every output that is requested."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import structs

from ldps_engine.core.files import PathLike
from ldps_engine.core.text import format_count
from ldps_engine.errors import InputError, ResultWarning

from ..core.toml_file import prefix_errors, prefix_file_errors
from ..simulators import LoadedSimulator, ModflowSimulator, PythonSimulator
from ..simulators.modflow.obs_files import find_observation
from ..simulators.modflow.outputs import OutputSection
from ..simulators.modflow.run import Program, find_program
from ..simulators.modflow.simulation import Simulation
from ..site_simulator import SiteFile
from .scenario_parameters import declare_recharge, remove_unused_parameter

MAX_DEFAULT_OBSERVATIONS = 200  # each is a file of every run
_K_TOLERANCE = 1e-4  # relative; a scenario's files may have been rewritten with fewer digits
_OUTPUT_ERROR = re.compile(r"`simulator\.outputs\[(\d+)\]`: (.*)", re.DOTALL)


class ForecastSimulator(NamedTuple):
    simulator: LoadedSimulator
    site: SiteFile  # without the parameters that have no effect in the scenario
    end_time: float | None = None  # of a MODFLOW simulation
    warnings: tuple[ResultWarning, ...] = ()


def load_forecast_simulator(
    site: SiteFile, scenario: PathLike | None, names: Sequence[str], series_names: Collection[str]
) -> ForecastSimulator:
    """Load the simulator of `site` or of `scenario`, with its own outputs and the OBS `names`.

    No `names` selects every OBS name. The outputs of MODFLOW in `series_names`, in lower case,
    get all times even if the site gives them one.
    """
    section = site.section
    directory = None if scenario is None else Path(os.path.abspath(scenario))
    if directory is not None and not directory.is_dir():
        raise InputError(f"the scenario {scenario} is not a directory")
    if isinstance(section, ModflowSimulator):
        return _load_modflow(site, section, directory, names, series_names)
    if directory is not None:
        if not isinstance(section, PythonSimulator):
            raise InputError('a scenario needs a simulator of the kind "modflow6" or "python"')
        root = section.file.parent
        file, *files = (
            directory / os.path.relpath(path, root) for path in (section.file, *section.files)
        )
        section = structs.replace(section, file=file, files=tuple(files))
    return ForecastSimulator(site.load_simulator(section), site)


def _load_modflow(
    site: SiteFile,
    section: ModflowSimulator,
    scenario: Path | None,
    names: Sequence[str],
    series_names: Collection[str],
) -> ForecastSimulator:
    find_program(section.executable)
    program = Program(section.executable, None)
    with prefix_file_errors(site.path), prefix_errors(f"`simulator.folder`, {section.folder}"):
        simulation = Simulation(section.folder, section.model, program)
    if scenario is not None:
        with prefix_errors(f"the scenario {scenario}"):
            original, simulation = simulation, Simulation(scenario, section.model, program)
            _check_conductivity(simulation, original)
        site = declare_recharge(site)
    outputs = _extend_outputs(section.outputs, simulation.timing.period_count, series_names)
    added = _list_observation_outputs(simulation, outputs, names)
    warnings: list[ResultWarning] = []
    while True:
        changed = structs.replace(
            section, folder=scenario or section.folder, outputs=(*outputs, *added)
        )
        try:
            simulator = site.load_simulator(changed)
        except InputError as error:
            if scenario is not None and (reduced := remove_unused_parameter(site, error)):
                site = reduced
                continue
            match = _OUTPUT_ERROR.search(str(error))
            if not match or (index := int(match[1]) - len(outputs)) < 0:
                raise
            message = f"cannot forecast '{added.pop(index).name}': {match[2]}"
            message += " in an output of the site file" * message.endswith("`periods`")
            if names:
                raise InputError(message) from error
            warnings.append(ResultWarning("omitted_observation", message))
        else:
            end_time = float(simulation.timing.period_ends[-1])
            return ForecastSimulator(simulator, site, end_time, tuple(warnings))


def _check_conductivity(scenario: Simulation, original: Simulation) -> None:
    """Reject a scenario that changes K: each sample would silently replace that change."""
    if not np.array_equal(scenario.mask, original.mask):
        raise InputError("its grid or active cells differ from those of `simulator.folder`")
    is_changed = scenario.mask & ~np.isclose(scenario.k, original.k, _K_TOLERANCE, 0)
    if is_changed.any():
        cells = format_count(int(is_changed.sum()), "cell")
        raise InputError(
            f"its K differs from that of `simulator.folder` in {cells}, but "
            "each sample replaces K: restore K, and model a barrier with HFB"
        )


def _extend_outputs(
    outputs: Sequence[OutputSection], period_count: int, series_names: Collection[str]
) -> list[OutputSection]:
    """Return `outputs` with their series continued to the last of `period_count` periods.

    Those of another simulation stay as they are, and so do the heads that a drawdown is measured
    from, with any drawdown that shares their times.
    """
    baselines = {
        output.name: output
        for output in outputs
        for other in outputs
        if other.drawdown_from == output.name
    }
    extended = []
    for output in outputs:
        baseline = baselines.get(output.drawdown_from or "")
        if output.folder or output.name in baselines or (baseline and baseline.periods):
            pass
        elif isinstance(output.periods, tuple):
            last = max(output.periods[0], period_count)
            output = structs.replace(output, periods=tuple(range(output.periods[0], last + 1)))
        elif output.name.casefold() in series_names:
            output = structs.replace(output, period=None, time=None, periods="all")
        extended.append(output)
    return extended


def _list_observation_outputs(
    simulation: Simulation, outputs: Sequence[OutputSection], names: Sequence[str]
) -> list[OutputSection]:
    """Return an output for each of `names` that `outputs` lack, or by default for all OBS names."""
    observations, taken = simulation.observations, {output.name.casefold() for output in outputs}
    if not names:
        taken |= {
            output.observation.casefold()
            for output in outputs
            if output.observation and not (output.period or output.time or output.folder)
        }
        counts = Counter(item.name.casefold() for item in observations)
        names = [
            f"{os.path.basename(item.file)}:{item.name}"
            if counts[item.name.casefold()] > 1
            else item.name
            for item in observations
        ]
        if len(names) > MAX_DEFAULT_OBSERVATIONS:
            raise InputError(
                f"the simulation has {len(names):,} OBS names, and at most "
                f"{MAX_DEFAULT_OBSERVATIONS} are forecast by default: select some with --forecast "
                "(names= in Python)"
            )
    else:
        for name in (name for name in names if name.casefold() not in taken):
            try:
                find_observation(observations, name)
            except InputError as error:
                reason = str(error).replace("`observation` is", "the name is")
                listing = ", ".join(output.name for output in outputs)
                raise InputError(f"{reason}; the site's outputs are {listing}") from error
    # In a fixed order, so that the order of `names` does not change the key of the stored runs.
    unique = {name.casefold(): name for name in names if name.casefold() not in taken}
    return [OutputSection(unique[key], observation=unique[key]) for key in sorted(unique)]
