"""A small model with a little of everything: open dims, shape arithmetic, a Split and an If."""

from typing import Any

import numpy as np

from bevel.graph import Model, Origin
from bevel.runtime.session import Session
from bevel.tools.agreement import relative_error
from bevel.tools.feeds import make_feeds
from bevel.tools.peers import Engine
from bevel.tools.timing import time_in_turn

_TEXT = """
<ir_version: 10, opset_import: ["" : 18], producer_name: "bevel">
demo (float[batch, length, 64] x) => (float[batch, length, 64] y)
<int64[1] last = {-1}, int64[1] head_count = {4}, float two = {2}, float epsilon = {1e-5},
 float scale = {0.25}, float limit = {4}>
{
    ["norm/mean"] mean = ReduceMean(x, last)
    ["norm/centre"] centred = Sub(x, mean)
    ["norm/square"] squares = Pow(centred, two)
    ["norm/variance"] variance = ReduceMean(squares, last)
    ["norm/epsilon"] padded = Add(variance, epsilon)
    ["norm/root"] deviation = Sqrt(padded)
    ["norm/divide"] unit = Div(centred, deviation)
    ["norm/gain"] normed = Mul(unit, gain)

    ["qkv/matmul"] product = MatMul(normed, qkv_weight)
    ["qkv/bias"] qkv = Add(product, qkv_bias)
    ["qkv/split"] q, k, v = Split<axis = -1, num_outputs = 3>(qkv)

    ["shape/all"] x_shape = Shape(x)
    ["shape/leading"] leading = Shape<end = 2>(x)
    ["shape/width"] width = Gather(x_shape, last)
    ["shape/divide"] head_width = Div(width, head_count)
    ["shape/concat"] heads_shape = Concat<axis = 0>(leading, head_count, head_width)

    ["attention/q_heads"] q_heads = Reshape(q, heads_shape)
    ["attention/k_heads"] k_heads = Reshape(k, heads_shape)
    ["attention/v_heads"] v_heads = Reshape(v, heads_shape)
    ["attention/queries"] queries = Transpose<perm = [0, 2, 1, 3]>(q_heads)
    ["attention/keys"] keys = Transpose<perm = [0, 2, 3, 1]>(k_heads)
    ["attention/values"] values = Transpose<perm = [0, 2, 1, 3]>(v_heads)
    ["attention/scores"] scores = MatMul(queries, keys)
    ["attention/scale"] scaled = Mul(scores, scale)
    ["attention/softmax"] weights = Softmax<axis = -1>(scaled)
    ["attention/mix"] mixed = MatMul(weights, values)
    ["attention/transpose"] by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    ["attention/merge"] context = Reshape(by_token, x_shape)

    ["out/matmul"] projected = MatMul(context, out_weight)
    ["out/bias"] biased = Add(projected, out_bias)
    ["out/relu"] active = Relu(biased)
    ["out/residual"] hidden = Add(active, x)

    ["limiter/peak"] peak = ReduceMax<keepdims = 0>(hidden)
    ["limiter/test"] too_loud = Greater(peak, limit)
    ["limiter/if"] y = If(too_loud) <
        then_branch = quieten () => (float[batch, length, 64] quieter) {
            ["limiter/factor"] factor = Div(limit, peak)
            ["limiter/apply"] quieter = Mul(hidden, factor)
        },
        else_branch = keep () => (float[batch, length, 64] same) {
            ["limiter/keep"] same = Identity(hidden)
        }
    >
}
"""
_SHAPES = [(1, 3, 64), (2, 50, 64), (4, 128, 64)]
_WEIGHTS = {
    "gain": (64,),
    "qkv_weight": (64, 192),
    "qkv_bias": (192,),
    "out_weight": (64, 64),
    "out_bias": (64,),
}


def demo_model() -> Model:
    """One attention block, then a limiter. It maps x[batch, length, 64] to y of that shape."""
    import onnx.parser

    from bevel.formats.onnx import read_model

    proto, random = onnx.parser.parse_model(_TEXT), np.random.default_rng(0)
    for name, shape in _WEIGHTS.items():
        weight = random.normal(1 if name == "gain" else 0, 0.125, shape).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return read_model(proto)


def demonstrate(model: Model, threads: int | None) -> dict[str, Any]:
    """What the demo model is fused into, and its time and error at a few shapes, as plain data."""
    native = Session(model, threads=threads, backends=["cpu"])
    reference = Session(model, backends=["reference"])
    engines = [Engine("native", native.run), Engine("reference", reference.run)]
    runs = []
    for shape in _SHAPES:
        feeds = make_feeds(model, {"x": shape})
        error = relative_error(native.run(feeds), reference.run(feeds))
        times = time_in_turn(engines, [feeds], seconds=0.1, rounds=1)
        medians = {f"{name}_ms": latency.median_ms for name, latency in times.items()}
        runs.append({"shape": shape, **medians, "error": error})
    kernels: dict[tuple[Origin, ...], dict[str, None]] = {}
    for timing in native.profile(feeds, runs=1).timings:
        kernels.setdefault(timing.origins, {})[timing.name] = None
    computed = {origin for origins in kernels for origin in origins}
    graph = model.graph
    return {
        "input": str(graph.inputs[0].type),
        "output": str(graph.outputs[0].type),
        "node_count": len(graph),
        "fused": [
            {"nodes": [origin.op for origin in origins], "kernels": list(names)}
            for origins, names in kernels.items()
        ],
        "free": list(dict.fromkeys(n.op for n in graph if computed.isdisjoint(n.origins))),
        "runs": runs,
    }
