"""Random parts pass ONNX's checker, and give in ONNX Runtime what the whole model gives there."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bevel
from benchmarks import feeds as real_feeds
from bevel.formats.onnx import write_model
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime

# Each makes {y}, of the shape [N, 4], from {a} and {b}, of that shape too.
BLOCKS = [
    "{y} = Tanh({a})",
    "{y} = Add({a}, {b})",
    "{y} = MatMul({a}, w)",
    "{y}k = Constant<value = float {{0.5}}>() {y}w = Mul(w, {y}k) {y} = Gemm({a}, {y}w)",
    "{y}l, {y}r = Split<axis = 1, num_outputs = 2>({a}) {y} = Concat<axis = 1>({y}r, {y}l)",
    "{y}l, {y}r = Split<axis = 1, num_outputs = 2>({a}) {y} = Concat<axis = 1>({y}r, {y}r)",
    "{y}s = Shape({b}) {y}f = Flatten<axis = 0>({a}) {y} = Reshape({y}f, {y}s)",
    "{y}c = Less({a}, {b}) {y}i = NonZero({y}c) {y} = Where({y}c, {a}, {b})",
    "{y}q = SequenceConstruct({a}, {b}) {y} = SequenceAt({y}q, one)",
    "{y} = Clip({a}, , top)",
    """{y} = If(c) <then_branch = t () => (float[N, 4] {y}p) {{ {y}p = MatMul({a}, w) }},
                    else_branch = e () => (float[N, 4] {y}q) {{ {y}q = Sub({b}, {a}) }}>""",
    """{y} = Loop(one, , {a}) <body = b (int64 i, bool go, float[N, 4] v)
        => (bool {y}g, float[N, 4] {y}n) {{ {y}g = Identity(go) {y}n = Mul(v, {b}) }}>""",
]


@st.composite
def models(draw):
    names, lines = ["x", "z"], []
    for index in range(draw(st.integers(2, 8))):
        a, b = draw(st.sampled_from(names)), draw(st.sampled_from(names))
        names.append(f"v{index}")
        lines.append(draw(st.sampled_from(BLOCKS)).format(y=names[-1], a=a, b=b))
    results = draw(st.lists(st.sampled_from(names[2:]), min_size=1, unique=True))
    outputs = ", ".join(f"float[N, 4] {name}" for name in results)
    text = f"g (float[N, 4] x, float[N, 4] z, bool c) => ({outputs}) {{ {' '.join(lines)} }}"
    return onnx_model(text, w=random_floats(4, 4), one=np.int64(1), top=np.float32(0.3))


def values_of(whole, feeds, names):
    probed = onnx.ModelProto()
    probed.CopyFrom(whole)
    wanted = set(names) - {value.name for value in whole.graph.output} - set(feeds)
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    return feeds | run_onnxruntime(probed, feeds)


def assert_parts_reproduce(parts, whole, feeds):
    names = [value.name for part in parts for value in (*part.graph.inputs, *part.graph.outputs)]
    values = values_of(whole, feeds, names)
    for part in parts:
        proto = write_model(part)
        onnx.checker.check_model(proto, full_check=True)
        results = run_onnxruntime(proto, {v.name: values[v.name] for v in part.graph.inputs})
        assert_close(results, {name: values[name] for name in results}, 1e-6)


@settings(max_examples=60)
@given(models(), st.data())
def test_random_nodes_of_random_graphs(whole, data):
    nodes = whole.graph.node
    ids = data.draw(st.sets(st.integers(0, len(nodes) - 1), min_size=1))
    part = bevel.select(whole.SerializeToString(), ids=ids)
    inside = {name for id in ids for name in nodes[id].output}
    wanted = {name for id, node in enumerate(nodes) if id not in ids for name in node.input}
    wanted |= {value.name for value in whole.graph.output}
    assert inside & wanted <= {value.name for value in part.graph.outputs} <= inside
    feeds = {"x": random_floats(3, 4), "z": random_floats(3, 4, seed=1)}
    assert_parts_reproduce([part], whole, feeds | {"c": np.array(data.draw(st.booleans()))})


def ranges(count, how_many, longest):
    random = np.random.default_rng(0)
    starts = random.integers(0, count, how_many)
    return [range(start, min(start + random.integers(1, longest), count)) for start in starts]


def test_ranges_of_minilm(real_model):
    model = bevel.load(real_model("minilm"))
    parts = [bevel.select(model, ids=ids) for ids in ranges(len(model.graph), 8, 60)]
    assert_parts_reproduce(parts, onnx.load(real_model("minilm")), real_feeds.minilm(2, 7, True))


def with_branch_inlined(proto, branch):
    """The model with its top-level If replaced by one branch, so that its values can be seen."""
    nodes = []
    for node in proto.graph.node:
        if node.op_type != "If":
            nodes.append(node)
            continue
        body = onnx.helper.get_node_attr_value(node, branch)
        proto.graph.initializer.extend(body.initializer)
        pairs = zip(body.output, node.output, strict=True)
        nodes += [*body.node, *(onnx.helper.make_node("Identity", [a.name], [b]) for a, b in pairs)]
    graph = proto.graph
    flat = onnx.helper.make_graph(nodes, "flat", graph.input, graph.output, graph.initializer)
    return onnx.helper.make_model(
        flat, opset_imports=proto.opset_import, ir_version=proto.ir_version
    )


@pytest.mark.parametrize("name", ["silero", "silero5"])
@pytest.mark.parametrize(("branch", "rate"), [("then_branch", 16000), ("else_branch", 8000)])
def test_ranges_within_silero(name, branch, rate, real_model):
    model = bevel.load(real_model(name))
    (node,) = (node for node in model.graph if node.op == "If")
    within = f"{node.id}/{branch}"
    count = len(node.attributes[branch])
    parts = [bevel.select(model, within=within, ids=ids) for ids in ranges(count, 5, 30)]
    whole = with_branch_inlined(onnx.load(real_model(name)), branch)
    assert_parts_reproduce(parts, whole, real_feeds.silero(2, rate))
