"""A cache that root warmed serves those who may read the model, and nobody else."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bevel.cli import main
from tests.support import onnx_bytes, random_floats

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

USER = 54321
WEIGHTS = random_floats(600)
SERVE = f"""
import os, sys, bevel, bevel.runtime.session, bevel.runtime.cache.digests, logging, pickle
bevel.Session(sys.argv[1]).run({{"x": [0] * 600}})  # Imports what only root may be able to read.
os.setgroups([]), os.setgid({USER}), os.setuid({USER})
bevel.formats.load = None
print(bevel.Session(sys.argv[1]).run({{"x": [0] * 600}})["y"][0].item())
"""


@pytest.fixture
def model(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.setenv("BEVEL_CACHE_DIR", f"{folder}/cache")
        path = Path(folder, "models/m.onnx")
        path.parent.mkdir()
        path.write_bytes(onnx_bytes("g (float[N] x) => (float[N] y) { y = Add(x, w) }", w=WEIGHTS))
        yield path


def entries(model):
    return list(model.parents[1].glob("cache/*/*"))


@pytest.mark.parametrize(
    ("mode", "owner", "group"), [(0o644, 0, 0), (0o640, 0, USER), (0o600, USER, 0)]
)
def test_a_user_who_may_read_the_model_starts_warm(model, mode, owner, group):
    model.chmod(mode)
    os.chown(model, owner, group)
    assert main(["cache", "warm", str(model)]) == 0
    assert {path.stat().st_mode & 0o777 for path in entries(model)} == {mode}
    served = subprocess.run([sys.executable, "-c", SERVE, model], capture_output=True, text=True)
    assert (served.stderr, float(served.stdout or "nan")) == ("", WEIGHTS[0])


@pytest.mark.parametrize("hidden", ["m.onnx", "."])
def test_a_private_model_stays_private_beside_a_public_one(model, hidden):
    (model.parent / hidden).chmod(0o700)
    public = model.parents[1] / "public.onnx"
    public.write_bytes(onnx_bytes("g (float[N] x) => (float[N] y) { y = Neg(x) }"))
    assert main(["cache", "warm", str(model), str(public)]) == 0
    modes = {
        WEIGHTS.tobytes() in p.read_bytes(): p.stat().st_mode & 0o777
        for p in entries(model)
        if p.suffix == ".model"
    }
    assert modes == {True: 0o600, False: 0o644}
