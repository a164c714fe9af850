"""Reading a large model so that its weights go straight to its entry in the cache.

The graph needs them only to compile, and to look rows up. There they take no memory until they are
read, and cannot change under the session, as they could in the model's own files.
"""

from collections.abc import Iterator

import numpy as np

from bevel import formats
from bevel.graph import Array, Graph, Model, scopes
from bevel.runtime.cache.contents import Contents
from bevel.runtime.cache.freezing import LARGE_BYTES
from bevel.runtime.cache.storing import Shelf

# With less, a mapping is not worth the descriptor that it holds.
_WORTH_MOVING_BYTES = 4 << 20


def read_into(shelf: Shelf, source: formats.Source, contents: Contents) -> Model:
    is_mapped = contents.size >= _WORTH_MOVING_BYTES and shelf.has_room(contents.size)
    model = formats.load_mapped(source) if is_mapped else formats.load(source)
    if model.format != "onnx":
        return model
    arrays = {id(array): array for array in arrays_of(model.graph)}
    large = [a for a in arrays.values() if a.nbytes >= LARGE_BYTES and not a.dtype.hasobject]
    if not is_mapped and sum(array.nbytes for array in large) < _WORTH_MOVING_BYTES:
        return model
    moved = shelf.take_originals(large)
    if moved is None:
        return formats.load(source) if is_mapped else model
    twins = dict(zip(map(id, large), moved, strict=True))
    twins |= {key: _own(array) for key, array in arrays.items() if key not in twins}
    _replace(model.graph, twins)
    model.meta["weights_are_in_cache"] = True
    return model


def arrays_of(graph: Graph) -> Iterator[Array]:
    for _, body in scopes(graph):
        yield from (value.data for value in body.values.values() if value.data is not None)
        for node in body:
            yield from (each for each in node.attributes.values() if isinstance(each, np.ndarray))


def _own(array: Array) -> Array:
    twin = array.copy()
    twin.flags.writeable = False
    return twin


def _replace(graph: Graph, twins: dict[int, Array]) -> None:
    for _, body in scopes(graph):
        for value in body.values.values():
            if value.data is not None:
                value.data = twins[id(value.data)]
                value.known = None if value.known is None else value.data
        for node in body:
            node.attributes |= {
                k: twins[id(a)] for k, a in node.attributes.items() if id(a) in twins
            }
