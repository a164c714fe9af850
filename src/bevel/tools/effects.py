"""How much each layer's error matters to the outputs.

The baseline runs with every layer's own error added to that layer's result, and then once without
each. One compiled model serves all these runs, whatever form the candidate has, and no run rounds
differently from another, which would hide the smaller effects.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bevel.compiler.prepare import runnable_graph
from bevel.errors import BevelError
from bevel.graph import Array, DType, Graph, Model, TensorType, Value
from bevel.ops.protos import dtype_to_code
from bevel.tools.agreement import signal_to_noise
from bevel.tools.masks import Mask
from bevel.tools.matching import real_type
from bevel.tools.tracing import Pairing, real_numbers


def gains(
    pairing: Pairing,
    results: Mapping[Value, tuple[Any, Any]],
    spoilt: Mapping[Value, set[Value]],
    mask: Mask,
) -> dict[Value, float]:
    """In dB. `results` holds what each layer gives and should give, for the same inputs.

    A layer whose scale cannot hold its values is the cause of its readers' errors too. `spoilt`
    has those readers, and their errors go when its own does.
    """
    broken = {value for value, pair in results.items() if signal_to_noise(*pair) == -math.inf}
    errors = {
        pairing.twins[value]: (_error(*pair, real_type(pairing.twins[value])), array.dtype)
        for value, pair in results.items()
        if isinstance(array := pairing.expected[value], np.ndarray)
        and array.dtype.kind in "biuf"
        and value not in broken
    }
    along = {pairing.twins[v]: [pairing.twins[r] for r in rest] for v, rest in spoilt.items()}
    measured: dict[Value, float] = {}
    # An error in an index or a size may stop the model, and `added` then decides alone.
    with suppress(BevelError):
        measured = _measure(pairing, errors, along, mask) if errors else {}
    return {v: math.inf if v in broken else measured.get(pairing.twins[v], 0.0) for v in results}


def _error(actual: Array, expected: Array, type: TensorType) -> Array:
    """In the units in which the baseline holds the value."""
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(np.subtract(actual, expected, dtype=np.float64))
    return np.asarray(error / np.mean(type.quantization.scales) if type.quantization else error)


def _measure(
    pairing: Pairing,
    errors: Mapping[Value, tuple[Array, DType]],
    along: Mapping[Value, list[Value]],
    mask: Mask,
) -> dict[Value, float]:
    baseline = pairing.baseline.model
    graph = runnable_graph(baseline)
    fed, ports, renamed = dict(pairing.baseline_feeds), {}, {}
    for twin, (error, dtype) in errors.items():
        wide = dtype if dtype.kind == "f" else np.dtype("f4" if dtype.itemsize < 4 else "f8")
        port = graph.new_value(None, TensorType(wide, error.shape))
        graph.mark_input(port)
        fed[port.name], ports[twin] = error.astype(wide), port.name
        renamed[twin.name] = _add_error(graph, graph.values[twin.name], port, dtype).name
    outputs = {value: renamed.get(value.name, value.name) for value in baseline.graph.outputs}
    session = replace(pairing.candidate, model=Model(graph), precision="float32").session()

    def run(without: Iterable[str]) -> dict[Value, Any]:
        zeros = {name: np.zeros_like(fed[name]) for name in without}
        found = session.run(fed | zeros, list(dict.fromkeys(outputs.values())))
        return {v: real_numbers(found[name], real_type(v)) for v, name in outputs.items()}

    exact = run(ports.values())

    def quality(without: Iterable[str]) -> float:
        pairs = (mask.counted(value, array, exact[value]) for value, array in run(without).items())
        return overall(signal_to_noise(*pair) for pair in pairs)

    start = quality(())
    ends = {
        twin: quality(ports[v] for v in (twin, *along.get(twin, ())) if v in ports)
        for twin in ports
    }
    return {twin: 0.0 if end == start else end - start for twin, end in ends.items()}


def _add_error(graph: Graph, value: Value, error: Value, dtype: DType) -> Value:
    uses = list(value.uses)
    if dtype.kind == "f":
        total = graph.add("Add", value, error).output
    else:
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        least, most = np.array(limits, error.dtype)
        total = graph.add("Cast", value, to=dtype_to_code(error.dtype)).output
        for op, *others in (("Add", error), ("Round",), ("Max", least), ("Min", most)):
            total = graph.add(op, total, *others, version=max(graph.opsets[""], 11)).output
        total = graph.add("Cast", total, to=dtype_to_code(dtype)).output
    for reader, port in uses:
        graph.set_input(reader, port, total)
    return total


def overall(ratios: Iterable[float]) -> float:
    """One signal-to-noise ratio for several, in which each counts alike, whatever its scale."""
    with np.errstate(divide="ignore", over="ignore"):
        return float(-10 * np.log10(np.mean(10 ** (np.fromiter(ratios, np.float64) / -10))))
