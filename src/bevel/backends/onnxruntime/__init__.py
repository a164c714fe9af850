"""The onnxruntime backend: whole partitions, handed to one of ONNX Runtime's providers."""

from bevel.backends.protocol import Backend, Options


def create(options: Options) -> Backend:
    from bevel.backends.onnxruntime.backend import OnnxRuntimeBackend

    return OnnxRuntimeBackend(options)
