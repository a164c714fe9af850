"""The NumPy meaning of operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bevel.graph import Array, DType, Node
from bevel.ops import protos
from bevel.ops.registry import meaning
from bevel.system.draws import DRAWS


def _generator(node: Node) -> np.random.RandomState:
    """A seed's first draw is that of ONNX's reference implementation, which its tests expect."""
    seed = node.attributes.get("seed")
    if seed is None:
        return np.random.RandomState()
    number = next(node.meta[DRAWS].numbers) if DRAWS in node.meta else 0
    if number == 0 and 0 <= seed < 2**32 and seed == int(seed):
        return np.random.RandomState(int(seed))
    return np.random.RandomState(np.array([seed, number], np.float64).view(np.uint32))


def _result_type(like: Array | None, dtype: int | None) -> DType:
    return like.dtype if like is not None and dtype is None else protos.dtype_from_code(dtype or 1)


@meaning("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(
    like: Array | None = None, *, node: Node, shape: Sequence[int] = (), dtype: int | None = None
) -> Array:
    size, given = tuple(shape) if like is None else like.shape, node.attributes.get
    if "Normal" in node.op:
        drawn = _generator(node).standard_normal(size) * given("scale", 1) + given("mean", 0)
    else:
        drawn = _generator(node).uniform(given("low", 0), given("high", 1), size)
    return np.asarray(drawn).astype(_result_type(like, dtype))


@meaning("Bernoulli")
def _bernoulli(chances: Array, *, node: Node, dtype: int | None = None) -> Array:
    hits = _generator(node).uniform(size=chances.shape) < chances.astype(np.float64)
    return np.asarray(hits).astype(_result_type(chances, dtype))


@meaning("Dropout")
def _dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, node: Node
) -> list[Array]:
    share = 0.5 if ratio is None else float(ratio.item())
    if training is None or not training.item() or share == 0:
        return [x, np.ones(x.shape, x.dtype if node.version < 10 else bool)]
    kept = np.asarray(_generator(node).uniform(size=x.shape) >= share)
    return [np.asarray(kept * x.astype(np.float64) / (1 - share)).astype(x.dtype), kept]
