"""Running a model so as to see every value in it, and comparing such values across two models."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bevel.backends import Backend
from bevel.errors import BevelError, quoted
from bevel.graph import Array, Model, Node, TensorType, Value, present
from bevel.passes.inline import inline_branch
from bevel.runtime.session import Session
from bevel.tools.matching import computed_values, real_type, twins_by_name

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """A model, and how it is run."""

    model: Model
    backends: Sequence[str | Backend] = ("cpu", "reference")
    precision: str = "float32"
    threads: int | None = None

    def session(self) -> Session:
        return Session(
            self.model, backends=self.backends, precision=self.precision, threads=self.threads
        )

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Arrays:
        return self.session().run(feeds, outputs=outputs)

    def can_give(self, value: Value) -> bool:
        return True

    def on(self, model: Model) -> "Subject":
        return replace(self, model=model)


def flattened(subject: Subject, feeds: Mapping[str, Any]) -> Subject:
    """A copy in which each If has given way to the branch that these feeds take."""
    flat = subject.on(subject.model.copy())
    graph = flat.model.graph
    while branches := [node for node in graph if node.op == "If"]:
        names = [present(node.inputs)[0].name for node in branches]
        conditions = flat.session().run(feeds, list(dict.fromkeys(names)))
        for node, name in zip(branches, names, strict=True):
            inline_branch(node, bool(conditions[name].item()))
    return flat


def layer_of(value: Value, edges: set[Value]) -> list[Node]:
    """The nodes that make `value` from `edges` and constants, its own producer first."""
    nodes = [value.producer] if value.producer else []
    seen = set(nodes)
    for node in nodes:
        for operand in present(node.inputs):
            if operand not in edges and operand.producer and operand.producer not in seen:
                seen.add(operand.producer)
                nodes.append(operand.producer)
    return nodes


def paired(ours: Sequence[Value], theirs: Sequence[Value], side: str) -> dict[Value, Value]:
    """Matches two models' inputs or outputs by name, or else by position."""
    named = {value.name: value for value in theirs}
    if all(value.name in named for value in ours):
        return {value: named[value.name] for value in ours}
    if len(ours) != len(theirs):
        first, second = (", ".join(quoted(v.name) for v in each) for each in (theirs, ours))
        raise BevelError(f"the models' {side} do not match: one has {first}, the other {second}")
    return dict(zip(ours, theirs, strict=True))


def feeds_for(model: Model, baseline: Model, feeds: Mapping[str, Any]) -> Arrays:
    """The baseline's feeds, under the names and in the types that `model` takes."""
    ours, theirs = (
        [value for value in each.graph.inputs if value.data is None or value.name in feeds]
        for each in (model, baseline)
    )
    return {
        value.name: converted(feeds[other.name], other.type, value.type)
        for value, other in paired(ours, theirs, "inputs").items()
        if other.name in feeds
    }


def real_numbers(array: Any, type: TensorType) -> Any:
    """What a quantized array stands for. Any other stands for itself."""
    if type.quantization is None or not _holds_integers(array):
        return array
    scales, zero_points = _steps(type, array.ndim)
    return ((array - zero_points) * scales).astype(np.result_type(array, np.float32))


def converted(array: Any, source: TensorType, target: TensorType) -> Any:
    """The nearest that `target` can hold to what `array` stands for."""
    if not isinstance(array, np.ndarray) or target.dtype is None or array.dtype == object:
        return array
    if (array.dtype, source.quantization) == (target.dtype, target.quantization):
        return array
    array = real_numbers(array, source)
    if target.quantization is not None and target.dtype.kind in "iu":
        scales, zero_points = _steps(target, array.ndim)
        limits = np.iinfo(target.dtype)
        array = np.clip(np.rint(array / scales) + zero_points, limits.min, limits.max)
    return np.asarray(array).astype(target.dtype)


