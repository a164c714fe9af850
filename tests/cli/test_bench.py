import json
import sys

import pytest

from bevel.cli import main
from bevel.tools.demo import demo_model
from tests.support import onnx_bytes


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    demo_model().save("m.onnx")
    return tmp_path


def bench(words, model="m.onnx"):
    return main(["bench", str(model), "--seconds", "0.01", "--threads", "1", *words.split()])


def test_peers_are_timed_and_compared(capsys, needs):
    needs("openvino")
    assert bench("--shape 2,9,64 --against onnxruntime,openvino --json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["shapes"] == {"x": [2, 9, 64]}
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert list(report["against"]) == ["onnxruntime", "openvino"]
    for peer in report["against"].values():
        assert peer["error"] < 1e-5
        assert peer["ratio"] == peer["median_ms"] / report["median_ms"]


def test_a_tflite_model_is_compared_with_litert(real_model, capsys):
    assert bench("--against litert", real_model("face")) == 0
    assert "outputs agree" in capsys.readouterr().out


def test_outputs_that_differ_fail_the_command(folder, capsys):
    text = "g (float[64] x) => (float[64] y) { y = RandomNormalLike(x) }"
    (folder / "noise.onnx").write_bytes(onnx_bytes(text))
    assert bench("--against onnxruntime", "noise.onnx") == 1
    out, err = capsys.readouterr()
    assert "DIFFER" in out
    assert "draws random numbers" in err


def test_an_absent_or_unknown_peer_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert bench("--against openvino") == 1
    assert "pip install openvino" in capsys.readouterr().err
    assert bench("--against other") == 2


def test_the_profile_and_its_trace_name_the_files_nodes(folder, capsys):
    assert bench("--profile --trace trace.json --html page.html --json") == 0
    kernels = json.loads(capsys.readouterr().out)["kernels"]
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
    assert next(k for k in kernels if "qkv/matmul" in k["nodes"])["gflops"] > 0
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert sum(s["dur"] for s in slices) == pytest.approx(1e3 * sum(k["ms"] for k in kernels))
    assert [s["ts"] for s in slices] == sorted(s["ts"] for s in slices)
    assert "qkv/matmul" in (folder / "page.html").read_text()
