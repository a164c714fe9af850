import itertools
import random

import numpy as np
import pytest

import bevel
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime
from tests.support.devices import Device, SealedMemory

FUNCTIONS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Max": np.maximum,
    "MatMul": np.matmul,
    "Tanh": np.tanh,
    "Neg": np.negative,
    "Transpose": np.transpose,
}
W = random_floats(64, 64) / 8


def random_graph(chance):
    """Nodes as (op, inputs, output), all of them needed, and the outputs' names."""
    names, nodes = ["x", "z"], []
    for index in range(chance.randint(2, 14)):
        op = chance.choice(list(FUNCTIONS))
        count = 1 if op in ("Tanh", "Neg", "Transpose") else 2
        nodes.append((op, chance.choices(names[-6:], k=count), f"v{index}"))
        names.append(f"v{index}")
    read = {name for _, inputs, _ in nodes for name in inputs}
    return nodes, [name for name in names[2:] if name not in read or chance.random() < 0.2]


def some_backends():
    first, second = SealedMemory("first"), SealedMemory("second")
    return [Device("a", first), Device("b", first), Device("c", second), Device("d"), "cpu"]


@pytest.mark.parametrize("seed", range(60))
def test_random_pins_change_no_output_and_copy_only_what_they_must(seed):
    chance = random.Random(seed)
    nodes, outputs = random_graph(chance)
    # Few graphs go to the cpu backend, which has to compile their kernels.
    backends = some_backends()[: 5 if seed % 6 == 0 else 4]
    memories = {"a": "first", "b": "first", "c": "second", "d": "host", "cpu": "host"}
    pins = {i: chance.choice(list(memories)[: len(backends)]) for i in range(len(nodes))}
    body = " ".join(f"{made} = {op}({', '.join(inputs)})" for op, inputs, made in nodes)
    model = onnx_bytes(f"g (float[N,N] x, float[N,N] z) => ({', '.join(outputs)}) {{ {body} }}")
    session = bevel.Session(model, backends=backends, pins=pins, threads=1)

    for size in (3, 9, 2):
        given = {"x": random_floats(size, size), "z": random_floats(size, size, seed=1)}
        arrays = dict(given)
        for op, inputs, made in nodes:
            arrays[made] = FUNCTIONS[op](*(arrays[name] for name in inputs))
        assert_close(session.run(given), {name: arrays[name] for name in outputs})

    plan = session.plan(given)
    placed = {origin.id: p.backend for p in plan.partitions for origin in p.origins}
    assert placed == pins
    homes = {"x": "host", "z": "host"} | {n[2]: memories[pins[i]] for i, n in enumerate(nodes)}
    wanted = {(name, "host") for name in outputs}
    wanted |= {(name, homes[made]) for _, inputs, made in nodes for name in inputs}
    crossing = {(name, memory) for name, memory in wanted if memory != homes[name]}
    by_way_of_host = {(name, "host") for name, _ in crossing if homes[name] != "host"}
    assert sorted((c.value, c.target) for c in plan.copies) == sorted(crossing | by_way_of_host)
    assert backends[0].memory.copies + backends[2].memory.copies == 3 * len(plan.copies)
    assert_none_could_merge(plan.partitions, nodes)


def assert_none_could_merge(partitions, nodes):
    """Between any two of one backend, some path leads through a third."""
    home = {nodes[o.id][2]: i for i, p in enumerate(partitions) for o in p.origins}
    edges = {(home[x], home[made]) for _, inputs, made in nodes for x in inputs if x in home}
    assert all(start <= end for start, end in edges)
    for first, last in itertools.combinations(range(len(partitions)), 2):
        if partitions[first].backend == partitions[last].backend:
            between = set()
            for start, end in sorted(edges):
                if start in {first, *between} and first < end < last:
                    between.add(end)
            assert any((middle, last) in edges for middle in between)


def steps(session, shapes=None):
    plan = session.plan(shapes)
    return [(p.backend, [origin.op for origin in p.origins]) for p in plan.partitions]


CHAIN = onnx_bytes(
    """g (float[64,64] x) => (y) {
        ["head/product"] a = MatMul(x, w) ["head/soft"] b = Softmax(a) c = Neg(b)
        d = Softmax(c) e = MatMul(d, w) y = Tanh(e) }""",
    w=W,
)


