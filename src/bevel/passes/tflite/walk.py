"""Lowering the operators of a graph in order, each as soon as enough is known of its operands.

Nothing is taken from the shapes that the file stores for results: LiteRT works them out anew too.
An operator whose lowering asks for a rank, a size or elements that only a feed gives becomes a
`bevel.Deferred` node, and each variant of the model lowers that for itself.
"""

import inspect
from collections.abc import Sequence
from itertools import count
from typing import Any

from bevel.dims import Facts
from bevel.errors import BevelError
from bevel.formats.tflite.tensors import is_variable, variable_name
from bevel.graph import Graph, Node, TensorType, Value, present
from bevel.ops.registry import UNINFERRED, NodeFunction
from bevel.passes.rewrite import Patch
from bevel.passes.tflite.builder import LOWERINGS, Builder
from bevel.passes.tflite.complex_numbers import by_parts, needs_parts
from bevel.passes.tflite.tensors import plain_type, runnable_data


def walk(b: Builder, source: Graph, *, keep_names: bool = True) -> list[Value]:
    """Lowers the nodes of a graph whose inputs are bound, and gives its outputs."""
    for node in source:
        operands = [v and read(b, v, keep_names) for v in node.inputs]
        b.node, start = node, len(b.added)
        try:
            results = lowered(b, operands)
        except UNINFERRED:
            b.take_back(start)
            results = _deferred(b, operands)
        for value, result in zip(node.outputs, results, strict=True):
            if value is not None:
                _define(b, value, result, keep_names)
        for value in filter(is_variable, present(node.inputs)):
            if variable_name(value) in b.variables:
                b.variables[variable_name(value)] = b.lowered[value]
    return [read(b, value, keep_names) for value in source.outputs]


def inline(b: Builder, source: Graph, operands: Sequence[Value]) -> list[Value]:
    node = b.node
    b.lowered.update(zip(source.inputs, operands, strict=True))
    results = walk(b, source, keep_names=False)
    b.node = node
    return results


def resume(deferred: Node) -> list[Node]:
    """Replaces a `bevel.Deferred` node whose operands are typed, and gives the new nodes in order.

    What the lowering asks of the operands becomes guards of the variant.
    """
    graph, node = deferred.graph, _operator(deferred)
    b, patch = Builder(graph, count(len(graph.values))), Patch(deferred)
    b.node = node
    for source, operand in zip(node.inputs, deferred.inputs, strict=True):
        if source and operand:
            b.bind(source, operand)
    # The variant infers the new nodes under its own facts afterwards.
    graph.facts = Facts(exact=True)
    try:
        results = lowered(b, list(deferred.inputs))
    except UNINFERRED:
        b.take_back(0)
        raise
    finally:
        graph.facts = b.facts
    variables = present(node.inputs[port] for port in deferred.attributes["updated"])
    patch.added = b.added
    patch.replace_outputs([*results, *(b.lowered[variable] for variable in variables)])
    for value in (v for made in b.added for v in present(made.outputs)):
        value.type, value.known = TensorType(), None
    return patch.commit(sweep=False)


def _deferred(b: Builder, operands: list[Value | None]) -> list[Value]:
    """The new contents of the operator's variable tensors follow its outputs."""
    node = b.node
    updated = {port: v for port, v in enumerate(node.inputs) if v and is_variable(v)}
    results = b.add_many(
        "bevel.Deferred",
        len(node.outputs) + len(updated),
        *operands,
        operator=(node.op, node.domain),
        options=tuple(node.attributes.items()),
        operand_types=tuple(v and v.type for v in node.inputs),
        result_types=tuple(v and v.type for v in node.outputs),
        updated=tuple(updated),
    )
    for variable, result in zip(updated.values(), results[len(node.outputs) :], strict=True):
        result.type = TensorType(variable.dtype)
        b.bind(variable, result)
    return results[: len(node.outputs)]


def _operator(deferred: Node) -> Node:
    """The file's operator again, in a graph of its own."""
    graph, kept = Graph(), deferred.attributes
    op, domain = kept["operator"]
    node = Node(graph, op, domain, 1, dict(kept["options"]))
    node.inputs, node.outputs = (
        tuple(type and graph.new_value(None, type) for type in kept[side])
        for side in ("operand_types", "result_types")
    )
    node.origins = deferred.origins
    return node


def lowered(b: Builder, operands: list[Value | None]) -> list[Value]:
    node = b.node
    function, on_reals = LOWERINGS[node.op]
    try:
        _check_operands(function, operands)
        if on_reals:
            operands = [x and b.real(x) for x in operands]
        if needs_parts(node):
            results: Any = by_parts(b, function, operands)
        else:
            results = function(node, b, *operands)
        results = b.result(results) if on_reals else results
        results = results if isinstance(results, list) else [results]
        if len(results) != len(node.outputs):
            raise BevelError(f"it has {len(node.outputs)} outputs, not {len(results)}")
        for value, result in zip(node.outputs, results, strict=True):
            declared = value and plain_type(value.type).dtype
            if "resource" in result.meta:
                continue
            if declared is not None and result.type.dtype is not None and result.dtype != declared:
                raise BevelError(f"it gives {result.dtype}, not {declared}")
        return list(results)
    except BevelError as error:
        if str(error).startswith("node "):
            raise
        raise BevelError(f"{node}: {error}") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise BevelError(f"{node}: its operands and options do not fit: {error}") from error


def _check_operands(function: NodeFunction, operands: list[Value | None]) -> None:
    parameters = list(inspect.signature(function.function).parameters.values())[1:]
    needed = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    if len(present(operands[: len(needed)])) < len(needed):
        raise BevelError(f"it needs {len(needed)} inputs")


def read(b: Builder, source: Value, keep_name: bool) -> Value:
    if is_variable(source) and variable_name(source) in b.variables:
        return b.bind(source, b.variables[variable_name(source)])
    if source not in b.lowered:
        value = b.bind(source, b.constant(runnable_data(source)))
        if keep_name:
            b.graph.rename(value, source.name)
    return b.lowered[source]


def _define(b: Builder, source: Value, result: Value, keep_name: bool) -> None:
    if "resource" in result.meta:
        b.lowered[source] = result
        return
    if result in b.sources or result in b.variables.values():
        is_constant = result.data is not None
        result = b.constant(result.data) if is_constant else b.add("Identity", result)
    if keep_name:
        b.graph.rename(result, source.name)
    result.type = TensorType(plain_type(source.type).dtype, result.type.shape)
    b.bind(source, result)
