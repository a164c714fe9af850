"""What callers add to a graph, or change in it, is checked, typed and saved."""

import numpy as np
import onnx
import pytest

import bevel
from bevel import BevelError, Graph, Quantization, TensorType
from tests.support import onnx_model, random_floats, run_onnxruntime
from tests.support.tflite import Spec, floats, one_operator, run_litert, to_bytes

POOL = """g (float[1,1,8,8] x) => (float[1,1,4,4] y) {
    y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) }"""


def saved_shape(model, tmp_path):
    model.save(path := tmp_path / "out.onnx")
    onnx.checker.check_model(path, full_check=True)
    dims = onnx.load(path).graph.output[0].type.tensor_type.shape.dim
    return [dim.dim_param or dim.dim_value for dim in dims]


def test_an_edited_attribute_or_input_type_reaches_the_saved_shapes(tmp_path):
    model = bevel.load(onnx_model(POOL))
    model.graph.node("y").attributes["strides"] = [1, 2]
    assert saved_shape(model, tmp_path) == [1, 1, 7, 4]
    model.graph.inputs[0].type = TensorType("float32", ["batch", 1, 8, 8])
    assert saved_shape(model, tmp_path) == ["batch", 1, 7, 4]


def test_names_nodes_and_whole_numbers_serve_as_values(tmp_path):
    graph = Graph()
    graph.add_input("x", "float32", [2])
    scaled = graph.add("Div", "x", 255, outputs=["scaled"])
    graph.add_output(graph.add("Where", graph.add("Less", scaled, 1), scaled, 7, outputs=["y"]))
    graph.insert_after("scaled", "Clip", 0, 3)
    bevel.Model(graph).save(path := tmp_path / "out.onnx")
    assert run_onnxruntime(path, {"x": np.float32([-5, 510])})["y"].tolist() == [0, 7]


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda g: g.add("Add", "bytes", 300), "300 does not fit its operands' uint8"),
        (lambda g: g.add("Neg", "xx"), "no value 'xx'; did you mean 'x'"),
        (lambda g: g.add_output(g.add("Split", "x", outputs=2)), "has 2 outputs"),
        (lambda g: g.add("ReduceSum", "x", axes=[0]), "opset 12 allows that.* of opset 17"),
        (lambda g: g.add("ReduceMean", "x", [0]), "opset 18 allows that.* of opset 17"),
    ],
)
def test_a_refusal_says_why(edit, complaint):
    graph = Graph(opsets={"": 17})
    graph.add_input("x", "float32", [2])
    graph.add_input("bytes", "uint8", [2])
    with pytest.raises(BevelError, match=complaint):
        edit(graph)


def loaded(graph):
    return bevel.load(to_bytes(graph))


def saved(model, tmp_path):
    model.graph.verify()
    model.save(path := tmp_path / "out.tflite")
    return path.read_bytes()


def test_operators_added_to_a_tflite_graph_run_in_litert(tmp_path):
    model, x = loaded(one_operator("NEG", [floats(2, 3)], [floats(2, 3)])), random_floats(2, 3)
    graph = model.graph
    graph.insert_after(graph.outputs[0], "tflite.LOGISTIC")
    graph.insert_after(graph.inputs[0], "tflite.DIV", 2)
    graph.add_output(graph.add("tflite.ARG_MAX", graph.add("tflite.SOFTMAX", graph.outputs[0]), 1))
    graph.add_output(graph.add("tflite.GREATER", graph.add("tflite.MEAN", graph.inputs[0], [0]), 0))
    assert [str(v.type) for v in graph.outputs] == ["float32[2, 3]", "int32[2]", "bool[3]"]
    y, best, signs = run_litert(saved(model, tmp_path), {graph.inputs[0].name: x}).values()
    np.testing.assert_allclose(y, 1 / (1 + np.exp(x / 2)), 1e-5)
    assert (best.tolist(), signs.tolist()) == (x.argmin(1).tolist(), (x.mean(0) > 0).tolist())


def test_a_quantized_operator_gets_the_scale_that_litert_needs(tmp_path):
    spec, x = Spec((4,), np.int8, 0.05), np.int8([-100, -9, 0, 60])
    model = loaded(one_operator("RELU", [spec], [spec]))
    graph = model.graph
    halved = TensorType("int8", None, Quantization((0.025,), (0,)))
    graph.insert_after(graph.outputs[0], "tflite.MUL", 0.5, outputs=[halved])
    graph.insert_after(graph.outputs[0], "tflite.LOGISTIC")
    graph.insert_after(graph.outputs[0], "tflite.DEQUANTIZE")
    (y,) = run_litert(saved(model, tmp_path), {graph.inputs[0].name: x}).values()
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-0.025 * x.clip(0))), atol=1 / 256)


def test_an_edited_tflite_option_reaches_the_saved_shapes(tmp_path):
    options = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    pool = one_operator("MAX_POOL_2D", [floats(1, 8, 8, 1)], [floats(1, 4, 4, 1)], **options)
    model = loaded(pool)
    model.graph.node(0).attributes["stride_h"] = 1
    model.save(path := tmp_path / "out.tflite")
    assert bevel.load(path).graph.outputs[0].shape == (1, 8, 4, 1)


@pytest.mark.parametrize(
    ("call", "options", "complaint"),
    [
        (["tflite.LOGISTIK"], {}, "no operator 'LOGISTIK'; did you mean 'LOGISTIC'"),
        (["tflite.SOFTMAX"], {"betta": 1.0}, "no option 'betta'"),
        (["tflite.ADD", 1], {"fused_activation_function": "RELU7"}, "RELU7"),
        (["tflite.ADD", [1, 2]], {}, "do not broadcast"),
        (["tflite.ADD"], {}, r"\(tflite.ADD\): it takes 2 inputs"),
        (["tflite.QUANTIZE"], {}, "give its scale"),
        (["Relu"], {}, "takes TFLite's operators"),
    ],
)
def test_a_tflite_node_that_is_not_valid_is_refused(call, options, complaint):
    graph = loaded(one_operator("NEG", [floats(2, 3)], [floats(2, 3)])).graph
    before = str(graph)
    with pytest.raises(BevelError, match=complaint):
        graph.insert_after(graph.outputs[0], *call, **options)
    assert str(graph) == before


def test_a_graph_that_is_built_from_nothing_is_judged_by_verify():
    with pytest.raises(BevelError, match="no operator 'LOGISTIK'"):
        one_operator("LOGISTIK", [floats(2)], floats(2)).verify()
