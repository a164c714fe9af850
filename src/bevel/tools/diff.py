"""Where two runs part ways: for each layer, the error that it adds and the error that it inherits.

A layer is the nodes that make one value which both models have, from others that both have. To
see what it adds, every layer is cut from those before it and fed the baseline's values.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bevel.graph import Origin, Value, merged_origins, present
from bevel.tools.agreement import default_tolerance, relative_error, signal_to_noise
from bevel.tools.effects import gains
from bevel.tools.masks import Mask
from bevel.tools.matching import real_type
from bevel.tools.tracing import (
    Pairing,
    Subject,
    converted,
    feeds_for,
    layer_of,
    paired,
    real_numbers,
    side_by_side,
)

_ROUNDING, _SPOILT = 100, 15  # dB


@dataclass(frozen=True)
class Layer:
    """The figures are signal-to-noise ratios in dB, where infinity means no error.

    `gain` is how much that of the outputs rises if this layer alone is exact.
    """

    value: str
    nodes: tuple[Origin, ...]
    gain: float
    added: float
    inherited: float
    total: float
    result: Value = field(repr=False, compare=False)
    has_fair_inputs: bool = True
    """False where a scale before the layer cannot hold the baseline's values."""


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
    layers = ranked_layers(Pairing(baseline, candidate, feeds))
    tolerance = usual_tolerance(baseline, candidate) if tolerance is None else tolerance
    return Comparison(outputs, layers, tolerance)


def usual_tolerance(*subjects: Subject) -> float:
    return max(default_tolerance(subject.model, subject.precision) for subject in subjects)


def compare_outputs(
    baseline: Subject, candidate: Subject, feeds: Mapping[str, Any]
) -> list[Output]:
    twins = paired(candidate.model.graph.outputs, baseline.model.graph.outputs, "outputs")
    own_feeds = feeds_for(candidate.model, baseline.model, feeds)
    theirs, ours = baseline.run(feeds), candidate.run(own_feeds)
    outputs, mask = [], Mask(baseline.model, feeds)
    for value, twin in twins.items():
        if not baseline.can_give(twin):
            continue
        pair = mask.counted(
            twin,
            real_numbers(ours[value.name], real_type(value)),
            real_numbers(theirs[twin.name], real_type(twin)),
        )
        outputs.append(Output(value.name, relative_error(*pair), signal_to_noise(*pair)))
    return outputs


def ranked_layers(pairing: Pairing) -> list[Layer]:
    """Those whose mending would gain the most come first."""
    free, twins = pairing.trace(), pairing.twins
    mask = Mask(pairing.baseline.model, pairing.baseline_feeds)

    def ratio(value: Value, actual: Any, expected: Any) -> float:
        return signal_to_noise(*mask.counted(value, actual, expected))

    totals = {value: ratio(value, array, pairing.truth(value)) for value, array in free.items()}
    # Values that already agree need no cut.
    cuts = {value: pairing.as_input(value) for value, total in totals.items() if total != math.inf}
    fed = side_by_side(pairing.candidate, pairing.feeds, cuts, free) if cuts else free
    right = _baseline_on(pairing, cuts)
    added = {value: ratio(value, fed[value], right[value]) for value in free}
    suspects = _worth_measuring(added, totals)
    edges = set(free)
    rounded = {value: real_numbers(array, real_type(value)) for value, array in cuts.items()}
    spoilt = {
        value: _readers(value, edges, added)
        for value, array in rounded.items()
        if ratio(value, array, pairing.truth(value)) < _SPOILT
    }
    gained = gains(pairing, {v: (fed[v], right[v]) for v in suspects}, spoilt, mask)
    layers = [
        Layer(
            value.name if value.is_output else twins[value].name,
            merged_origins(layer_of(value, edges)),
            gain=gained.get(value, 0.0),
            added=added[value],
            inherited=ratio(value, free[value], fed[value]),
            total=totals[value],
            result=value,
            has_fair_inputs=not any(value in readers for readers in spoilt.values()),
        )
        for value in free
    ]

    def rank(layer: Layer) -> tuple[bool, float, bool, float]:
        """A layer never comes before the one that spoils its inputs."""
        causes = [gained.get(v, 0.0) for v, readers in spoilt.items() if layer.result in readers]
        gain = round(min([layer.gain, *causes]), 2)
        return layer.added == math.inf, -gain, not layer.has_fair_inputs, layer.added

    return sorted(layers, key=rank)


def _readers(value: Value, edges: set[Value], added: Mapping[Value, float]) -> set[Value]:
    """The results of the layers that read `value`, and of those behind any that are exact."""
    reached, seen = [value], set[Value]()
    for each in reached:
        made = {v for node in each.readers for v in present(node.outputs)} - seen
        seen |= made
        reached += [v for v in made if v not in edges or added[v] == math.inf]
    return seen & edges


def _baseline_on(pairing: Pairing, cuts: Mapping[Value, Any]) -> dict[Value, Any]:
    """What the baseline's layers give for the inputs that the candidate's get.

    Those are rounded where the candidate holds integers, and that is not their readers' doing.
    """
    twins = pairing.twins
    rounded = {
        twins[value]: converted(array, real_type(value), real_type(twins[value]))
        for value, array in cuts.items()
        if real_type(value).quantization != real_type(twins[value]).quantization
    }
    if not rounded:
        return {value: pairing.truth(value) for value in twins}
    exact = {twin: pairing.expected[value] for value, twin in twins.items() if value in cuts}
    found = side_by_side(pairing.baseline, pairing.baseline_feeds, exact | rounded, twins.values())
    return {value: found[twin] for value, twin in twins.items()}


def _worth_measuring(added: Mapping[Value, float], totals: Mapping[Value, float]) -> list[Value]:
    """Each takes a run, which float32's own rounding deserves only if nothing else is to blame."""
    if all(total > _ROUNDING for total in totals.values()):
        return []
    coarse = [value for value, ratio in added.items() if ratio <= _ROUNDING]
    return coarse or [value for value, ratio in added.items() if ratio != math.inf]
