"""How much arithmetic an operator does, and the usual ways of counting it."""

from collections.abc import Callable

from bevel.dims import Dim, product
from bevel.errors import BevelError
from bevel.graph import Node, UnknownType, present
from bevel.ops.registry import MALFORMED
from bevel.ops.traits import traits_of


def flops(node: Node) -> Dim:
    """A multiply-add counts as two. Moving data counts as none, as does an unreadable node."""
    cost, outputs = traits_of(node.op).cost, present(node.outputs)
    if cost is None or not outputs or outputs[0].known is not None:
        return 0
    try:
        return cost(node)
    except (UnknownType, BevelError, *MALFORMED):
        return 0


def per_output(count: int = 1) -> Callable[[Node], Dim]:
    return lambda node: count * present(node.outputs)[0].size


def per_input(port: int = 0) -> Callable[[Node], Dim]:
    return lambda node: present(node.operands)[port].size


def matrix_cost(node: Node) -> Dim:
    return 2 * node.output.size * present(node.operands)[0].shape[-1]


def filter_cost(port: int = 1) -> Callable[[Node], Dim]:
    """Of a convolution whose weights are at `port`."""
    return lambda node: 2 * node.output.size * product(present(node.operands)[port].shape[1:])


def attention_cost(node: Node) -> Dim:
    (queries, keys, *_), past = present(node.operands), node.input(4)
    length = keys.shape[-2] + (past.shape[2] if past else 0)
    return 2 * (queries.size + node.output.size) * length
