"""Arrays in files: NumPy's .npy and .npz, and ONNX's .pb. The content tells which."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bevel.errors import BevelError, printable, quoted
from bevel.files import atomic_write
from bevel.graph import Array

FEED_SUFFIXES = (".npy", ".npz", ".pb")


def load_feeds(path: str | os.PathLike[str], names: Sequence[str]) -> dict[str, Array]:
    """The arrays of a file, or of an ONNX test-data folder. Unnamed ones take `names` in order."""
    source = Path(path)
    if source.is_dir():
        files = sorted(source.glob("input_*.pb"), key=_natural_order)
        if not files:
            raise BevelError(f"{quoted(path)} has no input_0.pb")
        arrays = [named for file in files for named in _read(file)]
    else:
        arrays = _read(source)
    if any(not name for name, _ in arrays[len(names) :]):
        raise BevelError(f"{quoted(path)} has {len(arrays)} arrays, for {len(names)} inputs")
    return {name or names[index]: array for index, (name, array) in enumerate(arrays)}


def load_array(path: str | os.PathLike[str], name: str) -> Array:
    """The only array of a file, or the one called `name`."""
    arrays = load_feeds(path, [name])
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    if name not in arrays:
        held = ", ".join(map(quoted, arrays)) or "none"
        raise BevelError(f"{quoted(path)} has no array named {quoted(name)}; it has {held}")
    return arrays[name]


def feed_sources(folder: Path) -> list[Path]:
    """The feeds in a folder: each file of arrays, and each ONNX test-data folder."""
    with _reading(folder):
        found = [
            path
            for path in folder.iterdir()
            if not path.name.startswith(".")
            and (path.suffix.lower() in FEED_SUFFIXES or (path / "input_0.pb").exists())
        ]
    if not found:
        raise BevelError(f"{quoted(folder)} has no feeds: no .npy, .npz or .pb file")
    return sorted(found, key=_natural_order)


def save_arrays(path: str | os.PathLike[str], arrays: Mapping[str, Any], comment: str = "") -> None:
    """Writes an .npz file that needs no pickle. A sequence is saved as NAME/0, NAME/1 and so on."""
    # np.savez takes names as keywords, so it cannot save an array called "file".
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment.encode()
        for name, array in flattened(arrays):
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


def _storable(array: Array) -> Array:
    """The .npy format cannot name the small types of ml_dtypes, so they are widened."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:
        return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
    return array


def _read(path: Path) -> list[tuple[str, Array]]:
    with _reading(path), open(path, "rb") as file:
        magic = file.read(6)
        file.seek(0)
        if magic == b"\x93NUMPY":
            return [("", np.load(file))]
        if magic.startswith(b"PK"):
            with np.load(file) as archive:
                return [(re.sub(r"^arr_\d+$", "", n), _array(archive[n])) for n in archive.files]
        return [_read_tensor_proto(file.read())]


def _array(member: object) -> Array:
    if not isinstance(member, np.ndarray):
        raise ValueError("it is a ZIP file, but not one of NumPy arrays")
    return member


def _read_tensor_proto(data: bytes) -> tuple[str, Array]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.load_tensor_from_string(data)
    except DecodeError:
        tensor = onnx.TensorProto()
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("it is not a .npy, .npz or ONNX tensor file")
    return tensor.name, onnx.numpy_helper.to_array(tensor)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Damaged files reach many kinds, from zlib's to MemoryError.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise BevelError(f"cannot read {quoted(path)}: {printable(cause)}") from None


def _natural_order(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
