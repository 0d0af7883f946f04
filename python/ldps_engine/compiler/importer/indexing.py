"""Slices, gathers, padding and scatters. All become selections, so indices must be constant."""

import math
from collections.abc import Sequence

import numpy as np

from ...errors import ModelError
from .. import ir
from ..ir import AnyArray, Node, Shape, build
from ..ir.build import Indices, apply_op, make_reshape, make_selection
from .call import Call, register_rule


def _normalize_indices(indices: AnyArray, size: int | Shape) -> Indices:
    """Convert `indices`, which may count from the end, to indices in [0, `size`)."""
    if (is_invalid := (indices < np.negative(size)) | (indices >= size)).any():
        raise ModelError(f"an index is out of range for a size of {size}: {indices[is_invalid][0]}")
    return indices.astype(np.int64) % size


@register_rule("Slice")
def _import_slice(call: Call) -> Node:
    x, starts = call[0], call.get_integers(1)
    axes = call.normalize_axes(call.get_integers(3, range(len(starts))))
    steps = call.get_integers(4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, call.get_integers(2), steps, strict=True):
        size = x.shape[axis]
        x = make_selection(x, axis, np.arange(size)[max(start, -size) : end : step])
    return x


@register_rule("Split")
def _import_split(call: Call) -> list[Node]:
    axis, count = call.get_axis(0), call.get_attribute("num_outputs", call.output_count)
    size = call[0].shape[axis]
    if count != call.output_count or (
        call.has_input(1) and (sum(call.get_integers(1)) != size or min(call.get_integers(1)) < 0)
    ):
        raise ModelError(
            f"split={call.get_integers(1, [])} and num_outputs={count} do not add up; "
            f"expected {call.output_count} parts with a total size of {size}"
        )
    ends = np.cumsum(call.get_integers(1, [-(-size // count)] * count))
    return [make_selection(call[0], axis, part) for part in np.split(np.arange(size), ends[:-1])]


@register_rule("Gather")
def _import_gather(call: Call) -> Node:
    x, indices, axis = call[0], call[1], call.get_axis(0)
    shape = build.check_size((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    if isinstance(indices.op, ir.Lookup) and isinstance(x.op, ir.Const):  # table[t]
        build.check_size((len(indices.op.table), *shape))
        rows = x.op.value.take(_normalize_indices(indices.op.table, x.shape[axis]), axis)
        return build.make_lookup(np.moveaxis(rows, axis, 0))
    return make_reshape(
        make_selection(x, axis, _normalize_indices(call.get_constant(1), x.shape[axis])), shape
    )


def _get_coordinates(call: Call, is_elements_op: bool) -> Indices:
    """Return the entries that an ND or Elements operator addresses, as (..., indexed data axes)."""
    shape, indices = call[0].shape, call.get_constant(1)
    if is_elements_op:
        grid = np.indices(indices.shape)
        grid[call.get_axis(0)] = indices
        indices = np.moveaxis(grid, 0, -1)
    return _normalize_indices(indices, shape[: indices.shape[-1]])


def _factorize_coordinates(x: Node, coordinates: Indices) -> tuple[Node, list[Indices]]:
    """Return a view of `x`, and per-axis indices whose Cartesian product is `coordinates`."""
    rank = coordinates.shape[-1]
    points = coordinates.reshape(-1, rank)
    axis_indices = [column[np.sort(np.unique(column, return_index=True)[1])] for column in points.T]
    if math.prod(map(len, axis_indices)) == len(points):
        grid = np.stack(np.meshgrid(*axis_indices, indexing="ij"), -1)
        if np.array_equal(grid.reshape(-1, rank), points):
            return x, axis_indices
    flat = np.ravel_multi_index(tuple(points.T), x.shape[:rank])
    return make_reshape(x, (-1, *x.shape[rank:])), [np.asarray(flat)]


def _gather_coordinates(call: Call, is_elements_op: bool) -> Node:
    coordinates = _get_coordinates(call, is_elements_op)
    x, axis_indices = _factorize_coordinates(call[0], coordinates)
    for axis, indices in enumerate(axis_indices):
        x = make_selection(x, axis, indices)
    return make_reshape(x, coordinates.shape[:-1] + call[0].shape[coordinates.shape[-1] :])


@register_rule("GatherND")
def _import_gather_nd(call: Call) -> Node:
    call.get_choice("batch_dims", 0)
    table, indices = call[0].op, call[1].op
    if isinstance(indices, ir.Lookup) and isinstance(table, ir.Const):  # table[t, None, None]
        rank = call[1].shape[-1]
        build.check_size((*indices.table.shape[:-1], *call[0].shape[rank:]))
        coordinates = _normalize_indices(indices.table, call[0].shape[:rank])
        return build.make_lookup(table.value[tuple(np.moveaxis(coordinates, -1, 0))])
    return _gather_coordinates(call, is_elements_op=False)


@register_rule("GatherElements")
def _import_gather_elements(call: Call) -> Node:
    if isinstance(call[1].op, ir.Lookup) and len(call[0].shape) == 1:  # schedule.gather(0, t)
        return _import_gather(call)
    return _gather_coordinates(call, is_elements_op=True)


def _update_block(x: Node, axis_indices: Sequence[Indices], updates: Node, axis: int = 0) -> Node:
    """Return `x` with `updates` assigned to the product of `axis_indices`, from `axis` onwards."""
    if axis == len(axis_indices):
        return updates
    indices, size = axis_indices[axis], x.shape[axis]
    updated_slice = _update_block(make_selection(x, axis, indices), axis_indices, updates, axis + 1)
    source_indices = np.arange(size)
    source_indices[indices] = size + np.arange(len(indices))
    if len(indices) == size and source_indices.min() >= size:
        return make_selection(updated_slice, axis, source_indices - size)
    return make_selection(build.make_concat([x, updated_slice], axis), axis, source_indices)


def _import_scatter(call: Call, is_elements_op: bool) -> Node:
    x, axis_indices = _factorize_coordinates(call[0], _get_coordinates(call, is_elements_op))
    updates = make_reshape(call[2], (*map(len, axis_indices), *x.shape[len(axis_indices) :]))
    if call.get_choice("reduction", "none", "add") == "none":
        return make_reshape(_update_block(x, axis_indices, updates), call[0].shape)
    for axis, indices in enumerate(axis_indices):
        build.check_size((x.shape[axis], len(indices)), build.MAX_MATRIX_ELEMENTS, "scatter matrix")
        updates = build.make_linear(updates, [axis], np.arange(x.shape[axis])[:, None] == indices)
    return make_reshape(apply_op("add", x, updates), call[0].shape)


register_rule("ScatterND")(lambda call: _import_scatter(call, is_elements_op=False))
register_rule("ScatterElements")(lambda call: _import_scatter(call, is_elements_op=True))


def _compute_pad_indices(size: int, before: int, after: int, mode: str) -> Indices:
    """Compute each output's input index, or -1 for the fill value. A negative width crops."""
    build.check_size([size + before + after])
    widths, crops = np.maximum((before, after), 0), np.maximum((-before, -after), 0)
    build.check_size([size + widths.sum()])
    indices = np.arange(size)
    if mode == "wrap":  # the only mode whose padding comes from the cropped axis
        if crops.sum() >= size:
            raise ModelError(f"pads ({before}, {after}) leave none of {size} entries to wrap")
        return np.pad(indices[crops[0] : size - crops[1]], widths, "wrap")
    if mode == "constant":
        padded = np.pad(indices, widths, constant_values=-1)
    else:
        padded = np.pad(indices, widths, "edge" if mode == "edge" else "reflect")
    return padded[crops[0] : len(padded) - crops[1]]


@register_rule("Pad")
def _import_pad(call: Call) -> Node:
    x, pads = call[0], call.get_integers(1)
    axes = call.normalize_axes(call.get_integers(3, range(len(x.shape))))
    mode = call.get_choice("mode", "constant", "reflect", "edge", "wrap")
    fill_value = call.get_constant(2, 0).sum()
    in_bounds = build.make_constant(np.ones([1] * len(x.shape)))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        indices = _compute_pad_indices(x.shape[axis], before, after, mode)
        x = make_selection(x, axis, indices)
        if fill_value and (indices < 0).any():
            shape = build.replace_sizes((1,) * len(x.shape), [(axis, len(indices))])
            in_bounds = apply_op(
                "mul", in_bounds, build.make_constant((indices >= 0).reshape(shape))
            )
    return apply_op("where", in_bounds, x, build.make_literal(fill_value))
