"""The TOML file that describes a model. It is validated on loading, before any training."""

from pathlib import Path

import msgspec

from ldps_engine.core.files import PathLike
from ldps_engine.errors import InputError

from ..core.site_crs import split_crs
from ..core.toml_file import convert_tables, prefix_file_errors, read_tables
from .defaults import apply_defaults, apply_native_defaults
from .sections import Config, DataSection, TrainingSection
from .site import Problem, load_site
from .validation import validate_config

__all__ = ["Config", "DataSection", "TrainingSection", "apply_native_defaults", "load_config"]


def load_config(path: PathLike) -> Config:
    """Read and validate a training configuration.

    Args:
        path: The TOML file. Paths in it are relative to its directory.

    Returns:
        The file's settings, with defaults that suit its grid and prior for the omitted keys.

    Raises:
        InputError: If the file or one that it names is unreadable, or a key is unknown, missing
            or invalid. The message names the key.
    """
    directory = Path(path).parent
    with prefix_file_errors(path):
        tables, crs = split_crs(read_tables(path))
        if unknown_keys := [key for key in tables if key not in Config.__struct_fields__]:
            valid_keys = ", ".join(Config.__struct_fields__)
            raise InputError(f"unknown key `{unknown_keys[0]}`; the valid keys are {valid_keys}")
        problem = convert_tables(tables, Problem, directory)
        if problem.pairs and not problem.simulator and "transform" not in tables.get("field", {}):
            raise InputError(
                '`field.transform` is missing; expected "linear", "ln" or "log10", as the fields '
                "of `pairs` hold K, ln K or log10 K"
            )
        site = load_site(problem, crs)
        explicit_keys = frozenset(
            f"{name}.{key}"
            for name, table in tables.items()
            if isinstance(table, dict)
            for key in table
        )
        tables = {"grid": msgspec.to_builtins(site.grid)} | apply_defaults(tables, site)
        tables["grid"] = tables["grid"] | {"crs": site.grid.crs}
        config = convert_tables(tables, Config, directory)
        # Fill the cached properties, so that files are read once.
        vars(config).update(site=site, explicit_keys=explicit_keys)
        validate_config(config)
    return config
