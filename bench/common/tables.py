"""Result tables, as Markdown and JSON."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, json

from ldps_engine.core.files import write_atomically

from .estimates import Estimate, format_number

Cell = Estimate | str | float | None
Row = dict[str, Cell]  # by column heading


class Table(Struct):
    title: str
    rows: list[Row]

    def to_markdown(self) -> str:
        header = list(dict.fromkeys(heading for row in self.rows for heading in row))
        body = [[row.get(heading) for heading in header] for row in self.rows]
        return f"**{self.title}**\n\n{format_markdown_table(header, body)}"


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(map(_format_cell, cells))} |" for cells in lines)


def format_tables(tables: Iterable[Table]) -> str:
    return "\n\n".join(table.to_markdown() for table in tables)


def report_tables(tables: list[Table], metadata: Mapping[str, object], json_path: Path) -> None:
    """Print `tables`, write them with `metadata` to `json_path`, and write Markdown beside it."""
    markdown = format_tables(tables)
    print(markdown, flush=True)
    contents = {
        json_path: json.format(json.encode({**metadata, "tables": tables}, enc_hook=float)),
        json_path.with_suffix(".md"): f"{markdown}\n".encode(),
    }
    for path, content in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)


def _format_cell(cell: Cell) -> str:
    if cell is None:
        return ""
    return format_number(cell) if isinstance(cell, float) else str(cell)
