"""MODFLOW 6 input with multipliers applied, for training runs and for `ldps export`.

Each package that a parameter scales is a template: its text, with a slot in place of each scaled
number. A slot's value is its original number times the multipliers that its row of indices selects
from the concatenated parameters. The index −1 selects 1.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..model.constraints import Count
from .layout import Shape

SLOT = b"\x00"  # in a template, stands for the next slot's value
FILE_PREFIX = b"\x01"  # stands for the prefix of the rendered files' names

_HEADER = b"# Written by ldps-engine: a package with its multipliers applied.\n"
_SEPARATOR = b"\x02"  # between the templates in the array `input_text`

Array = NDArray[np.float64]
Indices = NDArray[np.int32]
FileName = Annotated[str, Meta(pattern=r"\A[a-z0-9][a-z0-9_-]{0,63}\.[a-z]{2,4}\Z")]
Line = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]*\Z", max_length=2000)]
NpfName = Annotated[str, Meta(pattern=r"\A(k22|k33|angle[123]|wetdry)\Z")]


class Replacement(Struct, frozen=True):
    """A line of a name file's PACKAGES block, which must name a rendered file."""

    name_file: Line  # for display
    original_line: Line
    file_type: Line  # such as "WEL6"
    file_name: FileName  # without the prefix
    package_name: Line  # empty if the line gives none

    def format_line(self, prefix: str) -> str:
        return f"{self.file_type} {prefix}{self.file_name} {self.package_name}".rstrip()


class Contents(Struct, frozen=True):
    """The array `input_contents`, as JSON."""

    parameter_sizes: dict[str, Count]  # in the order of concatenation
    file_names: tuple[FileName, ...]  # one for each template, without the prefix
    replacements: tuple[Replacement, ...] = ()
    npf_names: tuple[NpfName, ...] = ()


@dataclass(frozen=True, eq=False)
class NpfArray:
    """An array of NPF that has multipliers. Its rows start in the south, as a field's do."""

    indices: Indices  # (layers, ny, nx, n)
    original: Array | None  # None if the array is proportional to K


