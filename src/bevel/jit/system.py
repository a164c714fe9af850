"""Every call that generated code makes to the operating system."""

import time

from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import I64, Vec


def nanoseconds(k: Kernel) -> Vec:
    moment = k.stack(2, I64)
    k.libc("clock_gettime", time.CLOCK_MONOTONIC, moment)
    return moment[0] * 1_000_000_000 + moment[1]


def fill_with_entropy(k: Kernel, place: Pointer, count: int) -> Vec:
    """Gives whether the system had random bits for `count` elements."""
    return k.libc("getentropy", place, count * place.dtype.itemsize) == 0


def start_thread(k: Kernel, code: Vec, argument: Pointer) -> None:
    k.libc("pthread_create", k.stack(2, I64), 0, code, argument)


def yield_thread(k: Kernel) -> None:
    k.libc("sched_yield")


class Sleepers:
    """A mutex and a condition variable, each in 16 words of the caller's."""

    def __init__(self, k: Kernel, mutex: Pointer, condition: Pointer) -> None:
        self._k, self._mutex, self._condition = k, mutex, condition

    def create(self) -> None:
        self._k.libc("pthread_mutex_init", self._mutex, 0)
        self._k.libc("pthread_cond_init", self._condition, 0)

    def lock(self) -> None:
        self._k.libc("pthread_mutex_lock", self._mutex)

    def unlock(self) -> None:
        self._k.libc("pthread_mutex_unlock", self._mutex)

    def wait(self) -> None:
        """With the lock held."""
        self._k.libc("pthread_cond_wait", self._condition, self._mutex)

    def wake_all(self) -> None:
        self._k.libc("pthread_cond_broadcast", self._condition)
