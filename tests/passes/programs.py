"""Seeded random models: shape arithmetic with NumPy as its judge, and dynamic tensor programs."""

import itertools
import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def info(name, dtype=None, shape=None):
    if dtype is None:
        return helper.make_empty_tensor_value_info(name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


class Builder:
    def __init__(self, seed, opset):
        self.rng, self.opset = random.Random(seed), opset
        self.nodes, self.names = [], (f"v{i}" for i in itertools.count())

    def node(self, op, *inputs, **attributes):
        """An input that is not a name becomes a Constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [next(self.names)], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, numbers):
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(numbers)))

    def with_axes(self, op, x, axes):
        return self.node(op, x, axes) if self.opset >= 13 else self.node(op, x, axes=axes)

    def model(self, inputs, outputs):
        graph = helper.make_graph(self.nodes, "g", inputs, outputs)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


class Tracked(NamedTuple):
    """A value's name, and what it holds for each feed."""

    name: str
    arrays: list

    @property
    def shape(self):
        return self.arrays[0].shape


def truncated(a, b):
    return np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


class ShapeProgram(Builder):
    """`expected[i]` holds the outputs for `feeds[i]`. Empty inputs let the sizes be huge."""

    def __init__(self, seed, steps=12):
        super().__init__(seed, opset=(12, 15, 19)[seed % 3])
        sizes = [0, 1, 2, 3, 5, 7, 10, 16, 33, (1 << 24) + 1]
        self.feeds = [
            {
                "x": np.zeros((*self.rng.choices(sizes, k=2), 0), np.float32),
                "y": np.zeros((0, 6, self.rng.choice(sizes)), np.float32),
                "zero": np.array(0),
            }
            for _ in range(5)
        ]
        self.values = [self.shape_of("x"), self.shape_of("y")]
        kinds = [self.picked, self.picked, self.joined, self.arithmetic, self.arithmetic]
        kinds += [self.arithmetic, self.divided, self.chosen, self.through_floats, self.narrowed]
        while len(self.values) < steps:
            value = self.rng.choice(kinds)()
            if np.abs(value.arrays).max() < 1 << 60 and np.size(value.arrays[0]) <= 12:
                self.values.append(value)
        # Half are outputs as they are, and half are read by a node that also reads data.
        wanted = self.values[-5:]
        names = [
            v.name if i % 2 else self.node("Add", v.name, "zero") for i, v in enumerate(wanted)
        ]
        self.expected = [
            {name: v.arrays[i] for name, v in zip(names, wanted, strict=True)} for i in range(5)
        ]
        f32, i64 = np.dtype(np.float32), np.dtype(np.int64)
        inputs = [info("x", f32, ["a", "b", 0]), info("y", f32, [0, 6, "c"]), info("zero", i64, [])]
        outputs = [info(name, i64, v.shape) for name, v in zip(names, wanted, strict=True)]
        self.proto = self.model(inputs, outputs)

    def apply(self, op, function, *operands, **attributes):
        name = self.node(
            op, *(x.name if isinstance(x, Tracked) else x for x in operands), **attributes
        )
        columns = [x.arrays if isinstance(x, Tracked) else [np.asarray(x)] * 5 for x in operands]
        with np.errstate(all="ignore"):
            return Tracked(name, [np.asarray(function(*row)) for row in zip(*columns, strict=True)])

    def any(self, like=None):
        fitting = [v for v in self.values if like is None or v.shape in (like.shape, (), (1,))]
        return self.rng.choice(fitting)

    def shape_of(self, name, start=0, end=3):
        cut = {"start": start, "end": end} if (start, end) != (0, 3) else {}
        arrays = [np.array(feed[name].shape[start:end]) for feed in self.feeds]
        return Tracked(self.node("Shape", name, **cut), arrays)

    def vector(self):
        x = self.any()
        if x.shape:
            return x
        if self.rng.random() < 0.5:
            return self.apply("Reshape", np.reshape, x, [-1])
        return Tracked(self.with_axes("Unsqueeze", x.name, [0]), [a[None] for a in x.arrays])

    def picked(self):
        x, rng = self.vector(), self.rng
        count, kind = x.shape[0], rng.randrange(5)
        if kind == 0 and self.opset >= 15:
            return self.shape_of(rng.choice("xy"), rng.choice([-3, 0, 1]), rng.choice([-1, 2, 9]))
        if kind == 1:
            first = rng.randrange(count)
            end, step = rng.choice([(99, 1), (first + 1, 1), (99, 2), (-99, -1)])
            return self.apply(
                "Slice", lambda a, *_: a[first:end:step], x, [first], [end], [0], [step]
            )
        if kind == 2 and count == 1:
            return Tracked(self.with_axes("Squeeze", x.name, [0]), [a[0, ...] for a in x.arrays])
        indices = [rng.randrange(-count, count) for _ in range(rng.randint(1, 3))]
        return self.apply("Gather", np.take, x, indices if kind == 3 else indices[0])

    def joined(self):
        pieces = [self.vector(), self.rng.choice([self.vector(), [4], [0, -1]])]
        return self.apply("Concat", lambda *xs: np.concatenate(xs), *pieces, axis=0)

    def operands(self):
        x = self.any()
        y = self.any(x) if self.rng.random() < 0.6 else self.rng.choice([-7, -1, 1, 2, 3, [5]])
        return (x, y) if self.rng.random() < 0.8 else (y, x)

    def arithmetic(self):
        functions = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative}
        op, function = self.rng.choice(
            [*functions.items(), ("Min", np.minimum), ("Max", np.maximum)]
        )
        operands = [self.any()] if op == "Neg" else self.operands()
        return self.apply(op, function, *operands)

    def divided(self):
        x, y = self.operands()
        if not np.all(y.arrays if isinstance(y, Tracked) else y):
            y = self.apply("Max", np.maximum, y, 1)
        op, function = self.rng.choice([("Div", truncated), ("Div", truncated), ("Mod", np.mod)])
        return self.apply(op, function, x, y)

    def chosen(self):
        x, y = self.operands()
        tests = {"Less": np.less, "Equal": np.equal, "GreaterOrEqual": np.greater_equal}
        condition = self.apply(*self.rng.choice(list(tests.items())), x, y)
        return self.apply("Where", np.where, condition, self.apply("Add", np.add, x, 1), y)

    def cast(self, x, dtype):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.apply("Cast", lambda a: a.astype(dtype), x, to=code)

    def through_floats(self):
        op, function = self.rng.choice([("Mul", np.multiply), ("Div", np.divide)])
        factor = np.float32(self.rng.choice([0.7, 0.5, 3, -1.1]))
        scaled = self.apply(op, function, self.cast(self.any(), np.float32), factor)
        rounding = self.rng.choice([("Floor", np.floor), ("Ceil", np.ceil), ("Identity", np.copy)])
        return self.cast(self.apply(*rounding, scaled), np.int64)

    def narrowed(self):
        x = self.apply("Mul", np.multiply, self.cast(self.any(), np.int32), np.int32(300))
        return self.cast(x, np.int64)


