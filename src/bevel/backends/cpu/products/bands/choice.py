"""Which convolutions form a chain.

A chain has at most one depthwise layer. Any dense layer may lead. The others are pointwise.
"""

from collections.abc import Sequence
from functools import partial

from bevel.backends.cpu.products import depthwise
from bevel.backends.cpu.products.bands.kernel import convolve_in_bands
from bevel.backends.cpu.products.precision import in_bfloat16
from bevel.backends.cpu.products.winograd.choice import method_for
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.cpu.steps import Step
from bevel.backends.tensor import typical
from bevel.dims import product
from bevel.graph import Node, present
from bevel.jit.values import F32
from bevel.ops.window import window

# Each new kind of chain is one more kernel to compile.
_MOST_LAYERS = 4
_TALLEST_WINDOW = 8


def join_chains(s: Schedule, steps: Sequence[Step]) -> list[Step]:
    """The largest results are kept in cache first. A chain takes the place of its last layer."""
    places = {node: place for place, step in enumerate(steps) for node in step.nodes}
    chains = {place: [place] for place, step in enumerate(steps) if _is_layer(s, step)}
    readers = {
        place: sorted({places[node] for node in steps[place].result.readers if node in places})
        for place in chains
    }
    sizes = {place: _typical_bytes(steps[place]) for place in chains}
    # An exported model does not know its threads.
    cache = s.target.l2 * (s.threads if isinstance(s.threads, int) else 1)
    for place in sorted(chains, key=sizes.__getitem__, reverse=True):
        follower = next(iter(readers[place]), None)
        if follower not in chains or sizes[place] <= cache:
            continue
        both = chains[place] + chains[follower]
        is_in_time = all(r in both or r > both[-1] for member in both for r in readers[member])
        if (
            is_in_time
            and chains[follower][0] == follower
            and _is_chain(s, [steps[p] for p in both])
        ):
            chains.update(dict.fromkeys(both, both))
    result = []
    for place, step in enumerate(steps):
        layers = [steps[member] for member in chains.get(place, ())]
        if len(layers) < 2:
            result.append(step)
        elif step is layers[-1]:
            nodes = [node for layer in layers for node in layer.nodes]
            result.append(Step(nodes, partial(convolve_in_bands, layers=layers)))
    return result


def _is_layer(s: Schedule, step: Step) -> bool:
    node = step.nodes[0]
    if node.op != "Conv" or node.output.rank != 4 or {n.output.dtype for n in step.nodes} != {F32}:
        return False
    if any(value.constant is None or value.size == 0 for value in present(node.inputs[1:])):
        return False
    if _is_grouped(node):
        return depthwise.suits(s, node) and typical(node.output.shape[1]) >= s.target.lanes
    return not in_bfloat16(s)


def _typical_bytes(step: Step) -> int:
    batch, *image = step.result.shape
    return 4 * typical(batch, 1) * typical(product(image))


def _is_chain(s: Schedule, layers: Sequence[Step]) -> bool:
    head, *rest = nodes = [layer.nodes[0] for layer in layers]
    if any(node.input(0) is not layer.result for layer, node in zip(layers, rest, strict=False)):
        return False
    if _is_grouped(rest[0]) and not _is_grouped(head):
        # Neighbouring items both compute the rows that their windows share, so no one else may
        # look at those.
        node, rest = rest[0], rest[1:]
        if layers[0].result.sole_reader is not node or window(node).extents[0] > _TALLEST_WINDOW:
            return False
    weights = sum(4 * typical(present(node.inputs)[1].size) for node in nodes)
    fits = len(layers) <= _MOST_LAYERS and weights <= s.target.l2 // 2
    return fits and all(map(_is_pointwise, rest)) and not method_for(s, head)


def _is_grouped(node: Node) -> bool:
    return bool(node.attributes.get("group", 1) > 1)


def _is_pointwise(node: Node) -> bool:
    frame = window(node)
    is_padded = any(n != 0 for n in (*frame.pads_before, *frame.pads_after))
    return {*frame.kernel, *frame.strides} == {1} and not is_padded and not _is_grouped(node)
