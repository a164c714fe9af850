"""An item is a slab of rows, and each band of it goes through all the layers before the next.

A result that only the chain reads lies in the thread's scratch. That of a layer before a depthwise
one is a ring of rows, so that each band computes only the rows that the last did not need.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.products import depthwise
from bevel.backends.cpu.products.bands.dense import Dense, Form, position_strides
from bevel.backends.cpu.products.convolution import per_channel
from bevel.backends.cpu.products.depthwise_tile import BLOCK_HEIGHT, Line
from bevel.backends.cpu.products.epilogue import Epilogue, Outputs
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.cpu.steps import Step
from bevel.backends.tensor import Tensor, channels_last
from bevel.dims import Dim, ceil_div, equal, less, less_equal, maximum, minimum, product, where
from bevel.graph import Value, present
from bevel.jit.commands import Command
from bevel.jit.values import Vec, at_least, at_most, select
from bevel.ops.fused import Formula
from bevel.ops.window import Window, window

_ORDER = channels_last(4)
# An item cannot be interrupted.
_TALLEST_SLAB = 64
_ITEMS_PER_THREAD = 4


class Stage(NamedTuple):
    """A layer as a kernel's argument. If it `is_flat`, the pixels of all rows are evenly spaced."""

    layer: Any
    outputs: Outputs
    width: Any
    channels: Any
    is_flat: Any


class Kind(NamedTuple):
    """A stage's static part."""

    form: Form | Line
    formula: Formula | None


def convolve_in_bands(s: Schedule, *, layers: Sequence[Step]) -> list[Tensor]:
    batch, _, height, width = layers[-1].result.shape
    row_bytes = 4 * sum(layer.result.shape[1] * layer.result.shape[3] for layer in layers)
    band = minimum(maximum(s.target.l2 // 2 // maximum(row_bytes, 1), 1), BLOCK_HEIGHT)
    has_ring = _is_depthwise(layers[1])
    ring: Dim = 0
    if has_ring:
        band, ring = _ring(band, window(layers[1].nodes[0]))
    inside = {node for layer in layers for node in layer.nodes}
    stages, kinds = [], []
    cycles: Dim = 0
    for layer in layers:
        is_private = not layer.result.is_output and inside.issuperset(layer.result.readers)
        held = ring if has_ring and layer is layers[0] else band
        room = _room(s, layer.result, held) if is_private and layer is not layers[-1] else None
        stage, kind, each = _stage(s, layer, room, ring - 1)
        stages.append(stage)
        kinds.append(kind)
        cycles += each
    # Slabs of a chain with a ring repeat some work, so there are fewer.
    wanted = ceil_div(s.items_wanted(_ITEMS_PER_THREAD // (1 + has_ring)), maximum(batch, 1))
    slabs = ceil_div(ceil_div(height, _TALLEST_SLAB), wanted) * wanted
    slabs = minimum(slabs, height)
    s.launch(
        _bands,
        stages,
        (height, slabs, band),
        items=batch * slabs * less(0, width),
        cost=cycles // maximum(slabs, 1),
        complaint=COMPLAINT,
        kinds=tuple(kinds),
    )
    return [s.tensor(layers[-1].result)]


def _is_depthwise(layer: Step) -> bool:
    return bool(layer.nodes[0].attributes.get("group", 1) > 1)


def _ring(band: Dim, frame: Window) -> tuple[Dim, Dim]:
    """The rows of a band, and a power of two of rows that holds all their windows."""
    extent, stride = frame.extents[0], frame.strides[0]
    small = 4 if extent <= 4 else 8
    in_small, in_large = ((rows - extent) // stride + 1 for rows in (small, 2 * small))
    return minimum(band, in_large), where(less_equal(band, in_small), small, 2 * small)


def _room(s: Schedule, value: Value, rows: Dim) -> Tensor:
    _, channels, _, width = value.shape
    scratch = s.scratch(rows * width * channels)
    return scratch.view(value.shape, (0, 1, width * channels, channels))


def _stage(s: Schedule, step: Step, room: Tensor | None, ring: Dim) -> tuple[Stage, Kind, Dim]:
    """Also gives the cycles of one image."""
    node, chain = step.nodes[0], step.epilogue
    x, w, *bias = map(s.tensor, present(node.inputs))
    after = Epilogue.of(
        s, node, chain, _ORDER, per_channel(bias[0], 4) if bias else None, gaps=True
    )
    after = after if room is None else replace(after, sums=room, result=room)
    s.bind(step.result, after.result)
    image = after.viewed(lambda tensor: tensor.permute(_ORDER))
    _, height, width, channels = image.sums.shape
    layer: depthwise.Layer | Dense
    form: Line | Form
    if _is_depthwise(step):
        x, frame = with_unit_axis(s, x, 1), window(node)
        layer = depthwise.Layer.of(s, x, w, frame, image.sums, ring if x.storage.per_thread else -1)
        form = depthwise.line_of(s, w, frame, width)
    else:
        layer, form = Dense.of(s, x, w, node)
    is_flat = product(equal(t.strides[1], width * t.strides[2]) for t in image.tensors)
    outputs, formula = image.viewed(_by_position).argument()
    steps = product(w.shape[1:]) // (1 if _is_depthwise(step) else 2) + after.cycles
    cycles = height * width * ceil_div(channels, s.target.lanes) * steps
    return Stage(layer, outputs, width, channels, is_flat), Kind(form, formula), cycles


def _by_position(x: Tensor) -> Tensor:
    return x.view((*x.shape[:2], *x.shape[1:]), (*position_strides(x), *x.strides[2:]))


def _bands(
    k: Command, stages: Sequence[Stage], sizes: Sequence[Vec], *, kinds: Sequence[Kind]
) -> None:
    height, slabs, most = sizes
    has_ring = isinstance(kinds[1].form, Line)
    k.flush_subnormals()
    for item in k.items():
        batch, slab = k.unravel(item, [0, slabs])
        (first, count), done = k.share(height, slabs, slab), k.variable(0)
        for y in k.range(first, first + count, most):
            rows = at_most(first + count - y, most)
            if has_ring:
                layer = stages[1].layer
                down, ring = layer.window, layer.image.ring
                top = y * down.stride - layer.pads[0]
                bottom = top + (rows - 1) * down.stride + (down.kernel - 1) * down.dilation
                end, done.value = at_most(bottom + 1, layer.image.height), at_least(done.value, top)
                with k.repeat_while(lambda: done.value < end):  # noqa: B023
                    place = done.value & ring
                    fresh = at_most(end - done.value, ring + 1 - place)
                    _run(k, stages[0], kinds[0], batch, done.value - place, place, fresh)
                    done.value = done.value + fresh
            for stage, kind in list(zip(stages, kinds, strict=True))[has_ring:]:
                _run(k, stage, kind, batch, y, k.constant(0), rows)


def _run(k: Command, stage: Stage, kind: Kind, batch: Vec, y: Vec, first: Vec, rows: Vec) -> None:
    together = select(stage.is_flat != 0, rows, 1)
    if isinstance(kind.form, Line):
        everything = (0, stage.width), (0, stage.channels)
        stage.layer.run(k, stage.outputs, [batch, y, first], rows, *everything, kind.form)
    for row in k.range(first, first + rows, together):
        position = [batch, y, row]
        if isinstance(kind.form, Form):
            stage.layer.run(k, stage.outputs, position, together, stage.width, kind.form)
        pixels = together * stage.width
        stage.outputs.complete(k, kind.formula, pixels, stage.channels, position, 0, 0)
