"""Builds driver.c round an exported model, and has that program run feeds. The tests use it too.

A request is a count of runs, the outputs' widths, and each input's dims and elements. A reply is a
status, a message, the time of each run and, on success, each output's dims and elements. Numbers
are int64s, and every array comes after its length in bytes.
"""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.feeds import Feeds


class Refused(Exception):
    """The model's own status and message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def build(code: Path, compiler: str = "cc", flags: Sequence[str] = ("-lm", "-pthread")) -> Path:
    """The program, beside the object file of a model that is named net."""
    program = code.with_name("driver.exe" if code.suffix == ".obj" else "driver")
    source = Path(__file__).with_suffix(".c")
    options = ["-O1", "-std=c99", "-Wall", "-Wextra", "-Werror", f"-I{code.parent}"]
    subprocess.run([compiler, *options, source, code, *flags, "-o", program], check=True)
    return program


def request(session, feeds: Feeds, runs: int = 1) -> bytes:
    arrays = [np.array([port.dtype.itemsize for port in session.outputs], np.int64)]
    for port in session.inputs:
        if not port.has_default:
            feed = np.asarray(feeds[port.name], port.dtype)
            arrays += [np.array(feed.shape, np.int64), feed]
    sized = (np.int64(array.nbytes).tobytes() + array.tobytes() for array in arrays)
    return b"".join([np.int64(runs).tobytes(), *sized])


class Driver:
    """A running program. `session` is of the same model, and gives only its ports."""

    def __init__(self, command: Sequence[str | Path], session, threads: int = 1) -> None:
        self._session = session
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([*command, str(threads)], **pipes)
        self.milliseconds = np.empty(0)

    def run(self, feeds: Feeds, runs: int = 1) -> Feeds:
        """Leaves the time of each run, as the program measured it, in `milliseconds`."""
        self._process.stdin.write(request(self._session, feeds, runs))
        self._process.stdin.flush()
        status, message = self._number(), self._array(np.uint8).tobytes().decode()
        self.milliseconds = self._array(np.int64) / 1e6
        if status:
            raise Refused(status, message)
        outputs = {}
        for port in self._session.outputs:
            shape = self._array(np.int64)
            outputs[port.name] = self._array(port.dtype).reshape(shape)
        return outputs

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, *_) -> None:
        self._process.communicate()
        if self._process.returncode:
            raise subprocess.CalledProcessError(self._process.returncode, self._process.args)

    def _number(self) -> int:
        return int(np.frombuffer(self._process.stdout.read(8), np.int64)[0])

    def _array(self, dtype) -> np.ndarray:
        return np.frombuffer(self._process.stdout.read(self._number()), dtype)
