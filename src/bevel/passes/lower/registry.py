"""How a lowering is stated.

A lowering takes a patch, then the operator's inputs, and its attributes as keywords; like a rule,
it may also ask for `node` and `facts`. It returns what replaces the outputs, or None to decline.
"""

from bevel.ops.registry import NodeFunction, registrar

LOWERINGS: dict[str, NodeFunction] = {}

lowering = registrar(LOWERINGS)
