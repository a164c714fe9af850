"""Rewrites of a step that has been specialized. Each is made only where it is sure to fit."""

from collections.abc import Sequence

from bevel.compiler.decoding.causal import attend_in_place
from bevel.compiler.decoding.last_token import keep_last_token
from bevel.compiler.decoding.one_shape import make_steady
from bevel.compiler.decoding.step import P, S
from bevel.compiler.specialize.carving import needed_nodes, supply_known
from bevel.compiler.specialize.walk import Specialization
from bevel.dims import Evaluator
from bevel.graph import Graph, Node, Value, extract, present
from bevel.passes.fuse.attention import attention
from bevel.passes.fuse.cleanup import CLEANUP
from bevel.passes.fuse.duplicates import merge_duplicates
from bevel.passes.infer import canonicalize
from bevel.passes.rewrite import Patch, apply, source
from bevel.program.decoder import PAST, Steady


def tighten(done: Specialization) -> Steady | None:
    """None if some size still depends on the past, so that each step needs a reshape."""
    placer = done.placer
    if done.blocked or done.hosted or placer.pins or placer.backends[0].name != "cpu":
        return None
    graph = _trimmed(done.graph)
    copying = [output for output in graph.outputs[1:] if not _store_directly(output)]
    graph.set_outputs([graph.outputs[0], *copying])
    for rewrites in (CLEANUP, (*CLEANUP, attention)):
        apply(graph, rewrites)
        merge_duplicates(graph)
    attend_in_place(graph)
    graph = _trimmed(graph)
    keep_last_token(graph)
    done.graph = _trimmed(graph)
    numbers = make_steady(graph := _trimmed(graph))
    if numbers is None:
        return None
    done.graph = graph
    guards = [guard for guard in done.facts.guards if PAST in guard.symbols]
    return Steady(Evaluator(guards), Evaluator(numbers))


def _trimmed(graph: Graph) -> Graph:
    """A copy without dead nodes and shape arithmetic, as the rewrites expect."""
    canonicalize(graph)
    part = extract(graph, needed_nodes(list(graph), graph.outputs), graph.inputs, graph.outputs)
    part.facts = graph.facts
    supply_known(part)
    return part


def _pieces(concat: Node) -> Sequence[Value]:
    return [x for x in present(concat.inputs) if x.constant is None or x.constant.size]


def _unchanged_from(value: Value) -> Value:
    node = value.producer
    if node is not None and node.op in ("Cast", "Concat") and len(_pieces(node)) == 1:
        earlier = _pieces(node)[0]
        return _unchanged_from(earlier) if earlier.type == value.type else value
    return value


def _store_directly(output: Value) -> bool:
    """Has the new rows go straight to the buffer, whose filled part is then the present."""
    store = present(output.producer.inputs)[0].producer if output.producer else None
    if store is None or (whole := source(present(store.inputs)[1], ["Slice"])) is None:
        return False
    buffer, axis, join = store.input(0), store.attributes["axis"], _unchanged_from(whole).producer
    if join is None or join.op not in ("Concat", "bevel.Append"):
        return False
    past, *new = _pieces(join) if join.op == "Concat" else present(join.inputs[:2])
    is_along_axis = join.attributes.get("axis", 2) % past.rank == axis
    if len(new) != 1 or not is_along_axis:
        return False
    if source(_unchanged_from(past), ["bevel.Filled"]) is not buffer:
        return False
    patch = Patch(join)
    written = patch.add("bevel.Store", buffer, *new, patch.dims(P), patch.dims(S), axis=axis)
    patch.replace_outputs(patch.add("bevel.Filled", written, patch.dims(P + S), axis=axis))
    patch.commit()
    return True
