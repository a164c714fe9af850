"""Short forms of long names, which keep what tells each from the others."""

import re
from collections import Counter
from collections.abc import Iterable

from bevel.graph.text import shortened

# A piece ends after its separator. The number of "layer.3" stays with its word.
_PIECE = re.compile(r".+?(?:[/;:]+|\.(?!\d)|$)", re.DOTALL)
_MOST_PIECES = 64


class Captions:
    def __init__(self, names: Iterable[str]) -> None:
        self._counts = Counter(piece for name in set(names) for piece in set(_pieces(name)))

    def shorten(self, name: str, longest: int) -> str:
        """Leaves out pieces until the name fits: repeated ones, then those that most names have.

        Numbered pieces go last, as they are what differs between layers.
        """
        pieces = _pieces(name)

        def worth(place: int) -> tuple[bool, bool, int]:
            piece = pieces[place]
            is_numbered = any(map(str.isdigit, piece))
            return pieces.index(piece) == place, is_numbered, -self._counts[piece]

        kept = list(pieces)
        for place in sorted(range(len(pieces)), key=worth)[:-1]:
            if len(name) <= longest:
                break
            kept[place] = "…"
            name = re.sub("…+", "…", "".join(kept))
        return shortened(name, longest)


def _pieces(name: str) -> list[str]:
    pieces = _PIECE.findall(name)
    if len(pieces) > _MOST_PIECES:
        pieces[_MOST_PIECES:] = ["".join(pieces[_MOST_PIECES:])]
    return pieces
