import re
import sys

import numpy as np
import pytest

import bevel
from benchmarks.feeds import minilm
from bevel.tools.diff import diff
from bevel.tools.reduce import command_fails, disagrees, reduce
from bevel.tools.tracing import Subject
from tests.support import onnx_bytes, random_floats, run_onnxruntime

OPS = ["Relu", "Sin", "Neg", "Exp", "Tanh", "Cos", "Abs", "Erf"]
FEEDS = {"v0": random_floats(2, 3)}


def chain(ops):
    body = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
    model = bevel.load(onnx_bytes(f"g (float[N,3] v0) => (float[N,3] v{len(ops)}) {{ {body} }}"))
    return Subject(model, ["reference"], threads=1)


def ops(part):
    return [node.op for node in part.model.graph]


def test_a_failed_diff_ends_at_the_wrong_node_with_the_baselines_values():
    wrong = chain([op.replace("Exp", "Sigmoid") for op in OPS])
    part, _ = reduce(chain(OPS), wrong, FEEDS, disagrees(wrong, 1e-4))
    assert [(node.id, node.op) for node in part.nodes] == [(3, "Sigmoid")]
    before = -np.sin(np.maximum(FEEDS["v0"], 0))
    np.testing.assert_allclose(part.inputs["v3"], before, atol=1e-6)
    np.testing.assert_allclose(part.expected["v4"], np.exp(before), atol=1e-6)


def test_a_model_that_passes_is_not_reduced():
    with pytest.raises(bevel.BevelError, match="nothing to reduce"):
        reduce(chain(OPS), chain(OPS), FEEDS, disagrees(chain(OPS), 1e-4))


@pytest.mark.parametrize("broken", ["Unheard(b)", "MatMul(b, b)", "Gather(b, i)"])
def test_a_model_that_cannot_run_ends_at_its_broken_node_with_real_inputs(broken):
    text = f"""g (float[2,3] v0) => (float[?,?] y) {{
        a = Abs(v0) b = Neg(a) i = ArgMax<axis = 1, keepdims = 0>(far) c = {broken} y = Exp(c)
    }}"""
    subject = Subject(bevel.load(onnx_bytes(text, far=np.float32([[0, 0, 1]]))), threads=1)
    part, failure = reduce(subject, subject, FEEDS, disagrees(subject, 1e-4))
    assert [node.id for node in part.nodes] == [3]
    assert broken.partition("(")[0] in failure.description
    np.testing.assert_array_equal(part.inputs["b"], -abs(FEEDS["v0"]))


def by_script(script, pattern=None, seconds=60):
    words = [
        sys.executable,
        "-S",
        "-c",
        f"import sys; m = open(sys.argv[1], 'rb').read(); {script}",
    ]
    subject = chain(OPS)
    return reduce(subject, subject, FEEDS, command_fails(words, pattern, seconds))


def test_nodes_far_apart_stay_together_and_another_failure_is_not_followed():
    part, failure = by_script("sys.exit(3 if b'Sin' in m and b'Cos' in m else 4)")
    assert ops(part) == ["Sin", "Cos"]
    assert "status 3" in failure.description


def test_a_pattern_picks_the_failure():
    part, _ = by_script("print('bad' if b'Tanh' in m else 'fine')", re.compile("ba."))
    assert ops(part) == ["Tanh"]


def test_a_missing_program_is_named():
    with pytest.raises(bevel.BevelError, match="cannot run 'no-such-program'"):
        reduce(chain(OPS), chain(OPS), FEEDS, command_fails(["no-such-program"], None, 1))


def test_an_error_planted_in_minilm_is_ranked_first_and_cut_out(real_model, tmp_path):
    good = Subject(bevel.load(real_model("minilm")), ["reference"], threads=1)
    bad = good.on(good.model.copy())
    node = next(
        n for n in bad.model.graph if n.name == "/encoder/layer.3/intermediate/dense/MatMul"
    )
    weights = node.inputs[1].data.copy()
    weights[5] = 0
    bad.model.graph.set_input(node, 1, bad.model.graph.add_constant(weights))
    feeds = minilm(1, 8)

    assert diff(good, bad, feeds).layers[0].value == node.output.name

    part, _ = reduce(good, bad, feeds, disagrees(bad, 2e-4))
    assert [origin.name for origin in part.nodes] == [node.name]
    part.model.save(tmp_path / "part.onnx")
    [result] = run_onnxruntime(str(tmp_path / "part.onnx"), part.inputs).values()
    assert np.abs(result - part.expected[node.output.name]).max() > 1e-3
