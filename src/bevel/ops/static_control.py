"""Control flow in which every shape is fixed, so that a backend can run it whole.

The runtime makes these nodes. Their bodies are typed and lowered, and capture no known value.
"""

import numpy as np

from bevel.dims import Dim
from bevel.graph import Graph, TensorType, Value
from bevel.ops.registry import rule


@rule("bevel.Loop")
def loop(
    first: Value, limit: Value, going: Value, *states: Value, body: Graph, rows: Dim
) -> list[TensorType]:
    """Counts trips from `first`, while `going` holds and the count is below `limit`.

    The body maps the count and the states to `going`, the states, and a row of each stack. With
    stacks, the loop also ends once it has filled their `rows`. It gives the count that it reached,
    `going`, the states and the stacks.
    """
    stacks = [row.type.with_shape((rows, *row.shape)) for row in body.outputs[1 + len(states) :]]
    counters = [TensorType(np.dtype(dtype), ()) for dtype in (np.int64, bool)]
    return [*counters, *(state.type for state in states), *stacks]


@rule("bevel.If")
def branch(condition: Value, *, then_branch: Graph) -> list[TensorType]:
    """Both branches give the same types."""
    return [value.type for value in then_branch.outputs]
