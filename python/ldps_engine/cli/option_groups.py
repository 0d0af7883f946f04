"""Lets several Typer commands declare the same options once, as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def expand_option_group(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of the dataclass parameter of `command` as separate options.

    The returned function collects their values in an instance, which it passes to `command`.
    """
    parameters = inspect.signature(command).parameters.values()
    [group] = (parameter for parameter in parameters if is_dataclass(parameter.annotation))
    fields = inspect.signature(group.annotation).parameters
    expanded = [
        option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in parameters
        for option in (fields.values() if parameter is group else [parameter])
    ]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = group.annotation(**{name: arguments.pop(name) for name in fields})
        command(**arguments, **{group.name: options})

    run_command.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    run_command.__annotations__ = {option.name: option.annotation for option in expanded}
    return run_command
