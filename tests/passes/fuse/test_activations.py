import numpy as np
import pytest

from tests.passes.rewriting import fused

NUMBERS = {
    "half": 0.5, "one": 1, "root": 2**0.5, "inverse": 0.5**0.5, "zero": 0, "three": 3, "six": 6,
    "k": 0.044715, "c": (2 / np.pi) ** 0.5,
}  # fmt: skip
ERF = "a = Div(x, root) e = Erf(a)"
GELUS = {
    "half last": f"{ERF} p = Add(e, one) m = Mul(x, p) y = Mul(m, half)",
    "half first": f"{ERF} p = Add(one, e) h = Mul(half, x) y = Mul(h, p)",
    "cdf": "a = Mul(inverse, x) e = Erf(a) h = Mul(e, half) p = Add(h, half) y = Mul(p, x)",
    "tanh": """q = Pow(x, three) r = Mul(q, k) s = Add(x, r) a = Mul(s, c) e = Tanh(a)
        p = Add(e, one) h = Mul(x, half) y = Mul(h, p)""",
    "fast tanh": """u = Mul(x, k) q = Mul(u, x) s = Add(q, one) w = Mul(x, c) a = Mul(w, s)
        e = Tanh(a) p = Add(e, one) h = Mul(x, half) y = Mul(h, p)""",
}


def run(body, **changed):
    constants = {name: np.float32(number) for name, number in (NUMBERS | changed).items()}
    return fused(f"g (float[N,50] x) => (y) {{ {body} }}", **constants)


@pytest.mark.parametrize("name", GELUS)
def test_gelu_in_any_spelling(name):
    assert run(GELUS[name]) == ["Gelu"]


@pytest.mark.parametrize(
    ("name", "changed"),
    [("half last", {"root": 1.42}), ("half first", {"one": 1.001}), ("tanh", {"k": 0.045})],
)
def test_other_constants_are_not_gelu(name, changed):
    assert "Gelu" not in "".join(run(GELUS[name], **changed))


def test_the_argument_may_itself_be_arithmetic():
    body = "z = Add(x, three) " + GELUS["half last"].replace("(x,", "(z,")
    assert run(body) == ["Add+Gelu"]


@pytest.mark.parametrize(("three", "expected"), [(3, "HardSwish"), (2, "Add+Clip+Mul+Div")])
def test_hard_swish(three, expected):
    body = "a = Add(x, three) b = Clip(a, zero, six) m = Mul(x, b) y = Div(m, six)"
    assert run(body, three=three) == [expected]


def test_rounded_constants_are_not_gelu_in_float64():
    constants = {name: np.float64(number) for name, number in (NUMBERS | {"c": 0.79788}).items()}
    fused(
        f"g (double[50] x) => (y) {{ {GELUS['tanh']} }}",
        {"x": np.linspace(-3, 3, 50)},
        tolerance=1e-12,
        **constants,
    )
