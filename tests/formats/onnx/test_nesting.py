"""Bevel's own limit on nesting decides, and not protobuf's."""

import pickle

import onnx
import pytest

import bevel
from tests.support import onnx_model


def nested_ifs(depth):
    """Gives -x if c, and else x. It is built in place, since protobuf cannot copy it."""
    model = onnx_model("g (float[2] x, bool c) => (float[2] y0) { y0 = Neg(x) }")
    graph = model.graph
    for level in range(depth):
        node = graph.node[0]
        node.op_type, node.input[0] = "If", "c"
        for name, op, letter in (("else", "Identity", "z"), ("then", "Neg", "y")):
            text = "b () => (float[2] y) { y = OP(x) }".replace("y", f"{letter}{level + 1}")
            graph = node.attribute.add(name=f"{name}_branch", type=onnx.AttributeProto.GRAPH).g
            graph.CopyFrom(onnx.parser.parse_graph(text.replace("OP", op)))
    return model.SerializeToString()


@pytest.mark.parametrize("depth", [33, 1000])
def test_a_model_past_the_limit_names_it(depth, tmp_path):
    (tmp_path / "m.onnx").write_bytes(nested_ifs(depth))
    with pytest.raises(bevel.BevelError, match="over the limit of 32; set BEVEL_MAX_NESTING"):
        bevel.Session(tmp_path / "m.onnx")


@pytest.mark.parametrize(("depth", "limit"), [(32, ""), (40, "40")])
def test_a_model_at_the_limit_runs_and_is_saved(depth, limit, tmp_path, monkeypatch):
    monkeypatch.setenv("BEVEL_MAX_NESTING", limit)
    bevel.load(nested_ifs(depth)).save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size == len(nested_ifs(depth))
    session = pickle.loads(pickle.dumps(bevel.Session(tmp_path / "m.onnx")))
    for c, expected in ((True, [-1, -2]), (False, [1, 2])):
        assert session.run({"x": [1, 2], "c": c})["y0"].tolist() == expected


def test_a_deep_model_that_is_cut_short_is_damaged():
    with pytest.raises(bevel.BevelError, match="truncated or damaged"):
        bevel.load(nested_ifs(32)[:-20])
