"""Bevel as a stranger gets it: from a git URL, into a clean environment, without the extras."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np

from benchmarks import feeds
from tests.support import assert_close, run_onnxruntime

ROOT = Path(__file__).parents[1]


def test_a_clean_install_runs_the_demo_and_a_real_model(real_model, needs, tmp_path):
    needs("git")
    venv.create(tmp_path / "env", symlinks=True)
    programs = tmp_path / "env/bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "--quiet"]
    subprocess.run([*pip, "install", "--no-compile", f"git+{ROOT.as_uri()}"], check=True)

    def bevel(*arguments):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        command = [programs / "bevel", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    demo = bevel("demo")
    assert "The outputs agree" in demo.stdout, demo.stderr

    silero, feed = real_model("silero"), feeds.silero()
    np.savez(tmp_path / "feed.npz", **feed)
    run = bevel("run", silero, "--input", "feed.npz", "--backends", "cpu", "--save", "out.npz")
    assert run.returncode == 0, run.stderr
    assert_close(dict(np.load(tmp_path / "out.npz")), run_onnxruntime(silero, feed))

    for extra, arguments in {
        "tflite": [real_model("face")],
        "opencl": [silero, "--backends", "opencl"],
        "onnxruntime": [silero, "--backends", "onnxruntime"],
    }.items():
        refusal = bevel("run", *arguments)
        assert refusal.returncode == 1
        assert f"[{extra}]" in refusal.stderr
