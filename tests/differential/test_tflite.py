"""A quick share of the random graphs that `tflite_trial` makes."""

import pytest

from tests.differential.tflite_trial import try_graph


@pytest.mark.parametrize("seed", range(110))
def test_a_random_graph_agrees_with_litert(seed):
    try_graph(seed)
