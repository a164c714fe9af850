"""A graph as a drawing. Constants are listed inside their readers' boxes, and bodies are framed."""

from __future__ import annotations

import html
import shutil
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from bevel.errors import BevelError, printable
from bevel.graph.inferred import types_to_show
from bevel.graph.node import Node, Value, present
from bevel.graph.order import node_ids, walk
from bevel.graph.text import shortened, show_array, show_attribute
from bevel.graph.types import TensorType

if TYPE_CHECKING:
    from bevel.graph.graph import Graph

_LONGEST_LINE = 44
_MOST_DETAILS = 6
_MOST_IN_NOTEBOOK = 300
_MANY_BOXES = 500
_FILLS = {
    "#cfe2f7": ("conv", "matmul", "gemm", "fully", "attention", "lstm", "gru", "einsum"),
    "#d9eed3": ("norm", "softmax", "pool", "reduce", "mean"),
    "#f8e3c5": ("relu", "gelu", "sigmoid", "tanh", "swish", "erf", "clip", "logistic"),
}
_PREAMBLE = [
    'graph [fontname="Helvetica", fontsize=11, nodesep=0.3, ranksep=0.3, pad=0.2]',
    'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", color="#77808a"]',
    'edge [fontname="Helvetica", fontsize=9, color="#77808a", fontcolor="#39424c", arrowsize=0.7]',
]


def to_dot(
    graph: Graph,
    colours: Callable[[Node], str | None] | None = None,
    legend: Mapping[str, str] | None = None,
) -> str:
    drawing = _Drawing(types_to_show(graph), colours or _usual_colour)
    drawing.draw(graph, None)
    for label, colour in (legend or {}).items():
        drawing.box(_escaped(label), colour, "shape=note, style=filled")
    # Graphviz's usual effort takes minutes on a whole network.
    hasty = ["graph [nslimit=2, nslimit1=2, mclimit=0.2]"] if drawing.boxes > _MANY_BOXES else []
    statements = [*_PREAMBLE, *hasty, *drawing.lines, *drawing.edges]
    return "digraph {\n" + "".join(f"  {statement}\n" for statement in statements) + "}\n"


def render(dot: str, format: str) -> bytes:
    """Lays the drawing out as "svg", "png" or "pdf"."""
    program = shutil.which("dot")
    if program is None:
        raise BevelError(
            f"drawing {format.upper()} needs Graphviz's program 'dot'; install the package "
            "graphviz, or write a .dot file"
        )
    done = subprocess.run([program, f"-T{format}"], input=dot.encode(), capture_output=True)
    if done.returncode or not done.stdout:
        complaint = " ".join(done.stderr.decode(errors="replace").split())[:300]
        raise BevelError(f"Graphviz failed: {printable(complaint)}")
    return done.stdout


def for_notebook(graph: Graph) -> dict[str, str]:
    """A picture where Graphviz can give one promptly, and always the start of the text."""
    lines = str(graph).splitlines()
    more = ["  ..."] if len(lines) > _MOST_IN_NOTEBOOK else []
    bundle = {"text/plain": "\n".join(lines[:_MOST_IN_NOTEBOOK] + more)}
    if sum(node.op != "Constant" for node in walk(graph)) <= _MOST_IN_NOTEBOOK:
        with suppress(BevelError):
            bundle["image/svg+xml"] = render(to_dot(graph), "svg").decode()
    return bundle


