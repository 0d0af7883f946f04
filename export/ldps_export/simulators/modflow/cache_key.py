"""The digest that names a simulation's stored runs.

It hashes a canonical form of the input, which is never run: files are renamed in order of
reference, comments and line endings are normalized, and NPF's arrays are reduced to their values,
without K. Users' stored runs depend on every byte of this form: extend it only for input whose
stored runs must not be reused.
"""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base import compute_files_digest
from .run import Step
from .snapshot import SIMULATION_NAME_FILE, Snapshot, sanitize_name
from .timing import format_output_control

_PATH = rb"""[ \t,]+(?P<path>'[^'\n]*'|"[^"\n]*"|[^\s,]+)"""
_IN_PACKAGES = rb"\b(?:\w+6[ \t]+)?(?:FILEIN|FILEOUT)|\bOPEN/CLOSE"
_REFERENCE = re.compile(rb"(?i)(?P<key>" + _IN_PACKAGES + rb")" + _PATH)
_NAME_FILE_REFERENCE = re.compile(
    rb"(?im)(?P<key>" + _IN_PACKAGES + rb"|^[ \t]*(?:[\w-]+6|LIST))" + _PATH
)
_MODEL = re.compile(rb"(?i)(GW[FTE]|PRT|CHF|OLF)6")
_IGNORED = re.compile(
    rb"(?im)^[ \t]*(?:#|!|//|(?:CONTINUE|PRINT_INPUT|PRINT_FLOWS)(?!\S)).*\n|[ \t]+[#!][^'\"\n]*$"
)
_GRIDDATA = re.compile(rb"(?ims)^\s*BEGIN\s+GRIDDATA.*?^\s*END\s+GRIDDATA")


class CanonicalForm:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._files: dict[str, bytes] = {}
        self._names: dict[str, str] = {}
        self._real_paths: set[str] = set()
        self._files[SIMULATION_NAME_FILE] = self._convert_package(
            SIMULATION_NAME_FILE, _NAME_FILE_REFERENCE
        )
        # Files that the patterns do not reach, such as one named inside an OPEN/CLOSE list.
        sources = snapshot.sources.values()
        nested = [path for path in sources if os.path.realpath(path) not in self._real_paths]
        for index, path in enumerate(nested):
            data = snapshot.read_source(path)
            self._files[f"nested{index}"] = data if b"\0" in data else _normalize_text(data)

    def set_npf_arrays(
        self, npf_file: str, arrays: Mapping[str, NDArray[Any]], ratio_names: Sequence[str]
    ) -> None:
        """`arrays` are all but K. Those in `ratio_names` have been divided by K."""
        lines = ["BEGIN GRIDDATA", "K", "OPEN/CLOSE ldps.k"]
        for name, values in arrays.items():
            if (values == values.flat[0]).all():
                lines += [name.upper(), f"CONSTANT {values.flat[0]}"]
            else:
                lines += [name.upper(), f"OPEN/CLOSE ldps.{name}"]
                text_values = map(repr, np.ravel(values).tolist())
                self._files[f"ldps.{name}"] = "\n".join([*text_values, ""]).encode()
        options = "".join(f"\n{name.upper()}OVERK" for name in ratio_names)
        npf_name = self._get_canonical_name(npf_file)
        block = "\n".join([*lines, "END GRIDDATA"]).encode()
        text = _GRIDDATA.sub(block, self._files.get(npf_name, block))
        text, count = re.subn(rb"(?im)^\s*BEGIN\s+OPTIONS.*", rb"\g<0>" + options.encode(), text)
        start = b"" if count else f"BEGIN OPTIONS{options}\nEND OPTIONS\n".encode()
        self._files[npf_name] = start + text

    def add_salt(self, salt: str) -> None:
        self._files[f"salt {salt}"] = b""

    def compute_digest(self, name_file: str, steps: set[Step], period_count: int) -> str:
        """Return the digest of a run that saves the heads of `steps` from the model `name_file`."""
        name = self._get_canonical_name(name_file)
        text = re.sub(rb"(?im)^\s*OC6\s.*\n", b"", self._files.get(name, b""))
        text = re.sub(rb"(?im)^\s*END\s+PACKAGES", b"OC6 ldps.oc\nEND PACKAGES", text)
        control = format_output_control(steps, period_count, "ldps.hds")
        return compute_files_digest(self._files | {name: text, "ldps.oc": control})

    def _get_canonical_name(self, snapshot_name: str) -> str:
        path = _normalize_path(self._snapshot.original_paths[snapshot_name])
        return self._names.get(path, f"nested {snapshot_name}")

    def _convert_package(self, path: str, references: re.Pattern[bytes]) -> bytes:
        return references.sub(self._convert_reference, _normalize_text(self._read(path)))

    def _convert_reference(self, match: re.Match[bytes]) -> bytes:
        first_word, *_ = words = match["key"].upper().split()
        path = _normalize_path(os.fsdecode(match["path"].strip(b"'\"")))
        if path not in self._names:
            name = self._names[path] = f"f{len(self._names)}_{sanitize_name(Path(path).name)}"
            if words[-1] in (b"FILEOUT", b"LIST"):
                pass
            elif first_word.endswith(b"6"):
                references = _NAME_FILE_REFERENCE if _MODEL.fullmatch(first_word) else _REFERENCE
                self._files[name] = self._convert_package(path, references)
            else:  # an array, a list or another model's results
                self._files[name] = self._read(path)
        return match["key"] + b" " + self._names[path].encode()

    def _read(self, path: str) -> bytes:
        source = self._snapshot.directory / path
        try:
            data = self._snapshot.read_source(source)
        except (OSError, ValueError):  # the patterns also match text that MODFLOW ignores
            return b""
        self._real_paths.add(os.path.realpath(source))
        return data


def _normalize_path(path: str) -> str:
    return os.path.normpath(path.replace("\\", "/"))


def _normalize_text(data: bytes) -> bytes:
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    return _IGNORED.sub(b"", b"\n".join([*lines, b""]))
