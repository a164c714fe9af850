"""Protobuf's encoding of a field, for the readers that step through a message themselves."""

from typing import NamedTuple

from google.protobuf.message import DecodeError

DELIMITED = 2
_VARINT = 0
_FIXED_BYTES = {1: 8, 5: 4}
_VARINT_BYTES = 10
MOST_HEADER_BYTES = 2 * _VARINT_BYTES


class Field(NamedTuple):
    """Where its tag starts, where its contents do, and where they end."""

    number: int
    is_delimited: bool
    start: int
    contents: int
    end: int


def field_at(head: bytes | memoryview, start: int, limit: int) -> Field | None:
    """From the bytes at `start`. None for a field that cannot be stepped over before `limit`."""
    tag, after_tag = _varint(head, 0)
    if (wire := tag & 7) in (_VARINT, DELIMITED):
        number, after = _varint(head, after_tag)
        size = number if wire == DELIMITED else 0
    else:
        size, after = _FIXED_BYTES.get(wire, limit), after_tag
    if not tag or start + after + size > limit:
        return None
    return Field(tag >> 3, wire == DELIMITED, start, start + after, start + after + size)


def _varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for count, byte in enumerate(data[at : at + _VARINT_BYTES]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DecodeError
