"""What a server asks of a session: threads, forks, signals, and memory that stays flat."""

import gc
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bevel
from bevel.tools.demo import demo_model
from tests.support import assert_close, onnx_bytes, random_floats

LARGE = {"x": random_floats(4, 100, 64)}
OUTER_PRODUCT = """g (float[A, 1] a, float[1, B] b) => (float[1, 1] y) {
    all = Mul(a, b)
    rows = Softmax(all)
    y = ReduceSum(rows)
}"""
ENDLESS = """g (int64 n, float[N] x) => (float[M] y) {{
    y = Loop(n, , x) <body = g (int64 i, bool on, float[K] s) => (bool on, float[L] t) {{ {} }}>
}}"""


@pytest.fixture(scope="module")
def session():
    return bevel.Session(demo_model(), threads=2, backends=["cpu"])


def outer_feeds(rows, columns):
    return {"a": np.ones((rows, 1), np.float32), "b": np.ones((1, columns), np.float32)}


def arena_bytes(session):
    return sum(executor.arena_bytes for executor in session._idle)


def test_eight_threads_share_a_session_each_with_its_own_shapes(session):
    reference = bevel.Session(demo_model(), backends=["reference"])
    feeds = [{"x": random_floats(1 + n % 3, 5 + 9 * n, 64)} for n in range(8)]
    expected, barrier = list(map(reference.run, feeds)), threading.Barrier(8)

    def work(index):
        barrier.wait()
        for _ in range(25):
            assert_close(session.run(feeds[index]), expected[index])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_threads_may_all_need_a_variant_that_is_still_missing():
    text = "g (float[N] a, float[N] b) => (float[M] y) { y = Concat<axis = 0>(a, b) }"
    session = bevel.Session(onnx_bytes(text))
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: session.run({"a": [1], "b": [2] * n})["y"], range(16))
    assert [result.tolist() for result in results] == [[1] + [2] * n for n in range(16)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_session_works_in_a_child_forked_while_another_thread_runs_and_compiles(session):
    expected, stop = session.run(LARGE), threading.Event()

    def keep_busy():
        while not stop.is_set():
            assert_close(session.run(LARGE), expected, tolerance=0)
            bevel.Session(bevel.load(onnx_bytes(OUTER_PRODUCT)))

    def in_child():
        assert_close(session.run(LARGE), expected, tolerance=0)
        assert_close(session.run(LARGE, outputs=["mean"])["mean"], LARGE["x"].mean(-1)[..., None])

    bevel.Session(onnx_bytes(OUTER_PRODUCT))
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for _ in range(3):
                child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
                child.start()
                child.join(120)
                assert child.exitcode == 0
        finally:
            stop.set()
        busy.result()


def test_idle_workers_use_no_processor():
    session = bevel.Session(demo_model(), threads=7)
    session.run(LARGE)
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.03


@pytest.mark.parametrize(
    "body", ["t = Neg(s)", "t = Concat<axis = 0>(s, last)"], ids=["native", "from Python"]
)
def test_ctrl_c_stops_an_endless_loop_and_the_session_goes_on(body):
    model = onnx_bytes(ENDLESS.format(body), last=np.zeros(1, np.float32))
    session = bevel.Session(model, backends=["cpu"])
    before = session.run({"n": 3, "x": [1, 2]})
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            session.run({"n": 1 << 62, "x": [1, 2]})
    finally:
        signal.signal(signal.SIGINT, handler)
    assert_close(session.run({"n": 3, "x": [1, 2]}), before)


def test_memory_stays_flat_over_a_thousand_shapes():
    session = bevel.Session(onnx_bytes(OUTER_PRODUCT), threads=1)
    session.run(outer_feeds(100, 100))
    every_shape = np.random.default_rng(0).permutation(list(np.ndindex(100, 100)))
    shapes, levels = every_shape[:1200].reshape(3, 400, 2), []
    tracemalloc.start()
    for batch in shapes:
        for rows, columns in batch:
            session.run(outer_feeds(rows, columns))
        levels.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert levels[-1] < 1.1 * levels[0]


def test_tensors_that_depend_only_on_shapes_are_kept_for_few_shapes_when_large():
    text = """g (float[N] x) => (float[N] y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(x)  places = Range(zero, n, one)  ramp = Cast<to = 1>(places)
        sums = CumSum(ramp, zero)
        y = Add(x, sums)
    }"""
    session = bevel.Session(onnx_bytes(text), backends=["cpu"])
    for size in range(1 << 20, (1 << 20) + 30):
        session.run({"x": np.zeros(size, np.float32)})
    assert 0 < session._idle[0]._held_bytes < 40 << 20


def test_a_dropped_session_keeps_nothing_alive():
    weight = random_floats(2000, 1024)
    graph = bevel.Graph()
    graph.add_output(graph.add("Gather", weight, graph.add_input("ids", np.int64, ["n"])).output)
    session = bevel.Session(bevel.Model(graph))
    for _ in range(3):
        session.run({"ids": np.array([1])})
    remains = [weakref.ref(thing) for thing in (session, session._idle[0], weight)]
    del session, graph, weight
    gc.collect()
    assert [remain() for remain in remains] == [None] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on addresses")
def test_memory_that_the_system_refuses_is_an_error_and_the_session_goes_on():
    session = bevel.Session(onnx_bytes(OUTER_PRODUCT), threads=1)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (1 << 30), before[1]))
    try:
        with pytest.raises(bevel.BevelError, match="not enough memory"):
            session.run(outer_feeds(30_000, 30_000))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert session.run(outer_feeds(1, 1))["y"] == 1


def test_an_arena_is_given_back_on_request_or_once_it_has_long_been_too_large():
    session, large = bevel.Session(onnx_bytes(OUTER_PRODUCT)), outer_feeds(3000, 3000)
    session.run(large)
    assert arena_bytes(session) > 64 << 20
    session.release()
    assert arena_bytes(session) == 0
    session.run(large)
    for _ in range(64):
        assert_close(session.run(outer_feeds(3, 4))["y"], np.full((1, 1), 3, np.float32))
    assert arena_bytes(session) < 1 << 20
