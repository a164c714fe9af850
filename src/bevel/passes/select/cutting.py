"""Making a graph of its own from some of a graph's nodes."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from bevel.graph import Graph, Node, TensorType, Value, copy_nodes, copy_value, present, walk
from bevel.graph.copying import empty_like
from bevel.ops.traits import is_random


def cut(
    graph: Graph,
    nodes: Iterable[Node],
    *,
    inputs: Sequence[Value] = (),
    outputs: Sequence[Value] | None = None,
    types: Mapping[Value, TensorType] | None = None,
    root: Graph | None = None,
) -> Graph:
    """A copy of `nodes`, with the constants that they read and the nodes that compute those.

    Each edge into them is an input, after any that `inputs` names. Unless `outputs` is given, each
    edge out of them is an output. Both take their types from `types`. If `graph` is a body, give
    the model's graph as `root`, so that the constants which it captures come along too.
    """
    root, chosen = root or graph, set(nodes)
    own = [node for node in graph if node in chosen]
    outputs = _leaving(graph, own) if outputs is None else outputs
    needs = _Needs(root, chosen, inputs)
    needs.follow([*(value for node in own for value in present(node.inputs)), *outputs])
    declared = [value for value in (*root.inputs, *graph.inputs) if value in needs.entering]
    boundary = list(dict.fromkeys([*inputs, *declared, *needs.entering]))

    part = empty_like(graph)
    # These are named first, so that a constant from an outer scope cannot take one of their names.
    made = (value for node in own for value in present(node.outputs))
    mapping = {value: copy_value(value, part) for value in dict.fromkeys([*boundary, *made])}
    for value, source in needs.constants.items():
        if source not in mapping:
            mapping[source] = copy_value(source, part)
        mapping[value] = mapping[source]
    copy_nodes((node for node in walk(root) if node in needs.nodes), part, mapping)
    part.inputs, part.input_ids = [mapping[v] for v in boundary], list(range(len(boundary)))
    part.set_outputs(mapping[value] for value in outputs)
    for value in boundary:
        _make_input(mapping[value], keeps_default=value in declared)
    for value in (*boundary, *outputs):
        mapping[value].type = (types or {}).get(value, value.type)
    return part


def constant_values(graph: Graph, captured: Iterable[Value] = ()) -> set[Value]:
    """Weights, inputs that have defaults, and what is computed from these alone, in bodies too."""
    fixed = {*captured, *(value for value in graph.values.values() if value.data is not None)}
    for node in graph:
        bodies = node.subgraphs if node.attributes else []
        for body in bodies:
            pairs = zip(node.captures, body.captures, strict=True)
            fixed |= constant_values(body, [inner for outer, inner in pairs if outer in fixed])
        if all(value is None or value in fixed for value in node.inputs) and not is_random(node):
            fixed.update(present(node.outputs))
    return fixed


class _Needs:
    """Follows what the chosen nodes read, through constants, to where it enters or is stored."""

    def __init__(self, root: Graph, chosen: set[Node], inputs: Collection[Value]) -> None:
        self.nodes = set(chosen)
        self.entering: dict[Value, None] = {}
        self.constants: dict[Value, Value] = {}
        """For each constant that is read, the value itself, or the outer one that it captures."""
        self._fixed = constant_values(root)
        self._inputs, self._defaults = set(inputs), set(root.inputs)
        self._outer = {
            inner: outer
            for node in walk(root)
            if node.capture_count
            for body in node.subgraphs
            for outer, inner in zip(node.captures, body.captures, strict=True)
        }

    def follow(self, values: Sequence[Value]) -> None:
        pending = list(reversed(values))
        while pending:
            value = source = pending.pop()
            if value in self._inputs or value in self.constants:
                continue
            if value not in self._fixed:
                if value.producer not in self.nodes:
                    self.entering[value] = None
                continue
            while source in self._outer:
                source = self._outer[source]
            self.constants[value] = source
            if source in self._defaults:
                self.entering[source] = None
            elif source.producer is not None and source.producer not in self.nodes:
                self.nodes.add(source.producer)
                pending += present(source.producer.inputs)


def _leaving(graph: Graph, nodes: list[Node]) -> list[Value]:
    """The graph's outputs among those of `nodes`, then the others that are read outside them.

    A node that nothing reads at all gives its outputs too, or choosing it would show nothing.
    """
    chosen = set(nodes)
    leaving = [value for value in graph.outputs if value.producer in chosen]
    for node in nodes:
        made = present(node.outputs)
        is_read = any(value.uses or value.is_output for value in made)
        leaving += [v for v in made if not is_read or any(n not in chosen for n, _ in v.uses)]
    return list(dict.fromkeys(leaving))


def _make_input(value: Value, *, keeps_default: bool) -> None:
    value.known = None
    if not keeps_default:
        value.data = None
    # A node may be needed for one output though another is fed from outside.
    if (node := value.producer) is not None:
        spare = value.graph.new_value(None, value.type)
        spare.meta, value.producer = dict(value.meta), None
        node.outputs = tuple(spare if output is value else output for output in node.outputs)
        value.graph.attach(node)
