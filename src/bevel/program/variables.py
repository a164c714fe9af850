"""What a streaming model keeps from one run to the next."""

from typing import NamedTuple

from bevel.graph import Array, Graph


class Variable(NamedTuple):
    """`final` names the value that a run leaves in it. With `is_fixed` its shape never changes."""

    first: Array
    final: str
    is_fixed: bool


def updated_variables(graph: Graph) -> dict[str, Variable]:
    """By the names of the inputs that stand for them. One that is only read is just a weight."""
    finals: dict[str, str] = graph.meta.get("variables", {})
    return {
        value.name: Variable(value.data, finals[value.name], value.type.shape == value.data.shape)
        for value in graph.inputs
        if value.data is not None and finals.get(value.name, value.name) != value.name
    }
