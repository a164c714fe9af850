"""Small TFLite models, and LiteRT as the judge of what they compute."""

import io
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import bevel
from bevel.dims import symbol
from bevel.formats import tflite
from bevel.graph import Graph, Model, Quantization, TensorType, scopes


class Spec(NamedTuple):
    """A tensor. With `data` it is a constant; otherwise an input or an output. None is any size."""

    shape: tuple = ()
    dtype: type = np.float32
    scale: object = None
    zero_point: int = 0
    axis: int | None = None
    data: np.ndarray | None = None

    def type(self, name):
        shape = tuple(symbol(f"{name}[{i}]") if n is None else n for i, n in enumerate(self.shape))
        scales = () if self.scale is None else tuple(np.float32(self.scale).reshape(-1).tolist())
        quantization = Quantization(scales, (self.zero_point,) * len(scales), self.axis)
        return TensorType(np.dtype(self.dtype), shape, quantization if scales else None)


HANDLE = Spec((), np.uint64)


def floats(*shape):
    return Spec(shape)


def ints(*elements):
    return np.array(elements, np.int32)


def random_array(shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    if np.dtype(dtype).kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if np.dtype(dtype).itemsize == 1:
        return random.integers(0, 256, shape).astype(dtype)
    return np.asarray(random.integers(-9, 10, shape) | 1, dtype)


def weights(*shape, dtype=np.float32, seed=1, **quantization):
    data = random_array(shape, dtype, seed)
    if dtype == np.int8:
        data = np.maximum(data, -127)
    return Spec(shape, dtype, data=data, **quantization)


def add_operator(graph, op, inputs, outputs, **options):
    """An input is a value, an array, a `Spec` or None. Gives the output values."""
    operands = [operand(graph, x) for x in inputs]
    names = [f"{op.rpartition('.')[2].lower()}{len(graph)}_{i}" for i in range(len(outputs))]
    node = graph.add(op if "." in op else f"tflite.{op}", *operands, outputs=names, **options)
    for value, spec in zip(node.outputs, outputs, strict=True):
        value.type = spec.type(value.name)
    return list(node.outputs)


def operand(graph, x):
    if not isinstance(x, Spec):
        return x
    if x.data is None:
        value = graph.new_value(f"x{len(graph.inputs)}")
        graph.mark_input(value)
    else:
        value = graph.add_constant(x.data)
    value.type = x.type(value.name)
    return value


def one_operator(op, inputs, outputs, **options):
    graph = Graph("main", {})
    outputs = [outputs] if isinstance(outputs, Spec) else outputs
    graph.set_outputs(add_operator(graph, op, inputs, outputs, **options))
    return graph


def to_bytes(source, format="tflite"):
    file = io.BytesIO()
    tflite.write(
        Model(source, format=format) if isinstance(source, Graph) else source, format, file
    )
    return file.getvalue()


def int8_convolution():
    x, y = Spec((1, 9, 7, 8), np.int8, 0.02, 3), Spec((1, 9, 7, 20), np.int8, 0.3, -5)
    filters = weights(20, 3, 3, 8, dtype=np.int8, scale=0.01)
    bias = weights(20, dtype=np.int32, scale=0.0002)
    steps = {"stride_h": 1, "stride_w": 1}
    return to_bytes(one_operator("CONV_2D", [x, filters, bias], y, padding="SAME", **steps))


def edited(data, edit):
    """A file after `edit` has changed the object that LiteRT's own schema makes of it."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(bytearray(data))
    edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def random_feeds(data, size=3, seed=0):
    """Free dims get `size`."""
    return {
        v.name: random_array(
            [n if isinstance(n, int) else size for n in v.shape], v.dtype, seed + i
        )
        for i, v in enumerate(bevel.load(data).graph.inputs)
    }


def litert(data, feeds, *, reference=True, every_tensor=False):
    """The interpreter, after one run."""
    interpreter = Interpreter(
        model_content=data,
        num_threads=1,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        if reference
        else OpResolverType.AUTO,
        experimental_preserve_all_tensors=every_tensor,
    )
    indices = {d["name"]: d["index"] for d in interpreter.get_input_details()}
    for name, index in indices.items():
        interpreter.resize_tensor_input(index, feeds[name].shape)
    interpreter.allocate_tensors()
    for name, index in indices.items():
        interpreter.set_tensor(index, feeds[name])
    interpreter.invoke()
    return interpreter


def run_litert(data, feeds, *, reference=True, every_tensor=False):
    interpreter = litert(data, feeds, reference=reference, every_tensor=every_tensor)
    details = interpreter.get_output_details()
    if every_tensor:
        graph = bevel.load(data).graph
        names = {v.name for node in graph for v in node.outputs} | set(feeds)
        details = [d for d in interpreter.get_tensor_details() if d["name"] in names]
    return {d["name"]: interpreter.get_tensor(d["index"]) for d in details}


def steps_apart(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return np.abs(actual.astype(np.int64) - expected).max(initial=0)


def with_variables(graph):
    """The file of a graph whose constants that are all zero are variable tensors."""
    states = [v for _, body in scopes(graph) for v in body.constants if _is_state(v)]
    for number, value in enumerate(states):
        value.graph.rename(value, f"state{number}")

    def mark(model):
        for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
            if tensor.name.startswith(b"state"):
                tensor.isVariable, tensor.buffer = True, 0

    return edited(to_bytes(graph), mark)


def _is_state(value):
    return value.dtype != np.int32 and value.data.ndim == 2 and not value.data.any()


def state(*shape, dtype=np.float32, **quantization):
    """What `with_variables` makes a variable tensor."""
    return Spec(shape, dtype, data=np.zeros(shape, dtype), **quantization)


def lstm_operands(extras="", seed=0):
    """Those after an input of width 2. `extras` may name peephole, coupled, projection and norm."""
    cells = 4
    width = 5 if "projection" in extras else cells
    recurrent = (cells,) if "diagonal" in extras else (cells, width)
    shapes = [(cells, 2)] * 4 + [recurrent] * 4 + [(cells,)] * 7 + [(width, cells), (width,)]
    shapes += [(3, width), (3, cells)] + [(cells,)] * 4
    ports = {"peephole": (9, 10, 11), "projection": (16, 17), "norm": (20, 21, 22, 23)}
    absent = [port for name in ports if name not in extras for port in ports[name]]
    absent += [1, 5, 12] if "coupled" in extras else []
    inputs = [None if i in absent else weights(*s, seed=seed + i) for i, s in enumerate(shapes, 1)]
    inputs[17:19] = state(3, width), state(3, cells)
    return inputs


def lstm(extras="", **options):
    """A sequence LSTM on [3, 3, 2]."""
    inputs, output = lstm_operands(extras), floats(3, 3, 5 if "projection" in extras else 4)
    op, options["fused_activation_function"] = "UNIDIRECTIONAL_SEQUENCE_LSTM", "TANH"
    return with_variables(one_operator(op, [floats(3, 3, 2), *inputs], output, **options))


def stream_litert(data, runs):
    """The outputs of each run of one interpreter."""
    interpreter, results = litert(data, runs[0]), []
    for feeds in [None, *runs[1:]]:
        if feeds:
            for details in interpreter.get_input_details():
                interpreter.set_tensor(details["index"], feeds[details["name"]])
            interpreter.invoke()
        outputs = interpreter.get_output_details()
        results.append({d["name"]: interpreter.get_tensor(d["index"]) for d in outputs})
    return results


def resource(graph, name, op="VAR_HANDLE", **options):
    """A handle, to be saved by `with_resources`."""
    options = options or {"shared_name": name}
    return add_operator(graph, op, [], [HANDLE], **options)[0]


def with_resources(graph):
    """The file of a graph in which the type of `HANDLE` stands for a resource."""
    from ai_edge_litert.schema_py_generated import TensorType as types

    def mark(model):
        for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
            tensor.type = types.RESOURCE if tensor.type == types.UINT64 else tensor.type

    return edited(to_bytes(graph), mark)
