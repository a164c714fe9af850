import importlib
import pickle
from pathlib import Path

import pytest

import bevel
from tests.support import onnx_bytes


def kinds_of(base):
    return [base, *(kind for child in base.__subclasses__() for kind in kinds_of(child))]


def test_every_kind_of_error_survives_pickling():
    root = Path(bevel.__file__).parent
    for path in root.rglob("*.py"):
        if "(BevelError" in path.read_text():
            importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
    with pytest.raises(bevel.BevelError, match="Unheard") as refusal:
        bevel.Session(onnx_bytes("g (float[2] x) => (float[2] y) { y = Unheard(x) }"))
    for error in (refusal.value, *(kind("why") for kind in kinds_of(bevel.BevelError))):
        twin = pickle.loads(pickle.dumps(error))
        assert (type(twin), str(twin)) == (type(error), str(error))
