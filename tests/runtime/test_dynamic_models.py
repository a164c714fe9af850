"""Real models that are full of control flow and sizes that depend on data, on `cpu` alone."""

import numpy as np

import bevel
from benchmarks import feeds
from tests.support import assert_close, onnxruntime_session, run_onnxruntime


def open_both(path):
    return bevel.Session(path, backends=["cpu"]), onnxruntime_session(path)


def test_silero_with_branches_four_deep(real_model):
    ours, theirs = open_both(real_model("silero5"))
    for rate, batch in [(16000, 1), (8000, 3), (16000, 3), (8000, 1)]:
        feed = feeds.silero(batch, rate)
        for _ in range(3):
            results = ours.run(feed)
            assert_close(results, run_onnxruntime(theirs, feed))
            feed = feed | {"state": results["stateN"]}


def test_piper_whose_length_depends_on_data(real_model):
    ours, theirs = open_both(real_model("piper"))
    slower = feeds.piper(9) | {"scales": np.array([0, 1.4, 0], np.float32)}
    for feed in (feeds.piper(9), feeds.piper(1), feeds.piper(30), slower):
        assert_close(ours.run(feed), run_onnxruntime(theirs, feed))


def test_whisper_decodes_the_same_tokens_from_an_empty_cache_as_it_grows(real_model):
    ours, theirs = open_both(real_model("whisper-decoder"))
    for frames, steps in [(1500, 8), (77, 2)]:
        our_feed = their_feed = feeds.whisper_start(frames)
        for _ in range(steps):
            actual, expected = ours.run(our_feed), run_onnxruntime(theirs, their_feed)
            assert_close(actual, expected)
            our_feed = feeds.whisper_step(our_feed, actual)
            their_feed = feeds.whisper_step(their_feed, expected)
            assert_close(our_feed["input_ids"], their_feed["input_ids"])
