"""The training report: whether the model is fit to use, and what to change if it is not."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from ldps_engine.core.files import write_atomically
from ldps_engine.core.text import format_count
from ldps_engine.model.manifest import Parameter
from ldps_engine.results.panels.style import shorten_text

from ..simulators.base import LoadedSimulator
from .checks import CheckResult


@dataclass(frozen=True)
class TrainingReport:
    """The results of a model's checks, as text and as a figure."""

    model_name: str
    checks: list[CheckResult]
    has_synthetic_cases: bool
    figure: Figure
    input_lines: Sequence[str] = ()  # from `describe_inputs`

    @property
    def verdict(self) -> str:
        if failed_names := [check.name.lower() for check in self.checks if not check.passed]:
            return f"not fit to use ({', '.join(failed_names)})"
        return "fit to use" if self.has_synthetic_cases else "not judged, since `report.cases` is 0"

    @property
    def title(self) -> str:
        return f"{self.model_name}: {self.verdict}"

    @property
    def text(self) -> str:
        lines = [self.title, ""]
        for check in self.checks:
            lines.append(f"{'ok  ' if check.passed else 'FAIL'}  {check.name}: {check.measured}")
            if not check.passed:
                advice = f"Expected: {check.expected}. {check.advice}"
                lines += [" " * 6 + line for line in textwrap.wrap(advice, 90)]
        if self.input_lines:
            lines += ["", *self.input_lines]
        return "\n".join(lines) + "\n"

    def save(self, text_path: Path, figure_path: Path) -> None:
        with write_atomically(text_path) as temporary_path:
            temporary_path.write_text(self.text, encoding="utf-8")
        title = textwrap.fill(f"{shorten_text(self.model_name, 50)}: {self.verdict}", 100)
        self.figure.suptitle(title, fontweight="bold", parse_math=False)
        if self.figure.get_layout_engine():
            self.figure.draw_without_rendering()  # axes of fixed aspect need a second layout pass
        with write_atomically(figure_path) as temporary_path:
            self.figure.savefig(temporary_path, dpi=110)


def describe_inputs(source: LoadedSimulator) -> list[str]:
    """Return lines that list the inputs of `source` that are uncertain, and those held fixed."""
    lines = [
        "Uncertain:",
        "      K",
        *(f"      {_describe_parameter(p)}" for p in source.parameters),
    ]
    if source.fixed_inputs:
        advice = (
            "An error in one of these biases K. A `[parameters.NAME]` table makes it uncertain."
        )
        names = textwrap.wrap(", ".join(source.fixed_inputs), 90)
        lines += ["Held fixed:", *(" " * 6 + line for line in (*names, advice))]
    return lines


def _describe_parameter(parameter: Parameter) -> str:
    if parameter.package:
        meaning = f"a multiplier of {parameter.package} {parameter.variable}"
    else:
        meaning = f"geometric mean {parameter.geometric_mean:g}"
    if parameter.per != "model":
        meaning += f" for each of {format_count(parameter.size, parameter.per)}"
    return f"{parameter.name}: {meaning}, sd of ln {parameter.sd_ln:g}"
