"""Finding an execution provider, and opening ONNX Runtime's sessions on it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bevel.backends.onnxruntime.library import real_library
from bevel.errors import BevelError, printable, quoted
from bevel.formats.onnx.writer import write_model
from bevel.graph import Graph, Model

_SUFFIX = "ExecutionProvider"
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_PACKAGES = {
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "openvino": "onnxruntime-openvino",
    "dml": "onnxruntime-directml",
    "qnn": "onnxruntime-qnn",
}
# TensorRT leaves what it cannot build to CUDA, on the same GPU.
_COMPANIONS = {"TensorrtExecutionProvider": [_CUDA]}
_FATAL_ONLY = 4
# Its messages start with a status code, and may quote a C++ source file and function.
_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(h|cc):\d+ .*?\) (const )?(\[with .*?\] )?"
)


class Provider:
    def __init__(self, wanted: str, threads: int, precision: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._library = real_library()
        self._threads = threads
        # By default, CUDA rounds the factors of float32 products to TF32's 11 bits.
        self._settings = {_CUDA: {"use_tf32": "0"}} if precision == "float32" else {}
        self.name = _find(wanted or _CPU, self._library.get_available_providers())
        # A provider that is listed may still lack its driver or libraries, and is then left out.
        if self.name != _CPU and self.name not in self.open(_smallest_graph()).get_providers():
            raise BevelError(
                f"ONNX Runtime has {self.name} but cannot start it; install the driver and the "
                "libraries that its documentation lists for this version"
            )

    def open(self, graph: Graph, *, as_trial: bool = False) -> Any:
        """A trial fails if the provider would leave any node to the processor."""
        options = self._library.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = 1 if as_trial else self._threads
        # Other partitions need the cores between this one's runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if as_trial:
            options.graph_optimization_level = self._library.GraphOptimizationLevel.ORT_DISABLE_ALL
            if self.name != _CPU:
                options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        providers = [self.name, *_COMPANIONS.get(self.name, ())]
        settings = [self._settings.get(name, {}) for name in providers]
        with as_bevel_errors():
            model = write_model(Model(graph)).SerializeToString()
            return self._library.InferenceSession(
                model, options, providers, provider_options=settings, enable_fallback=False
            )


@contextmanager
def as_bevel_errors(place: str = "") -> Iterator[None]:
    """ONNX Runtime's exceptions have no base class of their own."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        text = _NOISE.sub("", " ".join(str(error).split()))
        raise BevelError(place + printable(text[:400])) from None


def _find(wanted: str, available: list[str]) -> str:
    short = wanted.lower().removesuffix(_SUFFIX.lower())
    names = {name.removesuffix(_SUFFIX): name for name in available}
    for name, whole in names.items():
        if name.lower() == short:
            return whole
    remedy = (
        f"get it with: pip uninstall onnxruntime && pip install {_PACKAGES[short]}"
        if short in _PACKAGES
        else "others come with other builds of ONNX Runtime"
    )
    raise BevelError(
        f"this ONNX Runtime has no provider {quoted(wanted)}, only {', '.join(names)}; {remedy}"
    )


def _smallest_graph() -> Graph:
    graph = Graph(opsets={"": 13})
    graph.add_output(graph.add("Relu", graph.add_input("x", "float32", (1,))).output)
    return graph