@dataclass(frozen=True, eq=False)
class ModflowInputs:
    contents: Contents
    templates: tuple[bytes, ...]
    originals: Array  # (slots,), over all templates
    indices: Indices  # (slots, n)
    npf_arrays: dict[str, NpfArray]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], shape: Shape) -> Self | None:
        """Return the inputs in the `input_*` arrays of a model or a result, or None if it has none.

        Raises `InputError` if they are inconsistent, with each other or with the grid's `shape`.
        """
        if "input_contents" not in arrays:
            return None
        try:
            contents = msgspec.json.decode(_get_bytes(arrays, "input_contents"), type=Contents)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(f"the array input_contents is damaged: {error}") from error
        text, size = _get_bytes(arrays, "input_text"), sum(contents.parameter_sizes.values())
        names = contents.file_names
        if not text.count(_SEPARATOR) == len(names) == len(set(names)):
            raise InputError(f"the array input_text must hold {len(names)} distinct files")
        slot_shape = (text.count(SLOT),)
        npf_arrays = {
            name: NpfArray(
                _get_indices(arrays, f"input_{name}_indices", shape, size),
                _get_reals(arrays, f"input_{name}", shape) if f"input_{name}" in arrays else None,
            )
            for name in contents.npf_names
        }
        return cls(
            contents,
            tuple(text.split(_SEPARATOR)[:-1]),
            _get_reals(arrays, "input_originals", slot_shape),
            _get_indices(arrays, "input_indices", slot_shape, size),
            npf_arrays,
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        text = b"".join(template + _SEPARATOR for template in self.templates)
        arrays: dict[str, NDArray[Any]] = {
            "input_contents": np.frombuffer(msgspec.json.encode(self.contents), np.uint8),
            "input_text": np.frombuffer(text, np.uint8),
            "input_originals": self.originals,
            "input_indices": self.indices,
        }
        for name, array in self.npf_arrays.items():
            arrays[f"input_{name}_indices"] = array.indices
            if array.original is not None:
                arrays[f"input_{name}"] = array.original
        return arrays

    def render_files(self, values: Mapping[str, ArrayLike], prefix: str) -> dict[str, bytes]:
        """Return each file by its name, which starts with `prefix`, with multipliers `values`."""
        numbers = (self.originals * self.compute_factors(self.indices, values)).tolist()
        files, start = {}, 0
        for name, template in zip(self.contents.file_names, self.templates, strict=True):
            stop = start + template.count(SLOT)
            text = template.replace(FILE_PREFIX, prefix.encode()).replace(b"%", b"%%")
            files[prefix + name] = _HEADER + text.replace(SLOT, b"%r") % tuple(numbers[start:stop])
            start = stop
        return files

    def describe_replacements(self, prefix: str) -> list[str]:
        """Return the instructions that make the simulation read the files named with `prefix`."""
        lines = []
        for replacement in self.contents.replacements:
            lines += [
                f"In {replacement.name_file}, replace the line",
                f"    {replacement.original_line}",
                "with",
                f"    {replacement.format_line(prefix)}",
            ]
        return lines

    def compute_npf_arrays(
        self, k: Array, ratios: Mapping[str, NDArray[np.floating]], values: Mapping[str, ArrayLike]
    ) -> dict[str, Array]:
        """Return the arrays of NPF that change with `k` or with the multipliers `values`, but K.

        Args:
            k: K, (layers, ny, nx) with rows from the south, as all arrays here are.
            ratios: K22 / K and K33 / K, where the simulation gives them as conductivities.
            values: The multipliers by name.
        """
        arrays: dict[str, Array] = {name: k * ratio for name, ratio in ratios.items()}
        for name, array in self.npf_arrays.items():
            original = arrays.get(name, k) if array.original is None else array.original
            arrays[name] = original * self.compute_factors(array.indices, values)
        return arrays

    def compute_factors(self, indices: Indices, values: Mapping[str, ArrayLike]) -> Array:
        """Return the product of the multipliers that the last axis of `indices` selects."""
        blocks = []
        for name, size in self.contents.parameter_sizes.items():
            blocks.append(np.ravel(np.asarray(values.get(name, ()), dtype=float)))
            if len(blocks[-1]) != size:
                raise InputError(
                    f"the parameter '{name}' has {len(blocks[-1])} values; expected {size}"
                )
        factors: Array = np.concatenate([*blocks, [1.0]])[indices].prod(axis=-1)
        return factors


def remove_markers(text: bytes) -> bytes:
    """Return `text` with a space for each control character that has a meaning in a template."""
    return text.translate(bytes.maketrans(SLOT + FILE_PREFIX + _SEPARATOR, b"   "))


def get_sample_prefix(sample_index: int) -> str:
    return f"input_{sample_index:04}_"


def is_rendered_file(path: Path) -> bool:
    """Whether `path` has the name and the first line of an exported sample's package file."""
    if not re.fullmatch(r"input_\d{4,}_[\w-]+\.[a-z]+", path.name):
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def _get_array(arrays: Mapping[str, NDArray[Any]], name: str, kinds: str) -> NDArray[Any]:
    if name not in arrays:
        raise InputError(f"the array {name} is missing")
    if arrays[name].dtype.kind not in kinds:
        raise InputError(f"the array {name} cannot have the type {arrays[name].dtype}")
    return arrays[name]


def _get_bytes(arrays: Mapping[str, NDArray[Any]], name: str) -> bytes:
    return _get_array(arrays, name, "u").astype(np.uint8).tobytes()


def _get_reals(arrays: Mapping[str, NDArray[Any]], name: str, shape: tuple[int, ...]) -> Array:
    array = _get_array(arrays, name, "f")
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"the array {name} must have the shape {shape} and finite values")
    return array.astype(np.float64)


def _get_indices(
    arrays: Mapping[str, NDArray[Any]], name: str, shape: tuple[int, ...], size: int
) -> Indices:
    array = _get_array(arrays, name, "i")
    if array.shape[:-1] != shape or ((array < -1) | (array >= size)).any():
        raise InputError(
            f"the array {name} needs a row for each of {shape}, of indices from -1 to {size - 1}"
        )
    return array.astype(np.int32)
