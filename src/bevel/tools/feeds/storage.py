"""Arrays in files: NumPy's .npy and .npz, safetensors, and ONNX's .pb. The content tells which."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bevel.errors import BevelError, printable, quoted
from bevel.files import atomic_write
from bevel.graph import Array
from bevel.graph.types import named_dtype
from bevel.tools.feeds.kinds import Kind

_SUFFIXES = (".npy", ".npz", ".pb", ".safetensors", *(s for kind in Kind for s in kind.suffixes))
_SAFETENSORS_TYPES = {
    "BOOL": "bool", "I8": "int8", "I16": "int16", "I32": "int32", "I64": "int64", "U8": "uint8",
    "U16": "uint16", "U32": "uint32", "U64": "uint64", "F16": "float16", "F32": "float32",
    "F64": "float64", "C64": "complex64", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}  # fmt: skip


class Entry(NamedTuple):
    """Something that a file holds. Its name is "" if it has none."""

    path: Path
    name: str
    content: Any


def load_feeds(path: str | os.PathLike[str], names: Sequence[str]) -> dict[str, Array]:
    """The arrays of a file, or of an ONNX test-data folder, as they are stored."""
    entries = with_names(arrays_in(Path(path), names), names)
    return {name: entry.content for name, entry in entries.items()}


def with_names(entries: Iterable[Entry], names: Sequence[str]) -> dict[str, Entry]:
    """Unnamed entries take, in order, the `names` that no other has."""
    entries = list(entries)
    named = {entry.name for entry in entries}
    free = (name for name in names if name not in named)
    found: dict[str, Entry] = {}
    for entry in entries:
        path = quoted(entry.path)
        if not (name := entry.name or next(free, "")):
            raise BevelError(f"{path} has an array without a name, and no input is left")
        if name in found:
            raise BevelError(f"{path} gives {quoted(name)} a second time")
        found[name] = entry
    return found


def one_of(entries: Sequence[Entry], path: Path, name: str) -> Any:
    """The only content of a file, or the one called `name`, or else the only one without a name."""
    for fitting in (entries, *([e for e in entries if e.name == wanted] for wanted in (name, ""))):
        if len(fitting) == 1:
            return fitting[0].content
    held = ", ".join(quoted(e.name) if e.name else "an unnamed one" for e in entries) or "none"
    raise BevelError(f"{quoted(path)} has no array named {quoted(name)}; it has {held}")


def feed_sources(folder: Path) -> list[Path]:
    """The feeds in a folder: each file of a known kind, and each ONNX test-data folder."""
    with _reading(folder):
        found = [
            path
            for path in folder.iterdir()
            if not path.name.startswith(".")
            and (path.suffix.lower() in _SUFFIXES or (path / "input_0.pb").exists())
        ]
    if not found:
        raise BevelError(f"{quoted(folder)} has no feeds: no arrays, images or sounds")
    return sorted(found, key=_natural_order)


def save_arrays(path: str | os.PathLike[str], arrays: Mapping[str, Any], comment: str = "") -> None:
    """Writes an .npz file that needs no pickle.

    A sequence is saved as NAME/0, NAME/1 and so on, and a container with nothing in it as NAME/.
    """
    # np.savez takes names as keywords, so it cannot save an array called "file".
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment.encode()
        empty = {f"{name}/": np.zeros(0) for name, x in arrays.items() if _is_empty(x)}
        for name, array in flattened({**arrays, **empty}):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(array), allow_pickle=False)


def flattened(arrays: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Each array, with those of sequences and maps named after their place."""
    for name, item in arrays.items():
        if isinstance(item, list | dict):
            parts = item if isinstance(item, dict) else dict(enumerate(item))
            yield from flattened(parts, f"{prefix}{name}/")
        elif item is not None:
            yield f"{prefix}{name}", np.asarray(item)


def _is_empty(item: Any) -> bool:
    return item is None or (isinstance(item, list | dict) and not item)


def _storable(array: Array) -> Array:
    """The .npy format cannot name the small types of ml_dtypes, so they are widened."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
    return array


def arrays_in(path: Path, names: Sequence[str]) -> list[Entry]:
    """NumPy makes up names such as arr_0, which count only if they are among `names`."""
    files = sorted(path.glob("input_*.pb"), key=_natural_order) if path.is_dir() else [path]
    if not files:
        raise BevelError(f"{quoted(path)} has no input_0.pb")
    return [
        Entry(path, name if name in names else re.sub(r"^arr_\d+$", "", name), array)
        for file in files
        for name, array in _read(file)
    ]


def _read(path: Path) -> list[tuple[str, Array]]:
    with _reading(path), open(path, "rb") as file:
        magic = file.read(9)
        file.seek(0)
        if magic.startswith(b"\x93NUMPY"):
            return [("", np.load(file))]
        if magic[4:] == b"\0\0\0\0{":
            return _read_safetensors(file.read())
        if magic.startswith(b"PK"):
            with np.load(file) as archive:
                return [(name, _array(archive[name])) for name in archive.files]
        return [_read_tensor_proto(file.read())]


def _array(member: object) -> Array:
    if not isinstance(member, np.ndarray):
        raise ValueError("it is a ZIP file, but not one of NumPy arrays")
    return member


def _read_safetensors(data: bytes) -> list[tuple[str, Array]]:
    """The library's own NumPy reader lacks bfloat16."""
    from safetensors import deserialize

    arrays = []
    for name, tensor in sorted(deserialize(data)):
        if tensor["dtype"] not in _SAFETENSORS_TYPES:
            raise ValueError(f"{quoted(name)} has the type {tensor['dtype']}, which is not read")
        dtype = named_dtype(_SAFETENSORS_TYPES[tensor["dtype"]])
        arrays.append((name, np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])))
    return arrays


def _read_tensor_proto(data: bytes) -> tuple[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.load_tensor_from_string(data)
    except DecodeError:
        tensor = onnx.TensorProto()
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError(
            "it is not a .npy, .npz, safetensors or ONNX tensor file, an image or a sound; "
            "raw bytes need the suffix .bin or .raw"
        )
    return tensor.name, onnx.numpy_helper.to_array(tensor)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Damaged files reach many kinds, from zlib's to MemoryError.
        raise BevelError(f"cannot read {quoted(path)}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    return printable(getattr(error, "strerror", None) or str(error) or type(error).__name__)


def _natural_order(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
