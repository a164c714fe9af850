"""Client libraries on Bevel, after `install()`, against the same on ONNX Runtime.

They need an environment of their own, since they hold older libraries: `make clients`.
"""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from tests.clients import programs

ENGINES = ["bevel", "alone"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    wanted = ["*.json", "vocab.txt", "onnx/model.onnx"]
    (folder / "minilm").symlink_to(
        snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=wanted)
    )
    settings = {"BEVEL_CACHE_DIR": str(folder / "cache"), "ORT_DISABLE_TELEMETRY": "1"}
    gathered = {}
    for engine in ["onnxruntime", *ENGINES]:
        words = [sys.executable, programs.__file__, engine, folder]
        subprocess.run(words, check=True, env=os.environ | settings)
        gathered[engine] = pickle.loads((folder / f"{engine}.pickle").read_bytes())
    return gathered


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", [program.__name__ for program in programs.PROGRAMS])
def test_a_client_gets_what_onnxruntime_gives(name, engine, results):
    for ours, theirs in zip(results[engine][name], results["onnxruntime"][name], strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max(), strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_no_native_code_of_onnxruntime_is_loaded(results):
    loaded = {name: "onnxruntime/capi" in result["libraries"] for name, result in results.items()}
    assert loaded == {"onnxruntime": True, "bevel": False, "alone": False}


def test_bevel_installs_beside_them():
    checked = subprocess.run([sys.executable, "-m", "pip", "check"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
