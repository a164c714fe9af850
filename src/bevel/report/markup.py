"""Writing HTML and SVG so that text can never become markup."""

from collections.abc import Iterable, Sequence
from html import escape

from bevel.errors import printable


class Markup(str):
    """Already HTML. Any other string is escaped on its way into a tag."""


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, or for nothing at its end."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    inner = "".join(x if isinstance(x, Markup) else escape(printable(x)) for x in children)
    return Markup(f"<{name}{listed}>{inner}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> Markup:
    """`align` has "<" or ">" for each column."""

    def row(kind: str, cells: Sequence[str]) -> Markup:
        pairs = zip(cells, align, strict=True)
        return tag("tr", *(tag(kind, x, class_="number" if s == ">" else None) for x, s in pairs))

    whole = tag("table", row("th", header), *(row("td", cells) for cells in rows))
    return tag("div", whole, class_="scroll")
