import io
import logging
import zipfile

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from circle_schema import circle

import bevel
from bevel import BevelError, Graph
from bevel.formats.tflite import writer
from tests.support import assert_close
from tests.support.tflite import (
    Spec,
    add_operator,
    edited,
    floats,
    one_operator,
    random_feeds,
    run_litert,
    to_bytes,
    weights,
)


def contents(data):
    """A file as LiteRT's schema reads it, with buffers and operator codes in place of indices."""
    model = schema.ModelT.InitFromPackedBuf(data)

    def plain(item, field=""):
        if field in ("buffer", "metadataBuffer") and np.ndim(item) == 0 and item is not None:
            stored = model.buffers[item].data
            return b"" if stored is None else stored.tobytes()
        if field == "opcodeIndex":
            code = model.operatorCodes[item]
            return max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode, code.version
        if isinstance(item, list | np.ndarray):
            return [
                plain(x, field) for x in (item if isinstance(item, list) else item.tolist())
            ] or None
        if hasattr(item, "Pack"):
            skipped = ("buffers", "operatorCodes")
            return {k: plain(v, k) for k, v in vars(item).items() if k not in skipped}
        return item

    return plain(model)


def chain():
    graph = Graph("main", {})
    x = floats(None, 4)
    for seed in range(3):
        (x,) = add_operator(
            graph, "FULLY_CONNECTED", [x, weights(4, 4, seed=seed)], [floats(None, 4)]
        )
    graph.add_output(x)
    return to_bytes(graph)


def with_metadata(data, **entries):
    def edit(model):
        model.metadata = []
        for name, words in entries.items():
            model.metadata.append(schema.MetadataT(name, len(model.buffers)))
            model.buffers.append(schema.BufferT(np.array(words, "<u4").view(np.uint8)))
        main = model.subgraphs[0]
        ports = (
            [schema.TensorMapT("in", main.inputs[0])],
            [schema.TensorMapT("out", main.outputs[0])],
        )
        model.signatureDefs = [schema.SignatureDefT(*ports, "serve", 0)]

    return edited(data, edit)


@pytest.mark.parametrize("name", ["selfie", "pose"])
def test_a_trip_through_circle_loses_nothing(name, real_model, tmp_path):
    original = real_model(name).read_bytes()
    bevel.load(original).save(tmp_path / "model.circle")
    assert (tmp_path / "model.circle").read_bytes()[4:8] == b"CIR0"
    bevel.load(tmp_path / "model.circle").save(tmp_path / "model.tflite")
    written = (tmp_path / "model.tflite").read_bytes()
    assert contents(written) == contents(original)
    feeds = random_feeds(original)
    outputs = [run_litert(data, feeds, reference=False) for data in (written, original)]
    assert_close(*outputs, tolerance=0)
    files = [zipfile.ZipFile(io.BytesIO(data)) for data in (written, original)]
    assert len({tuple((n, z.read(n)) for n in z.namelist()) for z in files}) == 1


def test_onert_runs_a_circle_file(real_model, needs, tmp_path):
    needs("onert")
    from onert import infer

    model, path = bevel.load(real_model("hand")), tmp_path / "hand.circle"
    for node in list(model.graph):  # onert has no float16.
        if node.op_type == "DEQUANTIZE":
            weights = model.graph.add_constant(node.inputs[0].data.astype(np.float32))
            model.graph.replace_uses(node.output, weights)
    model.graph.drop_dead()
    model.save(path)
    feeds = random_feeds(data := to_bytes(model))
    outputs = infer.session(str(path)).infer(list(feeds.values()))
    assert_close(outputs, list(run_litert(data, feeds).values()))


def test_signatures_metadata_and_custom_operators_survive():
    options = np.arange(7, dtype=np.uint8)
    graph = one_operator("tflite.custom.Mine", [floats(None, 2)], floats(2), custom_options=options)
    original = with_metadata(to_bytes(graph), OfflineMemoryAllocation=[1, 2], mine=[3])
    assert contents(to_bytes(bevel.load(to_bytes(bevel.load(original), "circle")))) == contents(
        original
    )


@pytest.mark.parametrize("inline_limit", [writer.MOST_INLINE_BYTES, 0])
def test_weights_are_aligned_inside_the_flatbuffer_or_after_it(inline_limit, monkeypatch):
    expected = run_litert(chain(), feeds := random_feeds(chain()))
    monkeypatch.setattr(writer, "MOST_INLINE_BYTES", inline_limit)
    data = chain()
    monkeypatch.undo()
    for file in (data, to_bytes(bevel.load(data))):
        buffers = schema.ModelT.InitFromPackedBuf(file).buffers[1:]
        assert [b.offset > 1 for b in buffers] == [inline_limit == 0] * 3
        assert all(file.index(v.data.tobytes()) % 16 == 0 for v in bevel.load(file).graph.constants)
        assert_close(run_litert(file, feeds), expected, tolerance=0)


def test_codes_and_fields_are_translated_by_name():
    nibbles = Spec((3,), ml_dtypes.uint4, 0.5, data=np.array([1, 15, 7], ml_dtypes.uint4))
    graph = one_operator("BATCH_MATMUL", [floats(3), nibbles], floats(3), adj_y=True)

    def add_blocks(model):
        quantization = model.subgraphs[0].tensors[1].quantization
        quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
        quantization.details = schema.BlockwiseQuantizationT(0, -1, 3)

    data = to_bytes(bevel.load(edited(to_bytes(graph), add_blocks)), "circle")
    model = circle.Model.ModelT.InitFromPackedBuf(data)
    tensor, (operator,) = model.subgraphs[0].tensors[1], model.subgraphs[0].operators
    assert tensor.type == circle.TensorType.TensorType.UINT4
    assert model.buffers[tensor.buffer].data.tolist() == [0xF1, 0x07]
    assert isinstance(
        tensor.quantization.details, circle.BlockwiseQuantization.BlockwiseQuantizationT
    )
    assert (operator.builtinOptions.adjointLhs, operator.builtinOptions.adjointRhs) == (False, True)
    assert bevel.load(data).graph.constants[0].data.tolist() == [1, 15, 7]


