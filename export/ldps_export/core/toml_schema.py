"""Looks up what a TOML table accepts, for the message of a validation error."""

import re
from typing import Any

from msgspec import inspect

_LOCATION = re.compile(r" - at `\$(.*)`$")  # as msgspec formats it, such as `$.outputs[0].name`
_LOCATION_PART = re.compile(r"\.(\w+)|\[(\d+)\]")


def describe_valid_choices(message: str, tables: dict[str, Any], schema: Any) -> str:
    """Return a suffix for msgspec's `message` that lists the valid keys or values, or "".

    `message` comes from converting `tables` to the type `schema`.
    """
    location = _LOCATION.search(message)
    value: Any = tables
    types = _select_types(inspect.type_info(schema), value)
    for key, index in _LOCATION_PART.findall(location[1] if location else ""):
        value = value[key] if key else value[int(index)]
        children = [_get_child_type(parent, key) for parent in types]
        types = [option for child in children for option in _select_types(child, value)]

    if message.startswith(("Object contains unknown field", "Object missing required field")):
        keys = [key for option in types for key in _list_keys(option)]
        return f"; the valid keys are {', '.join(dict.fromkeys(keys))}" if keys else ""
    values = [
        repr(literal)
        for option in types
        if isinstance(option, inspect.LiteralType)
        for literal in option.values
    ]
    return f"; the valid values are {', '.join(values)}" if values else ""


def _select_types(node: inspect.Type, value: object) -> list[inspect.Type]:
    """Return the member of the union `node` whose tag `value` has, or else all its members."""
    options = list(node.types) if isinstance(node, inspect.UnionType) else [node]
    for option in options:
        if (
            isinstance(option, inspect.StructType)
            and isinstance(value, dict)
            and option.tag_field
            and value.get(option.tag_field) == option.tag
        ):
            return [option]
    return options


def _get_child_type(parent: inspect.Type, key: str) -> inspect.Type:
    """Return the type of `key` in a table, or of an array's items if `key` is empty."""
    match parent:
        case inspect.StructType(tag_field=tag_field, tag=str(tag)) if key == tag_field:
            return inspect.LiteralType((tag,))
        case inspect.StructType(fields=fields):
            return next((item.type for item in fields if item.name == key), inspect.AnyType())
        case inspect.CollectionType(item_type=item_type):
            return item_type
    return inspect.AnyType()


def _list_keys(node: inspect.Type) -> list[str]:
    if not isinstance(node, inspect.StructType):
        return []
    tag_keys = [node.tag_field] if node.tag_field else []
    return tag_keys + [field.name for field in node.fields]
