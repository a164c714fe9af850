import numpy as np
import pytest

import bevel
from tests.support import assert_close
from tests.support.tflite import Spec, add_operator, floats, random_array, to_bytes, weights


def run(data, feeds):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=data)
    (port,) = interpreter.get_input_details()
    interpreter.resize_tensor_input(port["index"], feeds.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(port["index"], feeds)
    interpreter.invoke()
    return {d["name"]: interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()}


@pytest.fixture
def wasteful():
    graph, rows = bevel.Graph("main", {}), [floats(None, 4)]
    (x,) = add_operator(graph, "RELU", rows, rows)
    (a,), (b,) = (add_operator(graph, "MUL", [x, weights(4)], rows) for _ in range(2))
    (c,) = add_operator(graph, "MUL", [x, weights(4)], rows, fused_activation_function="RELU")
    add_operator(graph, "ADD", [x, weights(4, seed=2)], rows)
    (y,) = add_operator(graph, "ADD", [a, b], rows)
    graph.set_outputs(add_operator(graph, "SUB", [y, c], rows))
    return graph


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_dead_and_duplicate_operators_and_weights_go(wasteful, format):
    result = bevel.optimize(bevel.load(to_bytes(wasteful, format)))
    assert result.format == format
    assert [node.op_type for node in result.graph] == ["RELU", "MUL", "MUL", "ADD", "SUB"]
    assert len(result.graph.constants) == 1
    x = random_array((3, 4), np.float32)
    assert_close(run(to_bytes(result), x), run(to_bytes(wasteful), x))


def test_operators_whose_results_are_quantized_differently_stay_apart():
    graph = bevel.Graph("main", {})
    (x,) = add_operator(graph, "RELU", [floats(4)], [floats(4)])
    for scale in (0.5, 0.25):
        (q,) = add_operator(graph, "QUANTIZE", [x], [Spec((4,), np.int8, scale)])
        graph.add_output(*add_operator(graph, "DEQUANTIZE", [q], [floats(4)]))
    assert len(bevel.optimize(bevel.load(to_bytes(graph))).graph) == 5


def test_freezing_fixes_the_shape_of_every_tensor(wasteful):
    result = bevel.load(to_bytes(bevel.optimize(bevel.load(to_bytes(wasteful)), {"x0": (3, 4)})))
    assert {node.output.shape for node in result.graph} == {(3, 4)}
