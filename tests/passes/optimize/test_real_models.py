import onnx
import pytest

import bevel
from benchmarks import feeds
from bevel.tools.census import census
from tests.support import assert_close, onnxruntime_session, run_onnxruntime

SILERO = [feeds.silero(), feeds.silero(2, 8000)]
FROZEN = {"input": (1, 576), "state": (2, 1, 128)}


@pytest.mark.parametrize(
    ("name", "shapes", "most", "trials"),
    [
        ("minilm", None, (323, 5), [feeds.minilm(1, 7), feeds.minilm(3, 20, padded=True)]),
        ("piper", None, (2000, 400), [feeds.piper(3), feeds.piper(11)]),
        ("silero5", None, (150, 30), SILERO),
        ("silero5", FROZEN, (40, 0), SILERO[:1]),
    ],
)
def test_a_real_model_shrinks_and_gives_the_same(name, shapes, most, trials, real_model, tmp_path):
    source, target = real_model(name), tmp_path / "optimized.onnx"
    result = bevel.optimize(bevel.load(source), shapes)
    counts = census(result.graph)
    assert counts.nodes <= most[0]
    assert counts.shape_nodes <= most[1]
    result.save(target)
    assert target.stat().st_size < source.stat().st_size
    onnx.checker.check_model(target, full_check=True)
    before, after = onnxruntime_session(source), onnxruntime_session(target, optimize=True)
    for feed in trials:
        assert_close(run_onnxruntime(after, feed), run_onnxruntime(before, feed))
