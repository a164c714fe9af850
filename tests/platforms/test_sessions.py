"""Bevel itself on Windows under Wine, and on Arm under qemu, in the Pythons of install.py."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks import feeds
from tests.conftest import unavailable
from tests.support import assert_close, run_onnxruntime, tflite

CHECKOUT = Path(__file__).parents[2]
GUESTS = "tests/platforms/guests"
FEEDS = {"minilm": feeds.minilm(2, 20, padded=True), "silero": feeds.silero()}
CORES = {"cortex-a53": False, "cortex-a76": True, "max": True}
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
slow = pytest.mark.slow


@pytest.fixture
def python(tmp_path):
    """python("arm", *arguments, core=...) gives what it printed. Each test has its own cache."""

    def run(platform, *arguments, core="max"):
        launcher = Path(os.environ.get("PLATFORM_PYTHONS", ".venv/platforms"), platform, "python")
        if not launcher.exists():
            unavailable(f"there is no {launcher}; `make test-platforms` makes it")
        settings = os.environ | {"QEMU_CPU": core, "BEVEL_CACHE_DIR": str(tmp_path / "cache")}
        settings["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        command = [launcher.absolute(), *arguments]
        done = subprocess.run(command, env=settings, cwd=CHECKOUT, input=b"", capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout

    return run


@pytest.fixture
def case(name, real_model, tmp_path):
    """A model's path, a feed, and what another engine makes of it."""
    if name != "int8":
        return real_model(name), FEEDS[name], run_onnxruntime(str(real_model(name)), FEEDS[name])
    (path := tmp_path / "int8.tflite").write_bytes(data := tflite.int8_convolution())
    feed = tflite.random_feeds(data)
    return path, feed, tflite.run_litert(data, feed)


def cold_and_warm(python, platform, case, folder, **options):
    model, feed, expected = case
    np.savez(folder / "feeds.npz", **feed)
    for is_warm in (False, True):
        results = folder / f"{is_warm}.npz"
        arguments = f"{GUESTS}/run_model.py", model, folder / "feeds.npz", results
        report = json.loads(python(platform, *arguments, **options).splitlines()[-1])
        assert report["is_warm"] == is_warm
        for name, array in np.load(results).items():
            if array.dtype == np.int8:
                assert tflite.steps_apart(array, expected[name]) <= 1
            else:
                assert_close(array, expected[name])
        assert set(np.load(results)) == set(expected)
    return report


@pytest.mark.parametrize("name", ["minilm", "silero", "int8"])
def test_a_model_on_windows(python, case, tmp_path):
    assert cold_and_warm(python, "windows", case, tmp_path)["system"] == "win32"


@pytest.mark.parametrize(
    "name, core",
    [
        ("int8", "cortex-a76"),
        ("silero", "cortex-a53"),
        pytest.param("int8", "cortex-a53", marks=slow),
        pytest.param("silero", "max", marks=slow),
    ],
)
def test_a_model_on_arm(python, case, core, tmp_path):
    features = cold_and_warm(python, "arm", case, tmp_path, core=core)["features"]
    assert features == ["dotprod"] * CORES[core] + ["neon"]


def test_what_windows_does_differently(python):
    python("windows", *PYTEST, "--noconftest", f"{GUESTS}/on_windows.py")


def test_code_for_apples_processors_links_and_runs(python):
    python("arm", f"{GUESTS}/link_for_macos.py")


@slow
@pytest.mark.parametrize("family", ["int4", "int8", "kernels", "products"])
@pytest.mark.parametrize("platform, core", [("windows", ""), *(("arm", core) for core in CORES)])
def test_the_kernels_own_tests(python, platform, core, family):
    python(platform, *PYTEST, "-k", "not emulated", f"tests/backends/cpu/{family}", core=core)
