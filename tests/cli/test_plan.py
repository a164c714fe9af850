import json
import re

import numpy as np
import pytest

import bevel
from bevel.cli import main
from bevel.tools.demo import demo_model
from tests.support import onnx_bytes


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo_model().save("m.onnx")
    return tmp_path


def printed(capsys, words):
    assert main(words.split()) == 0
    return capsys.readouterr().out


def test_the_json_is_pythons_plan_and_what_a_runner_allocates(capsys):
    report = json.loads(printed(capsys, "plan m.onnx --shape x=2,9,64 --threads 1 --json"))
    session = bevel.Session("m.onnx", threads=1)
    assert report == session.plan({"x": (2, 9, 64)}).to_json()
    runner = session.runner()
    runner.setup({"x": np.ones((2, 9, 64), "f")})
    runner.invoke()
    assert report["arena_bytes"] == runner.arena_bytes >= report["lower_bound"] > 0
    assert report["outputs"] == {"y": [2, 9, 64]}
    assert report["weight_bytes"] >= 4 * 64 * (192 + 64)
    kernels = [kernel for partition in report["partitions"] for kernel in partition["kernels"]]
    sources = [{node["name"] for node in kernel["nodes"]} for kernel in kernels]
    assert any({"qkv/matmul", "qkv/bias"} <= names for names in sources)


def test_the_text_has_copies_fallbacks_and_totals(folder, capsys, needs):
    needs("pyopencl")
    text = """g (float[N,64] x) => (y) {
        [product] a = MatMul(x, w) [running] y = CumSum(a, axis) }"""
    (folder / "g.onnx").write_bytes(onnx_bytes(text, w=np.ones((64, 64), "f"), axis=np.int64(0)))
    out = printed(capsys, "plan g.onnx --shape 5,64 --backends opencl:0,reference")
    assert "copy x from host to opencl:0, 1,280 bytes" in out
    assert re.search(r"matmul +41 kFLOP +product", out)
    assert "CumSum runs on reference (opencl:0: it has no kernel for this operator): running" in out
    assert re.search(r"arena: +3,840 bytes; lower bound 3,840", out)


def test_sizes_that_depend_on_data_are_marked(folder, capsys):
    text = "g (float[8] x) => (y) { i = NonZero(x) f = Cast<to=1>(i) s = Softmax(f) y = Neg(s) }"
    (folder / "g.onnx").write_bytes(onnx_bytes(text))
    out = printed(capsys, "plan g.onnx")
    assert "y [1, ?]" in out
    assert "depends on data" in out
    report = json.loads(printed(capsys, "plan g.onnx --json"))
    assert report["depends_on_data"]
    assert report["outputs"] == {"y": [1, None]}


def test_both_sides_of_an_open_branch_are_planned_until_an_input_settles_it(folder, capsys):
    text = """g (float[N] x, int64 rate) => (y) { same = Equal(rate, usual) y = If(same) <
        then_branch = a () => (float[N] u) { u = Neg(x) },
        else_branch = b () => (float[M] v) { v = Concat<axis=0>(x, x) }> }"""
    (folder / "g.onnx").write_bytes(onnx_bytes(text, usual=np.int64(16)))
    report = json.loads(printed(capsys, "plan g.onnx --shape x=4 --json"))
    conditions = [segment["conditions"] for segment in report["segments"]]
    assert sorted(conditions) == [["rate<0> != 16"], ["rate<0> == 16"]]
    np.save("rate.npy", np.int64(8))
    report = json.loads(printed(capsys, "plan g.onnx --shape x=4 --input rate=rate.npy --json"))
    assert (report["outputs"], report["depends_on_data"]) == ({"y": [8]}, False)


def test_a_shape_far_too_large_to_run_can_be_planned(capsys):
    report = json.loads(printed(capsys, "plan m.onnx --shape 1000000,4096,64 --json"))
    assert report["arena_bytes"] > 10**12


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("--shape x=1,2", 1, "rank"),
        ("--shape z=1,2,64", 1, "'z'"),
        ("--backends abacus", 1, "no backend 'abacus'"),
        ("--pin Softmax", 2, "--pin"),
        ("--pin Conv=cpu", 1, "'Conv'"),
        ("--html absent/page.html", 1, "cannot write"),
    ],
)
def test_a_bad_request_is_named(capsys, words, status, complaint):
    assert main(["plan", "m.onnx", *words.split()]) == status
    assert complaint in capsys.readouterr().err


def test_a_drawing_is_coloured_by_backend(capsys):
    dot = printed(capsys, "draw m.onnx - --backends onnxruntime --pin Softmax=reference")

    def fill(text):
        line = next(line for line in dot.splitlines() if text in line)
        return re.search(r'fillcolor="(#\w+)"', line)[1]

    assert fill("attention/softmax") == fill("<reference>") != fill("<onnxruntime>")
    assert fill("qkv/matmul") == fill("limiter/apply") == fill("<onnxruntime>")
    assert fill("shape/concat") == fill("<shape arithmetic")
