"""Ties a cached surrogate to the stored runs that it was trained on.

A simulator's key may miss an input. `RunStore.validate` then replaces the store's directory, which
removes the marker file that each surrogate has in it.
"""

from pathlib import Path

import numpy as np

from ldps_engine.errors import InputError

from ..config import Config
from ..core.workspace import Workspace
from ..data import simulate_pairs
from ..runs import run_all
from ..simulators import LoadedSimulator
from ..simulators.run_store import RunStore, move_to_stale_path
from .cache_keys import get_stage_path
from .trainer import get_checkpoint_path


def discard_stale_surrogate(config: Config, workspace: Workspace) -> None:
    """Rename the cached surrogate and its checkpoint, unless they stem from the stored runs."""
    if (simulator := _get_probed_simulator(config)) is None:
        return
    if simulator not in workspace.validated_simulators:
        simulate_pairs(config, workspace, "validation")  # validates the store
    path = get_stage_path(config, workspace, "surrogate")
    marker_path = _get_marker_path(config, workspace, simulator)
    if not marker_path.exists():
        for stale_path in filter(
            Path.exists, (path, get_checkpoint_path(path), path.with_suffix(".modes"))
        ):
            move_to_stale_path(stale_path)
        marker_path.touch()


def check_simulator_unchanged(config: Config, workspace: Workspace) -> None:
    """Raise `InputError` if the simulator's results have changed since the surrogate's stage."""
    if (simulator := _get_probed_simulator(config)) is None:
        return
    no_fields = np.empty((0, *simulator.grid.shape))  # so that only the probes run
    run_all(
        simulator,
        no_fields,
        workspace.directory,
        workers=workspace.workers,
        cluster=workspace.cluster,
    )
    if not _get_marker_path(config, workspace, simulator).exists():
        raise InputError(
            "the simulator's results changed during training, probably with a file that it reads: "
            "run the command again"
        )


def _get_probed_simulator(config: Config) -> LoadedSimulator | None:
    source = config.site.source
    if isinstance(source, LoadedSimulator) and source.may_have_unhashed_inputs:
        return source
    return None


def _get_marker_path(config: Config, workspace: Workspace, simulator: LoadedSimulator) -> Path:
    directory = RunStore(workspace.directory, simulator).directory
    assert directory is not None
    return directory / f".{get_stage_path(config, workspace, 'surrogate').stem}"
