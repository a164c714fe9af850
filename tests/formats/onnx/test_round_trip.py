import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import bevel
from bevel.formats.onnx import write_model
from tests.support import assert_close, onnx_bytes, onnx_model, random_floats, run_onnxruntime

ADD = "g (float[N, 2] x) => (float[N, 2] y) { y = Add(x, b) }"
X, B = random_floats(3, 2), random_floats(2)


def saved_again(proto, folder):
    bevel.load(proto.SerializeToString()).save(folder / "again.onnx")
    return onnx.load(folder / "again.onnx")


@pytest.mark.parametrize(
    "name",
    [
        "minilm", "minilm-int8", "whisper-encoder", "whisper-decoder", "piper", "resnet50",
        "silero", "silero5", "ocr-det", "ocr-cls",
    ],
)  # fmt: skip
def test_a_real_model_is_saved_as_it_was_loaded(name, real_model, tmp_path):
    bevel.load(real_model(name)).save(tmp_path / "again.onnx")
    is_equal = onnx.load(tmp_path / "again.onnx") == onnx.load(real_model(name))
    (tmp_path / "again.onnx").unlink()
    assert is_equal


def test_metadata_functions_and_unknown_operators_are_kept(tmp_path):
    proto = onnx_model(
        """<ir_version: 10, opset_import: ["": 21, "acme.ops": 3, "local": 1, "unused": 2],
            producer_name: "p", model_version: 4, doc_string: "about", metadata_props: ["k": "v"]>
        g (float[N, ?] x, float[2] b) => (float[N, -1] y, seq(float[2]) s) <float[N, 2] t> {
            [first] t = acme.ops.Blend<mode = "a", sizes = [1, 2], gain = 0.1>(x, , b)
            y = local.Twice:fast(t)
            k = Constant<value = float[2] two {1, 2}>()
            s = SequenceConstruct(k)
        }
        <domain: "local", opset_import: ["": 21], overload: "fast">
        Twice (a) => (b) { b = Add(a, a) }""",
        b=B,
        unread=np.ones((40, 40), "f"),
    )
    graph, node = proto.graph, proto.graph.node[0]
    for part in (graph, node, graph.input[0], graph.initializer[0], graph.value_info[0]):
        part.doc_string = "doc"
        part.metadata_props.add(key="key", value="value")
    node.attribute[0].doc_string = "doc"
    node.attribute.add(name="none", type=onnx.AttributeProto.FLOATS)
    node.attribute.append(helper.make_attribute("blob", b"\xff\x00"))
    node.attribute.append(helper.make_attribute("type", graph.output[1].type))
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.quantization_annotation.add(tensor_name="t")
    graph.value_info.append(helper.make_tensor_value_info("stale", 1, [1]))
    table = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    graph.input.append(helper.make_value_info("table", table))
    assert saved_again(proto, tmp_path) == proto


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("count", [5, 2049])
def test_weights_of_every_type_are_kept(raw, count, tmp_path):
    proto, expected = onnx_model(ADD, b=B), {}
    for code in helper.get_all_tensor_dtypes():
        dtype = helper.tensor_dtype_to_np_dtype(code)
        array = expected[f"w{code}"] = (np.arange(count) % 2 + (dtype != ml_dtypes.int2)).astype(
            str if dtype.hasobject else dtype
        )
        typed = helper.make_tensor(f"w{code}", code, [count], array)
        proto.graph.initializer.append(numpy_helper.from_array(array, typed.name) if raw else typed)
    values = bevel.load(proto.SerializeToString()).graph.values
    assert all(values[name].data.tolist() == array.tolist() for name, array in expected.items())
    assert saved_again(proto, tmp_path) == proto


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [2, 1]]])
def test_a_sparse_weight_is_read_dense_and_written_sparse(indices, tmp_path):
    proto = onnx_model(ADD)
    values, places = numpy_helper.from_array(B, "b"), numpy_helper.from_array(np.array(indices))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3, 2]))
    dense = bevel.load(proto.SerializeToString()).graph.values["b"].data
    assert dense.tolist() == [[0, B[0]], [0, 0], [0, B[1]]]
    assert saved_again(proto, tmp_path) == proto


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, ["x"]), (8, ["b", "x"])])
def test_a_weight_listed_as_an_input_can_be_overridden_from_ir_4(ir_version, inputs, tmp_path):
    proto = onnx_model("g (float[2] b, float[2] x) => (float[2] y) { y = Add(x, b) }", 8, b=B)
    proto.ir_version = ir_version
    graph = bevel.load(proto.SerializeToString()).graph
    assert [value.name for value in graph.inputs] == inputs
    assert (graph.values["b"].constant is None) == (ir_version >= 4)
    assert saved_again(proto, tmp_path) == proto


