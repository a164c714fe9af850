"""Running a folder of feeds into a folder of results, so that a stopped job can go on."""

import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal

from bevel.errors import BevelError, quoted
from bevel.tools.feeds import save_arrays

_STAMP = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class Outcome:
    source: Path
    status: Literal["done", "kept", "failed"]
    complaint: str = ""


def run_all(
    sources: Sequence[Path],
    destination: Path,
    run: Callable[[Path], dict[str, Any]],
    recipe: str,
    resume: bool,
) -> Iterator[Outcome]:
    """Saves `run(source)` as NAME.npz for each source. One that fails does not stop the rest.

    A result carries a digest of `recipe` and of its feed, and is kept only while both are the same.
    A file that carries none is somebody else's.
    """
    _make_folder(destination, sources)
    uses = Counter(name for source in sources for name in {source.stem, source.name})
    for source in sources:
        result = destination / f"{source.stem if uses[source.stem] == 1 else source.name}.npz"
        try:
            stamp, earlier = digest([source], recipe), _stamp_of(result)
            if os.path.lexists(result) and not _STAMP.fullmatch(earlier):
                raise BevelError(f"{quoted(result)} is not the result of a job; move it away")
            if resume and earlier == stamp:
                yield Outcome(source, "kept")
                continue
            result.unlink(missing_ok=True)
            outputs = run(source)
        except (BevelError, OSError) as error:
            yield Outcome(source, "failed", getattr(error, "strerror", None) or str(error))
        else:
            save_arrays(result, outputs, comment=stamp)
            yield Outcome(source, "done")


def digest(paths: Sequence[Path], text: str = "") -> str:
    """Of the text and the files' contents. A folder stands for the ONNX inputs in it."""
    state = blake2b(ascii(text).encode(), digest_size=16)
    for path in paths:
        for part in sorted(path.glob("input_*.pb")) if path.is_dir() else [path]:
            with open(part, "rb") as file:
                while block := file.read(1 << 20):
                    state.update(block)
    return state.hexdigest()


def _make_folder(destination: Path, sources: Sequence[Path]) -> None:
    try:
        destination.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BevelError(
            f"cannot make the folder {quoted(destination)}: {error.strerror}"
        ) from None
    if any(destination.samefile(folder) for folder in {source.parent for source in sources}):
        raise BevelError(f"{quoted(destination)} holds the feeds; save the results elsewhere")


def _stamp_of(result: Path) -> str:
    try:
        with zipfile.ZipFile(result) as archive:
            return archive.comment.decode("latin-1")
    except (OSError, zipfile.BadZipFile):
        return ""
