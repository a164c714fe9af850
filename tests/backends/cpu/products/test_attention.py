import numpy as np
import pytest

import bevel
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime
from tests.support.edges import FILLED_ATTENTION, filled_attention_feeds
from tests.support.guarded import each_target, guarded_session

LOWEST = np.finfo("f").min


def model_of(width, mask="B, 1, S, T", outputs="y"):
    inputs = [f"float[B, 3, {n}, {width}] {name}" for name, n in zip("qkv", "STT", strict=True)]
    text = f"""g ({", ".join(inputs)}, float[{mask}] mask) => ({outputs}) {{
        t = Transpose<perm=[0, 1, 3, 2]>(k) p = MatMul(q, t) s = Mul(p, scale) m = Add(s, mask)
        weights = Softmax(m) y = MatMul(weights, v) }}"""
    return onnx_model(text, scale=np.float32(0.25))


def feeds_of(queries, keys, width, mask):
    q, k = random_floats(2, 3, queries, width), random_floats(2, 3, keys, width, seed=1)
    return {"q": q, "k": k, "v": random_floats(*k.shape, seed=2), "mask": mask.astype("f")}


def attend(q, k, v, mask):
    with np.errstate(invalid="ignore"):
        scores = (q.astype("d") @ k.mT / 4).astype("f") + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        weights /= weights.sum(-1, keepdims=True)
    return {"y": weights @ v, "weights": weights}


@each_target
@pytest.mark.parametrize("width", [17, 80])
def test_awkward_lengths_under_a_causal_mask(target, width):
    session = guarded_session(model_of(width, outputs="y, weights"), target)
    for queries, keys in [(0, 1), (1, 0), (1, 1), (2, 33), (17, 1), (33, 17), (150, 163)]:
        hidden = np.triu(np.ones((2, 1, queries, keys)), 1 + max(keys - queries, 0))
        feeds = feeds_of(queries, keys, width, np.where(hidden, -np.inf, 0))
        assert_close(session.run(feeds), attend(**feeds), 1e-5)


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("hiding", [LOWEST, -np.inf, -30])
@pytest.mark.parametrize("kept", [slice(5), slice(70, None), slice(0)])
def test_padding_on_either_side_or_everywhere(threads, hiding, kept):
    mask = np.zeros((2, 1, 1, 90))
    mask[1] = hiding
    mask[1, ..., kept] = 0
    feeds = feeds_of(90, 90, 32, mask)
    session = guarded_session(model_of(32, "B, 1, 1, T"), threads=threads)
    assert_close(session.run(feeds)["y"], attend(**feeds)["y"], 1e-5)


@each_target
def test_where_puts_its_fill_in_the_place_of_any_score(target):
    session = guarded_session(FILLED_ATTENTION, target)
    for feeds in filled_attention_feeds():
        assert_close(session.run(feeds), run_onnxruntime(FILLED_ATTENTION, feeds), 1e-5)


@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.parametrize("name", "kv")
@pytest.mark.parametrize("key", [2, 36])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_an_added_mask_hides_no_nan_or_infinity(queries, name, key, poison):
    mask = np.where(np.arange(37) < 3, 0, LOWEST) * np.ones((2, 1, 1, 1))
    feeds = feeds_of(queries, 37, 32, mask)
    feeds[name][0, 1, key, 5] = poison
    with np.errstate(invalid="ignore"):
        expected = attend(**feeds)["y"]
    assert_close(guarded_session(model_of(32, "B, 1, 1, T")).run(feeds)["y"], expected, 1e-5)


def test_memory_is_linear_in_the_length():
    session = bevel.Session(model_of(32, "B, 1, 1, T").SerializeToString(), backends=["cpu"])

    def arena(length):
        shapes = dict.fromkeys("qkv", (1, 3, length, 32)) | {"mask": (1, 1, 1, length)}
        return session.plan(shapes).arena_bytes

    assert arena(10_000) <= 10 * arena(1000)


@each_target
@pytest.mark.parametrize("rise", [-1, 1])
def test_scores_that_rise_or_fall_steeply_over_many_keys(target, rise):
    feeds = feeds_of(19, 700, 12, np.broadcast_to(np.arange(700) * rise / 2, (2, 1, 1, 700)))
    session = guarded_session(model_of(12, "B, 1, 1, T", "y, weights"), target)
    assert_close(session.run(feeds), attend(**feeds), 5e-5)
