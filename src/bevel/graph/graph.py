"""The editable graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from bevel.dims import Facts, symbol
from bevel.errors import BevelError, quoted
from bevel.graph.node import Node, Value, present
from bevel.graph.order import topological
from bevel.graph.types import Quantization, TensorType

DEFAULT_OPSET = 23


class Graph:
    """Nodes, and the ordered inputs and outputs through which a caller binds arrays.

    An edit is checked before anything changes, so one that is refused leaves the graph as it was.
    """

    # Operators are a later layer. `bevel/__init__.py` connects this to their rules.
    define: ClassVar[Callable[[Node], None]]

    def __init__(self, name: str = "", opsets: Mapping[str, int] | None = None) -> None:
        self.name = name
        self.opsets = dict({"": DEFAULT_OPSET} if opsets is None else opsets)
        self.inputs: list[Value] = []
        self.captures: list[Value] = []
        self.outputs: list[Value] = []
        self.input_ids: list[int] = []
        self.output_ids: list[int] = []
        self.facts = Facts()
        self.meta: dict[str, Any] = {}
        self._nodes: dict[Node, None] = {}
        self._values: dict[str, Value] = {}
        self._output_counts: Counter[Value] = Counter()
        self._sorted = True
        self._serial = 0

    def __len__(self) -> int:
        return len(self._nodes)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    def __iter__(self) -> Iterator[Node]:
        """The nodes as they stand now, in topological order, less any erased on the way."""
        if not self._sorted:
            self._nodes = dict.fromkeys(topological(self._nodes))
            self._sorted = True
        return (node for node in list(self._nodes) if node in self._nodes)

    @property
    def values(self) -> Mapping[str, Value]:
        return self._values

    @property
    def constants(self) -> list[Value]:
        inputs = set(self.inputs)
        return [v for v in self._values.values() if v.data is not None and v not in inputs]

    def is_output(self, value: Value) -> bool:
        return self._output_counts[value] > 0

    def add_input(
        self,
        name: str,
        dtype: Any,
        shape: Sequence[Any] | None,
        *,
        quantization: Quantization | None = None,
        binding_id: int | None = None,
    ) -> Value:
        """A dim is a number, a name, or None for a size that has no name."""
        binding_id = _free_id(self.input_ids, binding_id, "input")
        if shape is not None:
            spelled = (f"{name}[{i}]" if dim is None else dim for i, dim in enumerate(shape))
            shape = tuple(symbol(dim) if isinstance(dim, str) else dim for dim in spelled)
        value = self.new_value(name, TensorType(np.dtype(dtype), shape, quantization))
        self.mark_input(value, binding_id)
        return value

    def add_constant(self, data: Any, name: str | None = None) -> Value:
        array = np.asarray(data)
        value = self.new_value(name, TensorType(array.dtype, array.shape))
        value.data = value.known = array
        return value

    def add_output(self, value: Value, *, binding_id: int | None = None) -> None:
        self._check_owned([value])
        self.output_ids.append(_free_id(self.output_ids, binding_id, "output"))
        self.outputs.append(value)
        self._output_counts[value] += 1

    def add(
        self,
        op: str,
        *inputs: Any,
        outputs: int | Sequence[str | None] = 1,
        name: str = "",
        version: int | None = None,
        captures: Sequence[Value] = (),
        **attributes: Any,
    ) -> Node:
        """Checks a node, infers its outputs' types and adds it. Arrays become constants."""
        self._check_owned([v for v in (*inputs, *captures) if isinstance(v, Value)])
        domain = op.rpartition(".")[0]
        node = Node(self, op, domain, version or self.opsets.get(domain, 1), attributes)
        node.name = name
        made: list[Value] = []

        def record(value: Value) -> Value:
            made.append(value)
            return value

        try:
            operands = [
                x if x is None or isinstance(x, Value) else record(self.add_constant(x))
                for x in inputs
            ]
            node.inputs, node.capture_count = (*operands, *captures), len(captures)
            names = [None] * outputs if isinstance(outputs, int) else outputs
            node.outputs = tuple(None if n == "" else record(self.new_value(n)) for n in names)
            Graph.define(node)
        except BaseException:
            for value in made:
                del self._values[value.name]
            raise
        self.opsets.setdefault(domain, node.version)
        self.attach(node)
        return node

    def erase(self, node: Node) -> None:
        if node not in self._nodes:
            raise BevelError(f"{node} is not in this graph")
        for value in present(node.outputs):
            if value.uses or self.is_output(value):
                reader = value.readers[0] if value.uses else "the graph's outputs"
                raise BevelError(f"cannot erase {node}: {reader} still reads {quoted(value.name)}")
        self.set_inputs(node, ())
        for value in present(node.outputs):
            del self._values[value.name]
        del self._nodes[node]

    def replace_uses(self, old: Value, new: Value) -> None:
        """Makes the readers of `old` read `new`, but for the node that makes `new`.

        A graph output keeps its name: `new` takes it, or an Identity of `new` does.
        """
        self._check_owned([old, new])
        if old is new:
            return
        if self.is_output(old) and old.producer is None:
            raise BevelError(f"cannot replace {quoted(old.name)}: it is an output with no node")
        for node, port in list(old.uses):
            if node is not new.producer:
                self.set_input(node, port, new)
        if self.is_output(old):
            if new.producer is None or self.is_output(new):
                new = self.add("Identity", new).output
            name, new.meta = old.name, old.meta
            self.rename(old, self._unused_name())
            self.rename(new, name)
            self.set_outputs([new if v is old else v for v in self.outputs], self.output_ids)

    def drop_dead(self) -> None:
        """Erases the nodes and constants that no output depends on."""
        for node in reversed(list(self)):
            if not any(v.uses or self.is_output(v) for v in present(node.outputs)):
                self.erase(node)
        for value in self.constants:
            if not value.uses and not self.is_output(value):
                del self._values[value.name]

    def rename(self, value: Value, name: str) -> None:
        if self._values.get(name, value) is not value:
            raise BevelError(f"the graph already has a value named {quoted(name)}")
        del self._values[value.name]
        value.name = name
        self._values[name] = value

    # The steps below check no types. Readers and passes build with them.

    def new_value(self, name: str | None = None, type: TensorType | None = None) -> Value:
        if name is None:
            name = self._unused_name()
        elif name in self._values:
            raise BevelError(f"the graph already has a value named {quoted(name)}")
        value = self._values[name] = Value(self, name, type or TensorType())
        return value

    def mark_input(self, value: Value, binding_id: int | None = None) -> None:
        self.input_ids.append(_free_id(self.input_ids, binding_id, "input"))
        self.inputs.append(value)

    def attach(self, node: Node) -> None:
        """Links in a node whose `inputs` and `outputs` are values of this graph."""
        for port, value in enumerate(node.inputs):
            if value is not None:
                value.uses[node, port] = None
        for value in present(node.outputs):
            value.producer = node
            self._sorted &= not value.uses
        self._nodes[node] = None

    def set_input(self, node: Node, port: int, value: Value | None) -> None:
        old = node.inputs[port]
        if old is not None:
            del old.uses[node, port]
        node.inputs = (*node.inputs[:port], value, *node.inputs[port + 1 :])
        if value is not None:
            value.uses[node, port] = None
            self._sorted &= value.producer is None

    def set_inputs(self, node: Node, values: Iterable[Value | None]) -> None:
        for port, value in enumerate(node.inputs):
            if value is not None:
                del value.uses[node, port]
        node.inputs = tuple(values)
        for port, value in enumerate(node.inputs):
            if value is not None:
                value.uses[node, port] = None
                self._sorted &= value.producer is None

    def set_outputs(self, values: Iterable[Value], ids: Iterable[int] | None = None) -> None:
        self.outputs = list(values)
        self.output_ids = list(range(len(self.outputs)) if ids is None else ids)
        self._output_counts = Counter(self.outputs)

    def _unused_name(self) -> str:
        while (name := f"_v{self._serial}") in self._values:
            self._serial += 1
        self._serial += 1
        return name

    def _check_owned(self, values: Iterable[Value]) -> None:
        for value in values:
            if self._values.get(value.name) is not value:
                raise BevelError(f"value {quoted(value.name)} is not in this graph")


def _free_id(taken: list[int], wanted: int | None, side: str) -> int:
    if wanted is None:
        return max(taken, default=-1) + 1
    if wanted in taken:
        raise BevelError(f"the graph already has an {side} with binding id {wanted}")
    return wanted
