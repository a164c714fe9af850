"""Random expressions, worked out side by side as dims and as Python's own integers."""

import operator
import pickle
import random

import numpy as np
import pytest

from bevel import BevelError, dims
from bevel.dims import Evaluator, Facts, Undecided, real, substitute, symbol

A, B, C = symbol("a"), symbol("b"), symbol("c", -(1 << 63))


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATIONS = [
    *[(op, op) for op in (operator.add, operator.sub, operator.mul) * 2],
    *[(op, op) for op in (operator.floordiv, operator.floordiv, operator.mod)],
    (dims.trunc_div, truncated),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.less, operator.lt),
    (dims.less_equal, operator.le),
    (dims.equal, operator.eq),
    (lambda a, b: dims.where(dims.less(a, b), a + 1, b), lambda a, b: a + 1 if a < b else b),
]


def random_points(rng):
    sizes = [*range(9), 31, 32, 1000, (1 << 53) + 1]
    return [
        {"a": rng.choice(sizes), "b": rng.choice(sizes), "c": rng.randint(-9, 9)} for _ in range(12)
    ]


def random_expressions(rng, points, count=10):
    """Pairs of a dim and its true value at each point, or None where it divides by zero."""
    made = [(x, [point[x.args[0]] for point in points]) for x in (A, B, C)]
    while len(made) < count:
        number = rng.choice([-4, -2, -1, 0, 1, 1, 2, 2, 3, 4, 8])
        operands = [rng.choice(made), rng.choice([*made, *[(number, [number] * 12)] * len(made)])]
        (x, xs), (y, ys) = operands if rng.random() < 0.8 else operands[::-1]
        symbolic, plain = rng.choice(OPERATIONS)
        truths = [attempt(plain, *pair) for pair in zip(xs, ys, strict=True)]
        if any(truth is not None for truth in truths):
            made.append((symbolic(x, y), truths))
    return made


def attempt(operation, a, b):
    try:
        return None if a is None or b is None else int(operation(a, b))
    except ZeroDivisionError:
        return None


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_never_changes_a_value_and_bounds_hold(seed):
    rng = random.Random(seed)
    for _ in range(60):
        points = random_points(rng)
        made = random_expressions(rng, points)
        evaluate = Evaluator(x for x, _ in made)
        for index, point in enumerate(points):
            for (x, truths), found in zip(made, evaluate(point), strict=True):
                if (truth := truths[index]) is not None:
                    assert found == truth, (x, point)
                    assert dims.bounds(x)[0] <= truth <= dims.bounds(x)[1], (x, point)
                    if index < 2:
                        half = substitute(x, {"a": point["a"]})
                        assert substitute(half, point) == truth, (x, point)


@pytest.mark.parametrize("seed", range(4))
def test_what_facts_conclude_holds_wherever_their_guards_do(seed):
    rng = random.Random(seed)
    for _ in range(40):
        points = random_points(rng)
        made = [pair for pair in random_expressions(rng, points) if None not in pair[1]]
        facts = Facts(points[0])
        for _ in range(3):
            (x, xs), (y, ys) = rng.choice(made), rng.choice([*made, (2, [2])])
            if xs[0] == ys[0]:
                facts.same(x, y)
            else:
                assert facts.decide(dims.less(x, y), usually=False) == (xs[0] < ys[0])
        guards = Evaluator(facts.guards)
        assert all(guards(points[0]))
        for index, point in enumerate(points):
            for x, truths in made if all(guards(point)) else ():
                assert substitute(facts.resolve(x), point) == truths[index], (x, point)
                assert substitute(facts.settle(dims.less(0, x)), point) == (truths[index] > 0)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((A + 1) * (2 * A - 1), 2 * A * A + A - 1),
        (A * B * 6 // (A * 2), 3 * B),
        ((((A - 1) // 2 + 1) - 1) // 2 + 1, dims.ceil_div(A, 4)),
        ((4 * A + 2) // 2, 2 * A + 1),
        ((6 * A + 1) % 3, 1),
        (dims.minimum(A, A + B), A),
        (dims.maximum(dims.minimum(A, B), B), B),
    ],
)
def test_equal_sizes_are_spelled_alike(one, other):
    assert one == other


def test_division_neither_cancels_nor_distributes():
    assert A // 2 * 2 != A
    assert (A + B) // 2 != A // 2 + B // 2


def test_a_lower_bound_proves_a_polynomial_positive():
    facts = Facts(exact=True)
    with pytest.raises(Undecided):
        facts.decide(dims.less(0, 2 * A * A - A), usually=True)
    facts.require(dims.less(0, A), "")
    assert facts.proves(dims.less(0, 2 * A * A - A))


def test_the_levels_of_an_image_pyramid_become_multiples_of_the_coarsest():
    facts = Facts({"a": 64})
    fine, middle, coarse = (dims.ceil_div(A, n) for n in (4, 8, 16))
    facts.same(2 * coarse, middle)
    facts.same(2 * middle, fine)
    assert facts.resolve(fine) == 4 * coarse


def test_a_broken_requirement_is_reported_in_the_feeds_own_numbers():
    with pytest.raises(BevelError, match="sizes 3 and 8 must be equal"):
        Facts({"a": 3, "b": 4}).same(A, 2 * B)


def test_float_steps_round_as_float32_does():
    scale = float(np.float32(0.7))
    scaled = real("trunc", real("float32", real("mul", real("float32", A), scale)))
    for n in (10, 30, 90, (1 << 24) + 1, (1 << 53) + 1):
        assert Evaluator([scaled])({"a": n}) == [int(np.float32(n) * np.float32(0.7))]


def test_repeated_squaring_stays_small():
    x = A + B + 1
    for _ in range(100):
        x = x * x + 1
    assert len(str(x)) <= 200


def test_a_symbols_name_is_never_source_code():
    name = "x'] + 1 / 0 + sizes['\n"
    evaluate = pickle.loads(pickle.dumps(Evaluator([symbol(name) + 1])))
    assert evaluate({name: 2}) == [3]


def test_a_symbols_name_cannot_drive_a_terminal():
    assert str(symbol("n\x1b[2J") + 1) == r"n\x1b[2J+1"


def test_an_expression_survives_pickling():
    x = dims.maximum(A * B // 3, C)
    twin = pickle.loads(pickle.dumps(x))
    assert (twin, twin.symbols, dims.bounds(twin)) == (x, x.symbols, dims.bounds(x))
