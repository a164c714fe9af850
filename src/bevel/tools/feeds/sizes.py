"""Choosing sizes for the dims that a model leaves open."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bevel.dims import Dim, Evaluator, Expr, Facts, equal, substitute, symbol, symbols_of
from bevel.graph import Graph, Value
from bevel.graph.copying import copy_graph
from bevel.passes.infer import infer

SEQUENCE_LENGTH, IMAGE_SIDE, AUDIO_SAMPLES, LARGEST_SIZE = 16, 224, 512, 8192


def choose_shapes(
    graph: Graph, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]
) -> dict[str, tuple[int, ...]]:
    """A shape for each input: as given, else the usual sizes that the operators accept."""
    sizes = dict(dims) | _bound_by(graph.inputs, shapes)
    usual = _usual_sizes(graph.inputs, sizes)
    if usual:
        usual |= _mask_lengths(graph.inputs, sizes, usual)
        sizes |= _solve(_infer_facts(graph, sizes), sizes, usual)
    return {value.name: _shape_of(value, shapes, sizes) for value in graph.inputs}


def _shape_of(
    value: Value, shapes: Mapping[str, Sequence[int]], sizes: Mapping[str, int]
) -> tuple[int, ...]:
    if value.name in shapes:
        return tuple(shapes[value.name])
    if value.type.shape is None:
        return (1,)
    return tuple(substitute(dim, sizes) for dim in value.type.shape)


def _bound_by(inputs: Iterable[Value], shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    return {
        dim.args[0]: size
        for value in inputs
        for dim, size in zip(value.type.shape or (), shapes.get(value.name, ()), strict=False)
        if isinstance(dim, Expr) and dim.op == "symbol"
    }


def _usual_sizes(inputs: Iterable[Value], bound: Mapping[str, int]) -> dict[str, int]:
    """Each open symbol's size, by the place where it first stands. All batch dims agree."""
    places: dict[str, tuple[Value, int]] = {}
    for value in inputs:
        for axis, dim in enumerate(value.type.shape or ()):
            for name in sorted(symbols_of([dim])):
                places.setdefault(name, (value, axis))
    batches = [name for name, place in places.items() if _is_batch(name, *place)]
    batch = next((bound[name] for name in batches if name in bound), 1)
    return {
        name: batch if name in batches else _usual_size(name, *place)
        for name, place in places.items()
        if name not in bound
    }


def _mask_lengths(
    inputs: Sequence[Value], bound: Mapping[str, int], usual: Mapping[str, int]
) -> dict[str, int]:
    """A decoder's mask covers the cache and the new tokens, and no shape rule need say so."""
    masks = [value for value in inputs if "mask" in value.name.lower()]
    others = [value for value in inputs if value not in masks and value.type.is_complete]
    tokens = [v.shape[1] for v in others if v.rank in (2, 3)]
    caches = [v.shape[-2] for v in others if v.rank >= 4 and isinstance(v.shape[-1], int)]
    if not tokens or not caches or isinstance(caches[0], int):
        return {}
    own = symbols_of(dim for mask in masks for dim in (mask.type.shape or ())[-1:])
    own -= symbols_of(dim for value in others for dim in value.shape)
    return dict.fromkeys(own & usual.keys(), substitute(tokens[0] + caches[0], {**bound, **usual}))


def _is_batch(name: str, value: Value, axis: int) -> bool:
    shape = value.type.shape or ()
    if "batch" in name.lower():
        return True
    if len(shape) == 3 and axis == 1:  # A recurrent state is [layers, batch, width].
        return isinstance(shape[0], int) and shape[0] > 1
    return axis == 0 and len(shape) > 1


def _usual_size(name: str, value: Value, axis: int) -> int:
    shape = value.type.shape or ()
    if "channel" in name.lower() and len(shape) == 4:
        return 3
    if len(shape) == 4 and (isinstance(shape[1], Expr) or shape[1] in (1, 3)) and axis > 0:
        sides = sum(isinstance(dim, Expr) for dim in shape[1:])
        return IMAGE_SIDE if sides > 1 else SEQUENCE_LENGTH
    is_float = value.type.dtype is not None and value.type.dtype.kind == "f"
    if is_float and axis == len(shape) - 1 and shape[1:-1] in ((), (1,)) and axis > 0:
        return AUDIO_SAMPLES
    return SEQUENCE_LENGTH


def _infer_facts(graph: Graph, sizes: Mapping[str, int]) -> Facts:
    facts = Facts(sizes)
    # A misfit is reported by the run, which knows the actual feeds.
    infer(copy_graph(graph), facts, strict=False)
    return facts


def _solve(facts: Facts, bound: Mapping[str, int], usual: Mapping[str, int]) -> dict[str, int]:
    """Gives each symbol in turn the first size that passes the guards which it completes."""
    resolved = {name: facts.resolve(symbol(name)) for name in (*bound, *usual)}
    guards = [substitute(guard, resolved) for guard in facts.guards]
    guards += [equal(resolved[name], size) for name, size in bound.items()]
    sizes = dict(bound)
    for name in usual:
        if resolved[name] == symbol(name):
            known = {*sizes, name}
            complete = [g for g in guards if name in symbols_of([g]) <= known]
            sizes[name] = _first_passing(complete, sizes, name, usual[name])
    derived = {name: substitute(resolved[name], sizes) for name in usual}
    return {name: x if isinstance(x, int) else usual[name] for name, x in derived.items()}


def _first_passing(guards: list[Dim], sizes: Mapping[str, int], name: str, usual: int) -> int:
    evaluate = Evaluator(guards)
    return next((n for n in _candidates(usual) if all(evaluate({**sizes, name: n}))), usual)


def _candidates(usual: int) -> Iterator[int]:
    yield usual
    yield from range(usual + 8 - usual % 8, LARGEST_SIZE + 1, 8)
    yield from range(usual - 1, 0, -1)
    yield from range(usual + 1, LARGEST_SIZE + 1)
