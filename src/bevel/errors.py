"""Bevel's errors, and how text from a model is shown in them."""

import heapq
from collections.abc import Iterable


class BevelError(Exception):
    """A model, feed or request that Bevel cannot accept. The message names the place and cause."""


class Unsupported(BevelError):
    """Nodes that no backend takes. No other feed would mend that."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot break a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(name: object) -> str:
    """A name or path as it appears in a message."""
    return f"'{printable(str(name))}'"


def near_matches(name: str, names: Iterable[str]) -> str:
    """The end of a message, such as "; did you mean 'x'?", or "" if no name is like this one."""
    import difflib

    wanted = name.lower()[:200]
    pieces = {wanted[i : i + 3] for i in range(max(len(wanted) - 2, 1))}

    def shared(other: str) -> tuple[int, int]:
        lower = other.lower()
        return sum(piece in lower for piece in pieces), -abs(len(other) - len(name))

    def likeness(other: str) -> float:
        ratio = difflib.SequenceMatcher(None, wanted, other.lower()[:200]).ratio()
        return max(ratio, 0.6) if wanted and wanted in other.lower() else ratio

    # difflib is too slow for all the names of a large graph.
    likely = heapq.nlargest(300, dict.fromkeys(filter(None, names)), key=shared)
    best = [other for other in heapq.nlargest(3, likely, key=likeness) if likeness(other) >= 0.6]
    return f"; did you mean {' or '.join(map(quoted, best))}?" if best else ""
