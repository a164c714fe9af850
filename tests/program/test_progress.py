import io
import sys
import time

import pytest

from bevel.program import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(progress, "_INTERVAL_SECONDS", 0.01)


def test_a_slow_step_is_named_on_a_terminal_and_the_line_is_then_cleared(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.progress("reading") as report:
        report("compiling \x1b[31m")
        while "compiling" not in terminal.getvalue():
            time.sleep(0.01)
    assert "bevel: compiling \\x1b[31m (" in terminal.getvalue()
    assert terminal.getvalue().endswith("\r\x1b[K")


def test_nothing_is_written_to_a_pipe(capsys):
    with progress.progress("reading"):
        time.sleep(0.05)
    assert capsys.readouterr().err == ""
