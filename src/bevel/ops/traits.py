"""What passes need to know of an operator beside its type and meaning. `@rule` states it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bevel.dims import Dim
from bevel.graph import Node


@dataclass(frozen=True)
class Traits:
    elementwise: bool = False
    """It can be a step of a `Formula`, and so join chains and epilogues."""
    carries: Mapping[str, Any] = field(default_factory=dict)
    """The attributes that such a step has, with their defaults."""
    commutative: bool = False
    moves: bool = False
    """It computes nothing: it gives elements of its inputs, the first above all."""
    reshapes: bool = False
    """It moves all of its first input's elements, and keeps their order."""
    random: bool = False
    """Two runs on the same inputs may differ."""
    cost: Callable[[Node], Dim] | None = None
    """The arithmetic that it does, with a multiply-add as two. Only one that computes has it."""


TRAITS: dict[str, Traits] = {}
_PLAIN = Traits()


def declare(*ops: str, **traits: Any) -> None:
    TRAITS.update(dict.fromkeys(ops, Traits(**traits)))


def traits_of(op: str) -> Traits:
    return TRAITS.get(op, _PLAIN)


def having(trait: str) -> frozenset[str]:
    """The operators registered so far that have a trait, for a pattern or an emitter."""
    return frozenset(op for op, traits in TRAITS.items() if getattr(traits, trait))


def is_random(node: Node) -> bool:
    """Whether two runs of a node on the same inputs may differ."""
    if node.op == "Dropout":
        training = node.input(2)
        return training is not None and (training.constant is None or bool(training.constant.any()))
    inner = (each for body in node.subgraphs for each in body)
    return traits_of(node.op).random or any(map(is_random, inner))
