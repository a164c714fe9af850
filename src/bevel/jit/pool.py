"""Worker threads, in generated code. They spin briefly for the next job, and then sleep.

A job is a range of items. Each thread starts on its own share, so that it meets the same data
from one kernel to the next, and then takes what is left of the others'. The caller works too and
never waits for a worker that has not joined, so a sleeping or descheduled one costs little.
"""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from bevel.jit import atomics
from bevel.jit.code import Code
from bevel.jit.kernel import Kernel, PointerTo, compile_routine
from bevel.jit.linking import lasting_address
from bevel.jit.memory import Pointer
from bevel.jit.system import Sleepers, join_thread, nanoseconds, start_thread, yield_thread
from bevel.jit.target import Target
from bevel.jit.values import I64, Vec, at_least, at_most
from bevel.system.memory import lasting_words
from bevel.system.process import after_fork

# A pool is an array of words. Those that different threads write are a cache line apart.
_LINE = 16
_THREADS, _WORKER_CODE, _TAKEN, _STARTED, _NEXT_ID, _CLOSING = range(6)
_EPOCH, _FUNCTION, _ARGUMENTS, _CONTEXT, _PIECE = range(_LINE, _LINE + 5)
_JOINED, _SLEEPING, _MUTEX, _CONDITION, _SHARES = (_LINE * line for line in range(2, 7))
# In a thread's line, after the two ends of its share.
_HANDLE = 2

_PIECES_PER_SHARE = 8
_SPINS_PER_YIELD = 128
_SPIN_NANOSECONDS = 500_000

AnyIndex = TypeVar("AnyIndex", int, Vec)

_pools: dict[int, np.ndarray[tuple[int], np.dtype[np.int64]]] = {}


def pool_address(threads: int, target: Target) -> int:
    """The process's pool of that many threads, the caller's included. Its first job starts them."""
    if threads not in _pools:
        words = lasting_words(pool_words(threads))
        words[_THREADS] = threads
        words[_WORKER_CODE] = lasting_address(worker_code(target))
        _pools.setdefault(threads, words)
    return _pools[threads].ctypes.data


def pool_words(threads: AnyIndex) -> AnyIndex:
    return _SHARES + _LINE * threads


def worker_code(target: Target) -> Code:
    return compile_routine(_worker, (PointerTo(I64),), (), target)


def open_pool(k: Kernel, pool: Pointer, threads: Vec, worker: Vec) -> None:
    """Makes a pool in `pool_words` zeroed words, and starts it. `worker` is `worker_code`."""
    pool[_THREADS], pool[_WORKER_CODE] = threads, worker
    _start_workers(k, pool)


def close_pool(k: Kernel, pool: Pointer) -> None:
    """Ends the workers of a pool from `open_pool` that has no job, and waits for them."""
    atomics.swap(pool + _CLOSING, 1)
    atomics.add(pool + _EPOCH, 2)
    _wake_sleepers(k, pool)
    for thread in k.range(1, pool[_THREADS]):
        join_thread(k, pool[_SHARES + thread * _LINE + _HANDLE])
    _sleepers(k, pool).destroy()


def _forget_workers() -> None:
    for words in _pools.values():
        words[_TAKEN:] = 0


after_fork(_forget_workers)


def _sleepers(k: Kernel, pool: Pointer) -> Sleepers:
    return Sleepers(k, pool + _MUTEX, pool + _CONDITION)


