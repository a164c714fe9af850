import itertools
import random

import pytest

import bevel
from benchmarks import feeds
from bevel.backends import Buffer
from bevel.dims import symbol
from bevel.program.buffers import ArenaMap

N, M = symbol("n"), symbol("m")


@pytest.mark.parametrize("seed", range(100))
def test_no_two_live_buffers_overlap(seed):
    chance = random.Random(seed)
    kinds = [0, 100, 4096, 4 * N, 256 * N, 8 * N * M, 64 * M + 12, 4 * N * N]
    starts = [chance.randrange(25) for _ in range(chance.randrange(40))]
    lives = [(start, start + chance.choice([0, 1, 1, 2, 5, 20])) for start in starts]
    arena_map = ArenaMap(None, [Buffer("", chance.choice(kinds), *life) for life in lives])
    for _ in range(5):
        sizes = arena_map.byte_sizes({name: chance.choice([0, 1, 7, 64, 900]) for name in "nm"})
        offsets, total = arena_map.place(sizes)
        loads = []
        for tick in range(50):
            alive = [i for i, (first, last) in enumerate(lives) if first <= tick <= last]
            spans = sorted((offsets[i], offsets[i] + sizes[i]) for i in alive if sizes[i])
            assert all(below[1] <= above[0] for below, above in itertools.pairwise(spans))
            assert all(start % 64 == 0 and 0 <= start < end <= total for start, end in spans)
            loads.append(sum(sizes[i] for i in alive))
        assert arena_map.lower_bound(sizes) == max(loads) <= total


def test_minilm_needs_little_memory_and_gets_what_was_planned(real_model):
    session = bevel.Session(real_model("minilm"), threads=1)
    assert session.plan(feeds.minilm(1, 128)).arena_bytes <= 1_600_000
    for batch, length in ((1, 5), (1, 16), (1, 128), (8, 256)):
        given, runner = feeds.minilm(batch, length), session.runner()
        plan = session.plan(given)
        runner.reshape(given)
        assert runner.arena_bytes == plan.arena_bytes <= 1.1 * plan.lower_bound


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("silero", feeds.silero()),
        ("ocr-cls", {"x": (1, 3, 48, 192)}),
        ("ocr-det", {"x": (1, 3, 640, 640)}),
        ("face", {}),
        ("hand", {}),
    ],
)
def test_the_arena_is_near_its_lower_bound(real_model, name, given):
    plan = bevel.Session(real_model(name), threads=1).plan(given)
    assert 0 < plan.lower_bound <= plan.arena_bytes <= 1.1 * plan.lower_bound
