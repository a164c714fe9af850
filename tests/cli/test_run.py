import json

import numpy as np
import onnx
import pytest

from bevel.cli import main
from tests.support import assert_close, onnx_bytes, random_floats

TEXT = """g (float[N, 3] x, float[3] bias) => (float[N, 3] y) {{
    total = Add(x, bias)
    y = {op}(total)
}}"""
X, BIAS = random_floats(2, 3), random_floats(3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(TEXT.format(op="Relu")))
    np.save("x.npy", X)
    np.savez("both.npz", x=X, bias=BIAS)
    onnx.save_tensor(onnx.numpy_helper.from_array(BIAS), "bias.pb")
    return tmp_path


def run(words):
    return main(["run", "m.onnx", *words.split()])


@pytest.mark.parametrize(
    "inputs",
    ["--input both.npz", "--input bias=bias.pb --input x=x.npy", "--input x.npy --input bias.pb"],
)
def test_outputs_of_given_inputs_are_saved(inputs):
    assert run(f"{inputs} --save out.npz") == 0
    assert_close(dict(np.load("out.npz")), {"y": np.maximum(X + BIAS, 0)})


def test_any_value_can_be_summarized(capsys):
    assert run("--input both.npz --output total --json") == 0
    [output] = json.loads(capsys.readouterr().out)["outputs"]
    assert (output["name"], output["dtype"], output["shape"]) == ("total", "float32", [2, 3])
    expected = [f(X + BIAS) for f in (np.min, np.max, np.mean)]
    assert [output["min"], output["max"], output["mean"]] == pytest.approx(expected, abs=1e-6)


def test_inputs_that_were_made_up_are_marked(capsys):
    assert run("--input bias=bias.pb --shape x=5x3") == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:2] for line in lines[1:]] == [
        ["input", "bias"],
        ["made", "up"],
        ["output", "y"],
    ]
    assert "float32[5, 3]" in lines[3]


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("--input x=absent.npy", 1, "'absent.npy'"),
        ("--input z=x.npy", 1, "'z'"),
        ("--shape x=2,4", 1, "'x'"),
        ("--shape 2,3", 2, "'x', 'bias'"),
        ("--input x=x.npy --shape x=9,3", 1, "--shape says (9, 3)"),
        ("--input .", 2, "--save FOLDER"),
        ("--input . --save .", 1, "holds the feeds"),
        ("--save out.npy", 2, ".npz"),
    ],
)
def test_mistakes_are_explained(words, status, complaint, capsys):
    assert run(words) == status
    assert complaint in capsys.readouterr().err


def test_a_folder_of_feeds_resumes_and_never_keeps_a_stale_result(folder, capsys):
    def job():
        status = run("--input feeds --input bias=bias.pb --save results --json")
        report = json.loads(capsys.readouterr().out)
        return status, report["done"], report["kept"], list(report["failed"])

    (folder / "feeds").mkdir()
    for index in range(1, 5):
        np.save(f"feeds/{index}.npy", random_floats(index, 3))
    (folder / "feeds/2.npy").write_text("damaged")
    assert job() == (1, 3, 0, ["feeds/2.npy"])

    np.save("feeds/2.npy", X)
    np.save("feeds/3.npy", -X)
    assert job() == (0, 2, 2, [])
    assert_close(np.load("results/3.npz")["y"], np.maximum(BIAS - X, 0))

    (folder / "m.onnx").write_bytes(onnx_bytes(TEXT.format(op="Tanh")))
    assert job() == (0, 4, 0, [])
    assert_close(np.load("results/2.npz")["y"], np.tanh(X + BIAS))


@pytest.mark.parametrize("inputs", ["mixed.npz", "last.npz", "bias.pb --input named.npz"])
def test_an_unnamed_array_goes_to_an_input_that_no_other_names(inputs):
    np.savez("mixed.npz", X, bias=BIAS)
    np.savez("last.npz", BIAS, x=X)
    np.savez("named.npz", x=X)
    assert run(f"--input {inputs} --save out.npz") == 0
    assert_close(np.load("out.npz")["y"], np.maximum(X + BIAS, 0))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("run m.onnx --input x.npy --save out.npz", "but not 'bias'"),
        ("select m.onnx out.onnx --by_id 1 --save-inputs --input x.npy", "but not 'bias'"),
        ("run m.onnx --input both.npz --input x.npy --save out.npz", "no input is left"),
        ("run m.onnx --input both.npz --save m.onnx", "it is the model"),
    ],
)
def test_nothing_is_saved_from_doubtful_inputs_or_onto_the_model(words, complaint, folder, capsys):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(words.split()) == 1
    assert complaint in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("feed", [X, np.zeros(7)])
def test_a_job_leaves_a_file_that_no_job_wrote(feed, folder, capsys):
    for name in ("feeds", "results"):
        (folder / name).mkdir()
    np.save("feeds/a.npy", feed)
    np.savez("results/a.npz", mine=BIAS)
    assert run("--input feeds --input bias=bias.pb --save results --no-resume") == 1
    assert "not the result of a job" in capsys.readouterr().err
    assert np.load("results/a.npz").files == ["mine"]
