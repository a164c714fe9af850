"""This process: its user, and what a fork must do."""

import os
import sys
from collections.abc import Callable
from typing import Protocol


class _Lock(Protocol):
    def acquire(self) -> bool: ...

    def release(self) -> None: ...


def user_id() -> int:
    """Windows has no such numbers, so there it is one that no file has."""
    if sys.platform == "win32":
        return -1
    return os.geteuid()


def hold_over_forks(lock: _Lock) -> None:
    """A fork waits for the lock, so that no child inherits half of the work that it guards.

    Locks are taken in the reverse order of these calls, so an inner one comes first.
    """
    _at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def before_fork(in_parent: Callable[[], None]) -> None:
    """It runs under the locks that are given to `hold_over_forks` later."""
    _at_fork(before=in_parent)


def after_fork(in_child: Callable[[], None]) -> None:
    _at_fork(after_in_child=in_child)


def _at_fork(**hooks: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)