class _Drawing:
    def __init__(
        self, types: Mapping[Value, TensorType], colours: Callable[[Node], str | None]
    ) -> None:
        self.types, self.colours = types, colours
        self.lines: list[str] = []
        # Edges come last: one stated inside a cluster would pull both its ends into it.
        self.edges: list[str] = []
        self.boxes = 0
        self.sources: dict[Value, str] = {}
        self.constants: dict[Value, str] = {}

    def draw(self, graph: Graph, owner: str | None) -> None:
        """`owner` is the box of the node whose body this is."""
        self.constants.update(
            (v, show_array(v.data)) for v in graph.constants if v.data is not None
        )
        for value in graph.inputs:
            self.sources[value] = self._port(value, "#fff3b8")
        for node, id in node_ids(graph).items():
            if node.op == "Constant" and len(node.attributes) == len(present(node.outputs)) == 1:
                self.constants[node.output] = show_attribute(*node.attributes.values())
            else:
                self._draw_node(node, id)
        for value in graph.outputs:
            port = self._port(value, "#e6dcf5")
            self._edge(value, port, labelled=False)
            if owner:
                self.edges.append(f"{port} -> {owner} [style=dashed]")

    def box(self, label: str, colour: str, style: str = "") -> str:
        self.boxes += 1
        options = ", ".join(
            filter(None, [f"label=<{label}>", f"fillcolor={_string(colour)}", style])
        )
        self.lines.append(f"n{self.boxes} [{options}]")
        return f"n{self.boxes}"

    def _draw_node(self, node: Node, id: int) -> None:
        operands = present(node.operands)
        details = [self.constants[value] for value in operands if value in self.constants]
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS - 1 :] = [f"{len(details) - _MOST_DETAILS + 1} more constants"]
        label = _label(node.op, [f"{id}  {node.name}".rstrip()], details)
        tooltip = "; ".join([node.name or node.op, *_attributes(node)])
        box = self.box(label, self.colours(node) or "#f3f4f6", f"tooltip={_string(tooltip)}")
        for value in dict.fromkeys(operands):
            self._edge(value, box)
        self.sources.update(dict.fromkeys(present(node.outputs), box))
        for number, (name, body) in enumerate(node.bodies.items()):
            for outer, inner in zip(node.captures, body.captures, strict=False):
                for table in (self.sources, self.constants):
                    if outer in table:
                        table[inner] = table[outer]
            title = _escaped(f"{name} of {node.op} {id}")
            self.lines.append(f"subgraph cluster_{box}_{number} {{")
            self.lines.append(
                f'label=<<b>{title}</b>>; labeljust=l; style=rounded; color="#8a6fb8"'
            )
            self.draw(body, box)
            self.lines.append("}")

    def _port(self, value: Value, colour: str) -> str:
        details = [self.constants[value]] if value in self.constants else []
        label = _label(value.name, [], [str(self.types[value]), *details])
        return self.box(label, colour, f"style=filled, tooltip={_string(value.name)}")

    def _edge(self, value: Value, target: str, *, labelled: bool = True) -> None:
        if value in self.sources:
            shape = self.types[value].shape
            dims = "?" if shape is None else "×".join(map(_dim, shape)) or "scalar"
            label = f"label=< {_escaped(dims, 2 * _LONGEST_LINE)}>, " if labelled else ""
            tooltip = _string(f"{value.name}: {self.types[value]}")
            self.edges.append(f"{self.sources[value]} -> {target} [{label}tooltip={tooltip}]")


def _dim(dim: object) -> str:
    text = shortened(str(dim), 28)
    return f"({text})" if any(sign in text for sign in "+-/%") else text


def _attributes(node: Node) -> list[str]:
    return [f"{name}={show_attribute(value)}" for name, value in node.attributes.items()]


def _usual_colour(node: Node) -> str | None:
    if node.bodies:
        return "#e6dcf5"
    op = node.op_type.lower()
    return next((fill for fill, words in _FILLS.items() if any(w in op for w in words)), None)


def _label(title: str, captions: list[str], details: list[str]) -> str:
    lines = [f"<b>{_escaped(title)}</b>"]
    lines += [f'<font point-size="8" color="#59626c">{_escaped(c)}</font>' for c in captions]
    lines += [f'<font point-size="9">{_escaped(detail)}</font>' for detail in details]
    return "<br/>".join(lines)


def _escaped(text: str, longest: int = _LONGEST_LINE) -> str:
    """For a label. Graphviz reads both markup and backslashes there, and refuses an empty tag."""
    return html.escape(shortened(printable(text), longest)).replace("\\", "\\\\") or " "


def _string(text: str) -> str:
    return f'"{_escaped(text, 400)}"'
