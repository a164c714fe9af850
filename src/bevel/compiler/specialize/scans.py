"""Scan, written as a Loop."""

from collections.abc import Sequence

import numpy as np

from bevel.compiler.specialize.bodies import compute
from bevel.dims import Dim
from bevel.errors import BevelError
from bevel.graph import Graph, Node, TensorType, Value, present
from bevel.ops.validate import validate_bodies

_OPSET = 13
_BEFORE_THE_FIRST = np.iinfo(np.int64).min


def scan_to_loop(scan: Node) -> list[Node]:
    """Replaces a Scan whose inputs are typed, and gives the new nodes in order.

    The Loop has one attribute more than ONNX's: "scan_output_axes", where its trips are stacked.
    """
    validate_bodies(scan)
    if scan.version < 9:
        _nest_in_batch(scan)
    graph, body, attributes = scan.graph, scan.attributes["body"], scan.attributes
    operands = present(scan.operands)
    state_count = len(operands) - attributes["num_scan_inputs"]
    if not 0 <= state_count < len(operands) or len(body.inputs) != len(operands):
        raise BevelError(f"{scan}: its inputs do not match those of its body")
    if len(body.outputs) != len(scan.outputs):
        raise BevelError(f"{scan}: its outputs do not match those of its body")
    states, scanned = operands[:state_count], operands[state_count:]
    stacked_count = len(scan.outputs) - state_count
    axes = _setting(scan, "scan_input_axes", len(scanned))
    _require_one_length(scan, scanned, axes)

    made: list[Node] = []

    def add(op: str, *inputs: object, **attributes: int) -> Value:
        made.append(graph.add(op, *inputs, version=_OPSET, **attributes))  # type: ignore[arg-type]
        return made[-1].output

    length = add("Gather", add("Shape", scanned[0]), np.int64(axes[0]))
    _index_in_body(body, state_count, axes, _setting(scan, "scan_input_directions", len(scanned)))
    output_axes = _setting(scan, "scan_output_axes", stacked_count)
    backwards = _setting(scan, "scan_output_directions", stacked_count)
    captures = [*scan.captures, length, *scanned]
    loop = Node(graph, "Loop", "", _OPSET, {"body": body, "scan_output_axes": tuple(output_axes)})
    loop.inputs, loop.capture_count = (length, None, *states, *captures), len(captures)
    loop.outputs = tuple(graph.new_value() for _ in scan.outputs)
    graph.attach(loop)
    made.append(loop)
    results = present(loop.outputs)
    for index, (axis, reverse) in enumerate(zip(output_axes, backwards, strict=True), state_count):
        if reverse:
            results[index] = add("Slice", results[index], [-1], [_BEFORE_THE_FIRST], [axis], [-1])
    for node in made:
        node.origins = scan.origins
    for old, new in zip(scan.outputs, results, strict=True):
        if old is not None:
            graph.replace_uses(old, new)
    graph.erase(scan)
    return made


def _nest_in_batch(scan: Node) -> None:
    """Opset 8 scans axis 1 for each index of axis 0, which is one later Scan inside another."""
    if scan.input(0) is not None:
        raise BevelError(f"{scan}: sequence_lens is not supported; convert the model to opset 9")
    batch = Graph("batch", scan.graph.opsets)
    batch.captures = [batch.new_value() for _ in scan.captures]
    for _ in scan.operands[1:]:
        batch.mark_input(batch.new_value())
    renamed = {"directions": "scan_input_directions"}
    attributes = {renamed.get(name, name): a for name, a in scan.attributes.items()}
    inner = Node(batch, "Scan", "", _OPSET, attributes)
    inner.inputs, inner.capture_count = (*batch.inputs, *batch.captures), scan.capture_count
    inner.outputs, inner.origins = tuple(batch.new_value() for _ in scan.outputs), scan.origins
    batch.attach(inner)
    batch.set_outputs(present(inner.outputs))
    scan.graph.set_inputs(scan, scan.inputs[1:])
    scan.attributes = {"body": batch, "num_scan_inputs": len(batch.inputs)}


def _setting(scan: Node, name: str, count: int) -> list[int]:
    setting = list(scan.attributes.get(name) or [0] * count)
    if len(setting) != count:
        raise BevelError(f"{scan}: {name} has {len(setting)} entries, where it needs {count}")
    return setting


def _require_one_length(scan: Node, scanned: Sequence[Value], axes: Sequence[int]) -> None:
    lengths: list[Dim] = []
    try:
        for value, axis in zip(scanned, axes, strict=True):
            if not value.type.is_complete or not -value.rank <= axis < value.rank:
                raise BevelError(f"cannot scan axis {axis} of {value.type}")
            lengths.append(value.shape[axis])
            scan.graph.facts.same(lengths[0], lengths[-1], "scanned lengths {} and {} differ")
    except BevelError as error:
        raise BevelError(f"{scan}: {error}") from None


def _index_in_body(
    body: Graph, state_count: int, axes: Sequence[int], backwards: Sequence[int]
) -> None:
    """Makes a Scan's body a Loop's, which captures the length and the whole scanned tensors."""
    states, rows = body.inputs[:state_count], body.inputs[state_count:]
    trip, length = (body.new_value(None, TensorType(np.dtype(np.int64), ())) for _ in range(2))
    going = body.new_value(None, TensorType(np.dtype(bool), ()))
    wholes = [body.new_value() for _ in rows]
    body.inputs = [trip, going, *states]
    body.input_ids = list(range(len(body.inputs)))
    body.captures += [length, *wholes]
    body.set_outputs([going, *body.outputs])
    for row, whole, axis, reverse in zip(rows, wholes, axes, backwards, strict=True):
        index = trip
        if reverse:
            last = body.add("Sub", length, np.int64(1), version=_OPSET).output
            index = body.add("Sub", last, trip, version=_OPSET).output
        compute(row, "Gather", whole, index, axis=axis)
