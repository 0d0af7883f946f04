"""The observations that the OBS files of a simulation define."""

import difflib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ldps_engine.errors import InputError

from .snapshot import GENERATED_FILE_PREFIX, Snapshot
from .syntax import parse_block

MAX_LISTED_NAMES = 40

_RATE_DIMENSION = 3, 1
# The exponents (p, q) of length^p / time^q, by a pattern of the observation types of GWF and its
# packages. All other types are flow rates.
_DIMENSIONS = {
    r"(DELAY-)?HEAD|STAGE|DRAWDOWN|DEPTH|WET-(PERIMETER|WIDTH)": (1, 0),
    r".*(STRESS|COMPACTION|THICKNESS).*": (1, 0),
    r".*AREA": (2, 0),
    r"VOLUME": (3, 0),
    r".*CONDUCTANCE": (2, 1),
    r"WATER-CONTENT|.*THETA.*|SKE?(-CELL)?": (0, 0),
}
_TYPES_WITH_DATUM = "HEAD", "DELAY-HEAD", "STAGE", "TEMPERATURE"


class Observation(NamedTuple):
    """One line of a CONTINUOUS block."""

    name: str
    type: str  # upper case, such as "HEAD" or "INFLOW"
    identifiers: tuple[str, ...]  # upper case: a cell, a feature's number or a boundary's name
    line: bytes
    file: str  # its key in `Snapshot.files`
    owner_file: str  # the name file of its model, or the file of its exchange
    owner_type: str  # such as "GWF6", "GWT6" or "GWF6-GWF6"
    is_of_package: bool  # as opposed to the model or exchange itself
    result_file: str  # to which a run writes it

    @property
    def is_of_flow_model(self) -> bool:
        """Whether it is of a GWF model, or of an exchange between two."""
        return self.owner_type in ("GWF6", "GWF6-GWF6")

    @property
    def is_by_name(self) -> bool:
        """Whether it sums the boundaries that have one BOUNDNAME."""
        return self.is_of_package and not self.identifiers[0].lstrip("+").isdecimal()

    @property
    def dimension(self) -> tuple[int, int]:
        """(p, q) of length^p / time^q, or (0, 0) if MODFLOW does not define the units."""
        if not self.is_of_flow_model:
            return 0, 0
        matches = (value for key, value in _DIMENSIONS.items() if re.fullmatch(key, self.type))
        return next(matches, _RATE_DIMENSION)

    @property
    def is_flow_rate(self) -> bool:
        return self.dimension == _RATE_DIMENSION

    @property
    def has_natural_zero(self) -> bool:
        return self.type not in _TYPES_WITH_DATUM

    def format_units(self, length_units: str, time_units: str) -> str:
        """Return the units, such as "m3/d", or "1" if one that they need is undeclared."""
        length_power, time_power = self.dimension
        if not length_power or length_units == "1" or (time_power and time_units == "1"):
            return "1"
        power = str(length_power) if length_power > 1 else ""
        return length_units + power + f"/{time_units}" * time_power


def list_observations(snapshot: Snapshot) -> list[Observation]:
    """Return the observations of all models, packages and exchanges."""
    observations: dict[object, Observation] = {}
    for file in snapshot.list_files("OBS6"):
        owner_file = snapshot.find_owner(file)
        is_of_package = snapshot.references[file].parent != owner_file
        text = snapshot.expand_includes(file)
        for statement in parse_block(text, "CONTINUOUS"):
            if len(words := statement.data_words) < 3:
                continue
            # One definition may be repeated, for a text and a binary file.
            if (key := (file, *words)) in observations:
                continue
            observations[key] = Observation(
                statement.tokens[0].value.decode(errors="replace"),
                words[1],
                tuple(words[2:]),
                text[statement.start : statement.end],
                file,
                owner_file,
                snapshot.references[owner_file].file_type,
                is_of_package,
                f"{GENERATED_FILE_PREFIX}.obs{len(observations)}.bin",
            )
    return list(observations.values())


def find_observation(observations: Sequence[Observation], name: str) -> Observation:
    """Return the observation called `name` or "FILE:name", in any letter case."""

    def qualify_name(observation: Observation) -> str:
        return f"{os.path.basename(observation.file)}:{observation.name}"

    key = name.casefold()
    matches = [item for item in observations if item.name.casefold() == key]
    matches = matches or [item for item in observations if qualify_name(item).casefold() == key]
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = list(dict.fromkeys(map(qualify_name, matches)))
        advice = f"write one of {', '.join(choices)}" if choices[1:] else "rename one in its file"
        raise InputError(f"`observation` is '{name}', which has several definitions: {advice}")
    names = list(dict.fromkeys(item.name for item in observations))
    if not names:
        raise InputError(f"`observation` is '{name}', but the simulation has no OBS file entries")
    listing = ", ".join(names)
    if len(names) > MAX_LISTED_NAMES:
        folded_names = [name.casefold() for name in names]
        closest = difflib.get_close_matches(key, folded_names, MAX_LISTED_NAMES, cutoff=0)
        listing = f"{len(names):,} names, of which the most similar are {', '.join(closest)}"
    raise InputError(f"`observation` is '{name}', but the OBS files define {listing}")


def format_obs_files(snapshot: Snapshot, observations: Sequence[Observation]) -> dict[str, bytes]:
    """Return the simulation's OBS files, edited to save only `observations`, in binary."""
    files = dict.fromkeys(snapshot.list_files("OBS6"), b"BEGIN OPTIONS\nEND OPTIONS\n")
    for observation in observations:
        header = f"BEGIN CONTINUOUS FILEOUT {observation.result_file} BINARY\n".encode()
        files[observation.file] += header + observation.line + b"\nEND CONTINUOUS\n"
    return files
