"""The on-disk cache of simulator runs."""

import hashlib
import logging
import math
import uuid
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldps_engine.core.files import PathLike, write_atomically
from ldps_engine.errors import InputError
from ldps_engine.model.layout import StateLayout

from ..core.digests import get_grid_key
from .base import LoadedSimulator, RunDry, RunFailed, compute_files_digest

PROBE_COUNT = 2  # runs that are stored with their fields, so that they can be repeated
RELATIVE_TOLERANCE = 1e-6  # of a repeated run: a few ULPs of float32
MAX_DEVIATION_RATIO = 10  # of a stored run's deviation from its repetitions to their own scatter

Outcome = NDArray[np.float32] | RunFailed  # a run's state, or its error
Probe = tuple[NDArray[Any], NDArray[np.float32]]  # a field and its state


class RunStore:
    """One file per run, named by its input's digest, in a directory named by the simulator's.

    An input is a field, or for a simulator with parameters a row of `pack_inputs`.
    The directory is created in `parent_directory`. If that is None, nothing is stored.
    """

    def __init__(self, parent_directory: PathLike | None, simulator: LoadedSimulator) -> None:
        self.directory, self._simulator = None, simulator
        # A prior's width does not change a run. Nor does a multiplier of 1, so multipliers belong
        # to the key of a run, and a Python simulator's arguments to that of the directory.
        definitions = [
            (p.name, p.shape, p.labels, p.package, p.variable) for p in simulator.parameters
        ]
        self._has_multipliers = any(parameter.package for parameter in simulator.parameters)
        input_arrays = {
            name: array.tobytes()
            for name, array in simulator.site_arrays.items()
            if name.startswith("input_")
        }
        self._multiplier_key = msgspec.json.encode(
            [definitions, compute_files_digest(input_arrays)]
        )
        self._is_probed, self._stores_probes = simulator.may_have_unhashed_inputs, False
        # The suffix includes the retry key, so cached failures are retried when that changes.
        retry_key = simulator.retry_key
        retry_suffix = f".{_compute_digest(retry_key.encode())[:8]}" if retry_key else ""
        self._error_suffixes = {RunDry: ".dry", RunFailed: f"{retry_suffix}.failed"}
        if parent_directory is None:
            return
        # No version in this key: a run depends on the simulator alone, and is costly.
        grid_key = get_grid_key(simulator.grid)
        arguments = [] if self._has_multipliers else definitions
        key = msgspec.json.encode([simulator.identity, grid_key, simulator.unknown, *arguments])
        digest = _compute_digest(key + simulator.state_mask.tobytes())
        self.directory = Path(parent_directory, f"runs-{digest}").absolute()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot create {self.directory}: {error.strerror}") from error

        # A new run must not serve as the probe of older runs that were never validated.
        self._stores_probes = self._is_probed and (
            self._get_probe_path(0).exists() or not any(self.directory.glob("[!.]*"))
        )

    def validate(self, fields: NDArray[Any], run: Callable[[NDArray[Any]], list[Outcome]]) -> None:
        """Repeat the probe runs with `run`. If they have changed, start an empty store.

        This detects a change to an input that is not hashed, such as a file that a subprocess
        reads. The first release stored no probes, so the first and last stored run of `fields`
        become them.
        """
        if self.directory is None or not self._is_probed:
            return
        if not (probes := self._read_probes() or self._adopt_probes(fields)):
            return
        probe_fields, stored_states = map(np.stack, zip(*probes, strict=True))

        def repeat_probes() -> NDArray[np.float32]:
            outcomes = run(probe_fields)
            for outcome in outcomes:
                if isinstance(outcome, RunFailed):
                    raise InputError(
                        f"the simulator now fails on a field whose run is stored: {outcome}. "
                        f"Repair it, or delete {self.directory} if it was changed on purpose"
                    )
            return np.array(outcomes)

        repetitions = [repeat_probes()]
        layout = self._simulator.state_layout
        if _is_reproduced(layout, stored_states, repetitions):
            return
        repetitions += [repeat_probes(), repeat_probes()]  # the simulator may be nondeterministic
        if not _is_reproduced(layout, stored_states, repetitions):
            backup = move_to_stale_path(self.directory)
            self.directory.mkdir()
            logging.getLogger(__name__).warning(
                "The simulator does not reproduce its stored runs: they were moved to %s", backup
            )

    def read(self, field: NDArray[Any]) -> Outcome | None:
        """Return the stored outcome of `field`, or None if there is none."""
        if (path := self._get_path(field)) is None:
            return None
        try:
            return np.load(path.with_suffix(".npy"))
        except (OSError, ValueError, EOFError):  # not run yet, or truncated by a power failure
            pass
        for error_type, suffix in self._error_suffixes.items():
            if path.with_suffix(suffix).exists():
                return error_type(path.with_suffix(suffix).read_text("utf-8", "replace"))
        return None

    def write(self, field: NDArray[Any], outcome: Outcome) -> None:
        """Store `outcome` as that of `field`, atomically."""
        if (path := self._get_path(field)) is None:
            return
        if isinstance(outcome, RunFailed):
            suffix = self._error_suffixes[RunDry if isinstance(outcome, RunDry) else RunFailed]
            with write_atomically(path.with_suffix(suffix)) as temporary_path:
                temporary_path.write_text(str(outcome), "utf-8", "replace")
        else:
            with write_atomically(path.with_suffix(".npy")) as temporary_path:
                np.save(temporary_path, outcome)
            if self._stores_probes:
                self._write_probe(field, outcome)

    def _get_probe_path(self, index: int) -> Path:
        assert self.directory is not None
        return self.directory / f".probe-{index}.npz"

    def _read_probes(self) -> list[Probe]:
        probes = []
        for path in filter(Path.exists, map(self._get_probe_path, range(PROBE_COUNT))):
            try:
                with path.open("rb") as file, np.load(file) as arrays:
                    probes.append((arrays["field"], arrays["state"]))
            except (ValueError, EOFError, zipfile.BadZipFile):  # truncated by a power failure
                path.unlink()
        return probes

    def _write_probe(self, field: NDArray[Any], state: NDArray[np.float32]) -> None:
        """Store the run as a probe, unless there are `PROBE_COUNT` already."""
        for path in map(self._get_probe_path, range(PROBE_COUNT)):
            if not path.exists():
                with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                    np.savez(file, field=field, state=state)
                return

    def _adopt_probes(self, fields: NDArray[Any]) -> list[Probe]:
        """Store the first and last stored usable run of `fields` as the probes, and return them."""
        usable = [i for i, field in enumerate(fields) if isinstance(self.read(field), np.ndarray)]
        for i in sorted({*usable[:1], *usable[-1:]}):
            self._write_probe(fields[i], np.asarray(self.read(fields[i])))
            self._stores_probes = True
        return self._read_probes()

    def _get_path(self, field: NDArray[Any]) -> Path | None:
        """Return the path of the file for `field`, without its suffix."""
        if self.directory is None:
            return None
        values, prefix = np.asarray(field, float).ravel(), b""
        if self._has_multipliers:
            cell_count = math.prod(self._simulator.grid.shape)
            if (values[cell_count:] == 1).all():
                values = values[:cell_count]
            else:
                prefix = self._multiplier_key
        return self.directory / _compute_digest(prefix + values.tobytes())