def run_job(
    k: Kernel,
    pool: Pointer,
    function: Vec,
    arguments: Pointer,
    context: Pointer,
    begin: Vec,
    end: Vec,
) -> None:
    """Calls `function(arguments, context, begin, end, thread)` over pieces of the range.

    If another caller has the pool, this one does all the work itself.
    """
    with k.when(atomics.swap(pool + _TAKEN, 1) != 0):
        k.call_address(function, arguments, context, begin, end, 0)
        k.stop()
    threads, count = pool[_THREADS], end - begin
    with k.when(pool[_STARTED] == 0):
        _start_workers(k, pool)
    pool[_FUNCTION], pool[_ARGUMENTS], pool[_CONTEXT] = function, arguments.address, context.address
    pool[_PIECE] = at_least(count // (threads * _PIECES_PER_SHARE), 1)
    for thread in k.range(threads):
        share = pool + _SHARES + thread * _LINE
        share[0] = begin + (count * thread + threads - 1) // threads
        share[1] = begin + (count * (thread + 1) + threads - 1) // threads
    # An odd epoch is an open job.
    atomics.add(pool + _EPOCH, 1)
    with k.when(atomics.read(pool + _SLEEPING) != 0):
        _wake_sleepers(k, pool)
    _work(k, pool, k.constant(0))
    atomics.add(pool + _EPOCH, 1)
    spins = k.variable(0)
    with k.repeat_while(lambda: atomics.read(pool + _JOINED) != 0):
        spins.value = spins.value + 1
        for _ in _spin(k, spins.value):
            pass
    atomics.swap(pool + _TAKEN, 0)


def _wake_sleepers(k: Kernel, pool: Pointer) -> None:
    _sleepers(k, pool).lock()
    atomics.swap(pool + _SLEEPING, 0)
    _sleepers(k, pool).unlock()
    _sleepers(k, pool).wake_all()


def _start_workers(k: Kernel, pool: Pointer) -> None:
    """A thread that the system refuses is simply missing: the others take its share."""
    pool[_STARTED] = 1
    _sleepers(k, pool).create()
    for thread in k.range(1, pool[_THREADS]):
        pool[_SHARES + thread * _LINE + _HANDLE] = start_thread(k, pool[_WORKER_CODE], pool)


def _work(k: Kernel, pool: Pointer, thread: Vec) -> None:
    threads, piece = pool[_THREADS], pool[_PIECE]
    for turn in k.range(threads):
        share = pool + _SHARES + (thread + turn) % threads * _LINE
        end, begin = share[1], k.variable(atomics.add(share, piece))
        with k.repeat_while(lambda: begin.value < end):  # noqa: B023
            stop = at_most(begin.value + piece, end)
            k.call_address(
                pool[_FUNCTION], pool[_ARGUMENTS], pool[_CONTEXT], begin.value, stop, thread
            )
            begin.value = atomics.add(share, piece)


def _spin(k: Kernel, spins: Vec) -> Iterator[None]:
    """One turn of waiting. Now and then it lets another thread run, and then runs the loop body."""
    atomics.pause(k)
    with k.when(spins % _SPINS_PER_YIELD == 0):
        yield_thread(k)
        yield


def _worker(k: Kernel, pool: Pointer) -> None:
    thread = atomics.add(pool + _NEXT_ID, 1) + 1
    seen, spins, since = k.variable(0), k.variable(0), k.variable(0)
    for _ in k.range(np.iinfo(np.int64).max):
        epoch = atomics.read(pool + _EPOCH)
        for news in k.either(epoch != seen.value):
            if news:
                seen.value, spins.value = epoch, 0
                with k.when(atomics.read(pool + _CLOSING) != 0):
                    k.stop()
                with k.when(epoch & 1 == 1):
                    # Joining comes before looking again, so the job cannot change while in use.
                    atomics.add(pool + _JOINED, 1)
                    with k.when(atomics.read(pool + _EPOCH) == epoch):
                        _work(k, pool, thread)
                    atomics.add(pool + _JOINED, -1)
                continue
            spins.value = spins.value + 1
            for _ in _spin(k, spins.value):
                now = nanoseconds(k)
                with k.when(spins.value == _SPINS_PER_YIELD):
                    since.value = now
                with k.when(now - since.value > _SPIN_NANOSECONDS):
                    _sleep(k, pool, epoch)
                    spins.value = 0


def _sleep(k: Kernel, pool: Pointer, epoch: Vec) -> None:
    _sleepers(k, pool).lock()
    atomics.swap(pool + _SLEEPING, 1)
    with k.when(atomics.read(pool + _EPOCH) == epoch):
        _sleepers(k, pool).wait()
    _sleepers(k, pool).unlock()
