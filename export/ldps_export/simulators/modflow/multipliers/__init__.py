"""Multipliers on the arrays and list columns of a MODFLOW 6 simulation."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import Contents, ModflowInputs, NpfArray, Replacement
from ldps_engine.model.manifest import Parameter

from ...parameters import ParameterSection, check_parameter_names, list_zone_files
from ..run import Job
from ..simulation import Simulation
from ..snapshot import DISABLED_OPTIONS, GENERATED_FILE_PREFIX, Snapshot, get_file_name
from ..syntax import apply_edits, parse_block, remove_settings
from .array_reader import ArrayReader
from .builder import RECHARGE, Builder, NoEffectError, ScaledInput, Source
from .inventory import list_fixed_inputs, map_boundaries
from .npf import apply_npf_arrays
from .packages import Package
from .scales import Scale
from .templates import Template, join_indices

__all__ = ["DEFAULT_RECHARGE", "Multipliers", "PackageScales", "load_multipliers"]

DEFAULT_RECHARGE = ParameterSection(sd_ln=0.25)

# By a package's type and its number among those of the type, and then by variable.
PackageScales = dict[tuple[str, int], dict[str, list[Scale]]]

_RUN_PREFIX = f"{GENERATED_FILE_PREFIX}.input."
_REDIRECTED_PATH = re.compile(rb"(?<![^\s,])" + GENERATED_FILE_PREFIX.encode() + rb"\d+_[\w.-]*")


class _Redirect(NamedTuple):
    """A package that a run reads from a rendered file."""

    name_file: str
    expanded_text: bytes  # of the name file, for a job in which OPEN/CLOSE supplies its packages
    file_type: str
    number: int  # among the packages of `file_type`, from 1
    file_name: str


class _RunInputs(NamedTuple):
    inputs: ModflowInputs
    redirects: tuple[_Redirect, ...]
    name_file: str  # of the model whose K is unknown


@dataclass(frozen=True, eq=False, kw_only=True)
class Multipliers:
    parameters: tuple[Parameter, ...]
    fixed_inputs: tuple[str, ...]  # common parameters that are absent, such as "sto sy"
    initial_head_names: tuple[str, ...]  # the parameters that multiply STRT of a flow model
    site_arrays: dict[str, NDArray[Any]]  # `input_*` and `boundary_*`
    files: tuple[Path, ...]  # of zones
    run_inputs: tuple[_RunInputs, ...]  # one for each simulation
    flow_scales: tuple[PackageScales, ...]  # of each simulation's flow model

    def apply(self, job: Job, values: Mapping[str, ArrayLike], index: int = 0) -> Job:
        """Return `job`, of simulation `index`, with the multipliers `values`. The default is 1."""
        inputs, redirects, name_file = self.run_inputs[index]
        values = {p.name: values.get(p.name, np.ones(p.size)) for p in self.parameters}
        files = job.files | inputs.render_files(values, _RUN_PREFIX)
        for redirect in redirects:
            text = files[redirect.name_file]
            if any(entry.keyword == "OPEN/CLOSE" for entry in parse_block(text, "PACKAGES")):
                text = redirect.expanded_text
            entries = [e for e in parse_block(text, "PACKAGES") if e.keyword == redirect.file_type]
            edit = entries[redirect.number - 1].replace_token(1, _RUN_PREFIX + redirect.file_name)
            files[redirect.name_file] = apply_edits(text, [edit])
        job = job._replace(files=files)
        if inputs.npf_arrays:
            entries = [e for e in parse_block(files[name_file], "PACKAGES") if e.keyword == "NPF6"]
            job = apply_npf_arrays(job, get_file_name(entries[0]), inputs, values)
        return job


def load_multipliers(
    simulation: Simulation,
    sections: Mapping[str, ParameterSection],
    others: Sequence[Simulation] = (),
) -> Multipliers:
    """Prepare the multipliers of `sections`, and by default one on recharge.

    Args:
        simulation: The main simulation.
        sections: The `[parameters.NAME]` tables.
        others: Further simulations on the same grid, to which the same multipliers apply.

    Raises:
        InputError: If a parameter selects nothing, or input that cannot be multiplied exactly.
    """
    check_parameter_names(sections)
    with ExitStack() as cleanup:
        sources = [Source(each, ArrayReader(each, cleanup)) for each in (simulation, *others)]
        builder, excluded = _build_with_default(sources, sections)
        site_arrays: dict[str, NDArray[Any]] = {}
        for source in sources:
            for package_type, cells in map_boundaries(source.flow_model, source.reader):
                name = f"boundary_{package_type}"
                site_arrays[name] = cells | site_arrays.get(name, False)
    parameters = tuple(scale.parameter for scale in builder.scales)
    if parameters:
        site_arrays |= _build_export_inputs(parameters, sources, builder.inputs).to_arrays()
    excluded |= {(package, name) for package, scales in builder.targets.items() for name in scales}
    fixed_inputs = [
        label
        for source in sources
        for model in source.models
        for label in list_fixed_inputs(model, source, excluded)
    ]
    initial_head_names = tuple(
        scale.parameter.name
        for package, scales in builder.targets.items()
        if package.type == "ic" and any(package.model is source.flow_model for source in sources)
        for scale in scales["strt"]
    )
    return Multipliers(
        parameters=parameters,
        fixed_inputs=tuple(dict.fromkeys(fixed_inputs)),
        initial_head_names=initial_head_names,
        site_arrays=site_arrays,
        files=list_zone_files(sections),
        run_inputs=tuple(
            _build_run_inputs(parameters, source, scaled)
            for source, scaled in zip(sources, builder.inputs, strict=True)
        ),
        flow_scales=tuple(
            {
                (package.type, package.number): scales
                for package, scales in builder.targets.items()
                if package.model is source.flow_model
            }
            for source in sources
        ),
    )


def _build_with_default(
    sources: Sequence[Source], sections: Mapping[str, ParameterSection]
) -> tuple[Builder, set[tuple[Package, str]]]:
    """Return the builder, and the recharge packages if all their recharge was found to be 0."""
    packages = [p for source in sources for p in source.flow_model.packages if p.type == "rch"]
    names = {*sections, *(section.variable or "" for section in sections.values())}
    if not packages or RECHARGE in map(str.lower, names):
        return Builder(sources, sections), set()
    try:
        return Builder(sources, {RECHARGE: DEFAULT_RECHARGE, **sections}), set()
    except InputError as error:
        builder = Builder(sources, sections)  # raises if the default was not the cause
        if isinstance(error, NoEffectError):
            return builder, {(package, RECHARGE) for package in packages}
        warnings.warn(f"recharge is held fixed: {error}", stacklevel=1)
        return builder, set()


def _build_run_inputs(
    parameters: Sequence[Parameter], source: Source, scaled: ScaledInput
) -> _RunInputs:
    texts = {
        template: remove_settings(template.text, "OPTIONS", *DISABLED_OPTIONS)
        for template in scaled.templates
    }
    redirects = tuple(
        _Redirect(p.model.name_file, p.model.name_text, p.entry.keyword, p.number, template.name)
        for p, template in scaled.package_templates.items()
    )
    inputs = _build_inputs(parameters, texts, (), scaled.npf_arrays)
    return _RunInputs(inputs, redirects, source.simulation.name_file)


def _build_export_inputs(
    parameters: Sequence[Parameter], sources: Sequence[Source], scaled_inputs: Sequence[ScaledInput]
) -> ModflowInputs:
    """Unlike a run's, these keep the simulation's options and paths."""
    texts: dict[Template, bytes] = {}
    replacements = []
    for source, scaled in zip(sources, scaled_inputs, strict=True):
        snapshot = source.simulation.snapshot
        directory = f"{snapshot.directory.name}/" * (len(sources) > 1)
        texts |= {t: _restore_paths(t.text, snapshot) for t in scaled.templates}
        for package, template in scaled.package_templates.items():
            entry, model = package.entry, package.model
            line = _restore_paths(model.name_text[entry.start : entry.end], snapshot)
            replacements.append(
                Replacement(
                    _make_printable(directory + snapshot.original_paths[model.name_file]),
                    _make_printable(line.decode(errors="replace")),
                    entry.keyword,
                    template.name,
                    _make_printable(package.declared_name),
                )
            )
    return _build_inputs(parameters, texts, tuple(replacements), scaled_inputs[0].npf_arrays)


def _build_inputs(
    parameters: Sequence[Parameter],
    texts: Mapping[Template, bytes],
    replacements: tuple[Replacement, ...],
    npf_arrays: dict[str, NpfArray],
) -> ModflowInputs:
    sizes = {parameter.name: parameter.size for parameter in parameters}
    return ModflowInputs(
        Contents(sizes, tuple(template.name for template in texts), replacements, (*npf_arrays,)),
        tuple(texts.values()),
        np.concatenate([[], *(block for template in texts for block in template.originals)]),
        join_indices([block for template in texts for block in template.indices]),
        npf_arrays,
    )


def _restore_paths(text: bytes, snapshot: Snapshot) -> bytes:
    """Return `text` with the paths that `snapshot` redirected as the simulation spells them."""

    def restore_path(match: re.Match[bytes]) -> bytes:
        path = snapshot.original_paths.get(match[0].decode())
        return b"'%s'" % os.fsencode(path) if path else match[0]

    return _REDIRECTED_PATH.sub(restore_path, text)


def _make_printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)[
        :500
    ].strip()
