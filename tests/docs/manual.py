"""The pages of the manual, and the code blocks in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_CODE_BLOCK = re.compile(
    r"^(?: *<!-- (?P<directive>[a-z ]+): (?P<argument>[^\n]+) -->\n)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<source>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class CodeBlock:
    """A fenced block, with the `<!-- directive: argument -->` comment on the line above it."""

    location: str
    language: str
    source: str
    directive: str | None
    argument: str | None


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def read_code_blocks(page):
    text = page.read_text(encoding="utf-8")
    blocks = []
    for match in _CODE_BLOCK.finditer(text):
        line_number = text.count("\n", 0, match.start("source"))
        blocks.append(
            CodeBlock(
                location=f"{get_page_name(page)}:{line_number}",
                language=match["language"],
                source=textwrap.dedent(match["source"]),
                directive=match["directive"],
                argument=match["argument"],
            )
        )
    return blocks
