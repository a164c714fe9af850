"""Where a model is: a file, or the one model of a folder or repository, and its signature."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bevel.errors import BevelError, quoted
from bevel.formats.hub import HubFile, hub_address

_SUFFIXES = (".onnx", ".tflite", ".circle")
_DEPTHS = ("*", "*/*", "*/*/*")
_MOST_LISTED = 40


class Place(NamedTuple):
    path: Path
    remote: HubFile | None
    signature: str | None


def find(source: str | os.PathLike[str]) -> Place:
    """Downloads the file if need be."""
    name, signature = split_signature(os.fsdecode(source))
    if remote := HubFile.parse(name):
        is_file = remote.name.lower().endswith(_SUFFIXES)
        path = remote.download_if_there(required=is_file) if remote.name else None
        if path is None:
            remote = remote.inside(_only_model(name, remote.listing()))
            path = remote.download()
        return Place(path, remote, signature)
    path = Path(os.path.expanduser(name))
    if not name or not os.path.exists(path):
        # Asking the Hub would send it every mistyped path.
        is_repository = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not path.parent.exists()
        is_repository = is_repository and not name.lower().endswith(_SUFFIXES)
        hint = f"; a repository on the Hub is written hf://{name}" if is_repository else ""
        raise BevelError(f"cannot load {quoted(name)}: there is no such file{hint}")
    if path.is_dir():
        files = (file for depth in _DEPTHS for file in path.glob(depth) if os.path.isfile(file))
        path /= _only_model(name, (file.relative_to(path).as_posix() for file in files))
    return Place(path, None, signature)


def split_signature(name: str) -> tuple[str, str | None]:
    """Reads "model.tflite#encode". A file whose own name has the sign is left as it is."""
    if "#" not in name or os.path.exists(os.path.expanduser(name)):
        return name, None
    for sign in reversed(list(re.finditer("#", name))):
        head = name[: sign.start()]
        if os.path.exists(os.path.expanduser(head)) or hub_address(head):
            return head, name[sign.end() :]
    return name, None


def _only_model(folder: str, files: Iterable[str]) -> str:
    models = sorted(
        name
        for name in files
        if name.lower().endswith(_SUFFIXES)
        and not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)
    )
    if len(models) == 1:
        return models[0]
    if not models:
        cause = "it is not a model, nor a folder with an .onnx, .tflite or .circle file"
        raise BevelError(f"cannot load {quoted(folder)}: {cause}")
    more = f" and {len(models) - _MOST_LISTED} more" if len(models) > _MOST_LISTED else ""
    raise BevelError(
        f"cannot load {quoted(folder)}: it is a folder of {len(models)} models; add one of these "
        f"to its name: {', '.join(map(quoted, models[:_MOST_LISTED]))}{more}"
    )
