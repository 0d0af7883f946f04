"""Reverse-mode differentiation. Each operator supplies its rule as `Op.build_vjp`."""

from ..ir import Input, Network, Node, build, sort_topologically
from ..ir.operators.reduction import sum_to_shape


def differentiate_network(network: Network) -> Network:
    """Return `network` with the graph of its vector-Jacobian product dx = Jᵀ dy."""
    nodes = sort_topologically([network.y])
    active_nodes = {network.x}  # those that depend differentiably on x
    for node in nodes:
        if any(node.inputs[i] in active_nodes for i in node.op.get_differentiable_inputs(node)):
            active_nodes.add(node)

    dy = Node(Input("dy"), (), network.y.shape)
    cotangents = {network.y: dy}
    for node in reversed(nodes):
        if node not in cotangents:
            continue
        for input_index in node.op.get_differentiable_inputs(node):
            source = node.inputs[input_index]
            if source in active_nodes:
                term = node.op.build_vjp(node, cotangents[node], input_index)
                term = sum_to_shape(term, source.shape)
                total = cotangents.get(source)
                cotangents[source] = term if total is None else build.apply_op("add", total, term)
    dx = cotangents.get(network.x) or build.make_zeros(network.x.shape)
    return Network(network.x, network.y, dy, dx)
