"""What the exports of all formats share: the ensemble's identity, and its `parameters.csv`."""

import hashlib
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..core.files import PathLike
from ..formats.ensemble_files import PARAMETERS_FILE_NAME, NamedContent, format_csv_lines
from ..formats.parameter_table import ParameterTable
from .ensemble import Ensemble
from .export_directory import register_single_file, write_ensemble_files


def get_mask(post: Ensemble) -> NDArray[np.bool_]:
    """Return whether each cell is active, in the grid's shape."""
    return np.ones(post.manifest.grid.shape, bool) if post.mask is None else post.mask


def write_directory_files(
    post: Ensemble, path: PathLike, files: Iterable[NamedContent], overwrite: bool
) -> list[Path]:
    """Write `files` to the export directory `path`, with the parameters of `post` if it has any."""
    if post.parameters:
        table = ParameterTable(post.manifest.parameters, post.manifest.grid, post.mask)
        rows = (
            (sample_index, table.build_row(post.get_sample_parameters(position)))
            for position, sample_index in enumerate(post.members.tolist())
        )
        content = "".join(format_csv_lines(["sample", *table.names], rows)).encode()
        files = chain(files, [(PARAMETERS_FILE_NAME, content)])
    return write_ensemble_files(path, files, _hash_ensemble(post), post.warnings, overwrite)


def register_file(post: Ensemble, path: PathLike) -> list[Path]:
    """Record that `path` was exported from `post` as a single file, and return it in a list."""
    register_single_file(path, _hash_ensemble(post))
    return [Path(path)]


def _hash_ensemble(post: Ensemble) -> str:
    digest = hashlib.sha256(post.members.tobytes())
    for array in (post.samples, *post.parameters.values()):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
