"""A model's graph, rewritten to take new tokens and buffers, and to give the last logits."""

from collections.abc import Sequence

import numpy as np

from bevel.compiler.decoding.pairs import Pair, find_pairs
from bevel.compiler.specialize.carving import forget_inference
from bevel.dims import INT64_MAX, Dim, substitute, symbol, symbols_of
from bevel.errors import BevelError, quoted
from bevel.graph import Graph, TensorType, Value, copy_graph
from bevel.ops.decoders import GROUPED, GroupedInputs
from bevel.ops.protos import dtype_from_code
from bevel.passes.infer import infer
from bevel.passes.inline import inline_branch
from bevel.passes.lower.half import NARROWS, is_half
from bevel.passes.rewrite import Patch
from bevel.program.decoder import CAPACITY, MOST_NUMBERS, NEW, PAST, Buffer

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
S, P, C = symbol(NEW), symbol(PAST), symbol(CAPACITY)

# What an input other than the tokens is for, by a part of its name. The first that fits holds.
_ROLES = {"mask": "mask", "pos": "positions", "token_type": "zeros", "logits_to_keep": "ones"}


def step_graph(model: Graph) -> tuple[Graph, list[Buffer]]:
    graph = copy_graph(model)
    _take_cached_branch(graph)
    pairs = find_pairs(graph)
    if not pairs:
        raise BevelError(
            "the model has no cache: none of its outputs continues an input with new keys and "
            "values; export it with past_key_values"
        )
    logits = _logits(graph, pairs)
    buffers = _buffers(graph, pairs)
    own_inputs, graph.inputs, graph.input_ids = graph.inputs, [], []
    forget_inference(graph)
    patch = Patch(next(iter(graph)))
    tokens = _new_input(graph, "tokens", TensorType(_INT64, (S,)))
    _new_input(graph, "history", TensorType(_INT64, (P, 0)))
    _new_input(graph, "numbers", TensorType(_INT64, (MOST_NUMBERS,)))
    _give_lengths(patch)
    stored = [_keep_in_buffer(patch, *both) for both in zip(pairs, buffers, strict=True)]
    rows = patch.add("Flatten", patch.add("Cast", logits, to=_FLOAT32), axis=-1)
    last = patch.add("Squeeze", patch.add("Slice", rows, [-1], [INT64_MAX], [0]), [0])
    graph.set_outputs([last, *stored])
    graph.drop_dead()
    _supply(patch, [value for value in own_inputs if value.uses], tokens)
    graph.drop_dead()
    forget_inference(graph)
    return graph, buffers


def _take_cached_branch(graph: Graph) -> None:
    """A merged model has a flag that chooses between its two forms. An empty past suits either."""
    for node in graph:
        if node.op == "If" and node.input(0) in graph.inputs:
            inline_branch(node, True)


def _logits(graph: Graph, pairs: Sequence[Pair]) -> Value:
    presents = {pair.present for pair in pairs}
    others = [value for value in graph.outputs if value not in presents]
    named = [value for value in others if "logits" in value.name]
    if not others or (not named and any("hidden_state" in value.name for value in others[:1])):
        raise BevelError("the model gives no logits; export it with its language-model head")
    return (named or others)[0]


def _buffers(graph: Graph, pairs: Sequence[Pair]) -> list[Buffer]:
    """A file may leave even a head's width open. What inference leaves open too is the batch."""
    typed = copy_graph(graph)
    infer(typed, strict=False)
    buffers = []
    for past, _, axis in pairs:
        dims = [typed.facts.resolve(dim) for dim in past.shape]
        sizes = [int(substitute(dim, dict.fromkeys(symbols_of(dims), 1))) for dim in dims]
        shape = tuple(None if index == axis else size for index, size in enumerate(sizes))
        buffers.append(Buffer(_FLOAT32 if is_half(past.dtype) else past.dtype, shape))
    return buffers


