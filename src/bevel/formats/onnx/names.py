"""Names of values, domains and operators, as a file spells them."""

import re
from collections.abc import Iterable
from typing import Any

from bevel.errors import BevelError


def text_of(text: str | bytes) -> str:
    """Protobuf gives bytes for a string that it cannot decode."""
    if isinstance(text, bytes):
        raise BevelError(f"the name {text!r} is not UTF-8")
    return text


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else text_of(domain)


def qualified(domain: str, op_type: str) -> str:
    return f"{domain}.{text_of(op_type)}" if domain_of(domain) else text_of(op_type)


def module_path(metadata: Iterable[Any]) -> str:
    """PyTorch lists the modules around a node, each by its whole path, and then the operation."""
    for entry in metadata:
        if entry.key == "pkg.torch.onnx.name_scopes" and isinstance(entry.value, str):
            return ".".join(filter(None, re.findall("'([^']*)'", entry.value)[-2:]))
    return ""
