"""A MODFLOW 6 simulation, edited to take any K and to save the requested results."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError

from ..base import NO_DATA_THRESHOLD, Array, RunFailed, write_files
from .cache_key import CanonicalForm
from .grid import GRID_TYPES, LENGTH_UNITS, build_grid
from .mesh import Connections, read_connections
from .obs_files import Observation, format_obs_files, list_observations
from .probe import Probe
from .run import HEAD_FILE, Job, Program, Results, Step, get_array_file
from .snapshot import GENERATED_FILE_PREFIX, SIMULATION_NAME_FILE, Snapshot, get_file_name
from .syntax import (
    ArrayDefinition,
    Edit,
    append_to_block,
    apply_edits,
    find_arrays,
    find_setting,
    parse_block,
    remove_settings,
)
from .timing import TIME_UNITS, Timing, find_steady_periods, format_output_control

TOLERANCE = 1e-6  # absolute; both runs of the comparison get bit-identical arrays

_DIS_ARRAYS = "delr", "delc", "top", "botm", "idomain"
_NPF_ARRAYS = "k", "icelltype", "k22", "k33", "angle1", "angle2", "angle3", "wetdry"
_NPF_FILE = f"{GENERATED_FILE_PREFIX}.npf"
_OC_FILE = f"{GENERATED_FILE_PREFIX}.oc"
_EMPTY_OC = b"BEGIN OPTIONS\nEND OPTIONS\nBEGIN PERIOD 1\nEND PERIOD\n"
_TYPES_WITH_OPTIONAL_OUTPUT = "GWF6", "GWT6", "GWE6"  # mf6 crashes on `_EMPTY_OC` in a PRT model
_ZERO_FACTOR = re.compile(rb"(?i)\bFACTOR[ \t,]+[+-]?[0.]+(?:[DE][+-]?\d+)?(?![^\s,])")


class Selection(NamedTuple):
    """The results that a job saves."""

    steps: set[Step]  # heads at these steps
    full_periods: set[int]  # and at every step of these periods
    observations: list[Observation]
    period_count: int  # later periods are not simulated


class Simulation:
    """Arrays here have the shape `grid.shape`, in MODFLOW's order: row 0 of DIS is north."""

    def __init__(self, directory: Path, model_name: str | None, program: Program) -> None:
        self._program = program
        self.snapshot = snapshot = Snapshot(directory)
        self._root_text = snapshot.expand_includes(SIMULATION_NAME_FILE)
        name_files = _find_flow_models(self._root_text)
        self.name_file = _select_name_file(name_files, model_name)
        self.paths = list(snapshot.sources.values())
        self.name_text = name_text = snapshot.expand_includes(self.name_file)
        self.grid_type, dis_file = _find_grid_file(name_text)
        npf_file = _find_file(name_text, "PACKAGES", "NPF6")
        npf_text = snapshot.expand_includes(npf_file) if npf_file else b""
        definitions = find_arrays(npf_text, _NPF_ARRAYS)
        if npf_file is None or "k" not in definitions:
            raise InputError("the model has no NPF package with a K array")
        tdis_file = _find_file(self._root_text, "TIMING", "TDIS6")
        if tdis_file is None:
            raise InputError(f"{SIMULATION_NAME_FILE} names no TDIS6 file")
        self._tdis_file, tdis_text = tdis_file, snapshot.expand_includes(tdis_file)
        ats = find_setting(tdis_text, "OPTIONS", "ATS6")
        self.timing = Timing(
            tdis_text, snapshot.expand_includes(get_file_name(ats, 2)) if ats else b""
        )
        dis_text = snapshot.expand_includes(dis_file)
        self.connections: Connections | None = None  # of DISU
        bottoms, arrays = self._read_arrays(dis_text, definitions)

        times = TIME_UNITS.values() if self.timing.units == "1" else [self.timing.units]
        lengths = LENGTH_UNITS.values() if self.grid.units == "1" else [self.grid.units]
        # The possible units of K: MODFLOW needs neither unit to be declared.
        self.k_units = [f"{length}/{time}" for length in lengths for time in times]

        cell_types = arrays.get("icelltype", np.zeros(self.grid.shape))
        has_thickstrt = find_setting(npf_text, "OPTIONS", "THICKSTRT") is not None
        convertible = cell_types > 0 if has_thickstrt else cell_types != 0
        self.min_wet_head = np.where(convertible, bottoms, -np.inf)

        self.k: Array = arrays.pop("k")
        scaled_arrays = {
            name: arrays[name]
            for name in ("k22", "k33")
            if name in arrays and not find_setting(npf_text, "OPTIONS", f"{name.upper()}OVERK")
        }
        with np.errstate(all="ignore"):  # inactive cells hold any value
            self.ratios: dict[str, Array] = {
                name: np.where(self.k > 0, values / self.k, 1.0)
                for name, values in scaled_arrays.items()
            }
        self._conductivities = {"k": self.k} | scaled_arrays
        edits = [_redirect_array(name, definitions[name]) for name in self._conductivities]
        unused_options = ["PRINT_FLOWS", "EXPORT_ARRAY_ASCII"]
        if len(name_files) == len(parse_block(self._root_text, "MODELS")):  # no transport model
            unused_options.append("SAVE_SPECIFIC_DISCHARGE")
        self._npf_text = remove_settings(apply_edits(npf_text, edits), "OPTIONS", *unused_options)

        self._canonical_form = CanonicalForm(snapshot)
        self._canonical_form.set_npf_arrays(npf_file, arrays | self.ratios, list(self.ratios))
        # Stored runs of these two kinds of input may be wrong under an unsalted digest: dry cells
        # were tested against a BOTM of 0, and K was replaced in every model that shares the file.
        if self.grid_type == "DIS" and convertible.any() and _has_zero_bottom_factor(dis_text):
            self._canonical_form.add_salt("BOTM FACTOR 0")
        if _count_npf_users(snapshot, name_files.values(), npf_file) > 1:
            self._canonical_form.add_salt("shared NPF")

    @contextmanager
    def open_probe(self) -> Iterator[Probe]:
        """Yield a probe that can read the simulation's array definitions."""
        with tempfile.TemporaryDirectory(prefix="ldps-") as directory:
            write_files(self.snapshot.files, Path(directory))
            yield Probe(self._program, Path(directory))

    @cached_property
    def observations(self) -> list[Observation]:
        return list_observations(self.snapshot)

    @cached_property
    def initial_heads(self) -> Array:
        """STRT, with NaN in the cells that start dry."""
        definitions = find_arrays(self._read_package(self.name_text, "IC6") or b"", ["strt"])
        if not definitions:
            raise InputError("the model has no IC package with a STRT array")
        try:
            with self.open_probe() as probe:
                heads = probe.read_real_array(definitions["strt"], self.grid.shape)
        except RunFailed as error:
            raise self._build_error("MODFLOW cannot read STRT of IC", str(error)) from error
        is_wet = (heads >= self.min_wet_head) & (np.abs(heads) <= NO_DATA_THRESHOLD)
        return np.where(is_wet, heads, np.nan)

    def find_steady_periods(self, name_file: str) -> set[int]:
        """Return the steady periods of the flow model `name_file`."""
        sto_text = self._read_package(self.snapshot.expand_includes(name_file), "STO6")
        return find_steady_periods(sto_text, self.timing.period_count)

    def parse_cell_id(self, words: Sequence[str]) -> tuple[int, ...]:
        """Return the array index of the cell whose CELLID starts `words`."""
        axes = {"DIS": (0, 1, 2), "DISV": (0, 2), "DISU": (2,)}[self.grid_type]
        index = [0, 0, 0]
        for axis, word in zip(axes, [*words, "", ""], strict=False):
            if not (word.isdecimal() and 1 <= int(word) <= self.grid.shape[axis]):
                raise InputError(f"'{' '.join(words)}' is not a cell of the {self.grid_type} grid")
            index[axis] = int(word) - 1
        return tuple(index)

    def build_job(self, selection: Selection, prepare: Callable[[Job], Job]) -> tuple[Job, Results]:
        """Return a job that saves `selection`, and its results with the simulation's own K.

        `prepare` applies the edits of a run whose multipliers are 1. Raises `InputError` unless the
        results then equal those of the original input.
        """
        snapshot, timing = self.snapshot, self.timing
        name_text = remove_settings(self.name_text, "PACKAGES", "OC6")
        name_text = append_to_block(name_text, "PACKAGES", f"OC6 {_OC_FILE}")
        control = format_obs_files(snapshot, selection.observations)
        control[_OC_FILE] = format_output_control(
            selection.steps, timing.period_count, HEAD_FILE, selection.full_periods
        )
        reference = Job(
            snapshot.files | control | {self.name_file: name_text},
            frozenset(snapshot.output_directories),
            {},
            self.min_wet_head,
            tuple(observation.result_file for observation in selection.observations),
            timing.period_ends,
        )
        # A new file, because another model may share the original.
        entries = [entry for entry in parse_block(name_text, "PACKAGES") if entry.keyword == "NPF6"]
        name_text = apply_edits(name_text, [entry.replace_token(1, _NPF_FILE) for entry in entries])
        name_text = remove_settings(name_text, "OPTIONS", "PRINT_INPUT", "PRINT_FLOWS")
        edited_files = {self.name_file: name_text, _NPF_FILE: self._npf_text}
        for name in snapshot.list_files("OC6"):
            owner = snapshot.find_owner(name)
            owner_type = snapshot.references[owner].file_type
            if owner != self.name_file and owner_type in _TYPES_WITH_OPTIONAL_OUTPUT:
                edited_files[name] = _EMPTY_OC
        if selection.period_count < timing.period_count:
            edited_files[self._tdis_file] = timing.format_tdis(selection.period_count)
        job = reference._replace(
            files=reference.files | snapshot.overrides | control | edited_files,
            conductivities=self._conductivities,
        )
        return job, self._compare_results(reference, prepare(job))

    def compute_digest(self, steps: set[Step]) -> str:
        return self._canonical_form.compute_digest(self.name_file, steps, self.timing.period_count)

    def _read_package(self, name_text: bytes, file_type: str) -> bytes | None:
        file = _find_file(name_text, "PACKAGES", file_type)
        return self.snapshot.expand_includes(file) if file else None

    def _read_arrays(
        self, dis_text: bytes, definitions: dict[str, ArrayDefinition]
    ) -> tuple[Array, dict[str, NDArray[Any]]]:
        """Set `grid`, `connections` and `mask`. Return BOTM and the arrays of `definitions`."""
        with self.open_probe() as probe:
            subject = self.grid_type
            try:
                records = probe.read_grid(dis_text, self.grid_type)
                if self.grid_type == "DISU":
                    self.connections = read_connections(dis_text, records["NODES"].item(), probe)
                self.grid = build_grid(self.grid_type, dis_text, records, self.connections, probe)
                arrays: dict[str, NDArray[Any]] = {}
                for name, definition in definitions.items():
                    subject = f"{name.upper()} of NPF"
                    read = probe.read_cell_types if name == "icelltype" else probe.read_real_array
                    arrays[name] = read(definition, self.grid.shape)
            except RunFailed as error:
                raise self._build_error(f"MODFLOW cannot read {subject}", str(error)) from error
        bottoms = records["BOT" if self.grid_type == "DISU" else "BOTM"].reshape(self.grid.shape)
        # Older versions of MODFLOW save no IDOMAIN for DISU.
        self.mask = records.get("IDOMAIN", np.ones(bottoms.size)).reshape(bottoms.shape) > 0
        return bottoms, arrays

    def _compare_results(self, reference: Job, job: Job) -> Results:
        # The simulation's K may be a placeholder that does not converge. Equal input then still
        # gives equal iterates, so both runs use CONTINUE.
        root_text = remove_settings(self._root_text, "OPTIONS", "CONTINUE")
        root = {SIMULATION_NAME_FILE: append_to_block(root_text, "OPTIONS", "CONTINUE")}

        def compute_results(candidate: Job, failure: str) -> Results:
            try:
                candidate = candidate._replace(files=candidate.files | root)
                return candidate.compute_results(self.k, self._program)
            except RunFailed as error:
                raise self._build_error(failure, str(error)) from error

        failures = (
            "the unmodified simulation does not run",
            "the simulation runs, but not with its unknowns in new files",
        )
        with ThreadPoolExecutor() as pool:
            expected, actual = pool.map(compute_results, (reference, job), failures)
        periods = actual.heads.periods
        _check_equal(
            "heads", periods, actual.heads.values[:, self.mask], expected.heads.values[:, self.mask]
        )
        for name, (periods, _, values) in actual.observations.items():
            _check_equal("observations", periods, values, expected.observations[name].values)
        return actual

    def _build_error(self, failure: str, report: str) -> InputError:
        causes = list(self.snapshot.read_errors.values())[:3]
        return InputError("; ".join([*causes, f"{failure}: {report}"]))


