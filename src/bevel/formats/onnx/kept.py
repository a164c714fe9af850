"""The parts of a file that the graph does not model, kept in `meta` for the writer.

They are kept serialized: one live message would hold the whole parsed file in memory.
"""

from collections.abc import Container
from typing import Any, NamedTuple

from bevel.graph import TensorType


class Verbatim(NamedTuple):
    """A message to write again for as long as what was read from it is the very same object."""

    value: Any
    message: bytes


class Declared(NamedTuple):
    """A ValueInfoProto, whose type is written again unless the value's has changed."""

    type: TensorType
    message: bytes


class Storage(NamedTuple):
    """How a tensor was stored: its other fields, and whether it used `raw_data`."""

    rest: bytes = b""
    raw: bool = True


def other_fields(proto: Any, modelled: Container[str]) -> bytes:
    """All but the `modelled` fields. An empty string is kept, as it differs from an absent one."""
    kept = {
        field.name: value
        for field, value in proto.ListFields()
        if field.name not in modelled or value == ""
    }
    return bytes(type(proto)(**kept).SerializeToString()) if kept else b""
