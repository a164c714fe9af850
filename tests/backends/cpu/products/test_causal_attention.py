import numpy as np
import pytest

import bevel
from tests.support import assert_close, random_floats
from tests.support.guarded import each_target, guarded_session


def model_of(feeds, **attributes):
    graph = bevel.Graph()
    open_axes = {"q": 2, "k": 2, "v": 2, "bias": 2}
    inputs = [
        graph.add_input(
            n, a.dtype, [None if i == open_axes.get(n) else d for i, d in enumerate(a.shape)]
        )
        for n, a in feeds.items()
    ]
    graph.add_output(
        graph.add("bevel.CausalAttention", *inputs, outputs=["y"], **attributes).output
    )
    return bevel.Model(graph)


def session_of(feeds, target=None, threads=1, **attributes):
    return guarded_session(model_of(feeds, **attributes), target, threads)


def feeds_of(group, widths, new, ends, extras=False):
    """Rows past a sequence's end hold NaN, as they must never be read."""
    room, ends = max(ends) + 3 * (new > 1), np.int64(ends)
    k, v = (random_floats(len(ends), 2, room, n, seed=i) for i, n in enumerate(widths))
    for index, end in enumerate(ends):
        k[index, :, end:] = v[index, :, end:] = np.nan
    q = random_floats(len(ends), 2 * group, new, widths[0])
    feeds = {"q": q, "k": k, "v": v, "starts": np.maximum(ends - new, 0), "ends": ends}
    bias = random_floats(1, 2 * group, new, 300)
    bias[..., 1:40] = -np.inf
    return feeds | ({"bias": bias, "sinks": random_floats(2 * group)} if extras else {})


def attend(q, k, v, starts, ends, bias=None, sinks=None, *, scale, window=10**6, softcap=None):
    y = np.empty((*q.shape[:3], v.shape[3]), "f")
    for batch, head, row in np.ndindex(q.shape[:3]):
        stop, own = min(starts[batch] + row + 1, ends[batch]), head * 2 // q.shape[1]
        seen = slice(max(stop - window, 0), stop)
        scores = k[batch, own, seen].astype("d") @ q[batch, head, row] * scale
        scores = softcap * np.tanh(scores / softcap) if softcap else scores
        weights = np.exp(scores + (0 if bias is None else bias[0, head, row, seen]))
        total = weights.sum() + (0 if sinks is None else np.exp(sinks[head]))
        y[batch, head, row] = weights @ v[batch, own, seen] / total
    return y


LENGTHS = [(1, [1, 2]), (1, [290, 33]), (2, [131, 2]), (27, [27, 5]), (41, [150, 41])]


@each_target
def test_awkward_widths_and_lengths(target):
    session = session_of(feeds_of(7, (21, 38), 1, [1, 1]), target, scale=0.3)
    for new, ends in LENGTHS:
        feeds = feeds_of(7, (21, 38), new, ends)
        assert_close(session.run(feeds)["y"], attend(**feeds, scale=0.3), 1e-5)


@pytest.mark.parametrize("extras", [False, True])
def test_a_window_with_or_without_a_cap_a_bias_and_sinks(extras):
    attributes = {"scale": 0.3, "window": 70} | ({"softcap": 2.0} if extras else {})
    session = session_of(feeds_of(1, (16, 16), 1, [1, 1], extras), **attributes)
    for new, ends in LENGTHS:
        feeds = feeds_of(1, (16, 16), new, ends, extras)
        assert_close(session.run(feeds)["y"], attend(**feeds, **attributes), 1e-5)


def test_threads_that_share_a_tokens_keys_give_the_same_bits():
    feeds = feeds_of(1, (16, 16), 1, [3000])
    one, many = (session_of(feeds, threads=n, scale=0.3).run(feeds)["y"] for n in (1, 5))
    assert_close(one, attend(**feeds, scale=0.3), 1e-5)
    np.testing.assert_array_equal(one, many)
