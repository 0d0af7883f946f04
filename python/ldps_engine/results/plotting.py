"""The figure of a posterior: warnings, maps, parameters, hydrographs and the fit, from the top."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..core.file_kinds import FIGURE_MARKER
from ..core.files import PathLike, get_figure_format, write_atomically
from ..core.text import format_count
from ..errors import InputError
from ..observations import Floats
from .ensemble import Ensemble
from .panels.banner import plan_banner
from .panels.fit import plan_fit
from .panels.hydrographs import plan_hydrographs
from .panels.maps import plan_field_maps, plan_parameter_maps
from .panels.parameters import plan_parameters
from .panels.point_labels import arrange_point_labels
from .panels.section import Section
from .panels.style import FIGURE_WIDTH, freeze_layout, shorten_text, use_style

_TITLE_HEIGHT = 0.4  # inches
# `file_kinds` recognises a figure by this marker, or by Matplotlib's name in the other formats.
_SAVE_OPTIONS: dict[str | None, dict[str, Any]] = {
    **{name: {"pil_kwargs": {"comment": FIGURE_MARKER}} for name in ("jpg", "jpeg")},
    **{name: {"pil_kwargs": {"software": FIGURE_MARKER}} for name in ("tif", "tiff")},
}


def plot_ensemble(
    post: Ensemble, truth: ArrayLike | None = None, path: PathLike | None = None
) -> Figure:
    """Implement `Posterior.plot`, which documents the parameters."""
    sections = _plan_sections(post, None if truth is None else _validate_truth(truth, post))
    title = (
        f"{shorten_text(post.manifest.name, 50)}: "
        f"{format_count(len(post.samples), 'posterior sample')} from "
        f"{format_count(len(post.observations), 'observation')}"
    )
    return draw_sections(sections, title, path)


def draw_sections(sections: list[Section], title: str, path: PathLike | None) -> Figure:
    """Draw `sections` from the top, and write the figure to `path` unless that is None."""
    file_format = None if path is None else get_figure_format(path)
    heights = [section.height for section in sections]
    with use_style():
        figure = _create_figure((FIGURE_WIDTH, sum(heights) + _TITLE_HEIGHT), path is None)
        subfigures = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for section, subfigure in zip(sections, subfigures, strict=True):
            section.draw(subfigure)
        figure.suptitle(title, fontweight="bold")
        freeze_layout(figure)
        arrange_point_labels(figure)
    if path is not None:
        with write_atomically(path) as temporary_path:
            figure.savefig(
                temporary_path, format=file_format, dpi=150, **_SAVE_OPTIONS.get(file_format, {})
            )
    return figure


def _plan_sections(post: Ensemble, truth: Floats | None) -> list[Section]:
    sections = plan_banner(post.warnings) + plan_field_maps(post, truth)
    for parameter in post.manifest.parameters:
        if parameter.per == "cell":
            sections += plan_parameter_maps(post, parameter)
    return sections + plan_parameters(post) + plan_hydrographs(post) + plan_fit(post)


def _create_figure(size: tuple[float, float], use_pyplot: bool) -> Figure:
    """Create a figure of `size` inches. pyplot would keep it alive, and may open a display."""
    if not use_pyplot:
        return Figure(size, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def _validate_truth(truth: ArrayLike, post: Ensemble) -> Floats:
    field, shape = np.asarray(truth, dtype=float), post.manifest.grid.shape
    if field.shape not in (shape, post.samples.shape[1:]):
        raise InputError(f"the truth has shape {field.shape}, not {post.samples.shape[1:]}")
    return field.reshape(shape)
