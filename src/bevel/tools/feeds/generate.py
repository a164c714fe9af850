"""Seeded random feeds that a model accepts, judged by how it reads each input."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Graph, Model, Value
from bevel.limits import ARENA_BYTES
from bevel.tools.feeds.sizes import choose_shapes
from bevel.tools.feeds.uses import compared_with, indexed_sizes, vocabulary, with_readers_lowered

_MASK = re.compile(r"mask", re.IGNORECASE)
_LENGTH = re.compile(r"len(s|gths?)?($|[^a-z])", re.IGNORECASE)
_FACTOR = re.compile(r"scale|speed|temperature", re.IGNORECASE)


def make_feeds(
    model: Model,
    shapes: Mapping[str, Sequence[int]] | None = None,
    given: Mapping[str, Any] | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """The `given` arrays, and one for every other input that has no default.

    `shapes` fixes the shapes of inputs, and `dims` the sizes of symbols, both by name.
    """
    feeds, shapes = dict(given or {}), dict(shapes or {})
    _check_names(model.graph, shapes)
    wanted = [
        value.name
        for value in model.graph.inputs
        if value.name not in feeds and (value.data is None or value.name in shapes)
    ]
    if not wanted:
        return feeds
    graph = _in_onnx_operators(model)
    shapes |= {name: x.shape for name, x in feeds.items() if isinstance(x, np.ndarray)}
    chosen = choose_shapes(graph, shapes, dims or {})
    length = _sequence_length(graph, chosen)
    random = np.random.default_rng(seed)
    read = with_readers_lowered(graph).values
    for name in wanted:
        ARENA_BYTES.check(8 * math.prod(chosen[name]), f"the memory to make input {quoted(name)}")
        feeds[name] = _make(read[name], chosen[name], length, random)
    return feeds


def _check_names(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> None:
    names = [value.name for value in graph.inputs]
    for name in shapes:
        if name not in names:
            listed = ", ".join(map(quoted, names)) or "none"
            raise BevelError(f"the model has no input {quoted(name)}; it has {listed}")


def _in_onnx_operators(model: Model) -> Graph:
    if model.format == "onnx":
        return model.graph
    from bevel.passes.tflite import lower

    try:
        return lower(model)
    except BevelError:
        return model.graph


def _sequence_length(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> int:
    """The first open size after the batch: what an input of lengths most likely measures."""
    for value in graph.inputs:
        pairs = zip((value.type.shape or ())[1:], shapes[value.name][1:], strict=False)
        for dim, size in pairs:
            if not isinstance(dim, int):
                return size
    return 1


def _make(value: Value, shape: tuple[int, ...], length: int, random: np.random.Generator) -> Any:
    dtype, container = value.type.dtype, value.type.container
    if dtype is None or ("map" in container and container != "map"):
        raise BevelError(f"cannot make up input {quoted(value.name)}: its type is {value.type}")
    if container == "map":
        keys = vocabulary(value, str) or vocabulary(value, int) or [0]
        entries = random.standard_normal(len(keys)).astype(str if dtype.hasobject else dtype)
        return dict(zip(keys, entries.tolist(), strict=True))
    count = 2 if "sequence" in container else 1
    arrays = [
        np.broadcast_to(_elements(value, dtype, shape, length, random), shape).astype(dtype, "C")
        for _ in range(count)
    ]
    return arrays if "sequence" in container else arrays[0]


def _elements(
    value: Value, dtype: Any, shape: tuple[int, ...], length: int, random: np.random.Generator
) -> Any:
    is_scalar = math.prod(shape) == 1
    if dtype == np.dtype(object):
        return random.choice(vocabulary(value, str) or ["one", "two", "three"], shape)
    if _MASK.search(value.name):
        return 1
    if dtype.kind == "b":
        return False if is_scalar else random.random(shape) < 0.5
    if "int" not in dtype.name:
        is_factor = len(shape) <= 1 and _FACTOR.search(value.name)
        return 1 if is_factor else random.standard_normal(shape, dtype=np.float32)
    if categories := vocabulary(value, int):
        return random.choice(categories, shape)
    if is_scalar and (constants := list(compared_with(value))):
        return constants[0]
    if tables := list(indexed_sizes(value)):
        return random.integers(0, min(tables), shape)
    if dtype in (np.int8, np.uint8) or value.type.quantization:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    if len(shape) <= 1:  # Counts, sizes and axes: one is valid nearly everywhere.
        return length if _LENGTH.search(value.name) else 1
    return random.integers(1, 3, shape)
