"""The editable graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeAlias

from bevel.dims import Facts
from bevel.errors import BevelError, near_matches, quoted
from bevel.graph import edits, text
from bevel.graph.inferred import inferred_types
from bevel.graph.integrity import check_links
from bevel.graph.node import Node, Value, plain_attributes, present
from bevel.graph.order import node_ids, topological
from bevel.graph.services import services
from bevel.graph.types import Quantization, TensorType, as_array, declared_type

DEFAULT_OPSET = 23
_UNTYPED = TensorType()
_LITERALS = (int, float, list, tuple)
_MOST_TYPED_UNASKED = 10_000

ValueLike: TypeAlias = Value | Node | str
"""A value, its name, or the node that has it as its one output."""


class Graph:
    """Nodes, and the ordered inputs and outputs through which a caller binds arrays.

    An edit is checked before anything changes, so one that is refused leaves the graph as it was.
    No edit walks the graph: a cycle is found by the next iteration, and the types downstream of
    an edit are brought up to date by `infer`. A loaded graph is typed once, by its first edit,
    unless it is so large that this must wait for `infer`.
    """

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
        self.types_are_stale = False
        self.awaits_types = False
        self._captured: dict[Value, Value] = {}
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
        return filter(self.__contains__, list(self._nodes))

    @property
    def values(self) -> Mapping[str, Value]:
        return self._values

    @property
    def constants(self) -> list[Value]:
        inputs = set(self.inputs)
        return [v for v in self._values.values() if v.data is not None and v not in inputs]

    def is_output(self, value: Value) -> bool:
        return self._output_counts.get(value, 0) > 0

    def node(self, key: int | str) -> Node:
        """The node with this id, or this name, or an output of this name."""
        if isinstance(key, str):
            value = self._values.get(key)
            named = (node for node in self._nodes if key and node.name == key)
            found = next(named, value.producer if value else None)
        else:
            found = next((node for node, id in node_ids(self).items() if id == key), None)
        if found is None:
            hint = near_matches(str(key), [*(node.name for node in self._nodes), *self._values])
            raise BevelError(f"the graph has no node {quoted(key)}{hint}")
        return found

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
        value = self.new_value(name, declared_type(name, dtype, shape, quantization))
        self.mark_input(value, binding_id)
        return value

    def add_constant(self, data: Any, name: str | None = None) -> Value:
        """The array is not copied, so leave it unchanged."""
        array = as_array(data)
        value = self.new_value(name, TensorType(array.dtype, array.shape))
        value.data = value.known = array
        return value

    def add_output(self, value: ValueLike, *, binding_id: int | None = None) -> None:
        value = self._own(value)
        self.output_ids.append(_free_id(self.output_ids, binding_id, "output"))
        self.outputs.append(value)
        self._output_counts[value] += 1

    def remove_input(self, value: ValueLike) -> None:
        value = self._own(value)
        if value not in self.inputs:
            raise BevelError(f"{quoted(value.name)} is not an input of this graph")
        self._check_unread(value, "remove", "the input")
        place = self.inputs.index(value)
        del self.inputs[place], self.input_ids[place], self._values[value.name]

    def remove_output(self, value: ValueLike) -> None:
        value = self._own(value)
        if not self.is_output(value):
            raise BevelError(f"{quoted(value.name)} is not an output of this graph")
        place = self.outputs.index(value)
        del self.outputs[place], self.output_ids[place]
        self._output_counts[value] -= 1

    def capture(self, outer: Value | Node) -> Value:
        """In a body not yet given to `add`: what stands here for a value of the graph around it."""
        if isinstance(outer, str):
            raise BevelError("a body cannot look up an outer name; give `graph.values[name]`")
        outer = outer.graph._own(outer) if isinstance(outer, Node) else outer
        if outer not in self._captured:
            name = None if outer.name in self._values else outer.name
            inner = self._captured[outer] = self.new_value(name, outer.type)
            inner.known = outer.known
            self.captures.append(inner)
        return self._captured[outer]

    def add(
        self,
        op: str,
        *inputs: Any,
        outputs: int | Sequence[str | TensorType | None] = 1,
        name: str = "",
        version: int | None = None,
        captures: Sequence[Value] = (),
        **attributes: Any,
    ) -> Node:
        """Checks a node, infers its outputs' types and adds it.

        An input is a value, None if it is absent, or numbers, which become a constant. `outputs`
        is a count or a list of names, with None for any name and "" for an absent output. A type
        in that list declares what the operator cannot tell, such as a TFLite result's scale.
        """
        domain = op.rpartition(".")[0]
        version = version or self.opsets.get(domain, 1)
        node = Node(self, op, domain, version, plain_attributes(attributes))
        node.name = name
        bodies = node.subgraphs
        if bodies and not captures:
            captures = list(dict.fromkeys(v for body in bodies for v in body._captured))
        inputs = tuple([self._own(x) if isinstance(x, Node | str) else x for x in inputs])
        given = [v for v in (*inputs, *captures) if isinstance(v, Value)]
        self._check_owned(given)
        self._fill_in_types(given)
        if any(body is self for body in bodies):
            raise BevelError("a graph cannot be a body of its own node")
        for body in bodies:
            if body._captured or not body.captures:
                body.captures = [body.capture(value) for value in captures]
        with self._undone_on_error():
            operands = [self._operand(x, given) for x in inputs]
            node.inputs, node.capture_count = (*operands, *captures), len(captures)
            names = [outputs] if isinstance(outputs, str) else outputs
            names = [None] * names if isinstance(names, int) else names
            node.outputs = tuple(map(self._result, names))
            services.define(node, [n for n, x in enumerate(inputs) if isinstance(x, _LITERALS)])
        edits.note_typed(node)
        for body in bodies:
            body._captured = {}
        self.opsets.setdefault(domain, node.version)
        self.attach(node)
        return node

    def insert_after(self, value: ValueLike, op: str, *others: Any, **options: Any) -> Node:
        """Adds `op(value, *others)`, and makes all that read `value` read its result instead."""
        value = self._own(value)
        self._check_replaceable(value)
        node = self.add(op, value, *others, **options)
        self.replace_uses(value, node.output)
        return node

    def insert_before(
        self, reader: Node | str, port: int, op: str, *others: Any, **options: Any
    ) -> Node:
        """Puts `op(x, *others)` on the one edge that brings `x` to input `port` of `reader`."""
        reader = self._member(reader)
        value = reader.inputs[port] if 0 <= port < len(reader.inputs) else None
        if value is None:
            raise BevelError(f"{reader} has no input {port}")
        node = self.add(op, value, *others, **options)
        self._note_swap(value, node.output)
        self.set_input(reader, port, node.output)
        return node

    def erase(self, node: Node | str, *, bypass: bool = False) -> None:
        """Removes a node that nothing reads. With `bypass`, its first input takes its place."""
        node = self._member(node)
        outputs = present(node.outputs)
        for value in outputs[1:] if bypass else outputs:
            self._check_unread(value, "erase", node)
        if bypass and outputs:
            if (source := node.input(0)) is None:
                raise BevelError(f"cannot bypass {node}: it has no input")
            self.replace_uses(node.output, source)
        self.set_inputs(node, ())
        for value in outputs:
            del self._values[value.name]
        del self._nodes[node]

    def replace_uses(self, old: ValueLike, new: ValueLike) -> None:
        """Makes the readers of `old` read `new`, but for the node that makes `new`.

        A graph output keeps its name: `new` takes it, or an Identity of `new` does.
        """
        old, new = self._own(old), self._own(new)
        if old is new:
            return
        self._check_replaceable(old)
        self._note_swap(old, new)
        for node, port in list(old.uses):
            if node is not new.producer:
                self.set_input(node, port, new)
        if self.is_output(old):
            if new.producer is None or self.is_output(new):
                new = self.add_copy(new)
            name, new.meta = old.name, old.meta
            self.rename(old, self.unused_name())
            self.rename(new, name)
            self.set_outputs([new if v is old else v for v in self.outputs], self.output_ids)

    def drop_dead(self) -> None:
        """Erases the nodes and constants that no output depends on.

        A node that has no outputs at all stays, since it is there for its effect on a variable.
        """
        for node in reversed(list(self)):
            if node.outputs and not any(v.uses or self.is_output(v) for v in present(node.outputs)):
                self.erase(node)
        for value in self.constants:
            if not value.uses and not self.is_output(value):
                del self._values[value.name]

    def rename(self, value: ValueLike, name: str) -> None:
        value = self._own(value)
        if name != value.name:
            self._check_free(name)
        del self._values[value.name]
        value.name = name
        self._values[name] = value

    def copy(self) -> Graph:
        """A graph that can be edited apart from this one. The weights' arrays are shared."""
        from bevel.graph.copying import copy_graph

        return copy_graph(self)

    def infer(self) -> None:
        """Types every value, in bodies too. If a node cannot take its inputs, nothing changes."""
        for value, type in inferred_types(self, strict=True).items():
            value.type = type
        self.types_are_stale = self.awaits_types = False
        edits.note_all_typed(self)

    def verify(self) -> None:
        """Raises a `BevelError` for a cycle, a broken link, or a node that is not valid."""
        check_links(self)
        services.infer_types(self.copy(), True)

    def to_dot(
        self,
        *,
        colours: Callable[[Node], str | None] | None = None,
        legend: Mapping[str, str] | None = None,
    ) -> str:
        """The graph for Graphviz. `colours` fills a node's box; `legend` maps labels to colours."""
        from bevel.graph import dot

        return dot.to_dot(self, colours, legend)

    def __str__(self) -> str:
        return text.to_text(self)

    def __repr__(self) -> str:
        return f"<Graph {quoted(self.name)}: {len(self):,} nodes>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from bevel.graph import dot

        return dot.for_notebook(self)

    # The rest is internal. These steps check no types, and readers and passes build with them.

    def new_value(self, name: str | None = None, type: TensorType | None = None) -> Value:
        if name is None:
            name = self.unused_name()
        else:
            self._check_free(name)
        value = self._values[name] = Value(self, name, type or _UNTYPED)
        return value

    def add_copy(self, value: Value) -> Value:
        """A second value of the same elements. TFLite has no Identity, but a RESHAPE serves."""
        if "subgraph index" not in self.meta:
            return self.add("Identity", value).output
        sizes = [dim if isinstance(dim, int) else -1 for dim in value.shape]
        shape = sizes if sizes.count(-1) < 2 else self.add("tflite.SHAPE", value)
        return self.add("tflite.RESHAPE", value, shape, outputs=[value.type]).output

    def remove_value(self, value: Value) -> None:
        """Forgets a value that no node makes or reads any more."""
        del self._values[value.name]

    def mark_input(self, value: Value, binding_id: int | None = None) -> None:
        self.input_ids.append(_free_id(self.input_ids, binding_id, "input"))
        self.inputs.append(value)

    def attach(self, node: Node) -> None:
        """Links in a node whose `inputs` and `outputs` are values of this graph."""
        for port, value in enumerate(node.inputs):
            if value is not None:
                value.uses[node, port] = None
        for value in node.outputs:
            if value is not None:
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

    def _fill_in_types(self, needed: Iterable[Value]) -> None:
        """A file types few of its values, and an edit can be checked only against types."""
        if not self.awaits_types or len(self) > _MOST_TYPED_UNASKED:
            return
        if not all(value.type.is_complete for value in needed):
            for value, type in inferred_types(self).items():
                if not value.type.is_complete:
                    value.type = type
            self.awaits_types = False

    def _note_swap(self, old: Value, new: Value) -> None:
        self._fill_in_types([old, new])
        self.types_are_stale |= old.type != new.type or not old.type.is_complete

    def _result(self, wish: str | TensorType | None) -> Value | None:
        if isinstance(wish, TensorType):
            return self.new_value(None, wish)
        return None if wish == "" else self.new_value(wish)

    def _own(self, value: ValueLike) -> Value:
        if isinstance(value, str):
            if value not in self._values:
                hint = near_matches(value, self._values)
                raise BevelError(f"the graph has no value {quoted(value)}{hint}")
            return self._values[value]
        if isinstance(value, Node):
            if len(outputs := present(value.outputs)) != 1:
                raise BevelError(f"{value} has {len(outputs)} outputs; give one of `node.outputs`")
            value = outputs[0]
        self._check_owned([value])
        return value

    def _operand(self, x: Any, beside: list[Value]) -> Value | None:
        if x is None or isinstance(x, Value):
            return x
        return self.add_constant(as_array(x, [value.type for value in beside]))

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        count, serial, facts = len(self._values), self._serial, self.facts.copy()
        try:
            yield
        except BaseException:
            while len(self._values) > count:
                self._values.popitem()
            self._serial = serial
            vars(self.facts).update(vars(facts))  # In place, since bodies may share the object.
            raise

    def unused_name(self) -> str:
        while (name := f"_v{self._serial}") in self._values:
            self._serial += 1
        self._serial += 1
        return name

    def _check_free(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise BevelError(f"a value needs a name, and {name!r} is not one")
        if name in self._values:
            raise BevelError(f"the graph already has a value named {quoted(name)}")

    def _member(self, node: Node | str) -> Node:
        if isinstance(node, str):
            return self.node(node)
        if node not in self._nodes:
            raise BevelError(f"{node} is not in this graph")
        return node

    def _check_unread(self, value: Value, verb: str, subject: object) -> None:
        if value.uses or self.is_output(value):
            reader = value.readers[0] if value.uses else "the graph's caller"
            raise BevelError(f"cannot {verb} {subject}: {reader} still reads {quoted(value.name)}")

    def _check_replaceable(self, value: Value) -> None:
        self._check_owned([value])
        if self.is_output(value) and value.producer is None:
            raise BevelError(f"cannot replace {quoted(value.name)}: it is an output with no node")

    def _check_owned(self, values: Iterable[Value]) -> None:
        for value in values:
            if not isinstance(value, Value):
                raise BevelError(f"{value!r} is not a value, a value's name or a node")
            if self._values.get(value.name) is not value:
                raise BevelError(f"value {quoted(value.name)} is not in this graph")


def _free_id(taken: list[int], wanted: int | None, side: str) -> int:
    if wanted is None:
        return max(taken, default=-1) + 1
    if not isinstance(wanted, Integral):
        raise BevelError(f"a binding id is a whole number, not {wanted!r}")
    if wanted in taken:
        raise BevelError(f"the graph already has an {side} with binding id {wanted}")
    return wanted
