"""The warnings of a result, above the maps."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import SubFigure

from ...errors import ResultWarning
from .section import Section

_MAX_WARNINGS_PER_CODE = 3  # further warnings are only counted
_COLUMNS, _MAX_LINES = 140, 5  # of one warning's text


def plan_banner(warnings: Sequence[ResultWarning]) -> list[Section]:
    """Return the section that lists `warnings`, if there are any."""
    lines = _format_warnings(warnings)

    def draw_banner(section: SubFigure) -> None:
        section.set_facecolor("#fdeee9")
        section.text(0.015, 0.5, "\n".join(lines), va="center", color="#8f1d08", fontsize=10)

    return [Section(0.2 + 0.18 * len(lines), draw_banner)] if lines else []


def _format_warnings(warnings: Sequence[ResultWarning]) -> list[str]:
    """Return the wrapped lines of text for `warnings`, grouped by code."""
    messages = []
    for code in dict.fromkeys(warning.code for warning in warnings):
        code_messages = [warning.message for warning in warnings if warning.code == code]
        messages += code_messages[:_MAX_WARNINGS_PER_CODE]
        if omitted_count := len(code_messages[_MAX_WARNINGS_PER_CODE:]):
            messages.append(f"the result file has {omitted_count:,} more of the code {code}")
    wrapper = textwrap.TextWrapper(_COLUMNS, subsequent_indent="    ", max_lines=_MAX_LINES)
    return [line for message in messages for line in wrapper.wrap(f"Warning: {message}")]
