"""Nodes and the values between them. Their links are changed through `Graph` alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bevel.dims import Dim, product
from bevel.errors import printable, quoted
from bevel.graph.types import Array, DType, Shape, TensorType

if TYPE_CHECKING:
    from bevel.graph.graph import Graph


class UnknownType(Exception):
    """A rule asked for the element type or rank of a value that has none yet."""


class UnknownContents(Exception):
    """A rule asked for the elements of `value`, which only running will give."""

    def __init__(self, value: Value) -> None:
        super().__init__(value.name)
        self.value = value


class Origin(NamedTuple):
    """A node of the file: its position in its graph's list, and where that graph is."""

    id: int
    name: str
    op: str
    scope: str = ""

    def __str__(self) -> str:
        place = f" in {printable(self.scope)}" if self.scope else ""
        name = f", {quoted(self.name)}" if self.name else ""
        return f"node {self.id}{name} ({printable(self.op)}){place}"


class Value:
    """A graph input, a capture, a constant, or one output of a node.

    `data` holds a constant's elements, or the default of an input that may be left out. `known`
    holds what inference can tell of the elements: an array of the value's dtype, or an object
    array of numbers and `Expr`s. `meta` is for whatever a format needs to write the value back.
    """

    __slots__ = ("data", "graph", "known", "meta", "name", "producer", "type", "uses")

    def __init__(self, graph: Graph, name: str, type: TensorType) -> None:
        self.graph = graph
        self.name = name
        self.type = type
        self.producer: Node | None = None
        self.uses: dict[tuple[Node, int], None] = {}
        self.data: Array | None = None
        self.known: Array | None = None
        self.meta: dict[str, Any] = {}

    @property
    def dtype(self) -> DType:
        if self.type.dtype is None or self.type.container:
            raise UnknownType(self.name)
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        if self.type.shape is None or self.type.container:
            raise UnknownType(self.name)
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def contents(self) -> Array:
        """`known`, for a rule that cannot do without it."""
        if self.known is None:
            raise UnknownContents(self)
        return self.known

    @property
    def constant(self) -> Array | None:
        """The elements, if they are the same for every feed."""
        known = self.known
        return known if known is not None and known.dtype == self.type.dtype else None

    @property
    def readers(self) -> list[Node]:
        return list(dict.fromkeys(node for node, _ in self.uses))

    @property
    def is_output(self) -> bool:
        return self.graph.is_output(self)

    @property
    def sole_reader(self) -> Node | None:
        """The one node that reads this value, if nothing else does, the graph's caller included."""
        readers = self.readers
        return readers[0] if len(readers) == 1 and not self.is_output else None

    def __repr__(self) -> str:
        return f"<Value {quoted(self.name)}: {self.type}>"


class Node:
    """One operator applied to values. An absent optional input or output is None.

    `op` is qualified outside ONNX's own domain ("bevel.Attention", "tflite.ADD"), and `version`
    is the opset of that domain that defines it. Attributes are numbers, strings, arrays, tuples
    of these, or graphs. The outer values that those graphs read are the last `capture_count`
    inputs; each graph has one value in its `captures` for each of them.
    """

    __slots__ = (
        "attributes", "capture_count", "domain", "graph", "id", "inputs", "meta", "name", "op",
        "origins", "outputs", "version",
    )  # fmt: skip

    def __init__(
        self, graph: Graph, op: str, domain: str, version: int, attributes: Mapping[str, Any]
    ) -> None:
        self.graph: Graph = graph
        self.op = op
        self.domain = domain
        self.version = version
        self.attributes = dict(attributes)
        self.inputs: tuple[Value | None, ...] = ()
        self.outputs: tuple[Value | None, ...] = ()
        self.capture_count = 0
        self.name = ""
        self.id: int | None = None
        self.origins: tuple[Origin, ...] = ()
        self.meta: dict[str, Any] = {}

    @property
    def op_type(self) -> str:
        """The operator's name within its domain."""
        return self.op[len(self.domain) + 1 :] if self.domain else self.op

    @property
    def module_path(self) -> str:
        """Where in the source network the exporter says it is, such as "layers.3.mlp.gelu"."""
        return str(self.meta.get("module path", ""))

    @property
    def operands(self) -> tuple[Value | None, ...]:
        """The inputs that are not captures."""
        return self.inputs[: len(self.inputs) - self.capture_count]

    @property
    def captures(self) -> list[Value]:
        return present(self.inputs[len(self.inputs) - self.capture_count :])

    @property
    def output(self) -> Value:
        """The first output."""
        return present(self.outputs)[0]

    @property
    def bodies(self) -> dict[str, Graph]:
        """The graphs among the attributes, by name. Those of a list are "name[index]"."""
        kind = type(self.graph)
        found: dict[str, Graph] = {}
        for name, attribute in self.attributes.items():
            if isinstance(attribute, kind):
                found[name] = attribute
            elif isinstance(attribute, tuple) and attribute and isinstance(attribute[0], kind):
                found.update((f"{name}[{i}]", body) for i, body in enumerate(attribute))
        return found

    @property
    def subgraphs(self) -> list[Graph]:
        return list(self.bodies.values())

    def input(self, index: int) -> Value | None:
        """An operand, or None if it is absent or past the last."""
        return self.inputs[index] if index < len(self.inputs) - self.capture_count else None

    def __str__(self) -> str:
        """The node as the user knows it, for messages."""
        if self.origins:
            return str(self.origins[0])
        name = self.name or next((value.name for value in present(self.outputs)), "")
        return f"node {quoted(name)} ({printable(self.op)})"

    def __repr__(self) -> str:
        return f"<{self}>"


def present(values: Iterable[Value | None]) -> list[Value]:
    return [value for value in values if value is not None]


def plain_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Lists become tuples and NumPy's scalars Python's, and None stands for an absent one."""

    def plain(item: Any) -> Any:
        if type(item) in (list, tuple, range):
            return tuple(map(plain, item))
        return item.item() if isinstance(item, np.generic) else item

    return {name: plain(value) for name, value in attributes.items() if value is not None}


def merged_origins(nodes: Iterable[Node]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))
