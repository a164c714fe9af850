"""Saying what a slow start is doing, on a terminal only."""

import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bevel.errors import printable

_INTERVAL_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress(first_step: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that names the present step. Nothing shows if all of them are quick."""
    steps, stream, finished = [first_step], sys.stderr, threading.Event()
    if stream is None or stream.closed or not stream.isatty():
        yield steps.append
        return

    def show() -> None:
        for tick in itertools.count(1):
            if finished.wait(_INTERVAL_SECONDS):
                print(_CLEAR_LINE * (tick > 1), end="", file=stream, flush=True)
                return
            line = f"bevel: {printable(steps[-1])} ({tick * _INTERVAL_SECONDS:.1f} s)"
            print(_CLEAR_LINE + line, end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield steps.append
    finally:
        finished.set()
        thread.join()
