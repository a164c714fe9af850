"""How an operator states its type rule and its meaning.

A rule is a function whose positional parameters are the operator's inputs and whose keyword
parameters are its attributes. It may also ask for `node` and `facts`. For each output it returns a
`TensorType`, or a `Known` if it can tell the elements too.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from bevel.dims import Undecided
from bevel.errors import BevelError
from bevel.graph import Array, Node, TensorType, UnknownContents, UnknownType
from bevel.lazy import lazy
from bevel.ops.traits import declare

F = TypeVar("F", bound=Callable[..., Any])


class NoRule(Exception):
    """Only running the node will give its outputs' types."""


class Unhandled(Exception):
    """A meaning leaves this case to a lowering, or to ONNX's reference implementation."""


class Disallowed(BevelError):
    """A new node is not one that ONNX defines: not at its opset, or not for its types."""


UNINFERRED = (NoRule, Undecided, UnknownContents, UnknownType)
# What a rule raises when a node is not of the form that its operator has.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Known:
    type: TensorType
    contents: Array


class NodeFunction:
    """Calls a function with a node's attributes as keywords, leaving out those it does not name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @lazy
    def _names(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.function).parameters)

    def __call__(self, node: Node, *args: Any) -> Any:
        return self.function(*args, **self.keywords(node))

    def keywords(self, node: Node) -> dict[str, Any]:
        names = self._names
        keywords = {name: a for name, a in node.attributes.items() if name in names}
        if "node" in names:
            keywords["node"] = node
        if "facts" in names:
            keywords["facts"] = node.graph.facts
        return keywords


RULES: dict[str, NodeFunction] = {}
MEANINGS: dict[str, NodeFunction] = {}


def registrar(table: dict[str, NodeFunction]) -> Callable[..., Callable[[F], F]]:
    def decorator(*ops: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            table.update(dict.fromkeys(ops, NodeFunction(function)))
            return function

        return register

    return decorator


def rule(*ops: str, **traits: Any) -> Callable[[F], F]:
    """Registers a type rule. The keywords are the operators' `Traits`."""
    declare(*ops, **traits)
    return registrar(RULES)(*ops)


meaning = registrar(MEANINGS)
"""Registers what an operator computes, as a function of arrays in NumPy."""
