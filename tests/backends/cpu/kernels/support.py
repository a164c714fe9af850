"""A model of a few nodes, run between guard pages."""

import functools

import numpy as np
import onnx

from tests.support import onnx_model, run_onnxruntime
from tests.support.guarded import guarded_session

LAYOUTS = ("row-major", "channels-last")


def sample(shape, dtype="float32", seed=0):
    """Floats from a normal distribution, or small integers."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    low, high = (0, 2) if dtype.kind == "b" else (0, 100) if dtype.kind == "u" else (-100, 100)
    return np.asarray(random.integers(low, high, shape), dtype)


def model_of(body, inputs, outputs="y", opset=21):
    """`inputs` are (name, dtype, shape), where a dim may be a name."""
    model = onnx_model(f"g () => ({outputs}) {{ {body} }}", opset)
    for name, dtype, shape in inputs:
        code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
    return model


@functools.lru_cache(64)
def _session(target, *recipe):
    return guarded_session(model_of(*recipe), target)


def run(target, body, *, outputs="y", opset=21, fixed=False, layout="row-major", **feeds):
    """The output, or a list of several. Unless `fixed`, the model leaves every size open.

    With the layout "channels-last", the kernels meet `x` with its axis 1 innermost in memory.
    """
    if layout == "channels-last":
        x = feeds.pop("x")
        feeds["stored"] = np.moveaxis(x, 1, -1).copy()
        body = f"x = Transpose<perm={[0, x.ndim - 1, *range(1, x.ndim - 1)]}>(stored) {body}"
    inputs = tuple(
        (name, x.dtype, x.shape if fixed else tuple(f"{name}{axis}" for axis in range(x.ndim)))
        for name, x in feeds.items()
    )
    results = list(_session(target, body, inputs, outputs, opset).run(feeds).values())
    return results[0] if len(results) == 1 else results


def by_onnxruntime(body, *, outputs="y", opset=21, **feeds):
    inputs = [(name, x.dtype, x.shape) for name, x in feeds.items()]
    results = list(run_onnxruntime(model_of(body, inputs, outputs, opset), feeds).values())
    return results[0] if len(results) == 1 else results


def ints(name, numbers):
    """The text of a constant vector."""
    return f"{name} = Constant<value=int64[{len(numbers)}] {{{', '.join(map(str, numbers))}}}>() "
