"""The two-operand einsum, which lowers to a batched GEMM on strided operands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....errors import ModelError
from ..folding import make_node
from ..graph import AnyArray, Node
from ..kernels import Kernel, KernelBuilder, KernelOp, LoweredValue
from ..shapes import Shape
from ..views import Dims, StridedView, allocate_view, get_memory_order, pack_constant
from .elementwise import add_nodes

VECTOR_WIDTH = 16  # in floats; layouts that suit the widest vectors suit narrower ones too


@dataclass(frozen=True, eq=False)
class Einsum(KernelOp):
    """The einsum "`left`,`right`->`result`".

    Each label occurs in at least two of the three terms, once per term, with a single size.
    """

    left: str
    right: str
    result: str

    def evaluate(self, inputs: Sequence[AnyArray], shape: Shape) -> AnyArray:
        equation = f"...{self.left},...{self.right}->...{self.result}"
        return np.einsum(equation, *inputs, optimize=True)

    def build_vjp(self, node: Node, cotangent: Node, input_index: int) -> Node:
        if input_index == 0:
            return make_einsum(
                f"{self.result},{self.right}->{self.left}", cotangent, node.inputs[1]
            )
        return make_einsum(f"{self.left},{self.result}->{self.right}", node.inputs[0], cotangent)

    def build_jvp(self, node: Node, tangents: Mapping[int, Node]) -> Node:
        a, b = node.inputs
        return add_nodes(
            make_node(self, (a, tangent) if i else (tangent, b), node.shape)
            for i, tangent in tangents.items()
        )

    def count_multiply_adds(self, node: Node) -> int:
        sizes = zip(self.left, node.inputs[0].shape, strict=True)
        summed_size = math.prod(size for label, size in sizes if label not in self.result)
        return math.prod(node.shape) * summed_size

    def lower(self, node: Node, builder: KernelBuilder) -> LoweredValue:
        terms = list(zip(node.inputs, (self.left, self.right), strict=True))
        a, b = (get_labeled_view(builder, *term) for term in terms)
        if _score_layout(a, b) > _score_layout(b, a):
            a, b, terms = b, a, terms[::-1]
        free_labels = _get_free_labels(b, a)
        if free_labels and not b.is_constant and not b.get_contiguous_labels(free_labels):
            x, labels = terms[1]
            order = get_memory_order(builder.get_axis_dims(x)[1])
            builder.ensure_layout(x, sorted(order, key=lambda axis: labels[axis] in free_labels))
            b = get_labeled_view(builder, x, labels)
        kernel, result = _make_gemm_kernel(a, b, self.result, node.shape)
        builder.add_kernel(kernel, result)
        return result


def make_einsum(equation: str, a: Node, b: Node) -> Node:
    """Apply an `equation` such as "ab,bc->ac", whose labels obey the rule of `Einsum`."""
    left, right, result = equation.replace("->", ",").split(",")
    sizes = dict(zip(left, a.shape, strict=True))
    for label, size in zip(right, b.shape, strict=True):
        if sizes.setdefault(label, size) != size:
            raise ModelError(
                f"shapes {a.shape} and {b.shape} do not fit the product {equation}; "
                f"expected one size for label '{label}'"
            )
    return make_node(Einsum(left, right, result), [a, b], (sizes[label] for label in result))


@dataclass(frozen=True)
class LabeledView:
    """A view with a size and a stride for each axis label. Axes of size 1 are omitted."""

    view: StridedView
    sizes: dict[str, int]
    strides: dict[str, int]

    @property
    def is_constant(self) -> bool:
        return self.view.buffer.space == "constant"

    def sort_by_stride(self, labels: list[str]) -> list[str]:
        """Sort `labels` from the outermost axis in memory to the innermost."""
        return sorted(labels, key=lambda label: -abs(self.strides.get(label, 0)))

    def get_contiguous_labels(self, labels: list[str]) -> list[str]:
        """Return those of `labels` that form the innermost contiguous block, outermost first."""
        contiguous: list[str] = []
        for label in reversed(self.sort_by_stride(labels)):
            if self.strides[label] == math.prod(self.sizes[inner] for inner in contiguous):
                contiguous.insert(0, label)
        return contiguous

    def permute_axes(self, labels: list[str], sizes: dict[str, int]) -> StridedView:
        """Return a view with one dim per label, unmerged, so that two operands' dims align."""
        dims = tuple((sizes[label], self.strides.get(label, 0)) for label in labels)
        return pack_constant(replace(self.view, dims=dims))


