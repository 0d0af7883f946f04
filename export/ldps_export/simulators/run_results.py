"""The results of a set of simulator runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Runs:
    """The results of n runs, in the order of their fields.

    Attributes:
        states: One result of `LoadedSimulator.run` for each run: (n, M, ny, nx) if every output
            has a position. NaN in inactive cells and in unusable runs.
        dry: (n,), true where an active cell was dry.
        failed: (n,), true where the simulator gave no result.
        messages: The cause of each dry or failed run, by index.
    """

    states: NDArray[np.float32]
    dry: NDArray[np.bool_]
    failed: NDArray[np.bool_]
    messages: dict[int, str]

    @property
    def ok(self) -> NDArray[np.bool_]:
        """(n,), true where the run is usable: neither dry nor failed."""
        return ~(self.dry | self.failed)

    def summary(self) -> str:
        """Summarize the runs.

        Returns:
            One line with the numbers of usable, dry and failed runs, and the first error message.
        """
        text = f"{self.ok.sum():,} of {len(self.states):,} runs usable"
        if self.messages:
            text += f": {self.dry.sum():,} dry, {self.failed.sum():,} failed"
            first_index = (self.failed if self.failed.any() else self.dry).argmax()
            text += f" (the first: {self.messages[int(first_index)]})"
        return text


def join_runs(parts: Sequence[Runs]) -> Runs:
    """Return the runs of all `parts`, in order."""
    starts = accumulate((len(part.states) for part in parts), initial=0)
    return Runs(
        np.concatenate([part.states for part in parts]),
        np.concatenate([part.dry for part in parts]),
        np.concatenate([part.failed for part in parts]),
        {
            start + index: message
            for start, part in zip(starts, parts, strict=False)
            for index, message in part.messages.items()
        },
    )
