"""Pickling graphs: flat, so that no length of graph recurses, and opened only when needed."""

from __future__ import annotations

import io
import pickle
from operator import attrgetter
from typing import Any

import numpy as np

from bevel.graph import Array, Graph, Node, Value

_NODE_FIELDS = [name for name in Node.__slots__ if name not in ("graph", "inputs", "outputs")]
_VALUE_FIELDS = [name for name in Value.__slots__ if name not in ("graph", "producer", "uses")]
_GRAPH_FIELDS = ("name", "opsets", "input_ids", "output_ids", "facts", "meta")
LARGE_BYTES = 1024


class GraphPickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Graph):
            return _rebuild, _flatten(thing)
        if isinstance(thing, np.dtype) and thing.isbuiltin == 1:
            # NumPy would load a twin of its own object, which is slower to compare.
            return np.dtype, (thing.char,)
        return NotImplemented


class Frozen:
    """Holds a graph. After pickling, the graph and its weights are read only on first use."""

    def __init__(self, graph: Graph) -> None:
        self._graph: Graph | None = graph
        self._pickled: tuple[bytes, list[Array]] | None = None

    @property
    def graph(self) -> Graph:
        if self._graph is None:
            assert self._pickled is not None
            self._graph = _Thawing(*self._pickled).load()
        return self._graph

    @property
    def weights(self) -> list[Array]:
        """The graph's large arrays, once it has been pickled."""
        return self._pickled[1] if self._pickled else []

    def __getstate__(self) -> dict[str, Any]:
        if self._pickled is None:
            file = io.BytesIO()
            freezing = _Freezing(file)
            freezing.dump(self._graph)
            self._pickled = file.getvalue(), freezing.weights
        return {"_graph": None, "_pickled": self._pickled}


class _Freezing(GraphPickler):
    """Keeps large arrays out of the bytes, so that graphs which share them still do afterwards."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.weights: list[Array] = []

    def reducer_override(self, thing: Any) -> Any:
        if type(thing) is not np.ndarray or thing.nbytes < LARGE_BYTES:
            return super().reducer_override(thing)
        self.weights.append(thing)
        return _Weight, (len(self.weights) - 1,)


class _Weight(int):
    """The position of an array in `weights`. A `persistent_id` would be asked of every object."""


class _Thawing(pickle.Unpickler):
    def __init__(self, data: bytes, weights: list[Array]) -> None:
        super().__init__(io.BytesIO(data))
        self._weights = weights

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._weights.__getitem__ if found is _Weight else found


def _flatten(graph: Graph) -> tuple[Any, ...]:
    def names(values: Any) -> list[str | None]:
        return [value and value.name for value in values]

    node_fields = attrgetter(*_NODE_FIELDS)
    return (
        [getattr(graph, field) for field in _GRAPH_FIELDS],
        list(map(attrgetter(*_VALUE_FIELDS), graph.values.values())),
        [(node_fields(node), names(node.inputs), names(node.outputs)) for node in graph],
        [names(values) for values in (graph.inputs, graph.captures, graph.outputs)],
    )


def _rebuild(fields: Any, values: Any, nodes: Any, ends: Any) -> Graph:
    graph = Graph()
    _fill(graph, _GRAPH_FIELDS, fields)
    for contents in values:
        _fill(graph.new_value(contents[_VALUE_FIELDS.index("name")]), _VALUE_FIELDS, contents)
    for contents, inputs, outputs in nodes:
        node = Node(graph, "", "", 0, {})
        _fill(node, _NODE_FIELDS, contents)
        node.inputs = tuple(map(graph.values.get, inputs))
        node.outputs = tuple(map(graph.values.get, outputs))
        graph.attach(node)
    graph.inputs, graph.captures, outputs = ([graph.values[n] for n in names] for names in ends)
    graph.set_outputs(outputs, graph.output_ids)
    return graph


def _fill(target: Any, fields: Any, contents: Any) -> None:
    for field, content in zip(fields, contents, strict=True):
        setattr(target, field, content)
