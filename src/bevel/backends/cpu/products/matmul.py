"""MatMul of matrices and stacks of them."""

from bevel.backends.cpu.kernels.copying import copy, laid_out, with_unit_axis
from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.kernels.plain_product import plain_matmul
from bevel.backends.cpu.products.doubles import multiply_doubles
from bevel.backends.cpu.products.epilogue import Epilogue, followed_by
from bevel.backends.cpu.products.precision import in_pairs, narrowest, takes_pairs
from bevel.backends.cpu.products.product import multiply
from bevel.backends.cpu.products.thin import MOST_VECTORS, multiply_vectors, transposed
from bevel.backends.cpu.registry import FLOATS, NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, Expr, less, product
from bevel.graph import Node, Shape
from bevel.jit.values import F32
from bevel.ops.fused import Formula, Step

# With fewer elements than this in a row, adding up a vector's lanes costs more than it saves.
_SHORTEST_DOT = 32
_FEW_ROWS = 64


@emitter("MatMul", dtypes=NUMBERS)
def _matmul(s: Schedule, a: Tensor, b: Tensor, *, node: Node, epilogue: Node | None) -> Tensor:
    shape = node.output.shape
    if a.dtype not in FLOATS:
        is_dot = shape[-1] == 1 and a.dtype.itemsize >= 4
        result = _with_vectors(s, a, b, shape) if is_dot else None
        return followed_by(s, node, result or plain_matmul(s, a, b, shape), epilogue)
    if a.shape[-1] == 1:
        products = s.allocate(a.dtype, shape)
        compute(s, Formula((Step("Mul", (0, 1), a.dtype),)), [a, b], products)
        return followed_by(s, node, products, epilogue)
    if (result := _with_vectors(s, a, b, shape)) is not None:
        return followed_by(s, node, result, epilogue)
    if a.dtype == F32 and _is_turned(a, b):
        return followed_by(s, node, _turned_product(s, a, b, shape), epilogue)
    first = len(s.calls)
    if a.dtype == F32:
        result = _launch(s, a, b, Epilogue.of(s, node, epilogue, range(len(shape))))
    else:
        result = s.allocate(a.dtype, shape)
        multiply_doubles(s, a, b, result)
        result = followed_by(s, node, result, epilogue)
    rows = product(shape[:-1])
    if isinstance(rows, Expr) and b.array is None and b.rank == 2:
        # Only a feed tells whether the rows are too few to repay packing the matrix.
        is_few, second = less(rows, MOST_VECTORS), len(s.calls)
        plain = s.allocate(a.dtype, shape)
        multiply_vectors(s, a.repeated(a.rank - 1, 1), b, plain.repeated(a.rank - 1, 1))
        copy(s, followed_by(s, node, plain, epilogue), result)
        for index, call in enumerate(s.calls[first:], first):
            call.items *= 1 - is_few if index < second else is_few
    return result


def _with_vectors(s: Schedule, a: Tensor, b: Tensor, shape: Shape) -> Tensor | None:
    """The product, if one side is only a few vectors. Constant weights are better packed."""
    (rows, columns), depth = shape[-2:], typical(a.shape[-1])
    readers = typical(product(shape[:-1])) // max(typical(product(b.shape[:-2])), 1)
    is_packed = b.array is not None and a.dtype == F32
    few_rows = _is_few(rows) and readers <= MOST_VECTORS and not is_packed
    few_columns = _is_few(columns) and (not is_packed or (columns == 1 and depth >= _SHORTEST_DOT))
    is_narrow = _is_few(columns) and _is_few(a.shape[-1], 2 * MOST_VECTORS)
    if is_narrow and a.dtype == F32 and typical(rows) >= _FEW_ROWS:
        # Points or colours: with the short axes outermost, vectors lie along the rows.
        result = s.allocate(a.dtype, (*shape[:-2], columns, rows))
        multiply_vectors(s, transposed(b), laid_out(s, transposed(a)), result)
        return transposed(result)
    if a.is_unit(-1) and depth < _SHORTEST_DOT and typical(rows) >= _SHORTEST_DOT and columns != 1:
        few_columns = False
    if not few_rows and not few_columns:
        return None
    result = s.allocate(a.dtype, shape)
    if few_columns and not (few_rows and typical(rows) < typical(columns)):
        multiply_vectors(s, transposed(b), transposed(a), transposed(result))
    else:
        multiply_vectors(s, a, b, result)
    return result


def _is_turned(a: Tensor, b: Tensor) -> bool:
    """Whether `b` is fed as dense columns, and `a` has too few rows to repay packing it."""
    rows, most = a.shape[-2], min(_FEW_ROWS, typical(b.shape[-1]) // 4)
    is_few = isinstance(rows, int) and MOST_VECTORS < rows <= most
    return is_few and a.shape[:-2] == b.shape[:-2] and b.array is None and b.is_unit(-2)


def _turned_product(s: Schedule, a: Tensor, b: Tensor, shape: Shape) -> Tensor:
    """It reads `b` where it lies."""
    rows, axis = typical(shape[-2]), len(shape) - 2
    if rows > 2 * MOST_VECTORS:
        return transposed(matmul(s, transposed(b), transposed(a)))
    result = s.allocate(F32, shape)
    for first, count in ((0, rows // 2), (rows // 2, rows - rows // 2)):
        multiply_vectors(s, a.slice(axis, first, count), b, result.slice(axis, first, count))
    return result


def _is_few(size: Dim, most: int = MOST_VECTORS) -> bool:
    return isinstance(size, int) and 0 < size <= most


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
