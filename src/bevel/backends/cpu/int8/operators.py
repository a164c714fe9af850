"""MatMulInteger and ConvInteger."""

import math

import numpy as np

from bevel.backends.cpu.int8.dense import convolve
from bevel.backends.cpu.int8.depthwise import MOST_TAPS, convolve_depthwise
from bevel.backends.cpu.int8.results import Results
from bevel.backends.cpu.int8.stacks import multiply_stacks
from bevel.backends.cpu.kernels.copying import laid_out, reshaped
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last
from bevel.dims import product
from bevel.graph import Array, Node
from bevel.jit.values import I8, U8
from bevel.ops.quantized import converts_bytes, has_fixed_weights
from bevel.ops.window import Window, window

_POINT = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0))


def _declines_conversion(node: Node) -> str | None:
    return None if converts_bytes(node) else "its kernel converts only between bytes and float32"


@emitter("QuantizeLinear", "DequantizeLinear", check=_declines_conversion)
def _unfused(s: Schedule, *_: Tensor | None, node: Node) -> Tensor:
    raise AssertionError(f"fusion has not spelled {node} as arithmetic")


def _declines(node: Node) -> str | None:
    return None if has_fixed_weights(node) else "its kernel needs constant weights"


def _centred(filters: Tensor, zero: Tensor | None) -> Array:
    """With a zero point for all, or for each index of the first axis."""
    weights, points = filters.array, None if zero is None else zero.array
    assert weights is not None
    if points is None or not points.any():
        return weights
    centred: Array = weights.astype(np.int16) - points.reshape(-1, *[1] * (weights.ndim - 1))
    return centred


def _or_zero(zero: Tensor | None, x: Tensor) -> Tensor:
    return zero or Tensor.of(np.zeros((), x.dtype))


def _multiply(s: Schedule, x: Tensor, zero: Tensor, weights: Array, out: Results) -> None:
    """A matrix is an image of one line."""
    line = (1, 1, product(x.shape[:-1]))
    x = reshaped(s, laid_out(s, x), (*line, x.shape[-1]))
    convolve(
        s, x, zero, weights.reshape(len(weights), 1, 1, -1), _POINT, 1, out._replace(image=line)
    )


@emitter("MatMulInteger", dtypes=(U8, I8))
def matmul_integer(
    s: Schedule,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    node: Node,
    epilogue: Node | None = None,
) -> Tensor:
    out = Results.of(s, node, epilogue, range(node.output.rank), is_stack=w.rank > 2)
    if has_fixed_weights(node):
        _multiply(s, x, _or_zero(x_zero, x), _centred(w.permute((1, 0)), w_zero), out)
    elif out.tensor.size != 0:
        multiply_stacks(s, x, w, _or_zero(x_zero, x), _or_zero(w_zero, w), out)
    return out.tensor


@emitter("ConvInteger", dtypes=(U8, I8), check=_declines)
def conv_integer(
    s: Schedule,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    node: Node,
    epilogue: Node | None = None,
    group: int = 1,
) -> Tensor:
    order, frame, zero = channels_last(x.rank), window(node), _or_zero(x_zero, x)
    x, weights = x.permute(order), _centred(w.permute(order), w_zero)
    out = Results.of(s, node, epilogue, order)
    if x.rank == 3:
        x, weights = reshaped(s, x, (x.shape[0], 1, *x.shape[1:])), weights[:, None]
        frame = frame.as_2d()
        out = out._replace(image=(out.image[0], 1, out.image[1]))
    is_depthwise = group > 1 and weights.shape[-1] == 1 and x.rank == 4
    if is_depthwise and math.prod(frame.kernel) <= MOST_TAPS:
        repeated = x.repeated(x.rank, len(weights) // group)
        x = reshaped(s, laid_out(s, repeated), (*x.shape[:-1], len(weights)))
        convolve_depthwise(s, x, zero, weights[..., 0], frame, out)
    elif group == 1 and frame == _POINT:
        _multiply(s, x, zero, weights, out)
    else:
        convolve(s, laid_out(s, x), zero, weights, frame, group, out)
    return out.tensor.unpermute(order)
