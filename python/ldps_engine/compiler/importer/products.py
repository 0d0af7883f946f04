"""Matrix products, einsum and attention."""

import math
from string import ascii_lowercase

import numpy as np

from ...errors import ModelError
from .. import ir
from ..ir import Node, build
from ..ir.build import apply_op, make_reshape, make_transpose
from .call import BOOL, Call, register_rule
from .layers import build_softmax
from .shapes import reduce_axes, remove_axes

Term = tuple[Node, str]  # a tensor, and a label for each axis


def _sum_labels(term: Term, labels: set[str]) -> Term:
    """Sum `term` over the axes with `labels`, and remove those axes."""
    x, term_labels = term
    axes = tuple(axis for axis, label in enumerate(term_labels) if label in labels)
    remaining_labels = "".join(label for label in term_labels if label not in labels)
    return remove_axes(reduce_axes("sum", x, axes), axes), remaining_labels


def _extract_diagonals(term: Term) -> Term:
    """Take the diagonal of each repeated label of `term`, so that every label has one axis."""
    x, labels = term
    for axis, label in enumerate(labels):
        if (first_axis := labels.index(label)) < axis:
            sizes = (x.shape[first_axis], x.shape[axis])
            shape = build.replace_sizes(
                (1,) * len(labels), zip((first_axis, axis), sizes, strict=True)
            )
            masked = apply_op("mul", x, build.make_constant(np.eye(sizes[0]).reshape(shape)))
            return _extract_diagonals(
                _sum_labels((masked, f"{labels[:axis]}_{labels[axis + 1 :]}"), {"_"})
            )
    return term


def _multiply_terms(a: Term, b: Term, output_labels: str) -> Term:
    """Multiply the terms `a` and `b`, summing over the labels that are not in `output_labels`."""
    if isinstance(a[0].op, ir.Const):
        a, b = b, a
    sizes_a, sizes_b = (dict(zip(labels, x.shape, strict=True)) for x, labels in (a, b))
    # An axis of size 1 broadcasts, which is equivalent to its term lacking the label.
    b = _sum_labels(
        b, {label for label in sizes_b if sizes_b[label] == 1 and sizes_a.get(label, 1) > 1}
    )
    a = _sum_labels(
        a, {label for label in sizes_a if sizes_a[label] == 1 and sizes_b.get(label, 1) > 1}
    )
    a, b = (
        _sum_labels(a, set(a[1]) - set(b[1] + output_labels)),
        _sum_labels(b, set(b[1]) - set(a[1] + output_labels)),
    )
    (x, left), (weight, right) = a, b
    if isinstance(weight.op, ir.Const):
        unit_labels = {
            label
            for label in right
            if label in left and label in output_labels and sizes_b[label] == 1
        }
        matrix, matrix_labels = _sum_labels(b, unit_labels)
        summed = [label for label in matrix_labels if label not in output_labels]
        new_labels = [label for label in matrix_labels if label not in left]
        if (
            len(matrix_labels) == 2
            and len(summed) == len(new_labels) == 1
            and isinstance(matrix.op, ir.Const)
        ):
            values = matrix.op.value if matrix_labels[0] == new_labels[0] else matrix.op.value.T
            y = build.make_linear(x, [left.index(summed[0])], values)
            return y, left.replace(summed[0], new_labels[0])
    result = "".join(label for label in dict.fromkeys(output_labels) if label in left + right)
    return build.make_einsum(f"{left},{right}->{result}", x, weight), result


