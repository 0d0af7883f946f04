"""Jobs whose closure criteria are tight, as a reference for the flow solver."""

from typing import NamedTuple

from .run import Job
from .snapshot import Snapshot
from .syntax import format_block, parse_block


class Criteria(NamedTuple):
    head_change: float  # OUTER_DVCLOSE
    keeps_settings: bool  # the simulation's other settings, in place of COMPLEXITY COMPLEX


# In the order in which to try them: no one setting converges on every simulation.
TIGHT_CRITERIA = Criteria(1e-9, True), Criteria(1e-9, False), Criteria(1e-6, True)


def tighten_job(job: Job, snapshot: Snapshot, criteria: Criteria) -> Job:
    """Return `job`, of the simulation `snapshot`, with `criteria` in all its IMS packages."""
    files = {
        name: _format_ims(snapshot.expand_includes(name), criteria)
        for name in snapshot.list_files("IMS6")
    }
    return job._replace(files=job.files | files)


def _format_ims(text: bytes, criteria: Criteria) -> bytes:
    def copy_lines(block: str, *keywords: str) -> list[bytes]:
        statements = parse_block(text, block) if criteria.keeps_settings else []
        return [text[s.start : s.end] for s in statements if not keywords or s.keyword in keywords]

    # A later setting replaces an earlier one.
    return (
        format_block(
            "OPTIONS",
            *copy_lines("OPTIONS", "COMPLEXITY", "NO_PTC"),
            *["COMPLEXITY COMPLEX"] * (not criteria.keeps_settings),
        )
        + format_block(
            "NONLINEAR",
            *copy_lines("NONLINEAR"),
            f"OUTER_DVCLOSE {criteria.head_change:g}",
            "OUTER_MAXIMUM 500",
        )
        + format_block(
            "LINEAR",
            *copy_lines("LINEAR"),
            f"INNER_DVCLOSE {criteria.head_change / 10:g}",
            "INNER_MAXIMUM 300",
        )
    )