class TensorProgram(Builder):
    """Tensors moved about by computed shapes, also in nested bodies. Some feeds are not valid."""

    def __init__(self, seed, steps=7):
        super().__init__(seed, opset=(11, 13, 18)[seed % 3])
        tensors = self.grow([("x", 3), ("y", 2)], steps, depth=2)
        f32 = np.dtype(np.float32)
        inputs = [info("x", f32, ["n", "m", 4]), info("y", f32, ["k", "l"])]
        outputs = [info(name, f32, [None] * rank) for name, rank in dict(tensors[-3:]).items()]
        self.proto = self.model(inputs, outputs)
        numbers = np.random.default_rng(seed)
        self.feeds = []
        for _ in range(8):
            n, m, k = self.rng.choices([0, 1, 1, 2, 2, 3, 3, 4, 5, 6], k=3)
            shapes = {"x": (n, m, 4), "y": (self.rng.choice([m, k, 1]), self.rng.choice([4, 1]))}
            self.feeds.append({k: numbers.random(s, np.float32) for k, s in shapes.items()})

    def grow(self, tensors, steps, depth):
        tensors = list(tensors)
        for _ in range(steps):
            kinds = [self.reshaped, self.reshaped, self.sliced, self.sliced, self.padded]
            kinds += [self.transposed, self.expanded, self.added, self.doubled, self.unsqueezed]
            kinds += [self.branched, self.looped] * bool(depth)
            x, rank = self.rng.choice(tensors[-3:])
            tensors.append(self.rng.choice(kinds)(x, rank, tensors, depth))
        return tensors

    def dim(self, x, axis):
        return self.with_axes("Unsqueeze", self.node("Gather", self.node("Shape", x), axis), [0])

    def size(self, tensors):
        x, rank = self.rng.choice(tensors)
        dim = self.dim(x, self.rng.randrange(-rank, rank))
        op = self.rng.choice([None, None, "Add", "Sub", "Div", "Mul"])
        return self.node(op, dim, [self.rng.choice([1, 2, -1])]) if op else dim

    def reshaped(self, x, rank, tensors, _):
        sizes, rng = [self.dim(x, axis) for axis in range(rank)], self.rng
        if rank > 1 and rng.random() < 0.6:
            at = rng.randrange(rank - 1)
            sizes[at : at + 2] = [self.node("Mul", *sizes[at : at + 2])]
        if rng.random() < 0.3:
            rng.shuffle(sizes)
        if rng.random() < 0.4:
            sizes[rng.randrange(len(sizes))] = [-1]
        if rng.random() < 0.3 and len(sizes) < 4:
            sizes.insert(rng.randint(0, len(sizes)), [1])
        keep_zero = self.opset >= 14 and [-1] not in sizes and rng.random() < 0.3
        target = self.node("Concat", *sizes, axis=0)
        return self.node("Reshape", x, target, **{"allowzero": 1} if keep_zero else {}), len(sizes)

    def sliced(self, x, rank, tensors, _):
        step = self.rng.choice([1, 1, 1, 2, -1, -2])
        start = self.rng.choice([[0], [0], [1], [-1], [-2], self.size(tensors)])
        end = self.rng.choice([[-1], [2], [(1 << 62) * np.sign(step)], self.size(tensors)])
        return self.node("Slice", x, start, end, [self.rng.randrange(-rank, rank)], [step]), rank

    def padded(self, x, rank, tensors, _):
        amounts = [[self.rng.choice([0, 0, 1])] for _ in range(2 * rank)]
        amounts[self.rng.randrange(2 * rank)] = self.node("Abs", self.size(tensors))
        return self.node("Pad", x, self.node("Concat", *amounts, axis=0)), rank

    def transposed(self, x, rank, *_):
        return self.node("Transpose", x, perm=self.rng.sample(range(rank), rank)), rank

    def unsqueezed(self, x, rank, *_):
        axis = self.rng.randint(0, rank)
        wider = self.with_axes("Unsqueeze", x, [axis])
        return (wider, rank + 1) if rank < 4 else (self.with_axes("Squeeze", wider, [axis]), rank)

    def expanded(self, x, rank, tensors, _):
        other, other_rank = self.rng.choice(tensors)
        return self.node("Expand", x, self.node("Shape", other)), max(rank, other_rank)

    def added(self, x, rank, tensors, _):
        other, other_rank = self.rng.choice(tensors)
        if self.rng.random() < 0.3:
            other = self.node("ConstantOfShape", self.node("Shape", other))
        return self.node("Sub", x, other), max(rank, other_rank)

    def doubled(self, x, rank, *_):
        return self.node("Concat", x, self.node("Neg", x), axis=self.rng.randrange(rank)), rank

    def body(self, tensors, rank, depth, inputs=(), before=()):
        outer, self.nodes = self.nodes, []
        results = [self.node("Identity", name) for name in before]
        inner = self.grow(tensors, 2, depth - 1)
        last = [name for name, own in inner if own == rank][-1]
        outputs = [info(name, np.dtype(bool)) for name in results]
        outputs.append(
            helper.make_tensor_value_info(self.node("Identity", last), TensorProto.FLOAT, None)
        )
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, "body", list(inputs), outputs)

    def branched(self, x, rank, tensors, depth):
        condition = self.node("Less", self.size(tensors), [3])
        bodies = {f"{side}_branch": self.body(tensors, rank, depth) for side in ("then", "else")}
        return self.node("If", condition, **bodies), rank

    def looped(self, x, rank, tensors, depth):
        trip, going, state = (next(self.names) for _ in range(3))
        inputs = [info(trip, np.dtype(np.int64), []), info(going, np.dtype(bool), [])]
        inputs.append(info(state, np.dtype(np.float32)))
        body = self.body([*tensors[:2], (state, rank)], rank, depth, inputs, [going])
        trips = self.node("Mod", self.node("Size", x), 3)
        return self.node("Loop", trips, True, x, body=body), rank