def _new_input(graph: Graph, name: str, type: TensorType) -> Value:
    value = graph.new_value(None if name in graph.values else name, type)
    graph.mark_input(value)
    return value


def _replace_input(old: Value, new: Value) -> None:
    for node, port in list(old.uses):
        old.graph.set_input(node, port, new)


def _give_lengths(patch: Patch) -> None:
    """Models work these out from a mask. A buffer keeps every row, for the sake of rewinding."""
    last, total = (patch.cast(patch.dims(n), np.int32) for n in ([P + S - 1], P + S))
    for node in patch.graph:
        if node.op == GROUPED and node.input(3):
            inputs = GroupedInputs.of(node)._replace(lasts=last, total=total, counts=None)
            patch.graph.set_inputs(node, inputs[: len(node.inputs)])
            node.attributes.pop("sliding_window_cache", None)


def _keep_in_buffer(patch: Patch, pair: Pair, buffer: Buffer) -> Value:
    """Gives an empty tensor, which as an output keeps the store from being dead."""
    graph, (past, present, axis), name = patch.graph, pair, pair.past.name
    graph.remove_value(past)
    shape = tuple(C if size is None else size for size in buffer.shape)
    memory = _new_input(graph, name, TensorType(buffer.dtype, shape))
    filled = wide = patch.add("bevel.Filled", memory, patch.dims(P), axis=axis)
    if past.dtype != buffer.dtype:
        filled, present = patch.cast(filled, past.dtype), patch.cast(present, buffer.dtype)
    _replace_input(past, filled)
    # A model that computes in float16 reads the buffer as it is, and not a rounded copy.
    for cast in wide.readers:
        if cast.op == "Cast" and is_half(dtype_from_code(cast.attributes["to"])):
            cast.meta[NARROWS] = buffer.dtype == _FLOAT32
    rows = patch.add("Slice", present, [P], [P + S], [axis])
    store = patch.add("bevel.Store", memory, rows, patch.dims(P), patch.dims(S), axis=axis)
    return patch.add("bevel.Filled", store, patch.dims(0), axis=axis)


def _supply(patch: Patch, inputs: Sequence[Value], tokens: Value) -> None:
    """Puts in place of each of the model's own inputs what one sequence has there."""
    ids = None
    for value in sorted(inputs, key=lambda value: "input_ids" not in value.name):
        if value.data is not None:
            value.known, value.type = value.data, value.type.with_shape(value.data.shape)
            continue
        role, shape = _role(value, ids), value.type.shape
        lead: list[Dim] = [dim if isinstance(dim, int) else 1 for dim in (shape or (1, 1))[:-1]]
        if role == "tokens":
            ids, new = value, patch.add("Reshape", tokens, [*lead, S], allowzero=1)
        elif role == "positions":
            new = patch.add("Range", *map(patch.dims, (P, P + S, 1)))
            new = patch.add("Expand", new, [*lead, S])
        else:
            sizes = {"mask": [*lead, P + S], "zeros": [*lead, S], "ones": [1] * len(shape or ())}
            new = patch.add("Expand", np.array(role != "zeros", value.dtype), sizes[role])
        _replace_input(value, patch.cast(new, value.dtype))
    if ids is None:
        raise BevelError("the model has no input of token ids")


def _role(value: Value, ids: Value | None) -> str:
    type, name = value.type, value.name.lower()
    role = next((role for part, role in _ROLES.items() if part in name), None)
    kind, rank = type.dtype.kind if type.dtype else "", len(type.shape or (1, 1))
    if role == "mask" and rank == 2:
        return role
    if kind == "b" and type.shape in ((), (1,)):
        return "ones"
    if kind == "i" and role != "mask" and (role or ids is None):
        return role or "tokens"
    raise BevelError(
        f"a generator cannot supply the model's input {quoted(value.name)} ({type}); it gives "
        "token ids, an attention mask of rank 2, positions and the cache"
    )
