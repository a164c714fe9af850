"""DeformConv as the gathering of its windows, and a Conv over them that takes the usual fusions."""

from bevel.dims import product
from bevel.graph import Node, Value
from bevel.ops.window import window
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


@lowering("DeformConv")
def deform_conv(
    patch: Patch,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    node: Node,
    group: int = 1,
) -> Value:
    kernel = window(node, w).kernel
    attributes = {name: a for name, a in node.attributes.items() if name != "group"}
    windows = patch.add(
        "bevel.DeformedWindows", x, offsets, mask, **attributes | {"kernel_shape": kernel}
    )
    line = (*[1] * (len(kernel) - 1), product(kernel))
    filters = patch.reshape(w, (*w.shape[:2], *line))
    return patch.add("Conv", windows, filters, bias, group=group, strides=line)
