import pytest

from tests.differential.onnx_trial import try_graph


@pytest.mark.parametrize("seed", range(100))
def test_a_random_graph_agrees_with_onnxruntime(seed):
    try_graph(seed)
