"""Draws from the prior with their states, which the flow solver computes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldps_engine.errors import InputError
from ldps_engine.model.layout import ParameterValues

from ...priors import Split
from .choice import COMPARISON_DRAW_COUNT, NativeChoice

MAX_CASE_VALUES = 2**26  # in the states of one split
MAX_CHUNK_VALUES = 2**20  # in the states of one call of the solver, which keeps their factors


class SolvedCases(NamedTuple):
    """The draws of a split that neither ran dry nor failed, and the counts of those that did."""

    fields: NDArray[np.float32]
    states: NDArray[np.float32]
    parameters: ParameterValues
    dry_count: int
    failed_count: int


def solve_cases(choice: NativeChoice, split: Split, min_count: int = 0) -> SolvedCases:
    """Solve the draws of `split`. Large states reduce their number, but not below `min_count`."""
    site = choice.config.site
    state_size = site.state_layout.size
    max_count = max(MAX_CASE_VALUES // state_size, COMPARISON_DRAW_COUNT, min_count)
    theta = choice.prior.draw_theta(split, min(getattr(choice.config.data, split), max_count))
    chunk_size = max(MAX_CHUNK_VALUES // state_size, 2 * choice.solver.lane_count)
    state_chunks, status_chunks = [], []
    for start in range(0, len(theta), chunk_size):
        rows = theta[start : start + chunk_size]
        solution = choice.solver.solve(rows.reshape(len(rows), -1))
        state_chunks.append(solution.states[solution.status == "valid"].astype(np.float32))
        status_chunks.append(solution.status)
    status = np.concatenate(status_chunks)
    dry_count, failed_count = int((status == "dry").sum()), int((status == "failed").sum())
    states = np.concatenate(state_chunks).reshape(-1, *site.state_layout.shape)
    if len(states) < 2:
        raise InputError(
            f"the {split} set has {len(states)} usable draws, {dry_count} dry and {failed_count} "
            f"failed; expected at least 2 usable: raise `data.{split}`, or narrow the prior"
        )
    site.check_outputs_vary(states)
    fields, parameters = site.parameter_layout.split(theta[status == "valid"])
    return SolvedCases(fields.astype(np.float32), states, parameters, dry_count, failed_count)
