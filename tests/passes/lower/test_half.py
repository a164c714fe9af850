import ml_dtypes
import numpy as np

import bevel
from tests.passes.rewriting import lowered, lowered_graph, run
from tests.support import onnx_bytes, random_floats


def test_a_run_of_nodes_is_cast_only_at_its_ends():
    text = """g (float16[N,4] x) => (y) {
        m = MatMul(x, w) t = Transpose(m) r = Relu(t) y = Softmax(r) }"""
    ops = lowered(text, w=random_floats(4, 4).astype(np.float16), tolerance=2e-3)
    assert ops == ["Cast", "MatMul", "Transpose", "Relu", "Softmax", "Cast"]


def test_the_models_own_cast_still_rounds():
    text = "g (float[1] x) => (y) { h = Cast<to=10>(x) n = Neg(h) y = Cast<to=1>(n) }"
    feeds = {"x": np.float32([1.0001])}
    assert run(lowered_graph(onnx_bytes(text), feeds), feeds)["y"].tolist() == [-1]


def test_a_table_is_not_widened_to_look_up_rows():
    text = "g (int64[2] i) => (y) { r = Gather(table, i) y = Abs(r) }"
    table = random_floats(5, 3).astype(np.float16)
    assert lowered(text, {"i": np.array([4, 0])}, table=table)[0] == "Gather"


def test_bfloat16():
    text = "g (bfloat16[2] x) => (y) { a = Mul(x, x) y = Greater(a, x) }"
    feeds = {"x": np.array([0.5, 3], ml_dtypes.bfloat16)}
    graph = lowered_graph(onnx_bytes(text), feeds)
    assert {node.inputs[0].dtype for node in graph if node.op != "Cast"} == {np.dtype(np.float32)}
    assert run(graph, feeds)["y"].tolist() == [False, True]


def test_a_session_fuses_float16_as_it_does_float32():
    text = """g (float16[N,8] x) => (y) {
        m = ReduceMean<axes=[1]>(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean<axes=[1]>(s)
        e = Add(v, small) r = Sqrt(e) y = Div(d, r) }"""
    source = onnx_bytes(text, opset=13, small=np.float16(0.01))
    [segment] = bevel.Session(source, backends=["cpu"]).plan({"x": (2, 8)}).segments
    names = [kernel.name for step in segment.steps for kernel in step.kernels]
    assert names == ["elementwise", "normalize", "elementwise"]
