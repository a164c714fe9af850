"""SequenceMap, written as a Loop."""

import numpy as np

from bevel.compiler.specialize.bodies import compute
from bevel.compiler.specialize.sequences import is_made_here
from bevel.errors import BevelError
from bevel.graph import Node, TensorType, present
from bevel.ops.validate import validate_bodies
from bevel.passes.rewrite import Patch


def sequence_map_to_loop(node: Node) -> list[Node]:
    """Replaces a SequenceMap whose inputs are typed, and gives the new nodes in order."""
    validate_bodies(node)
    body, operands = node.attributes["body"], present(node.operands)
    if not operands or len(body.inputs) != len(operands) or len(body.outputs) != len(node.outputs):
        raise BevelError(f"{node}: its inputs and outputs do not match those of its body")
    items, results = body.inputs, body.outputs
    body.inputs, body.input_ids = [], []
    trip, going = (body.new_value(None, TensorType(np.dtype(t), ())) for t in (np.int64, bool))
    gathered = [body.new_value(None, TensorType(container="sequence")) for _ in results]
    for value in (trip, going, *gathered):
        body.mark_input(value)
    for item, operand in zip(items, operands, strict=True):
        body.captures.append(whole := body.new_value())
        if operand.type.container or is_made_here(operand):
            compute(item, "SequenceAt", whole, trip)
        else:
            compute(item, "Identity", whole)
    longer = [body.new_value() for _ in results]
    for value, sequence, result in zip(longer, gathered, results, strict=True):
        compute(value, "SequenceInsert", sequence, result)
    body.set_outputs([going, *longer])

    patch = Patch(node)
    length = patch.add("SequenceLength", operands[0])
    empties = [patch.add("SequenceEmpty") for _ in results]
    captures = [*node.captures, *operands]
    loop = patch.add_node(
        "Loop", length, None, *empties, outputs=len(results), captures=captures, body=body
    )
    patch.replace_outputs(loop.outputs)
    return patch.commit(sweep=False)
