"""The text summary of a forecast."""

import math

import numpy as np
from numpy.typing import NDArray

from ...core.text import format_count
from ..time_labels import format_time
from .quantities import STATUSES, ForecastData, Interval, Quantity, compute_interval

_MAX_LISTED_QUANTITIES = 40
_MAX_DIGITS = 7  # of single precision


def format_summary(forecast: ForecastData) -> str:
    """Describe the runs, the intervals and the warnings of `forecast`."""
    source = f"the scenario {forecast.scenario}" if forecast.scenario else "its simulation"
    lines = [f"Forecast of {forecast.manifest.name} in {source}"]
    lines.append(f"Posterior: {_format_status(forecast.status)}")
    if len(forecast.prior_status):
        lines.append(f"Prior: {_format_status(forecast.prior_status)}")
    lines.append(f"Median ({100 * forecast.level:g}% interval):")
    quantities = list(forecast.quantities.values())
    rows = [_format_row(forecast, quantity) for quantity in quantities[:_MAX_LISTED_QUANTITIES]]
    label_width, width = (max(len(row[index]) for row in rows) for index in (0, 1))
    lines += [
        f"  {label:{label_width}} {posterior:{width}}  {prior}".rstrip()
        for label, posterior, prior in rows
    ]
    if len(rows) < len(quantities):
        lines.append(f"  and {len(quantities) - len(rows):,} more")
    return "\n".join(lines + [f"Warning: {warning.message}" for warning in forecast.warnings])


def _format_status(status: NDArray[np.str_]) -> str:
    usable, dry, failed = (np.count_nonzero(status == name) for name in STATUSES)
    return (
        f"{usable:,} of {format_count(len(status), 'run')} usable, {dry:,} dry, {failed:,} failed"
    )


def _format_row(forecast: ForecastData, quantity: Quantity) -> tuple[str, str, str]:
    """Return the label of `quantity` at its last time, and its two intervals."""
    label = quantity.name + ("" if quantity.units == "1" else f" ({quantity.units})")
    ensembles = [quantity.posterior, quantity.prior][: 1 + forecast.has_prior]
    if quantity.last_time is not None:
        label += f" at {format_time(quantity.last_time, forecast.manifest.clock)}"
    if quantity.times:
        ensembles = [values[:, -1] for values in ensembles]
    intervals = [compute_interval(values, forecast.level) for values in ensembles]
    if quantity.is_spatial:
        texts = [f"mean width {np.nanmean(high - low):.3g}" for low, _, high in intervals]
    else:
        texts = list(map(_format_interval, intervals))
    return f"{label}:", texts[0], f"prior {texts[1]}" if forecast.has_prior else ""


def _format_interval(interval: Interval) -> str:
    """Format `interval` with enough digits to resolve its width."""
    low, median, high = map(float, interval)
    digits = _MAX_DIGITS
    if high > low:
        ratio = max(abs(low), abs(high), high - low) / (high - low)
        digits = min(3 + int(math.log10(ratio)), _MAX_DIGITS)
    texts = [f"{float(f'{value:.{digits}g}'):.12g}" for value in (median, low, high)]
    return "{} ({} to {})".format(*texts)