def test_an_island_too_small_for_its_copies_stays_on_the_host_unless_pinned():
    backends = [Device("gpu", SealedMemory("gpu"), lacking={"Softmax"}), "reference"]
    session = bevel.Session(CHAIN, backends=backends)
    assert steps(session) == [
        ("gpu", ["MatMul"]),
        ("reference", ["Softmax", "Neg", "Softmax"]),
        ("gpu", ["MatMul", "Tanh"]),
    ]
    assert {f.op: dict(f.reasons)["gpu"] for f in session.plan().fallbacks} == {
        "Softmax": "it lacks Softmax",
        "Neg": "its island is too small to pay for its copies",
    }
    assert ("gpu", ["Neg"]) in steps(bevel.Session(CHAIN, backends=backends, pins={"Neg": "gpu"}))


@pytest.mark.parametrize(
    ("key", "ids"),
    [(2, [2]), ("1-2,5", [1, 2, 5]), ("head/soft", [1]), ("head/*", [0, 1]), ("MatMul", [0, 4])],
)
def test_a_pin_is_an_id_a_name_or_an_operator_type(key, ids):
    plan = bevel.Session(CHAIN, backends=[Device("a")], pins={key: "reference"}).plan()
    assert [o.id for p in plan.partitions if p.backend == "reference" for o in p.origins] == ids


@pytest.mark.parametrize(
    ("pins", "complaint"),
    [
        ({"Sofmax": "a"}, "'Sofmax' is no node's.*did you mean 'Softmax'"),
        ({"9": "a"}, "9"),
        ({"Neg": "abacus"}, "no backend 'abacus'"),
        ({"Neg": "a"}, r"node 2.*a \(pinned\): it lacks Neg"),
    ],
)
def test_a_pin_that_cannot_hold_is_an_error(pins, complaint):
    with pytest.raises(bevel.BevelError, match=complaint):
        bevel.Session(CHAIN, backends=[Device("a", lacking={"Neg"}), "reference"], pins=pins)


def test_shape_values_stay_on_the_host():
    model = onnx_bytes(
        """g (float[N,64] x) => (y, s) {
            a = MatMul(x, w) s = Shape(a) f = Flatten<axis=0>(a) y = Reshape(f, s) }""",
        w=W,
    )
    plan = bevel.Session(model, backends=[Device("gpu", SealedMemory("gpu"))]).plan({"x": (3, 64)})
    assert [(c.value, c.target, c.bytes) for c in plan.copies] == [
        ("x", "gpu", 768),
        ("y", "host", 768),
    ]


CONTROL = onnx_bytes(
    """g (float[64,64] x, int64 n) => (float[64,64] y) {
        [repeat] y = Loop(n, , x) <body = trip (int64 i, bool go, float[64,64] s) => (on, t) {
            on = Identity(go) p = MatMul(s, w)
            top = ReduceSum<keepdims=0>(p) high = Greater(top, zero)
            t = If(high) <
                then_branch = a () => (float[64,64] u) { q = MatMul(p, w) u = Softmax(q) },
                else_branch = b () => (float[64,64] v) { v = Neg(p) }>
        }> }""",
    w=W,
    zero=np.float32(0),
)


def test_bodies_are_partitioned_too():
    backends = [Device("gpu", SealedMemory("gpu"), lacking={"Softmax"}), "reference"]
    session = bevel.Session(CONTROL, backends=backends)
    for sign in (1, -1):
        given = {"x": sign * random_floats(64, 64), "n": np.array(3)}
        assert_close(session.run(given), run_onnxruntime(CONTROL, given))
    assert {("gpu", "MatMul"), ("reference", "Softmax")} <= {
        (backend, op) for backend, ops in steps(session) for op in ops
    }


def test_a_pin_on_a_loop_covers_its_bodies():
    session = bevel.Session(CONTROL, backends=["cpu", Device("a")], pins={"repeat": "a"})
    assert {backend for backend, _ in steps(session)} == {"host", "a"}


def test_each_memory_has_an_arena_of_the_planned_size():
    memory = SealedMemory("gpu")
    session = bevel.Session(CHAIN, backends=[Device("gpu", memory, {"Softmax"}), "reference"])
    plan, runner = session.plan(), session.runner()
    runner.reshape({"x": (64, 64)})
    planned = {arena.memory: arena.bytes for arena in plan.segments[0].arenas}
    assert memory.allocated == planned["gpu"] > 0
    assert runner.arena_bytes == planned["gpu"] + planned["host"] == plan.arena_bytes
