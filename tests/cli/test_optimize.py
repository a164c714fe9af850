import json
import sys

import numpy as np
import pytest

import bevel
from bevel.cli import main
from tests.support import onnx_bytes, random_floats

TEXT = """g (float[N, 4] x) => (float[N, 4] y) {
    t = Transpose(w) h = MatMul(x, t) noise = RandomNormalLike(h) i = Identity(noise) y = Add(h, i)
}"""


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "in.onnx").write_bytes(onnx_bytes(TEXT, w=random_floats(4, 4)))
    return str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx")


def report(arguments, capsys):
    assert main(["optimize", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_prints_what_changed(paths, capsys):
    assert main(["optimize", *paths]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows[:4] == [
        ["before", "after"],
        ["nodes", "5", "3"],
        ["Identity", "1", "0"],
        ["Transpose", "1", "0"],
    ]
    assert len(bevel.load(paths[1]).graph) == 3


def test_it_checks_a_model_that_draws_numbers_at_several_shapes(paths, capsys):
    check = report(paths, capsys)["check"]
    assert check["engine"] == "onnxruntime"
    assert len({tuple(trial["shapes"]["x"]) for trial in check["trials"]}) == 3


def test_it_checks_with_bevel_where_no_peer_is_installed(paths, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    check = report(paths, capsys)["check"]
    assert (check["engine"], len(check["trials"])) == ("bevel", 3)


def test_shape_freezes_dims(paths, capsys):
    report([*paths, "--shape", "x=5,4"], capsys)
    graph = bevel.load(paths[1]).graph
    assert graph.inputs[0].shape == graph.outputs[0].shape == (5, 4)


def test_a_wrong_result_is_not_written(paths, capsys, monkeypatch, tmp_path):
    def wrong(model, shapes):
        return bevel.load(onnx_bytes(TEXT, w=random_floats(4, 4, seed=1)))

    monkeypatch.setattr("bevel.cli.optimize.optimize", wrong)
    assert main(["optimize", *paths]) == 1
    assert "nothing was written" in capsys.readouterr().err
    assert not (tmp_path / "out.onnx").exists()


def test_a_model_that_takes_no_made_up_feed_is_checked_on_a_given_one(tmp_path, capsys):
    text = "g (float[6] x, int64[2] s) => (float[?, ?] y) { i = Identity(x) y = Reshape(i, s) }"
    (tmp_path / "in.onnx").write_bytes(onnx_bytes(text))
    np.save(tmp_path / "s.npy", np.array([2, 3]))
    paths = [str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx")]
    assert main(["optimize", *paths]) == 0
    assert "warning: not checked" in capsys.readouterr().err
    assert report([*paths, "--input", f"s={tmp_path / 's.npy'}"], capsys)["check"]["trials"]


def test_a_shape_that_the_model_cannot_take_is_an_error(paths, capsys):
    assert main(["optimize", *paths, "--shape", "x=5,3"]) == 1
    assert "cannot be (5, 3)" in capsys.readouterr().err
