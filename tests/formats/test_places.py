"""Folders, repositories, URLs, signatures, and models without their weights."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub.errors import EntryNotFoundError

import bevel
from bevel.cli import main
from bevel.formats.tflite.extras import Extras, Signature
from tests.support import onnx_bytes, onnx_model, random_floats
from tests.support.tflite import add_operator, edited, floats, one_operator, to_bytes

RELU = onnx_bytes("g (float[2] x) => (float[2] y) { y = Relu(x) }")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_bytes(RELU)


def test_a_folder_opens_its_one_model_or_lists_them():
    write("f/onnx/model.onnx", "f/onnx/._model.onnx", "f/config.json")
    assert len(bevel.load("f").graph) == 1
    write("f/small.ONNX")
    with pytest.raises(bevel.BevelError, match=r"2 models.*'onnx/model.onnx', 'small.ONNX'"):
        bevel.load("f")


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        ("hf://org/one", None),
        ("hf://org/two@v1/onnx/", "v1"),
        ("https://huggingface.co/org/one/", None),
        ("https://hf.co/org/two/tree/main/onnx", "main"),
        ("https://huggingface.co/org/two/blob/refs%2Fpr%2F1/onnx/a%20b.onnx", "refs/pr/1"),
        ("https://huggingface.co/org/two/resolve/main/onnx/a b.onnx?download=true", "main"),
    ],
)
def test_a_repository_opens_its_one_model_or_lists_them(address, revision, monkeypatch):
    write("org/one/onnx/a b.onnx", "org/one/README.md", "org/two/onnx/a b.onnx", "org/two/c.onnx")
    asked = []

    def download(repo, name, revision):
        if not Path(repo, name).is_file():
            raise EntryNotFoundError(name)
        asked.append((name, revision))
        return Path(repo, name)

    def listing(repo, revision, repo_type):
        return [path.relative_to(repo).as_posix() for path in Path(repo).rglob("*.*")]

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.list_repo_files", listing)
    bevel.load(address)
    assert asked == [("onnx/a b.onnx", revision)]
    with pytest.raises(bevel.BevelError, match=r"'c.onnx', 'onnx/a b.onnx'"):
        bevel.load("hf://org/two")


def test_a_graph_is_shown_without_its_external_data(capsys, caplog):
    text = "g (float[2, 8] x) => (float[a, b] y, z) { y = MatMul(x, w) z = Tile(x, times) }"
    model = onnx_model(text, w=random_floats(8, 5), times=np.array([2, 2]))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    Path("data").unlink()
    assert main(["inspect", "m.onnx", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    y, z = (output["shape"] for output in report["outputs"])
    assert (y, report["parameters"]) == ([2, 5], 42)
    assert not any(isinstance(dim, int) for dim in z)
    assert "without its weights: its external data file 'data' is missing" in caplog.text
    assert main(["draw", "m.onnx", "-"]) == 0
    assert "float32[8, 5]" in capsys.readouterr().out
    assert main(["run", "m.onnx"]) == 1


@pytest.fixture
def two_signatures():
    first, second = (one_operator(op, [floats(2)], floats(2)) for op in ("NEG", "SQUARE"))
    second.set_outputs(add_operator(second, "EXP", second.outputs, [floats(2)]))
    signatures = tuple(
        Signature(key, graph, {"a": "x0"}, {"b": (graph or first).outputs[0].name})
        for key, graph in (("minus", None), ("grow", second))
    )
    model = bevel.Model(first, format="tflite")
    model.meta["tflite"] = Extras(other_graphs=(second,), signatures=signatures)
    model.save("m.tflite")


def test_each_signature_is_a_model(two_signatures, capsys):
    a = np.float32([1, 2])
    for _ in range(2):
        for key, expected in (("minus", -a), ("grow", np.exp(a * a))):
            session = pickle.loads(pickle.dumps(bevel.Session(f"m.tflite#{key}")))
            np.testing.assert_allclose(session.run({"a": a})["b"], expected, rtol=1e-6)
    assert main(["inspect", "m.tflite"]) == 0
    assert "signature grow\n  input   a  float32[2]\n  output  b" in capsys.readouterr().out
    assert main(["run", "m.tflite", "--signature", "shrink"]) == 1
    assert "no signature 'shrink'; it has 'minus', 'grow'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("inspect m.tflite", "tflite.EXP"),
        ("draw m.tflite -", "tflite.EXP"),
        ("run m.tflite --output square0_0", "square0_0"),
        ("bench m.tflite --seconds 0 --against litert", "inputs: a"),
        ("plan m.tflite", "a [2]"),
        ("diff m.tflite --against litert", "\nb "),
        ("select m.tflite o.tflite --by_id 1", "square0_0"),
        ("optimize m.tflite o.tflite", "a [2]"),
        ("convert m.tflite o.circle", "2 nodes"),
        ("split m.tflite o.tflite p.tflite --at square0_0", "square0_0"),
        ("join m.tflite m.tflite o.tflite --connect b=a", "4 nodes"),
    ],
)
def test_every_command_reaches_a_signature(command, shown, two_signatures, capsys):
    assert main([*command.split(), "--signature", "grow"]) == 0
    assert shown in capsys.readouterr().out


@pytest.mark.parametrize("name", ["", "same"])
def test_tensors_without_names_of_their_own(name):
    graph = one_operator("SUB", [floats(4), floats(4)], floats(4))
    (middle,) = graph.outputs
    graph.set_outputs(add_operator(graph, op, [middle], [floats(4)])[0] for op in ("NEG", "ABS"))

    def rename(model):
        for tensor in model.subgraphs[0].tensors:
            tensor.name = name

    Path("m.tflite").write_bytes(edited(to_bytes(graph), rename))
    for command in (
        "select m.tflite p.tflite --by_id 1 --save-inputs",
        "diff p.tflite --against p.outputs.npz",
        "bench m.tflite --against litert --seconds 0",
    ):
        assert main(command.split()) == 0
