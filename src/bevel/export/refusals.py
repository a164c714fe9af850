"""The nodes that keep a model from being exported, as they need Python or another backend."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from bevel.backends import Compiled, Memory
from bevel.backends.cpu.registry import EMITTERS
from bevel.backends.protocol import Interpret
from bevel.dims import symbols_of
from bevel.errors import BevelError, Unsupported, printable, quoted
from bevel.graph import Graph, Node, Origin, present, walk
from bevel.passes.lower import can_lower
from bevel.program.forecast import first_trip, forecast
from bevel.program.signature import Spec
from bevel.program.variants import HostLoop, Program, Variant

# The compiler itself takes these apart.
_DISSOLVED = ("If", "Loop", "Scan", "Constant", "Shape", "Size")
_NO_KERNEL = "the cpu backend has no kernel for it"


class Obstacle(NamedTuple):
    origins: tuple[Origin, ...]
    reason: str


class Elsewhere:
    """A backend that takes whatever `cpu` leaves, so that compiling goes on to find the rest."""

    name = "elsewhere"
    memory: Memory | None = None

    def declines(self, node: Node) -> str | None:
        return None

    def compile(self, partition: Graph) -> Compiled:
        return Compiled()

    def interpret(self, partition: Graph) -> Interpret:
        return tuple


def refusal(found: Iterable[Obstacle]) -> Unsupported:
    reasons: dict[Origin, str] = {}
    for origins, reason in found:
        for origin in origins[:1]:
            reasons.setdefault(origin, reason)
    ordered = sorted(reasons, key=lambda origin: (origin.scope, origin.id))
    lines = [f"{origin}: {reasons[origin]}" for origin in ordered]
    return Unsupported("\n  ".join(["these nodes would need Python or another backend:", *lines]))


def obstacles(
    program: Program, variant: Variant, specs: Sequence[Spec | None] | None = None
) -> Iterator[Obstacle]:
    """Given the variant's `specs`, it compiles what follows the first obstacles, to find all."""
    yield from _own_obstacles(variant)
    yield from _sized_by_elements(program, variant)
    if specs is None or variant.is_whole:
        return
    program.variants = (variant,)
    with suppress(BevelError):
        stages = forecast(program, specs, {}).stages
        for stage in stages:
            yield from _own_obstacles(stage.variant)
            for step in stage.variant.host_steps:
                if isinstance(step.function, HostLoop):
                    stages += first_trip(step.function, stage.sizes)


def _own_obstacles(variant: Variant) -> Iterator[Obstacle]:
    for step in variant.host_steps:
        if isinstance(step.function, HostLoop):
            reason = "its trips or shapes are not known ahead, or its body needs another backend"
            yield Obstacle(step.origins, reason)
        else:
            yield Obstacle(step.origins, f"{_NO_KERNEL} with outputs of a size known ahead")
    for fallback in variant.fallbacks:
        reason = printable(fallback.reasons[0][1])
        yield Obstacle(fallback.origins, f"the cpu backend declines it, as {reason}")
    if variant.tail is not None:
        yield from _waiting(variant, variant.tail.graph)


def _waiting(variant: Variant, tail: Graph) -> Iterator[Obstacle]:
    """A node that only follows another obstacle is none itself, unless no kernel could run it."""
    hosted = {slot for step in variant.host_steps for slot in step.outputs}
    late = {v for v, slot in zip(tail.inputs, variant.results, strict=True) if slot in hosted}
    for node in tail:
        if node.op != "bevel.ShapeFusion":
            if late.isdisjoint(node.inputs):
                yield Obstacle(node.origins, _why_waiting(node))
            late.update(present(node.outputs))
    functions = {op for op, _ in tail.meta.get("functions", ())}
    for node in walk(tail):
        is_known = node.op in EMITTERS or node.op in _DISSOLVED or node.op in functions
        if not (is_known or node.domain == "bevel" or can_lower(node)):
            yield Obstacle(node.origins, _NO_KERNEL)


def _why_waiting(node: Node) -> str:
    if node.op == "If":
        return "data chooses between branches that differ in shape, or that need another backend"
    return "the shape of its output depends on data"


def _sized_by_elements(program: Program, variant: Variant) -> Iterator[Obstacle]:
    """Memory is set aside for shapes alone, before any element has been seen."""
    sizes = [buffer.size for arena_map in variant.arena_maps for buffer in arena_map.buffers]
    sizes += [dim for type in variant.result_types for dim in type.shape or ()]
    for step in variant.steps:
        if evaluate := getattr(getattr(step, "compiled", None), "evaluate", None):
            sizes.append(evaluate.dims[-1])
    symbols = symbols_of(sizes)
    for index, names in variant.signature.reads.items():
        if not symbols.isdisjoint(names):
            value = program.graph.inputs[index]
            reason = (
                f"sizes depend on the elements of input {quoted(value.name)}; make it a constant"
            )
            yield from (Obstacle(node.origins, reason) for node in value.readers)
