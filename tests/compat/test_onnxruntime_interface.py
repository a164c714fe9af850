"""Bevel's ONNX Runtime interface against the real one, name by name and fault by fault."""

import inspect
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as real
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as real_state

import bevel.compat.onnxruntime as ort
from bevel import BevelError
from bevel.compat.onnxruntime.options import process_settings
from bevel.compat.onnxruntime.unavailable import UNAVAILABLE
from tests.support import assert_close, onnx_bytes, random_floats

# What the real package only happens to hold, from importing itself.
LEFTOVERS = {"contextlib", "import_capi_exception", "onnxruntime_validation"}
TOOLS = {"backend", "datasets", "quantization", "tools", "transformers"}
NEG = onnx_bytes("g (float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }")
X = random_floats(2, 3)


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def takes_all(ours, theirs):
    """Whether the parameters have the same order, names and defaults."""
    mine, model = (
        [p for p in inspect.signature(f).parameters.values() if p.name != "self"]
        for f in (ours, theirs)
    )
    return len(mine) == len(model) and all(
        (a.name == b.name or b.kind is b.POSITIONAL_ONLY) and b.default in (a.default, b.empty)
        for a, b in zip(mine, model, strict=True)
    )


@pytest.mark.parametrize("name", sorted(set(public(real)) - LEFTOVERS - TOOLS - {"capi"}))
def test_every_name_is_there_with_its_members_or_is_refused(name):
    ours, theirs = getattr(ort, name), getattr(real, name)
    if name in UNAVAILABLE:
        with pytest.raises(BevelError, match=name):
            ours()
    elif hasattr(theirs, "__members__"):
        members = [{k: int(v) for k, v in kind.__members__.items()} for kind in (ours, theirs)]
        assert members[0] == members[1]
    elif isinstance(theirs, str):
        assert isinstance(ours, str)
    elif name not in ("SessionIOBinding", "OrtArenaCfg") and isinstance(theirs, type):
        samples = {"NodeArg": "get_inputs", "ModelMetadata": "get_modelmeta"}
        if name in samples:
            [ours] = np.ravel(getattr(ort.InferenceSession(NEG), samples[name])())
        assert set(public(theirs)) <= set(public(ours))
        for member in public(theirs):
            mine, model = getattr(ours, member), getattr(theirs, member)
            if inspect.isroutine(model) and hasattr(model, "__code__"):
                assert mine.__qualname__.startswith("refused.") or takes_all(mine, model), member


def test_every_kind_of_error_can_be_named():
    for name, kind in vars(real_state).items():
        if isinstance(kind, type) and issubclass(kind, Exception):
            assert issubclass(getattr(ort.capi.onnxruntime_pybind11_state, name), BevelError)


def run_sum(module, **feeds):
    text = "g (float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }"
    module.InferenceSession(onnx_bytes(text)).run(feeds.pop("outputs", None), feeds)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda m: run_sum(m, a=X[0]),
        lambda m: run_sum(m, a=X[0], c=X[0]),
        lambda m: run_sum(m, a=X[0], b=X[0], c=X[0]),
        lambda m: run_sum(m, a=X[0], b=X),
        lambda m: run_sum(m, a=X[0], b=np.ones(3)),
        lambda m: run_sum(m, a=X[0], b=X[0], outputs=["z"]),
        lambda m: run_sum(m, a=X[0], b=X[0, :2]),
        lambda m: m.InferenceSession("absent.onnx"),
        lambda m: m.InferenceSession(NEG[:30]),
        lambda m: m.InferenceSession(3),
        lambda m: m.InferenceSession(onnx_bytes("g (float x) => (float y) { y = Unheard(x) }")),
        lambda m: m.SessionOptions().get_session_config_entry("unset"),
    ],
)
def test_an_error_is_caught_by_the_same_name(attempt):
    with pytest.raises(Exception, match=r"\w") as theirs:
        attempt(real)
    with pytest.raises(BevelError) as ours:
        attempt(ort)
    assert isinstance(ours.value, getattr(ort.capi, theirs.typename, theirs.type))


@pytest.mark.parametrize(
    "text",
    [
        "g (float[N, 3] x) => (y) { y = Neg(x) }",
        "g (float[N, 3] x) => (float[?, ?] y) { y = Neg(x) }",
        "g (float[N, 3] x) => (float[A, B] y) { y = Neg(x) }",
        "g (float[N, 3] x) => (float[] y) { y = Concat<axis = 0>(x, x) }",
        "g (float[?, 3] x) => (float[] y) { y = Transpose(x) }",
        "g (float[] x) => (float[] y) { y = Neg(x) }",
        "g (float[N, 3] x) => (int64[] y) { y = NonZero(x) }",
    ],
)
def test_outputs_gain_what_inference_knows(text):
    [ours], [theirs] = (m.InferenceSession(onnx_bytes(text)).get_outputs() for m in (ort, real))
    assert repr(ours) == repr(pickle.loads(pickle.dumps(ours))) == str(theirs)


