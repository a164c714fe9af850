import numpy as np
import pytest

from tests.passes.rewriting import fused
from tests.support import random_floats

CONSTANTS = {
    "two": np.float32(2),
    "one": np.float32(1),
    "zero": np.float32(0),
    "count": np.float32(6),
    "half": np.float32(-0.5),
    "eps": np.float32(1e-3),
    "g": random_floats(6, seed=1),
    "b": random_floats(6, seed=2),
}
CENTRED = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)"
VARIANCE = f"{CENTRED} p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps)"


def run(body, outputs="y", **more):
    text = f"g (float[N,6,6] x) => ({outputs}) {{ {body} }}"
    return fused(text, opset=12, **(CONSTANTS | more))


LAYER_NORMS = {
    "torch": f"{VARIANCE} s = Sqrt(e) n = Div(d, s) t = Mul(n, g) y = Add(t, b)",
    "no affine": f"{VARIANCE} s = Sqrt(e) y = Div(d, s)",
    "reciprocal": f"{VARIANCE} s = Sqrt(e) r = Reciprocal(s) n = Mul(r, d) y = Mul(g, n)",
    "power": f"{VARIANCE} r = Pow(e, half) n = Mul(d, r) y = Add(b, n)",
    "second Sub": f"{VARIANCE} s = Sqrt(e) again = Sub(x, m) y = Div(again, s)",
    "tensorflow": f"""{VARIANCE} s = Sqrt(e) r = Div(one, s) f = Mul(r, g) u = Mul(x, f)
        w = Mul(m, f) o = Sub(b, w) y = Add(u, o)""",
    "flax": f"""{CENTRED} q = Mul(x, x) mq = ReduceMean<axes=[2]>(q) mm = Mul(m, m) v = Sub(mq, mm)
        c = Max(zero, v) e = Add(c, eps) s = Sqrt(e) r = Reciprocal(s) f = Mul(r, g)
        n = Mul(d, f) y = Add(n, b)""",
    "sums": f"""{CENTRED} p = Mul(d, d) t = ReduceSum<axes=[2], keepdims=0>(p)
        k = Unsqueeze<axes=[2]>(t) v = Div(k, count) e = Add(v, eps) s = Sqrt(e) y = Div(d, s)""",
}


@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_normalization_in_any_spelling(name):
    assert run(LAYER_NORMS[name]) == ["LayerNormalization"]


@pytest.mark.parametrize("axes", ["1", "1,2", "0,2"])
def test_other_axes_are_moved_to_the_end(axes):
    assert "LayerNormalization" in run(LAYER_NORMS["torch"].replace("[-1]", f"[{axes}]"))


def test_a_scale_on_another_axis_stays_outside():
    ops = run(LAYER_NORMS["torch"], g=random_floats(6, 1))
    assert ops == ["LayerNormalization", "Mul+Add"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("v = ReduceMean<axes=[-1]>", "v = ReduceMean<axes=[1]>"),
        ("Pow(d, two)", "Pow(d, count)"),
        ("Add(v, eps)", "Add(v, wide)"),
        ("Div(d, s)", "Div(x, s)"),
    ],
)
def test_what_only_looks_like_layer_normalization_stays(old, new):
    ops = run(LAYER_NORMS["torch"].replace(old, new), wide=np.linspace(1, 2, 6, dtype=np.float32))
    assert "LayerNormalization" not in ops


def test_means_that_drop_their_axis_broadcast_along_another():
    body = LAYER_NORMS["no affine"].replace("axes=[-1]", "axes=[-1], keepdims=0")
    ops = fused(f"g (float[6,6] x) => (y) {{ {body} }}", opset=12, **CONSTANTS)
    assert "LayerNormalization" not in ops


def test_a_mean_that_is_also_an_output_survives():
    assert "ReduceMean" in run(LAYER_NORMS["torch"], outputs="y, m")


def test_rms_normalization():
    body = """p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e)
        r = Div(one, s) n = Mul(x, r) t = Mul(g, n) y = Add(t, b)"""
    assert run(body) == ["RMSNormalization", "Add"]


@pytest.mark.parametrize(("axes", "is_softmax"), [("1", True), ("2", False)])
def test_softmax_needs_one_axis_throughout(axes, is_softmax):
    body = f"""m = ReduceMax<axes=[1]>(x) d = Sub(x, m) e = Exp(d)
        s = ReduceSum<axes=[{axes}]>(e) y = Div(e, s)"""
    assert (run(body) == ["Softmax"]) == is_softmax


def test_float64_is_left_spelled_out():
    text = """g (float[N,4] f) => (y) {
        x = Cast<to=11>(f) s = Softmax(x) g = Cast<to=11>(gain) y = LayerNormalization(s, g) }"""
    ops = fused(text, gain=np.ones(4, np.float32))
    assert not {"Softmax", "LayerNormalization"} & set(ops)
