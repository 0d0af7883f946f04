"""The description of a model that `ldps info` prints."""

from collections.abc import Iterable

import msgspec

from ..core.text import format_count
from ..model.archive import Model
from ..model.grids import Grid
from ..model.manifest import Manifest, Output, Parameter


def describe_model(model: Model) -> dict[str, str]:
    """Map each heading to its text about `model`, which may have several lines."""
    manifest, arrays = model.manifest, model.arrays
    grid, guidance = manifest.grid, manifest.guidance
    active = f", {int(arrays['mask'].sum()):,} cells active" if "mask" in arrays else ""
    rows = {
        "Model": f"{manifest.name} (format {manifest.format})",
        "Digest": model.digest,
        "Grid": _describe_grid(grid) + active,
        "Domain": grid.extent,
        "CRS": _abbreviate(grid.crs) if grid.crs else "",
        "Unknown": manifest.unknown.label,
        "Parameters": "\n".join(map(_describe_parameter, manifest.parameters)),
        "Outputs": "\n".join(map(_describe_output, manifest.outputs)),
        "Time": _describe_clock(manifest),
        "Latent": " × ".join(map(str, manifest.latent)),
        "Graphs": ", ".join(
            f"{name} {len(data) / 1e6:.2f} MB" for name, data in model.graphs.items()
        ),
        "Flow": f"solved exactly, from {len(model.flow) / 1e6:.2f} MB of data"
        if model.flow
        else "",
        "Schedule": format_count(len(arrays["alpha_bar"]), "step"),
        "Sampler": f"{manifest.sampler.steps:,} steps, relaxation {manifest.sampler.relaxation:g}",
        "Guidance": f"ζ from {guidance.zeta_min:g} to {guidance.zeta_max:g}, c = {guidance.c:g}",
        "Prior": _describe_prior(model),
        "Validation": _format_pairs(
            (key, f"{value:.3g}") for key, value in manifest.validation.items()
        ),
        "Verdict": manifest.verdict.text if manifest.verdict else "",
        "Provenance": _format_pairs(
            (key, _abbreviate(value)) for key, value in manifest.provenance.items()
        ),
    }
    return {key: text for key, text in rows.items() if text}


def _describe_grid(grid: Grid) -> str:
    units = "" if grid.units == "1" else f" {grid.units}"
    layers = format_count(grid.layers, "layer")
    if grid.mesh:
        if grid.level_count != grid.layers:
            return f"unstructured, {grid.nx:,} cells stacked in {grid.level_count} layers"
        return f"unstructured, {grid.nx:,} cells, {layers}"
    width = _format_range(grid.column_widths or (grid.dx,))
    height = _format_range(grid.row_heights or (grid.dy,))
    if grid.is_regular:
        return f"{grid.nx} × {grid.ny} cells of {width} × {height}{units}, {layers}"
    return (
        f"rectilinear, {grid.nx} columns of {width}{units} × {grid.ny} rows of {height}{units}, "
        f"{layers}"
    )


def _describe_parameter(parameter: Parameter) -> str:
    notes = [
        f"multiplies {parameter.variable} of {parameter.package}"
        if parameter.package
        else f"geometric mean {parameter.geometric_mean:g}",
        f"{format_count(parameter.size, 'value')}, one per {parameter.per}"
        if parameter.shape
        else "",
        f"sd of ln {parameter.sd_ln:g}",
    ]
    return f"{parameter.name} ({', '.join(filter(None, notes))})"


def _describe_clock(manifest: Manifest) -> str:
    if not any(output.times for output in manifest.outputs):
        return ""
    clock = manifest.clock
    if clock.units == "1":
        return "no units declared, so tables cannot have dates"
    if clock.start_date is None:
        return f"in {clock.units}; no start date, so tables cannot have dates"
    return f"in {clock.units} from {clock.start_date}"


def _describe_prior(model: Model) -> str:
    if "latent_variance" not in model.arrays:
        return "no stored Gaussian fit, so each run computes one: pack it again to store it"
    *family_axis, rank = model.arrays["latent_variance"].shape  # only a mixed prior has that axis
    names = [
        model.manifest.get_family_name(index) for count in family_axis for index in range(count)
    ]
    return f"statistics of rank {rank}" + (f", for each of {', '.join(names)}" if names else "")


def _describe_output(output: Output) -> str:
    time_count = len(output.times)
    notes = [
        "" if output.units == "1" else f"in {output.units}",
        format_count(output.layers, "layer") if output.layers > 1 else "",
        "" if output.is_spatial else "no position",
        f"{format_count(time_count, 'time')}: {_format_range(output.times)}" if time_count else "",
        "takes relative noise or sigma" if output.natural_zero else "no natural zero: needs sigma",
    ]
    return f"{output.name} ({', '.join(filter(None, notes))})"


def _format_range(values: tuple[float, ...]) -> str:
    low, high = min(values), max(values)
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


def _format_pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{key}: {text}" for key, text in pairs)


def _abbreviate(value: object) -> str:
    """Return `value` as one line of at most 72 characters."""
    text = (
        " ".join(value.split()) if isinstance(value, str) else msgspec.json.encode(value).decode()
    )
    return text if len(text) <= 72 else f"{text[:71]}…"
