import numpy as np
import pytest

from tests.passes.rewriting import fused, fused_graph, i64
from tests.support import random_floats

B, H, L, S, D = 2, 4, 3, 5, 8
KEEP = random_floats(B, 1, L, S, seed=4) > -0.5
KEEP[0, 0, 1] = False
FEEDS = {
    "q": random_floats(B, H, L, D, seed=1) * 3,
    "k": random_floats(B, H, S, D, seed=2) * 3,
    "v": random_floats(B, H, S, D, seed=3),
    "bias": random_floats(B, 1, 1, S),
    "keep": KEEP,
}
NUMBERS = {"c": 0.4, "zero": 0, "low": -1e9, "least": -3.4e38, "never": -np.inf, "mild": -5}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()}
KT = "kt = Transpose<perm=[0,1,3,2]>(k)"
SCORES = f"{KT} s = MatMul(q, kt)"
FINISH = "p = Softmax(t) y = MatMul(p, v)"


def model(body, outputs="y", heads=H):
    inputs = f"""float[B,{H},L,{D}] q, float[B,{heads},S,{D}] k, float[B,{heads},S,{D}] v,
        float[B,1,1,S] bias, bool[B,1,L,S] keep"""
    return f"g ({inputs}) => ({outputs}) {{ {body} }}"


def run(body, outputs="y", feeds=FEEDS, **more):
    return fused(model(body, outputs), feeds, **CONSTANTS, **more)


def attention_inputs(text, feeds, **constants):
    graph = fused_graph(text, feeds, **constants)
    [node] = [node for node in graph if node.op == "bevel.Attention"]
    return [value.name if value.producer is None else value.producer.op for value in node.inputs]


