"""Real models on the native kernels alone, one Session each, against ONNX Runtime."""

import numpy as np
import pytest

import bevel
from benchmarks import feeds
from tests.support import assert_close, onnxruntime_session, random_floats, run_onnxruntime

FEEDS = {
    "minilm": lambda: [
        feeds.minilm(1, 1),
        feeds.minilm(1, 16),
        feeds.minilm(3, 77, padded=True),
        feeds.minilm(2, 300),
    ],
    "minilm-fused": lambda: [feeds.minilm(1, 16), feeds.minilm(3, 77, padded=True)],
    "resnet50": lambda: [feeds.image("pixel_values", batch, 3, 224, 224) for batch in (1, 3)],
    "silero": lambda: [feeds.silero(batch, rate) for rate in (16000, 8000) for batch in (1, 3)],
    "ocr-det": lambda: [feeds.page(1, 320), feeds.page(2, 96)],
    "ocr-cls": lambda: [feeds.image("x", 1, 3, 48, 192), feeds.image("x", 5, 3, 48, 131)],
    "whisper-encoder": lambda: [{"input_features": 0.5 * random_floats(1, 80, 3000)}],
}


def open_both(path):
    return bevel.Session(path, backends=["cpu"]), onnxruntime_session(path, optimize=True)


@pytest.mark.parametrize("name", FEEDS)
def test_outputs_match_at_several_shapes(name, real_model):
    ours, theirs = open_both(real_model(name))
    for feed in FEEDS[name]():
        assert_close(ours.run(feed), run_onnxruntime(theirs, feed))


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_streams_with_its_state_fed_back(rate, real_model):
    ours, theirs = open_both(real_model("silero"))
    our_state = their_state = np.zeros((2, 1, 128), np.float32)
    actual, expected = [], []
    for step in range(40):
        chunk = feeds.silero(1, rate, seed=step // 8)
        actual.append(ours.run(chunk | {"state": our_state}))
        expected.append(run_onnxruntime(theirs, chunk | {"state": their_state}))
        our_state, their_state = actual[-1]["stateN"], expected[-1]["stateN"]
    for name in ("output", "stateN"):
        assert_close(np.stack([a[name] for a in actual]), np.stack([e[name] for e in expected]))


def test_minilm_names_what_is_wrong_with_a_feed_and_goes_on_working(real_model):
    session, good = bevel.Session(real_model("minilm"), backends=["cpu"]), feeds.minilm(2, 19)
    before = session.run(good)
    ids = good["input_ids"]
    mistakes = [
        ({"input_ids": ids, "attention_mask": ids}, "token_type_ids"),
        (good | {"input_ids": ids[0]}, "input_ids"),
        (good | {"input_ids": ids + 0.5}, "input_ids"),
        (good | {"token_type_ids": ids[:, :10] * 0}, "token_type_ids.*/embeddings/Add"),
        (good | {"input_ids": ids + 30522}, "word_embeddings/Gather"),
        (feeds.minilm(1, 513), "node"),
    ]
    for feed, complaint in mistakes:
        with pytest.raises(bevel.BevelError, match=f"(?s){complaint}"):
            session.run(feed)
        assert_close(session.run(good), before, tolerance=0)
