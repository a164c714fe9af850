import numpy as np
import onnx
import pytest

import bevel
from bevel import BevelError
from bevel.formats.onnx import write_model
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

X, W = random_floats(3, 4), random_floats(4, 4)
LAYERS = """g (float[N, 4] x, float[N, 4] mask) => (float[N, 2] y, float[N, 4] h) {
    ["/scale"]     two = Constant<value = float {2}>()
    ["/fold"]      w2 = Mul(w, two)
    ["/a/MatMul"]  h = MatMul(x, w2)
    ["/a/Relu"]    r = Relu(h)
    ["/b/Mask"]    m = Neg(mask)
    ["/b/Add"]     s = Add(r, m)
    ["/b/Skip"]    k = Mul(s, r)
    ["/c/Split"]   left, right = Split<axis = 1, num_outputs = 2>(k)
    ["/c/Add,end"] y = Add(right, bias)
}"""
BRANCHES = """g (float[N, 4] x, bool c, int64 n) => (float[N, 4] y) {
    t = Abs(x)
    w2 = Add(w, w)
    ["/choose"] y = If(c) <
        then_branch = yes () => (float[?, ?] p) { u = MatMul(t, w2) p = Add(u, x) },
        else_branch = no () => (float[?, ?] q) {
            u = Neg(t)
            [again] q = Loop(n, , u) <body = trip (int64 i, bool go, float[N, 4] v)
                => (bool on, float[N, 4] next)
                { on = Identity(go) z = MatMul(v, w) next = Add(z, t) }>
        }>
}"""


def layers():
    return bevel.load(onnx_bytes(LAYERS, w=W, bias=np.ones(2, "f")))


def branches():
    return bevel.load(onnx_bytes(BRANCHES, w=W))


def checked(part):
    proto = write_model(part)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def boundary(part):
    graph = checked(part).graph
    return " -> ".join(" ".join(v.name for v in side) for side in (graph.input, graph.output))


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"ids": "3"}, "h -> r"),
        ({"ids": " 3 - 5 , 4-5,3"}, "mask h -> r s"),
        ({"ids": range(2, 4)}, "x -> h r"),
        ({"ids": [6, "3"]}, "h s -> r k"),
        ({"ids": "0-8"}, "x mask -> y h"),
        ({"ids": 7}, "k -> right"),
        ({"ids": "1"}, " -> w2"),
        ({"names": "/b/*"}, "mask r -> k"),
        ({"names": "/a/Relu, s"}, "h m -> r s"),
        ({"names": "left,/c/Add,end"}, "k -> y"),
        ({"names": ["/b/*"], "ids": "3", "exclude": "m"}, "h m -> k"),
        ({"exclude": "0-3,7-8"}, "mask r -> k"),
        ({"exclude": [2, "/c/*"]}, "mask h -> w2 k"),
        ({"inputs": "r", "outputs": "k"}, "r m -> k"),
        ({"inputs": ["r", "mask"], "outputs": ["/b/Skip"]}, "r mask -> k"),
        ({"outputs": "s"}, "x mask -> s"),
        ({"inputs": "s"}, "s r -> y"),
        ({"inputs": "w2", "outputs": "h"}, "w2 x -> h"),
        ({"inputs": "k,right", "outputs": "left,y"}, "k right -> left y"),
    ],
)
def test_cut_edges_become_the_boundary(request_, expected):
    assert boundary(bevel.select(layers(), **request_)) == expected


def test_constants_come_along_and_unused_weights_stay():
    model = layers()
    before = write_model(model)
    part = bevel.select(model, names="/a/MatMul")
    assert [(node.id, node.op) for node in part.graph] == list(
        enumerate(["Constant", "Mul", "MatMul"])
    )
    assert [value.name for value in part.graph.constants] == ["w"]
    assert_close(run_onnxruntime(checked(part), {"x": X})["h"], X @ W * 2)
    assert write_model(model) == before


