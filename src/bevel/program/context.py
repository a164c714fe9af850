"""What the programs of one session share, and the conditions under which they are compiled."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from bevel.backends.weights import Weights
from bevel.errors import BevelError, printable
from bevel.graph.collector import collector_paused
from bevel.jit import emission
from bevel.lazy import lazy
from bevel.program.progress import progress
from bevel.system.draws import Draws
from bevel.system.interrupts import whole_imports
from bevel.system.memory import trim_heap
from bevel.system.process import hold_over_forks

# One thread compiles at a time, and a fork waits for it, so that no child inherits half the work.
# A fork takes locks in the reverse order of their registration, so LLVM's is the inner one.
_lock = threading.RLock()
hold_over_forks(_lock)
_MUCH_GARBAGE_BYTES = 8 << 20


class Context:
    """A stored context keeps its warnings, and whoever loads it sets `open_compiler` again."""

    def __init__(self, open_compiler: Callable[[Context], Any]) -> None:
        self.open_compiler = open_compiler
        self.compiled_count = 0
        self.weights = Weights()
        self.draws: dict[Hashable, Draws] = {}
        self._warnings: dict[str, str] = {}
        self._logged_count = 0
        self._report: Callable[[str], None] | None = None

    @lazy
    def compiler(self) -> Any:
        """Made on first use: running what is already compiled imports no compiler."""
        return self.open_compiler(self)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Surrounds every change to what the session's threads share. It may be nested."""
        with _lock:
            if self._report is not None:
                yield
                return
            offered = self.weights.offered_bytes
            try:
                with progress("compiling") as self._report, collector_paused(), _explained():
                    with whole_imports():
                        yield
                    emission.finish()
                    if self.weights.offered_bytes - offered > _MUCH_GARBAGE_BYTES:
                        # The graphs that held folded weights are cyclic, and young. Once the pause
                        # is over, the collector would go through them all a second time.
                        gc.collect(1)
                        trim_heap()
            finally:
                self._report = None
        # Not under the lock, since a fork holds that of `logging` while it waits for this one.
        self.log_warnings()

    def report(self, step: str) -> None:
        if self._report is not None:
            self._report(step)

    def warn_once(self, topic: str, message: str) -> None:
        self._warnings.setdefault(topic, message)

    def log_warnings(self) -> None:
        with _lock:
            messages = list(self._warnings.values())[self._logged_count :]
            self._logged_count += len(messages)
        for message in messages:
            import logging

            logging.getLogger("bevel").warning("%s", message)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: vars(self)[name] for name in ("_warnings", "compiled_count", "weights", "draws")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _logged_count=0, _report=None)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BevelError:
        raise
    except MemoryError:
        raise BevelError("there is not enough memory to compile the model") from None
    # A malformed model can upset any pass, and a backend may be anybody's code.
    except Exception as error:
        cause = printable(f"{type(error).__name__}: {error}")
        raise BevelError(f"the model could not be compiled ({cause})") from error
