"""A patch: new nodes that take the place of old ones, all at once or not at all."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from bevel.dims import Dim, Expr
from bevel.errors import BevelError
from bevel.graph import Graph, Node, Origin, TensorType, Value, merged_origins, present
from bevel.graph.graph import DEFAULT_OPSET
from bevel.ops import movement, protos
from bevel.ops.registry import Disallowed, Known
from bevel.ops.traits import having
from bevel.ops.versions import newest_alike

RESHAPES = having("reshapes")

Replacement: TypeAlias = Value | Sequence[Value | None] | None
"""What stands for a node's outputs. None leaves the node alone."""


def source(value: Value, ops: Collection[str]) -> Value | None:
    """The first input of the node that makes `value`, if that node is one of `ops`."""
    node = value.producer
    return node.input(0) if node is not None and node.op in ops else None


class Patch:
    """Builds the replacement of `node`. Nothing reads the new nodes until `commit`."""

    def __init__(self, node: Node, graph: Graph | None = None) -> None:
        self.node = node
        self.graph = node.graph if graph is None else graph
        self.added: list[Node] = []
        self.replaced: dict[Value, Value] = {}
        self._copied: dict[Node, Node] = {}

    def add(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """A number takes the type of the values beside it, and a list or tuple is one of dims."""
        return self.add_node(op, *inputs, **attributes).output

    def add_node(self, op: str, *inputs: Any, **attributes: Any) -> Node:
        """As `add`. ONNX's operators take their newest form, whatever the graph's opset."""
        attributes.setdefault("version", None if "." in op else DEFAULT_OPSET)
        operands = [self._operand(x, inputs) for x in inputs]
        while operands and operands[-1] is None:
            operands.pop()
        try:
            self.added.append(self.graph.add(op, *operands, **attributes))
        except BevelError as error:
            kind = Disallowed if isinstance(error, Disallowed) else BevelError
            raise kind(f"{self.node}: {error}") from None
        return self.added[-1]

    def copy(self, node: Node, *inputs: Any, **changes: Any) -> Node:
        """`node` on other inputs. A change to None removes that attribute.

        If the node's opset does not allow the copy, it takes the newest that means the same.
        """
        try:
            return self._copy_at(node.version, node, inputs, changes)
        except Disallowed:
            return self._copy_at(newest_alike(node), node, inputs, changes)

    def _copy_at(
        self, version: int, node: Node, inputs: Sequence[Any], changes: dict[str, Any]
    ) -> Node:
        attributes = {
            "version": version,
            "name": node.name,
            "outputs": ["" if value is None else None for value in node.outputs],
            **node.attributes,
            **changes,
        }
        twin = self.add_node(
            node.op, *inputs, **{name: a for name, a in attributes.items() if a is not None}
        )
        self._copied[twin] = node
        return twin

    def constant(self, array: Any, dtype: Any = None) -> Value:
        return self.graph.add_constant(np.asarray(array, dtype))

    def dims(self, dims: Sequence[Dim] | Dim) -> Value:
        """An int64 vector or scalar that holds these dims."""
        contents = np.array(dims, dtype=object)
        if not any(isinstance(dim, Expr) for dim in contents.flat):
            return self.constant(dims, np.int64)
        known = Known(TensorType(np.dtype(np.int64), contents.shape), contents)
        return self.add("bevel.ShapeFusion", results=(known,))

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """Adds nothing where it need not, and reads past the reshapes that made `x`."""
        shape = tuple(shape)
        while x.shape != shape and (earlier := source(x, RESHAPES)) and earlier.type.is_complete:
            x = earlier
        if x.shape == shape:
            return x
        if x.constant is not None and not any(isinstance(dim, Expr) for dim in shape):
            return self.constant(x.constant.reshape(np.array(shape, np.int64)))
        result = self.add("Reshape", x, shape, allowzero=1)
        result.type = x.type.with_shape(shape)
        return result

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        """Adds nothing where it need not, and joins the Transpose that made `x`."""
        order = tuple(map(int, order))
        if x.producer is not None and (earlier := source(x, ["Transpose"])):
            first = movement.permutation(x.producer)
            x, order = earlier, tuple(first[axis] for axis in order)
        if order == tuple(range(x.rank)):
            return x
        if x.constant is not None:
            return self.constant(x.constant.transpose(order))
        return self.add("Transpose", x, perm=order)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.type.dtype == dtype else self.add("Cast", x, to=protos.dtype_to_code(dtype))

    def replace(self, old: Value, new: Value) -> None:
        """Replaces one more value, beside the outputs of the patch's own node."""
        self.replaced[old] = new

    def replace_outputs(self, result: Value | Sequence[Value | None]) -> None:
        results = [result] if isinstance(result, Value) else result
        for old, new in zip(self.node.outputs, results, strict=False):
            if old is not None and new is not None:
                self.replace(old, new)

    def discard(self) -> None:
        while self.added:
            self.graph.erase(self.added.pop())

    def commit(self, *, sweep: bool = True) -> list[Node]:
        """Redirects the readers, erases what that leaves dead, and gives the new nodes in order.

        Without `sweep`, only the replaced nodes go, and each of their outputs stays in the graph.
        """
        old_nodes = list(dict.fromkeys(old.producer for old in self.replaced if old.producer))
        fresh = {value for node in self.added for value in present(node.outputs)}
        moved: dict[Value, Value] = {}
        for old, new in self.replaced.items():
            new = moved.get(new, new)
            if new not in fresh and (not sweep or needs_own_node(old, new)):
                new = self.add("Identity", new)
                fresh.add(new)
            if new in fresh:
                self._exchange(old, new)
                moved[new] = old
            else:
                self.graph.replace_uses(old, new)
        erased = self._erase_dead(old_nodes, sweep)
        kept = set(self.replaced)
        for node in reversed(self.added):
            if node in self.graph and _is_dead(node) and kept.isdisjoint(node.outputs):
                self.graph.erase(node)
        made = [node for node in self.added if node in self.graph]
        self._pass_on_origins(made, [node for node in erased if node.output.known is None])
        return made

    def _operand(self, x: Any, beside: Sequence[Any]) -> Any:
        if isinstance(x, list | tuple):
            return self.dims(x)
        if type(x) in (int, float):
            dtypes = (v.dtype for v in beside if isinstance(v, Value) and v.dtype != np.bool_)
            return self.constant(x, next(dtypes, np.float32))
        return x

    def _exchange(self, old: Value, new: Value) -> None:
        """Swaps the two values' producers, so that `old` keeps its name, type and readers."""
        old_node, new_node = old.producer, new.producer
        assert old_node is not None and new_node is not None
        for reader, port in list(new.uses):
            self.graph.set_input(reader, port, old)
        old_node.outputs = tuple(new if v is old else v for v in old_node.outputs)
        new_node.outputs = tuple(old if v is new else v for v in new_node.outputs)
        if new.known is not None:
            old.known, new.known = new.known, old.known
        self.graph.attach(old_node)
        self.graph.attach(new_node)

    def _erase_dead(self, nodes: list[Node], sweep: bool) -> list[Node]:
        erased = []
        while nodes:
            node = nodes.pop()
            if node in self.graph and _is_dead(node):
                if sweep:
                    nodes += [v.producer for v in present(node.inputs) if v.producer]
                self.graph.erase(node)
                erased.append(node)
        return erased

    def _pass_on_origins(self, made: list[Node], erased: list[Node]) -> None:
        """A copy keeps its own origins, so that a node moved past others gathers none of theirs."""
        originals = set(self._copied.values())
        absorbed = merged_origins(n for n in (*erased, self.node) if n not in originals)
        only_copies = all(node in self._copied for node in made)
        for node in made:
            own = self._copied[node].origins if node in self._copied else ()
            inherited = absorbed if only_copies or node not in self._copied else ()
            node.origins = tuple(dict.fromkeys((*own, *sorted(inherited, key=_file_order))))


def needs_own_node(old: Value, new: Value) -> bool:
    """Whether `old` is a graph output whose place the existing value `new` cannot take."""
    return old.is_output and (new.producer is None or new.is_output or new.known is not None)


def _is_dead(node: Node) -> bool:
    return not any(value.uses or value.is_output for value in present(node.outputs))


def _file_order(origin: Origin) -> tuple[str, int]:
    return origin.scope, origin.id
