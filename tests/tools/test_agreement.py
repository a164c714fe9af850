from math import inf, nan

import numpy as np
import pytest

from bevel.tools.agreement import relative_error


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ((1.5, -10.0), (1.0, -10.0), 0.05),
        ((nan, inf, 3.0), (nan, inf, 2.0), 0.5),
        ((nan, 1.0), (1.0, 1.0), inf),
        ((1.0, 1.0), (nan, 1.0), inf),
        ((-inf,), (inf,), inf),
        ((1.0,), ((1.0,),), inf),
        (np.uint8([0]), np.uint8([200]), 1.0),
        ((0.25,), (0.0,), 0.25),
        ((), (), 0.0),
        (("a",), ("b",), inf),
        ({"a": 1.0, "b": [3.0, 1.0]}, {"b": [2.0, 1.0]}, 0.5),
        ({"a": 1.0}, {"a": 1.0, "b": 1.0}, inf),
    ],
)
def test_error_is_relative_to_the_largest_expected_magnitude(actual, expected, error):
    assert relative_error(actual, expected) == error
