import itertools

import pytest

from tests.backends.cpu.kernels.support import run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


@each_target
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_products_of_other_types(target, dtype):
    for depth, columns in itertools.product(SIZES, (*SIZES, 70)):
        a, b = sample((2, 3, depth), dtype), sample((depth, columns), dtype)
        assert_close(run(target, "m = MatMul(a, b) y = Neg(m)", a=a, b=b), -(a @ b), 1e-14)
