"""Forward models: field → named outputs. Each kind is a `[simulator]` table of the TOML file."""

from collections.abc import Mapping

from ldps_engine.errors import InputError
from ldps_engine.model.grids import Grid
from ldps_engine.model.manifest import Field

from .base import LoadedSimulator, Mask, RunDry, RunFailed
from .darcy import DarcySimulator, get_default_simulator
from .function import LoadedFunctionSimulator, PythonSimulator
from .modflow import ModflowSimulator
from .pairs import PairsSection
from .parameters import ParameterSection

Simulator = DarcySimulator | ModflowSimulator | PythonSimulator

__all__ = [
    "DarcySimulator",
    "LoadedFunctionSimulator",
    "LoadedSimulator",
    "ModflowSimulator",
    "PythonSimulator",
    "RunDry",
    "RunFailed",
    "Simulator",
    "get_default_simulator",
    "load_simulator",
]


def load_simulator(
    section: Simulator | PairsSection,
    grid: Grid | None,
    unknown: Field,
    mask: Mask | None,
    parameters: Mapping[str, ParameterSection],
) -> LoadedSimulator:
    """Load `section` with the site's `parameters`, which only some kinds take."""
    if isinstance(section, ModflowSimulator | PythonSimulator):
        return section.load(grid, unknown, mask, parameters)
    if parameters:
        raise InputError('`parameters` need a simulator of the kind "modflow6" or "python"')
    return section.load(grid, unknown, mask)
