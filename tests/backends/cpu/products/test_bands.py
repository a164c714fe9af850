from dataclasses import replace

import pytest

import bevel
from bevel.backends.cpu.backend import CpuBackend
from bevel.backends.protocol import Options
from bevel.jit.target import host_target, runnable_targets
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime
from tests.support.guarded import guarded_session

WEIGHTS = {
    "stem": (20, 8, 3, 3),
    "wide": (20, 8, 1, 1),
    "square": (20, 20, 1, 1),
    "narrow": (8, 20, 1, 1),
    "three": (20, 1, 3, 3),
    "five": (20, 1, 5, 3),
    "bias": (20,),
    "gain": (1, 20, 1, 1),
}
SAME = "group=20, pads=[1, 1, 1, 1]"
BOTTLENECK = f"""a = Conv(x, wide, bias) b = Relu(a) c = Conv<{SAME}>(b, three, bias)
    d = Mul(c, gain) e = Conv(d, narrow) y = Add(e, x)"""
# Each has its outputs, and how many kernels compute in bands.
CHAINS = [
    (BOTTLENECK, "y", 1),
    # The caller reads what would have been the ring, and what would have been scratch.
    (BOTTLENECK, "y, b, d", 1),
    (
        """a = Conv<strides=[2, 1], pads=[1, 1, 1, 1]>(x, stem)
        y = Conv<group=20, strides=[3, 2], pads=[4, 1, 5, 1]>(a, five)""",
        "y",
        1,
    ),
    # One result is added two layers on, and the last goes between the margins of its reader.
    (
        f"""a = Conv(x, wide) b = Conv<{SAME}>(a, three) c = Conv(b, square) d = Relu(c)
        e = Conv(d, narrow) f = Conv(e, wide) g = Add(f, b) h = Conv(g, narrow)
        y = Conv<pads=[1, 1, 1, 1]>(h, stem)""",
        "y, a",
        2,
    ),
    # A pool needs all of a result before the chain could end.
    (
        """a = Conv(x, wide) m = GlobalAveragePool(a) b = Conv(a, square) y = Mul(b, m)""",
        "y",
        0,
    ),
]


def check(body, outputs, count, target, threads):
    constants = {name: random_floats(*shape) / 4 for name, shape in WEIGHTS.items() if name in body}
    model = onnx_model(f"g (float[N, 8, H, W] x) => ({outputs}) {{ {body} }}", **constants)
    # With so small a cache, small images have bands of every height.
    target = replace(target, l2=16 << 10)
    session = guarded_session(model, target, threads)
    for shape in [(1, 8, 70, 9), (2, 8, 1, 1), (1, 8, 11, 33), (3, 8, 7, 130), (0, 8, 2, 2)]:
        feeds = {"x": random_floats(*shape)}
        assert_close(session.run(feeds), run_onnxruntime(model, feeds), 2e-5)
    backends = [CpuBackend(Options(threads=threads), target)]
    session = bevel.Session(model.SerializeToString(), backends=backends)
    timings = session.profile({"x": random_floats(1, 8, 4, 4)}, runs=1).timings
    assert [timing.name for timing in timings].count("bands") == count


@pytest.mark.parametrize("body, outputs, count", CHAINS, ids=range(len(CHAINS)))
def test_chains_agree_with_onnx_runtime(body, outputs, count):
    check(body, outputs, count, host_target(), 3)


def test_a_chain_in_the_widest_vectors():
    check(*CHAINS[0], max(runnable_targets().values(), key=lambda target: target.lanes), 1)