def _check_equal(subject: str, periods: NDArray[Any], actual: Array, expected: Array) -> None:
    """Compare the rows of `actual`, saved in `periods`, with the first rows of `expected`."""
    for period, row, expected_row in zip(periods, actual, expected, strict=False):
        if not np.allclose(row, expected_row, rtol=0, atol=TOLERANCE, equal_nan=True):
            raise InputError(
                f"with the simulation's original K, the {subject} differ from those of the "
                f"unmodified simulation by up to {np.abs(row - expected_row).max():.3g} in "
                f"stress period {period}; a python simulator can run it instead"
            )


def _find_grid_file(name_text: bytes) -> tuple[str, str]:
    for grid_type in GRID_TYPES:
        if file := _find_file(name_text, "PACKAGES", f"{grid_type}6"):
            return grid_type, file
    raise InputError("the model has no DIS, DISV or DISU package")


def _find_flow_models(root_text: bytes) -> dict[str, str]:
    """Return the name file of each GWF model, by the model's case-folded name."""
    return {
        os.fsdecode(statement.tokens[2].value).casefold(): get_file_name(statement)
        for statement in parse_block(root_text, "MODELS")
        if statement.keyword == "GWF6" and len(statement.words) > 2
    }


def _select_name_file(name_files: dict[str, str], model_name: str | None) -> str:
    if not name_files:
        raise InputError(f"{SIMULATION_NAME_FILE} names no GWF model")
    if model_name is None and len(name_files) == 1:
        return next(iter(name_files.values()))
    if model_name is None or model_name.casefold() not in name_files:
        names = ", ".join(name_files)
        raise InputError(f"`simulator.model` must name one of its GWF models: {names}")
    return name_files[model_name.casefold()]


def _find_file(name_text: bytes, block: str, file_type: str) -> str | None:
    statement = find_setting(name_text, block, file_type)
    return get_file_name(statement) if statement else None


def _has_zero_bottom_factor(dis_text: bytes) -> bool:
    return bool(_ZERO_FACTOR.search(find_arrays(dis_text, _DIS_ARRAYS)["botm"].records))


def _count_npf_users(snapshot: Snapshot, name_files: Iterable[str], npf_file: str) -> int:
    name_texts = map(snapshot.expand_includes, name_files)
    return sum(_find_file(text, "PACKAGES", "NPF6") == npf_file for text in name_texts)


def _redirect_array(name: str, definition: ArrayDefinition) -> Edit:
    text = f"{name.upper()}\nOPEN/CLOSE {get_array_file(name)} (BINARY)\n"
    return Edit(definition.start, definition.end, text.encode())
