"""A model as a C header and an object file.

`variants` compiles what the model needs, `binding` writes out as `steps` what a session's Python
does for each, and `interface` generates the C functions, which run those steps and the kernels.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from bevel.system.interrupts import whole_imports

if TYPE_CHECKING:
    from pathlib import Path

    from bevel.runtime.opening import Source


def export(
    model: Source,
    folder: str | os.PathLike[str],
    *,
    name: str = "net",
    target: str | None = None,
    system: str | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> tuple[Path, Path]:
    """Writes a header and an object file that holds the weights, and gives their paths.

    `target` names an instruction set, such as "avx2" or "neon+dotprod", and `system` is "linux",
    "macos" or "windows". Both default to this machine's. `shapes` freezes inputs' dims, and all
    that share their names.
    """
    # `import bevel` loads this file, so that the function and not the package gets the name.
    with whole_imports():
        from bevel.export.writing import write

    return write(model, folder, name, target, system, shapes or {})
