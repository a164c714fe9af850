"""A run that repeats an earlier one's shapes, as straight-line Python.

On a small model the loops of the general path add a third to the time of a run. For `y = Relu(x)`
this writes the following, in which names and shapes from the model are data and never source:

    def run(feeds):
        if len(feeds) != 1: return None
        v0 = feeds.get(c0)
        if type(v0) is not ndarray or v0.shape != c1 or ...: return None
        v1 = empty(c3, c4)
        c5((v0, v1, v2,))
        return {c6: v1}
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from bevel.graph import Array
from bevel.program.arrays import CONTIGUOUS_AND_ALIGNED, detached, well_formed
from bevel.program.variants import HostLoop, Variant
from bevel.runtime.binding import Binding, Segment, Shortcut


def no_shortcut(feeds: Mapping[str, Any]) -> None:
    return None


def has_loops(variant: Variant) -> bool:
    return any(isinstance(step.function, HostLoop) for step in variant.host_steps)


class _Script:
    """The source of a function that runs a settled binding. It holds until an arena moves."""

    def __init__(self, binding: Binding) -> None:
        self.binding, self.lines = binding, list[str]()
        self.scope = dict[str, Any](ndarray=np.ndarray, empty=np.empty)
        fixed = enumerate(binding.fixed or (), binding.variant.first_fixed)
        self.scope.update((f"v{slot}", x) for slot, x in fixed)

    def constant(self, thing: Any) -> str:
        self.scope[name := f"c{len(self.scope)}"] = thing
        return name

    def add_steps(self) -> None:
        """Once the inputs are in their slots."""
        binding, variant, constant = self.binding, self.binding.variant, self.constant
        for slot, (shape, dtype) in enumerate(binding.fresh, len(variant.signature.types)):
            self.lines.append(f"v{slot} = empty({constant(shape)}, {constant(dtype)})")
        for step, (launch, _) in zip(variant.steps, binding.steps, strict=True):
            self.lines.append(f"{constant(launch)}(({_listed(step.slots)}))")
        for host in variant.host_steps:
            call = f"{constant(host.function)}([{_listed(host.inputs)}])"
            self.lines.append(f"{_listed(host.outputs)} = map({constant(well_formed)}, {call})")

    def function(self) -> Any:
        exec(_compiled("\n    ".join(["def run(feeds):", *self.lines])), self.scope)
        return self.scope.pop("run")


def make_shortcut(
    binding: Binding, inputs: Sequence[str], arrays: Sequence[Array], outputs: Sequence[str]
) -> Shortcut:
    """For a model of one segment."""
    script, variant = _Script(binding), binding.variant
    lines, constant = script.lines, script.constant
    lines.append(f"if len(feeds) != {len(inputs)}: return None")
    for slot, (name, array) in enumerate(zip(inputs, arrays, strict=True)):
        differences = (
            f"type(v{slot}) is not ndarray",
            f"v{slot}.shape != {constant(array.shape)}",
            f"v{slot}.dtype != {constant(array.dtype)}",
            f"v{slot}.flags.num & {CONTIGUOUS_AND_ALIGNED} != {CONTIGUOUS_AND_ALIGNED}",
        )
        lines.append(f"v{slot} = feeds.get({constant(name)})")
        lines.append(f"if {' or '.join(differences)}: return None")
    for slot, contents in binding.read:
        lines.append(f"if v{slot}.tobytes() != {constant(contents)}: return None")
    script.add_steps()
    if variant.host_steps:
        given = _listed(range(len(inputs)))
        owned = f"{constant(detached)}([{_listed(variant.results)}], [{given}])"
        lines.append(f"return dict(zip({constant(outputs)}, {owned}))")
    else:
        results, unclaimed = [], set(range(len(inputs), variant.first_fixed))
        for name, slot in zip(outputs, variant.results, strict=True):
            results.append(f"{constant(name)}: v{slot}{'' if slot in unclaimed else '.copy()'}")
            unclaimed.discard(slot)
        lines.append(f"return {{{', '.join(results)}}}")
    shortcut: Shortcut = script.function()
    return shortcut


def make_segment(binding: Binding) -> Segment:
    """For a part of a loop's trip, whose arguments need no checks."""
    script, variant = _Script(binding), binding.variant
    script.lines.append(f"({_listed(range(len(variant.signature.types)))}) = feeds")
    script.add_steps()
    script.lines.append(f"return ({_listed(variant.results)})")
    segment: Segment = script.function()
    return segment


def _listed(slots: Iterable[int]) -> str:
    return "".join(f"v{slot}, " for slot in slots)


@lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    return compile(source, "<bevel shortcut>", "exec")
