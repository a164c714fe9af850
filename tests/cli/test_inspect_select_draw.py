import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import bevel
from bevel.cli import main
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

W = random_floats(4, 4)
MODEL = """g (float[batch, seq, 4] x, bool c) => (float[?, ?] y) {
    [flat] t = Reshape(x, rows)
    [project] h = MatMul(t, w)
    r = Relu(h)
    s = Add(r, h)
    [choose] y = If(c) <
        then_branch = a () => (float[?, ?] p) { u = Neg(s) p = Exp(u) },
        else_branch = b () => (float[?, ?] q) {
            u = Abs(s)
            [again] q = Loop(two, , u) <body = trip (int64 i, bool go, float[?, 4] v)
                => (bool on, float[?, 4] next) { on = Identity(go) next = Add(v, u) }>
        }>
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(onnx_bytes(MODEL, rows=np.array([-1, 4]), w=W, two=np.int64(2)))


def inspected(capsys, *arguments):
    assert main(["inspect", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def assert_runs_on_saved_inputs(path):
    onnx.checker.check_model(path, full_check=True)
    inputs, outputs = (
        dict(np.load(Path(path).with_suffix(f".{s}.npz"))) for s in ("inputs", "outputs")
    )
    assert_close(run_onnxruntime(path, inputs), outputs)
    return inputs


def test_inspect_shows_symbolic_shapes_and_counts(capsys):
    report = inspected(capsys, "m.onnx", "--nodes")
    assert report["outputs"][0]["shape"] == ["batch*seq", 4]
    assert (report["operators"]["Add"], report["weight_bytes"]) == (2, 16 + 64 + 8)
    last = report["nodes"][-1]
    assert (last["within"], last["id"], last["op"]) == ("4/else_branch/1/body", 1, "Add")
    assert main(["inspect", "m.onnx", "--nodes"]) == 0
    rows = [line.split(maxsplit=3) for line in capsys.readouterr().out.splitlines()]
    assert ["1", "MatMul", "project", "float32[batch*seq, 4]"] in rows


def test_inspect_counts_flops_at_a_shape(capsys):
    rows = 2 * 5
    expected = 2 * rows * 4 * 4 + (2 + 2) * rows * 4
    assert inspected(capsys, "m.onnx", "--shape", "x=2x5x4")["flops"] == expected


@pytest.mark.parametrize(
    ("shape", "complaint"), [("x=2,5", "which [2, 5] is not"), ("X=2,5,4", "did you mean 'x'")]
)
def test_inspect_refuses_a_shape_that_does_not_fit(shape, complaint, capsys):
    assert main(["inspect", "m.onnx", "--shape", shape]) == 1
    assert complaint in capsys.readouterr().err


def test_cuts_avoid_the_inside_of_a_skip_connection(capsys):
    cuts = inspected(capsys, "m.onnx", "--cuts")["cuts"]
    found = {cut["after"]: [value["name"] for value in cut["values"]] for cut in cuts}
    assert found == {0: ["t"], 1: ["h"], 3: ["s"]}


def test_cuts_of_minilm_lie_between_its_layers(real_model, capsys):
    cuts = inspected(capsys, real_model("minilm"), "--cuts")["cuts"]
    widths = {cut["name"]: len(cut["values"]) for cut in cuts}
    assert [widths[f"/encoder/layer.{i}/output/LayerNorm/Add_1"] for i in range(4)] == [2] * 4


@pytest.mark.parametrize(
    "arguments",
    [
        ["--by_id", "1-2", "m.onnx", "p.onnx"],
        ["m.onnx", "p.onnx", "--by_name", "project,r"],
        ["m.onnx", "--by_id=1", "p.onnx", "--by_id", "2"],
        ["m.onnx", "p.onnx", "--inputs", "t", "--outputs", "h,r"],
        ["m.onnx", "p.onnx", "--exclude", "0", "--exclude", "s,choose"],
    ],
)
def test_select_takes_its_options_anywhere(arguments):
    assert main(["select", *arguments]) == 0
    t = random_floats(3, 4)
    assert_close(run_onnxruntime("p.onnx", {"t": t}), {"h": t @ W, "r": np.maximum(t @ W, 0)})


@pytest.mark.parametrize(
    ("arguments", "status"), [(["--by_id", "5-3"], 1), (["--by_name", "no"], 1), ([], 2)]
)
def test_a_refused_selection_writes_nothing(arguments, status):
    assert main(["select", "m.onnx", "p.onnx", *arguments]) == status
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


@pytest.mark.parametrize(("within", "name"), [("choose/else", "s"), ("again", "v")])
def test_saved_inputs_are_the_real_ones(within, name):
    x = random_floats(2, 3, 4)
    np.savez("feed.npz", x=x, c=False)
    arguments = ["--within", within, "--save-inputs", "--input", "feed.npz"]
    assert main(["select", "m.onnx", "p.onnx", *arguments]) == 0
    h = x.reshape(-1, 4) @ W
    s = np.maximum(h, 0) + h
    assert_close(assert_runs_on_saved_inputs("p.onnx")[name], s if name == "s" else abs(s))


def test_a_branch_that_is_not_taken_has_no_inputs_to_save(capsys):
    np.savez("feed.npz", x=random_floats(2, 3, 4), c=False)
    arguments = ["--within", "choose/then", "--by_name", "u", "--input", "feed.npz"]
    assert main(["select", "m.onnx", "p.onnx", "--save-inputs", *arguments]) == 1
    assert "4/then_branch" in capsys.readouterr().err and not Path("p.onnx").exists()


@pytest.mark.parametrize(
    ("name", "arguments", "inputs"),
    [
        ("minilm", ["--by_name", "/encoder/layer.1/*"], 2),
        ("silero", ["--within", "2/then_branch", "--by_id", "0-40"], 1),
        ("silero", ["--within", "2/else_branch"], 2),
        ("silero5", ["--within", "2/then_branch/90/then_branch"], 2),
    ],
)
def test_one_command_cuts_a_real_model(name, arguments, inputs, real_model):
    assert main(["select", str(real_model(name)), "p.onnx", "--save-inputs", *arguments]) == 0
    assert len(assert_runs_on_saved_inputs("p.onnx")) == inputs


def test_draw_writes_what_the_suffix_names(needs):
    needs("dot")
    for name, start in {"m.SVG": b"<?xml", "m.png": b"\x89PNG", "m.dot": b"digraph"}.items():
        assert main(["draw", "m.onnx", name]) == 0
        assert Path(name).read_bytes().startswith(start)
    assert main(["draw", "m.onnx", "m.docx"]) == 2


def test_draw_shows_a_selection_under_the_models_ids(capsys):
    assert main(["draw", "m.onnx", "-", "--by_id", "1-2", "--shape", "x=2,5,4"]) == 0
    dot = capsys.readouterr().out
    assert "1  project" in dot and "10×4" in dot and "Reshape" not in dot


def test_draw_says_how_to_get_graphviz(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert main(["draw", "m.onnx", "m.svg"]) == 1
    assert "install the package graphviz" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        ["inspect", "--nodes", "--cuts"], ["inspect", "--json"], ["draw", "-"], ["run"], ["plan"],
        ["select", "p.onnx", "--by_id", "0"], ["select", "p.onnx", "--by_name", "\x1b[2Jx"],
        ["optimize", "o.onnx"], ["diff", "m.onnx"],
    ],
)  # fmt: skip
def test_names_cannot_drive_the_terminal(command, capsys):
    name = "\x1b[2J\nfake [bold]line"
    graph = bevel.Graph(name)
    x = graph.add_input(name, "float32", [name])
    middle = graph.add("Abs", x, name=name, outputs=[f"{name}1"]).output
    graph.add_output(graph.add("Neg", middle, name=f"{name}3", outputs=[f"{name}2"]).output)
    bevel.Model(graph).save("m.onnx")
    status = main([command[0], "m.onnx", *command[1:]])
    printed = "".join(capsys.readouterr())
    assert status == command[-1].endswith("Jx")
    assert printed and "\x1b" not in printed and "\nfake" not in printed
