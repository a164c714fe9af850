import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

from bevel.cli import COMMANDS, main
from bevel.cli.options import parse_inputs, parse_shapes, print_json
from bevel.tools.demo import demo_model


@pytest.mark.parametrize("text", ["1,128", "1x128", "[1, 128]", "(1, 128)", " 1 X 128 ", "1×128"])
def test_a_shape_is_read_as_people_type_it(text):
    assert parse_shapes([f"a=b:0={text}"]) == {"a=b:0": (1, 128)}


def test_scalars_vectors_and_empty_axes_are_shapes():
    shapes = parse_shapes(["a=", "b=[]", "c=(3,)", "d=0x4"])
    assert shapes == {"a": (), "b": (), "c": (3,), "d": (0, 4)}


@pytest.mark.parametrize("text", ["1,,2", "-1,2", "1.5", "[1,2", "a", "9" * 30, "1,²"])
def test_what_is_no_shape_is_wrong_usage(text):
    with pytest.raises(typer.BadParameter, match="is not a shape"):
        parse_shapes([f"x={text}"])


def test_names_and_paths_may_hold_an_equals_sign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k=1.npy").touch()
    pairs = parse_inputs(["a=b=k=1.npy", "k=1.npy"])
    assert pairs == [("a=b", Path("k=1.npy")), ("", Path("k=1.npy"))]


def test_json_is_strict(capsys):
    print_json({"x": np.array([1, np.nan]), "n": np.int64(2), "path": Path("a")})
    assert json.loads(capsys.readouterr().out) == {"x": [1, None], "n": 2, "path": "a"}


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["inspect"], ["inspect", "m", "--no"]])
def test_wrong_usage_is_status_2(arguments):
    assert main(arguments) == 2


def test_help_lists_every_command(capsys):
    assert main(["--help"]) == 0
    listed = capsys.readouterr().out.partition("Commands:")[2]
    assert [line.split()[0] for line in listed.strip().splitlines()] == list(COMMANDS)


def test_a_terminal_that_lacks_a_names_letters_gets_them_spelled_out(tmp_path, monkeypatch):
    demo_model().save(tmp_path / "modèle.onnx")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["inspect", str(tmp_path / "modèle.onnx")]) == 0
    assert rb"mod\xe8le.onnx" in sys.stdout.buffer.getvalue()


def test_a_failed_job_is_one_line_and_status_1():
    command = [sys.executable, "-m", "bevel", "inspect", "gone.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: cannot load 'gone.onnx': there is no such file\n"
