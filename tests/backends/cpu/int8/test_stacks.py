"""Products of two computed factors are exact, whatever their sizes, layouts and zero points."""

import numpy as np
import pytest

import bevel
from tests.backends.cpu.int8.test_products import I8, U8, VNNI, random_bytes, run, typed
from tests.support import assert_close, onnx_bytes
from tests.support.guarded import each_target, guarded_session


@pytest.mark.parametrize(("target", "is_turned"), [(None, False), (None, True), (VNNI, False)])
def test_one_compiled_product_takes_any_sizes(target, is_turned):
    model = onnx_bytes(
        f"""g (uint8[B, 2, M, K] a, int8[B, 1, {"N, K" if is_turned else "K, N"}] given, uint8 az,
            int8 bz, int32[B, 1, 1, N] mask) => (int32[B, 2, M, N] y)
        {{
            b = {"Transpose<perm = [0, 1, 3, 2]>" if is_turned else "Identity"}(given)
            sums = MatMulInteger(a, b, az, bz)
            y = Add(sums, mask)
        }}"""
    )
    session = guarded_session(model, target, threads=2)
    for batch, rows, depth, columns in [(2, 7, 33, 150), (1, 1, 1, 1), (3, 70, 8, 9), (2, 3, 0, 5)]:
        a = random_bytes((batch, 2, rows, depth), U8)
        b = random_bytes((batch, 1, depth, columns), I8, 1)
        feeds = {
            "a": a,
            "given": b.swapaxes(2, 3) if is_turned else b,
            "az": np.array(255, U8),
            "bz": np.array(-128, I8),
            "mask": random_bytes((batch, 1, 1, columns), np.int32),
        }
        expected = (a.astype(np.int32) - 255) @ (b.astype(np.int32) + 128) + feeds["mask"]
        assert_close(session.run(feeds)["y"], expected)


@each_target
@pytest.mark.parametrize("types", [(U8, I8), (I8, U8)])
def test_centred_bytes_are_exact_however_large(target, types):
    """Small, middling and extreme rows take turns, so words are paired, single and cut."""
    names = [np.dtype(kind).name for kind in types]
    model = onnx_bytes(
        f"""g ({names[0]}[2, M, K] a, {names[1]}[2, K, N] b) => (int32[2, M, N] y)
        {{ y = MatMulInteger(a, b, az, bz) }}""",
        az=types[0](7),
        bz=types[1](128 * (types[1] == U8)),
    )
    session = guarded_session(model, target, threads=2)
    for rows, depth, columns in [(40, 203, 150), (33, 4, 16), (5, 1, 1), (64, 72, 9)]:
        a = random_bytes((2, rows, depth), types[0])
        a[:, ::3] = np.iinfo(types[0]).max
        sizes = np.resize(np.repeat([8, 8, 2, 2, 1, 8, 1, 1], 4), depth)[:, None]
        b = random_bytes((2, depth, columns), I8, 1).astype(np.int32) // sizes.astype(np.int32)
        b[:, 24:28], b[:, 28:32] = -128, 127
        feeds = {"a": a, "b": (b + 128 * (types[1] == U8)).astype(types[1])}
        assert_close(session.run(feeds)["y"], (a.astype(np.int32) - 7) @ b)


@each_target
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_few_rows_read_the_matrix_where_it_lies(target, rows):
    model = onnx_bytes(
        f"""g (int8[3, {rows}, K] a, uint8[3, K, N] b, int8 az, uint8[3, 1, N] bz)
        => (int32[3, {rows}, N] y) {{ y = MatMulInteger(a, b, az, bz) }}"""
    )
    session = guarded_session(model, target, threads=2)
    for depth, columns in [(65, 300), (2, 64), (1, 1), (0, 3)]:
        a, b = random_bytes((3, rows, depth), I8), random_bytes((3, depth, columns), U8, 1)
        feeds = {"a": a, "b": b, "az": np.array(-9, I8), "bz": random_bytes((3, 1, columns), U8, 2)}
        expected = (a.astype(np.int32) + 9) @ (b.astype(np.int32) - feeds["bz"])
        assert_close(session.run(feeds)["y"], expected)


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 5), (5, 5), (5,), (5,)],
        [(2, 3, 9), (2, 9, 40), (2, 3, 1), (2, 1, 40)],
        [(9,), (2, 9, 4), (), ()],
        [(2, 3, 9), (9,), (3,), (1,)],
    ],
)
def test_zero_points_go_by_row_and_by_column(shapes):
    names = "a", "b", "az", "bz"
    feeds = {n: random_bytes(s, U8, i) for i, (n, s) in enumerate(zip(names, shapes, strict=True))}
    a, b, az, bz = (x.astype(np.int32) for x in feeds.values())
    expected = (a - (az[:, None] if az.ndim == 1 else az)) @ (b - bz)
    inputs = ", ".join(f"{typed(x).replace('[]', '')} {name}" for name, x in feeds.items())
    model = onnx_bytes(
        f"g ({inputs}) => ({typed(expected)} y) {{ y = MatMulInteger(a, b, az, bz) }}"
    )
    assert_close(run(model, feeds), expected)
    assert_close(bevel.Session(model, backends=["reference"]).run(feeds)["y"], expected)


@pytest.mark.parametrize(
    ("depth", "body"),
    [
        ("K", "y = QLinearMatMul(a, s, az, b, s, bz, t, az)"),
        (
            20,
            """c = DequantizeLinear(a, s, az) d = DequantizeLinear(b, s, bz)
            e = MatMul(c, d) y = QuantizeLinear(e, t, az)""",
        ),
    ],
    ids=["QLinearMatMul", "QDQ"],
)
def test_a_quantized_product_of_two_feeds_is_an_integer_product(depth, body):
    model = onnx_bytes(
        f"g (uint8[2, 5, {depth}] a, int8[2, {depth}, 37] b) => (uint8[2, 5, 37] y) {{ {body} }}",
        s=np.float32(0.125),
        t=np.float32(8),
        az=U8(120),
        bz=I8(-3),
    )
    feeds = {"a": random_bytes((2, 5, 20), U8), "b": random_bytes((2, 20, 37), I8, 1)}
    sums = (feeds["a"].astype(np.int32) - 120) @ (feeds["b"].astype(np.int32) + 3)
    assert_close(run(model, feeds), (np.rint(sums / 512) + 120).clip(0, 255).astype(U8))
    timings = bevel.Session(model, backends=["cpu"]).profile(feeds, runs=1).timings
    assert "integer_product" in {timing.name for timing in timings}
