"""A graph as a drawing. Constants are listed inside their readers' boxes, and bodies are framed."""

from __future__ import annotations

import html
import shutil
import subprocess
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from bevel.errors import BevelError, printable
from bevel.graph.captions import Captions
from bevel.graph.inferred import types_to_show
from bevel.graph.node import Node, Value, present
from bevel.graph.order import node_ids, walk
from bevel.graph.repeats import Repeat, find_repeats
from bevel.graph.text import shortened, show_array, show_attribute, show_type
from bevel.graph.types import Shape, TensorType

if TYPE_CHECKING:
    from bevel.graph.graph import Graph

_LONGEST_LINE = 44
_MOST_DETAILS = 6
_MOST_IN_NOTEBOOK = 300
_MANY_BOXES = 500
_FEWEST_TO_FOLD = 60
_UNPACKING = ("DEQUANTIZE", "DENSIFY", "DequantizeLinear", "Cast", "Identity")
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
    *,
    fold: bool = False,
) -> str:
    """With `fold`, a large graph's repeated blocks are drawn once."""
    drawing = _Drawing(graph, colours or _usual_colour, fold)
    drawing.draw(graph, None)
    for label, colour in (legend or {}).items():
        drawing.box(_escaped(label), colour, "shape=note, style=filled")
    # Graphviz's usual effort takes minutes on a whole network.
    hasty = ["graph [nslimit=2, nslimit1=2, mclimit=0.2]"] if drawing.boxes > _MANY_BOXES else []
    statements = [*_PREAMBLE, *hasty, *drawing.lines, *drawing.edges(), *drawing.returns]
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
            bundle["image/svg+xml"] = render(to_dot(graph, fold=True), "svg").decode()
    return bundle


class _Drawing:
    def __init__(self, graph: Graph, colours: Callable[[Node], str | None], fold: bool) -> None:
        self.types, self.colours, self.fold = types_to_show(graph), colours, fold
        self.captions = Captions(map(_name, walk(graph)))
        self.lines: list[str] = []
        self.wires: list[tuple[Value, str, bool]] = []
        self.returns: list[str] = []
        self.captured: dict[Value, Value] = {}
        self.boxes = 0
        self.sources: dict[Value, str] = {}
        self.constants: dict[Value, str] = {}

    def draw(self, graph: Graph, owner: str | None) -> None:
        """`owner` is the box of the node whose body this is."""
        for value in graph.constants:
            if value.data is not None:
                self.constants[value] = _with_scale(show_array(value.data), value.type)
        self.constants |= {v: str(v.type) for v in graph.values.values() if "stand-in" in v.meta}
        for value in graph.inputs:
            self.sources[value] = self._port(value, "#fff3b8")
        ids = node_ids(graph)
        is_folded = self.fold and len(graph) > _FEWEST_TO_FOLD
        nodes = [node for node in ids if not self._take_as_constant(node, is_folded)]
        repeats = find_repeats(nodes, self._kind) if is_folded else []
        repeated = {node for r in repeats for block in (r.first, *r.copies) for node in block}
        for node in nodes:
            if node not in repeated:
                self._draw_node(node, ids[node])
        for repeat in repeats:
            self._draw_repeat(repeat, ids)
        for value in graph.outputs:
            port = self._port(value, "#e6dcf5")
            self._edge(value, port, labelled=False)
            if owner:
                self.returns.append(f"{port} -> {owner} [style=dashed]")

    def box(self, label: str, colour: str, style: str = "") -> str:
        self.boxes += 1
        options = ", ".join(
            filter(None, [f"label=<{label}>", f"fillcolor={_string(colour)}", style])
        )
        self.lines.append(f"n{self.boxes} [{options}]")
        return f"n{self.boxes}"

    def _take_as_constant(self, node: Node, is_folded: bool) -> bool:
        """A folded drawing also lists the nodes that unpack a weight with that weight."""
        operands = present(node.operands)
        if len(present(node.outputs)) != 1:
            return False
        if node.op == "Constant" and len(node.attributes) == 1:
            self.constants[node.output] = show_attribute(*node.attributes.values())
        unpacks = node.op_type in _UNPACKING and not node.output.is_output
        if is_folded and unpacks and operands and all(v in self.constants for v in operands):
            self.constants[node.output] = f"{node.op_type} {self.constants[operands[0]]}"
        return node.output in self.constants

    def _kind(self, node: Node) -> Hashable:
        bodies = [inner.op for body in node.subgraphs for inner in walk(body)]
        return node.op, self.colours(node), *_attributes(node), *bodies

    def _draw_repeat(self, repeat: Repeat, ids: Mapping[Node, int]) -> None:
        count = len(repeat.copies)
        self._open_frame(f"block 1 of {count + 1}", "#3f7fbf")
        for node in repeat.first:
            self._draw_node(node, ids[node])
        self.lines.append("}")
        hidden = [node for block in repeat.copies for node in block]
        numbers = [ids[node] for node in hidden]
        place = next((i for i, node in enumerate(repeat.first) if self._weights([node])), 0)
        names = dict.fromkeys(_name(repeat.copies[i][place]) for i in (0, -1))
        details = [f"{len(hidden):,} nodes, among ids {min(numbers)} to {max(numbers)}"]
        if any(self._weights(block) != self._weights(repeat.first) for block in repeat.copies):
            details.append("with weights of other shapes")
        title = f"{count} more such block{'s' * (count > 1)}"
        label = _label(title, [self._short(name) for name in names if name], details)
        box = self.box(label, "#dfeaf6", "shape=box3d, style=filled, margin=0.2")
        made = dict.fromkeys((value for node in hidden for value in present(node.outputs)), box)
        self.sources.update(made)
        for value in dict.fromkeys(value for node in hidden for value in present(node.inputs)):
            if value not in made:
                self._edge(value, box)

    def _weights(self, nodes: Iterable[Node]) -> list[Shape]:
        read = (value for node in nodes for value in present(node.operands))
        shapes = (self.types[value].shape or () for value in read if value in self.constants)
        return [shape for shape in shapes if len(shape) > 1]

    def _short(self, name: str) -> str:
        return self.captions.shorten(name, _LONGEST_LINE)

    def _open_frame(self, title: str, colour: str) -> None:
        self.lines.append(f"subgraph cluster_{len(self.lines)} {{")
        label = f"label=<<b>{_escaped(title)}</b>>"
        self.lines.append(f'{label}; labeljust=l; style=rounded; color="{colour}"')

    def _draw_node(self, node: Node, id: int) -> None:
        operands, attributes = present(node.operands), _attributes(node)
        constants = [self.constants[value] for value in operands if value in self.constants]
        shown = _packed(text for text in attributes if not text.endswith("='NONE'"))
        details = [*_few(constants, "constants"), *_few(shown, "lines")]
        label = _label(node.op, [f"{id}  {self._short(_name(node))}".rstrip()], details)
        tooltip = "; ".join(filter(None, [node.name or node.op, node.module_path, *attributes]))
        box = self.box(label, self.colours(node) or "#f3f4f6", f"tooltip={_string(tooltip)}")
        for value in dict.fromkeys(operands):
            self._edge(value, box)
        self.sources.update(dict.fromkeys(present(node.outputs), box))
        for name, body in node.bodies.items():
            for outer, inner in zip(node.captures, body.captures, strict=False):
                self.captured[inner] = outer
                if outer in self.constants:
                    self.constants[inner] = self.constants[outer]
            self._open_frame(f"{name} of {node.op} {id}", "#8a6fb8")
            self.draw(body, box)
            self.lines.append("}")

    def _port(self, value: Value, colour: str) -> str:
        type = self.types[value]
        details = [str(type), type.quantization, self.constants.get(value)]
        label = _label(self._short(value.name), [], [str(text) for text in details if text])
        return self.box(label, colour, f"style=filled, tooltip={_string(value.name)}")

    def _edge(self, value: Value, target: str, *, labelled: bool = True) -> None:
        self.wires.append((value, target, labelled))

    def edges(self) -> Iterator[str]:
        """They come last: one stated inside a cluster would pull both its ends into it."""
        for value, target, labelled in self.wires:
            type, outer = self.types[value], value
            while outer in self.captured:
                outer = self.captured[outer]
            if outer in self.sources:
                label = f"label=<{_edge_label(type)}>, " if labelled else ""
                tooltip = _string(f"{value.name}: {show_type(type)}")
                yield f"{self.sources[outer]} -> {target} [{label}tooltip={tooltip}]"


