from xml.etree import ElementTree

import numpy as np
import pytest

import bevel
from bevel.graph.dot import render
from tests.support import onnx_bytes

HOSTILE = [
    'a"b',
    "<b>x</b> &amp; ]; y [",
    "line\nbreak",
    "\x1b[31mred",
    "back\\slash\\N\\",
    "é[red]",
]


def branching():
    text = """g (float[batch, seq, 2] x, bool c) => (float[?, 2] y) {
        [flat] t = Reshape(x, shape)
        y = If(c) <then_branch = a () => (float[?, 2] p) { p = LeakyRelu<alpha = 0.1>(t) },
                   else_branch = b () => (float[?, 2] q) { q = Neg(t) }>
    }"""
    return bevel.load(onnx_bytes(text, shape=np.array([-1, 2]))).graph


def named(name):
    graph = bevel.Graph(name)
    x = graph.add_input(name, "float32", [name])
    graph.add_output(graph.add(f"custom.{name}", x, name=name, note=name).output)
    return graph


def texts(graph):
    svg = ElementTree.fromstring(render(graph.to_dot(), "svg"))
    return [element.text.strip() for element in svg.iterfind(".//{*}text")]


def test_text_has_a_line_for_each_node_with_its_types():
    lines = str(branching()).splitlines()
    assert lines[:5] == [
        "graph g (opset 21)",
        "  input x: float32[batch, seq, 2]",
        "  input c: bool[]",
        "  constant shape: int64[2] = [-1, 2]",
        "  0: t: float32[batch*seq, 2] = Reshape(x, shape)  # flat",
    ]
    assert "      0: p: float32[batch*seq, 2] = LeakyRelu(t, alpha=0.1)" in lines


def test_showing_a_graph_does_not_change_it():
    graph = branching()
    str(graph), graph.to_dot()
    assert graph.values["t"].type.shape is None


def test_a_drawing_has_shapes_on_edges_and_branches_in_frames(needs):
    needs("dot")
    graph = branching()
    assert {"float32 batch*seq×2", "then_branch of If 1", "LeakyRelu", "[-1, 2]"} <= set(
        texts(graph)
    )
    assert graph.to_dot().count("subgraph cluster") == 2


def test_a_caller_chooses_colours():
    dot = branching().to_dot(colours=lambda n: "red" * (n.op == "Neg"), legend={"gpu": "red"})
    lines = [line for line in dot.splitlines() if 'fillcolor="red"' in line]
    assert ["Neg" in line for line in lines] == [True, False] and "gpu" in lines[1]


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(name, needs):
    needs("dot")
    graph = named(name)
    assert len(str(graph).splitlines()) == 4 and "\x1b" not in str(graph)
    assert name.replace("\n", "\\n").replace("\x1b", "\\x1b") in texts(graph)


def test_a_notebook_gets_a_picture_or_else_text(needs, monkeypatch):
    needs("dot")
    assert "<svg" in branching()._repr_mimebundle_()["image/svg+xml"]
    monkeypatch.setenv("PATH", "")
    assert branching()._repr_mimebundle_() == {"text/plain": str(branching())}
