"""A random TFLite graph in the making. LiteRT runs each operator as it is added."""

import random
from typing import NamedTuple

import numpy as np

from bevel.graph import Graph, TensorType
from tests.support.tflite import Spec, add_operator, one_operator, operand, run_litert, to_bytes


class Unfit(Exception):
    """The step does not suit its operand, or LiteRT does not run it."""


def need(condition):
    if not condition:
        raise Unfit


class Kind(NamedTuple):
    """An element type, with its quantization."""

    dtype: type
    scale: object = None
    zero_point: int = 0
    axis: int | None = None


class Tensor:
    """`is_exact` says that no rounding lies behind it, so every engine must give these bits."""

    def __init__(self, array, kind, step=None):
        self.array, self.kind, self.step = np.asarray(array, kind.dtype), kind, step
        self.shape, self.rank = self.array.shape, self.array.ndim
        self.is_fed = step is not None
        self.is_exact = step is None or (step.is_exact and all(x.is_exact for x in step.tensors))
        self.is_quantized = kind.scale is not None
        self.is_real = self.is_quantized or kind.dtype == np.float32

    def spec(self, shape=None):
        shape = self.shape if shape is None else shape
        return Spec(shape, *self.kind, None if self.is_fed else self.array)

    @property
    def reals(self):
        return (self.array - np.float64(self.kind.zero_point)) * (self.kind.scale or 1)


class Step:
    def __init__(self, op, operands, kinds, is_exact, options):
        self.op, self.operands, self.is_exact, self.options = op, operands, is_exact, options
        self.tensors = [x for x in operands if x]
        inputs = [x and x.spec() for x in operands]
        self.data = to_bytes(one_operator(op, inputs, [Spec((1,), *k) for k in kinds], **options))
        arrays = self.run({x: x.array for x in self.tensors})
        # LiteRT gives a SELECT_V2 of one element the stored shape, whatever it is fed.
        need(op != "SELECT_V2" or arrays[0].size > 1)
        self.results = [Tensor(array, k, self) for array, k in zip(arrays, kinds, strict=True)]

    def run(self, arrays):
        feeds = {f"x{i}": arrays[x] for i, x in enumerate(x for x in self.tensors if x.is_fed)}
        if (
            self.op == "FULLY_CONNECTED"
        ):  # LiteRT drops what does not fill a row, and Bevel refuses.
            x, weights = (arrays[tensor] for tensor in self.tensors[:2])
            need(x.size % weights.shape[1] == 0)
        try:
            results = list(run_litert(self.data, feeds).values())
        except (RuntimeError, ValueError) as error:
            raise Unfit from error
        # Bevel refuses a window that is larger than its image, where LiteRT gives nothing.
        need(self.options.get("padding") != "VALID" or results[0].size)
        return results


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numpy = np.random.default_rng(seed)
        self.fed_share, self.free_share = self.choice([0, 0, 0.3, 1]), self.choice([0, 0.4, 1])

    def chance(self, share=0.5):
        return self.random() < share

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def axis(self, rank):
        need(rank)
        return self.randrange(-rank, rank)

    def kind(self, dtype, reach=3.0):
        """A type that holds reals of about this size."""
        if dtype not in (np.int8, np.uint8, np.int16):
            return Kind(dtype)
        limits = np.iinfo(dtype)
        middle = 0 if dtype == np.int16 else limits.min + 128 + self.randint(-30, 30)
        return Kind(dtype, reach * self.uniform(0.7, 1.5) * 2 / (limits.max - limits.min), middle)

    def elements(self, shape, kind):
        if kind.dtype == np.float32:
            return self.numpy.standard_normal(shape) * 2
        if kind.dtype == np.bool_:
            return self.numpy.random(shape) < 0.5
        limits = np.iinfo(kind.dtype)
        low, high = (-9, 9) if kind.scale is None else (limits.min + 1, limits.max)
        return self.numpy.integers(low, high, shape, endpoint=True)

    def given(self, array, kind, is_fed=None):
        """A constant, or by chance an input."""
        tensor = Tensor(array, kind)
        tensor.is_fed = self.chance(self.fed_share) if is_fed is None else is_fed
        return tensor

    def other(self, shape, kind):
        return self.given(self.elements(shape, kind), kind)

    def numbers(self, integers, dtype=np.int32):
        return self.given(integers, Kind(dtype))

    def add_many(self, op, operands, kinds, *, exact=False, **options):
        return Step(op, operands, kinds, exact, options).results

    def add(self, op, *operands, kind=None, exact=False, **options):
        kinds = [kind or operands[0].kind]
        return self.add_many(op, operands, kinds, exact=exact, **options)[0]

    def compute(self, op, x, *others, reach=4.0, **options):
        """An operator that rounds, and whose result has a scale of its own."""
        kind = self.kind(x.kind.dtype, reach)
        return self.add(op, x, *others, kind=kind, exact=not x.is_real, **options)

    def finish(self, outputs):
        """The file, its steps in order, and the name of each tensor."""
        graph, values, steps = Graph("main", {}), {None: None}, []

        def value_of(x):
            if x not in values and x.step is None:
                dims = tuple(None if self.chance(self.free_share) else n for n in x.shape)
                values[x] = operand(graph, x.spec(dims if x.is_fed else x.shape))
                if x.is_fed and x.kind.axis is not None:
                    values[x].type = x.spec().type("")
                elif x.is_fed and self.chance(self.free_share / 8):
                    values[x].type = unranked(values[x].type)
            elif x not in values:
                step = x.step
                inputs, specs = list(map(value_of, step.operands)), [y.spec() for y in step.results]
                made = add_operator(graph, step.op, inputs, specs, **step.options)
                for value in made if self.free_share and self.chance() else ():
                    value.type = unranked(value.type)
                values.update(zip(step.results, made, strict=True))
                steps.append(step)
            return values[x]

        graph.set_outputs(list(map(value_of, outputs)))
        return to_bytes(graph), steps, {x: value.name for x, value in values.items() if x}


def unranked(type):
    return TensorType(type.dtype, None, type.quantization)
