"""The file that a command writes a result to, and the rules for what it already holds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ..core.file_kinds import has_kind
from ..core.files import PathLike, check_replaceable, has_content, lock_path, wrap_write_errors
from ..errors import InputError, LdpsError
from ..observations import Observations
from .joining import Settings, find_difference, find_input_difference, join_posteriors
from .posterior import Posterior


@dataclass(frozen=True)
class ResultFile:
    """The destination of a command's result.

    Attributes:
        path: The NetCDF file.
        append: Whether new samples are joined with those of a matching result at `path`.
        overwrite: Whether to replace a result that does not match, or another kind of file.
        inputs: The command's input files, which are never replaced.
    """

    path: PathLike
    append: bool
    overwrite: bool
    inputs: Sequence[PathLike] = ()

    def check_path(self) -> None:
        """Reject a path that cannot be written, or that holds another kind of file."""
        check_replaceable(self.path, "result", self.overwrite, self.inputs)

    def check_inputs(self, wells: Observations, settings: Settings) -> None:
        """Reject, before sampling, a run whose samples `save` would not append."""
        if not self.overwrite and (stored := self._load_stored()):
            self._reject_difference(find_input_difference(stored, wells, settings))

    def save(self, post: Posterior) -> Posterior:
        """Write `post`, or append it, and return what the file then holds."""
        with lock_path(self.path):  # parallel jobs may append to one file
            self.check_path()
            if stored := self._load_stored():
                difference = find_difference(stored, post)
                if difference is None:
                    post = join_posteriors([post, stored])
                elif not self.overwrite:
                    self._reject_difference(difference)
            post.save(self.path, overwrite=True)  # `check_path` has accepted the file
        return post

    def mark_stale(self) -> Path | None:
        """Rename an earlier result that a failed run was to replace, and return its new path."""
        path = Path(self.path)
        if self.append or not has_content(path) or not has_kind(path, "result"):
            return None
        candidates = (Path(f"{path}.stale{i if i > 1 else ''}") for i in count(1))
        stale_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
        with wrap_write_errors(stale_path):
            return path.rename(stale_path)

    def _load_stored(self) -> Posterior | None:
        if not self.append or not has_content(self.path):
            return None
        try:
            return Posterior.load(self.path)
        except LdpsError:
            if self.overwrite:
                return None
            raise

    def _reject_difference(self, difference: str | None) -> None:
        if difference is not None:
            raise InputError(
                f"cannot append to {self.path}: {difference}; "
                "choose another output, or pass --overwrite to replace it"
            )