def _holds_integers(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "iu"


def _steps(type: TensorType, rank: int) -> tuple[Array, Array]:
    quantization = type.quantization
    assert quantization is not None
    trailing = 0 if quantization.axis is None else rank - 1 - quantization.axis
    shape = () if len(quantization.scales) == 1 else (-1, *[1] * trailing)
    zero_points = np.resize(quantization.zero_points, len(quantization.scales))
    return np.reshape(quantization.scales, shape), zero_points.reshape(shape).astype(np.float64)


class Pairing:
    """A candidate with its branches resolved, and what a baseline computed for its values.

    `expected` is in the baseline's own types. It covers the values that stand for the same thing
    in both models, and the outputs. `twins` gives the baseline's value for each.
    """

    def __init__(self, baseline: Subject, candidate: Subject, feeds: Mapping[str, Any]) -> None:
        self.is_one_model = baseline.model is candidate.model
        self.feeds, self.baseline_feeds = feeds_for(candidate.model, baseline.model, feeds), feeds
        self.baseline = flattened(baseline, feeds)
        theirs = self.baseline.model
        if self.is_one_model:
            self.candidate = candidate.on(theirs)
            twins = {value: value for value in computed_values(theirs)}
        else:
            self.candidate = flattened(candidate, self.feeds)
            twins = twins_by_name(self.candidate.model, theirs)
        outputs = paired(self.candidate.model.graph.outputs, theirs.graph.outputs, "outputs")
        twins |= {value: twin for value, twin in outputs.items() if value.producer}
        self.twins = {value: twin for value, twin in twins.items() if baseline.can_give(twin)}
        names = dict.fromkeys(twin.name for twin in self.twins.values())
        found = self.baseline.run(feeds, list(names))
        self.expected = {value: found[twin.name] for value, twin in self.twins.items()}
        for twin in self.twins.values():
            if twin.type.dtype is None and isinstance(array := found[twin.name], np.ndarray):
                twin.type = replace(twin.type, dtype=array.dtype)

    def truth(self, value: Value) -> Any:
        return real_numbers(self.expected[value], real_type(self.twins[value]))

    def trace(self) -> dict[Value, Any]:
        """Runs the candidate, and forgets the values that two models merely give the same name."""
        found = self.candidate.run(self.feeds, [value.name for value in self.expected])
        reals = {v: real_numbers(found[v.name], real_type(v)) for v in self.expected}
        for value in reals:
            array = found[value.name]
            is_alike = _are_alike(reals[value], self.truth(value))
            if not (is_alike or self.is_one_model or value.is_output):
                del self.expected[value], self.twins[value]
            elif isinstance(array, np.ndarray):
                value.type = replace(value.type, dtype=array.dtype)
        return {value: reals[value] for value in self.expected}

    def as_input(self, value: Value) -> Any:
        """The baseline's value, in the type that the candidate's nodes read."""
        return converted(self.expected[value], real_type(self.twins[value]), real_type(value))


def side_by_side(
    subject: Subject, feeds: Mapping[str, Any], cuts: Mapping[Value, Any], wanted: Collection[Value]
) -> dict[Value, Any]:
    """The real numbers of `wanted`, from one run in which the readers of `cuts` get those."""
    model = subject.model.copy()
    graph, feeds = model.graph, dict(feeds)
    for value, array in cuts.items():
        own = graph.values[value.name]
        if isinstance(array, np.ndarray) and own.uses:
            fed = graph.new_value(None, replace(own.type, dtype=array.dtype, shape=array.shape))
            graph.mark_input(fed)
            feeds[fed.name] = array
            for reader, port in list(own.uses):
                graph.set_input(reader, port, fed)
    found = subject.on(model).run(feeds, list(dict.fromkeys(value.name for value in wanted)))
    return {value: real_numbers(found[value.name], real_type(value)) for value in wanted}


def _are_alike(a: Any, b: Any) -> bool:
    if not (isinstance(a, np.ndarray | np.generic) and isinstance(b, np.ndarray | np.generic)):
        return False
    return a.shape == b.shape and ("float" in a.dtype.name) == ("float" in b.dtype.name)
