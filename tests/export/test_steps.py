"""The interpreter of steps against Python's exact integers and NumPy's floats."""

import ctypes
import itertools
import math

import numpy as np
import pytest

from bevel import dims
from bevel.dims import INT64_MAX, INT64_MIN, Evaluator, real, real_symbol, symbol
from bevel.dims.integer import broadcast
from bevel.dims.real import STEPS
from bevel.export.data import Data
from bevel.export.interpreter import run_phase
from bevel.export.steps import Phase, Steps
from bevel.jit.kernel import PointerTo, compile_routine
from bevel.jit.linking import lasting_address
from bevel.jit.target import host_target
from bevel.jit.values import F64, I64, U8
from bevel.system.memory import aligned_bytes

TOO_LARGE = 77
A, B = (symbol(name, INT64_MIN, INT64_MAX) for name in "ab")
X, Y = map(real_symbol, "xy")


def interpreted(expressions, names, given, wanted):
    """A function from the symbols' values to those of the expressions, or None on an overflow."""
    operations, data = {}, Data()
    steps = Steps(operations)
    for index, name in enumerate(names):
        steps.symbols[name] = steps.load(steps.handle, 8 * index, Phase.CREATE, given)
    for index, expression in enumerate(expressions, len(names)):
        steps.store(steps.handle, 8 * index, expression, wanted)
    encoded, _ = steps.encoded()[Phase.CREATE]
    phase = np.array([data.array(encoded), len(encoded), 0])
    signature = (PointerTo(I64), PointerTo(U8), *[PointerTo(I64)] * 3)
    static = (("operations", tuple(operations)), ("too_large", TOO_LARGE))
    code = compile_routine(run_phase, signature, static, host_target())
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(lasting_address(code))
    constants, registers = np.frombuffer(b"".join(data.pieces), U8), aligned_bytes(1 << 16)

    def evaluate(values):
        handle, fault = np.zeros(len(names) + len(expressions), given), np.zeros(1, np.int64)
        handle[: len(names)] = values
        call(*(array.ctypes.data for array in (handle, constants, phase, registers, fault)))
        return None if fault[0] == TOO_LARGE else handle[len(names) :].view(wanted)

    return evaluate


def test_integer_steps_are_exact_beyond_64_bits():
    expressions = [A // B, A % B, dims.trunc_div(A, B), A * 3 - B + 7, (A + B) // 2]
    expressions += [dims.minimum(A + INT64_MAX, B), dims.maximum(A - B, 5), broadcast(A, B)]
    expressions += [dims.where(dims.less(A, B), A, -B), dims.equal(A, B)]
    expressions += [real("trunc", real(step, A)) for step in ("float16", "float32", "float64")]
    evaluate, exact = interpreted(expressions, "ab", I64, I64), Evaluator(expressions)
    numbers = [0, 1, -1, 7, -7, 2051, (1 << 60) + (1 << 36) + 1, INT64_MAX, -INT64_MAX]
    for a, b in itertools.product(numbers, repeat=2):
        wrapped = [(n - INT64_MIN) % (1 << 64) + INT64_MIN for n in exact({"a": a, "b": b})]
        if 1 not in (a, b) and a != b:  # Such sizes do not broadcast.
            wrapped[7] = evaluate([a, b])[7]
        assert evaluate([a, b]).tolist() == wrapped, (a, b)


@pytest.mark.parametrize("expression", [A * A * B, (A * A) // B])
def test_an_overflow_is_a_fault(expression):
    evaluate = interpreted([expression], "ab", I64, I64)
    assert evaluate([-6, 4]) == Evaluator([expression])({"a": -6, "b": 4})
    assert evaluate([1 << 62, -3]) is None


def test_real_steps_round_as_numpy_does():
    pairs = ("add", "sub", "mul", "div", "pow", "min", "max", "less", "equal", "same")
    names = [name.removeprefix("real.") for name in STEPS]
    expressions = [real(name, *[X, Y][: 1 + (name in pairs)]) for name in names]
    evaluate, exact = interpreted(expressions, "xy", F64, F64), Evaluator(expressions)
    numbers = [0.0, 0.1, -2.5, 3.5, 2049.0, 65519.0, 65520.0, 3e-8, 1e300, math.inf, math.nan]
    for x, y in itertools.product(numbers, repeat=2):
        expected = np.array(exact({"x": x, "y": y}), np.float64)
        np.testing.assert_allclose(evaluate([x, y]), expected, rtol=3e-16, err_msg=f"{x}, {y}")
