"""Other engines behind one interface, to be timed and compared with. Their telemetry is off."""

import importlib
import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bevel.backends.onnxruntime.library import NAME, real_library
from bevel.errors import BevelError, printable, quoted
from bevel.formats import load
from bevel.formats.places import find
from bevel.graph import Model

Feeds: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Engine:
    """`call` is the engine's ordinary Python call, and `name_outputs` labels what that returns."""

    name: str
    call: Callable[[Feeds], Any]
    name_outputs: Callable[[Any], dict[str, Any]] = dict

    def run(self, feeds: Feeds) -> dict[str, Any]:
        try:
            return self.name_outputs(self.call(feeds))
        except BevelError:
            raise
        except Exception as error:
            raise _refusal(self.name, "the feeds", error) from None


def open_peer(name: str, path: str | os.PathLike[str], threads: int, **options: Any) -> Engine:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    (module, package, opener), place = PEERS[name], find(path)
    try:
        library = real_library() if module == NAME else importlib.import_module(module)
    except ImportError:
        raise BevelError(f"{name} is not installed; get it with: pip install {package}") from None
    try:
        if place.signature is not None and name != "litert":
            raise BevelError("only litert can run a signature")
        return opener(
            library, os.fspath(path if name == "litert" else place.path), threads, **options
        )
    except Exception as error:
        raise _refusal(name, quoted(path), error) from None


def _refusal(peer: str, what: str, error: Exception) -> BevelError:
    return BevelError(f"{peer} refused {what}: {printable(' '.join(str(error).split())[:400])}")


def _onnxruntime(ort: Any, path: str, threads: int, precision: str = "float32") -> Engine:
    """Its CPU provider has float32 only, whatever precision is asked for."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Engine(
        "onnxruntime",
        lambda feeds: session.run(None, feeds),
        lambda arrays: dict(zip(names, arrays, strict=True)),
    )


def _openvino(ov: Any, path: str, threads: int, precision: str = "float32") -> Engine:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
    }
    request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()
    return Engine(
        "openvino",
        request.infer,
        lambda result: {name: array for port, array in result.items() for name in port.names},
    )


def _litert(
    litert: Any, path: str, threads: int, precision: str = "float32", reference: bool = False
) -> Engine:
    """With XNNPACK, or with the reference kernels that define its integer arithmetic."""
    kernels = litert.OpResolverType.BUILTIN_REF if reference else litert.OpResolverType.AUTO
    model = load(path)
    interpreter = litert.Interpreter(
        model_content=_as_tflite(model), num_threads=threads, experimental_op_resolver_type=kernels
    )
    interpreter.allocate_tensors()
    # The file's own names may be empty or repeated.
    taken = list(zip(model.graph.inputs, interpreter.get_input_details(), strict=True))
    given = zip(model.graph.outputs, interpreter.get_output_details(), strict=True)
    inputs = {value.name: details["index"] for value, details in taken}
    shapes = {value.name: tuple(details["shape"].tolist()) for value, details in taken}
    outputs = {value.name: details["index"] for value, details in given}

    def resize(feeds: Feeds) -> None:
        for name, array in feeds.items():
            shapes[name] = np.shape(array)
            interpreter.resize_tensor_input(inputs[name], shapes[name])
        interpreter.allocate_tensors()

    def call(feeds: Feeds) -> dict[str, Any]:
        for name, array in feeds.items():
            if array.shape != shapes[name]:
                resize(feeds)
        for name, array in feeds.items():
            interpreter.set_tensor(inputs[name], array)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return Engine("litert", call)


def _as_tflite(model: Model) -> bytes:
    """LiteRT cannot read Circle, and runs a file's first subgraph."""
    place = find(model.source)
    if model.format == "tflite" and place.signature is None:
        return place.path.read_bytes()
    from bevel.formats import tflite

    file = io.BytesIO()
    tflite.write(model, "tflite", file)
    return file.getvalue()


PEERS: dict[str, tuple[str, str, Callable[..., Engine]]] = {
    "onnxruntime": ("onnxruntime", "onnxruntime", _onnxruntime),
    "openvino": ("openvino", "openvino", _openvino),
    "litert": ("ai_edge_litert.interpreter", "ai-edge-litert", _litert),
}
