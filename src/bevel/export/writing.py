"""From a model to the two files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from bevel import formats
from bevel.errors import BevelError
from bevel.export.binding import Image
from bevel.export.header import check_name, header_text
from bevel.export.interface import entries
from bevel.export.targets import choose_target
from bevel.export.variants import compile_model
from bevel.files import atomic_write, writing
from bevel.graph import Model
from bevel.graph.collector import collector_paused
from bevel.jit.bundle import bundle
from bevel.program.progress import progress
from bevel.runtime.opening import Source

# Code reaches the constants of a program by offsets of 32 bits.
_MOST_DATA_BYTES = 2_000_000_000


def write(
    source: Source,
    folder: str | os.PathLike[str],
    name: str,
    target_name: str | None,
    system: str | None,
    shapes: Mapping[str, Sequence[int]],
) -> tuple[Path, Path]:
    check_name(name)
    target_name, target = choose_target(target_name, system)
    model = source if isinstance(source, Model) else formats.load(source)
    try:
        compiled = compile_model(model, target, shapes)
        with progress("generating code"), collector_paused():
            image = Image(compiled)
            functions = entries(image, name, target, target_name)
            if image.data.size > _MOST_DATA_BYTES:
                raise BevelError(
                    f"its weights take {image.data.size:,} bytes, "
                    f"and an object file can hold {_MOST_DATA_BYTES:,}"
                )
            pieces = bundle(functions, list(image.functions), image.data.pieces, target)
    except BevelError as error:
        raise type(error)(f"cannot export the model: {error}") from error.__cause__
    folder = Path(folder).expanduser()
    header = folder / f"{name}.h"
    code = header.with_suffix(".obj" if target.system == "windows" else ".o")
    text = header_text(image, name, target_name, target.system, code.name)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(header) as header_file:
        header_file.write(text.encode())
        with atomic_write(code) as code_file:
            code_file.writelines(pieces)
    return header, code
