"""The tokenizer of scikit-learn's converted text pipelines, against ONNX Runtime."""

import numpy as np
import pytest

from bevel import BevelError, Session
from tests.support import assert_close, onnx_bytes, run_onnxruntime

FEEDS = {"x": np.array(["The cat, a dog; été", "", "x-ray  of it"], object)}


def tokenizer(attributes):
    call = f'com.microsoft.Tokenizer<pad_value="#", {attributes}>(x)'
    head = '<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>'
    return onnx_bytes(f"{head} g (string[N] x) => (y) {{ y = {call} }}")


@pytest.mark.parametrize(
    "attributes",
    [
        'mark=0, mincharnum=1, tokenexp="[a-zA-Z0-9_]+"',
        r'mark=1, mincharnum=2, tokenexp="\\w+"',
        'mark=0, mincharnum=1, tokenexp="."',
        'mark=1, mincharnum=2, separators=[" ", "[,;(]"]',
    ],
)
def test_text_is_cut_into_the_same_tokens(attributes):
    model = tokenizer(attributes)
    assert_close(Session(model).run(FEEDS), run_onnxruntime(model, FEEDS))


def test_a_pattern_that_python_would_read_otherwise_is_refused():
    with pytest.raises(BevelError, match="groups or named classes"):
        Session(tokenizer('mark=0, mincharnum=1, tokenexp="a|ab"')).run(FEEDS)
