import numpy as np
import onnx.parser
import pytest

import bevel
from tests.support import assert_close, random_floats

HEADER = '<ir_version: 10, opset_import: ["": 18, "own": 1]>'
FUNCTION = '<domain: "own", opset_import: ["": 18, "own": 1]>'
X = random_floats(2, 3)


def run(body, *functions):
    text = f"{HEADER} g (float[2,3] x) => (float[2,3] y) {{ {body} }}"
    text += "".join(f"\n{FUNCTION} {function}" for function in functions)
    model = bevel.load(onnx.parser.parse_model(text).SerializeToString())
    return bevel.Session(model).run({"x": X})["y"]


def leaky(x, alpha):
    return np.where(x > 0, x, x * np.float32(alpha))


def test_attributes_come_from_the_call_or_the_default_or_are_left_out():
    y = run(
        "a = own.Outer<slope=0.5>(x) b = own.Outer(x) c = own.Inner(x) y = Sum(a, b, c)",
        "Outer <slope: float = 0.25> (p) => (q) { q = own.Inner<k: float = @slope>(p) }",
        "Inner <k> (x) => (y) { y = LeakyRelu<alpha: float = @k>(x) }",
    )
    assert_close(y, leaky(X, 0.5) + leaky(X, 0.25) + leaky(X, 0.01))


def test_inputs_and_outputs_may_be_left_out():
    y = run(
        "top = Constant<value = float {0.1}>() y = own.Limit(x, , top)",
        "Limit (p, low, high) => (q, other) { q = Clip(p, low, high) other = Neg(p) }",
    )
    assert_close(y, np.minimum(X, np.float32(0.1)))


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(bevel.BevelError, match="functions call each other"):
        run("y = own.Again(x)", "Again (p) => (q) { q = own.Again(p) }")


def test_functions_that_double_at_every_level_are_refused_before_they_are_inlined():
    levels = [f"F{i} (p) => (q) {{ m = own.F{i + 1}(p) q = own.F{i + 1}(m) }}" for i in range(30)]
    with pytest.raises(bevel.BevelError, match="BEVEL_MAX_FUNCTION_NODES"):
        run("y = own.F0(x)", *levels, "F30 (p) => (q) { q = Neg(p) }")
