"""Following a program and its tails without running them, on arguments known only in part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from bevel.dims import Sizes
from bevel.graph import Array
from bevel.program.signature import Shapes, Spec, open_spec
from bevel.program.variants import HostLoop, Program, Variant

_MOST_STAGES = 48


class Stage(NamedTuple):
    """A variant that may run, `depth` tails after the first, with the symbols that are known."""

    variant: Variant
    sizes: dict[str, Any]
    specs: Sequence[Spec | None]
    depth: int


class Forecast(NamedTuple):
    """`outputs` holds what every way through the program agrees on; it is empty if nothing."""

    stages: list[Stage]
    outputs: list[Spec | None]


def forecast(program: Program, specs: Sequence[Spec | None], sizes: Sizes) -> Forecast:
    """Compiles whatever variants it meets that are still missing."""
    stages: list[Stage] = []
    endings: list[list[Spec | None]] = []
    pending = [(program, specs, sizes, 0)]
    seen = {program}
    is_complete = True
    while pending and len(stages) < _MOST_STAGES:
        program, specs, sizes, depth = pending.pop(0)
        matches, covered = program.candidates(specs, sizes)
        is_complete &= covered
        for variant, bound in matches:
            stages.append(Stage(variant, bound, specs, depth))
            results = _result_specs(stages[-1])
            if variant.tail is None:
                endings.append(results)
            elif variant.tail in seen or not all(
                type.is_complete or type.container for type in variant.result_types
            ):
                is_complete = False
            else:
                seen.add(variant.tail)
                pending.append((variant.tail, results, bound, depth + 1))
    if pending or not is_complete:
        return Forecast(stages, [])
    return Forecast(stages, [_agreed(column) for column in zip(*endings, strict=True)])


def first_trip(loop: HostLoop, sizes: Sizes) -> list[Stage]:
    """What a loop's body may run on its first trip, compiled now if it can be."""
    if loop.itemized:
        return []
    types = [value.type for value in loop.body.graph.inputs]
    shapes = Shapes(type.shape or () for type in types)(sizes)
    specs = [
        spec and spec._replace(shape=shape)
        for spec, shape in zip(map(open_spec, types), shapes, strict=True)
    ]
    return forecast(loop.body, specs, sizes).stages


def _result_specs(stage: Stage) -> list[Spec | None]:
    """What is known of a stage's results."""
    variant = stage.variant
    shapes = variant.result_shapes(stage.sizes)
    return [
        Spec(type.dtype, shape, _passed_on(stage, slot))
        if type.is_complete and type.dtype is not None
        else None
        for type, shape, slot in zip(variant.result_types, shapes, variant.results, strict=True)
    ]


def _passed_on(stage: Stage, slot: int) -> Array | None:
    spec = stage.specs[slot] if slot < len(stage.specs) else None
    return None if spec is None else spec.contents


def _agreed(specs: Sequence[Spec | None]) -> Spec | None:
    tensors = [spec for spec in specs if spec is not None]
    if len(tensors) < len(specs) or len({(s.dtype, len(s.shape)) for s in tensors}) > 1:
        return None
    columns = zip(*(spec.shape for spec in tensors), strict=True)
    return Spec(tensors[0].dtype, tuple(c[0] if len(set(c)) == 1 else None for c in columns))
