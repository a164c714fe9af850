import re
from pathlib import Path

import numpy as np
import pytest

import bevel
from tests.support import assert_close, onnx_bytes, random_floats

MANUAL = Path(__file__).parents[2] / "docs/backends.md"
MODEL = onnx_bytes("g (float[N,4] x) => (y) { a = Add(x, x) b = Neg(a) y = Tanh(b) }")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that holds the manual's example."""
    section = MANUAL.read_text().partition("## Writing a backend")[2]
    (tmp_path / "my_package.py").write_text(re.search(r"```python\n(.*?)```", section, re.S)[1])
    record = tmp_path / "my_package-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[bevel.backends]\nnumpy = my_package:NumPyBackend\n")
    monkeypatch.syspath_prepend(tmp_path)


def test_the_manuals_backend_is_found_by_its_entry_point(installed):
    session, x = bevel.Session(MODEL, backends=["numpy", "reference"]), random_floats(3, 4)
    assert_close(session.run({"x": x})["y"], np.tanh(-2 * x))
    plan = session.plan({"x": x})
    assert [partition.backend for partition in plan.partitions] == ["numpy", "reference", "numpy"]
    assert plan.copies == []


def test_an_unknown_name_lists_the_installed_backends(installed):
    with pytest.raises(bevel.BevelError, match=r"no backend 'numbers'.*reference, numpy"):
        bevel.Session(MODEL, backends=["numbers"])
