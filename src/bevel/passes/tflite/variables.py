"""Resource variables and hash tables. An assignment only changes which value a name stands for."""

from itertools import count
from typing import Any

import numpy as np

from bevel import graph as graphs
from bevel import limits
from bevel.errors import BevelError, quoted
from bevel.formats.tflite.effects import resource_name
from bevel.formats.tflite.tensors import is_variable, variable_name
from bevel.graph import Array, Graph, Node, Value, present
from bevel.ops.evaluate import evaluate
from bevel.passes.fold import byte_size
from bevel.passes.tflite.builder import Builder, lowers, new_graph
from bevel.passes.tflite.tensors import runnable_data
from bevel.passes.tflite.walk import inline


def first_contents(source: Graph) -> tuple[dict[str, Array], dict[str, tuple[Array, Array]]]:
    """The variables and hash tables as the first run finds them, after any CALL_ONCE."""
    b, contents = Builder(new_graph(source.name), count()), {}
    for node in graphs.walk(source):
        for value in filter(is_variable, present(node.inputs)):
            if value.data is not None:
                contents[variable_name(value)] = runnable_data(value)
        if node.op_type == "CALL_ONCE":
            if "init_subgraph" not in node.bodies or node.bodies["init_subgraph"].inputs:
                raise BevelError(f"{node}: it needs a subgraph that has no inputs")
            b.node = node
            inline(b, node.bodies["init_subgraph"], ())
    return contents | {name: _computed(value) for name, value in b.variables.items()}, b.tables


def _computed(value: Value) -> Array:
    """Runs what a value that depends on no input is made by."""
    if value.constant is not None:
        return value.constant
    node = value.producer
    if node is None:
        raise BevelError(f"{quoted(value.name)} must not depend on the feed")
    arrays: Any = [operand and _computed(operand) for operand in node.inputs]
    sized = [v for v in present(node.outputs) if {*map(type, v.type.shape or ())} == {int}]
    limits.FOLDED_BYTES.check(byte_size(sized), f"the size of the result of {node}")
    return np.array(evaluate(node, arrays)[node.outputs.index(value)], order="C")


@lowers("CALL_ONCE")
def call_once(b: Builder) -> list[Value]:
    """`first_contents` has run it."""
    return []


@lowers("VAR_HANDLE", "HASHTABLE")
def handle(b: Builder, *, node: Node) -> Value:
    return b.handle(resource_name(node))


def _name(handle: Value) -> str:
    if "resource" not in handle.meta:
        raise BevelError("its first input is not the handle of one variable or table")
    return str(handle.meta["resource"])


@lowers("ASSIGN_VARIABLE")
def assign(b: Builder, handle: Value, x: Value) -> list[Value]:
    name = _name(handle)
    if name in b.variables and b.variables[name].dtype != x.dtype:
        raise BevelError(
            f"the variable {quoted(name)} holds {b.variables[name].dtype}, not {x.dtype}"
        )
    b.variables[name] = x
    return []


@lowers("READ_VARIABLE")
def read(b: Builder, handle: Value) -> Value:
    if (name := _name(handle)) not in b.variables:
        raise BevelError(f"the variable {quoted(name)} may be read before it is first assigned")
    return b.add("Identity", b.variables[name])


@lowers("HASHTABLE_IMPORT")
def fill_table(b: Builder, handle: Value, keys: Value, values: Value) -> list[Value]:
    """Only the first import counts, and of equal keys the first."""
    ordered, places = np.unique(_computed(keys), return_index=True)
    b.tables.setdefault(_name(handle), (ordered, _computed(values).ravel()[places]))
    return []


@lowers("HASHTABLE_SIZE")
def table_size(b: Builder, handle: Value) -> Value:
    keys, _ = b.tables.get(_name(handle), ((), ()))
    return b.constant([len(keys)], np.int64)


@lowers("HASHTABLE_FIND")
def find(b: Builder, handle: Value, wanted: Value, default: Value) -> Value:
    if (name := _name(handle)) not in b.tables:
        raise BevelError(f"the table {quoted(name)} is searched before it is filled")
    keys, values = b.tables[name]
    choices = b.add("Concat", values, b.flat(default), axis=0)
    return b.add("Gather", choices, b.add("bevel.Find", keys, wanted))


@lowers("HASHTABLE_LOOKUP")
def look_up(b: Builder, wanted: Value, keys: Value, values: Value) -> list[Value]:
    """A key that is missing gets zeros."""
    places = b.add("bevel.Find", keys, wanted)
    row = b.add("Concat", [1], b.add("Shape", values, start=1), axis=0)
    blank = b.add("Expand", np.array("" if values.dtype == object else 0, values.dtype), row)
    rows = b.add("Gather", b.add("Concat", values, blank, axis=0), places)
    return [rows, b.cast(b.add("Less", places, b.length(keys, 0)), np.uint8)]
