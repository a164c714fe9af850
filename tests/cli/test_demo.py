import json

import onnx
import pytest

import bevel
from bevel.cli import main
from bevel.tools.demo import demo_model
from tests.support import assert_close, random_floats, run_onnxruntime


def test_the_demo_shows_fusion_and_saves_a_valid_model(tmp_path, capsys):
    assert main(["demo", "--save", str(tmp_path / "m.onnx")]) == 0
    out = capsys.readouterr().out
    assert "The outputs agree" in out
    assert any("Softmax" in line and line.count("MatMul") >= 2 for line in out.splitlines())
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)


def test_the_demo_reports_as_json(capsys):
    assert main(["demo", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert {"Shape", "Split"} <= set(report["free"])
    assert all(run["error"] < 2e-4 for run in report["runs"])


@pytest.mark.parametrize(("loudness", "is_limited"), [(0.1, False), (10, True)])
def test_both_branches_of_the_demo_model_match_onnxruntime(loudness, is_limited, tmp_path):
    demo_model().save(tmp_path / "m.onnx")
    feeds = {"x": loudness * random_floats(2, 17, 64)}
    outputs = bevel.Session(tmp_path / "m.onnx", backends=["cpu"]).run(feeds)
    assert_close(outputs, run_onnxruntime(tmp_path / "m.onnx", feeds))
    assert (outputs["y"].max() == pytest.approx(4)) == is_limited