def test_unsorted_nodes_keep_their_ids_and_are_written_sorted(tmp_path):
    proto = onnx_model("g (float[2] x) => (float[2] y) { y = Neg(t) t = Abs(x) }")
    graph = bevel.load(proto.SerializeToString()).graph
    assert [(node.id, node.op) for node in graph] == [(1, "Abs"), (0, "Neg")]
    onnx.checker.check_model(saved_again(proto, tmp_path))


def test_open_dims_are_symbols_of_their_own():
    proto = onnx_model("g (float[?, -1, N, N, 0] x) => (float y) { y = Size(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "?"
    x = bevel.load(proto.SerializeToString()).graph.inputs[0]
    assert str(x.type) == "float32[x[0], x[1], x[2], N, 0]"


NESTED = """g (float[2] x, float[2] z, bool c) => (float[2] y) {
    y = If(c) <
        then_branch = a () => (float[2] p) { t = Add(x, x) p = Clip(t, , top) },
        else_branch = b () => (float[2] q) {
            q = If(c) <then_branch = d () => (float[2] t) { t = Neg(x) },
                       else_branch = e () => (float[2] z) {}>
        }>
}"""


def test_each_outer_value_enters_once_and_both_branches_share_it():
    (node,) = bevel.load(onnx_bytes(NESTED, top=np.float32(1))).graph
    assert sorted(value.name for value in node.captures) == ["c", "top", "x", "z"]
    for body in node.subgraphs:
        assert [v.name for v in body.captures] == [v.name for v in node.captures]
    clip = list(node.attributes["then_branch"])[1]
    assert [value and value.name for value in clip.inputs] == ["t", None, "top"]
    assert str(clip) == "node 1 (Clip) in 0/then_branch"


@pytest.mark.parametrize("taken", [True, False])
def test_bodies_follow_a_renamed_outer_value_and_give_way_to_its_name(taken):
    model = bevel.load(onnx_bytes(NESTED, top=np.float32(1)))
    model.graph.rename(model.graph.values["x"], "t")
    proto = write_model(model)
    onnx.checker.check_model(proto, full_check=True)
    result = run_onnxruntime(proto, {"t": X[0], "z": B, "c": np.array(taken)})
    assert_close(result["y"], np.minimum(2 * X[0], 1) if taken else B)


@pytest.mark.parametrize("name", ["m.ONNX", "m", "é b.onnx", "m.json", "m.textproto", "m.onnxtxt"])
def test_the_form_is_written_by_suffix_and_read_by_content(name, tmp_path):
    bevel.load(onnx_bytes(ADD, b=np.array([1, 2], "f"))).save(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    assert (b"\x08" in data) == (name[-4:].lower() in ("onnx", "m"))
    for source in (tmp_path / name, data):
        result = run_onnxruntime(write_model(bevel.load(source)), {"x": X})
        assert_close(result["y"], X + np.array([1, 2], "f"))


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    model = bevel.load(onnx_bytes(ADD, b=B))
    model.save(tmp_path / "m.onnx")
    before = (tmp_path / "m.onnx").read_bytes()
    model.graph.add("bevel.Private", model.graph.inputs[0])
    with pytest.raises(bevel.BevelError, match="not an ONNX operator"):
        model.save(tmp_path / "m.onnx")
    with pytest.raises(bevel.BevelError, match="converting between ONNX and TFLite"):
        model.save(tmp_path / "m.tflite")
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("m.onnx", before)]
