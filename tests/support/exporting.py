"""Exporting a model and running it from C."""

import subprocess
from contextlib import contextmanager

import bevel
from benchmarks.driver import Driver, build
from tests.support import assert_close, onnxruntime_session, run_onnxruntime

WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full"]
VALGRIND += ["--errors-for-leak-kinds=all", "--fair-sched=yes"]


@contextmanager
def driven(model, folder, threads=2, **options):
    """A running program of the model. Only the C library, libm and pthreads are linked in."""
    _, code = bevel.export(model, folder, **options)
    program = build(code, flags=["-O0", "-nodefaultlibs", "-lc", "-lm", "-lpthread"])
    with Driver([program], bevel.Session(model, backends=["reference"]), threads) as driver:
        yield driver


def agree(model, folder, *feeds, tolerance=2e-4, **options):
    """The exported model gives ONNX Runtime's results, on a shape's first run and its second."""
    judge = onnxruntime_session(model)
    with driven(model, folder, **options) as driver:
        for feed in feeds:
            for _ in range(2):
                assert_close(driver.run(feed), run_onnxruntime(judge, feed), tolerance)


def compile_c(folder, source, *arguments, compiler="cc"):
    """The program of a C text, which may include the folder's headers."""
    path, program = folder / "main.c", folder / "main"
    path.write_text(source)
    command = [compiler, *WARNINGS, path, *arguments, "-lm", "-pthread", "-o", program]
    subprocess.run(command, check=True)
    return program
