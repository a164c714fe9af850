"""A check that the rewrites of float and integer convolutions share."""

from bevel.dims import Expr
from bevel.graph import Node
from bevel.ops import movement, window
from bevel.passes.rewrite.patterns import scalar


def pads_with(conv: Node, pad: Node, filler: float) -> tuple[int, ...] | None:
    """The `pads` that let a convolution, which pads with `filler`, do the Pad's work too."""
    used = scalar(pad.input(2)) if pad.input(2) else pad.attributes.get("value", 0)
    if pad.attributes.get("mode", "constant") != "constant" or used != filler:
        return None
    (before, after), own = movement.pad_amounts(pad), window.window(conv)
    if any(amount != 0 for amount in (*before[:2], *after[:2])):
        return None
    pads = []
    for a, b in zip((*before[2:], *after[2:]), (*own.pads_before, *own.pads_after), strict=True):
        if isinstance(a, Expr) or isinstance(b, Expr) or a < 0:
            return None
        pads.append(a + b)
    return tuple(pads)
