"""Where two runs part ways: for each layer, the error that it adds and the error that it inherits.

A layer is the nodes that make one value which both models have, from others that both have. To
see what it adds, every layer is cut from those before it and fed the baseline's values.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bevel.graph import Origin, Value, merged_origins
from bevel.tools.agreement import default_tolerance, relative_error
from bevel.tools.tracing import Pairing, Subject, feeds_for, layer_of, paired, real_numbers

# An attention mask puts such numbers in both runs, and they would drown any error.
_MASKED = 1e30


@dataclass(frozen=True)
class Layer:
    """The three figures are signal-to-noise ratios in dB. Infinity means no error."""

    value: str
    nodes: tuple[Origin, ...]
    added: float
    inherited: float
    total: float


@dataclass(frozen=True)
class Output:
    name: str
    error: float
    signal_to_noise: float


@dataclass(frozen=True)
class Comparison:
    """`outputs` are from ordinary runs, with every fusion. `layers` are worst first."""

    outputs: list[Output]
    layers: list[Layer]
    tolerance: float

    @property
    def agrees(self) -> bool:
        return all(output.error <= self.tolerance for output in self.outputs)


def diff(
    baseline: Subject, candidate: Subject, feeds: Mapping[str, Any], tolerance: float | None = None
) -> Comparison:
    """`feeds` are the baseline's."""
    outputs = compare_outputs(baseline, candidate, feeds)
    layers = _compare_layers(Pairing(baseline, candidate, feeds))
    tolerance = usual_tolerance(baseline, candidate) if tolerance is None else tolerance
    return Comparison(outputs, sorted(layers, key=lambda layer: layer.added), tolerance)


def usual_tolerance(*subjects: Subject) -> float:
    return max(default_tolerance(subject.model, subject.precision) for subject in subjects)


def compare_outputs(
    baseline: Subject, candidate: Subject, feeds: Mapping[str, Any]
) -> list[Output]:
    twins = paired(candidate.model.graph.outputs, baseline.model.graph.outputs, "outputs")
    own_feeds = feeds_for(candidate.model, baseline.model, feeds)
    theirs, ours = baseline.run(feeds), candidate.run(own_feeds)
    outputs = []
    for value, twin in twins.items():
        pair = (
            real_numbers(ours[value.name], value.type),
            real_numbers(theirs[twin.name], twin.type),
        )
        outputs.append(Output(value.name, relative_error(*pair), signal_to_noise(*pair)))
    return outputs


def signal_to_noise(actual: Any, expected: Any) -> float:
    """In dB. It is minus infinity where shapes differ, or one side alone is NaN or infinite."""
    error = relative_error(actual, expected)
    if error == 0 or error == math.inf:
        return math.inf if error == 0 else -math.inf
    if isinstance(expected, list):
        return min(map(signal_to_noise, actual, expected))
    wide = np.result_type(np.float64, np.complex64 if np.iscomplexobj(expected) else np.float32)
    actual, expected = np.asarray(actual).astype(wide), np.asarray(expected).astype(wide)
    counted = np.isfinite(expected) & ((np.abs(expected) < _MASKED) | (actual != expected))
    actual, expected = actual[counted], expected[counted]
    with np.errstate(divide="ignore", over="ignore"):
        return float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual - expected)))


def _compare_layers(pairing: Pairing) -> list[Layer]:
    free = {value: real_numbers(array, value.type) for value, array in pairing.trace().items()}
    totals = {value: signal_to_noise(array, pairing.truth(value)) for value, array in free.items()}
    differing = [value for value, total in totals.items() if total != math.inf]
    fed = _fed_from_baseline(pairing, differing) if differing else free
    edges = set(free)
    return [
        Layer(
            value.name,
            merged_origins(layer_of(value, edges)),
            added=signal_to_noise(fed[value], pairing.truth(value)),
            inherited=signal_to_noise(free[value], fed[value]),
            total=totals[value],
        )
        for value in free
    ]


def _fed_from_baseline(pairing: Pairing, differing: list[Value]) -> dict[Value, Any]:
    """One run of all the layers side by side. Values that already agree need no cut."""
    model = pairing.candidate.model.copy()
    graph, feeds = model.graph, dict(pairing.feeds)
    for value in differing:
        array, own = pairing.as_input(value), graph.values[value.name]
        if isinstance(array, np.ndarray) and own.uses:
            fed = graph.new_value(None, replace(own.type, dtype=array.dtype, shape=array.shape))
            graph.mark_input(fed)
            feeds[fed.name] = array
            for reader, port in list(own.uses):
                graph.set_input(reader, port, fed)
    found = pairing.candidate.on(model).run(feeds, [value.name for value in pairing.expected])
    return {value: real_numbers(found[value.name], value.type) for value in pairing.expected}