SPELLINGS = {
    "plain": f"{KT} t = MatMul(q, kt)",
    "scaled scores": f"{SCORES} d = Div(s, c) t = Add(bias, d)",
    "scaled operands": f"{KT} a = Mul(q, c) b = Mul(c, kt) t = MatMul(a, b)",
    "scaled keys": "b = Div(k, c) kt = Transpose<perm=[0,1,3,2]>(b) t = MatMul(q, kt)",
    "scaled after the mask": f"{SCORES} a = Sub(s, bias) t = Mul(a, c)",
    "where": f"{SCORES} t = Where(keep, s, low)",
    "where with infinity": f"{SCORES} n = Not(keep) t = Where(n, never, s)",
    "mild filler": f"{SCORES} t = Where(keep, s, mild)",
    "a filler for each key": f"{SCORES} t = Where(keep, bias, s)",
    "scaled filler and a bias": f"{SCORES} w = Where(keep, s, mild) u = Mul(w, c) t = Add(u, bias)",
    "two fillers": f"{SCORES} w = Where(keep, s, mild) n = Less(bias, c) t = Where(n, w, c)",
    "two masks": f"{SCORES} w = Where(keep, s, least) t = Add(w, bias)",
    "clamped": f"{SCORES} m = Where(keep, zero, never) a = Add(s, m) t = Max(a, least)",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_attention_in_any_spelling(name):
    ops = run(f"{SPELLINGS[name]} {FINISH}")
    assert ops[-1] == "Attention" and not {"MatMul", "Transpose"} & set(ops)


NEAR_MISSES = {
    "softmax over queries": f"{SCORES} p = Softmax<axis=2>(s) y = MatMul(p, v)",
    "negated scores": f"{SCORES} t = Sub(bias, s) {FINISH}",
    "inverted scores": f"{SCORES} t = Div(c, s) {FINISH}",
    "a scale for each key": f"{SCORES} t = Mul(s, bias) {FINISH}",
    "doubled scores": f"{SCORES} t = Add(s, s) {FINISH}",
    "a floor": f"{SCORES} t = Max(s, mild) {FINISH}",
    "single weights dropped": f"{SCORES} p = Softmax(s) w = Where(keep, zero, p) y = MatMul(w, v)",
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_only_looks_like_attention_stays(name):
    assert "Attention" not in run(NEAR_MISSES[name])


@pytest.mark.parametrize("outputs", ["y, p", "y, s"])
def test_scores_and_weights_that_are_wanted_stay(outputs):
    assert "Attention" not in run(f"{SPELLINGS['scaled scores']} {FINISH}", outputs)


@pytest.mark.parametrize("name", ["plain", "two masks"])
def test_wanted_weights_become_a_second_output_where_a_backend_can_give_one(name):
    ops = run(f"{SPELLINGS[name]} {FINISH} shown = Flatten(p)", "y, shown", attention_weights=True)
    assert "Attention" in ops and "Softmax" not in ops


def test_values_made_from_the_weights_keep_attention_apart():
    body = f"{SCORES} p = Softmax(s) m = ReduceMax(p) w = Mul(v, m) y = MatMul(p, w)"
    assert "Attention" not in run(body, attention_weights=True)


@pytest.mark.parametrize("poisoned", ["", "q", "v"])
def test_the_guard_against_empty_rows_keeps_its_meaning(poisoned):
    body = f"""{SCORES} t = Where(keep, s, never) p = Softmax(t) n = IsNaN(p)
        w = Where(n, zero, p) y = MatMul(w, v)"""
    feeds = {name: array.copy() for name, array in FEEDS.items()}
    if poisoned:
        feeds[poisoned][0, 0, 0, 0] = np.nan
    assert "Attention" in run(body, feeds=feeds)


def test_heads_joined_to_the_batch_are_parted_again():
    body = """q3 = Reshape(q, by_l) k3 = Reshape(k, by_s) v3 = Reshape(v, by_s)
        kt = Transpose<perm=[0,2,1]>(k3) s = MatMul(q3, kt) s4 = Reshape(s, four)
        wide = Expand(bias, four) a = Add(s4, wide) t = Reshape(a, three)
        p = Softmax(t) o = MatMul(p, v3) y = Reshape(o, out)"""
    text = model(body).replace("B,", f"{B},").replace(",L", f",{L}").replace(",S", f",{S}")
    shapes = {"by_l": (-1, L, D), "by_s": (-1, S, D), "four": (B, H, L, S), "three": (-1, L, S)}
    constants = {name: i64(*shape) for name, shape in (shapes | {"out": (B, H, L, D)}).items()}
    assert attention_inputs(text, FEEDS, **constants) == ["q", "k", "v", "bias"]


@pytest.mark.parametrize(("axis", "keys"), [(2, "k"), (1, "Reshape")])
def test_only_heads_that_are_repeated_in_a_row_are_shared(axis, keys):
    repeat = "{0}5 = Unsqueeze({0}, axis) {0}e = Expand({0}5, wide) {0}r = Reshape({0}e, all)"
    body = f"""{repeat.format("k")} {repeat.format("v")} kt = Transpose<perm=[0,1,3,2]>(kr)
        t = MatMul(q, kt) p = Softmax(t) y = MatMul(p, vr)"""
    feeds = FEEDS | {name: FEEDS[name][:, :2] for name in "kv"}
    constants = {"axis": i64(axis), "wide": i64(1, 2, 2, 1, 1), "all": i64(0, H, -1, D)}
    assert attention_inputs(model(body, heads=2), feeds, **constants)[1] == keys


@pytest.mark.parametrize("shapes", [("3,8", "8,5", "5,6"), ("2,3,8", "8,5", "5,6")])
def test_attention_without_heads(shapes):
    text = "g (float[{}] q, float[{}] k, float[{}] v) => (y) ".format(*shapes)
    assert "Attention" in fused(text + f"{{ t = MatMul(q, k) {FINISH} }}")


@pytest.mark.parametrize("call", ["(q, k, v)", "<is_causal=1>(q, k, v)", "<scale=0.3>(q, k, v, m)"])
@pytest.mark.parametrize("heads", [H, 2, 1])
def test_the_attention_operator(call, heads):
    feeds = FEEDS | {name: FEEDS[name][:, :heads] for name in "kv"}
    text = model(f"y = Attention{call}", heads=heads).replace(",L", f",{L}").replace(",S", f",{S}")
    assert attention_inputs(text, feeds, opset=23, m=random_floats(L, S))[:3] == ["q", "k", "v"]
