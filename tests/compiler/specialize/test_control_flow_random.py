"""Random nests of If, Loop and Scan, each written twice: as ONNX, and as plain Python.

Values are vectors of small integers, so the two must agree exactly. Vectors of one `family` have
one length. Sibling bodies use the same names for different values.
"""

import itertools
import random

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import bevel
from tests.support import assert_close

MODULUS = 97


class Scope:
    """One graph. `steps` do in NumPy what `nodes` say, to a dict of the values in sight."""

    def __init__(self, rng, families, outer=None):
        self.rng, self.families = rng, families
        self.depth = outer.depth + 1 if outer else 0
        self.vectors = dict(outer.vectors) if outer else {}
        self.scalars = list(outer.scalars) if outer else []
        self.names = (f"d{self.depth}_{number}" for number in itertools.count())
        self.nodes, self.steps, self.weights = [], [], []

    def inner(self):
        return Scope(self.rng, self.families, self)

    def add_many(self, op, inputs, count, meaning, **attributes):
        outputs = [next(self.names) for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        self.steps.append(lambda env: env.update(zip(outputs, meaning(env), strict=True)))
        return outputs

    def add(self, op, inputs, function, **attributes):
        def meaning(env):
            return [np.asarray(function(*(env[name] for name in inputs)))]

        return self.add_many(op, inputs, 1, meaning, **attributes)[0]

    def constant(self, value):
        name, array = next(self.names), np.array(value)
        self.weights.append(numpy_helper.from_array(array, name))
        self.steps.append(lambda env: env.update({name: array}))
        return name

    def graph(self, inputs, outputs):
        outputs = list(map(helper.make_empty_tensor_value_info, outputs))
        return helper.make_graph(self.nodes, "g", inputs, outputs, self.weights)

    def evaluate(self, env, outputs):
        env = dict(env)
        for step in self.steps:
            step(env)
        return [env[name] for name in outputs]

    def declare(self, name, family=None):
        self.vectors[name] = next(self.families) if family is None else family
        return name

    def vector(self, family=None):
        names = [name for name, own in self.vectors.items() if family in (None, own)]
        return self.rng.choice(names[-3:] if self.rng.random() < 0.7 else names)

    def modulo(self, x, divisor):
        return self.add("Mod", [x, self.constant(divisor)], np.mod)

    def total(self):
        return self.add("ReduceSum", [self.vector()], np.sum, keepdims=0)

    def count(self):
        """A scalar below 4, from a constant, an input or counter, a shape, or data."""
        sources = [
            lambda: self.constant(self.rng.randrange(4)),
            lambda: self.rng.choice(self.scalars),
            lambda: self.add("Size", [self.vector()], np.size),
            self.total,
        ]
        return self.modulo(self.rng.choice(sources)(), 4)

    def condition(self):
        return self.add("Less", [self.count(), self.constant(self.rng.choice([2, 3]))], np.less)

    def result(self, family=None):
        name = self.vector(family)
        return self.add("Identity", [name], np.copy) if self.rng.random() < 0.7 else name

    def fill(self, count):
        plain = [self.mix, self.mix, self.shift, self.reverse, self.join, self.cut]
        nested = [self.branch, self.branch, self.loop, self.loop, self.scan]
        for _ in range(count):
            nests = self.rng.random() < (0.7, 0.4, 0.25, 0)[self.depth]
            self.rng.choice(nested if nests else plain)()
        return self

    def mix(self):
        family = self.vectors[x := self.vector()]
        total = self.add("Add", [x, self.vector(family)], np.add)
        self.declare(self.modulo(total, MODULUS), family)

    def shift(self):
        x, amount = self.vector(), self.rng.choice([self.total, self.count])()
        self.declare(self.modulo(self.add("Add", [x, amount], np.add), MODULUS), self.vectors[x])

    def reverse(self):
        x, bounds = self.vector(), [self.constant([n]) for n in (-1, -(1 << 63), 0, -1)]
        self.declare(self.add("Slice", [x, *bounds], lambda x, *_: x[::-1]), self.vectors[x])

    def join(self):
        whole = self.add("Concat", [self.vector(), self.vector()], np.append, axis=0)
        bounds = [self.constant([-9]), self.constant([1 << 40])]
        self.declare(self.add("Slice", [whole, *bounds], lambda x, *_: x[-9:]))

    def cut(self):
        end = self.add("Unsqueeze", [self.count(), self.constant([0])], lambda n, _: [n])
        inputs = [self.vector(), self.constant([0]), end]
        self.declare(self.add("Slice", inputs, lambda x, _, end: x[: end[0]]))

    def families_for(self, count):
        """Most results keep a length; None lets one have any."""
        return [self.vectors[self.vector()] if self.rng.random() < 0.8 else None for _ in count]

    def branch(self):
        condition, families = self.condition(), self.families_for(range(self.rng.randint(1, 2)))
        bodies = [self.inner().fill(self.rng.randint(0, 2)) for _ in range(2)]
        ends = [[body.result(family) for family in families] for body in bodies]

        def meaning(env):
            way = 0 if env[condition] else 1
            return bodies[way].evaluate(env, ends[way])

        then, otherwise = (body.graph([], end) for body, end in zip(bodies, ends, strict=True))
        outputs = self.add_many(
            "If", [condition], len(families), meaning, then_branch=then, else_branch=otherwise
        )
        for name, family in zip(outputs, families, strict=True):
            self.declare(name, family)

    def loop(self):
        limit, going = self.count(), self.rng.choice([self.condition, lambda: ""])()
        families = self.families_for(range(self.rng.randint(1, 3)))
        initial, body = [self.vector(family) for family in families], self.inner()
        trip, flag = next(body.names), next(body.names)
        states = [body.declare(next(body.names), family) for family in families]
        body.scalars.append(trip)
        body.fill(self.rng.randint(1, 2))
        stop = body.condition() if going and self.rng.random() < 0.6 else flag
        ends = [stop, *map(body.result, families), *[body.total()][: self.rng.randint(0, 1)]]

        def meaning(env):
            again, carried, rows = env.get(going, True), [env[name] for name in initial], []
            for number in range(env[limit]):
                if not again:
                    break
                given = zip([trip, flag, *states], [np.array(number), True, *carried], strict=True)
                again, *results = body.evaluate(env | dict(given), ends)
                carried, rows = results[: len(states)], rows + results[len(states) :]
            return [*carried, np.array(rows, np.int64)][: len(ends) - 1]

        inputs = [typed(trip, []), typed(flag, [], TensorProto.BOOL), *map(typed, states)]
        graph = body.graph(inputs, ends)
        if len(ends) > 1 + len(states):
            graph.output[-1].CopyFrom(typed(ends[-1], []))
        outputs = self.add_many(
            "Loop", [limit, going, *initial], len(ends) - 1, meaning, body=graph
        )
        for name, family in itertools.zip_longest(outputs, families):
            self.declare(name, family)

    def scan(self):
        first, scanned, body = self.vector(), self.vector(), self.inner()
        state, element = body.declare(next(body.names), self.vectors[first]), next(body.names)
        body.scalars += [element] * 3
        ends = [body.fill(1).result(self.vectors[first]), body.total()]
        read, write = self.rng.choice([1, -1]), self.rng.choice([1, -1])

        def meaning(env):
            carried, rows = env[first], []
            for item in env[scanned][::read]:
                carried, row = body.evaluate(env | {state: carried, element: item}, ends)
                rows.append(row)
            return carried, np.array(rows[::write], np.int64)

        graph = body.graph([typed(state), typed(element, [])], ends)
        graph.output[-1].CopyFrom(typed(ends[-1], []))
        attributes = {
            "body": graph,
            "num_scan_inputs": 1,
            "scan_input_directions": [int(read < 0)],
            "scan_output_directions": [int(write < 0)],
        }
        last, stack = self.add_many("Scan", [first, scanned], 2, meaning, **attributes)
        self.declare(last, self.vectors[first])
        self.declare(stack, self.vectors[scanned])


def typed(name, shape=(None,), element=TensorProto.INT64):
    return helper.make_tensor_value_info(name, element, shape)


@pytest.mark.parametrize("seed", range(24))
def test_nested_control_flow_does_what_python_does(seed):
    rng = random.Random(seed)
    top = Scope(rng, itertools.count(2))
    top.vectors, top.scalars = {"a": 0, "b": 0, "c": 1}, ["k"]
    outputs = list(top.fill(3).vectors)[3:]
    inputs = [typed("a", ["N"]), typed("b", ["N"]), typed("c", ["M"]), typed("k", [])]
    opsets = [helper.make_opsetid("", 18)]
    model = helper.make_model(top.graph(inputs, outputs), opset_imports=opsets, ir_version=9)
    session = bevel.Session(model.SerializeToString(), backends=["cpu"])
    numbers = np.random.default_rng(seed)
    for n, m in [(3, 2), (3, 2), (3, 2), (1, 4), (0, 1), (5, 5)]:
        sizes = {"a": n, "b": n, "c": m, "k": ()}
        feeds = {name: numbers.integers(0, MODULUS, size) for name, size in sizes.items()}
        expected = dict(zip(outputs, top.evaluate(feeds, outputs), strict=True))
        assert_close(session.run(feeds), expected)
