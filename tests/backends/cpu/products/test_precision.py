from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from bevel.jit.halves import multiplies_pairs, pair_fma
from bevel.jit.kernel import PointerTo, compile_routine
from bevel.jit.target import TARGETS as ALL_TARGETS
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime
from tests.support.guarded import TARGETS, guarded_session

ABLE = {name: target for name, target in TARGETS.items() if multiplies_pairs(target)}


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype("f")


@pytest.mark.parametrize("target", ABLE.values(), ids=ABLE)
@pytest.mark.parametrize(
    "node, shape, weights",
    [
        ("MatMul", (3, 17, 40), (40, 33)),
        ("MatMul", (1, 34), (34, 5)),
        ("Conv<strides=[2, 2], pads=[1, 1, 1, 1]>", (2, 32, 7, 9), (17, 32, 3, 3)),
        ("Conv<group=2>", (1, 68, 9), (34, 34, 1)),
    ],
)
def test_bfloat16_rounds_the_factors_and_sums_in_float32(target, node, shape, weights):
    text = f"g (float{list(shape)} x) => (y) {{ y = {node}(x, w) }}"
    x, w = random_floats(*shape), random_floats(*weights)
    session = guarded_session(onnx_model(text, w=w), target, precision="bfloat16")
    expected = run_onnxruntime(onnx_model(text, w=rounded(w)), {"x": rounded(x)})
    assert_close(session.run({"x": x}), expected, 1e-5)


def test_a_processor_without_the_instructions_says_that_it_keeps_float32(caplog):
    target = next(target for name, target in TARGETS.items() if name not in ABLE)
    x, w = random_floats(2, 64), random_floats(64, 8)
    model = onnx_model("g (float[2, 64] x) => (y) { y = MatMul(x, w) }", w=w)
    session = guarded_session(model, target, precision="bfloat16")
    assert_close(session.run({"x": x})["y"], x @ w, 1e-5)
    assert "no bfloat16 instructions" in caplog.text


def test_the_real_instruction_is_generated():
    def product(k, place):
        vector = place.load(k.lanes)
        place.store(pair_fma(vector, vector, vector))

    plain = ALL_TARGETS["avx512"]
    target = replace(plain, features=plain.features | {"avx512bf16"})
    image = compile_routine(product, (PointerTo(np.dtype("f")),), (), target).image
    assert bytes.fromhex("62f27e4852c0") in image, "vdpbf16ps zmm0, zmm0, zmm0"