def test_the_boundary_has_inferred_shapes():
    graph = checked(bevel.select(layers(), ids=7)).graph
    types = [onnx.helper.printable_type(v.type) for v in (*graph.input, *graph.output)]
    assert (types, len(graph.node[0].output)) == (["FLOAT, Nx4", "FLOAT, Nx2"], 2)


SQUEEZE_IF_POSSIBLE = """g (float[2, 4, N] x) => (float[?, ?] y) {{
    n = Shape<start = 2>(x)
    c = Equal(n, one)
    t = If(c) <then_branch = a () => (float[?, ?] p) {{ p = Squeeze(x, two) }},
               else_branch = b () => (float[?, ?, ?] q) {{ q = Identity(x) }}>
    y = {}
}}"""


def squeeze_then(call):
    return onnx_bytes(SQUEEZE_IF_POSSIBLE.format(call), one=[1], two=[2], w=W)


def test_a_rank_that_later_nodes_demand_reaches_the_boundary():
    part = bevel.select(squeeze_then("Gemm(t, w)"), names="y")
    assert_close(run_onnxruntime(checked(part), {"t": X[:2]})["y"], X[:2] @ W)


def test_a_rank_that_depends_on_the_feed_is_left_open(caplog):
    part = write_model(bevel.select(squeeze_then("Flatten(t)"), names="y"))
    assert "the rank of 't' is not known" in caplog.text
    for t in (X[:2], random_floats(2, 4, 3)):
        assert_close(run_onnxruntime(part, {"t": t})["y"], t.reshape(2, -1))


def test_nodes_can_stand_for_their_names():
    model = branches()
    assert boundary(bevel.select(model, names=[model.graph.node(0)])) == "x -> t"


def test_random_numbers_are_not_constants():
    text = "g () => (float[2] y) { r = RandomNormal<shape = [2]>() y = Neg(r) }"
    assert boundary(bevel.select(onnx_bytes(text), ids=1)) == "r -> y"


def test_a_default_comes_along_as_a_default():
    text = "g (float[3, 4] x, float[4, 4] w) => (float[3, 4] y) { t = Neg(w) y = MatMul(x, t) }"
    proto = checked(bevel.select(onnx_bytes(text, w=W), ids=1))
    assert_close(run_onnxruntime(proto, {"x": X})["y"], X @ -W)
    assert_close(run_onnxruntime(proto, {"x": X, "w": -W})["y"], X @ W)


def test_a_wrong_declared_shape_does_not_reach_the_part():
    text = """g (float[N, 4] x) => (float[N, 4] y) <float[7] a, float[7] b>
        { a = Abs(x) b = Neg(a) y = Exp(b) }"""
    proto = checked(bevel.select(onnx_bytes(text), ids="1-2"))
    assert_close(run_onnxruntime(proto, {"a": X})["y"], np.exp(-X))


def test_a_part_can_leave_out_a_broken_node():
    text = "g (float[3, 4] x) => (float[1] y) { a = Abs(x) y = MatMul(a, a) }"
    assert boundary(bevel.select(onnx_bytes(text), ids=0)) == "x -> a"


def test_only_the_functions_that_are_called_come_along():
    text = """<ir_version: 10, opset_import: ["": 21, "f": 1]>
        g (float[2] x) => (float[2] y) { a = f.Outer(x) y = f.Other(a) }
        <domain: "f", opset_import: ["f": 1]> Outer (a) => (b) { b = f.Inner(a) }
        <domain: "f", opset_import: ["": 21]> Inner (a) => (b) { b = Neg(a) }
        <domain: "f", opset_import: ["": 21]> Other (a) => (b) { b = Abs(a) }"""
    proto = checked(bevel.select(onnx_bytes(text), ids=0))
    assert [function.name for function in proto.functions] == ["Outer", "Inner"]
    assert_close(run_onnxruntime(proto, {"x": X[0, :2]})["a"], -X[0, :2])


