import numpy as np
import pytest

from tests.passes.optimize.optimizing import floats, i64, operators, optimized, weights
from tests.support import run_onnxruntime

W = floats(32, 32)
BOTH = [{"x": (2, 32), "c": np.array(flag)} for flag in (True, False)]


def branches(then, otherwise, condition="c", outputs="y"):
    """An If. Each branch's nodes must make `r`, and `s` for a second output."""
    results = ", ".join(["float[?, ?] r", "float[?, ?] s"][: outputs.count(",") + 1])
    return f"""{outputs} = If({condition}) <
        then_branch = a () => ({results}) {{ {then} }},
        else_branch = b () => ({results}) {{ {otherwise} }}>"""


def model(nodes):
    return f"g (float[N, 32] x, bool c) => (float[?, ?] y) {{ {nodes} }}"


def test_a_condition_that_follows_from_a_fixed_dim_is_inlined():
    test = "s = Shape<start=1>(x) wide = Greater(s, limit)"
    text = model(f"{test} {branches('r = Relu(x)', 'r = MatMul(x, w)', 'wide')}")
    result = optimized(text, BOTH[0], limit=i64(8), w=W)
    assert (operators(result), weights(result)) == ("Relu", [])


def test_a_condition_on_a_dynamic_dim_stays_until_that_is_frozen():
    test = "s = Shape<end=1>(x) one = Equal(s, limit)"
    text = model(f"{test} {branches('r = Relu(x)', 'r = Neg(x)', 'one')}")
    feeds = [{"x": (n, 32), "c": np.array(True)} for n in (1, 2)]
    assert "If" in operators(optimized(text, *feeds, limit=i64(1)))
    assert operators(optimized(text, feeds[1], shapes={"x": (2, 32)}, limit=i64(1))) == "Neg"


def test_inlined_branches_whose_names_clash_stay_apart():
    first = branches("[same] t = Neg(x) r = Exp(t)", "r = Identity(x)", "yes", "h")
    second = branches("r = Identity(x)", "[same] t = Abs(h) r = Sqrt(t)", "no")
    result = optimized(model(f"{first} {second}"), BOTH[0], yes=True, no=False)
    assert operators(result) == "Neg Exp Abs Sqrt"


def test_a_weight_that_only_a_branch_reads_is_kept_and_folded():
    text = model(branches("t = Transpose(w) r = MatMul(x, t)", "r = Identity(x)"))
    result = optimized(text, *BOTH, w=W)
    assert (operators(result), len(weights(result))) == ("If MatMul Identity", 1)


def test_a_weight_that_both_branches_hold_is_stored_once():
    held = f"k = Constant<value = float[32, 32] {{{', '.join(map(str, W.flat))}}}>()"
    text = model(branches(f"{held} r = MatMul(x, k)", f"{held} t = Neg(x) r = MatMul(t, k)"))
    assert len(weights(optimized(text, *BOTH))) == 1


def test_an_unread_result_goes_with_all_that_only_it_needs():
    inner = branches("r = Relu(x) s = Neg(e)", "r = Abs(x) s = Sqrt(e)", outputs="y, unread")
    assert operators(optimized(model(f"e = Exp(x) {inner}"), *BOTH)) == "If Relu Abs"


def test_a_branch_that_returns_a_constant_still_has_a_node_for_it():
    optimized(model(branches("r = Neg(w)", "r = Identity(w)")), *BOTH, w=floats(2, 2))


def test_a_shape_after_branches_that_differ_is_not_folded_to_either():
    inner = branches("r = Identity(w)", "r = Concat<axis=0>(w, w)", outputs="h")
    optimized(model(f"{inner} s = Shape(h) y = ConstantOfShape(s)"), *BOTH, w=floats(2, 2))


def test_what_one_branch_requires_is_not_assumed_after_it():
    inner = branches("r = Reshape(x, pair)", "r = Identity(x)", outputs="h")
    text = model(f"{inner} s = Shape(x) z = ConstantOfShape(s) y = Add(h, z)")
    optimized(text, BOTH[0], {"x": (5, 32), "c": np.array(False)}, pair=i64(2, 32))


def test_a_branch_that_cannot_run_at_the_frozen_shape_loads_and_fails_only_if_taken():
    text = model(branches("r = Reshape(x, pair)", "t = Identity(x) r = Neg(t)"))
    feed = {"x": (3, 32), "c": np.array(False)}
    result = optimized(text, feed, shapes={"x": (3, 32)}, pair=i64(-1, 64))
    assert operators(result).count("Identity") == 0
    with pytest.raises(Exception, match="invalid_at_these_shapes"):
        run_onnxruntime(result, {"x": floats(3, 32), "c": np.array(True)})


def test_the_shape_of_a_growing_state_is_not_that_of_the_first_trip():
    result = optimized(
        """g (float[1, 2] x, int64 n) => (float[?, 2] y, int64[?, 2] sizes) {
            y, unread, sizes = Loop(n, "", x) <body = b (int64 i, bool go, float[?, 2] state)
                    => (bool on, float[?, 2] grown, float[1, 2] e, int64[2] s) {
                on = Identity(go) grown = Concat<axis=0>(state, x)
                e = Exp(x) s = Shape(state) }> }""",
        *({"x": (1, 2), "n": np.array(n)} for n in (1, 3)),
    )
    assert "Exp" not in operators(result)


def test_a_scan_keeps_the_weight_that_it_captures():
    result = optimized(
        """g (float[T, 2] x, float[2] start) => (float[2] last, float[T, 2] y) {
            last, y = Scan(start, x) <num_scan_inputs=1, body = b (float[2] h, float[2] row)
                    => (float[2] next, float[2] out) {
                k = Neg(w) p = Mul(row, k) next = Add(h, p) out = Identity(next) }> }""",
        {"x": (4, 2), "start": (2,)},
        w=floats(2),
    )
    assert operators(result) == "Scan Mul Add Identity"
