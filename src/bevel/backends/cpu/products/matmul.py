"""MatMul of matrices and stacks of them."""

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.plain_product import plain_matmul
from bevel.backends.cpu.products.epilogue import Epilogue, followed_by
from bevel.backends.cpu.products.precision import in_pairs, narrowest, takes_pairs
from bevel.backends.cpu.products.product import multiply
from bevel.backends.cpu.registry import NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node
from bevel.jit.values import F32


@emitter("MatMul", dtypes=NUMBERS)
def _matmul(s: Schedule, a: Tensor, b: Tensor, *, node: Node, epilogue: Node | None) -> Tensor:
    if a.dtype != F32:
        return followed_by(s, node, plain_matmul(s, a, b, node.output.shape), epilogue)
    return _launch(s, a, b, Epilogue.of(s, node, epilogue, range(node.output.rank)))


def matmul(s: Schedule, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias` for other emitters. `b` broadcasts to `a`; `bias` is the same for all rows."""
    result = s.allocate(F32, (*a.shape[:-1], b.shape[-1]))
    bias = bias and with_unit_axis(s, bias, -1).broadcast_to(result.shape)
    return _launch(s, a, b, Epilogue(result, result, bias))


def _launch(s: Schedule, a: Tensor, b: Tensor, epilogue: Epilogue) -> Tensor:
    lead = epilogue.result.shape[:-1]
    if paired := takes_pairs(s, b, -2):
        a, b = in_pairs(s, a, -1), in_pairs(s, b, -2)
    elif b.array is not None:
        b = Tensor.of(narrowest(b.array, s.target))
    b = b.repeated(b.rank - 2, 1)
    left, right = a.broadcast_to((*lead, a.shape[-1])), b.broadcast_to((*lead, *b.shape[-2:]))
    multiply(s, left, right, epilogue, paired=paired)
    return epilogue.result