def _name(node: Node) -> str:
    return node.module_path or node.name


def _edge_label(type: TensorType) -> str:
    dims = "?" if type.shape is None else "×".join(map(_dim, type.shape)) or "scalar"
    lines = [f"{str(type).partition('[')[0]} {dims}", type.quantization]
    return "<br/>".join(f" {_escaped(str(line), 2 * _LONGEST_LINE)}" for line in lines if line)


def _with_scale(text: str, type: TensorType) -> str:
    return f"{text}, {type.quantization}" if type.quantization else text


def _packed(texts: Iterable[str]) -> list[str]:
    lines: list[str] = []
    for text in texts:
        if lines and len(lines[-1]) + len(text) < _LONGEST_LINE:
            lines[-1] += f" {text}"
        else:
            lines.append(text)
    return lines


def _few(lines: list[str], what: str) -> list[str]:
    if len(lines) <= _MOST_DETAILS:
        return lines
    return [*lines[: _MOST_DETAILS - 1], f"{len(lines) - _MOST_DETAILS + 1} more {what}"]


def _dim(dim: object) -> str:
    text = shortened(str(dim), 28)
    return f"({text})" if any(sign in text for sign in "+-/%") else text


def _attributes(node: Node) -> list[str]:
    bodies = {name.partition("[")[0] for name in node.bodies}
    return [f"{k}={show_attribute(v)}" for k, v in node.attributes.items() if k not in bodies]


def _usual_colour(node: Node) -> str | None:
    if node.bodies:
        return "#e6dcf5"
    op = node.op_type.lower()
    return next((fill for fill, words in _FILLS.items() if any(w in op for w in words)), None)


def _label(title: str, captions: list[str], details: list[str]) -> str:
    lines = [f"<b>{_escaped(title)}</b>"]
    lines += [f'<font point-size="8" color="#59626c">{_escaped(c, 60)}</font>' for c in captions]
    lines += [f'<font point-size="9">{_escaped(detail, 60)}</font>' for detail in details]
    # Graphviz sets the lines of plain text so close that they hide each other's underscores.
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    return f'<table border="0" cellpadding="0" cellspacing="1">{rows}</table>'


def _escaped(text: str, longest: int = _LONGEST_LINE) -> str:
    """For a label. Graphviz reads both markup and backslashes there, and refuses an empty tag."""
    return html.escape(shortened(printable(text), longest)).replace("\\", "\\\\") or " "


def _string(text: str) -> str:
    return f'"{_escaped(text, 400)}"'
