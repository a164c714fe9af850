import numpy as np
import pytest

from tests.passes.rewriting import fused, i64


def model(body, inputs="float[N,3,4] x", outputs="y"):
    return f"g ({inputs}) => ({outputs}) {{ {body} }}"


NO_WORK = {
    "identity": ("a = Identity(x)", {}),
    "cast": ("a = Cast<to=1>(x)", {}),
    "exact casts": ("w = Cast<to=11>(x) a = Cast<to=1>(w)", {}),
    "reshapes": ("f = Flatten(x) a = Reshape(f, s)", {"s": i64(-1, 3, 4)}),
    "transposes": ("t = Transpose<perm=[1,2,0]>(x) a = Transpose<perm=[2,0,1]>(t)", {}),
    "slice": ("a = Slice(x, b, e, k)", {"b": i64(0), "e": i64(99), "k": i64(1)}),
    "pad": ("a = Pad(x, p)", {"p": i64(0, 0, 0, 0, 0, 0)}),
    "expand": ("a = Expand(x, s)", {"s": i64(1, 4)}),
    "times one": ("a = Mul(c, x)", {"c": np.ones(4, np.float32)}),
    "empty piece": ("e = Slice(x, z, z, k) a = Concat<axis=1>(e, x)", {"z": i64(0), "k": i64(1)}),
}


@pytest.mark.parametrize("name", NO_WORK)
def test_what_changes_nothing_goes(name):
    body, constants = NO_WORK[name]
    assert fused(model(f"{body} y = Softmax(a)"), **constants) == ["Softmax"]


REAL_WORK = {
    "reversing slice": (
        "a = Slice(x, b, e, k, s)",
        {"b": i64(-1), "e": i64(-99), "k": i64(1), "s": i64(-1)},
        "Slice",
    ),
    "shifting pad": ("a = Pad(x, p)", {"p": i64(0, 1, 0, 0, -1, 0)}, "Pad"),
    "one that adds an axis": ("a = Mul(x, c)", {"c": np.ones((1, 1, 1, 1), np.float32)}, "Mul"),
    "one over x": ("a = Div(c, x)", {"c": np.float32(1)}, "Div"),
    "rounding casts": ("h = Cast<to=6>(x) a = Cast<to=1>(h)", {}, "Cast+Cast"),
}


@pytest.mark.parametrize("name", REAL_WORK)
def test_what_keeps_the_shape_but_changes_values_stays(name):
    body, constants, kept = REAL_WORK[name]
    assert fused(model(f"{body} y = Softmax(a)"), **constants) == [kept, "Softmax"]


def test_square_transposes_that_do_not_cancel_become_one():
    body = "t = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[1,2,0]>(t)"
    assert fused(model(body, "float[3,3,3] x")) == ["Transpose"]


def test_a_zero_in_a_reshape_copies_from_its_own_input():
    body = "a = Reshape(x, s) y = Reshape(a, t)"
    assert fused(model(body), s=i64(-1, 6, 2), t=i64(0, 0, 1, -1)) == ["Reshape"]


def test_outputs_that_are_one_value_keep_their_names():
    body = "y = Softmax(x) z = Softmax(x) w = Identity(y) v = Identity(x)"
    assert "Softmax" in fused(model(body, outputs="y, z, w, v"))


def test_duplicates_merge_only_if_their_attributes_and_constants_agree():
    body = "a = Softmax<axis=1>(x) b = Softmax<axis=1>(x) c = Softmax(x) y = Sum(a, b, c)"
    assert fused(model(body)).count("Softmax") == 2
    body = "a = Gather(x, i) b = Gather(x, j) c = Gather(x, k) y = Sum(a, b, c)"
    assert fused(model(body), i=i64(0), j=i64(0), k=i64(1)).count("Gather") == 2


def test_arithmetic_comes_before_an_expand():
    body = """s = Shape(z) e = Expand(x, s) n = Neg(e)
        c = Expand(yes, s) w = Where(c, two, zero) y = Add(n, w)"""
    numbers = {"two": np.float32(2), "zero": np.float32(0), "yes": np.array(True)}
    assert fused(model(body, "float[N,1] x, float[N,M] z"), **numbers) == ["Neg+Add", "Expand"]
