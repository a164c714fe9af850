"""Bevel's errors, and how text from a model is shown in them."""


class BevelError(Exception):
    """A model, feed or request that Bevel cannot accept. The message names the place and cause."""


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot break a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(name: object) -> str:
    """A name or path as it appears in a message."""
    return f"'{printable(str(name))}'"
