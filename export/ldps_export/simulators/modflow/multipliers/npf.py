"""Multipliers on the arrays of the NPF package whose K is unknown, which has no template."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import ModflowInputs, NpfArray
from ldps_engine.model.manifest import ANISOTROPY_ARRAYS

from ..run import Job
from ..syntax import Edit, append_to_block, apply_edits, find_arrays, remove_settings
from .array_reader import ArrayReader
from .arrays import iterate_arrays
from .packages import Package
from .scales import Scale, list_cells, record_effects, stack_indices
from .selection import list_time_varying_variables

_NPF_ARRAYS = "k", "icelltype", "k22", "k33", "angle1", "angle2", "angle3", "wetdry"


def build_npf_arrays(
    npf: Package, scales: Mapping[str, list[Scale]], reader: ArrayReader
) -> dict[str, NpfArray]:
    """`scales` are by variable."""
    definitions = {array.name: array.get_definition() for array in iterate_arrays(npf)}
    shape, arrays = npf.model.shape, {}
    for name, variable_scales in scales.items():
        is_anisotropy = name in ANISOTROPY_ARRAYS
        original = None
        if name not in definitions:
            if not is_anisotropy:
                continue
            if list_time_varying_variables(npf):
                raise InputError(f"with a TVK package, NPF must define {name.upper()}")
        elif not is_anisotropy or f"{name}overk" in npf.settings:
            original = reader.read(definitions[name], shape)[:, ::-1].copy()
        indices = stack_indices(variable_scales, 0, list_cells(shape))[:, ::-1].copy()
        record_effects(variable_scales, np.ones(shape) if original is None else original, indices)
        arrays[name] = NpfArray(indices, original)
    return arrays


def apply_npf_arrays(
    job: Job, npf_file: str, inputs: ModflowInputs, values: Mapping[str, ArrayLike]
) -> Job:
    """Return `job` with the multipliers `values` on the arrays of its file `npf_file`."""
    text, conductivities = job.files[npf_file], dict(job.conductivities)
    for name, array in inputs.npf_arrays.items():
        factors = inputs.compute_factors(array.indices, values)[:, ::-1]
        if name in conductivities:
            conductivities[name] = conductivities[name] * factors
            continue
        if array.original is None:  # absent, so its ratio to K is 1
            option = f"{name.upper()}OVERK"
            text = append_to_block(remove_settings(text, "OPTIONS", option), "OPTIONS", option)
        else:
            definition = find_arrays(text, _NPF_ARRAYS)[name]
            text = apply_edits(text, [Edit(definition.start, definition.end)])
            factors = array.original[:, ::-1] * factors
        lines = [name.upper(), "INTERNAL", *map(repr, factors.ravel().tolist())]
        text = append_to_block(text, "GRIDDATA", "\n".join(lines))
    return job._replace(files=job.files | {npf_file: text}, conductivities=conductivities)
