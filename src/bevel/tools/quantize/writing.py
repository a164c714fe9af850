"""Quantized layers in ONNX's own operators."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from bevel.graph import Array, Graph, Model, Node, Value, present, scopes
from bevel.graph.types import named_dtype
from bevel.ops.protos import dtype_to_code
from bevel.ops.quantized import LEAST_ROW_STEP
from bevel.tools.quantize.layers import Layer, Site
from bevel.tools.quantize.recipe import Recipe, Weights
from bevel.tools.quantize.rounding import BLOCK

# A positive factor for each channel passes through these unchanged.
_HOMOGENEOUS = ("Relu", "LeakyRelu", "MaxPool")
_FLOAT = dtype_to_code(np.dtype(np.float32))


@dataclass(frozen=True)
class Shortcut:
    """The Add of a residual connection, whose operand could be the bytes that convolutions read.

    No floats then need to be stored.
    """

    node: Node
    source: str
    result: str
    rank: int

    @property
    def site(self) -> Site:
        return self.source, 1


Choice = Layer | Shortcut


def find_shortcuts(graph: Graph, layers: Collection[Layer]) -> list[Shortcut]:
    convolutions, found = {x.node: x for x in layers if x.kind == "conv"}, []
    for source, rank in {layer.source: layer.rank for layer in convolutions.values()}.items():
        value = graph.values[source]
        others = [reader for reader in value.readers if reader not in convolutions]
        if [reader.op for reader in others] == ["Add"] and value.producer and not value.is_output:
            found.append(Shortcut(others[0], source, others[0].output.name, rank))
    return found


def quantized_model(model: Model, recipe: Recipe, choices: Collection[Choice]) -> Model:
    result = model.copy()
    writer = Writer(result.graph, recipe)
    layers = [choice for choice in choices if isinstance(choice, Layer)]
    # Where a convolution stays float, its floats are stored in any case.
    choices = [*layers, *(x for x in find_shortcuts(model.graph, layers) if x in choices)]
    renamed = writer.fold_spreads(layers)
    made = {choice.result: writer.add(choice) for choice in choices}
    graph = result.graph
    for name, new in made.items():
        old = graph.values[name]
        new.type = old.type
        graph.replace_uses(old, new)
        if not new.is_output:
            graph.rename(old, writer.unused(name))
            graph.rename(new, name)
    # These are no longer what they were in the float model, and `diff` matches values by name.
    for name in renamed:
        graph.rename(graph.values[name], writer.unused(f"{name}_evened"))
    graph.drop_dead()
    return result


class Writer:
    """Adds the quantized form of a layer beside the float one."""

    def __init__(self, graph: Graph, recipe: Recipe) -> None:
        self._graph, self._recipe = graph, recipe
        self._taken = {name for _, body in scopes(graph) for name in body.values}
        self._taken |= {node.name for node in graph}
        self._encoded: dict[Site, tuple[Value, ...]] = {}
        self._folded: set[Site] = set()
        self._factors: dict[str, Array] = {}
        self._stem = ""

    def unused(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._taken:
            name, count = f"{stem}_{count}", count + 1
        self._taken.add(name)
        return name

    def fold_spreads(self, layers: Collection[Layer]) -> list[str]:
        """Lets one convolution even out the channels for the next. Gives the values so changed."""
        values, changed = self._graph.values, []
        convolutions = {values[x.result].producer: x for x in layers if x.kind == "conv"}
        for site in dict.fromkeys(layer.site for layer in convolutions.values()):
            chain = [values[site[0]]]
            while (node := chain[-1].producer) and node.op in _HOMOGENEOUS:
                chain.append(present(node.inputs)[0])
            is_private = all(v.sole_reader for v in chain[1:]) and not chain[0].is_output
            if node in convolutions and is_private and convolutions.keys() >= {*chain[0].readers}:
                self._folded.add(site)
                self._factors[chain[-1].name] = 1 / self._recipe.encodings[site].spread
                changed += [value.name for value in chain]
        return changed

    def add(self, choice: Choice) -> Value:
        """What would take the place of its result."""
        if isinstance(choice, Shortcut):
            return self._shortcut(choice)
        weights, self._stem = self._recipe.weights[choice], choice.result
        if choice.kind == "table":
            return self._table(choice, weights)
        if choice.kind == "conv":
            return self._convolution(choice, weights)
        if weights.zero_points is None:
            return self._integer_product(choice, weights)
        return self._four_bit_product(choice, weights, weights.zero_points)

    def _op(self, op: str, *inputs: Any, like: Node | None = None, **attributes: Any) -> Value:
        """Arrays become constants. A node takes the name of the one that it is `like`."""
        name = self.unused(f"{self._stem}/{op}")
        operands = [
            x
            if isinstance(x, Value)
            else self._graph.add_constant(x, self.unused(f"{name}_{port}"))
            for port, x in enumerate(inputs)
        ]
        label = like.name if like and like.name else name
        return self._graph.add(op, *operands, outputs=[name], name=label, **attributes).output

    def _table(self, layer: Layer, weights: Weights) -> Value:
        indices = self._graph.values[layer.source]
        rows = self._op("Gather", weights.codes, indices, like=layer.node)
        scales = self._op("Gather", weights.scales, indices)
        return self._op("Mul", self._op("Cast", rows, to=_FLOAT), scales)

    def _rounded_image(self, site: Site, rank: int) -> Value:
        if site not in self._encoded:
            _, spread, step, zero_point = self._recipe.encodings[site]
            x, stem, self._stem = self._graph.values[site[0]], self._stem, site[0]
            if site not in self._folded:
                x = self._op("Mul", x, (1 / spread).reshape(-1, *[1] * (rank - 2)))
            codes = self._op("QuantizeLinear", x, np.float32(step), np.uint8(zero_point))
            assert codes.producer is not None
            self._encoded[site] = (self._op("DequantizeLinear", codes, *codes.producer.inputs[1:]),)
            self._stem = stem
        return self._encoded[site][0]

    def _shortcut(self, shortcut: Shortcut) -> Value:
        values, self._stem = self._graph.values, shortcut.result
        spread = self._recipe.encodings[shortcut.site].spread
        x = self._rounded_image(shortcut.site, shortcut.rank)
        x = self._op("Mul", x, spread.reshape(-1, *[1] * (shortcut.rank - 2)))
        names = [value.name for value in present(shortcut.node.inputs)]
        operands = [x if name == shortcut.source else values[name] for name in names]
        return self._op("Add", *operands, like=shortcut.node)

    def _convolution(self, layer: Layer, weights: Weights) -> Value:
        shape = present(layer.node.inputs)[1].shape
        x = self._rounded_image(layer.site, layer.rank)
        factors = self._factors.get(layer.result, np.float32(1))
        codes = np.ascontiguousarray(weights.codes.transpose(2, 0, 1)).reshape(shape)  # type: ignore[arg-type]
        scales = weights.scales * factors
        filters = self._op("DequantizeLinear", codes, scales, np.zeros(len(codes), np.int8), axis=0)
        steps = scales * np.float32(self._recipe.encodings[layer.site].step)
        whole = np.rint(weights.bias.astype(np.float64) * factors / steps).astype(np.int32)
        bias = self._op("DequantizeLinear", whole, steps, axis=0)
        return self._op("Conv", x, filters, bias, like=layer.node, **layer.node.attributes)

    def _rounded_rows(self, site: Site) -> tuple[Value, ...]:
        """Each row is `low + step * codes`. The pattern is that of `passes.quantized.rows`."""
        if site not in self._encoded:
            centre, spread, *_ = self._recipe.encodings[site]
            x, stem, self._stem = self._graph.values[site[0]], self._stem, site[0]
            x = self._op("Add", self._op("Mul", x, 1 / spread), -centre / spread)
            low, high = (
                self._op(op, x, np.array([-1], np.int64))
                if self._graph.opsets[""] >= 18
                else self._op(op, x, axes=[-1])
                for op in ("ReduceMin", "ReduceMax")
            )
            step = self._op("Div", self._op("Sub", high, low), np.float32(255))
            step = self._op("Max", step, np.float32(LEAST_ROW_STEP))
            steps = self._op("Div", self._op("Sub", x, low), step)
            codes = self._op("QuantizeLinear", steps, np.float32(1), np.uint8(0))
            self._encoded[site], self._stem = (codes, low, step), stem
        return self._encoded[site]

    def _integer_product(self, layer: Layer, weights: Weights) -> Value:
        codes, low, step = self._rounded_rows(layer.site)
        matrix = weights.codes[:, 0]
        sums = self._op("MatMulInteger", codes, matrix, like=layer.node)
        y = self._op("Mul", self._op("Cast", sums, to=_FLOAT), step)
        y = self._op("Add", y, self._op("Mul", low, matrix.sum(axis=0).astype(np.float32)))
        return self._op("Add", self._op("Mul", y, weights.scales), weights.bias)

    def _four_bit_product(self, layer: Layer, weights: Weights, zero_points: Array) -> Value:
        codes, zeros = (x.astype(named_dtype("uint4")) for x in (weights.codes, zero_points))
        matrix = self._op(
            "DequantizeLinear", codes, weights.scales, zeros, axis=0, block_size=BLOCK
        )
        y = self._op("MatMul", self._graph.values[layer.source], matrix, like=layer.node)
        return self._op("Add", y, weights.bias)
