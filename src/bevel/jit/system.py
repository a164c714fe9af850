"""Every call that generated code makes to the operating system, which is the target's."""

from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import I32, I64, Vec, at_least, intrinsic, select

_CLOCK_MONOTONIC = {"linux": 1, "macos": 6}
_MADV_HUGEPAGE = 14
_WINDOWS_FOREVER = 0xFFFFFFFF
_WINDOWS_ALL_GROUPS = 0xFFFF
_MACOS_PROCESSORS_ONLINE = 58
_AFFINITY_WORDS = 128
_BILLION = 1_000_000_000


def _is_windows(k: Kernel) -> bool:
    return k.target.system == "windows"


def nanoseconds(k: Kernel) -> Vec:
    moment = k.stack(2, I64)
    if _is_windows(k):
        k.libc("QueryPerformanceCounter", moment)
        k.libc("QueryPerformanceFrequency", moment + 1)
        ticks, rate = moment[0], moment[1]
        return ticks // rate * _BILLION + ticks % rate * _BILLION // rate
    k.libc("clock_gettime", _CLOCK_MONOTONIC[k.target.system], moment)
    return moment[0] * _BILLION + moment[1]


def fill_with_entropy(k: Kernel, place: Pointer, count: int) -> Vec:
    """Gives whether the system had random bits for `count` elements, of 32 bits or more."""
    size = count * place.dtype.itemsize
    if _is_windows(k):
        faults = [k.libc("rand_s", place.cast(I32) + word) for word in range(size // 4)]
        return sum(faults[1:], faults[0]) == 0
    return k.libc("getentropy", place, size) == 0


def allocate_zeros(k: Kernel, size: Vec) -> Vec:
    """An address for `free`, or 0."""
    return k.libc("calloc", size, 1, result=I64)


def free(k: Kernel, address: Vec) -> None:
    k.function.external("void", "free", [("ptr", Pointer.at(address, I64).ref)])


def prefer_huge_pages(k: Kernel, address: Vec, size: Vec) -> None:
    if k.target.system == "linux":
        k.libc("madvise", address, size, _MADV_HUGEPAGE)


def processors(k: Kernel) -> Vec:
    """How many this process may run on, or 0 if the system does not say."""
    if _is_windows(k):
        return k.libc("GetActiveProcessorCount", _WINDOWS_ALL_GROUPS).to(I64)
    if k.target.system == "macos":
        return at_least(k.libc("sysconf", _MACOS_PROCESSORS_ONLINE, result=I64), 0)
    mask, count = k.stack(_AFFINITY_WORDS, I64), k.variable(0)
    with k.when(k.libc("sched_getaffinity", 0, 8 * _AFFINITY_WORDS, mask) == 0):
        for word in k.range(_AFFINITY_WORDS):
            count.value += intrinsic("ctpop", mask[word])
    return count.value


def start_thread(k: Kernel, code: Vec, argument: Pointer) -> Vec:
    """What `join_thread` takes. It is 0 if the system refused."""
    if _is_windows(k):
        return k.libc("CreateThread", 0, 0, code, argument, 0, 0, result=I64)
    thread = k.stack(1, I64)
    fault = k.libc("pthread_create", thread, 0, code, argument)
    return select(fault == 0, thread[0], 0)


def join_thread(k: Kernel, thread: Vec) -> None:
    with k.when(thread != 0):
        if _is_windows(k):
            k.libc("WaitForSingleObject", thread, _WINDOWS_FOREVER)
            k.libc("CloseHandle", thread)
        else:
            k.libc("pthread_join", thread, 0)


def yield_thread(k: Kernel) -> None:
    k.libc("SwitchToThread" if _is_windows(k) else "sched_yield")


class Sleepers:
    """A mutex and a condition variable, each in 16 words of the caller's."""

    def __init__(self, k: Kernel, mutex: Pointer, condition: Pointer) -> None:
        self._k, self._mutex, self._condition = k, mutex, condition
        self._windows = _is_windows(k)

    def create(self) -> None:
        if self._windows:
            self._k.libc("InitializeSRWLock", self._mutex)
            self._k.libc("InitializeConditionVariable", self._condition)
        else:
            self._k.libc("pthread_mutex_init", self._mutex, 0)
            self._k.libc("pthread_cond_init", self._condition, 0)

    def destroy(self) -> None:
        if not self._windows:
            self._k.libc("pthread_cond_destroy", self._condition)
            self._k.libc("pthread_mutex_destroy", self._mutex)

    def lock(self) -> None:
        name = "AcquireSRWLockExclusive" if self._windows else "pthread_mutex_lock"
        self._k.libc(name, self._mutex)

    def unlock(self) -> None:
        name = "ReleaseSRWLockExclusive" if self._windows else "pthread_mutex_unlock"
        self._k.libc(name, self._mutex)

    def wait(self) -> None:
        """With the lock held."""
        pair = self._condition, self._mutex
        if self._windows:
            self._k.libc("SleepConditionVariableSRW", *pair, _WINDOWS_FOREVER, 0)
        else:
            self._k.libc("pthread_cond_wait", *pair)

    def wake_all(self) -> None:
        name = "WakeAllConditionVariable" if self._windows else "pthread_cond_broadcast"
        self._k.libc(name, self._condition)