def pack_inputs(
    simulator: LoadedSimulator, fields: NDArray[Any], parameters: Mapping[str, ArrayLike] | None
) -> NDArray[Any]:
    """Return `fields`, or if `simulator` has parameters, rows of each field and their values."""
    layout, count = simulator.parameter_layout, len(fields)
    if not (values := layout.complete(parameters, count)):
        return fields
    grid = simulator.grid
    if np.shape(fields)[1:] not in (grid.shape, grid.get_public_shape()):
        raise InputError(f"`field` has shape {np.shape(fields)[1:]}; expected {grid.shape}")
    blocks = zip([fields, *values.values()], layout.slices, strict=True)
    return np.hstack([np.reshape(block, (count, part.stop - part.start)) for block, part in blocks])


def run_input(simulator: LoadedSimulator, row: NDArray[Any]) -> NDArray[np.float64]:
    """Run `simulator` on one row of `pack_inputs`."""
    if not simulator.parameters:
        return simulator.run(row)
    field, *values = (row[part] for part in simulator.parameter_layout.slices)
    names = (parameter.name for parameter in simulator.parameters)
    return simulator.run(field.reshape(simulator.grid.shape), dict(zip(names, values, strict=True)))


def move_to_stale_path(path: Path) -> Path:
    """Rename the cached file or directory `path`, so that it is kept but never used."""
    return path.rename(path.with_name(f"stale-{path.name}-{uuid.uuid4().hex[:8]}"))


def _is_reproduced(
    layout: StateLayout, stored: NDArray[np.float32], repetitions: list[NDArray[np.float32]]
) -> bool:
    """Return whether the states `stored` match their `repetitions` in each time and layer.

    They may differ by rounding, or by as much as the scatter of the repetitions explains.
    """
    stored_blocks = layout.split(np.nan_to_num(stored))
    repeated_blocks = layout.split(np.nan_to_num(np.array(repetitions, float)))
    axes = 0, 3, 4  # leaves the times and layers, whose magnitudes may differ
    for expected, actual in zip(stored_blocks, repeated_blocks, strict=True):
        deviation = np.abs(actual.mean(axis=0) - expected)
        is_equal = deviation.max(axes) <= RELATIVE_TOLERANCE * np.abs(expected).max(axes)
        scatter = np.sqrt(actual.var(axis=0).mean(axes))
        is_within_scatter = np.sqrt((deviation**2).mean(axes)) <= MAX_DEVIATION_RATIO * scatter
        if not np.all(is_equal | is_within_scatter):
            return False
    return True


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
