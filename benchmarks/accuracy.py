"""What a workload's outputs are held to. Each engine is judged on the feeds that it is timed on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.feeds import Feeds
from benchmarks.models import fetch
from bevel.tools.agreement import (
    HALF_PRECISION_TOLERANCE,
    TFLITE_TOLERANCE,
    TOLERANCE,
    relative_error,
)
from bevel.tools.peers import Engine, open_peer

Outputs = list[Feeds]


@dataclass(frozen=True)
class Standard:
    """`limit` gives the error allowed from that of the workload's first peer.

    The expected outputs are that peer's, unless `truth` opens another engine for the model's path.
    """

    limit: Callable[[float], float]
    error: Callable[[Outputs, Outputs], float] = relative_error
    truth: Callable[[Path], Engine] | None = None


def differences(actual: Outputs, expected: Outputs) -> np.ndarray:
    pairs = zip(actual, expected, strict=True)
    return np.concatenate([(a[k].astype(float) - e[k]).ravel() for a, e in pairs for k in e])


def root_mean_square(actual: Outputs, expected: Outputs) -> float:
    return float(np.sqrt(np.mean(differences(actual, expected) ** 2)))


def steps(actual: Outputs, expected: Outputs) -> float:
    return float(np.abs(differences(actual, expected)).max())


def quantized_from(float_model: str) -> Standard:
    """Roundings differ between engines and grow, so each is compared with the float model."""
    return Standard(
        lambda peer_error: 1.25 * peer_error,
        root_mean_square,
        lambda _: open_peer("onnxruntime", fetch(float_model), threads=1),
    )


FLOAT32 = Standard(lambda _: TOLERANCE)
BFLOAT16 = Standard(lambda _: HALF_PRECISION_TOLERANCE)
TFLITE_FLOAT = Standard(lambda _: TFLITE_TOLERANCE)
TFLITE_INT8 = Standard(
    lambda peer_error: peer_error + 2,
    steps,
    lambda path: open_peer("litert", path, threads=1, reference=True),
)
