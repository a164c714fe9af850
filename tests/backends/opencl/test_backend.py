import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bevel
from benchmarks import feeds
from bevel.tools.peers import open_peer
from tests.support import assert_close, onnx_bytes, random_floats

W = random_floats(8, 8)
TWICE = onnx_bytes(
    "g (float[B,N,8] x) => (y) { a = MatMul(x, w) [middle] b = Neg(a) y = MatMul(b, w) }", w=W
)


@pytest.mark.parametrize(
    ("name", "peer", "given"),
    [
        ("minilm", "onnxruntime", [feeds.minilm(2, 19, padded=True), feeds.minilm(1, 5)]),
        ("silero", "onnxruntime", [feeds.silero(), feeds.silero(batch=3)]),
        ("face", "litert", [feeds.image("input", 1, 128, 128, 3)]),
    ],
    ids=["minilm", "silero", "face"],
)
def test_a_real_model_runs_on_the_device_and_matches_its_peer(real_model, name, peer, given):
    session = bevel.Session(real_model(name), backends=["opencl", "cpu"], threads=1)
    judge = open_peer(peer, real_model(name), threads=1)
    for feed in given:
        expected = judge.run(feed)
        outputs = session.run(feed)
        assert_close({name: outputs[name] for name in expected}, expected)
    flops = session.plan(given[0]).flops
    assert flops["opencl"] > 0.9 * sum(flops.values())


def test_a_device_is_chosen_by_number_or_name():
    import pyopencl

    device = pyopencl.get_platforms()[0].get_devices()[0]
    for choice in ("0", device.name.strip()[:6].upper()):
        plan = bevel.Session(TWICE, backends=[f"opencl:{choice}"]).plan({"x": (1, 2, 8)})
        assert [(p.backend, p.memory) for p in plan.partitions] == [
            (f"opencl:{choice}", "opencl:0")
        ]
    with pytest.raises(bevel.BevelError, match="no OpenCL device '99'; opencl:0 is"):
        bevel.Session(TWICE, backends=["opencl:99", "cpu"])


def test_a_missing_driver_or_package_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("pyopencl.get_platforms", list)
    with pytest.raises(bevel.BevelError, match="pocl-opencl-icd"):
        bevel.Session(TWICE, backends=["opencl", "cpu"])
    for name in [name for name in sys.modules if name.startswith("bevel.backends.opencl.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    with pytest.raises(bevel.BevelError, match=r"pip install 'bevel\[opencl\]'"):
        bevel.Session(TWICE, backends=["opencl", "cpu"])


def test_what_it_declines_falls_back_with_a_reason():
    model = onnx_bytes("g (double[4] x) => (y) { y = Add(x, x) }")
    (fallback,) = bevel.Session(model, backends=["opencl", "cpu"]).plan().fallbacks
    assert fallback.reasons == (("opencl", "its kernel does not take float64"),)


def test_weights_are_uploaded_once_and_new_shapes_build_nothing(monkeypatch):
    from bevel.backends.opencl.device import Device

    weights = random_floats(8, 8, seed=5)
    text = "g (float[B,N,8] x) => (y) { a = MatMul(x, w) b = Neg(a) y = MatMul(b, w) }"
    uploads, upload = [], Device.upload
    monkeypatch.setattr(Device, "upload", lambda d, x: uploads.append(x.tobytes()) or upload(d, x))
    session = bevel.Session(onnx_bytes(text, w=weights), backends="opencl", pins={"Neg": "cpu"})
    for length in (3, 50, 7):
        x = random_floats(1, length, 8)
        assert_close(session.run({"x": x})["y"], -(x @ weights) @ weights)
        monkeypatch.setattr(Device, "_build", None)
    assert uploads.count(weights.tobytes()) == 1


def test_threads_share_a_session():
    session = bevel.Session(TWICE, backends=["opencl"], pins={"middle": "reference"})
    given = [random_floats(2, 1 + seed % 5, 8, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run({"x": x})["y"], given))
    assert_close(results, [-(x @ W) @ W for x in given])


def test_the_profile_has_the_devices_kernels_and_the_copies():
    session = bevel.Session(TWICE, backends=["opencl"], pins={"middle": "reference"})
    timings = session.profile({"x": random_floats(1, 4, 8)}, runs=2).timings
    assert [t.backend for t in timings] == [
        "copy",
        "opencl",
        "copy",
        "reference",
        "copy",
        "opencl",
        "copy",
    ]
    assert all(timing.seconds > 0 for timing in timings)


def test_a_forked_child_is_refused_and_does_not_hang(monkeypatch):
    session = bevel.Session(TWICE, backends=["opencl"])
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(bevel.BevelError, match="spawn"):
        session.run({"x": np.zeros((1, 1, 8), "f")})
