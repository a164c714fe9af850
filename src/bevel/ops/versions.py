"""The opsets over which an operator means one thing."""

from bevel.graph import Node
from bevel.graph.graph import DEFAULT_OPSET

# At these opsets the same inputs and attributes came to mean something else. Every other revision
# allowed more, or changed the form, which validation notices.
_NEW_MEANINGS = {
    "BatchNormalization": (14,),
    "DFT": (20,),
    "Dropout": (10,),
    "GridSample": (20,),
    "GroupNormalization": (21,),
    "Hardmax": (13,),
    "LogSoftmax": (13,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Scan": (9,),
    "Softmax": (13,),
    "Upsample": (10,),
}


def newest_alike(node: Node) -> int:
    """The newest opset, up to the one that passes write, at which a node means what it does now."""
    if node.domain:
        return node.version
    ends = (opset - 1 for opset in _NEW_MEANINGS.get(node.op, ()) if opset > node.version)
    return next(ends, max(DEFAULT_OPSET, node.version))
