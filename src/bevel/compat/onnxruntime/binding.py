"""IOBinding, for arrays and addresses in the host's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel.compat.onnxruntime.devices import require_host
from bevel.compat.onnxruntime.errors import InvalidArgument
from bevel.compat.onnxruntime.values import OrtValue, dtype_of
from bevel.errors import BevelError, quoted
from bevel.graph import Array
from bevel.graph.types import element_bits


class IOBinding:
    """What is bound is read or written by each run, so an address must stay valid until then."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_host(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape, name)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_host(device_type)
        self._results.pop(name, None)
        if buffer_ptr is None:
            self._outputs[name] = None
        else:
            self._outputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape, name))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        values = (bound or self._results.get(name) for name, bound in self._outputs.items())
        return [value for value in values if value is not None]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The host's memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """The host's memory is always up to date."""

    def _receive(self, arrays: Sequence[Array]) -> None:
        for (name, bound), array in zip(self._outputs.items(), arrays, strict=True):
            if bound is None:
                self._results[name] = OrtValue(array)
                continue
            try:
                bound.update_inplace(array)
            except BevelError as error:
                raise InvalidArgument(f"output {quoted(name)}: {error}") from None


def _array_at(address: int, element_type: Any, shape: Sequence[int] | None, name: str) -> Array:
    what = f"cannot bind {quoted(name)} by address"
    if element_type is None or shape is None or min(shape, default=0) < 0:
        raise InvalidArgument(f"{what}: it needs an element type and a shape")
    dtype, sizes = dtype_of(element_type), tuple(map(int, shape))
    if dtype.kind in "OSU" or element_bits(dtype) < 8:
        raise InvalidArgument(f"{what}: its elements are {dtype}")
    if 0 in sizes:
        return np.empty(sizes, dtype)
    if not address:
        raise InvalidArgument(f"{what}: the address is null")
    # ctypes keeps a class for each length of array, so the memory is viewed through its C API.
    size = math.prod(sizes) * dtype.itemsize
    return np.frombuffer(_view_of_memory(address, size, _WRITABLE), dtype).reshape(sizes)


_WRITABLE = 0x200
_view_of_memory = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
)(("PyMemoryView_FromMemory", ctypes.pythonapi))
