"""Each way of writing a decoder gives the logits of the whole sequence run at once."""

import numpy as np
import pytest

import bevel
from bevel.runtime.generation import stepping
from tests.support import assert_close, onnx_bytes, onnx_model, random_floats, run_onnxruntime
from tests.support.decoders import VOCABULARY, all_logits, decoder, merged

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 600)


def generator_of(model, backends=("cpu",)):
    return bevel.Generator(bevel.Session(model.SerializeToString(), backends=backends), 650)


def check(generator, tolerance=2e-5, counts=(1, 4, 1, 1, 30, 2, 520, 1), **options):
    expected, fed = all_logits(TOKENS[: sum(counts)], **options), 0
    for count in counts:
        fed += count
        assert_close(generator.feed(TOKENS[fed - count : fed]), expected[fed - 1], tolerance)


def reshapes_of_tokens(generator, monkeypatch):
    made, binding = [], stepping.Binding
    monkeypatch.setattr(stepping, "Binding", lambda *given: made.append(1) or binding(*given))
    for token in range(5):
        generator.feed([token])
    return len(made)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("grouped", {}),
        ("grouped", {"window": 20}),
        ("standard", {}),
        ("spelled", {}),
        ("spelled", {"window": 20}),
        ("spelled", {"window": 555}),
    ],
)
def test_a_token_needs_no_reshape(form, options, monkeypatch):
    generator = generator_of(decoder(form, **options))
    check(generator, **options)
    assert reshapes_of_tokens(generator, monkeypatch) == 0


@pytest.mark.parametrize("form", ["grouped", "spelled"])
def test_float16(form, monkeypatch):
    generator = generator_of(decoder(form, dtype="float16"))
    check(generator, 1e-2)
    assert reshapes_of_tokens(generator, monkeypatch) == 0


def test_a_merged_model_that_was_traced_on_one_token():
    check(generator_of(merged(decoder("spelled", causal=False))))


def test_a_model_that_gives_a_step_one_position():
    model = decoder("grouped")
    next(node for node in model.graph.node if node.output == ["place"]).input[1] = "old"
    check(generator_of(model), counts=(5, 1, 20))


@pytest.mark.parametrize(
    ("options", "causal"), [({"slope": 0.1}, True), ({"softcap": 2}, True), ({"softcap": 2}, False)]
)
def test_attention_that_does_more_than_mask(options, causal):
    check(generator_of(decoder("spelled", causal=causal, **options)), counts=(5, 1, 20), **options)


@pytest.mark.parametrize("backends", [["reference"], ["onnxruntime", "cpu"]])
def test_other_backends_copy_the_cache(backends):
    check(generator_of(decoder("grouped"), backends), counts=(5, 1, 20))


def test_keys_and_values_in_one_tensor():
    text = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (int32[B, S] ids, int32[B, T] mask, float[2, B, 2, P, 4] past) => (logits, present) {
        x = Gather(table, ids)
        logits, present = com.microsoft.Attention<num_heads=2, unidirectional=1>
            (x, w, b, mask, past)
    }"""
    weights = {"table": random_floats(8, 8), "w": random_floats(8, 24), "b": random_floats(24)}
    model, ids = onnx_model(text, **weights), np.int32([[1, 5, 2, 7, 0, 3]])
    feeds = {"ids": ids, "mask": np.ones_like(ids), "past": np.zeros((2, 1, 2, 0, 4), "f")}
    generator, expected = generator_of(model), run_onnxruntime(model, feeds)["logits"][0]
    for start, stop in [(0, 2), (2, 3), (3, 6)]:
        assert_close(generator.feed(ids[0, start:stop]), expected[stop - 1])


def test_a_prompt_has_logits_for_its_last_token_alone():
    generator = generator_of(decoder("grouped"))
    (step,) = generator._stepper.decoder.variants[0].steps
    last = [kernel for kernel in step.compiled.kernels if kernel.flops != 0][-1]
    assert last.flops == 2 * 32 * VOCABULARY


def test_the_sessions_own_runs_stay_pure():
    session = bevel.Session(decoder("grouped").SerializeToString(), backends=["cpu"])
    bevel.Generator(session).feed(TOKENS[:9])
    feeds = {port.name: np.ones((1, 2, 12, 8), "f") for port in session.inputs[2:]}
    feeds |= {"input_ids": TOKENS[None, :1], "attention_mask": np.ones((1, 4), np.int64)}
    assert session.run(feeds)["kk0"][0, 0, :, 0].nonzero()[0].tolist() == [0, 1, 2, 3]
    assert (feeds["k0"] == 1).all()


HEAD = "g (int64[1, S] input_ids, float[1, 1, P, 4] past"
BODY = (
    "rows = Gather(table, input_ids) new = Unsqueeze(rows, zero) joined = Concat<axis=2>(past, new)"
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEAD}) => (rows) {{ {BODY} }}", "the model has no cache"),
        (f"{HEAD}) => (joined) {{ {BODY} }}", "the model gives no logits"),
        (
            f"{HEAD}, float[4] image) => (logits, joined) {{ {BODY} logits = Add(rows, image) }}",
            "cannot supply the model's input 'image'",
        ),
        (
            f"{HEAD}) => (rows, kept) {{ {BODY} kept = Slice(joined, three, end, two) }}",
            "the cache 'past' does not grow by one row for each token",
        ),
    ],
)
def test_a_model_that_is_no_decoder_is_refused(text, message):
    numbers = {"zero": [0], "two": [2], "three": [-3], "end": [1000]}
    model = onnx_bytes(text, table=np.ones((5, 4), "f"), **numbers)
    with pytest.raises(bevel.BevelError, match=message):
        bevel.Generator(bevel.Session(model))
