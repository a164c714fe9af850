"""This process: its user, and what a fork must do."""

import os
from collections.abc import Callable
from typing import Protocol


class _Lock(Protocol):
    def acquire(self) -> bool: ...

    def release(self) -> None: ...


def user_id() -> int:
    return os.geteuid()


def hold_over_forks(lock: _Lock) -> None:
    """A fork waits for the lock, so that no child inherits half of the work that it guards.

    Locks are taken in the reverse order of these calls, so an inner one comes first.
    """
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def before_fork(in_parent: Callable[[], None]) -> None:
    """It runs under the locks that are given to `hold_over_forks` later."""
    os.register_at_fork(before=in_parent)


def after_fork(in_child: Callable[[], None]) -> None:
    os.register_at_fork(after_in_child=in_child)