def get_labeled_view(builder: KernelBuilder, node: Node, labels: str) -> LabeledView:
    view, strides = builder.get_strided_view(node)
    axes = [axis for axis, size in enumerate(node.shape) if size > 1]
    sizes = {labels[axis]: node.shape[axis] for axis in axes}
    return LabeledView(view, sizes, {labels[axis]: strides[axis] for axis in axes})


def _get_free_labels(operand: LabeledView, other: LabeledView) -> list[str]:
    return [label for label in operand.sizes if label not in other.sizes]


def _score_layout(b: LabeledView, a: LabeledView) -> float:
    """Score `b` as the operand along whose contiguous axes the GEMM is vectorised."""
    free_labels = _get_free_labels(b, a)
    contiguous = free_labels if b.is_constant else b.get_contiguous_labels(free_labels)
    width = math.prod(b.sizes[label] for label in contiguous or free_labels)
    lane_utilization = width / (math.ceil(width / VECTOR_WIDTH) * VECTOR_WIDTH)
    if b.is_constant:
        return lane_utilization
    if not contiguous:
        return lane_utilization / 2
    # Preserving an activation's innermost axis saves the adjacent kernels a transpose.
    return lane_utilization + 0.6 * (width >= VECTOR_WIDTH // 2)


def _make_gemm_kernel(
    a: LabeledView, b: LabeledView, result_labels: str, shape: Shape
) -> tuple[Kernel, StridedView]:
    """Return the kernel for (batch, m, k) × (batch, k, n) and the view of its result of `shape`.

    Labels missing from `result_labels` are summed. If `b` has free labels, some are contiguous.
    """
    sizes = a.sizes | b.sizes
    # Channels go innermost, rather than a real/imaginary axis: the next kernel needs long rows.
    free_labels = sorted(
        _get_free_labels(b, a), key=lambda label: (sizes[label] > 4, result_labels.index(label))
    )
    n_labels = free_labels if b.is_constant else b.get_contiguous_labels(free_labels)
    if a.is_constant:
        m_labels = sorted(_get_free_labels(a, b), key=result_labels.index)
    else:
        m_labels = a.sort_by_stride(_get_free_labels(a, b))
    activation = b if a.is_constant else a
    batch_labels = activation.sort_by_stride(
        [label for label in b.sizes if label in result_labels and label not in n_labels]
    )
    k_labels = activation.sort_by_stride([label for label in a.sizes if label not in result_labels])

    a_view = a.permute_axes(batch_labels + m_labels + k_labels, sizes)
    b_view = b.permute_axes(batch_labels + k_labels + n_labels, sizes)
    batch_rank, row_rank = len(batch_labels), len(batch_labels) + len(m_labels)
    a_k_dims, b_k_dims = _merge_dims_jointly(
        a_view.dims[row_rank:], b_view.dims[batch_rank : batch_rank + len(k_labels)]
    )
    batch_size, m, n, k = (
        math.prod(sizes[label] for label in labels)
        for labels in (batch_labels, m_labels, n_labels, k_labels)
    )
    kernel = Kernel(
        kind="product",
        name=f"product {batch_size}×({m}×{k}×{n})",
        size=batch_size * m * n,
        flops=2 * batch_size * m * n * k,
        attributes={"batch": batch_size, "m": m, "k_rank": len(a_k_dims)},
        operands={
            "a": replace(a_view, dims=(*a_view.dims[:row_rank], *a_k_dims)),
            "b": replace(b_view, dims=(*b_view.dims[:batch_rank], *b_k_dims, (n, 1))),
        },
    )
    order = [result_labels.index(label) for label in batch_labels + m_labels + n_labels]
    return kernel, allocate_view(shape, order)


def _merge_dims_jointly(a_dims: Dims, b_dims: Dims) -> tuple[Dims, Dims]:
    """Merge the adjacent dims that are contiguous in both `a_dims` and `b_dims`."""
    merged: list[tuple[int, int, int]] = []
    for (size, a_stride), (_, b_stride) in zip(a_dims, b_dims, strict=True):
        if merged and merged[-1][1:] == (size * a_stride, size * b_stride):
            size *= merged.pop()[0]
        merged.append((size, a_stride, b_stride))
    if not merged or merged[-1][1] == 0:  # the innermost loop needs a nonzero stride in a
        merged.append((1, 1, 0))
    return (
        tuple((size, stride) for size, stride, _ in merged),
        tuple((size, stride) for size, _, stride in merged),
    )
