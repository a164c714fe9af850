"""What is released must keep working, so a public signature changes only on purpose."""

import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import bevel

ROOT = Path(__file__).parents[1]
HELD = (ROOT / "tests/public_signatures.txt").read_text().splitlines()
NAMES = [line.partition("(")[0] for line in HELD]


def as_it_is_now(line):
    """A line with no parameters holds only that the name exists."""
    name, is_called, _ = line.partition("(")
    # `bevel.export` is a function, though a package has that name too.
    is_attribute = name.split(".")[1] in bevel.__all__
    thing = pkgutil.resolve_name(name.replace(".", ":", is_attribute))
    if not is_called:
        return name
    parameters = inspect.signature(thing).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def test_the_public_signatures_are_unchanged():
    assert list(map(as_it_is_now, HELD)) == HELD


@pytest.mark.parametrize("module", ["bevel", "bevel.backends", "bevel.compat.onnxruntime"])
def test_every_exported_name_is_held(module):
    exported = {f"{module}.{name}" for name in importlib.import_module(module).__all__}
    assert exported == {name for name in NAMES if name.rpartition(".")[0] == module}


def test_the_api_page_lists_every_member():
    code = " ".join(re.findall("`[^`\n]+`", (ROOT / "docs/api.md").read_text()))
    members = {name.split(".")[-1] for name in NAMES if name.split(".")[1] in bevel.__all__}
    assert members <= set(re.findall(r"\w+", code))
