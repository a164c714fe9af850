import json
import shlex

import numpy as np
import pytest

import bevel
from bevel.cli import main
from tests.support import onnx_bytes, random_floats
from tests.support.tflite import floats, one_operator, to_bytes

TEXT = "g (float[N,4] x) => (float[N,4] y) { a = Tanh(x) b = MatMul(a, w) y = Relu(b) }"


@pytest.fixture
def models(tmp_path):
    paths = [tmp_path / "good.onnx", tmp_path / "bad.onnx"]
    for path, factor in zip(paths, (1, 1.1), strict=True):
        path.write_bytes(onnx_bytes(TEXT, w=random_floats(4, 4) * np.float32(factor)))
    return list(map(str, paths))


def test_one_model_agrees_on_two_backends(models, capsys):
    assert main(["diff", models[0], "--against", "onnxruntime", "--shape", "9,4"]) == 0
    assert "agree within 0.0002" in capsys.readouterr().out


def test_two_models_that_differ_fail_and_the_worst_layer_is_first(models, capsys):
    assert main(["diff", *models, "--json"]) == 1
    worst, *others = json.loads(capsys.readouterr().out)["layers"]
    assert (worst["value"], worst["nodes"][0]["id"]) == ("b", 1)
    assert worst["added_snr_db"] == pytest.approx(20, abs=0.01)
    assert [layer["added_snr_db"] for layer in others] == ["inf", "inf"]
    assert main(["diff", *models, "--tolerance", "0.2"]) == 0
    assert "1 MatMul" in capsys.readouterr().out


def test_reduce_writes_a_part_that_runs_on_its_inputs(models, tmp_path, capsys):
    part = tmp_path / "part.onnx"
    assert main(["reduce", models[1], str(part), "--baseline", models[0]]) == 0
    assert "node 1 (MatMul)" in capsys.readouterr().out
    assert main(["run", str(part), "--input", str(tmp_path / "part.inputs.npz")]) == 0


def test_reduce_writes_nothing_for_a_model_that_passes(models, tmp_path):
    assert main(["reduce", models[0], str(tmp_path / "part.onnx")]) == 1
    assert not list(tmp_path.glob("part*"))


@pytest.mark.parametrize(
    "options", [["--match", "x"], ["--command", "'"], ["--command", "a", "--match", "("]]
)
def test_a_command_that_cannot_be_read_is_wrong_usage(models, tmp_path, options):
    assert main(["reduce", models[0], str(tmp_path / "part.onnx"), *options]) == 2


def test_the_command_that_is_printed_cuts_out_the_worst_layer(
    models, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    main(["diff", *models])
    assert main(shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]) == 0
    assert [node.op for node in bevel.load("layer.onnx").graph] == ["MatMul"]


def test_stored_outputs_are_a_baseline(models, tmp_path, capsys):
    x = random_floats(3, 4)
    np.savez(tmp_path / "m.outputs.npz", y=np.maximum(np.tanh(x) @ random_floats(4, 4), 0))
    stored = str(tmp_path / "m.outputs.npz")
    assert main(["diff", models[0], "--against", stored]) == 1
    assert "give --input" in capsys.readouterr().err
    np.savez(tmp_path / "m.inputs.npz", x=x)
    assert main(["diff", models[0], "--against", stored]) == 0
    assert main(["diff", stored, models[1]]) == main(["diff", models[1], stored]) == 1
    np.savez(stored, other=x)
    assert main(["diff", stored, models[0]]) == 1
    assert "holds 'other'" in capsys.readouterr().err


def test_litert_is_a_baseline_for_every_layer(models, tmp_path, capsys):
    path = tmp_path / "model.tflite"
    path.write_bytes(to_bytes(one_operator("LOGISTIC", [floats(5, 40)], [floats(5, 40)])))
    assert main(["diff", str(path), "--against", "litert", "--json"]) == 0
    [layer] = json.loads(capsys.readouterr().out)["layers"]
    assert 100 < layer["added_snr_db"] < 200
    assert main(["diff", models[0], "--against", "litert"]) == 1
    assert "TFLite" in capsys.readouterr().err
