import functools
import importlib.util
import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from benchmarks.models import fetch

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
pytest.register_assert_rewrite("tests.support")

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def pytest_configure(config):
    """Keeps the run out of the user's cache. Workers of xdist inherit the folder."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="bevel-test-cache-")
        os.environ["BEVEL_CACHE_DIR"] = folder.name
        config.add_cleanup(folder.cleanup)


def unavailable(reason):
    """CI must run every test; elsewhere, one that lacks something is skipped."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def needs():
    """needs("dot", "pyopencl"): each name is a program on PATH or a module."""

    def check(*names):
        for name in names:
            if not shutil.which(name) and not importlib.util.find_spec(name):
                unavailable(f"{name} is not installed")

    return check


@pytest.fixture(scope="session")
def real_model(tmp_path_factory):
    """real_model("minilm"): the path of a model in benchmarks.models.SOURCES."""

    @functools.cache
    def path_of(name):
        if name == "resnet50":
            from tests.support.resnet import build_resnet50

            path = tmp_path_factory.mktemp("models") / "resnet50.onnx"
            path.write_bytes(build_resnet50().SerializeToString())
            return path
        try:
            return fetch(name)
        except KeyError:
            raise
        except Exception as error:
            unavailable(f"{name} could not be downloaded: {error}")

    return path_of
