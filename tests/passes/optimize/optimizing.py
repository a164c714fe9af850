"""Optimizing small models, with ONNX Runtime on the original as the judge."""

import numpy as np
import onnx

import bevel
from bevel.formats.onnx import write_model
from tests.support import assert_close, onnx_model, onnxruntime_session, run_onnxruntime


def i64(*numbers):
    return np.array(numbers, np.int64)


def floats(*shape):
    return np.random.default_rng([*shape]).standard_normal(shape).astype(np.float32)


def optimized(text, *feeds, opset=21, shapes=None, tolerance=1e-5, **constants):
    """The result, once it has passed ONNX's checker and agreed with the original on each feed.

    A feed maps names to arrays, or to shapes that are filled with random floats.
    """
    original = onnx_model(text, opset, **constants) if isinstance(text, str) else text
    result = write_model(bevel.optimize(bevel.load(original.SerializeToString()), shapes))
    if all(port.type.tensor_type.HasField("shape") for port in original.graph.output):
        onnx.checker.check_model(result)
    assert result.opset_import == original.opset_import
    if shapes is None:
        assert result.graph.output == original.graph.output
    before, after = onnxruntime_session(original), onnxruntime_session(result)
    assert feeds
    for feed in feeds:
        arrays = {name: floats(*x) if isinstance(x, tuple) else x for name, x in feed.items()}
        assert_close(run_onnxruntime(after, arrays), run_onnxruntime(before, arrays), tolerance)
    return result


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            yield from graphs(attribute.g) if attribute.HasField("g") else ()


def operators(proto):
    """In order, each body's after those of the graph around it."""
    nodes = (node for graph in graphs(proto.graph) for node in graph.node)
    return " ".join(node.op_type for node in nodes if node.op_type != "Constant")


def weights(proto):
    return [onnx.numpy_helper.to_array(t) for g in graphs(proto.graph) for t in g.initializer]
