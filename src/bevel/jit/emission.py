"""Generating machine code on spare cores, while Python goes on to write the next kernel.

A worker thread makes one call of LLVM for each function and nothing else, since it would wait for
the GIL after each. It ends once no function is waiting.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bevel.jit import pipeline, store
from bevel.jit.target import Target
from bevel.system.cores import default_threads
from bevel.system.process import after_fork, before_fork, hold_over_forks

# Python cannot write functions for more.
_MOST_WORKERS = 3
# Bounds the memory of waiting modules, and how long an interrupted process takes to end.
_WAITING_PER_WORKER = 12

# Guards all here, and the linker. Helpers never take it.
llvm_lock = threading.RLock()


class Job:
    """A function on its way to object code."""

    def __init__(self, name: str, text: str, target: Target) -> None:
        self.name, self.target, self._text = name, target, text
        self._module = pipeline.optimized(text, target)
        self._buffer: Any = None
        self._image: bytes | None = None

    def result(self) -> bytes:
        if self._image is None:
            finish()
        assert self._image is not None
        return self._image

    def generate(self, machine: Any) -> None:
        self._buffer = pipeline.generate(self._module, machine)

    @property
    def is_generated(self) -> bool:
        return self._buffer is not None

    def collect(self) -> None:
        """Once no thread has the job. One that was interrupted or failed starts again here."""
        if self._image is None:
            buffer, self._buffer = self._buffer, None
            if buffer:
                self._image = pipeline.take_bytes(buffer)
            else:
                module = pipeline.optimized(self._text, self.target)
                self._image = pipeline.machine(self.target).emit_object(module)
        self._module, self._text = None, ""
        store.write("objects", self.name, self._image)


class _Worker:
    def __init__(self) -> None:
        self._machines: dict[Target, Any] = {}
        self._thread: threading.Thread | None = None
        # An interrupted `join` takes a running thread for dead, so that alone would not do.
        self._working = threading.Lock()

    def expect(self, target: Target) -> None:
        if target not in self._machines:
            self._machines[target] = pipeline.new_machine(target)

    def wake(self) -> bool:
        """Whether it was idle. If the system gives no thread, the caller ends up with the work."""
        if self._thread is not None and self._thread.is_alive():
            return False
        thread = threading.Thread(target=self._work, name="bevel-compiler", daemon=False)
        with suppress(RuntimeError):
            thread.start()
            self._thread = thread
        return True

    def wait(self) -> None:
        if self._thread is not None:
            self._thread.join()
        with self._working:
            self._thread = None

    def _work(self) -> None:
        with self._working:
            _generate_down_to(0, self._machines.__getitem__)


_unfinished: dict[str, Job] = {}
_waiting: deque[Job] = deque()
_workers: list[_Worker] = []
# None while LLVM's options are as others expect them.
_spare_cores: int | None = None


def submit(name: str, text: str, target: Target) -> Job:
    """Invalid text is refused at once. The object is in the cache after `finish`."""
    global _spare_cores
    with llvm_lock:
        if name in _unfinished:
            return _unfinished[name]
        if _spare_cores is None:
            pipeline.keep_order(True)
            _spare_cores = min(default_threads() - 1, _MOST_WORKERS)
            _workers.extend(_Worker() for _ in range(len(_workers), _spare_cores))
        for worker in _workers:
            worker.expect(target)
        job = _unfinished[name] = Job(name, text, target)
        _waiting.append(job)
        any(worker.wake() for worker in _workers[:_spare_cores])
        _generate_down_to(_spare_cores * _WAITING_PER_WORKER, pipeline.machine)
        _collect([each for each in _unfinished.values() if each.is_generated])
        return job


def finish() -> None:
    """Completes every job, and leaves no worker running."""
    global _spare_cores
    with llvm_lock:
        if _spare_cores is None:
            return
        _generate_down_to(0, pipeline.machine)
        _collect([job for job in _unfinished.values() if job.is_generated])
        for worker in _workers:
            worker.wait()
        _collect(list(_unfinished.values()))
        _spare_cores = None
        pipeline.keep_order(False)


def _generate_down_to(count: int, machine: Callable[[Target], Any]) -> None:
    while len(_waiting) > count:
        try:
            job = _waiting.popleft()
        except IndexError:
            return
        job.generate(machine(job.target))


def _collect(jobs: list[Job]) -> None:
    for job in jobs:
        job.collect()
        del _unfinished[job.name]


# A child must not inherit LLVM in the middle of another thread's work.
before_fork(finish)
hold_over_forks(llvm_lock)
after_fork(_workers.clear)