def build_einsum(equation: str, *operands: Node) -> Node:
    """Build the einsum `equation` of any number of `operands`, multiplied from left to right."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    letters = [label for label in inputs if label not in ".,"]
    if not arrow:
        output = "..." + "".join(sorted(label for label in letters if letters.count(label) == 1))
    # Rename the labels to lower case; the unused letters label the axes of an ellipsis.
    renamed = dict(zip(dict.fromkeys(letters), ascii_lowercase, strict=False))
    unused_labels, translation = ascii_lowercase[len(renamed) :], str.maketrans(renamed)
    terms, longest_ellipsis = [], ""
    for x, labels in zip(operands, inputs.translate(translation).split(","), strict=True):
        ellipsis_labels = (
            unused_labels[: max(len(x.shape) - len(labels) + 3, 0)][::-1] if "..." in labels else ""
        )
        labels = labels.replace("...", ellipsis_labels)
        longest_ellipsis = max(longest_ellipsis, ellipsis_labels, key=len)
        if len(labels) != len(x.shape) or not set(labels) <= set(ascii_lowercase):
            raise ModelError(f"'{equation}' does not fit an operand of shape {x.shape}")
        terms.append(_extract_diagonals((x, labels)))
    if not set(output.replace("...", "")) <= set(letters):
        raise ModelError(f"'{equation}' has a result label that no operand has")
    output = output.translate(translation).replace("...", longest_ellipsis)

    term = terms[0]
    for i in range(1, len(terms)):
        term = _multiply_terms(
            term, terms[i], output + "".join(labels for _, labels in terms[i + 1 :])
        )
    y, labels = _sum_labels(term, set(term[1]) - set(output))
    return make_transpose(y, map(labels.index, output))


def build_matmul(a: Node, b: Node) -> Node:
    rows, columns = "i" * (len(a.shape) > 1), "j" * (len(b.shape) > 1)
    if a.shape[-1] != b.shape[-1 - len(columns)]:
        raise ModelError(f"cannot multiply shapes {a.shape} and {b.shape}: the inner sizes differ")
    return build_einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


register_rule("Einsum")(
    lambda call: build_einsum(call.get_attribute("equation"), *call.get_inputs())
)
register_rule("MatMul")(lambda call: build_matmul(call[0], call[1]))


@register_rule("Gemm")
def _import_gemm(call: Call) -> Node:
    left = "ki" if call.get_attribute("transA", 0) else "ik"
    right = "jk" if call.get_attribute("transB", 0) else "kj"
    y = apply_op(
        "mul",
        build_einsum(f"{left},{right}->ij", call[0], call[1]),
        call.get_attribute("alpha", 1.0),
    )
    beta = call.get_attribute("beta", 1.0)
    return apply_op("add", y, apply_op("mul", call[2], beta)) if call.has_input(2) else y


@register_rule("Attention")
def _import_attention(call: Call) -> Node:
    # qk_matmul_output_mode applies to an unsupported output.
    call.ignore_attributes("softmax_precision", "qk_matmul_output_mode")
    call.get_choice("left_window_size", -1)
    call.get_choice("right_window_size", -1)
    if any(map(call.has_input, (4, 5, 6))):
        raise ModelError("a key/value cache (inputs 4 to 6) is not supported")

    def split_heads(x: Node, name: str) -> Node:
        if len(x.shape) == 4:
            call.get_choice(name, x.shape[1])
            return x
        return make_transpose(
            make_reshape(x, (*x.shape[:2], call.get_attribute(name), -1)), (0, 2, 1, 3)
        )

    query = split_heads(call[0], "q_num_heads")
    key = split_heads(call[1], "kv_num_heads")
    value = split_heads(call[2], "kv_num_heads")
    kv_head_indices = np.arange(query.shape[1]) // (query.shape[1] // key.shape[1])
    key, value = (
        build.make_selection(key, 1, kv_head_indices),
        build.make_selection(value, 1, kv_head_indices),
    )
    query = apply_op("mul", query, call.get_attribute("scale", 1 / math.sqrt(query.shape[3])))
    scores = build_einsum("bhqd,bhkd->bhqk", query, key)
    if cap := call.get_attribute("softcap", 0.0):
        scores = apply_op("mul", apply_op("tanh", apply_op("div", scores, cap)), cap)
    bias = build.make_constant(0)
    if call.has_input(3):
        mask, dtype = call.get_typed_input(3)
        bias = apply_op("where", mask, 0, -math.inf) if dtype == BOOL else mask
    if call.get_attribute("is_causal", 0):
        bias = apply_op(
            "add", bias, build.make_constant(np.triu(np.full(scores.shape[2:], -np.inf), 1))
        )
    # A query whose keys are all masked gives zeros, where the softmax would give NaN.
    bias = build.expand_rank(bias, 4)
    is_masked = apply_op("eq", reduce_axes("max", bias, (3,)), -math.inf)
    scores = apply_op("add", scores, apply_op("where", is_masked, 0, bias))
    y = apply_op(
        "where", is_masked, 0, build_einsum("bhqk,bhkd->bhqd", build_softmax(scores, 3), value)
    )
    if len(call[0].shape) == 4:
        return y
    return make_reshape(make_transpose(y, (0, 2, 1, 3)), (*call[0].shape[:2], -1))
