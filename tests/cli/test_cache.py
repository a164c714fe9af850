import json

import pytest

import bevel
from bevel.cli import main
from tests.support import onnx_bytes


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "m.onnx").write_bytes(onnx_bytes("g (float[N] x) => (float[N] y) { y = Neg(x) }"))
    return tmp_path


def stored_models(capsys, *words):
    assert main(["cache", *words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)["sections"]["plans"]["files"]


def test_a_warmed_model_starts_without_being_read(capsys, monkeypatch):
    assert stored_models(capsys) == 0
    assert stored_models(capsys, "warm", "m.onnx") == 1
    monkeypatch.setattr("bevel.formats.load", None)
    assert bevel.Session("m.onnx").run({"x": [1]})["y"].tolist() == [-1]
    assert main(["cache"]) == 0
    assert "of at most" in capsys.readouterr().out


def test_clearing_removes_what_bevel_wrote_and_nothing_else(capsys, folder):
    stored_models(capsys, "warm", "m.onnx")
    (folder / "cache/plans/notes.txt").write_text("mine")
    assert stored_models(capsys, "clear") == 0
    assert [path.name for path in (folder / "cache/plans").iterdir()] == ["notes.txt"]


def test_warming_fails_if_nothing_can_be_stored(capsys, monkeypatch):
    monkeypatch.setenv("BEVEL_CACHE_DIR", "m.onnx/cache")
    assert main(["cache", "warm", "m.onnx"]) == 1
    assert "set BEVEL_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["warm"], ["clear", "m.onnx"], ["polish"]])
def test_wrong_usage(words):
    assert main(["cache", *words]) == 2
