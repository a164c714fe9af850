"""Errors that code written for LiteRT catches."""

from collections.abc import Iterator
from contextlib import contextmanager

from bevel.errors import BevelError


class BadValue(BevelError, ValueError):
    pass


class BadState(BevelError, RuntimeError):
    pass


class NoDelegate(BadValue, OSError):
    """LiteRT raises an `OSError` if the library is missing, and a `ValueError` if the device is."""


@contextmanager
def raising(kind: type[BevelError]) -> Iterator[None]:
    try:
        yield
    except BevelError as error:
        raise kind(str(error)) from None
