"""Attention that reads the buffers themselves, with the length as a number and not a size."""

from collections.abc import Callable
from functools import cache

from bevel.compiler.decoding.masks import is_never_set, window_of
from bevel.compiler.decoding.step import P, S
from bevel.graph import Graph, Node, Value, present
from bevel.passes.rewrite import RESHAPES, Patch, source


def attend_in_place(graph: Graph) -> None:
    known_window, known_unset = cache(window_of), cache(is_never_set)
    for node in graph:
        if node.op not in ("bevel.Attention", "bevel.CausalAttention"):
            continue
        q, *caches = present(node.inputs[:3])
        buffers = present(map(_buffer_behind, caches))
        if len(buffers) < 2:
            continue
        if node.op == "bevel.CausalAttention":
            graph.set_inputs(node, [q, *buffers, *node.inputs[3:]])
        elif len(node.outputs) == 1 and q.shape[0] == buffers[0].shape[0] == 1:
            masks = tuple(present(node.inputs[3:]))
            y, window = node.output, known_window(masks) if masks else 0
            _as_causal(node, buffers, masks, window)
            if window is not None:
                _drop_guard(y, known_unset)


def _buffer_behind(cache: Value) -> Value | None:
    """A layer that reads another's cache appends nothing to it."""
    node = cache.producer
    if node is not None and node.op == "bevel.Append" and present(node.inputs)[1].shape[2] == 0:
        return _buffer_behind(present(node.inputs)[0])
    written = source(cache, ["bevel.Filled"])
    is_whole = cache.shape[2] == cache.graph.facts.resolve(P + S)
    return written if written and written.producer and is_whole else None


def _as_causal(
    node: Node, buffers: list[Value], masks: tuple[Value, ...], window: int | None
) -> None:
    """No query sees a later key, though a mask that was traced on a single token shows them."""
    q, length = present(node.inputs)[0], node.graph.facts.resolve(S)
    if q.shape[2] != length or (window is None and len(masks) > 1):
        return
    patch = Patch(node)
    bias = None
    if window is None:
        bias = patch.add("Expand", masks[0], (*masks[0].shape[:3], P + S))
    ends = patch.dims([P]), patch.dims([P + S])
    settings = {"scale": node.attributes["scale"], "window": window or 0}
    patch.replace_outputs(patch.add("bevel.CausalAttention", q, *buffers, *ends, bias, **settings))
    patch.commit()


def _drop_guard(y: Value, is_unset: Callable[[Value], bool]) -> None:
    """Exporters give zeros to a query that sees no key. Here each sees at least its own."""
    for view in [y, *(node.output for node in y.readers if node.op in RESHAPES)]:
        for guard in [node for node in view.readers if node.op == "Where"]:
            flags, _, otherwise = present(guard.inputs)
            if otherwise is not view or guard.output.type != view.type:
                continue
            if source(flags, ["IsNaN"]) is view or is_unset(flags):
                y.graph.replace_uses(guard.output, view)
