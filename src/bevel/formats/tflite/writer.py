"""Writing a TFLite or Circle file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from bevel.errors import BevelError, printable, quoted
from bevel.formats.tflite.archive import write_archive
from bevel.formats.tflite.extras import Extras, Signature, extras_of, graphs_by_index, refreshed
from bevel.formats.tflite.options import CUSTOM_DOMAIN, write_options
from bevel.formats.tflite.schema import IDENTIFIERS, Schema, Table, schema_of
from bevel.formats.tflite.tensors import stored, write_tensor
from bevel.graph import Array, Graph, Model, Node, Value

ALIGNMENT = 16
# A flatbuffer ends at 2 GB. Weights of more than this go after it.
MOST_INLINE_BYTES = 1_900_000_000
_LAST_SHORT_CODE = 127

_log = logging.getLogger("bevel")


def write(model: Model, format: str, file: BinaryIO) -> None:
    notices: list[str] = []
    extras = refreshed(extras_of(model), model.graph, notices)
    _Writer(schema_of(format), graphs_by_index(model), extras).write(file)
    for notice in notices:
        _log.warning(notice)


class _Tensors:
    """Numbers a graph's tensors, in the order of the file that they came from."""

    def __init__(self, graph: Graph) -> None:
        self.values = sorted(graph.values.values(), key=_place_in_file)
        self._indices = {value: index for index, value in enumerate(self.values)}
        # Names that are empty or repeated were told apart by their places in the file.
        self.is_as_read = all(
            (was := stored(value)) and (was.index, was.name) == (index, value.name)
            for index, value in enumerate(self.values)
        )
        self._copies = {stored(value): value for value in self.values if stored(value)}

    def index(self, value: Value | None) -> int:
        """Block scales and intermediates may still be the values of a graph that was copied."""
        if value is None:
            return -1
        if value not in self._indices:
            value = self._copies.get(stored(value), value)
        if value not in self._indices:
            self._indices[value] = len(self.values)
            self.values.append(value)
        return self._indices[value]


