"""Convolutions and pools, in any number of spatial axes. They all write channels-last."""

import numpy as np

from bevel.backends.opencl.kernels.elementwise import laid_out, reshaped
from bevel.backends.opencl.kernels.tiles import tiled_product
from bevel.backends.opencl.registry import F32, emitter, one_output, only_float32
from bevel.backends.opencl.schedule import Schedule
from bevel.backends.opencl.source import GROUP, Argument
from bevel.backends.tensor import Tensor, channels_last
from bevel.dims import ceil_div, product
from bevel.graph import Node
from bevel.ops.window import window

# Each finds what the window at `at` reads with its element `tap`.
_FORWARD = """
int offset = at[0] * x_step[0], inside = 1, padded = 1;
FOR(axis, RANK - 2) {
    const int i = at[axis + 1] * strides[axis] + tap[axis] * dilations[axis] - before[axis];
    inside &= i >= 0 && i < image[axis];
    padded &= i < image[axis] + after[axis];
    offset += i * x_step[axis + 1];
}
"""
_BACKWARD = """
int offset = at[0] * x_step[0], inside = 1;
FOR(axis, RANK - 2) {
    const int spread = at[axis + 1] + before[axis] - tap[axis] * dilations[axis];
    const int i = spread / strides[axis];
    inside &= spread >= 0 && i * strides[axis] == spread && i < image[axis];
    offset += i * x_step[axis + 1];
}
"""
# The sum runs over the window and then the group's channels, so no patch matrix is ever stored.
_LOAD_PATCH = """
int tap[RANK - 1];
unravel(k, taps, RANK - 1, tap);
for (int j = 0; j < 8; j++) {
    LOCATE
    const int channel = batch * taps[RANK - 2] + tap[RANK - 2];
    loaded[j] = inside && k + j < depth ? x[offset + channel * x_step[RANK - 1]] : 0;
    advance(taps, RANK - 1, tap);
}
"""
# A work-item makes four neighbours in a row, which share each weight that it loads.
_STRIP = 4
_CHANNEL_BY_CHANNEL = """
if (get_global_id(0) >= count) return;
int at[RANK], tap[RANK - 2];
unravel(get_global_id(0), strips, RANK, at);
const int first = at[RANK - 2] * 4, channel = at[RANK - 1];
x += channel / multiplier * x_step[RANK - 1];
float totals[4], counts[4];
FOR(j, 4) { totals[j] = START; counts[j] = 0; }
FOR(axis, RANK - 2) tap[axis] = 0;
for (int t = 0; t < tap_count; t++) {
    FOR(j, 4) {
        at[RANK - 2] = first + j;
        LOCATE
        counts[j] += COUNTED;
        if (inside) totals[j] = COMBINE;
    }
    advance(taps, RANK - 2, tap);
}
for (int j = 0; j < min(shape[RANK - 2] - first, 4); j++) {
    at[RANK - 2] = first + j;
    const float value = FINISH;
    $store
}
""".replace("LOCATE", _FORWARD)
_WAYS = {
    "depthwise": {
        "START": "bias[channel * bias_step[0]]",
        "COMBINE": "totals[j] + x[offset] * w[t * w_step[0] + channel * w_step[1]]",
        "FINISH": "totals[j]",
    },
    "max_pool": {
        "START": "-INFINITY",
        "COMBINE": "LARGER(totals[j], x[offset])",
        "FINISH": "totals[j]",
    },
    "average_pool": {
        "START": "0",
        "COMBINE": "totals[j] + x[offset]",
        "FINISH": "totals[j] / counts[j]",
    },
}


@emitter("Conv", "ConvTranspose", checks=(only_float32,), takes_chain=True)
def convolution(
    s: Schedule, node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None
) -> Tensor:
    groups, taps = node.attributes.get("group", 1), w.shape[2:]
    if node.op == "Conv" and w.shape[1] == 1 and groups > 1:
        filters = laid_out(s, reshaped(s, w, (w.shape[0], product(taps))).permute((1, 0)))
        bias = bias or Tensor.of(np.zeros((), F32))
        return _channel_by_channel(s, node, "depthwise", x, w=filters, bias=bias)
    w = reshaped(s, w, (groups, w.shape[0] // groups, w.shape[1], product(taps)))
    w = laid_out(s, w.permute((0, 3, 2, 1) if node.op == "Conv" else (0, 3, 1, 2)))
    order = channels_last(x.rank)
    output = s.output(order)
    tiled_product(
        s,
        "convolution",
        _LOAD_PATCH.replace("LOCATE", _FORWARD if node.op == "Conv" else _BACKWARD),
        reshaped(s, w, (groups, w.shape[1] * w.shape[2], w.shape[3])),
        bias,
        output.viewed(lambda tensor: tensor.permute(order)),
        side_by_side=True,
        taps=(*taps, w.shape[2]),
        **_geometry(node, x),
    )
    return output.tensor


@emitter("MaxPool", "AveragePool", checks=(only_float32, one_output), takes_chain=True)
def pool(s: Schedule, node: Node, x: Tensor) -> Tensor:
    return _channel_by_channel(s, node, "max_pool" if node.op == "MaxPool" else "average_pool", x)


def _channel_by_channel(
    s: Schedule, node: Node, name: str, x: Tensor, **arguments: Argument
) -> Tensor:
    order, taps = channels_last(x.rank), window(node).kernel
    output = s.output(order)
    *outer, width, channels = output.tensor.permute(order).shape
    strips = (*outer, ceil_div(width, _STRIP), channels)
    counted = "padded" if node.attributes.get("count_include_pad") else "inside"
    body = _CHANNEL_BY_CHANNEL.replace("COUNTED", counted)
    for mark, text in _WAYS[name].items():
        body = body.replace(mark, text)
    s.launch(
        name,
        body,
        output.viewed(lambda tensor: tensor.permute(order)),
        ceil_div(product(strips), GROUP),
        count=product(strips),
        strips=strips,
        taps=taps,
        tap_count=product(taps),
        multiplier=channels // node.attributes["group"] if name == "depthwise" else 1,
        **_geometry(node, x),
        **arguments,
    )
    return output.tensor


def _geometry(node: Node, x: Tensor) -> dict[str, Argument]:
    frame = window(node)
    return {
        "x": x.permute(channels_last(x.rank)),
        "image": x.shape[2:],
        "strides": frame.strides,
        "dilations": frame.dilations,
        "before": frame.pads_before,
        "after": frame.pads_after,
    }
