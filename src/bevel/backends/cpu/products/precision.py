"""Products with factors of 16 bits: weights that lose nothing by it, and `precision="bfloat16"`."""

import numpy as np

from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import Expr
from bevel.graph import Array
from bevel.jit.halves import F16, multiplies_pairs, widens_float16
from bevel.jit.target import Target
from bevel.jit.values import F32, U16, U32
from bevel.ops.fused import Formula, Step

# Smaller matrices come from the cache, and shallower products gain less than rounding costs.
_FEWEST_WEIGHTS = 1 << 17
_LEAST_DEPTH = 32


def narrowest(weights: Array, target: Target) -> Array:
    """The same numbers in half the bytes if they fit, as those of a model trained in 16 bits do.

    A product with few rows waits only for its weights, so this nearly halves its time.
    """
    return weights if weights.size < _FEWEST_WEIGHTS else in_fewest_bytes(weights, target)


def in_fewest_bytes(weights: Array, target: Target) -> Array:
    """As bfloat16 or float16, if either holds all of them exactly."""
    bits = weights.view(U32)
    if (bits.flat[:4096] & 0x1FFF).any():
        return weights
    if not np.bitwise_or.reduce(bits, axis=None) & 0xFFFF:
        return np.asarray(bits >> 16, U16)
    with np.errstate(over="ignore"):
        halves = weights.astype(F16)
    return halves if widens_float16(target) and np.array_equal(halves, weights) else weights


def in_bfloat16(s: Schedule) -> bool:
    return s.precision == "bfloat16" and multiplies_pairs(s.target)


def takes_pairs(s: Schedule, weights: Tensor, axis: int) -> bool:
    """Whether a product that sums over this axis of its weights is computed in bfloat16."""
    depth = weights.shape[axis]
    if not in_bfloat16(s) or isinstance(depth, Expr):
        return False
    return depth >= _LEAST_DEPTH and depth % 2 == 0 and weights.array is not None


def in_pairs(s: Schedule, x: Tensor, axis: int) -> Tensor:
    """Rounded to bfloat16, with two neighbours along `axis` in the place of each float32."""
    from ml_dtypes import bfloat16

    axis, dtype = axis % x.rank, np.dtype(bfloat16)
    order = [*(a for a in range(x.rank) if a != axis), axis]
    if (array := x.permute(order).array) is not None:
        return Tensor.of(array.astype(dtype, order="C").view(F32)).unpermute(order)
    pairs = s.allocate(F32, [n // 2 if a == axis else n for a, n in enumerate(x.shape)], order)
    strides = tuple(1 if a == axis else 2 * step for a, step in enumerate(pairs.strides))
    rounded = Tensor(pairs.storage, dtype, x.shape, strides)
    compute(s, Formula((Step("Cast", (0,), dtype),)), [x], rounded)
    return pairs
