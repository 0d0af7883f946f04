"""Labels beside points, positioned so that they do not overlap."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

_GID = "point-label"
_MAX_COVERED_FRACTION = 0.25  # of an axes
_MARKER_RADIUS, _PADDING = 3.0, 1.0  # points
_DISTANCES = 5.0, 14.0, 26.0, 40.0  # points; beyond the first, a label has a leader line
_DIRECTIONS = (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)


def add_point_label(axes: Axes, text: str, position: Sequence[float]) -> None:
    """Add a label for the data point `position`. `arrange_point_labels` must position it."""
    label = axes.annotate(
        text,
        (position[0], position[1]),
        (0, 0),
        textcoords="offset points",
        ha="center",
        va="center",
        fontsize=7,
        bbox={"boxstyle": "round,pad=0.12", "fc": "white", "alpha": 0.8, "lw": 0},
        arrowprops={"arrowstyle": "-", "lw": 0.5, "shrinkA": 0, "shrinkB": _MARKER_RADIUS},
        annotation_clip=False,
        zorder=5,
    )
    label.set(gid=_GID, in_layout=False)


def arrange_point_labels(figure: Figure) -> None:
    """Move each label of a laid-out `figure` to the nearest free position inside its axes.

    A label that has no free position is removed, and so are all of an axes that they would hide.
    """
    for axes in figure.axes:
        labels = [t for t in axes.texts if isinstance(t, Annotation) and t.get_gid() == _GID]
        if labels:
            _arrange_labels(axes, labels, figure.dpi / 72)


def _arrange_labels(axes: Axes, labels: list[Annotation], pixels_per_point: float) -> None:
    frame = Bbox(axes.bbox.get_points() / pixels_per_point)
    anchors = axes.transData.transform([label.xy for label in labels]) / pixels_per_point
    sizes = np.array([Text.get_window_extent(label).size for label in labels]) / pixels_per_point
    has_room = sizes.prod(axis=1).sum() <= _MAX_COVERED_FRACTION * frame.width * frame.height
    markers = [Bbox([point - _MARKER_RADIUS, point + _MARKER_RADIUS]) for point in anchors]
    boxes: list[Bbox] = []
    leaders: list[Path] = []
    for label, anchor, half_size in zip(labels, anchors, sizes / 2 + _PADDING, strict=True):
        for distance, direction in product(_DISTANCES if has_room else (), _DIRECTIONS):
            center = anchor + np.multiply(direction, half_size + distance / np.hypot(*direction))
            box, leader = Bbox([center - half_size, center + half_size]), Path([anchor, center])
            if (
                frame.contains(*box.min)
                and frame.contains(*box.max)
                and not box.count_overlaps(markers + boxes)
                and not any(leader.intersects_bbox(other, filled=False) for other in boxes)
                and not any(other.intersects_bbox(box, filled=False) for other in leaders)
            ):
                label.set_position(tuple(center - anchor))
                if label.arrow_patch:  # a short leader would look like a minus sign
                    label.arrow_patch.set_visible(distance > _DISTANCES[0])
                boxes.append(box)
                leaders.append(leader)
                break
        else:
            label.remove()
