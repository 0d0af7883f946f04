"""The text summary of a posterior."""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.text import format_count
from ..formats.parameter_table import get_active_values
from .ensemble import Ensemble

_MAX_UNREPORTED_SIGMA_RATIO = 2  # the median of the likelihood's σ over the measurement's
_MAX_LISTED_VALUES = 40  # of one parameter; more are pooled
_LEVELS = 0.5, 0.05, 0.95


def format_summary(post: Ensemble) -> str:
    """Describe the run, parameters, fit, warnings and largest residuals of `post`."""
    lines = [
        f"{format_count(len(post.samples), 'sample')} of {post.manifest.name} from "
        f"{format_count(len(post.observations), 'observation')} in {post.seconds:.2f} s"
    ]
    if len(post.samples) > 1:
        active_std = post.std if post.mask is None else post.std.ravel()[post.mask.ravel()]
        label = post.manifest.unknown.label
        lines.append(f"Spread: the mean standard deviation of {label} is {active_std.mean():.3g}")
    if post.families:
        families = ", ".join(f"{name} {probability:.0%}" for name, probability in post.families)
        lines.append(f"Family, given the data: {families}")
    lines += _format_parameters(post)
    lines += _format_fit(post)
    lines += _format_sampling(post)
    lines += [f"Warning: {warning.message}" for warning in post.warnings]
    lines.append("Largest residuals (observed − predicted):")
    lines += [f"  {_format_residual(post, row)}" for row in post.find_largest_residuals()]
    return "\n".join(lines)


def format_interval(values: NDArray[Any]) -> str:
    """Describe the median and the central 90% interval of all `values`."""
    return _format_quantiles(np.quantile(values, _LEVELS))


def _format_quantiles(quantiles: NDArray[Any]) -> str:
    """Format the quantiles at `_LEVELS`, with enough digits to resolve their interval."""
    median, low, high = quantiles
    digits = 3 + int(np.log10(median / np.clip(high - low, 1e-4 * median, median)))
    median, low, high = (f"{float(f'{value:.{digits}g}'):.12g}" for value in quantiles)
    return f"{median} ({low} to {high})"


def _format_parameters(post: Ensemble) -> list[str]:
    """Return a table of each parameter's posterior and prior; empty if there are none."""
    scores = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])
    rows = []
    for parameter in post.manifest.parameters:
        name, values = parameter.name, post.parameters[parameter.name]
        values = values.reshape(len(values), -1)[:, get_active_values(parameter, post.mask).ravel()]
        if parameter.per == "model":
            columns = {name: values}
        elif parameter.per == "cell" or parameter.size > _MAX_LISTED_VALUES:
            columns = {f"{name}, {format_count(values.shape[1], parameter.per)} pooled": values}
        else:
            labels = (f"{name}, {parameter.per} {label}" for label in parameter.labels)
            columns = dict(zip(labels, values.T, strict=True))
        prior = _format_quantiles(parameter.geometric_mean * np.exp(parameter.sd_ln * scores))
        sign = "× " if parameter.package else ""
        rows += [
            (f"{label}:", sign + format_interval(column), sign + prior)
            for label, column in columns.items()
        ]
    if not rows:
        return []
    label_width, width = (max(len(row[index]) for row in rows) for index in (0, 1))
    return [
        "Parameters, as median (90% interval):",
        *(
            f"  {label:{label_width}} {posterior:{width}}  prior {prior}"
            for label, posterior, prior in rows
        ),
    ]


def _format_fit(post: Ensemble) -> list[str]:
    if np.isnan(post.chi2):
        lines = [f"Fit: rms residual {np.sqrt(np.mean(post.residuals**2)):.3g} (σ is 0)"]
    else:
        source = "" if post.run_counts is None else " in the simulator"
        lines = [f"Fit{source}: χ²/N = {post.chi2:.2f} (near 1 if members fit to within σ)"]
    has_noise = post.observations.sigma > 0
    if has_noise.any():
        ratio = np.median(post.sigma[has_noise] / post.observations.sigma[has_noise])
        if ratio > _MAX_UNREPORTED_SIGMA_RATIO:
            lines.append(f"The networks' error makes that σ {ratio:.2g} times the data's own")
    return lines


def _format_sampling(post: Ensemble) -> list[str]:
    lines = []
    if post.r_hat is not None and post.ess is not None:
        lines.append(
            f"Chains: R-hat = {post.r_hat:.3f} (near 1 if they agree), "
            f"effective sample size {post.ess:,.0f}"
        )
    if "gradients" in post.settings:
        start = ", from a warm start" if "start_sha256" in post.settings else ""
        gradients = float(post.settings["gradients"])
        lines.append(f"Cost: {gradients:,.1f} gradients a sample, set-up included{start}")
    if (counts := post.run_counts) is not None:
        lines.append(
            f"Correction: {format_count(int(counts.sum()), 'simulator run')}, "
            f"{counts.mean():.1f} a sample and at most {counts.max()}; "
            f"{format_count(int(post.settings.get('replaced_samples', 0)), 'sample')} replaced"
        )
    return lines


def _format_residual(post: Ensemble, row: int) -> str:
    wells = post.observations
    label = wells.format_row_label(row)
    if wells.cell[row]:
        label += f" in cell {wells.cell[row]}"
    elif not np.isnan(wells.x[row]):
        label += f" at ({wells.x[row]:.8g}, {wells.y[row]:.8g})"
    if wells.output[row] and wells.is_head[row] and wells.output[row] != label:
        label += f", {wells.output[row]}"
    if not np.isnan(wells.time[row]):
        label += f", time {wells.time[row]:.8g} {post.manifest.clock.units}".removesuffix(" 1")
    residual = f"{post.residuals[row]:+.3g} {post.units[row]}".removesuffix(" 1")
    score = f" ({post.normalised_residuals[row]:+.1f} σ)" if post.sigma[row] > 0 else ""
    return f"{label}: {residual}{score}"
