"""Machine code is generated on other threads, and is the same whatever happens to them."""

import os
import pickle
import threading

import numpy as np
import pytest

from bevel.jit import emission, pipeline, store
from bevel.jit.kernel import PointerTo, compile_routine
from bevel.jit.target import host_target
from bevel.jit.values import F32
from tests.jit.support import call


@pytest.fixture(autouse=True)
def four_cores_and_no_cache(monkeypatch, tmp_path):
    emission.finish()
    monkeypatch.setattr(emission, "default_threads", lambda: 4)
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(tmp_path))


def adders(count):
    """Kernels that nothing has compiled yet."""

    def adder(number):
        def add(k, out):
            for chunk in k.chunks(19):
                chunk.store(out, chunk.load(out) + float(number))

        return add

    return [adder(number) for number in range(1, count + 1)]


def compiled(kernels):
    return [compile_routine(kernel, (PointerTo(F32),), (), host_target()) for kernel in kernels]


def total(kernels):
    out = np.zeros(19, np.float32)
    for kernel in kernels:
        call(host_target(), kernel, out)
    return set(out.tolist())


def test_workers_give_the_bytes_that_one_thread_does_and_then_end(monkeypatch, tmp_path):
    generate, threads = pipeline.generate, set()

    def noting(*arguments):
        threads.add(threading.current_thread())
        return generate(*arguments)

    monkeypatch.setattr(pipeline, "generate", noting)
    codes = compiled(adders(12))
    emission.finish()
    workers = threads - {threading.current_thread()}
    assert workers and not any(thread.is_alive() for thread in workers)
    assert all(store.read("objects", code.symbol) == code.image for code in codes)

    threads.clear()
    monkeypatch.setattr(emission, "default_threads", lambda: 1)
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(tmp_path / "other"))
    assert [code.image for code in compiled(adders(12))] == [code.image for code in codes]
    assert threads == {threading.current_thread()}


def test_a_pickle_holds_the_finished_code():
    (code,) = compiled(adders(1))
    assert pickle.loads(pickle.dumps(code)).image == code.image


def test_a_system_that_gives_no_thread_still_compiles(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    compiled(kernels := adders(3))
    assert total(kernels) == {6}


def test_a_function_that_was_interrupted_is_compiled_again(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda thread: None)
        patch.setattr(threading.Thread, "join", lambda thread: None)
        patch.setattr(pipeline, "generate", interrupt)
        compiled(kernels := adders(3))
        with pytest.raises(KeyboardInterrupt):
            emission.finish()
        for helper in emission._workers:
            helper.wait()
    assert total(kernels) == {6}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_meanwhile_has_the_code_and_compiles_more():
    compiled(kernels := adders(6))
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if (total(kernels), total(adders(8))) == ({21}, {36}) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert total(kernels) == {21}


def test_functions_that_differ_only_in_their_callees_share_an_object():
    def caller(first, second):
        def both(k, out):
            k.call(first, out)
            k.call(second, out)
            k.call(first, out)

        return both

    one, two, three = adders(3)
    kernels = [caller(one, two), caller(two, one), caller(three, one), caller(three, three)]
    assert len({code.symbol for code in compiled(kernels[:3])}) == 1
    assert [total([kernel]) for kernel in kernels] == [{4}, {5}, {7}, {9}]
