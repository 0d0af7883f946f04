"""Progress displays for a terminal and for a log."""

import time
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID, TextColumn

FIRST_LINE_SECONDS = 2  # a task that ends sooner, such as reading cached runs, writes no line
LINE_INTERVAL_SECONDS = 30


class _LoggedProgress(Progress):
    """For a file or a pipe: a line for each task at intervals, and one when a logged task ends."""

    def __init__(self, console: Console) -> None:
        super().__init__(console=console, disable=True)
        self._next_line_time, self._has_logged = time.monotonic() + FIRST_LINE_SECONDS, False

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        task = self._tasks[task_id]
        if time.monotonic() < self._next_line_time and not (task.finished and self._has_logged):
            return
        self._next_line_time = time.monotonic() + LINE_INTERVAL_SECONDS
        self._has_logged = not task.finished
        remaining = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
        note = f" ({task.fields['note']})" if task.fields["note"] else ""
        counts = f"{task.completed:,.0f}/{task.total:,.0f}"
        self.console.out(f"{task.description} {counts}{remaining}{note}", highlight=False)


def make_progress_bar(transient: bool = False) -> Progress:
    """Return a progress display on stderr. Each of its tasks needs a `note` field."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return _LoggedProgress(console)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    note = TextColumn("{task.fields[note]}", markup=False)
    return Progress(*columns, note, console=console, transient=transient)
