"""The real-valued variables of each MODFLOW 6 package, from FloPy's input definitions."""

import ast
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

Definition = dict[str, str]  # the attributes of one variable, such as its block and type

# Strings in the definition, because each may be a keyword in place of a number.
_REALS_DECLARED_AS_STRINGS = "bedleak", "head_limit"
# SFR's period settings that replace a column of its package data, which has another name.
_SFR_COLUMNS = {"bedk": "rhk", "manning": "man", "upstream_fraction": "ustrf"}


class ArrayVariable(NamedTuple):
    name: str
    block: str
    is_real: bool
    has_layers: bool


class Column(NamedTuple):
    """A real number in the rows of a list."""

    name: str
    block: str
    position: int  # in a row, counting the cell ID as one token
    keywords: tuple[tuple[int, bytes], ...] = ()  # the tokens that select the rows which have it
    key_length: int = 1  # the leading tokens that identify a row's feature and setting

    def is_in(self, row: Sequence[bytes]) -> bool:
        return all(
            position < len(row) and row[position].strip(b"'\"").lower() == keyword
            for position, keyword in self.keywords
        )


class Schema(NamedTuple):
    arrays: tuple[ArrayVariable, ...]
    columns: tuple[Column, ...]
    cell_positions: Mapping[str, tuple[int, ...]]  # of the cell IDs in a row, by block

    @property
    def variables(self) -> list[str]:
        names = [array.name for array in self.arrays if array.is_real]
        return list(dict.fromkeys(names + [column.name for column in self.columns]))


def build_schema(
    model_type: str, package_type: str, settings: Mapping[str, Sequence[str]]
) -> Schema:
    """Return the variables of a package. Those of a type that FloPy does not define are empty.

    Args:
        model_type: Such as "gwf".
        package_type: Such as "wel" or "rcha".
        settings: The words that follow each keyword of OPTIONS and DIMENSIONS, in lower case.
    """
    definitions = _read_definitions(model_type, package_type)
    auxiliary_names = [*settings.get("auxiliary", ()), *settings.get("aux", ())]
    arrays, columns, cell_positions = [], [], {}
    for (block, name), definition in definitions.items():
        kind, *fields = definition["type"].split()
        if definition.get("reader") == "readarray":
            arrays += [
                ArrayVariable(array_name, block, kind == "double", "nodes" in definition["shape"])
                for array_name in (auxiliary_names if name == "aux" else [name])
            ]
        elif kind == "recarray" and block != "options":
            tokens = list(_expand_fields(definitions, block, fields, settings, auxiliary_names))
            cell_positions[block] = tuple(
                position
                for position, token in enumerate(tokens)
                if token.get("shape") == "(ncelldim)"
            )
            for position, token in enumerate(tokens):
                if _is_real(token):
                    columns.append(Column(token["name"], block, position))
                elif token["type"].startswith("keystring"):
                    columns += _list_settings(definitions, token, position, auxiliary_names)
    if package_type == "sfr":
        columns = [
            column._replace(name=_SFR_COLUMNS.get(column.name, column.name)) for column in columns
        ]
    return Schema(tuple(arrays), tuple(columns), cell_positions)


@cache
def _read_definitions(model_type: str, package_type: str) -> dict[tuple[str, str], Definition]:
    """Return each variable's definition, by its block and name."""
    definitions = [
        dict(attribute.partition(" ")[::2] for attribute in attributes)
        for attributes in _read_dfn_attribute(model_type + package_type)[1:]
    ]
    return {(definition["block"], definition["name"]): definition for definition in definitions}


def _read_dfn_attribute(name: str) -> list[list[str]]:
    """Return the literal `dfn` of FloPy's class for the package `name`, such as "gwfwel".

    Its source file is parsed, because importing FloPy takes over a second.
    """
    spec = importlib.util.find_spec("flopy")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'flopy'", name="flopy")
    path = Path(spec.origin).parent / "mf6" / "modflow" / f"mf{name}.py"
    if not (name.isalnum() and path.is_file()):
        return []
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Assign(targets=[ast.Name(id="dfn")]):
                return list(ast.literal_eval(node.value))
    return []


def _is_real(definition: Definition) -> bool:
    return (
        definition["type"] == "double precision"
        or definition.get("time_series") == "true"
        or definition["name"] in _REALS_DECLARED_AS_STRINGS
    )


def _expand_fields(
    definitions: Mapping[tuple[str, str], Definition],
    block: str,
    fields: Sequence[str],
    settings: Mapping[str, Sequence[str]],
    auxiliary_names: Sequence[str],
) -> Iterator[Definition]:
    """Yield the definition of each token of a row, up to the first field of unknown length."""
    for name in fields:
        definition = definitions[block, name]
        shape = definition.get("shape", "")
        if name == "aux":
            yield from (definition | {"name": auxiliary} for auxiliary in auxiliary_names)
        elif shape == "(nseg-1)":
            yield from [definition] * (int((settings.get("nseg") or ["1"])[0]) - 1)
        elif shape not in ("", "(ncelldim)"):
            return
        elif name == "petm0":
            yield from [definition] * ("surf_rate_specified" in settings)
        elif name in ("mname1", "mname2"):
            yield from [definition] * ("modelnames" in settings)
        else:
            yield definition


def _list_settings(
    definitions: Mapping[tuple[str, str], Definition],
    keystring: Definition,
    position: int,
    auxiliary_names: Sequence[str],
) -> Iterator[Column]:
    """Yield the numbers of rows such as `1 INFLOW 500`, whose keyword is at `position`."""
    block = keystring["block"]
    for name in keystring["type"].split()[1:]:
        if (block, name) not in definitions:  # a removed setting, such as FRACTION of PRP
            continue
        kind, *fields = definitions[block, name]["type"].split()
        keyword, *value_names = fields if kind == "record" else (name, name)
        selector = (position, keyword.encode())
        if keyword == "auxiliary":
            for auxiliary in auxiliary_names:
                keywords = selector, (position + 1, auxiliary.encode("latin-1"))
                yield Column(auxiliary, block, position + 2, keywords, position + 2)
            continue
        reals = [
            (value_position, value_name)
            for value_position, value_name in enumerate(value_names, position + 1)
            if _is_real(definitions[block, value_name])
        ]
        for value_position, value_name in reals:
            yield Column(value_name, block, value_position, (selector,), reals[0][0])
