import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bevel
from bevel.runtime.generation.sampling import Sampler
from tests.support import assert_close
from tests.support.decoders import POSITIONS, all_logits, decoder, greedy

PROMPT = [3, 1, 4, 1, 5]


@pytest.fixture(scope="module")
def session():
    return bevel.Session(decoder("grouped").SerializeToString(), backends=["cpu"], threads=2)


@pytest.fixture
def generator(session):
    return bevel.Generator(session, max_length=40)


def test_greedy_tokens_join_the_sequence(generator):
    expected = greedy(PROMPT, 12)
    assert list(generator.generate(PROMPT, max_new_tokens=8)) == expected[:8]
    assert list(generator.generate(max_new_tokens=4)) == expected[8:]
    assert generator.tokens == PROMPT + expected
    assert_close(generator.feed([7]), all_logits([*PROMPT, *expected, 7])[-1])


def test_a_stop_token_or_a_full_cache_ends_it(generator):
    expected = greedy(PROMPT, 35)
    stop = next(token for token in expected if token != expected[0])
    assert list(generator.generate(PROMPT, stop=[stop])) == expected[: expected.index(stop)]
    list(generator.generate())
    assert generator.tokens == PROMPT + expected


def test_rewinding_forgets_the_rest(generator):
    first = generator.feed(np.array([PROMPT], np.int32))
    list(generator.generate([9, 9], 3))
    generator.rewind(5)
    assert next(generator.generate()) == first.argmax()
    generator.rewind(2)
    assert_close(generator.feed([8, 8]), all_logits([3, 1, 8, 8])[-1])
    assert_close(first, all_logits(PROMPT)[-1])


def test_a_seed_repeats_its_tokens(generator):
    def sample(seed):
        generator.rewind(0)
        return list(generator.generate(PROMPT, 20, temperature=3.0, top_p=0.9, seed=seed))

    assert sample(1) == sample(1) != sample(2)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ((1, None, None), [1, 4, 2, 3]),
        ((0.5, None, None), [1, 16, 4, 9]),
        ((None, 2, None), [0, 4, 0, 3]),
        ((None, None, 0.71), [0, 4, 2, 3]),
        ((1, 3, 0.75), [0, 4, 0, 3]),
        ((1e-300, 99, 1), [0, 1, 0, 0]),
        ((0, 3, 0.9), [0, 1, 0, 0]),
    ],
)
def test_sampling_follows_the_distribution(settings, weights):
    sampler, logits = Sampler(*settings, seed=0), np.log(np.float32([1, 4, 2, 3])) + 200
    shares = np.bincount([sampler.choose(logits) for _ in range(2000)], minlength=4) / 2000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), rtol=0.25)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda g: g.feed([1, 50]), "token id 50 is out of range"),
        (lambda g: g.feed([-1]), "token id -1 is out of range"),
        (lambda g: g.feed([]), "the feed is empty"),
        (lambda g: g.feed("text"), "whole token ids"),
        (lambda g: g.feed([1.5]), "whole token ids"),
        (lambda g: g.feed([[1], [2]]), "one list"),
        (lambda g: g.feed([1] * 36), "5 tokens and 36 more are past max_length, 40"),
        (lambda g: g.rewind(6), "from 0 to 5"),
        (lambda g: g.generate([1], temperature=-1), "temperature must be"),
        (lambda g: g.generate([1], top_p=0), "top_p must be"),
        (lambda g: g.generate([1], top_k=1.5), "top_k must be"),
        (lambda g: g.generate([1], -1), "max_new_tokens must be"),
        (pickle.dumps, "cannot be pickled"),
    ],
)
def test_a_refusal_changes_nothing(generator, misuse, message):
    generator.feed(PROMPT)
    with pytest.raises(bevel.BevelError, match=message):
        misuse(generator)
    assert_close(generator.feed([2]), all_logits([*PROMPT, 2])[-1])


def test_generating_from_nothing_or_past_the_end_is_refused(generator):
    with pytest.raises(bevel.BevelError, match="the prompt is empty"):
        generator.generate([])
    with pytest.raises(bevel.BevelError, match="past max_length"):
        list(generator.generate(PROMPT, 36))


def test_a_failure_inside_the_model_changes_nothing(session):
    generator = bevel.Generator(session)
    generator.feed(PROMPT)
    with pytest.raises(bevel.BevelError, match="Gather"):
        generator.feed([1] * POSITIONS)
    assert_close(generator.feed([2]), all_logits([*PROMPT, 2])[-1])


def test_threads_share_a_new_session():
    session = bevel.Session(decoder("grouped").SerializeToString(), backends=["cpu"], threads=2)

    def continuation(token):
        return list(bevel.Generator(session).generate([token], 30))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(continuation, range(6))) == [greedy([n], 30) for n in range(6)]


def test_a_token_allocates_no_array(generator):
    tokens = generator.generate(PROMPT)
    assert len([next(tokens) for _ in range(3)]) == 3
    tracemalloc.start()
    try:
        assert len(list(tokens)) == 32
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_cache_takes_memory_only_as_it_fills(session):
    def resident_pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    bevel.Generator(session).feed(PROMPT)
    before, generator = resident_pages(), bevel.Generator(session, max_length=2**20)
    generator.feed(PROMPT)
    assert resident_pages() - before < 1500


def test_a_warm_start_compiles_nothing(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(decoder("spelled").SerializeToString())
    expected = list(bevel.Generator(bevel.Session(path)).generate(PROMPT, 5))
    script = f"""import bevel, sys
print(list(bevel.Generator(bevel.Session(sys.argv[1])).generate({PROMPT}, 5)))
assert not {{"bevel.compiler", "bevel.ops", "onnx"}} & set(sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert output.strip() == str(expected)
