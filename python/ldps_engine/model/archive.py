"""The model file: a zip of a manifest, forward ONNX graphs, arrays and optionally a flow problem.

See docs/reference/model-format.md.
"""

import hashlib
import io
import os
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.files import PathLike, check_replaceable, write_atomically
from ..errors import ModelError
from .manifest import Manifest
from .manifest_json import (
    check_format,
    decode_manifest,
    encode_manifest,
    validate_manifest,
)
from .validation import (
    GRAPH_NAMES,
    check_arrays,
    check_structure,
)

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "pretrained"
MANIFEST_MEMBER = "manifest.json"
FLOW_MEMBER = "flow.msgpack"
CHECKSUM_MEMBER = "SHA256SUMS"  # the zip's CRCs do not detect a missing member

MAX_MEMBERS = 256
MAX_BYTES = 2**31  # unpacked, all members together
# Weights barely compress, so a file may unpack to at most
# BASE_UNPACKED_BYTES + MAX_COMPRESSION_RATIO · its size.
MAX_COMPRESSION_RATIO = 20
BASE_UNPACKED_BYTES = 2**28

# The exceptions that zipfile, zlib and NumPy raise for corrupt input.
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A prior and a forward model, as a model file stores them. The constructor validates them.

    Args:
        manifest: The metadata: the grid, the latent shape, the outputs and the sampler settings.
        graphs: The serialized ONNX graphs "denoiser", "surrogate" and, optionally, "decoder".
        arrays: The noise schedule "alpha_bar", and any other arrays of the model format.
        flow: A serialized flow problem, which the runtime solves in place of the graph "surrogate".
            The runtime validates its contents when an `Engine` loads it.

    Raises:
        ModelError: A graph or an array is missing, or is inconsistent with `manifest`.
    """

    manifest: Manifest
    graphs: dict[str, bytes]
    arrays: dict[str, NDArray[Any]]
    flow: bytes | None = field(default=None, kw_only=True)
    # The manifest as a file stored it. Results and caches record a model's digest, so a migration
    # must not change it.
    _stored_manifest: bytes | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "manifest", validate_manifest(self.manifest))
        arrays = {name: np.asarray(array) for name, array in self.arrays.items()}
        object.__setattr__(self, "arrays", arrays)
        check_structure(self.manifest, self.graphs, self.flow)
        check_arrays(self.manifest, self.arrays, has_flow=self.flow is not None)

    def __repr__(self) -> str:
        return f"<Model {self.manifest.name!r} on {self.manifest.grid.shape} cells>"

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the contents, which is independent of the file's name and compression."""
        return hashlib.sha256(_format_checksums(self._serialize_members())).hexdigest()

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model file atomically. Equal models give identical files.

        Args:
            path: The file to write, by convention with the extension ".ldps".
            overwrite: Whether to replace an existing file that is not a model.

        Raises:
            InputError: `path` cannot be written or replaced.
            ModelError: The model exceeds the size limits of the format.
        """
        check_replaceable(path, "model", overwrite)
        members = self._serialize_members()
        members[CHECKSUM_MEMBER] = _format_checksums(members)
        with write_atomically(path) as temporary_path:
            with zipfile.ZipFile(temporary_path, "w") as archive:
                for name, data in members.items():
                    entry = zipfile.ZipInfo(name)  # its default timestamp is constant
                    entry.create_system, entry.external_attr = 3, 0o644 << 16  # Unix, rw-r--r--
                    archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
            _check_sizes(archive.infolist(), temporary_path.stat().st_size)

    @classmethod
    def load(cls, name_or_path: PathLike) -> "Model":
        """Read a model file of any released format.

        Args:
            name_or_path: The name of a shipped model, or the path of a model file. A shipped name
                takes precedence over a file of that name.

        Returns:
            The model, with its manifest in the current format.

        Raises:
            ModelError: The model is unknown, damaged, inconsistent or of a newer format.
        """
        path = resolve_model_path(name_or_path)
        try:
            members = _read_members(path)
            graphs = {
                name: members[f"{name}.onnx"] for name in GRAPH_NAMES if f"{name}.onnx" in members
            }
            arrays = {
                name.removesuffix(".npy"): _read_array(name, data)
                for name, data in members.items()
                if name.endswith(".npy")
            }
            manifest = decode_manifest(members[MANIFEST_MEMBER])
            model = cls(manifest, graphs, arrays, flow=members.get(FLOW_MEMBER))
            object.__setattr__(model, "_stored_manifest", members[MANIFEST_MEMBER])
            return model
        except ModelError as error:
            raise ModelError(f"{name_or_path}: {error}") from error

    def _serialize_members(self) -> dict[str, bytes]:
        manifest_json = self._stored_manifest
        if manifest_json is None or decode_manifest(manifest_json) != self.manifest:
            manifest_json = encode_manifest(self.manifest)
        members = {MANIFEST_MEMBER: manifest_json}
        members |= {
            f"{name}.onnx": self.graphs[name] for name in GRAPH_NAMES if name in self.graphs
        }
        if self.flow is not None:
            members[FLOW_MEMBER] = self.flow
        for name in sorted(self.arrays):
            buffer = io.BytesIO()
            np.save(buffer, np.asarray(self.arrays[name], order="C"), allow_pickle=False)
            members[f"{name}.npy"] = buffer.getvalue()
        return members


def list_shipped_models() -> list[str]:
    """Return the sorted names of the models that are installed with this package."""
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.ldps"))


def resolve_model_path(name_or_path: PathLike) -> Path:
    """Return the file that `Model.load` reads for `name_or_path`."""
    if not isinstance(name_or_path, str | os.PathLike):
        raise ModelError(
            f"model must be a shipped name or a path, not {type(name_or_path).__name__}"
        )
    shipped_names = list_shipped_models()
    if name_or_path in shipped_names:
        return SHIPPED_DIRECTORY / f"{name_or_path}.ldps"
    if not os.path.isfile(name_or_path):
        raise ModelError(
            f"unknown model '{name_or_path}': there is no such file, and the shipped models are "
            f"{', '.join(shipped_names) or 'missing from this installation'}"
        )
    return Path(name_or_path)


def _read_members(path: Path) -> dict[str, bytes]:
    """Return the members of the archive at `path` by name, after verifying their checksums."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise ModelError(f"cannot read the model file: {error.strerror}") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            _check_sizes(archive.infolist(), path.stat().st_size)
            members = {entry.filename: _read_member(archive, entry) for entry in archive.infolist()}
    except ModelError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise ModelError(f"the file is truncated, damaged or not a model ({error})") from error
    if MANIFEST_MEMBER not in members:
        raise ModelError(f"the file is damaged or not a model: it has no {MANIFEST_MEMBER}")
    # Before the checksums, which a later format may store differently.
    check_format(members[MANIFEST_MEMBER])
    if members.pop(CHECKSUM_MEMBER, None) != _format_checksums(members):
        raise ModelError(f"the file is damaged: its contents do not match its {CHECKSUM_MEMBER}")
    return members


def _read_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{entry.filename} is neither stored nor deflated")
    with archive.open(entry) as member:
        return member.read(entry.file_size)  # never more than the size that was checked


def _check_sizes(entries: list[zipfile.ZipInfo], file_size: int) -> None:
    if len(entries) > MAX_MEMBERS:
        raise ModelError(f"the file has {len(entries)} members; the limit is {MAX_MEMBERS}")
    size = sum(entry.file_size for entry in entries)
    limit = min(MAX_BYTES, BASE_UNPACKED_BYTES + MAX_COMPRESSION_RATIO * file_size)
    if size > limit:
        raise ModelError(
            f"the file is damaged or too large: it unpacks to {size >> 20:,} MiB, and the limit "
            f"for a file of its size is {limit >> 20:,} MiB"
        )


def _format_checksums(members: dict[str, bytes]) -> bytes:
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()


def _read_array(name: str, data: bytes) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # a bad header raises whatever Python's parser or malloc does
        raise ModelError(f"{name} is damaged ({error})") from error
