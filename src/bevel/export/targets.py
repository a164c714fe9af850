"""The processors and systems that a model can be exported for, from any host."""

import sys
from dataclasses import replace
from typing import Any

from bevel.errors import BevelError, quoted
from bevel.jit.target import TARGETS, Target, host_target

# Each name's entry in TARGETS, and the features that it adds.
NAMES: dict[str, tuple[str, set[str]]] = {
    "baseline": ("baseline", set()),
    "avx2": ("avx2", {"prfchw"}),
    "avx2+vnni": ("avx2", {"prfchw", "avxvnni"}),
    "avx512": ("avx512", {"prfchw"}),
    "avx512+vnni": ("avx512", {"prfchw", "avx512vnni"}),
    "neon": ("neon", set()),
    "neon+dotprod": ("neon", {"dotprod"}),
}
# The triples for x86-64 and for AArch64.
SYSTEMS = {
    "linux": ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"),
    "macos": ("x86_64-apple-macosx10.15.0", "arm64-apple-macosx11.0.0"),
    "windows": ("x86_64-w64-windows-gnu", "aarch64-w64-windows-gnu"),
}


def choose_target(name: str | None, system: str | None) -> tuple[str, Target]:
    """The target, and its name. What is not given is as on this machine.

    A target that is named has the usual caches of its kind, whichever machine exports.
    """
    caches: dict[str, Any] = {}
    if name is None:
        host = host_target()
        name, caches = _host_name(host), {"l1": host.l1, "l2": host.l2}
    if system is None:
        system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
    for what, given, known in (("target", name, NAMES), ("system", system, SYSTEMS)):
        if not isinstance(given, str) or given not in known:
            raise BevelError(f"there is no {what} {quoted(given)}; there are {', '.join(known)}")
    base, added = TARGETS[NAMES[name][0]], NAMES[name][1]
    triple = SYSTEMS[system][not base.is_x86]
    features = base.features | added
    return name, replace(base, triple=triple, features=features, is_exported=True, **caches)


def _host_name(host: Target) -> str:
    """The last, and so the best, that this processor runs."""
    has = host.features | {"prfchw"}
    names = [name for name, (base, added) in NAMES.items() if TARGETS[base].features | added <= has]
    return names[-1]
