"""The line and block structure of MODFLOW 6 input. Array values are never parsed here."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ldps_engine.errors import InputError

COMMENT_PREFIXES = b"#", b"!", b"//"

_LINE = re.compile(rb"[^\r\n]+")
_TOKEN = re.compile(rb"""'([^']*)'?|"([^"]*)"?|([^ \t,]+)""")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:[DQ]|(?=[+-]))")


class Edit(NamedTuple):
    """Replaces `text[start:end]`."""

    start: int
    end: int
    replacement: bytes = b""


class Token(NamedTuple):
    value: bytes  # without quotes
    start: int  # offsets in the file, quotes included
    end: int


class Statement(NamedTuple):
    """A non-comment line inside a block, or the block's BEGIN or END line."""

    block: str  # upper case
    words: list[str]  # upper case
    tokens: list[Token]
    start: int  # offsets in the file, line terminator excluded
    end: int

    @property
    def keyword(self) -> str:
        return self.words[0]

    @property
    def data_words(self) -> list[str]:
        """`words` without a trailing comment."""
        is_comment = [token.value.startswith(COMMENT_PREFIXES) for token in self.tokens]
        return self.words[: is_comment.index(True)] if any(is_comment) else self.words

    def replace_line(self, replacement: bytes = b"") -> Edit:
        return Edit(self.start, self.end, replacement)

    def replace_token(self, index: int, replacement: str) -> Edit:
        return Edit(self.tokens[index].start, self.tokens[index].end, replacement.encode())


class ArrayDefinition(NamedTuple):
    """An array of a block such as GRIDDATA."""

    layered: bool
    records: bytes  # the control records and internal values that follow its name
    start: int  # offsets in the file, its name included
    end: int

    def format_as(self, name: str) -> bytes:
        return f"{name}{' LAYERED' * self.layered}\n".encode() + self.records + b"\n"


def compile_line_filter(*keywords: str) -> re.Pattern[bytes]:
    """Return a `line_filter` that passes block delimiters and lines with one of `keywords`."""
    return re.compile("|".join(["BEGIN", "END", *keywords]).encode(), re.IGNORECASE)


def parse_statements(
    text: bytes, line_filter: re.Pattern[bytes] | None = None, block: str = ""
) -> Iterator[Statement]:
    """Yield the statements of `text`. Like MODFLOW, skip comments and text between blocks.

    `line_filter` avoids tokenizing bulk data. `block` is the block open at the start of `text`.
    """
    for line in _LINE.finditer(text):
        if line_filter and not line_filter.search(line[0]):
            continue
        tokens = [
            Token(match[match.lastindex or 0], *match.span())
            for match in _TOKEN.finditer(text, *line.span())
        ]
        if not tokens or tokens[0].value.startswith(COMMENT_PREFIXES):
            continue
        words = [token.value.upper().decode("latin-1") for token in tokens]
        if words[0] == "BEGIN" and len(words) > 1:
            block = words[1]
        if block:
            yield Statement(block, words, tokens, *line.span())
        if words[0] == "END":
            block = ""


def parse_block(
    text: bytes, block: str, line_filter: re.Pattern[bytes] | None = None
) -> list[Statement]:
    """Return the statements between BEGIN `block` and END `block`."""
    return [
        statement
        for statement in parse_statements(text, line_filter)
        if statement.block == block and statement.keyword not in ("BEGIN", "END")
    ]


def find_setting(text: bytes, block: str, keyword: str) -> Statement | None:
    """Return the last statement of `block` that starts with `keyword`."""
    statements = parse_block(text, block, compile_line_filter(keyword))
    return next(
        (statement for statement in reversed(statements) if statement.keyword == keyword), None
    )


def get_setting_value(text: bytes, block: str, keyword: str) -> str:
    """Return the upper-case word after `keyword`, or "" if there is none."""
    statement = find_setting(text, block, keyword)
    return "".join(statement.words[1:2]) if statement else ""


def find_arrays(
    text: bytes, names: Sequence[str], block: str = "GRIDDATA"
) -> dict[str, ArrayDefinition]:
    """Return the arrays of `block`, ordered as `names`: all that it may hold, in lower case."""
    delimiters = [
        statement
        for statement in parse_statements(text, compile_line_filter(*names))
        if statement.block == block and statement.keyword.lower() in (*names, "end")
    ]
    definitions = {}
    for header, following in pairwise(delimiters):
        if header.words[1:2] == ["NETCDF"]:
            raise InputError(f"{header.keyword} is NetCDF input: store it as text or binary")
        records = text[header.end : following.start].strip(b"\r\n")
        definitions[header.keyword.lower()] = ArrayDefinition(
            header.words[1:2] == ["LAYERED"], records, header.start, following.start
        )
    return {name: definitions[name] for name in names if name in definitions}


def format_block(name: str, *lines: str | bytes) -> bytes:
    parts = f"BEGIN {name}", *lines, f"END {name.split()[0]}", ""
    return b"\n".join(part.encode() if isinstance(part, str) else part for part in parts)


def append_to_block(text: bytes, block: str, line: str) -> bytes:
    """Add `line` at the end of `block`. An absent block becomes the first of the file."""
    for statement in parse_statements(text, compile_line_filter()):
        if statement.block == block and statement.keyword == "END":
            return apply_edits(text, [Edit(statement.start, statement.start, f"{line}\n".encode())])
    return f"BEGIN {block}\n{line}\nEND {block}\n".encode() + text


def remove_settings(text: bytes, block: str, *keywords: str) -> bytes:
    statements = parse_block(text, block, compile_line_filter(*keywords))
    return apply_edits(
        text,
        [statement.replace_line() for statement in statements if statement.keyword in keywords],
    )


def apply_edits(text: bytes, edits: Iterable[Edit]) -> bytes:
    """Return `text` with `edits` applied. They must not overlap."""
    parts, offset = [], 0
    for start, end, replacement in sorted(edits):
        parts += [text[offset:start], replacement]
        offset = end
    return b"".join([*parts, text[offset:]])


def parse_real(word: str) -> float:
    """Parse an upper-case Fortran real, such as 1.5D3 or 1.5+3."""
    try:
        return float(_FORTRAN_EXPONENT.sub("E", word, count=1))
    except ValueError:
        raise InputError(f"expected a number, found '{word}'") from None
