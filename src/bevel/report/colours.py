"""A colour for each backend, the same in drawings and on the page."""

from collections.abc import Iterable
from itertools import cycle

from bevel.graph import Graph, Node, Origin
from bevel.graph.dot import to_dot
from bevel.report.plan import Plan, numbered

PALETTE = (
    "#8fbcea", "#f2b872", "#96d19a", "#c9a7e6", "#ee9c9c", "#7fd0cf", "#e0d575", "#e6a5cd",
)  # fmt: skip
NEUTRAL = "#c9ced4"

_BUILT_IN = ("cpu", "opencl", "onnxruntime", "host", "reference")
_SHAPES = "shape arithmetic, on the host"
_NOWHERE = "folded or not run"


def backend_colours(names: Iterable[str]) -> dict[str, str]:
    names = dict.fromkeys(names)
    usual = {name: c for name, c in zip(_BUILT_IN, PALETTE, strict=False) if name in names}
    spare = cycle([colour for colour in PALETTE if colour not in usual.values()])
    return {name: usual.get(name) or next(spare) for name in names}


def coloured_dot(graph: Graph, plan: Plan, *, fold: bool = False) -> str:
    """A drawing of the file's graph. A node that was lowered to several has its first's colour."""
    places: dict[tuple[str, int], str] = {}

    def place(origins: Iterable[Origin], label: str) -> None:
        for origin in origins:
            places.setdefault((origin.scope, origin.id), label)

    for partition in plan.partitions:
        place(partition.origins, partition.backend)
    legend = backend_colours(places.values()) | {_SHAPES: NEUTRAL, _NOWHERE: "#ffffff"}
    for _, segment in numbered(plan.segments):
        place(segment.shape_nodes, _SHAPES)

    def colour(node: Node) -> str:
        labels = (places.get((origin.scope, origin.id)) for origin in node.origins)
        return legend[next(filter(None, labels), _NOWHERE)]

    return to_dot(graph, colour, legend, fold=fold)
