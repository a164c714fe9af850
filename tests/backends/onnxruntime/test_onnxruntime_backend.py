import sys

import numpy as np
import pytest

import bevel
from benchmarks import feeds
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

HEAD = '<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>'
RELU = onnx_bytes("g (float[2] x) => (float[2] y) { y = Relu(x) }")


def backends_of(session, shapes):
    return [partition.backend for partition in session.plan(shapes).partitions]


@pytest.mark.parametrize(
    "name", ["onnxruntime", "onnxruntime:CPU", "onnxruntime:CPUExecutionProvider"]
)
def test_a_model_with_shape_arithmetic_is_one_partition(name):
    model = onnx_bytes(
        """g (float[N,4] x) => (y, s) {
            s = Shape(x) f = Flatten<axis=0>(x) t = Tanh(f) r = Reshape(t, s) y = MatMul(r, w) }""",
        w=random_floats(4, 3),
    )
    session = bevel.Session(model, backends=[name])
    for rows in (1, 5):
        given = {"x": random_floats(rows, 4)}
        assert_close(session.run(given), run_onnxruntime(model, given))
    assert backends_of(session, given) == [name]


def test_silero_matches_the_whole_model(real_model):
    session = bevel.Session(real_model("silero"), backends=["onnxruntime"], threads=1)
    for given in (feeds.silero(), feeds.silero(2, 8000)):
        assert_close(session.run(given), run_onnxruntime(real_model("silero"), given))


def test_microsofts_operators_join_partitions():
    model = onnx_bytes(
        f"""{HEAD} g (float[B,4,4] x) => (y) {{
            a = Exp(x) b = com.microsoft.Trilu(a) c = com.microsoft.Inverse(b) y = Neg(c) }}"""
    )
    given = {"x": random_floats(2, 4, 4)}
    for backends, expected in (
        (["onnxruntime"], ["onnxruntime"]),
        (["cpu", "onnxruntime"], ["cpu", "onnxruntime", "cpu"]),
    ):
        session = bevel.Session(model, backends=backends)
        assert_close(session.run(given), run_onnxruntime(model, given))
        assert backends_of(session, given) == expected


def test_an_operator_whose_size_depends_on_data():
    model = onnx_bytes(
        f"{HEAD} g (float[N] x) => (y) {{ u, i, c = com.microsoft.Unique(x) y = Neg(u) }}"
    )
    session = bevel.Session(model, backends=["cpu", "onnxruntime"])
    assert session.run({"x": np.array([3, 1, 3, 2], "f")})["y"].tolist() == [-3, -1, -2]


def test_nodes_of_two_opsets_in_one_partition():
    """Softmax changed its meaning between the two."""
    graph = bevel.Graph(opsets={"": 11})
    old = graph.add("Softmax", graph.add_input("x", "float32", (2, 3, 4)), axis=1).output
    graph.add_output(graph.add("Softmax", old, axis=1, version=13).output)
    x = random_floats(2, 3, 4)
    first = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    (y,) = bevel.Session(bevel.Model(graph), backends=["onnxruntime"]).run({"x": x}).values()
    assert_close(y, np.exp(first) / np.exp(first).sum(1, keepdims=True))


def test_what_the_provider_lacks_falls_back_with_its_reason():
    model = onnx_bytes("g (double[2] x) => (y) { y = Atanh(x) }")
    (fallback,) = bevel.Session(model, backends=["onnxruntime", "reference"]).plan().fallbacks
    assert "Could not find an implementation" in dict(fallback.reasons)["onnxruntime"]


def test_a_failure_in_a_run_names_the_node():
    model = onnx_bytes("g (float[3] x, int64[1] i) => (y) { [pick] y = Gather(x, i) }")
    with pytest.raises(bevel.BevelError, match="'pick'"):
        bevel.Session(model, backends="onnxruntime").run({"x": np.ones(3, "f"), "i": np.array([7])})


def test_an_absent_provider_or_package_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(bevel.BevelError, match=r"no provider 'CUDA', only CPU.*onnxruntime-gpu"):
        bevel.Session(RELU, backends=["onnxruntime:CUDA", "cpu"])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(bevel.BevelError, match=r"pip install 'bevel\[onnxruntime\]'"):
        bevel.Session(RELU, backends=["onnxruntime", "cpu"])


@pytest.mark.parametrize("name", ["CUDA", "TensorRT"])
@pytest.mark.parametrize(("precision", "use_tf32"), [("float32", "0"), ("bfloat16", None)])
def test_cuda_keeps_float32_exact(name, precision, use_tf32, monkeypatch):
    import onnxruntime

    gpus, asked = ["TensorrtExecutionProvider", "CUDAExecutionProvider"], set()

    class OnTheProcessor(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, provider_options, **_):
            asked.add(provider_options[providers.index(gpus[1])].get("use_tf32"))
            super().__init__(model, providers=["CPUExecutionProvider"])

        def get_providers(self):
            return gpus

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: gpus)
    monkeypatch.setattr(onnxruntime, "InferenceSession", OnTheProcessor)
    session = bevel.Session(RELU, backends=[f"onnxruntime:{name}"], precision=precision)
    assert session.run({"x": [-1, 2]})["y"].tolist() == [0, 2]
    assert asked == {use_tf32}
