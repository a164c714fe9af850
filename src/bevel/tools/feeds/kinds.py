"""Telling images, sounds and raw bytes from files of arrays."""

import re
from enum import Enum
from pathlib import Path


class Kind(Enum):
    IMAGE = ".jpg .jpeg .jfif .png .bmp .gif .webp .avif .tif .tiff .ppm .pgm"
    SOUND = ".wav .flac .ogg .mp3"
    RAW = ".bin .raw .dat"

    @property
    def suffixes(self) -> list[str]:
        return self.value.split()


_STARTS = {
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP": Kind.IMAGE,
    rb"RIFF....WAVE|fLaC|OggS": Kind.SOUND,
}


def kind_of(path: Path) -> Kind | None:
    """None for arrays, and for what cannot be read. Raw bytes have only their suffix to tell."""
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        head = file.read(12)
    if head.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return None
    named = next((kind for kind in Kind if path.suffix.lower() in kind.suffixes), None)
    found = (kind for start, kind in _STARTS.items() if re.match(start, head, re.DOTALL))
    return named if named is Kind.RAW else next(found, named)
