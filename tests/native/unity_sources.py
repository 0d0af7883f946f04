"""Selects the C++ files that cannot share a unity build with the rest of their directory."""

import re
from collections import defaultdict
from pathlib import Path

ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.DOTALL | re.MULTILINE)
# On an unindented line: a type, a function, or the constants, variables or alias that it declares.
DECLARATIONS = [
    re.compile(r"^(?:struct|class|enum class|enum) (\w+)"),
    re.compile(r"^[^=(]*?(\w+)\("),
    re.compile(r"(?<!=) ([A-Za-z]\w*)(?:\[\w*\])?(?: =|\{)"),
]


def find_local_names(source):
    """Return the names that the anonymous namespaces of the clang-formatted `source` declare."""
    names = set()
    for body in ANONYMOUS_NAMESPACE.findall(source):
        for line in re.findall(r"^(?!template)[\w\[].*", body, re.MULTILINE):
            names.update(
                next(filter(None, (pattern.findall(line) for pattern in DECLARATIONS)), [])
            )
    return names


def list_separate_sources(root: Path) -> list[str]:
    """Return the files that repeat a file-local name of an earlier one in their csrc/ directory."""
    names_by_directory, separate_sources = defaultdict(set), []
    for path in sorted(root.glob("csrc/**/*.cpp")):
        if "cuda" in (parts := path.relative_to(root).parts):
            continue
        names = find_local_names(path.read_text())
        if names & names_by_directory[parts[1]]:
            separate_sources.append("/".join(parts))
        else:
            names_by_directory[parts[1]] |= names
    return separate_sources
