"""Conversion of a manifest to JSON, and from the JSON of any released format."""

import os
from typing import Any

import msgspec
import numpy as np

from ..errors import ModelError
from .manifest import FORMAT_VERSION, Manifest
from .migrations import migrate_manifest


def validate_manifest(manifest: Manifest) -> Manifest:
    """Return `manifest` after a JSON round trip: msgspec validates only when it decodes."""
    return _decode_json(encode_manifest(manifest))


def encode_manifest(manifest: Manifest) -> bytes:
    """Return `manifest` as indented JSON with a deterministic key order."""

    def convert_value(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise ModelError(f"the manifest cannot hold a {type(value).__name__}")

    return msgspec.json.format(
        msgspec.json.encode(manifest, enc_hook=convert_value, order="deterministic")
    )


def _decode_json(data: bytes | str, target_type: Any = Manifest) -> Any:
    try:
        return msgspec.json.decode(data, type=target_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ModelError(f"the manifest is invalid: {error}") from error


def decode_manifest(data: bytes | str) -> Manifest:
    """Decode the JSON of a manifest in any released format. Raises `ModelError` if invalid."""
    check_format(data)
    return _decode_json(msgspec.json.encode(migrate_manifest(_decode_json(data, dict))))


def check_format(data: bytes | str) -> None:
    """Raise `ModelError` unless the JSON manifest `data` has a supported format version."""
    version = _decode_json(data, dict).get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelError(
            f"the model has format {version} and this ldps-engine reads format {FORMAT_VERSION}: "
            "upgrade ldps-engine"
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise ModelError(
            f"the manifest is invalid: its format is {version!r}, not 1 to {FORMAT_VERSION}"
        )
