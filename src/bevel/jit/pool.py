"""Worker threads, in generated code. They spin briefly for the next job, and then sleep.

A job is a range of items for a team, which is the first few threads. Each starts on its own share,
so that it meets the same data from one kernel to the next, and then takes what is left of its
neighbours'. The caller works too and never waits for a worker that has not joined, so a sleeping or
descheduled one costs little. No word is written by every thread, and a thread outside the team
writes nothing and is not woken.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from bevel.jit import atomics
from bevel.jit.code import Code
from bevel.jit.kernel import Kernel, PointerTo, compile_routine
from bevel.jit.linking import lasting_address
from bevel.jit.memory import Pointer
from bevel.jit.system import Sleepers, join_thread, nanoseconds, start_thread, yield_thread
from bevel.jit.target import Target
from bevel.jit.values import I64, Vec, at_least, at_most, select
from bevel.system.memory import lasting_words
from bevel.system.process import after_fork

# A pool is an array of words. Those that different threads write are a cache line apart.
_LINE = 16
_THREADS, _WORKER_CODE, _TAKEN, _STARTED, _NEXT_ID, _CLOSING = range(6)
_EPOCH, _FUNCTION, _ARGUMENTS, _CONTEXT, _PIECE = range(_LINE, _LINE + 5)
# Then each thread has a seat.
_SEATS, _SEAT_WORDS = 2 * _LINE, 4 * _LINE
_NEXT_ITEM, _END, _JOINED = range(3)
_ASLEEP, _HANDLE, _MUTEX, _CONDITION = _LINE, _LINE + 1, 2 * _LINE, 3 * _LINE
# An epoch is a job's number times this, plus the size of its team for as long as it is open.
_JOB = 1 << 16

# Waking a thread takes microseconds, so each member of a team wakes this many.
_WAKES = 4
# A worker stops helping after this many shares in a row that had nothing left.
_EMPTY_SHARES = 8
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
    return _SEATS + _SEAT_WORDS * threads


def worker_code(target: Target) -> Code:
    return compile_routine(_worker, (PointerTo(I64),), (), target)


def open_pool(k: Kernel, pool: Pointer, threads: Vec, worker: Vec) -> None:
    """Makes a pool in `pool_words` zeroed words, and starts it. `worker` is `worker_code`."""
    pool[_THREADS], pool[_WORKER_CODE] = threads, worker
    _start_workers(k, pool)


def close_pool(k: Kernel, pool: Pointer) -> None:
    """Ends the workers of a pool from `open_pool` that has no job, and waits for them."""
    atomics.swap(pool + _CLOSING, 1)
    for thread in k.range(1, pool[_THREADS]):
        _wake(k, _seat(pool, thread))
    for thread in k.range(1, pool[_THREADS]):
        join_thread(k, _seat(pool, thread)[_HANDLE])
    for thread in k.range(1, pool[_THREADS]):
        _sleepers(k, _seat(pool, thread)).destroy()


def _forget_workers() -> None:
    for words in _pools.values():
        words[_TAKEN:] = 0


after_fork(_forget_workers)


def _seat(pool: Pointer, thread: Vec) -> Pointer:
    return pool + _SEATS + thread * _SEAT_WORDS


def _sleepers(k: Kernel, seat: Pointer) -> Sleepers:
    return Sleepers(k, seat + _MUTEX, seat + _CONDITION)


def run_job(
    k: Kernel,
    pool: Pointer,
    most_threads: Vec,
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
    team, count = at_most(pool[_THREADS], most_threads), end - begin
    with k.when(pool[_STARTED] == 0):
        _start_workers(k, pool)
    for thread in k.range(team):
        seat = _seat(pool, thread)
        seat[_NEXT_ITEM] = begin + (count * thread + team - 1) // team
        seat[_END] = begin + (count * (thread + 1) + team - 1) // team
    pool[_FUNCTION], pool[_ARGUMENTS], pool[_CONTEXT] = function, arguments.address, context.address
    pool[_PIECE] = at_least(count // (team * _PIECES_PER_SHARE), 1)
    atomics.add(pool + _EPOCH, _JOB + team)
    _work(k, pool, k.constant(0), team)
    atomics.add(pool + _EPOCH, -team)
    spins = k.variable(0)
    for thread in k.range(1, team):
        joined = _seat(pool, thread) + _JOINED
        with k.repeat_while(lambda: atomics.read(joined) != 0):  # noqa: B023
            spins.value = spins.value + 1
            for _ in _spin(k, spins.value):
                pass
    atomics.swap(pool + _TAKEN, 0)


def _start_workers(k: Kernel, pool: Pointer) -> None:
    """A thread that the system refuses is simply missing: the others take its share."""
    pool[_STARTED] = 1
    for thread in k.range(1, pool[_THREADS]):
        _sleepers(k, _seat(pool, thread)).create()
    for thread in k.range(1, pool[_THREADS]):
        _seat(pool, thread)[_HANDLE] = start_thread(k, pool[_WORKER_CODE], pool)


def _work(k: Kernel, pool: Pointer, thread: Vec, team: Vec) -> None:
    """The caller looks at every share, so that none is left undone."""
    for other in k.range(thread * _WAKES + 1, at_most((thread + 1) * _WAKES + 1, team)):
        _wake(k, _seat(pool, other))
    piece, turn, empty = pool[_PIECE], k.variable(0), k.variable(0)
    patience = select(thread == 0, team, _EMPTY_SHARES)
    with k.repeat_while(lambda: (turn.value < team) & (empty.value < patience)):
        seat = _seat(pool, (thread + turn.value) % team)
        end = seat[_END]
        turn.value, empty.value = turn.value + 1, empty.value + 1
        # Reading comes first, since it leaves an empty share's line with whoever has it.
        with k.repeat_while(lambda: atomics.read(seat + _NEXT_ITEM) < end):
            begin = atomics.add(seat + _NEXT_ITEM, piece)
            with k.when(begin < end):
                stop, empty.value = at_most(begin + piece, end), 0
                k.call_address(
                    pool[_FUNCTION], pool[_ARGUMENTS], pool[_CONTEXT], begin, stop, thread
                )


def _spin(k: Kernel, spins: Vec) -> Iterator[None]:
    """One turn of waiting. Now and then it lets another thread run, and then runs the loop body."""
    atomics.pause(k)
    with k.when(spins % _SPINS_PER_YIELD == 0):
        yield_thread(k)
        yield


def _worker(k: Kernel, pool: Pointer) -> None:
    thread = atomics.add(pool + _NEXT_ID, 1) + 1
    seat, seen, spins, since = _seat(pool, thread), k.variable(0), k.variable(0), k.variable(0)

    def wanted(epoch: Vec) -> Vec:
        return (epoch != seen.value) & (thread < epoch & (_JOB - 1))

    with k.repeat() as leave_if:
        epoch = atomics.read(pool + _EPOCH)
        for news in k.either(wanted(epoch)):
            if news:
                seen.value, spins.value = epoch, 0
                # Joining comes before looking again, so the job cannot change while in use.
                atomics.swap(seat + _JOINED, 1)
                with k.when(atomics.read(pool + _EPOCH) == epoch):
                    _work(k, pool, thread, epoch & (_JOB - 1))
                atomics.swap(seat + _JOINED, 0)
                continue
            spins.value = spins.value + 1
            for _ in _spin(k, spins.value):
                leave_if(atomics.read(pool + _CLOSING) != 0)
                now = nanoseconds(k)
                with k.when(spins.value == _SPINS_PER_YIELD):
                    since.value = now
                with k.when(now - since.value > _SPIN_NANOSECONDS):
                    _sleep(k, pool, seat, wanted)
                    spins.value = 0


def _sleep(k: Kernel, pool: Pointer, seat: Pointer, wanted: Callable[[Vec], Vec]) -> None:
    _sleepers(k, seat).lock()
    atomics.swap(seat + _ASLEEP, 1)
    with k.when(~wanted(atomics.read(pool + _EPOCH)) & (atomics.read(pool + _CLOSING) == 0)):
        _sleepers(k, seat).wait()
    atomics.swap(seat + _ASLEEP, 0)
    _sleepers(k, seat).unlock()


def _wake(k: Kernel, seat: Pointer) -> None:
    with k.when(atomics.read(seat + _ASLEEP) != 0):
        _sleepers(k, seat).lock()
        atomics.swap(seat + _ASLEEP, 0)
        _sleepers(k, seat).unlock()
        _sleepers(k, seat).wake_all()
