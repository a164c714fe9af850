"""Names of values, domains and operators, as a file spells them."""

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
