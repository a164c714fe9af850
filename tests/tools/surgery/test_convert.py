"""`bevel.convert`, judged by ONNX's checker, ONNX Runtime and LiteRT."""

import numpy as np
import onnx
import pytest

import bevel
from bevel import BevelError
from bevel.cli import main
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime
from tests.support.tflite import run_litert


def checked(model, tmp_path):
    model.save(path := tmp_path / "out.onnx")
    onnx.checker.check_model(path, full_check=True)
    return path


def freed(body, shape, tmp_path, **constants):
    """Frees the first dim of x. Gives the results for three times the rows, at once and in turn."""
    constants = {n: np.int64(c) if type(c) is list else c for n, c in constants.items()}
    source = onnx_bytes(f"g (float{list(shape)} x) => (y) {{ {body} }}", **constants)
    model = bevel.convert(source, shapes={"x": ["batch", *shape[1:]]}, check=False)
    x = random_floats(3 * shape[0], *shape[1:])
    rows = [run_onnxruntime(source, {"x": row})["y"] for row in np.split(x, 3)]
    return run_onnxruntime(checked(model, tmp_path), {"x": x})["y"], np.concatenate(rows)


@pytest.mark.parametrize("batch", [1, 2])
def test_heads_that_are_merged_with_the_batch_come_apart_again(batch, tmp_path):
    body = """t = Transpose<perm=[1,0,2]>(x) h = Reshape(t, heads) s = Softmax(h)
        f = Reshape(s, flat) m = MatMul(f, w) b = Reshape(m, back) y = Transpose<perm=[1,0,2]>(b)"""
    shapes = {"heads": [5, batch * 2, 3], "flat": [5 * batch, 6], "back": [5, batch, 4]}
    assert_close(*freed(body, (batch, 5, 6), tmp_path, w=random_floats(6, 4), **shapes))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, hidden)",
        "y = Concat<axis=1>(token, x)",
        "t = Expand(one, whole) y = Concat<axis=1>(x, t)",
        "y = Expand(x, whole)",
        "y = Slice(x, zeros, whole)",
        "y = Resize(x, , , larger)",
    ],
)
def test_a_batch_that_constants_have_baked_in_is_freed(body, batch, tmp_path):
    constants = {
        "hidden": [batch, -1, 2],
        "token": np.tile(random_floats(1, 1, 4), (batch, 1, 1)),
        "one": random_floats(4),
        "whole": [batch, 3, 4],
        "zeros": [0, 0, 1],
        "larger": [batch, 6, 8],
    }
    assert_close(*freed(body, (batch, 3, 4), tmp_path, **constants))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("r = Relu(x) s = Softmax<axis=0>(r) y = Neg(s)", r"node 1 \(Softmax\) mixes the rows"),
        ("r = Relu(x) y = Add(r, c)", r"node 1 \(Add\) holds to the fixed size"),
    ],
)
def test_a_node_that_needs_its_batch_is_named(body, complaint):
    source = onnx_bytes(f"g (float[2,4] x) => (float[2,4] y) {{ {body} }}", c=random_floats(2, 4))
    with pytest.raises(BevelError, match=complaint):
        bevel.convert(source, shapes={"x": ["batch", 4]})


@pytest.mark.parametrize("opset", [13, 17, 23])
def test_the_opset_moves_either_way(opset, tmp_path):
    body = "i = Identity(x) n = LayerNormalization(i, g) m = MatMul(n, w) y = Gelu(m)"
    constants = {"g": random_floats(40), "w": random_floats(40, 30)}
    source = onnx_bytes(f"g (float[N,40] x) => (float[N,30] y) {{ {body} }}", 20, **constants)
    path, feeds = checked(bevel.convert(source, opset=opset), tmp_path), {"x": random_floats(3, 40)}
    assert [(each.domain, each.version) for each in onnx.load(path).opset_import] == [("", opset)]
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(source, feeds))


def test_an_operator_that_an_older_opset_lacks_is_named():
    source = onnx_bytes("g (float[2,2] x) => (float[2,2] y) { y = Trilu(x) }")
    with pytest.raises(BevelError, match=r"Trilu.* has no counterpart in opset 13"):
        bevel.convert(source, opset=13)


def test_float16_arithmetic_is_widened_behind_the_same_inputs_and_outputs(tmp_path):
    w, x = (random_floats(*shape).astype(np.float16) for shape in ((4, 3), (2, 4)))
    source = onnx_bytes("g (float16[2,4] x) => (float16[2,3] y) { y = MatMul(x, w) }", w=w)
    path = checked(bevel.convert(source, widen_float16=True), tmp_path)
    assert [t.data_type for t in onnx.load(path).graph.initializer] == [onnx.TensorProto.FLOAT]
    assert_close(run_onnxruntime(path, {"x": x}), run_onnxruntime(source, {"x": x}), 1e-3)


def test_a_mediapipe_model_takes_a_batch_and_float32_weights(real_model, tmp_path):
    source, out = real_model("face"), tmp_path / "face.tflite"
    options = ["--shape", "batch,128,128,3", "--widen-float16", "--no-check"]
    assert main(["convert", str(source), str(out), *options]) == 0
    assert {value.dtype.name for value in bevel.load(out).graph.constants} == {"float32", "int32"}
    x = random_floats(2, 128, 128, 3)
    rows = [run_litert(source.read_bytes(), {"input": row[None]}, reference=False) for row in x]
    expected = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    assert_close(run_litert(out.read_bytes(), {"input": x}, reference=False), expected)
