"""A graph that grows node by node, each run by ONNX Runtime so that the next can fit its result."""

import functools
import random
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from tests.support import onnx_model

MOST_ELEMENTS = 3000


class Unfit(Exception):
    """A step does not suit the value that it was offered, or ONNX Runtime refuses it."""


def need(condition):
    if not condition:
        raise Unfit


def peer(model):
    """ONNX Runtime with its optimizer off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


@functools.cache
def newest_opset():
    """ONNX Runtime may be a release behind ONNX."""
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        with suppress(Fail):
            peer(onnx_model("g (float x) => (y) { y = Identity(x) }", opset))
            return opset


class Draft(random.Random):
    """`arrays` has every value's elements. A step may clear `takes_other_feeds`."""

    def begin(self, opset, dtype, constant_share, free_share):
        self.opset, self.dtype = opset, np.dtype(dtype)
        self.constant_share, self.free_share = constant_share, free_share
        self.numbers = np.random.default_rng(self.getrandbits(32))
        self.nodes, self.arrays, self.constants, self.dims = [], {}, set(), {}
        self.takes_other_feeds = True

    def chance(self, share=0.5):
        return self.random() < share

    def some(self, **attributes):
        """Leaves out about half, so that defaults are tried too."""
        return {name: value for name, value in attributes.items() if self.chance()}

    def ints(self, count, least, most):
        return [self.randint(least, most) for _ in range(count)]

    def normal(self, shape, spread=1.0):
        return np.asarray(self.numbers.normal(0, spread, shape), self.dtype)

    def constant(self, array, dtype=None):
        name = self._named(np.asarray(array, dtype))
        self.constants.add(name)
        return name

    def input(self, array):
        """Fed or constant. Dims of one size may be fixed, share a name, or have one each."""
        if self.chance(self.constant_share):
            return self.constant(array)
        name = self._named(array)
        self.dims[name] = [
            self.choice([f"n{size}", f"n{size}", f"{name}_{axis}"])
            if self.chance(self.free_share)
            else size
            for axis, size in enumerate(array.shape)
        ]
        return name

    def weight(self, array):
        return self.input(array) if self.chance(0.15) else self.constant(array)

    def shape(self, name):
        return self.arrays[name].shape

    def add(self, op, *inputs, outputs=1, **attributes):
        """Lists stand for int64 constants, and numbers for constants of the graph's type."""
        names = [self._operand(x) for x in inputs]
        results = [f"v{len(self.arrays) + i}" for i in range(outputs)]
        node = helper.make_node(op, names, results, **attributes)
        feeds = {name: self.arrays[name] for name in names if name}
        infos = [self._info(name, array.shape) for name, array in feeds.items()]
        try:
            arrays = peer(self._model([node], infos, results)).run(None, feeds)
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise Unfit from error
        need(all(0 < array.size <= MOST_ELEMENTS for array in arrays))
        self.nodes.append(node)
        self.arrays.update(zip(results, arrays, strict=True))
        return results[0] if outputs == 1 else results

    def with_axes(self, op, x, axes, since, **attributes):
        """`axes` became an input at the opset `since`."""
        if self.opset >= since:
            return self.add(op, x, list(axes), **attributes)
        return self.add(op, x, axes=list(axes), **attributes)

    def is_accepted(self, output):
        """ONNX Runtime refuses a graph where ONNX's inference and its own kernels disagree."""
        with suppress(Fail):
            return bool(peer(self.finish([output])[0]))
        return False

    def finish(self, outputs):
        """The model and its feeds."""
        read = {name for node in self.nodes for name in node.input}
        feeds = {name: self.arrays[name] for name in self.dims if name in read}
        infos = [self._info(name, self.dims[name]) for name in feeds]
        model = self._model(self.nodes, infos, outputs)
        for output in model.graph.output:
            output.CopyFrom(self._info(output.name, None))
        for name in sorted(self.constants & read):
            model.graph.initializer.append(numpy_helper.from_array(self.arrays[name], name))
        return model, feeds

    def _operand(self, x):
        if isinstance(x, list):
            return self.constant(x, np.int64)
        return self.constant(x, self.dtype) if isinstance(x, int | float) else x

    def _named(self, array):
        name = f"v{len(self.arrays)}"
        self.arrays[name] = array
        return name

    def _info(self, name, shape):
        code = helper.np_dtype_to_tensor_dtype(self.arrays[name].dtype)
        return helper.make_tensor_value_info(name, code, shape)

    def _model(self, nodes, inputs, outputs):
        infos = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "random", inputs, infos)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)
