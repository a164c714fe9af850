"""Lowering and fusing small models, with ONNX Runtime as the judge of what they then compute."""

from functools import partial

import numpy as np

import bevel
from bevel.backends import Options
from bevel.backends.cpu.backend import CpuBackend
from bevel.compiler.placement import Placer
from bevel.compiler.specialize.walk import specialize
from bevel.dims import substitute
from bevel.graph import present
from bevel.ops.evaluate import evaluate
from bevel.ops.traits import having
from bevel.passes.fuse import fuse
from bevel.passes.infer import canonicalize
from bevel.program.signature import spec_of
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime

STRUCTURAL = """
    MatMul Conv ConvTranspose MaxPool AveragePool ReduceSum ReduceMean ReduceMax ReduceMin
    ReduceProd ArgMax ArgMin Softmax LogSoftmax LayerNormalization RMSNormalization Reshape Flatten
    Squeeze Unsqueeze Identity Transpose Slice Split Expand Concat Pad Resize Gather GatherElements
    GatherND ScatterElements ScatterND TopK CumSum Range ConstantOfShape LSTM GRU
"""
ELEMENTWISE = having("elementwise")
CORE = {*ELEMENTWISE, *STRUCTURAL.split()}
OPEN_SIZE = 2


def i64(*numbers):
    return np.array(numbers, np.int64)


def lowered(text, feeds=None, **options):
    """The operators that are left. Keyword arrays are the model's constants."""
    ops = [node.op for node in _working(_checked(text, feeds, lambda graph: None, **options))]
    assert set(ops) <= CORE
    return ops


def fused(text, feeds=None, **options):
    """As `lowered`, after fusion. A formula is shown as its steps, such as "Add+Relu"."""
    nodes = _working(fused_graph(text, feeds, **options))
    assert not any(node.op in ELEMENTWISE for node in nodes)
    return [str(node.attributes.get("formula", node.op_type)) for node in nodes]


def fused_graph(text, feeds=None, attention_weights=False, **options):
    without = [] if attention_weights else ["attention weights"]
    return _checked(text, feeds, partial(fuse, without=without), **options)


def lowered_graph(source, feeds):
    graph = bevel.load(source).graph
    specs = [spec_of(np.asarray(feeds[value.name])) for value in graph.inputs]
    names = [value.name for value in graph.outputs]
    specialize(graph, Placer([CpuBackend(Options())], {}), specs, {}, [])
    graph.meta["results"] = names
    graph.drop_dead()
    canonicalize(graph)
    return graph


def run(graph, feeds):
    found = {value: feeds[value.name] for value in graph.inputs}

    def array(value):
        if value in found or value.constant is not None:
            return found.get(value, value.constant)
        elements = [substitute(element, graph.facts.hints) for element in value.known.flat]
        return np.array(elements, value.dtype).reshape(value.known.shape)

    for node in _working(graph):
        with np.errstate(all="ignore"):
            results = evaluate(node, [value and array(value) for value in node.inputs])
        for value, result in zip(node.outputs, results, strict=False):
            if value is not None:
                shape = tuple(substitute(dim, graph.facts.hints) for dim in value.shape)
                assert (result.dtype, result.shape) == (value.dtype, shape), node
                found[value] = result
    return dict(zip(graph.meta["results"], map(array, graph.outputs), strict=True))


def _checked(text, feeds, transform, opset=21, tolerance=2e-5, **constants):
    proto = onnx_model(text, opset, **constants)
    feeds = {info.name: _made_up(info, seed) for seed, info in enumerate(proto.graph.input)} | (
        feeds or {}
    )
    graph = lowered_graph(proto.SerializeToString(), feeds)
    transform(graph)
    assert_close(run(graph, feeds), run_onnxruntime(proto, feeds), tolerance)
    return graph


def _made_up(info, seed):
    tensor = info.type.tensor_type
    array = random_floats(*(dim.dim_value or OPEN_SIZE for dim in tensor.shape.dim), seed=seed)
    return np.asarray(array, np.float16 if tensor.elem_type == 10 else np.float32)


def _working(graph):
    return [node for node in graph if any(value.known is None for value in present(node.outputs))]