class _Writer:
    def __init__(self, schema: Schema, graphs: list[Graph], extras: Extras) -> None:
        self.schema = schema
        self.extras = extras
        self.graphs = {graph: index for index, graph in enumerate(graphs)}
        self.tensors = {graph: _Tensors(graph) for graph in self.graphs}
        self.buffers: list[Array | None] = [None]
        self.buffer_indices: dict[tuple[int, int], int] = {}
        self.codes: dict[tuple[int, str | None, int], int] = {}

    def write(self, file: BinaryIO) -> None:
        root = self.root()
        size = sum(raw.size for raw in self.buffers if raw is not None)
        inline = size <= MOST_INLINE_BYTES and not self.extras.buffers_follow
        following = [] if inline else _move_out_buffers(root)
        packed = self.pack(root, size if inline else 0)
        if following:
            end = len(packed)
            for owner, slot, raw in following:
                end += -end % ALIGNMENT
                setattr(owner, slot, end)
                end += raw.size
            packed = self.pack(root, 0)
        file.write(packed)
        end = len(packed)
        for owner, slot, raw in following:
            file.write(bytes(getattr(owner, slot) - end))
            file.write(raw.data)
            end = getattr(owner, slot) + raw.size
        if self.extras.archive:
            write_archive(self.extras.archive, file)

    def pack(self, root: Any, size: int) -> memoryview:
        import flatbuffers

        # The generated Python code ignores the schemas' `force_align`.
        class AligningBuilder(flatbuffers.Builder):  # type: ignore[misc]
            def CreateNumpyVector(self, array: Array) -> Any:
                if array.dtype == np.uint8:
                    self.Prep(ALIGNMENT, array.size)
                return super().CreateNumpyVector(array)

        builder = AligningBuilder(size + (1 << 20))
        builder.Finish(root.Pack(builder), IDENTIFIERS[self.schema.format])
        return memoryview(builder.Bytes)[builder.Head() :]

    def root(self) -> Any:
        extras = self.extras
        fields = {**extras.fields, "subgraphs": [self.subgraph(graph) for graph in self.graphs]}
        if self.schema.format == "tflite":
            fields["version"] = 3
        fields["signature_defs"] = [self.signature(s) for s in extras.signatures] or None
        fields["metadata"] = [
            Table("Metadata", {"name": name, "buffer": self.add_buffer(contents)})
            for name, contents in extras.metadata
        ] or None
        fields["metadata_buffer"] = list(map(self.add_buffer, extras.metadata_buffers)) or None
        fields["buffers"] = [Table("Buffer", {"data": raw}) for raw in self.buffers]
        fields["operator_codes"] = [_operator_code(*code) for code in self.codes]
        return self.schema.build(Table("Model", fields))

    def add_buffer(self, raw: Array | None) -> int:
        """Tensors that share memory share a buffer."""
        if raw is None or raw.size == 0:
            return 0
        index = self.buffer_indices.setdefault((raw.ctypes.data, raw.size), len(self.buffers))
        if index == len(self.buffers):
            self.buffers.append(raw)
        return index

    def signature(self, signature: Signature) -> Table:
        graph = signature.graph or next(iter(self.graphs))
        fields: dict[str, Any] = {"signature_key": signature.key}
        fields["subgraph_index"] = self.graphs[graph]
        for side, aliases in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            indices = (self.tensors[graph].index(graph.values[name]) for name in aliases.values())
            fields[side] = [
                Table("TensorMap", {"name": alias, "tensor_index": index})
                for alias, index in zip(aliases, indices, strict=True)
            ]
        return Table("SignatureDef", fields)

    def subgraph(self, graph: Graph) -> Table:
        tensors = self.tensors[graph]
        operators = [self.operator(node, tensors) for node in graph]
        # The list grows while it is written, when a tensor refers to one outside the graph.
        written = [self.tensor(value, tensors) for value in tensors.values]
        fields = {
            "name": graph.name or None,
            "tensors": written,
            "operators": operators,
            "inputs": list(map(tensors.index, graph.inputs)),
            "outputs": list(map(tensors.index, graph.outputs)),
            "debug_metadata_index": graph.meta.get("debug metadata index", -1),
        }
        return Table("SubGraph", fields)

    def tensor(self, value: Value, tensors: _Tensors) -> Any:
        with _naming(f"tensor {quoted(value.name)}"):
            table = write_tensor(value, self.add_buffer, tensors.index, tensors.is_as_read)
            return self.schema.build(table)

    def operator(self, node: Node, tensors: _Tensors) -> Any:
        with _naming(node):
            fields = dict(node.meta["operator"].fields) if "operator" in node.meta else {}
            fields["opcode_index"] = self.codes.setdefault(self.code(node), len(self.codes))
            fields |= write_options(node, self.schema, self.graphs.__getitem__)
            fields |= {
                "inputs": list(map(tensors.index, node.inputs)),
                "outputs": list(map(tensors.index, node.outputs)),
                "intermediates": list(map(tensors.index, node.meta.get("intermediates", ())))
                or None,
                "custom_options": node.attributes.get("custom_options"),
                "large_custom_options_offset": 0,
                "large_custom_options_size": 0,
            }
            return self.schema.build(Table("Operator", fields))

    def code(self, node: Node) -> tuple[int, str | None, int]:
        if node.domain == CUSTOM_DOMAIN:
            return self.schema.code("BuiltinOperator", "CUSTOM"), node.op_type, node.version
        if node.domain not in IDENTIFIERS:
            raise BevelError(f"{self.schema.title} has no operator {printable(node.op)}")
        return self.schema.code("BuiltinOperator", node.op_type), None, node.version


def _operator_code(code: int, custom: str | None, version: int) -> Table:
    fields = {"builtin_code": code, "custom_code": custom, "version": version}
    short = max(min(code, _LAST_SHORT_CODE), -128)
    return Table("OperatorCode", {**fields, "deprecated_builtin_code": short})


def _move_out_buffers(root: Any) -> list[tuple[Any, str, Array]]:
    """Takes the bytes out of the tables. Each comes with the object and slot for its offset.

    The offset 1 holds the slot's place, so that the flatbuffer's size does not change later.
    """
    moved = []
    for buffer in root.buffers:
        if buffer.data is not None:
            moved.append((buffer, "offset", buffer.data))
            buffer.data, buffer.offset, buffer.size = None, 1, buffer.data.size
    for operator in (operator for graph in root.subgraphs for operator in graph.operators):
        if (raw := operator.customOptions) is not None:
            moved.append((operator, "largeCustomOptionsOffset", raw))
            operator.customOptions = None
            operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 1, raw.size
    return moved


def _place_in_file(value: Value) -> float:
    tensor = stored(value)
    return tensor.index if tensor else np.inf


@contextmanager
def _naming(subject: object) -> Iterator[None]:
    try:
        yield
    except BevelError as error:
        raise BevelError(f"cannot write {subject}: {error}") from None
