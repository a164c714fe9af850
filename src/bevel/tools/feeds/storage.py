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
    """The arrays of a file, or of an ONNX test-data folder."""
    return merge_feeds([Path(path)], names)


def merge_feeds(paths: Sequence[Path], names: Sequence[str]) -> dict[str, Array]:
    """The arrays of some files. Unnamed ones take, in order, the `names` that no other has."""
    arrays = [(path, name, array) for path in paths for name, array in _arrays_in(path, names)]
    named = {name for _, name, _ in arrays}
    free = (name for name in names if name not in named)
    feeds: dict[str, Array] = {}
    for path, name, array in arrays:
        if not (name := name or next(free, "")):
            raise BevelError(f"{quoted(path)} has an array without a name, and no input is left")
        if name in feeds:
            raise BevelError(f"{quoted(path)} gives {quoted(name)} a second time")
        feeds[name] = array
    return feeds


def load_array(path: str | os.PathLike[str], name: str) -> Array:
    """The only array of a file, or the one called `name`, or else the only one without a name."""
    arrays = _arrays_in(Path(path), [name])
    for fitting in (arrays, *([p for p in arrays if p[0] == wanted] for wanted in (name, ""))):
        if len(fitting) == 1:
            return fitting[0][1]
    held = ", ".join(quoted(held) if held else "an unnamed one" for held, _ in arrays) or "none"
    raise BevelError(f"{quoted(path)} has no array named {quoted(name)}; it has {held}")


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


def _arrays_in(path: Path, names: Sequence[str]) -> list[tuple[str, Array]]:
    """Each with its name, or "". NumPy makes up names such as arr_0."""
    files = sorted(path.glob("input_*.pb"), key=_natural_order) if path.is_dir() else [path]
    if not files:
        raise BevelError(f"{quoted(path)} has no input_0.pb")
    return [
        (name if name in names else re.sub(r"^arr_\d+$", "", name), array)
        for file in files
        for name, array in _read(file)
    ]


def _read(path: Path) -> list[tuple[str, Array]]:
    with _reading(path), open(path, "rb") as file:
        magic = file.read(6)
        file.seek(0)
        if magic == b"\x93NUMPY":
            return [("", np.load(file))]
        if magic.startswith(b"PK"):
            with np.load(file) as archive:
                return [(name, _array(archive[name])) for name in archive.files]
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
