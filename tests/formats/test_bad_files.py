import io
import pickle
import zipfile

import numpy as np
import pytest

import bevel
from bevel.cli import main
from tests.support import onnx_bytes, onnx_model

ADD = "g (float[2] x) => (float[2] y) { y = Add(x, b) }"
GOOD = onnx_bytes(ADD, b=np.ones(2, "f"))


def changed(change):
    proto = onnx_model(ADD, b=np.ones(2, "f"))
    change(proto)
    return proto.SerializeToString()


def checkpoint():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return file.getvalue()


def nested(depth):
    body = "y = Neg(x)"
    for _ in range(depth):
        body = f"y = Wrap<body = b () => (float y) {{ {body} }}>(x)"
    return onnx_bytes(f"g (float x) => (float y) {{ {body} }}")


BAD = {
    "it is empty": b"",
    "truncated or damaged": GOOD[:40],
    "may be truncated": changed(lambda m: m.ClearField("opset_import")),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n",
    "a web page": b"\xef\xbb\xbf\n<!DOCTYPE html><html></html>",
    "a PyTorch checkpoint, which": checkpoint(),
    "torch.onnx.export": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "safetensors": b'\x08\0\0\0\0\0\0\0{"a":{}}',
    "it is text, and not": b"Entry not found",
    "not an ONNX model in json form": b'{"hidden_size": 384}',
    "not an ONNX model in onnxtxt form": b"<ir_version: 8> g (float x",
    "not an ONNX, TFLite or Circle model": bytes(range(255, 0, -1)),
    "weight 'b': the size of its data disagrees with its shape, float32[2, 3]": changed(
        lambda m: m.graph.initializer[0].dims.append(3)
    ),
    "shape [2, -1] is impossible": changed(lambda m: m.graph.initializer[0].dims.append(-1)),
    "99 is not one of ONNX's element types": changed(
        lambda m: setattr(m.graph.initializer[0], "data_type", 99)
    ),
    "opset 99": onnx_bytes(ADD, 99, b=np.ones(2, "f")),
    "cycle: node 1 (Neg) -> node 0 (Abs)": onnx_bytes(
        "g () => (float a) { a = Abs(b) b = Neg(a) }"
    ),
    "node 0 (Add) reads 'b', which nothing defines": onnx_bytes(ADD),
    "'y' is defined twice": onnx_bytes("g (float x) => (float y) { y = Abs(x) y = Neg(x) }"),
    "nothing defines the output 'y'": onnx_bytes("g (float x) => (float y) { z = Abs(x) }"),
    "Bevel's own": onnx_bytes("g (float x) => (float y) { y = bevel.Attention(x) }"),
    "no file may use it": changed(lambda m: setattr(m.graph.node[0], "op_type", "bevel.Attention")),
    "is not UTF-8": GOOD.replace(b"Add", b"A\xffd"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_gets_one_message_with_its_name_and_the_cause(cause, tmp_path, capsys):
    path = tmp_path / "bad é.onnx"
    path.write_bytes(BAD[cause])
    assert main(["inspect", str(path)]) == 1
    out, error = capsys.readouterr()
    assert not out and error.count("\n") == 1
    assert str(path) in error and cause in error


@pytest.mark.parametrize("rows", ["3", "N"])
def test_running_an_index_outside_its_table_names_the_file_and_the_node(rows, tmp_path, capsys):
    text = f"g (float[{rows}, 2] x) => (float[1, 2] y) {{ y = Gather(x, i) }}"
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(text, i=[7]))
    assert main(["run", str(tmp_path / "m.onnx"), "--shape", "3,2"]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert all(part in message for part in ("m.onnx", "node 0 (Gather)", "7"))


def test_a_model_with_a_broken_node_is_shown_with_a_warning(tmp_path, capsys, caplog):
    text = "g (float[3, 2] x) => (float[?, ?] y) { y = MatMul(x, x) }"
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(text))
    assert main(["inspect", str(tmp_path / "m.onnx")]) == 0
    assert "MatMul" in capsys.readouterr().out
    assert "not valid: node 0 (MatMul)" in caplog.text


def test_a_model_cut_short_anywhere_is_refused():
    for size in range(len(GOOD)):
        with pytest.raises(bevel.BevelError):
            bevel.load(GOOD[:size])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone", "no such file"),
        ("hf://org", "hf://org/repo/file"),
    ],
)
def test_what_is_no_file_is_refused(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(GOOD)
    with pytest.raises(bevel.BevelError, match=cause):
        bevel.load(name)


def test_the_limit_on_nesting_is_adjustable(monkeypatch):
    assert len(bevel.load(nested(5)).graph) == 1
    monkeypatch.setenv("BEVEL_MAX_NESTING", "4")
    with pytest.raises(bevel.BevelError, match="set BEVEL_MAX_NESTING to raise it"):
        bevel.load(nested(5))


def test_a_huge_sparse_weight_is_refused_before_it_is_made():
    proto = onnx_model(ADD)
    sparse = proto.graph.sparse_initializer.add(dims=[1 << 20, 1 << 20])
    sparse.values.name, sparse.values.data_type, sparse.indices.data_type = "b", 1, 7
    sparse.values.dims[:] = sparse.indices.dims[:] = [0]
    with pytest.raises(bevel.BevelError, match="BEVEL_MAX_FOLDED_BYTES"):
        bevel.load(proto.SerializeToString())
