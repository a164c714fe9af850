"""What the activations that have kernels compute, in NumPy."""

import math
from typing import Any

import numpy as np

from bevel.graph import Array
from bevel.ops.registry import meaning

_erf = np.vectorize(math.erf, [np.float64])
_erfc = np.vectorize(math.erfc, [np.float64])


@meaning("Sigmoid")
def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return (np.where(x < 0, small, 1) / (1 + small)).astype(x.dtype)


@meaning("Gelu")
def _gelu(x: Array, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * _sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))
    return np.where(x == -np.inf, 0, x * _erfc(x / -math.sqrt(2)) / 2).astype(x.dtype)


meaning("Erf")(lambda x: _erf(x).astype(x.dtype))
meaning("Relu")(lambda x: np.maximum(x, x.dtype.type(0)))
meaning("PRelu")(lambda x, slope: np.where(x < 0, x * slope, x))
meaning("LeakyRelu")(lambda x, *, alpha=0.01: np.where(x < 0, x * alpha, x))
meaning("Elu")(lambda x, *, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x))
meaning("Softplus")(lambda x: np.logaddexp(x, 0))
meaning("HardSigmoid")(lambda x, *, alpha=0.2, beta=0.5: np.clip(x * alpha + beta, 0, 1))
meaning("HardSwish")(lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
