"""A sequence is held to the limit on memory, however it is made."""

import numpy as np
import pytest

import bevel
from tests.support import onnx_bytes

GROWING = """e = SequenceEmpty()
    s = Loop(n, "", e) <body = b (int64 i, bool c, seq(float[N]) a) => (bool d, seq(float[N]) z) {
        d = Identity(c)  t = Neg(x)  z = SequenceInsert(a, t) }>"""
MAKERS = {
    "loop": GROWING,
    "construct": f"s = SequenceConstruct({', '.join('x' * 40)})",
    "split": "s = SplitToSequence(x)",
    "map": f"""q = SequenceConstruct({", ".join("n" * 40)})
        s = SequenceMap(q) <body = b (int64 k) => (float[N] t) {{ t = Neg(x) }}>""",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_sequence_past_the_limit_is_refused(maker, monkeypatch):
    monkeypatch.setenv("BEVEL_MAX_ARENA_BYTES", "1000000")
    # Erasing needs the sequence itself. Its length could be told without making it.
    reading = "rest = SequenceErase(s)  y = SequenceLength(rest)"
    text = f"g (float[N] x, int64 n) => (int64 y) {{ {MAKERS[maker]}  {reading} }}"
    session = bevel.Session(onnx_bytes(text))
    assert session.run({"x": np.ones(40, np.float32), "n": 40})["y"] == 39
    with pytest.raises(bevel.BevelError, match="BEVEL_MAX_ARENA_BYTES"):
        session.run({"x": np.ones(10_000, np.float32), "n": 40})
