"""What `optimize` writes for frozen shapes, and how it judges a result."""

import numpy as np
import onnx
import pytest

import bevel
from bevel.cli import main
from bevel.tools.equivalence import check_equivalent
from bevel.tools.feeds import make_feeds
from tests.support import assert_close, onnx_bytes, onnx_model, random_floats, run_onnxruntime


def frozen(model, path, **shapes):
    bevel.optimize(model, shapes).save(path := path / "o.onnx")
    onnx.checker.check_model(path, full_check=True)
    feeds = {name: random_floats(*shape) for name, shape in shapes.items()}
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(model, feeds), 1e-5)
    return onnx.load(path)


@pytest.mark.parametrize(
    ("opset", "mode", "width"),
    [(18, "linear", 10), (18, "nearest", 15), (11, "cubic", 15), (10, "linear", 15)],
)
def test_a_frozen_resize_keeps_the_size_that_a_runtime_gives(opset, mode, width, tmp_path):
    operands = {18: 'x, "", s', 11: "x, none, s", 10: "x, s"}[opset]
    text = f"""g (float[1, 1, h, w] x, float[1, 1, a, b] k) => (float[1, 1, a, b] y) {{
        r = Resize<mode = "{mode}">({operands}) y = Add(r, k)
    }}"""
    model = onnx_bytes(text, opset, s=np.float32([1, 1, 0.7, 0.7]), none=np.float32([]))
    frozen(model, tmp_path, x=(1, 1, 20, width), k=(1, 1, 14, width * 7 // 10))


def test_a_frozen_loop_loses_the_sizes_of_the_traced_example(tmp_path):
    text = """g (float[batch, 4] x) => (float[1, 4] y, float[3, 1, 4] all) {
        y, all = Loop(three, yes, x) <body = b (int64 i, bool c, float[1, 4] s)
                                           => (bool d, float[1, 4] t, float[1, 4] o) {
            d = Identity(c) dims = Shape(s) zeros = ConstantOfShape(dims)
            t = Max(s, zeros) o = Neg(t)
        }>
    }"""
    result = frozen(onnx_bytes(text, three=np.int64(3), yes=np.True_), tmp_path, x=(2, 4))
    assert [dim.dim_value for dim in result.graph.output[1].type.tensor_type.shape.dim] == [3, 2, 4]


def test_a_sequence_input_is_checked():
    text = "g (seq(float[n, 4]) x) => (float[k, 4] y) { y = ConcatFromSequence<axis = 0>(x) }"
    model = bevel.load(onnx_bytes(text))
    assert check_equivalent(model, bevel.optimize(model)).trials


def touchy(body):
    """The sine turns a rounding error of its large argument into a thousandth of its range."""
    text = f"g (float[8, 64] x) => (float[8, 64] y) {{ {body} y = Sin(t) }}"
    return onnx_bytes(text, w=random_floats(64, 64) * 300, k=np.float32(1.1), j=np.float32(1.1001))


def test_a_result_is_judged_by_how_far_rounding_moves_the_original():
    original, reordered, wrong = (
        bevel.load(touchy(body))
        for body in (
            "p = MatMul(x, w) t = Mul(p, k)",
            "p = Mul(w, k) t = MatMul(x, p)",
            "p = Mul(w, j) t = MatMul(x, p)",
        )
    )
    first = check_equivalent(original, reordered).trials[0]
    assert 2e-4 < first.error < 10 * first.sensitivity
    with pytest.raises(bevel.BevelError, match=r"over the tolerance of 0\.0001"):
        check_equivalent(original, reordered, tolerance=1e-4)
    with pytest.raises(bevel.BevelError, match="rounding moves the original by"):
        check_equivalent(original, wrong)


def test_the_tolerance_can_be_set(tmp_path, monkeypatch):
    original = bevel.load(touchy("t = Mul(x, k)"))
    monkeypatch.setattr(
        "bevel.cli.optimize.optimize", lambda *_: bevel.load(touchy("t = Mul(x, j)"))
    )
    original.save(path := str(tmp_path / "m.onnx"))
    command = ["optimize", path, str(tmp_path / "o.onnx")]
    assert (main(command), main([*command, "--tolerance", "1e-3"])) == (1, 0)


def test_made_up_ids_fit_the_tables_of_a_fused_operator():
    text = """g (int32[2, 9] ids, int32[2, 9] kinds) => (y, count) {
        y, count = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, types, one, one)
    }"""
    tables = {"words": 50, "places": 9, "types": 2}
    weights = {name: random_floats(rows, 4) for name, rows in tables.items()}
    model = onnx_model(text, one=random_floats(4), **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    feeds = make_feeds(bevel.load(model))
    assert set(feeds["kinds"].flat) == {0, 1}
    assert 9 < feeds["ids"].max() < 50


@pytest.mark.parametrize(
    ("type", "node"),
    [
        ("map(string, float)", 'DictVectorizer<string_vocabulary = ["1", "b"]>'),
        ("map(int64, float)", "DictVectorizer<int64_vocabulary = [7, 9]>"),
        ("string[N]", 'OneHotEncoder<cats_strings = ["cat", "dog"], zeros = 0>'),
        ("int64[N]", "OneHotEncoder<cats_int64s = [70, 90], zeros = 0>"),
    ],
)
def test_made_up_keys_and_words_are_ones_that_the_model_knows(type, node, tmp_path):
    model = onnx_model(f"g ({type} x) => (y) {{ y = ai.onnx.ml.{node}(x) }}")
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    onnx.save(model, path := str(tmp_path / "m.onnx"))
    assert run_onnxruntime(path, make_feeds(bevel.load(path)))["y"].any()
    for command in (["inspect"], ["run"], ["bench", "--seconds=0", "--against=onnxruntime"]):
        assert main([*command, path]) == 0
