import numpy as np
import pytest

from tests.passes.rewriting import fused, i64
from tests.support import random_floats


@pytest.mark.parametrize(
    ("window", "operator"),
    [
        ("kernel_shape=[4, 5], strides=[2, 2]", "ReduceMean"),
        ("kernel_shape=[4, 5], pads=[1, 0, 0, 0]", "AveragePool"),
        ("kernel_shape=[4, 5], dilations=[2, 1], strides=[4, 1], ceil_mode=1", "AveragePool"),
        ("kernel_shape=[4, 4]", "AveragePool"),
    ],
)
def test_a_pool_of_the_whole_image_is_a_mean(window, operator):
    assert fused(f"g (float[N, 3, 4, 5] x) => (y) {{ y = AveragePool<{window}>(x) }}") == [operator]


@pytest.mark.parametrize(
    ("resize", "conv", "commutes"),
    [
        ('Resize<mode="linear">(x, "", double)', "Conv(big, w, b)", True),
        ('Resize<axes=[2, 3]>(x, "", "", sizes)', "Conv(big, w, b)", True),
        ('Resize<mode="linear">(x, "", half)', "Conv(big, w, b)", False),
        ('Resize(x, "", double)', "Conv<pads=[1, 0, 0, 0]>(big, w, b)", False),
        ('Resize(x, "", double)', "Conv<strides=[2, 1]>(big, w, b)", False),
    ],
)
def test_a_pointwise_conv_goes_before_an_enlargement(resize, conv, commutes):
    operators = fused(
        f"g (float[N, 3, 4, 6] x) => (y) {{ big = {resize} y = {conv} }}",
        w=random_floats(2, 3, 1, 1),
        b=random_floats(2),
        double=np.float32([1, 1, 2, 2]),
        half=np.float32([1, 1, 0.5, 0.5]),
        sizes=i64(7, 9),
    )
    assert operators == (["Conv", "Resize"] if commutes else ["Resize", "Conv"])
