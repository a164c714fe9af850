import re

import numpy as np
import onnx
import pytest

import bevel
from bevel.cli import main
from bevel.graph import Quantization
from bevel.graph.captions import Captions
from bevel.graph.dot import to_dot
from tests.support import onnx_model


def tower(layers, rewired=()):
    """Layers of four nodes, which all read one mask."""
    graph = bevel.Graph()
    x = graph.add_input("x", "float32", [2, 4])
    mask = graph.add("Neg", graph.add_input("mask", "float32", [2, 4])).output
    for layer in range(layers):
        y = graph.add("MatMul", x, np.eye(4, dtype=np.float32), name=f"layer.{layer}/dense").output
        z = graph.add("LeakyRelu", graph.add("Add", y, mask).output, alpha=0.25).output
        x = graph.add("Mul", z, y if layer in rewired else x).output
    graph.add_output(graph.add("Softmax", x).output)
    return graph


def boxes(dot):
    return re.findall(r"<td><b>(.*?)</b>", dot)


def test_repeated_blocks_are_drawn_once():
    dot = to_dot(tower(20), fold=True)
    block = ["MatMul", "Add", "LeakyRelu", "Mul"]
    assert boxes(dot)[2:-1] == ["Neg", "Softmax", *block, "19 more such blocks"]
    for text in ("block 1 of 20", "layer.1/dense", "layer.19/dense", "76 nodes", "alpha=0.25"):
        assert text in dot
    edges = set(re.findall(r"(n\d+) -> (n\d+)", dot))
    assert {("n3", "n9"), ("n8", "n9"), ("n9", "n4")} <= edges
    assert len(boxes(to_dot(tower(20)))) == 80 + 5


def test_a_block_that_is_connected_otherwise_is_not_folded_with_the_rest():
    dot = to_dot(tower(20, rewired=[17]), fold=True)
    assert "16 more such blocks" in dot
    assert "layer.17/dense" in dot


def test_a_drawing_shows_scales():
    graph = bevel.Graph()
    x = graph.add_input("x", "int8", [2], quantization=Quantization((0.5,), (-3,)))
    graph.add_output(graph.add("Identity", x).output)
    assert " int8 2<br/> scale 0.5, zero point -3" in graph.to_dot()


def test_short_names_keep_what_tells_them_apart():
    names = [
        f"/model/vision_tower/encoder/layers.{layer}/self_attention/{part}/projection/MatMul"
        for layer in range(12)
        for part in ("query", "key", "value")
    ]
    short = [Captions(names).shorten(name, 30) for name in names]
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= 30
    assert "layers.11/" in short[-1]


@pytest.mark.parametrize(
    ("name", "most", "text"), [("minilm", 120, "5 more such blocks"), ("face", 70, "4 more such")]
)
def test_real_models_are_drawn_short(name, most, text, real_model, capsys):
    assert main(["draw", str(real_model(name)), "-"]) == 0
    dot = capsys.readouterr().out
    assert text in dot
    assert len(boxes(dot)) < most


def test_pytorchs_module_paths_are_shown_and_matched(tmp_path, capsys):
    model = onnx_model("""g (float[2] x) => (float[2] y) {
        [node_Relu_7] a = Relu(x) [node_add_3] b = Add(a, x) [node_Neg_9] y = Neg(b)
    }""")
    scopes = [["layers.3", "layers.3.mlp", "relu"], ["layers.3", "add_3"], ["layers.30", "neg"]]
    for node, scope in zip(model.graph.node, scopes, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", *scope]))
    onnx.save(model, path := str(tmp_path / "m.onnx"))
    for names in ("*layers.3.*", "layers.3"):
        assert [node.op for node in bevel.select(path, names=names).graph] == ["Relu", "Add"]
    for command in (["inspect", path, "--nodes"], ["draw", path, "-"]):
        assert main(command) == 0
        assert "layers.3.mlp.relu" in capsys.readouterr().out
