import numpy as np
import pytest

from tests.passes.rewriting import fused, fused_graph, i64


def model(body, outputs="y", inputs="float[N,5] x"):
    return f"g ({inputs}) => ({outputs}) {{ {body} }}"


def test_a_diamond_is_one_formula():
    body = "a = Exp(x) b = Tanh(a) c = LeakyRelu(a) y = Sub(b, c)"
    assert fused(model(body)) == ["Exp+Tanh+LeakyRelu+Sub"]


def test_a_value_that_is_wanted_elsewhere_ends_a_formula():
    assert fused(model("a = Exp(x) y = Neg(a)", "y, a")) == ["Exp", "Neg"]
    assert fused(model("a = Exp(x) s = Softmax(a) y = Add(a, s)")) == ["Exp", "Softmax", "Add"]


def test_small_work_is_not_repeated_inside_large():
    text = model("a = Exp(row) y = Add(x, a)", inputs="float[N,5] x, float[5] row")
    assert fused(text) == ["Exp", "Add"]


def test_work_on_shapes_alone_stays_apart():
    body = """s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) f = Cast<to=1>(r)
        e = Sin(f) y = Add(x, e)"""
    ops = fused(model(body, inputs="float[N] x"), zero=np.int64(0), one=np.int64(1))
    assert ops == ["Range", "Cast+Sin", "Add"]


def test_a_constant_that_gives_the_rank_stays_an_operand():
    assert fused(model("y = Add(x, c)"), c=np.ones((1, 1, 1), np.float32)) == ["Add"]


@pytest.mark.parametrize("call", ["Clip(a)", "Clip(a, k)", "Clip(a, , k)"])
@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (7, np.int64)])
def test_absent_bounds_do_not_clip(call, code, dtype):
    text = model(f"m = Mul(x, big) a = Cast<to={code}>(m) y = {call}")
    assert fused(text, k=dtype(1), big=np.float32(1e12)) == [
        "Mul+Clip" if code == 1 else "Mul+Cast+Clip"
    ]


def test_integers_too_large_for_a_float_stay_exact():
    text = model("y = Add(x, c)", inputs="int64[2] x")
    assert fused(text, {"x": i64(0, 1)}, c=i64(2**53 + 1), tolerance=0) == ["Add"]


def test_long_and_wide_formulas_are_cut():
    names = [f"x{index}" for index in range(20)]
    wide = model(f"y = Sum({', '.join(names)})", inputs=", ".join(f"float[3] {n}" for n in names))
    assert [len(node.inputs) for node in fused_graph(wide)] == [6, 8, 8]
    long = model(" ".join(f"x{i + 1} = Sin(x{i})" for i in range(100)), "x100", "float[3] x0")
    assert len(fused(long)) == 3