def test_a_map_is_described_with_its_keys():
    model = onnx_bytes(
        """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]>
        g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(row) }"""
    )
    ours, theirs = (m.InferenceSession(model) for m in (ort, real))
    for getter in ("get_inputs", "get_outputs"):
        assert str(getattr(ours, getter)()[0]) == str(getattr(theirs, getter)()[0])


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (3,)])
def test_a_scalar_may_be_fed_at_any_rank(shape):
    text = "g (float[N, 3] x, float s) => (float[N, 3] y, float t) { y = Mul(x, s) t = Neg(s) }"
    feeds = {"x": X, "s": np.full(shape, 2, np.float32)}
    ours, theirs = (m.InferenceSession(onnx_bytes(text)).run(None, feeds) for m in (ort, real))
    assert [a.shape for a in ours] == [a.shape for a in theirs]
    assert_close(ours, theirs)


@pytest.mark.parametrize("module", [ort, real])
def test_values_share_their_memory(module):
    x = X.copy()
    value = module.OrtValue.ortvalue_from_numpy(x)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (x.ctypes.data, 24)
    assert np.shares_memory(np.asarray(value), x) and np.shares_memory(np.from_dlpack(value), x)
    assert np.asarray(value, np.float64).tolist() == X.tolist()
    half = module.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(2, np.uint16), 16)
    assert (half.data_type(), half.element_type()) == ("tensor(bfloat16)", 16)


@pytest.mark.parametrize("module", [ort, real])
@pytest.mark.parametrize("element_type", [np.float32, 1])
def test_a_binding_by_address_reads_and_writes_on_each_run(module, element_type):
    session, x, y = module.InferenceSession(NEG), X.copy(), np.zeros(6, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, x.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert y.tolist() == (-x).ravel().tolist()
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data
    binding.bind_output("y", "cpu", 0, element_type, (1, 3), y.ctypes.data)
    with pytest.raises(Exception, match=r"\b(y|shape)\b"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("module", [ort, real])
def test_a_profile_is_a_list_of_events(module, tmp_path):
    options = module.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = module.InferenceSession(NEG, options)
    session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    [node] = [event for event in events if event["cat"] == "Node"]
    assert (node["name"], type(node["dur"])) == ("Neg_0_kernel_time", int)
    assert (node["args"]["op_name"], node["args"]["provider"]) == ("Neg", "CPUExecutionProvider")
    assert "model_run" in [event["name"] for event in events]


@pytest.mark.parametrize("module", [ort, real])
def test_set_seed_makes_random_operators_repeat(module, monkeypatch):
    monkeypatch.setattr(process_settings, "seed", None)
    model = onnx_bytes(
        """g () => (float[4] a, float[4] b) {
        a = RandomUniform<shape = [4]>()  b = RandomUniform<shape = [4]>() }"""
    )

    def draws(seed):
        module.set_seed(seed)
        session = module.InferenceSession(model)
        return [tuple(drawn) for _ in range(2) for drawn in session.run(None, {})]

    first = draws(3)
    assert first == draws(3) and len({*first, *draws(40)}) == 8


INSTALLED = """
import sys
import numpy as np
import bevel.compat.onnxruntime as ort

if sys.argv[2] == "late":
    import onnxruntime
ort.install()
import onnxruntime, onnxruntime.capi._pybind_state as state
from onnxruntime import datasets
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

assert onnxruntime is ort and InferenceSession is state.InferenceSession is ort.InferenceSession
assert datasets.get_example("sigmoid.onnx")
assert ("onnxruntime_pybind11_state" in open("/proc/self/maps").read()) == (sys.argv[2] == "late")

import bevel

session = bevel.Session(sys.argv[1], backends=["onnxruntime"])
assert session.run({"x": [[1, 2, 3]]})["y"].tolist() == [[-1, -2, -3]]
assert "onnxruntime_pybind11_state" in open("/proc/self/maps").read()
assert sys.modules["onnxruntime"] is ort and sys.modules["onnxruntime.capi"] is ort.capi
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc for the libraries loaded")
@pytest.mark.parametrize("when", ["early", "late"])
def test_after_install_only_the_backend_reaches_the_real_package(when, tmp_path):
    (tmp_path / "m.onnx").write_bytes(NEG)
    subprocess.run([sys.executable, "-c", INSTALLED, tmp_path / "m.onnx", when], check=True)
