"""One mutant, made from its number, and taken through load, inspect, compile and run."""

from functools import cache
from random import Random
from traceback import extract_tb

import bevel
from bevel.tools.feeds import make_feeds
from bevel.tools.inspection import inspect_model
from tests.mutation.changes import change_bytes, change_feeds, change_fields
from tests.mutation.seeds import onnx_seeds, tflite_seeds

LIMITS = {"BEVEL_MAX_ARENA_BYTES": str(32 << 20), "BEVEL_MAX_FOLDED_BYTES": str(4 << 20)}
KINDS = ("bytes", "fields", "feeds")
_CATCH_ALLS = {"_explained", "_infer_valid", "run", "_apply"}
_SIZES = {"N": 3, "M": 2, "K": 5, "T": 2, "H": 5, "W": 6}


@cache
def seeds():
    return onnx_seeds(), tflite_seeds()


def describe(number):
    """The kind of damage, the seed's name and file, and the source of the damage."""
    random, kind = Random(number), KINDS[number % len(KINDS)]
    onnx_files, flatbuffers = seeds()
    files = onnx_files if kind == "fields" else onnx_files | flatbuffers
    name = random.choice(sorted(files))
    return kind, name, files[name], random


def try_mutant(number):
    """Gives "ran", or the stage that refused the mutant. All else that is raised is a fault."""
    kind, _, data, random = describe(number)
    stage = "load"
    try:
        if kind == "feeds":
            session, feeds = opened(data)
            feeds = change_feeds(feeds, random)
        else:
            model = bevel.load((change_bytes if kind == "bytes" else change_fields)(data, random))
            stage = "inspect"
            inspect_model(model, {}, nodes=True, cuts=True)
            stage = "compile"
            session = bevel.Session(model, threads=1)
            stage = "run"
            feeds = make_feeds(model, dims=_SIZES)
        stage = "run"
        session.run(feeds)
    except bevel.BevelError as error:
        assert "\x1b" not in str(error), "a name in this message can drive a terminal"
        if hidden := hidden_error(error):
            raise hidden from None
        return stage
    return "ran"


def hidden_error(error):
    """The error, not one of Bevel's, that a catch-all dressed up as this refusal.

    ONNX's reference implementation has no other way to refuse an input.
    """
    while isinstance(error, bevel.BevelError):
        error = error.__cause__ or error.__context__
    if error is None or isinstance(error, MemoryError):
        return None
    if any("onnx/reference/ops" in frame.filename for frame in extract_tb(error.__traceback__)):
        return None
    return error if error.__traceback__.tb_frame.f_code.co_name in _CATCH_ALLS else None


@cache
def opened(data):
    model = bevel.load(data)
    return bevel.Session(model, threads=1), make_feeds(model, dims=_SIZES)
