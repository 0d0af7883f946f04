"""Includes in csrc/ point down through its layers, and form no cycle."""

import graphlib
import re
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[2] / "csrc"
# Lowest first. Directories of one layer may not include each other.
LAYERS = [
    {"core"},
    {"plan"},
    {"backends"},
    {"flow"},
    {"samplers"},
    {"inference"},
    {"c_api", "python"},
]
LAYER_INDEX = {directory: i for i, layer in enumerate(LAYERS) for directory in layer}


def read_includes():
    """Return each source file's project includes, as paths relative to csrc/."""
    return {
        path.relative_to(SOURCE_DIRECTORY).as_posix(): re.findall(
            r'^#\s*include "(.+)"', path.read_text(), re.MULTILINE
        )
        for path in SOURCE_DIRECTORY.rglob("*")
        if path.suffix in {".h", ".cpp", ".cu"}
    }


def find_violations(includes):
    violations = []
    for source, headers in includes.items():
        for header in headers:
            source_directory, header_directory = source.split("/")[0], header.split("/")[0]
            is_lower = LAYER_INDEX[header_directory] < LAYER_INDEX[source_directory]
            if header_directory != source_directory and not is_lower:
                violations.append((source, header))
    return violations


def test_includes_point_down():
    includes = read_includes()
    assert {source.split("/")[0] for source in includes} == LAYER_INDEX.keys()
    assert find_violations(includes) == []


def test_upward_and_sideways_includes_are_detected():
    includes = {"plan/a.h": ["core/b.h", "plan/c.h", "samplers/d.h"], "c_api/e.h": ["python/f.h"]}
    assert find_violations(includes) == [("plan/a.h", "samplers/d.h"), ("c_api/e.h", "python/f.h")]


def test_includes_exist_and_form_no_cycle():
    includes = read_includes()
    assert set(graphlib.TopologicalSorter(includes).static_order()) == includes.keys()
