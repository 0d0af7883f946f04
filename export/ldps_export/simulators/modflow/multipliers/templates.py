"""The files that are being built, with a slot for each number that is multiplied."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ldps_engine.errors import InputError
from ldps_engine.formats.modflow_inputs import FILE_PREFIX, Array, Indices

MAX_TEMPLATE_BYTES = 2**27  # of text and slots, which every model and result file stores


class TemplateSet:
    def __init__(self) -> None:
        self.templates: list[Template] = []
        self._byte_count = 0

    def create_template(self, stem: str, suffix: str) -> "Template":
        """Add an empty file, whose name is `stem` and `suffix` with a number if that is taken."""
        stem = re.sub(r"[^a-z0-9_-]", "_", stem).lstrip("_-")[:48] or suffix
        if any(template.name == f"{stem}.{suffix}" for template in self.templates):
            return self.create_template(f"{stem[:40]}-{len(self.templates)}", suffix)
        self.templates.append(Template(self, f"{stem}.{suffix}"))
        return self.templates[-1]

    def count_bytes(self, byte_count: int) -> None:
        self.check_capacity(byte_count)
        self._byte_count += byte_count

    def check_capacity(self, byte_count: int) -> None:
        """Raise `InputError` if `byte_count` more bytes would exceed the limit."""
        if self._byte_count + byte_count > MAX_TEMPLATE_BYTES:
            raise InputError(
                f"the multiplied input exceeds {MAX_TEMPLATE_BYTES >> 20} MiB: use a coarser "
                "`per`, and OPEN/CLOSE files for large arrays"
            )


class Template:
    def __init__(self, owner: TemplateSet, name: str) -> None:
        self.name = name
        self.reference = b"'%s%s'" % (FILE_PREFIX, name.encode())  # its path, in another template
        self.originals: list[Array] = []
        self.indices: list[Indices] = []
        self._parts: list[bytes] = []
        self._owner = owner

    @property
    def text(self) -> bytes:
        return b"".join(self._parts)

    def append(
        self, text: bytes, originals: ArrayLike = (), indices: Indices | None = None
    ) -> None:
        """Add `text`. Each of its slots has one of `originals` and a row of `indices`."""
        self._parts.append(text)
        self._owner.count_bytes(len(text))
        if indices is not None:
            self.originals.append(np.ravel(np.asarray(originals, dtype=float)))
            self.indices.append(indices.reshape(-1, indices.shape[-1]))
            self._owner.count_bytes(self.originals[-1].nbytes + indices.nbytes)

    def prepend(self, text: bytes) -> None:
        """Add `text`, which has no slots, at the start."""
        self._parts.insert(0, text)


def join_indices(blocks: Sequence[Indices]) -> Indices:
    """Concatenate the rows of `blocks`, padded with −1 to the same width."""
    joined = np.full(
        (sum(map(len, blocks)), max((block.shape[1] for block in blocks), default=1)), -1, np.int32
    )
    start = 0
    for block in blocks:
        joined[start : start + len(block), : block.shape[1]] = block
        start += len(block)
    return joined