def test_a_value_of_unknown_type_is_not_cut_at():
    text = """<ir_version: 10, opset_import: ["": 21, "acme": 1]>
        g (float[2] x) => (float[2] y) { a = acme.Secret(x) y = Neg(a) }"""
    with pytest.raises(BevelError, match="cannot cut at 'a'"):
        bevel.select(onnx_bytes(text), ids=1)


def test_an_if_brings_its_bodies_and_what_they_capture():
    part = bevel.select(branches(), names="/choose")
    feeds = {"x": X, "c": np.array(True), "n": np.array(0), "t": abs(X)}
    assert boundary(part) == "x c n t -> y"
    assert_close(run_onnxruntime(checked(part), feeds)["y"], abs(X) @ (2 * W) + X)


@pytest.mark.parametrize(
    "within", ["2/then_branch", "/choose/then", "/choose:then_branch", (2, "then"), "yes", "y/then"]
)
def test_captures_become_inputs_and_outer_constants_come_along(within):
    part = bevel.select(branches(), within=within)
    assert boundary(part) == "t x -> p"
    assert_close(run_onnxruntime(checked(part), {"t": X, "x": X})["p"], X @ (2 * W) + X)


@pytest.mark.parametrize(
    "request_",
    [{"within": "2/else/1", "ids": "1-2"}, {"within": "again", "exclude": 0}, {"names": "z,next"}],
)
def test_a_nested_loop_body_is_reached_by_path_or_by_its_names(request_):
    proto = checked(bevel.select(branches(), **request_))
    assert_close(run_onnxruntime(proto, {"v": X, "t": X}), {"next": X @ W + X})


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ({"names": "u"}, "several bodies match; select within one of 2/then_branch, 2/else_branch"),
        ({"within": "2"}, "names more than one body"),
        ({"within": "1/then"}, "names no body; choose one of .*2/else_branch/1/body"),
        ({"within": "2/then", "ids": 2}, "no node 2: the ids are 0 to 1"),
        ({"names": "nxet"}, "did you mean 'next'"),
    ],
)
def test_a_body_must_be_named_clearly(request_, complaint):
    with pytest.raises(BevelError, match=complaint):
        bevel.select(branches(), **request_)


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ({"ids": "9"}, "no node 9: the ids are 0 to 8"),
        ({"ids": "5-3"}, "runs backwards"),
        ({"ids": "50-9"}, "runs backwards"),
        ({"ids": "1-"}, "'1-' is not an id or a range"),
        ({"ids": "1-2-3"}, "'1-2-3' is not an id or a range"),
        ({"ids": -1}, "'-1' is not an id"),
        ({"ids": "1,,2"}, "an id is missing"),
        ({"ids": ""}, "an id is missing"),
        ({"ids": 1.5}, "not an id"),
        ({"ids": "0-99999999999"}, "no node 99999999999"),
        ({"ids": "9" * 5000}, "no node 999"),
        ({"ids": range(10**12)}, "no node 9"),
        ({"ids": []}, "empty"),
        ({"ids": "3", "exclude": "r"}, "empty"),
        ({"exclude": "5-3"}, "runs backwards"),
        ({"names": "/a/matmul"}, "did you mean '/a/MatMul'"),
        ({"names": "r,/d/*"}, r"matches '/d/\*'"),
        ({"names": "w"}, "an input or a weight"),
        ({"inputs": "k,h", "outputs": "r"}, "nothing in the selection reads the input 'k'"),
        ({"ids": "3", "outputs": "r,s"}, "nothing in the selection makes the output 's'"),
        ({"within": "3"}, "no branches or loops"),
        ({}, "nothing is selected"),
    ],
)
def test_a_bad_request_is_refused(request_, complaint):
    with pytest.raises(BevelError, match=complaint):
        bevel.select(layers(), **request_)
