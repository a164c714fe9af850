"""A node that nothing can run is refused when the session opens, wherever it lies."""

import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import bevel
from bevel.errors import Unsupported
from bevel.ops.evaluate import unknown_operator
from bevel.ops.registry import MEANINGS
from tests.support import onnx_bytes, onnx_model

BRANCHES = """y = If({}) <then_branch = a () => (float[N] t) {{ t = Neg(x) }},
                          else_branch = b () => (float[N] e) {{ e = Unheard(x) }}>"""
LOOP = """g (float[N] x, int64 n) => (float[M] y) {{
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[K] s) => (bool d, float[L] t) {{
        d = Identity(c)  u = Concat<axis = 0>(s, s)  t = {}(u) }}> }}"""
HIDDEN = {
    "rank": "g (float[] x) => (float[] y) { y = Unheard(x) }",
    "sequence": """g (seq(float[N]) s, int64 i) => (float[N] y) {
        x = SequenceAt(s, i)  y = Unheard(x) }""",
    "branch": f"g (float[] x, bool c) => (float[N] y) {{ {BRANCHES.format('c')} }}",
    "loop": LOOP.format("Unheard"),
}


@pytest.mark.parametrize("place", HIDDEN)
def test_an_unknown_operator_is_found_behind_what_only_a_run_tells(place):
    with pytest.raises(Unsupported, match="Unheard"):
        bevel.Session(onnx_bytes(HIDDEN[place]))


def test_it_is_found_inside_a_function():
    model = onnx_model("g (float[] x) => (float[] y) { y = mine.Call(x) }")
    model.opset_import.add(domain="mine", version=1)
    text = '<domain: "mine", opset_import: ["": 21]> Call (a) => (b) { b = Unheard(a) }'
    model.functions.append(onnx.parser.parse_function(text))
    with pytest.raises(Unsupported, match="Unheard"):
        bevel.Session(model.SerializeToString())


def test_a_loops_body_is_held_to_the_listed_backends():
    with pytest.raises(Unsupported, match="Det"):
        bevel.Session(onnx_bytes(LOOP.format("Det")), backends=["cpu"])


@pytest.mark.parametrize("nodes", ["z = Unheard(x)  y = Neg(x)", BRANCHES.format("always")])
def test_one_that_no_run_needs_is_no_obstacle(nodes):
    model = onnx_bytes(f"g (float[] x) => (float[N] y) <bool always = {{1}}> {{ {nodes} }}")
    assert bevel.Session(model).run({"x": [2]})["y"].tolist() == [-2]


def test_reference_declines_each_operator_that_it_lacks():
    for schema in onnx.defs.get_all_schemas():
        opsets = {"": 21, schema.domain: schema.since_version}
        node = onnx.helper.make_node(schema.name, [], ["y"], domain=schema.domain)
        graph = onnx.helper.make_graph([node], "g", [], [])
        try:
            ReferenceEvaluator(graph, opsets=opsets)
        except NotImplementedError:
            imports = [onnx.helper.make_opsetid(*pair) for pair in opsets.items()]
            model = onnx.helper.make_model(graph, opset_imports=imports)
            [ours] = bevel.load(model.SerializeToString()).graph
            assert ours.op in MEANINGS or unknown_operator(ours), ours.op
        except (AttributeError, RuntimeError):
            pass  # It has the operator, and misses an attribute.
