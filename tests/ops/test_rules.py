"""Every type rule against the outputs that ONNX's own node tests expect."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import bevel
from bevel.dims import Expr, Facts, substitute, symbol
from bevel.ops.registry import RULES
from bevel.passes.infer import infer


def as_array(x):
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


@pytest.fixture(scope="module")
def cases():
    """Those of one node that has a rule here and reads tensors alone."""
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    chosen = []
    for case in every:
        inputs, outputs = ([as_array(x) for x in side] for side in case.data_sets[0])
        [node, *others] = case.model.graph.node
        if node.op_type in RULES and not others and all(isinstance(x, np.ndarray) for x in inputs):
            chosen.append((case.name, case.model.SerializeToString(), inputs, outputs))
    return chosen


def inferred(source, inputs, mode):
    """Short inputs, which may hold sizes or axes, are known. The others' dims may be symbols."""
    graph, sizes = bevel.load(source).graph, {}
    for value, array in zip(graph.inputs, inputs, strict=True):
        value.type = bevel.TensorType(array.dtype, array.shape)
        if array.ndim <= 1 and array.size <= 16:
            value.known = array
        elif mode != "fixed":
            names = [f"{value.name}.{axis}" for axis in range(array.ndim)]
            value.type = value.type.with_shape(map(symbol, names))
            sizes.update(zip(names, array.shape, strict=True))
    for value in graph.outputs:
        value.type = bevel.TensorType()
    infer(graph, Facts(sizes) if mode == "guarded" else None)
    assert all(substitute(guard, sizes) for guard in graph.facts.guards)
    return [
        (v.type.dtype, v.type.shape and tuple(substitute(dim, sizes) for dim in v.shape))
        for v in graph.outputs
    ]


@pytest.mark.parametrize("mode", ["fixed", "guarded"])
def test_rules_give_the_expected_types(cases, mode):
    wrong = {}
    for name, source, inputs, outputs in cases:
        found = inferred(source, inputs, mode)
        if found != [(array.dtype, array.shape) for array in outputs]:
            wrong[name] = found
    assert len(cases) > 900
    assert wrong == {}


def test_without_guards_a_size_is_right_or_left_open(cases):
    for name, source, inputs, outputs in cases:
        for (_, shape), array in zip(inferred(source, inputs, "exact"), outputs, strict=True):
            pairs = zip(shape or (), array.shape, strict=shape is not None)
            assert all(isinstance(dim, Expr) or dim == size for dim, size in pairs), name