@pytest.mark.parametrize(
    ("op", "dtype", "source", "target", "named"),
    [
        ("circle.RMS_NORM", np.float32, "circle", "tflite", "RMS_NORM"),
        ("RELU", ml_dtypes.int2, "tflite", "circle", "INT2"),
        ("RELU", np.float32, "tflite", "onnx", "ONNX"),
    ],
)
def test_what_the_target_cannot_hold_is_refused_by_name(op, dtype, source, target, named, tmp_path):
    model = bevel.load(to_bytes(one_operator(op, [Spec((4,), dtype)], floats(4)), source))
    with pytest.raises(BevelError, match=named):
        model.save(tmp_path / f"model.{target}")
    assert not list(tmp_path.iterdir())


def test_strings_are_stored_as_litert_reads_them():
    words = np.array(["", "añejo", "b"], object)
    data = to_bytes(one_operator("GATHER", [words, np.int32([1, 0])], Spec((2,), object)))
    assert next(iter(run_litert(data, {}).values())).tolist() == ["añejo".encode(), b""]
    assert bevel.load(data).graph.constants[0].data.tolist() == words.tolist()


def test_a_cut_mends_what_it_makes_stale(caplog):
    origins = [3, 0, 1, 10, 1, 2, 11, 12, 2, 1, 13]
    whole = with_metadata(chain(), OfflineMemoryAllocation=[1], ONE_op_table=origins, mine=[7])
    with caplog.at_level(logging.INFO, "bevel"):
        part = to_bytes(bevel.select(bevel.load(whole), ids="1-2"))
    assert "OfflineMemoryAllocation" in caplog.text and "'serve'" in caplog.text
    fields = contents(part)
    metadata = {m["name"]: np.frombuffer(m["buffer"], "<u4").tolist() for m in fields["metadata"]}
    assert metadata == {b"ONE_op_table": [2, 0, 2, 11, 12, 1, 1, 13], b"mine": [7]}
    (signature,), (main,) = fields["signatureDefs"], fields["subgraphs"]
    assert [entry["tensorIndex"] for entry in signature["inputs"]] == main["inputs"]
    assert signature["outputs"] == [{"name": b"out", "tensorIndex": main["outputs"][0]}]
    assert len(schema.ModelT.InitFromPackedBuf(part).buffers) == 1 + 2 + 2


def test_a_cut_that_gives_out_weights_warns_of_xnnpack(caplog):
    graph = Graph("main", {})
    (w,) = add_operator(graph, "DEQUANTIZE", [weights(4, dtype=np.float16)], [floats(4)])
    graph.set_outputs(add_operator(graph, "ADD", [floats(4), w], [floats(4)]))
    model = bevel.load(to_bytes(graph))
    assert [node.op_type for node in bevel.select(model, ids="1").graph] == ["DEQUANTIZE", "ADD"]
    assert "XNNPACK" not in caplog.text
    bevel.select(model, ids="0")
    assert "XNNPACK" in caplog.text


@pytest.mark.parametrize("name", ["face", "pose"])
def test_random_selections_reproduce_the_whole_model_in_litert(name, real_model):
    data = real_model(name).read_bytes()
    model, random = bevel.load(data), np.random.default_rng(5)
    tensors = run_litert(data, random_feeds(data), every_tensor=True)
    working = [node.id for node in model.graph if node.op_type not in ("DEQUANTIZE", "DENSIFY")]
    for start in random.integers(0, len(working) - 8, 4):
        ids = random.choice(working[start : start + 8], 5, replace=False)
        part = bevel.select(model, ids=",".join(map(str, ids)))
        feeds = {value.name: tensors[value.name] for value in part.graph.inputs}
        outputs = run_litert(to_bytes(part), feeds, reference=False)
        assert_close(outputs, {name: tensors[name] for name in outputs})


def _main(model):
    return model.subgraphs[0]


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda m: setattr(_main(m).operators[0], "inputs", [0, 99]), "tensor 99 is outside"),
        (lambda m: setattr(_main(m).operators[0], "opcodeIndex", 5), "operator code 5 is outside"),
        (lambda m: setattr(_main(m).tensors[1], "buffer", 50), "buffer 50 is outside"),
        (lambda m: setattr(_main(m).tensors[1], "shape", [4, 9]), "holds 64 bytes"),
        (lambda m: setattr(_main(m).operators[1], "outputs", [2]), "written twice"),
        (lambda m: setattr(_main(m).operators[0], "inputs", [6, 1]), "cycle"),
        (lambda m: setattr(m.buffers[1], "offset", 1 << 40), "truncated"),
        (lambda m: setattr(m, "version", 9), "version 9"),
        (lambda m: setattr(m, "subgraphs", []), "no subgraph"),
    ],
)
def test_a_damaged_file_gets_its_cause(edit, complaint):
    with pytest.raises(BevelError, match=complaint):
        bevel.load(edited(chain(), edit))


def test_a_truncated_file_is_refused():
    data = chain()
    for length in range(8, len(data) - 16, 37):
        with pytest.raises(BevelError):
            bevel.load(data[:length])
