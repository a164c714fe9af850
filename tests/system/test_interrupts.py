"""Ctrl-C during a late import is delivered, and leaves the library usable."""

import signal
import subprocess
import sys
import time

import pytest

from bevel.system.interrupts import whole_imports
from tests.support import onnx_bytes

PROGRAM = """
import signal, sys, bevel

class Trap:
    def find_spec(self, name, *_):
        if name == "onnx.compose":
            sys.meta_path.remove(self)
            {strike}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Trap())
for attempt in range(2):
    try:
        print(bevel.Session(sys.argv[1], backends=["reference"]).run({{"x": [[3]]}})["y"].item())
        bevel.load(sys.argv[1]).save(sys.argv[1])
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize("strike", ["signal.raise_signal(2)", "raise KeyboardInterrupt"])
def test_onnx_works_after_its_import_was_interrupted(strike, tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(onnx_bytes("g (float[1, 1] x) => (float y) { y = Det(x) }"))
    words = [sys.executable, "-c", PROGRAM.format(strike=strike), path]
    ran = subprocess.run(words, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.split()[-2:]) == (0, ["interrupted", "3.0"]), ran.stderr


def test_an_interrupt_waits_for_the_import_and_no_longer(tmp_path, monkeypatch):
    (tmp_path / "slow_library.py").write_text("import signal; signal.raise_signal(2); done = True")
    monkeypatch.syspath_prepend(tmp_path)
    before, steps = signal.signal(signal.SIGINT, signal.default_int_handler), 0
    with pytest.raises(KeyboardInterrupt), whole_imports():
        __import__("slow_library")
        while (steps := steps + 1) < 1000:
            time.sleep(0.01)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert sys.modules.pop("slow_library").done and steps < 1000
