import json
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest

import bevel.compat.onnxruntime as ort
from bevel import BevelError
from tests.support import assert_close, onnx_model, random_floats

FEEDS = {"x": random_floats(2, 3), "n": np.array(4)}


@pytest.fixture(scope="module")
def model():
    text = """graph_name (float[batch, ?] x, int64 n, float[1] bias)
        => (float[batch, ?] y, double twice, seq(float[?, ?]) pair) {
        y = Add(x, bias)
        wide = Cast<to = 11>(n)
        twice = Add(wide, wide)
        pair = SequenceConstruct(x, y)
    }"""
    proto = onnx_model(text, bias=np.float32([0.5]))
    proto.producer_name, proto.model_version, proto.doc_string = "me", 7, "about"
    proto.graph.doc_string = "about the graph"
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    return proto.SerializeToString()


@pytest.mark.parametrize("names", [None, [], ["twice"], ["twice", "y", "twice"]])
def test_run_gives_the_same_list(model, names):
    ours, theirs = (module.InferenceSession(model).run(names, FEEDS) for module in (ort, real))
    assert isinstance(ours, list)
    assert_close(ours, theirs)


@pytest.mark.parametrize("getter", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_inputs_and_outputs_are_described_alike(model, getter):
    ours, theirs = (
        [(a.name, a.type, a.shape) for a in getattr(module.InferenceSession(model), getter)()]
        for module in (ort, real)
    )
    assert ours == theirs


def test_metadata_is_the_same(model, tmp_path):
    (tmp_path / "m.onnx").write_bytes(model)
    ours, theirs = (m.InferenceSession(tmp_path / "m.onnx").get_modelmeta() for m in (ort, real))
    assert vars(ours) == {name: getattr(theirs, name) for name in dir(theirs) if name[0] != "_"}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_option_exists_with_the_same_default(name):
    ours, theirs = getattr(ort, name)(), getattr(real, name)()
    for option in dir(theirs):
        if option[0] != "_" and not callable(default := getattr(theirs, option)):
            assert getattr(ours, option) == getattr(default, "value", default), option


def test_options_that_write_files_are_honoured(model, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    session = ort.InferenceSession(model, options)
    outputs = session.run(None, FEEDS)
    assert_close(outputs, real.InferenceSession(tmp_path / "optimized.onnx").run(None, FEEDS))
    assert json.loads(Path(session.end_profiling()).read_text())


@pytest.mark.parametrize(
    ("attempt", "name"),
    [
        (lambda m: ort.SessionOptions().register_custom_ops_library("ops.so"), "custom_ops"),
        (lambda m: ort.SessionOptions().add_initializer("bias", None), "add_initializer"),
        (
            lambda m: ort.SessionOptions().add_session_config_entry("ep.context_enable", "1"),
            "ep.context_enable",
        ),
        (lambda m: ort.InferenceSession(m, providers=["CUDAExecutionProvider"]), "CUDAExec"),
        (lambda m: ort.InferenceSession(m, read_config_from_model=True), "read_config_from"),
        (lambda m: ort.OrtValue.ortvalue_from_numpy(np.ones(1), "cuda"), "cuda"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(model, attempt, name):
    with pytest.raises(BevelError, match=name):
        attempt(model)


def test_an_absent_provider_with_a_listed_fallback_gives_a_warning(model):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(model, providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_io_binding_writes_into_the_callers_array(model):
    session, y = ort.InferenceSession(model), np.zeros((2, 3), np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("n", FEEDS["n"])
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(FEEDS["x"]))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    binding.bind_output("twice")
    session.run_with_iobinding(binding)
    assert_close(y, FEEDS["x"] + 0.5)
    assert_close(binding.copy_outputs_to_cpu(), [y, np.array(8.0)])


def test_run_async_reports_results_and_errors(model):
    session, replies = ort.InferenceSession(model), queue.Queue()
    session.run_async(["twice"], FEEDS, lambda *reply: replies.put(reply), "mine")
    assert replies.get(timeout=60) == ([8.0], "mine", "")
    session.run_async(None, {"x": FEEDS["x"]}, lambda *reply: replies.put(reply), None)
    assert "'n'" in replies.get(timeout=60)[2]


READ_A_LINE = """
import json, sys
from pathlib import Path
from PIL import Image, ImageDraw, ImageFont

if sys.argv[1] == "bevel":
    import bevel.compat.onnxruntime
    bevel.compat.onnxruntime.install()
import rapidocr

image = Image.new("RGB", (480, 96), "white")
ImageDraw.Draw(image).text((20, 24), sys.argv[2], "black", ImageFont.load_default(36))
models = Path(rapidocr.__file__).parent / "models"
settings = {
    f"{task}.model_path": str(next(models.glob(f"*_{task.lower()}_*.onnx")))
    for task in ("Det", "Cls", "Rec")
}
result = rapidocr.RapidOCR(params={**settings, "Det.limit_side_len": 96})(image)
is_real = sys.modules["onnxruntime.capi"].__name__ == "onnxruntime.capi"
print(json.dumps([is_real, result.txts, result.boxes.tolist(), list(map(float, result.scores))]))
"""


def test_rapidocr_reads_a_line_as_it_does_with_onnxruntime(needs):
    needs("rapidocr")
    line = "Bevel reads 42 lines"
    ours, theirs = (
        json.loads(subprocess.check_output([sys.executable, "-c", READ_A_LINE, engine, line]))
        for engine in ("bevel", "onnxruntime")
    )
    assert (ours[0], theirs[0]) == (False, True)
    assert ours[1] == theirs[1] == [line]
    assert ours[2] == theirs[2]
    assert ours[3] == pytest.approx(theirs[3], abs=1e-3)


def test_a_session_speaks_of_the_file_that_it_opened(model, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(model)
    cold, warm = ort.InferenceSession(path), ort.InferenceSession(path)
    onnx.save(onnx_model("other (float x) => (float y) { y = Neg(x) }"), path)
    for session in (cold, warm):
        about = session.get_modelmeta()
        assert (about.graph_name, about.producer_name, about.version) == ("graph_name", "me", 7)
        with pytest.raises(BevelError, match="has changed"):
            session.set_providers(["CPUExecutionProvider"])
