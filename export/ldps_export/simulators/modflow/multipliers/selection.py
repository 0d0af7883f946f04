"""The packages that a parameter's `package` and `variable` select."""

from collections.abc import Sequence

from ldps_engine.errors import InputError

from ...parameters import ParameterSection
from .packages import Model, Package

# The options that name a file whose values replace the package's in later periods.
_TIME_VARYING_OPTIONS = {"npf": b"tvk6", "sto": b"tvs6"}


def find_packages(models: Sequence[Model], selector: str) -> list[Package]:
    """Return the packages with the type or the name `selector`, which may start with "MODEL/".

    `models` starts with the one whose K is unknown. The others are searched if it has no match.
    """
    model_name, _, name = selector.lower().rpartition("/")
    candidates = [model for model in models if model_name in ("", model.name)]
    matches = [packages for model in candidates if (packages := _match_packages(model, name))]
    if len(matches) > 1 and matches[0][0].model is not models[0]:
        choices = " or ".join(f'"{packages[0].model.name}/{name}"' for packages in matches)
        raise InputError(f"`package` is '{selector}', which several models have: write {choices}")
    return matches[0] if matches else []


def describe_packages(models: Sequence[Model]) -> str:
    """List the packages that a parameter can select, for a message."""
    labels = [
        f"{model.name}/" * (model is not models[0])
        + package.type
        + f" ({package.name})" * (package.name not in (package.type, package.default_name))
        for model in models
        for package in model.packages
        if not package.type.startswith("dis") and package.schema.variables
    ]
    return ", ".join(dict.fromkeys(labels))


def check_target(package: Package, section: ParameterSection, flow_model: Model) -> None:
    """Raise `InputError` unless `section` can multiply its variable in `package` exactly."""
    variable, per = (section.variable or "").lower(), section.per
    subject = f"{variable.upper()} of {package.name}"
    if package.type.startswith("dis"):
        raise InputError("the grid's geometry cannot be a parameter")
    if (package.model, package.type, variable) == (flow_model, "npf", "k"):
        raise InputError("K is the unknown field, which `prior` describes")
    arrays = [array for array in package.schema.arrays if array.name == variable]
    columns = [column for column in package.schema.columns if column.name == variable]
    blocks = {array.block for array in arrays} | {column.block for column in columns}
    if per == "period" and blocks != {"period"}:
        block = min(blocks - {"period"}).upper()
        raise InputError(f'{subject} is given in {block}, so `per` cannot be "period"')
    if per == "period" and variable == "well_head":
        raise InputError(f'repeating {subject} would reset the well, so `per` cannot be "period"')
    if per == "layer" and not has_layers(package, variable):
        raise InputError(f'{subject} is an array without layers, so `per` cannot be "layer"')
    if per not in ("model", "period") and package.model.shape != flow_model.shape:
        raise InputError(
            f'the model {package.model.name} has another grid, so `per` must be "model" or "period"'
        )
    if package.type == "sto" and not is_transient(package):
        raise InputError(f"every stress period is steady, so {subject} has no effect")
    if variable in list_time_varying_variables(package):
        raise InputError(f"a TVK or TVS package replaces {subject}, so it cannot be multiplied")


def has_layers(package: Package, variable: str) -> bool:
    return all(array.has_layers for array in package.schema.arrays if array.name == variable)


def is_transient(storage: Package) -> bool:
    """Whether any stress period is transient, as one is until STO says otherwise."""
    states = {
        block.period: row[0].lower()
        for block in storage.blocks
        if block.period
        for row in storage.expand_rows(block)
    }
    return b"transient" in (states.get(1, b"transient"), *states.values())


def list_time_varying_variables(package: Package) -> set[str]:
    """Return the arrays of NPF or STO to which a TVK or TVS package gives new values."""
    position = len(package.model.cell_id_shape)
    return {
        row[position].lower().decode("latin-1")
        for blocks in package.read_option_files(_TIME_VARYING_OPTIONS.get(package.type, b""))
        for block in blocks
        if block.period
        for row in package.expand_rows(block)
        if len(row) > position
    }


def _match_packages(model: Model, name: str) -> list[Package]:
    by_name = [package for package in model.packages if package.name == name] or [
        package for package in model.packages if package.default_name == name
    ]
    type_name = name.removesuffix("6")
    by_type = [
        package
        for package in model.packages
        if type_name.startswith(package.type) and type_name in (package.type, package.variant)
    ]
    if by_name and by_type and by_name != by_type:
        raise InputError(
            f"`package` is '{name}', which is both a type and one package's name: write "
            f'"{type_name}6" for all of that type, or "{by_name[0].default_name}" for that one'
        )
    return by_name or by_type
