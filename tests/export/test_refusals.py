"""What cannot run without Python is refused at export, and nothing is written."""

import re

import numpy as np
import pytest

import bevel
from tests.support import onnx_bytes

OPSETS = '<ir_version: 10, opset_import: ["": 21, "acme": 1]>\n'


def refusal(text, tmp_path, **initializers):
    with pytest.raises(bevel.BevelError) as error:
        bevel.export(onnx_bytes(text, **initializers), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    return str(error.value)


def listed(message):
    return re.findall(r"^  node (\d+ \([\w.]+\))", message, re.MULTILINE)


def test_every_node_is_listed_and_none_that_only_follows_one(tmp_path):
    message = refusal(
        OPSETS
        + """g (float[N, 3, 3] x) => (y, z, w) {
            first = Det(x)
            fine = Neg(first)
            found = Unique(fine)
            follows = Abs(found)
            square = Reshape(follows, shape)
            y = Det(square)
            strange = acme.Strange(x)
            between = Relu(strange)
            z = acme.Stranger(between)
            w = Det(x)
        }""",
        tmp_path,
        shape=np.array([-1, 2, 2]),
    )
    assert listed(message) == [
        "0 (Det)",
        "2 (Unique)",
        "5 (Det)",
        "6 (acme.Strange)",
        "8 (acme.Stranger)",
        "9 (Det)",
    ]


def test_a_size_that_data_decides_is_refused(tmp_path):
    message = refusal(
        """g (float[N] x, int64[1] k) => (y, z, indices) {
            top = ReduceMax<keepdims = 0>(x)
            y = Range(zero, top, one)
            z, indices = TopK(x, k)
        }""",
        tmp_path,
        zero=np.float32(0),
        one=np.float32(1),
    )
    assert listed(message) == ["1 (Range)", "2 (TopK)"]
    assert "the elements of input 'k'" in message


def test_a_branch_that_a_feed_may_take_counts(tmp_path):
    message = refusal(
        """g (float[2, 2] x, bool flag) => (float y) {
            y = If(flag) <then_branch = t () => (float a) { a = ReduceSum<keepdims = 0>(x) },
                          else_branch = e () => (float b) { b = Det(x) }>
        }""",
        tmp_path,
    )
    assert listed(message) == ["0 (Det)"]


def test_a_loop_that_python_would_drive_is_refused(tmp_path):
    message = refusal(
        """g (float[1] x, int64 trips) => (float[N] y) {
            y = Loop(trips, , x) <body = body (int64 i, bool going, float[M] s)
                    => (bool more, float[K] next) {
                more = Identity(going)
                next = Concat<axis = 0>(s, x)
            }>
        }""",
        tmp_path,
    )
    assert listed(message) == ["0 (Loop)"]


@pytest.mark.parametrize(
    "port, cause",
    [
        ("string[2]", "only tensors of numbers"),
        ("seq(float[2])", "only tensors"),
        ("float[]", "rank"),
    ],
)
def test_an_input_that_c_cannot_pass_is_refused(port, cause, tmp_path):
    assert cause in refusal(f"g ({port} x) => (y) {{ y = Identity(x) }}", tmp_path)
