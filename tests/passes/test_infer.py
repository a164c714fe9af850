import numpy as np
import pytest

import bevel
from bevel.dims import Facts, symbol
from bevel.passes.infer import infer
from tests.support import onnx_bytes

N = symbol("N")


def typed(text, facts=None, **constants):
    graph = bevel.load(onnx_bytes(text, **constants)).graph
    infer(graph, facts)
    return graph.values


def test_scalars_stay_distinct_from_vectors_of_one():
    values = typed(
        "g (float[N, 4] x) => (a, b) { s = Shape(x) a = Gather(s, zero) b = Gather(s, first) }",
        zero=np.array(0),
        first=np.array([0]),
    )
    assert (values["a"].known.tolist(), values["b"].known.tolist()) == (N, [N])


def test_a_reshape_tells_that_the_sizes_it_leaves_are_equal():
    text = "g (float[N, K] x, float[N, M] z) => (y) { s = Shape(z) y = Reshape(x, s) }"
    facts = Facts({"N": 2, "K": 3, "M": 3})
    typed(text, facts)
    assert facts.resolve(symbol("K")) == facts.resolve(symbol("M"))


def test_a_slice_to_the_largest_int32_is_a_slice_to_the_end():
    text = "g (float[N] x) => (y) { y = Slice(x, start, end) }"
    constants = {"start": np.array([0], np.int32), "end": np.array([2**31 - 1], np.int32)}
    assert typed(text, Facts(), **constants)["y"].shape == (N,)


def test_a_size_from_data_differs_from_one_that_the_file_names_alike():
    values = typed('g (float["n#1"] x) => (y) { y = NonZero(x) }')
    assert values["y"].shape[1] != values["x"].shape[0]


def test_a_call_is_typed_through_its_function():
    values = typed("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[N, 3] x) => (y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["": 21]>
        Twice (a) => (b) { b = Concat<axis=0>(a, a) }""")
    assert values["y"].shape == (2 * N, 3)


def test_an_if_that_can_run_neither_way_is_refused():
    branch = "() => (r) { r = MatMul(x, x) }"
    with pytest.raises(bevel.BevelError, match="cannot multiply"):
        typed(f"""g (float[2, 3] x, bool c) => (y) {{
            y = If(c) <then_branch = a {branch}, else_branch = b {branch}> }}""")


def test_deeply_nested_loops_of_growing_states_are_typed_quickly():
    def loop(depth):
        inner = loop(depth - 1) if depth else "t0 = Identity(x)"
        d, e = depth, depth + 1
        return f"""t{e} = Loop(n, "", x) <body = b (int64 i{d}, bool g{d}, s{d}) => (o{d}, r{d}) {{
            o{d} = Identity(g{d}) {inner} r{d} = Concat<axis=0>(s{d}, t{d}) }}>"""

    text = f"g (float[2] x, int64 n) => (float[M] y) {{ {loop(24)} y = Identity(t25) }}"
    assert typed(text)["y"].type.dtype == np.float32


def test_like_nodes_are_typed_alike_only_if_their_inputs_are():
    values = typed(
        "g (float[N, 1] x) => (a, b, c) { a = Add(x, one) b = Add(x, three) c = Add(a, one) }",
        one=np.ones(1, np.float32),
        three=np.ones(3, np.float32),
    )
    assert [values[name].shape for name in "abc"] == [(N, 1), (N, 3), (N, 1)]
