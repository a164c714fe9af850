"""Keeping Ctrl-C out of late imports: a library that was half imported stays broken."""

import _thread
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_RETRY_SECONDS = 0.02


@contextmanager
def whole_imports() -> Iterator[None]:
    """Within it, Ctrl-C waits for the end of an import that is under way."""
    try:
        with _deferring():
            yield
    except BaseException:
        _forget_pieces_of("onnx")
        raise


@contextmanager
def _deferring() -> Iterator[None]:
    is_waiting = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal is_waiting
        is_waiting = _import_depth(frame) > outer_depth
        if not is_waiting:
            raise KeyboardInterrupt
        _thread.start_new_thread(remind, ())

    def remind() -> None:
        time.sleep(_RETRY_SECONDS)
        if is_waiting:
            _thread.interrupt_main()

    # A handler of the program's own is left alone, and so is that of an enclosing block.
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    outer_depth = _import_depth(sys._getframe()) if is_ours else 0
    try:
        try:
            if is_ours:
                signal.signal(signal.SIGINT, interrupt)
        except ValueError:  # Only the main thread has handlers, or is interrupted.
            is_ours = False
        yield
    finally:
        was_waiting, is_waiting = is_waiting, False
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if was_waiting:
            raise KeyboardInterrupt


def _import_depth(frame: FrameType | None) -> int:
    depth = 0
    while frame is not None:
        depth += frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return depth


def _forget_pieces_of(package: str) -> None:
    """Another handler may still raise within an import. The next try must then start afresh.

    Native modules and protobuf's messages stay, as they cannot be made twice.
    """
    if package not in sys.modules:
        for name, module in sys.modules.copy().items():
            source = getattr(module, "__file__", "") if name.startswith(f"{package}.") else ""
            if source and source.endswith(".py") and not source.endswith("_pb2.py"):
                sys.modules.pop(name, None)
