"""Forward-mode differentiation. Each operator supplies its rule as `Op.build_jvp`."""

from dataclasses import replace

from ..ir import Input, Network, Node, build, sort_topologically
from ..passes.simplify import merge_equal_nodes


def add_jvp(network: Network) -> Network:
    """Return `network` with the graph of its Jacobian-vector product y_tangent = J x_tangent.

    Call it after simplification. The JVP then has the forward graph's simplified structure and its
    very weights, and cannot change the other programs.
    """
    x_tangent = Node(Input("x_tangent"), (), network.x.shape)
    tangents = {network.x: x_tangent}  # of the nodes that depend differentiably on x
    for node in sort_topologically([network.y]):
        input_tangents = {
            i: tangents[node.inputs[i]]
            for i in node.op.get_differentiable_inputs(node)
            if node.inputs[i] in tangents
        }
        if input_tangents:
            tangent = node.op.build_jvp(node, input_tangents)
            tangents[node] = build.make_broadcast(tangent, node.shape)
    y_tangent = tangents.get(network.y) or build.make_zeros(network.y.shape)
    # Like the simplified VJP, the JVP must reuse what the forward graph computes, such as a mask.
    assert network.dx, "differentiate the network first"
    y, dx, y_tangent = merge_equal_nodes([network.y, network.dx, y_tangent])
    return replace(network, y=y, dx=dx, x_tangent=x_tangent, y_tangent=y_tangent)
