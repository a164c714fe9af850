import multiprocessing
import threading

import pytest

from bevel.lazy import lazy


class Slow:
    def __init__(self, work):
        self._work = work

    @lazy
    def value(self):
        return self._work()


def test_a_value_is_computed_once():
    slow = Slow(iter(range(5)).__next__)
    assert [slow.value, slow.value] == [0, 0]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_does_not_wait_for_a_thread_that_was_computing_at_the_fork():
    meeting = threading.Barrier(2, timeout=60)
    slow = Slow(lambda: [meeting.wait(), meeting.wait()])
    thread = threading.Thread(target=lambda: slow.value)
    thread.start()
    meeting.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: Slow(int).value, daemon=True)
    child.start()
    child.join(30)
    meeting.wait()
    thread.join()
    assert child.exitcode == 0
