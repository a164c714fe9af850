"""ONNX Runtime judges both the float model and the quantized one."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest

import bevel
from bevel.cli import main
from bevel.tools.diff import diff
from bevel.tools.quantize.rounding import feedback_for, to_bytes
from bevel.tools.quantize.statistics import Statistics
from bevel.tools.tracing import Subject
from tests.support import onnx_bytes, onnxruntime_session, random_floats, run_onnxruntime


def decibels(actual, expected):
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(np.subtract(actual, expected)))


def judged(result, original, feeds, folder):
    """Its accuracy in Bevel, once it has passed the checker and ONNX Runtime has agreed."""
    result.save(path := str(folder / "quantized.onnx"))
    onnx.checker.check_model(path, full_check=True)
    feeds, peer, own = (
        list(feeds),
        onnxruntime_session(path, optimize=True),
        bevel.Session(path, backends=["cpu"], threads=1),
    )
    expected = [run_onnxruntime(original, feed)["y"] for feed in feeds]
    ours = decibels([own.run(feed)["y"] for feed in feeds], expected)
    assert decibels([run_onnxruntime(peer, f)["y"] for f in feeds], expected) > ours - 1
    return ours


def kernels(model, feed):
    return [t.name for t in bevel.Session(model, threads=1).profile(feed, runs=1).timings]


def names(origins):
    return [origin.name for origin in origins]


def test_products_get_a_range_for_each_row_and_run_on_integers(perceptron, rows, tmp_path):
    result = bevel.quantize(perceptron, rows(12), threads=1)
    accuracy, report = judged(result, perceptron, rows(4, seed=1), tmp_path), result.report
    assert accuracy > 40
    assert report.snr_db["y"] == pytest.approx(accuracy, abs=1)
    assert names(report.quantized_layers) == ["table", "up", "down"]
    assert (report.calibration_feeds, report.held_out_feeds) == (9, 3)
    assert report.weight_bytes[0] > 3.3 * report.weight_bytes[1]
    ran = kernels(result, next(rows(1)))
    assert (ran.count("quantize_rows"), ran.count("integer_product")) == (2, 2)


def test_convolutions_run_on_integers_unless_they_would_be_no_quicker(
    residual_net, images, tmp_path
):
    result = bevel.quantize(residual_net, images(12), min_snr=20, threads=1)
    assert judged(result, residual_net, images(4, seed=1), tmp_path) > 33
    assert names(result.report.quantized_layers) == ["first", "second", "third", "last"]
    [kept] = result.report.float_layers
    assert (kept.node.id, kept.node.name) == (7, "depthwise") and "not speed" in kept.reason
    feed = next(images(1))
    assert kernels(result, feed).count("integer_product") == 4
    pair = (Subject(model, threads=1) for model in (bevel.load(residual_net), result))
    assert all(layer.added > 30 for layer in diff(*pair, feed).layers)


def test_the_white_of_a_page_is_not_clipped(tmp_path):
    text = "g (float[1,4,300,300] x) => (float[1,16,150,150] y) "
    text += "{ y = Conv<strides = [2, 2]>(x, w) }"
    model = onnx_bytes(text, w=random_floats(16, 4, 2, 2))
    pages = [{"x": np.minimum(1 + random_floats(1, 4, 300, 300, seed=n) / 3, 1)} for n in range(3)]
    assert judged(bevel.quantize(model, pages[:2], min_snr=1), model, pages[2:], tmp_path) > 45


def test_the_sensitive_layer_stays_float_to_hold_an_accuracy(tmp_path):
    text = """g (float[N,64] x) => (float[N,64] y) {
        [faint] a = MatMul(x, u) [loud] b = MatMul(x, v) [quiet] c = MatMul(x, w) y = Sum(a, b, c)
    }"""
    u, v, w = (random_floats(64, 64, seed=seed) for seed in range(3))
    model = onnx_bytes(text, u=u / 100, v=v, w=w / 100)
    feeds = [{"x": random_floats(16, 64, seed=seed)} for seed in range(12)]
    result = bevel.quantize(model, feeds[:8], min_snr=60, threads=1)
    assert judged(result, model, feeds[8:], tmp_path) >= 60
    [kept] = result.report.float_layers
    assert (kept.node.name, kept.reason) == ("loud", "it is sensitive") and 30 < kept.snr_db < 50
    with pytest.raises(bevel.BevelError, match="120 dB cannot be held"):
        bevel.quantize(model, feeds, min_snr=120, threads=1)


def test_four_bits_have_less_error_than_plain_rounding(rows, tmp_path):
    w = random_floats(64, 48)
    model = onnx_bytes("g (float[N,64] x) => (float[N,48] y) { y = MatMul(x, w) }", 14, w=w)
    feeds = [{"x": np.tanh(feed["x"])} for feed in rows(20)]
    result = bevel.quantize(model, feeds[:16], weights="int4", threads=1)
    blocks = w.reshape(2, 32, 48)
    low, step = blocks.min(1, keepdims=True), np.ptp(blocks, axis=1, keepdims=True) / 15
    plain = (np.rint((blocks - low) / step) * step + low).reshape(w.shape)
    x = np.concatenate([feed["x"] for feed in feeds[16:]])
    assert judged(result, model, feeds[16:], tmp_path) > decibels(x @ plain, x @ w) + 3
    assert result.report.weight_bytes[0] > 5.5 * result.report.weight_bytes[1]


@pytest.mark.parametrize("channels", [3, 64])
def test_no_two_neighbouring_weights_can_saturate_sixteen_bits(channels):
    seen = Statistics(channels)
    seen.add(random_floats(300, 1) + random_floats(300, channels) / 9)
    weights = np.abs(random_floats(channels, 2, 50)) * np.sign(random_floats(50))
    feedback = feedback_for(seen, np.ones(channels))
    codes, scales = to_bytes(weights, feedback, np.zeros(50))
    in_depth = codes.transpose(1, 0, 2).reshape(-1, 2, 50).astype(int)
    assert 255 * np.abs(in_depth.sum(axis=1)).max() < 2**15
    assert decibels(codes * scales, weights) > 34


def test_memory_does_not_grow_with_the_feeds():
    model = onnx_bytes(
        "g (float[N,64] x) => (float[N,8] y) { y = MatMul(x, w) }", w=random_floats(64, 8)
    )

    def peak(count):
        feeds = ({"x": random_floats(512, 64, seed=seed)} for seed in range(count))
        tracemalloc.start()
        try:
            bevel.quantize(model, feeds, min_snr=10, threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(64) + 2e6 > peak(256)  # The feeds that it adds are 25 MB.


def test_positions_that_a_mask_leaves_out_do_not_calibrate(tmp_path):
    text = "g (float[B,L,64] x, int64[B,L] mask) => (float[B,L,64] y) { y = MatMul(x, w) }"
    model, mask = onnx_bytes(text, w=random_floats(64, 64)), np.int64([[1] * 30 + [0] * 10])
    feeds = [{"x": random_floats(1, 40, 64, seed=seed), "mask": mask} for seed in range(4)]
    for feed in feeds:
        feed["x"][:, 30:, :9] = 1e4
    result = bevel.quantize(model, feeds, min_snr=36, threads=1)
    assert (
        judged(result, model, [{"x": random_floats(1, 9, 64), "mask": mask[:, :9]}], tmp_path) > 36
    )


def test_weights_that_are_listed_as_inputs_are_quantized(tmp_path):
    text = "g (float[N,64] x, float[64,64] w) => (float[N,64] y) { y = MatMul(x, w) }"
    model = onnx_bytes(text, w=random_floats(64, 64))
    feeds = [{"x": random_floats(40, 64, seed=seed)} for seed in range(5)]
    assert judged(bevel.quantize(model, feeds[:4], min_snr=30), model, feeds[4:], tmp_path) > 36


@pytest.fixture
def job(perceptron, rows, tmp_path):
    (tmp_path / "float.onnx").write_bytes(perceptron)
    (tmp_path / "feeds").mkdir()
    for index, feed in enumerate(rows(4)):
        np.savez(tmp_path / f"feeds/{index}.npz", **feed)
    model, out, feeds = (str(tmp_path / name) for name in ("float.onnx", "out.onnx", "feeds"))
    return ["quantize", model, out, "--input", feeds, "--threads", "1"]


def test_the_command_reports_and_then_refuses_its_own_result(job, tmp_path, capsys):
    assert main([*job, "--min-snr", "20", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["snr_db"]["y"] > 35
    assert "calibrating: 4 of 4" in printed.err
    assert main([*job, "--weights", "int4"]) == 0
    assert "size of weights" in capsys.readouterr().out
    assert main(["quantize", job[2], str(tmp_path / "again.onnx"), *job[3:]]) == 1
    assert "quantized already" in capsys.readouterr().err
    assert not (tmp_path / "again.onnx").exists()


@pytest.mark.parametrize("index", [1, 2], ids=["held out", "calibrating"])
@pytest.mark.parametrize(
    ("x", "complaint"),
    [
        (np.zeros((24, 63), np.float32), "does not fit the model"),
        (np.full((24, 64), np.nan, np.float32), "has a NaN in 'x'"),
        (np.full((24, 64), np.inf, np.float32), "gives a NaN"),
    ],
)
def test_a_bad_feed_is_named_and_nothing_is_written(job, index, x, complaint, tmp_path, capsys):
    np.savez(tmp_path / f"feeds/{index}.npz", x=x, ids=np.arange(24))
    assert main(job) == 1
    assert f"{index}.npz' {complaint}" in capsys.readouterr().err
    assert not (tmp_path / "out.onnx").exists()


def test_what_cannot_be_done_is_refused(perceptron, rows):
    weightless = onnx_bytes("g (float[N,64] x) => (float[N,64] y) { y = Relu(x) }")
    for model, feeds, options, complaint in [
        (perceptron, [], {}, "no feeds"),
        (perceptron, next(rows(1)), {}, "an iterable of"),
        (perceptron, [np.zeros(3)], {}, "feed 0 is a ndarray"),
        (perceptron, rows(1), {"min_snr": 20}, "two feeds"),
        (perceptron, rows(1), {"weights": "int3"}, "'int8' or 'int4'"),
        (weightless, rows(1), {}, "no layer"),
    ]:
        with pytest.raises(bevel.BevelError, match=complaint):
            bevel.quantize(model, feeds, **options)
