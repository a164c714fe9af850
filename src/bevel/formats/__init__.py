"""Reading and writing model files. Importing this loads no parser."""

import io
import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from bevel.errors import BevelError, quoted
from bevel.files import atomic_write
from bevel.formats.detect import HEAD_BYTES, detect
from bevel.formats.neighbours import check_replaceable
from bevel.formats.places import Place, find
from bevel.graph import Model
from bevel.graph.collector import collector_paused
from bevel.graph.edits import note_all_typed
from bevel.system.interrupts import whole_imports

if TYPE_CHECKING:
    from bevel.formats.onnx.external import ExternalData

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_SUFFIXES = {
    ".onnx": "onnx",
    ".tflite": "tflite",
    ".circle": "circle",
    ".json": "json",
    ".onnxjson": "json",
    ".onnxtxt": "onnxtxt",
    ".onnxtext": "onnxtxt",
    **dict.fromkeys([".textproto", ".pbtxt", ".prototxt", ".txtpb"], "textproto"),
}
_FLATBUFFERS = ("tflite", "circle")


def load(source: Source) -> Model:
    """Reads an ONNX, TFLite or Circle model from a path, Hub address, bytes or ModelProto.

    The format is found from the content. A folder or repository stands for its one model, and
    "model.tflite#key" for one of the file's signatures.
    """
    model = _load(source, is_mapped=False)
    note_all_typed(model.graph)
    return model


def load_mapped(source: Source) -> Model:
    """As `load`, but an ONNX file's large weights are views of it, and change if it does."""
    return _load(source, is_mapped=True)


def load_outline(source: Source) -> Model:
    """As `load`, but weights whose external data cannot be had get only their types."""
    return _load(source, is_mapped=False, is_outline=True)


def _load(source: Source, *, is_mapped: bool, is_outline: bool = False) -> Model:
    content: bytes | Place
    if type(source).__name__ == "ModelProto":
        source = _serialized(source)
    if isinstance(source, bytes | bytearray | memoryview):
        name, content = "", bytes(source)
    elif isinstance(source, str | os.PathLike):
        name, content = os.fsdecode(source), find(source)
    else:
        raise BevelError(f"a model is loaded from a path or bytes, not a {type(source).__name__}")
    try:
        model = _read(content, name, is_mapped, is_outline)
        if isinstance(content, Place) and content.signature is not None:
            from bevel.formats.tflite.signatures import with_signature

            model = with_signature(model, content.signature)
    except (BevelError, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BevelError(f"cannot load {quoted(name) if name else 'the model'}: {reason}") from None
    model.source = name
    model.graph.awaits_types = model.format == "onnx"
    return model


def _serialized(proto: Any) -> bytes:
    try:
        return bytes(proto.SerializeToString())
    except Exception as error:  # Its class differs between protobuf's implementations.
        raise BevelError(
            f"cannot load the ModelProto; save it, and give its path: {error}"
        ) from None


def locate(source: str | os.PathLike[str]) -> Path:
    """The local file that a path, a folder or a Hub address stands for, downloaded if need be."""
    return find(source).path


@whole_imports()
@collector_paused()
def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Writes in the format that the suffix names, or else in the model's own."""
    if not isinstance(path, str | os.PathLike):
        raise BevelError(f"a model is saved to a path, not a {type(path).__name__}")
    target = Path(os.path.expanduser(path))
    form = _SUFFIXES.get(target.suffix.lower(), model.format)
    if (form in _FLATBUFFERS) != (model.format in _FLATBUFFERS):
        raise BevelError(
            f"cannot write {quoted(path)}: converting between ONNX and TFLite or Circle is not "
            f"supported; give this model the suffix .{model.format}"
        )
    if target.suffix.lower() == ".ort":
        raise BevelError(
            f"cannot write {quoted(path)}: Bevel does not write ONNX Runtime's own .ort format; "
            f"give this model the suffix .{model.format}"
        )
    own_data = model.meta.get("external_files", ())
    check_replaceable(target, own_data, is_known=target.suffix.lower() in _SUFFIXES)
    if form in _FLATBUFFERS:
        with atomic_write(target) as file:
            import_module("bevel.formats.tflite").write(model, form, file)
        return
    from bevel.formats.onnx.storing import store, store_text

    if form == "onnx":
        store(model, target)
    else:
        store_text(model, target, form)


@whole_imports()
@collector_paused()
def _read(content: bytes | Place, name: str, is_mapped: bool, is_outline: bool) -> Model:
    place = content if isinstance(content, Place) else None
    with open(content.path, "rb") if isinstance(content, Place) else io.BytesIO(content) as file:
        # What is no model is refused from its first bytes, however large it is.
        head = file.read(HEAD_BYTES)
        form = detect(head)
        if is_mapped and place and form == "onnx":
            return _read_onnx_mapped(file, place)
        if file.seekable():
            file.seek(0)
            head = b""
        data = head + file.read()
    if form in _FLATBUFFERS:
        model: Model = import_module("bevel.formats.tflite").read(data, name)
        return model
    from bevel.formats.onnx import read_model
    from bevel.formats.onnx.parsing import parse

    proto = parse(data, form)
    del data  # The reader copies the weights once more, and three copies need not be alive.
    external = _external_data(place, is_outline)
    model = read_model(proto, external)
    if external.absent:
        from bevel.formats.onnx.outline import forget_absent

        forget_absent(model, external)
    return model


def _read_onnx_mapped(file: BinaryIO, place: Place) -> Model:
    from bevel.formats.onnx import read_model
    from bevel.formats.onnx.parsing import parse_skimmed

    external = _external_data(place)
    external.map_own(file)
    return read_model(parse_skimmed(file), external)


def _external_data(place: Place | None, may_be_absent: bool = False) -> "ExternalData":
    from bevel.formats.onnx.external import ExternalData

    path, remote = (place.path, place.remote) if place else (None, None)
    fetch = remote and (lambda location: remote.beside(location).download())
    return ExternalData(path, fetch, may_be_absent=may_be_absent)
