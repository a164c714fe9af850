"""Products that read their matrix where it lies, and products in float64."""

import itertools

import numpy as np
import pytest

from tests.backends.cpu.kernels.support import model_of, run, sample
from tests.support import assert_close, onnx_model
from tests.support.guarded import SIZES, each_target, guarded_session

LAYOUTS = {
    "vectors by rows": ("MatMul(a, b)", ["B", 3, "K"], ["B", "K", "N"], np.matmul),
    "vectors by columns": ("Gemm<transB=1>(a, b)", [2, "K"], ["N", "K"], lambda a, b: a @ b.T),
    "rows by a vector": ("MatMul(a, b)", ["B", "N", "K"], ["K"], np.matmul),
    "columns by vectors": ("Gemm<transA=1>(a, b)", ["K", "N"], ["K", 4], lambda a, b: a.T @ b),
}


def check(target, layout, dtype, sizes):
    call, *shapes, meaning = LAYOUTS[layout]
    inputs = [(name, np.dtype(dtype), shape) for name, shape in zip("ab", shapes, strict=True)]
    session = guarded_session(model_of(f"y = {call}", inputs), target, threads=2)
    for depth, columns in sizes:
        known = {"B": 2, "K": depth, "N": columns}
        a, b = (sample([known.get(n, n) for n in shape], dtype) for shape in shapes)
        expected = meaning(a.astype("d"), b.astype("d")).astype(dtype)
        assert_close(session.run({"a": a, "b": b})["y"], expected, 200 * np.finfo(dtype).eps)


@each_target
@pytest.mark.parametrize("layout", list(LAYOUTS)[::2])
def test_a_few_vectors_of_any_length(target, layout):
    check(target, layout, "float32", itertools.product(SIZES, SIZES))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_vectors_and_wide_matrices(layout, dtype):
    check(None, layout, dtype, [(40_001, 5), (9, 9001), (0, 3)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(37, 1, 19), (70, 5, 3), (40, 7, 2), (9, 40, 2)]
)
def test_shallow_and_narrow_stacks(dtype, rows, depth, columns):
    a, b = sample((3, rows, depth), dtype), sample((3, depth, columns), dtype)
    y = run(None, "p = MatMul(a, b) y = Relu(p)", fixed=True, a=a, b=b)
    assert_close(y, np.maximum(a @ b, 0), 200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("rows", [5, 8, 9, 33])
def test_some_rows_by_a_fed_matrix_of_dense_columns(rows):
    a, b = sample((2, rows, 37)), sample((2, 141, 37))
    body = "t = Transpose<perm=[0, 2, 1]>(b) p = MatMul(a, t) y = Relu(p)"
    assert_close(run(None, body, fixed=True, a=a, b=b), np.maximum(a @ b.mT, 0), 1e-5)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32"])
def test_integer_rows_by_a_vector(dtype):
    a, b = sample((2, 11, 301), dtype), sample((301,), dtype)
    np.testing.assert_array_equal(run(None, "y = MatMul(a, b)", a=a, b=b), a @ b)


def test_a_feed_decides_whether_a_matrix_is_packed():
    for rows in (0, 1, 3, 4, 30):
        a, b, c = sample((rows, 33)), sample((33, 17)), sample((rows, 17))
        y = run(None, "p = MatMul(a, b) s = Add(p, c) y = Tanh(s)", a=a, b=b, c=c)
        assert_close(y, np.tanh(a @ b + c), 1e-5)


@pytest.mark.parametrize("attributes", ["transA=1", "transB=1"])
def test_large_and_transposed_products_in_float64(attributes):
    for rows, depth, columns in [(150, 600, 401), (7, 5, 6), (9, 0, 11)]:
        a, b = sample((rows, depth), "float64"), sample((depth, columns), "float64")
        feeds = {"a": a.T.copy(), "b": b} if "A" in attributes else {"a": a, "b": b.T.copy()}
        assert_close(run(None, f"y = Gemm<{attributes}>(a, b)", **feeds), a @ b, 1e-14)


@pytest.mark.parametrize("columns", [3, 12, 24])
def test_a_narrow_product_sums_alike_whether_or_not_its_rows_are_fixed(columns):
    x, w = sample((40, 96)), sample((96, columns))
    models = (
        onnx_model(f"g (float[{n}, 96] x) => (y) {{ y = MatMul(x, w) }}", w=w) for n in (40, "N")
    )
    fixed, free = (guarded_session(model).run({"x": x})["y"] for model in models)
    assert_close(free, x @ w, 1e-5)
    np.testing.assert_array_equal(free, fixed)
