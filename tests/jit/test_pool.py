import time

import numpy as np
import pytest

from bevel.jit import atomics
from bevel.jit.kernel import PointerTo, compile_routine
from bevel.jit.linking import lasting_address
from bevel.jit.pool import close_pool, open_pool, pool_words, run_job, worker_code
from bevel.jit.system import yield_thread
from bevel.jit.target import host_target
from bevel.jit.values import I64
from tests.jit.support import call

TARGET = host_target()


def _visit(k, visits, by_thread, begin, end, thread):
    # With few cores, others would otherwise never get to join.
    yield_thread(k)
    for item in k.range(begin, end):
        atomics.add(visits + item, 1)
        atomics.add(by_thread + thread, 1)


def _jobs(k, pool, function, teams, jobs, visits, by_thread, items):
    for job in k.range(jobs):
        k.call(run_job, pool, teams[job], function, visits, by_thread, 0, items)


@pytest.fixture(params=[16, 64])
def pool(request):
    """Its size, and a function that runs a job for each team, and counts who did which item."""
    threads = request.param
    words = np.zeros(pool_words(threads), np.int64)
    signature = (PointerTo(I64), PointerTo(I64), I64, I64, I64)
    function = lasting_address(compile_routine(_visit, signature, (), TARGET))

    def run(teams, items):
        visits, by_thread = np.zeros(items + 1, np.int64), np.zeros(threads, np.int64)
        call(TARGET, _jobs, words, function, np.array(teams), len(teams), visits, by_thread, items)
        assert visits.tolist() == [len(teams)] * items + [0]
        return by_thread

    call(TARGET, open_pool, words, threads, lasting_address(worker_code(TARGET)))
    yield threads, run
    call(TARGET, close_pool, words)


@pytest.mark.parametrize("items", [2, 63, 1000])
def test_each_item_is_done_once_while_the_team_keeps_changing(pool, items):
    threads, run = pool
    run(np.random.default_rng(0).integers(2, threads + 5, 10), items)


def test_a_job_wakes_its_team_and_no_one_else(pool):
    threads, run = pool
    for team in (3, threads, 7):
        time.sleep(0.02)
        by_thread, deadline = np.zeros(threads, np.int64), time.monotonic() + 30
        while not by_thread[:team].all() and time.monotonic() < deadline:
            by_thread += run([team], 8 * team)
        assert by_thread[:team].all()
        assert not by_thread[team:].any()
