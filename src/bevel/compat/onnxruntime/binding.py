"""OrtValue and IOBinding, for arrays in the host's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel.compat.onnxruntime.description import element_name
from bevel.compat.onnxruntime.options import refuse
from bevel.errors import BevelError, quoted
from bevel.graph import Array


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        refuse(f"the device {quoted(device_type)}", "values are bound in the host's memory")


class OrtValue:
    """Shares the memory of the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_host(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return f"tensor({element_name(self._array.dtype)})"

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, np_arr: Array) -> None:
        if (np_arr.shape, np_arr.dtype) != (self._array.shape, self._array.dtype):
            raise BevelError(
                f"an OrtValue of {self._array.dtype}{self.shape()} "
                f"cannot take {np_arr.dtype}{list(np_arr.shape)}"
            )
        self._array[...] = np_arr


class IOBinding:
    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(self, name: str, *arguments: object, **keywords: object) -> None:
        refuse("bind_input, which takes an address", "use bind_cpu_input")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        if buffer_ptr is not None:
            refuse("bind_output with buffer_ptr", "use bind_ortvalue_output")
        self._outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """The host's memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """The host's memory is always up to date."""

    def _receive(self, arrays: Sequence[Array]) -> None:
        self._results = []
        for bound, array in zip(self._outputs.values(), arrays, strict=True):
            if bound is not None:
                bound.update_inplace(array)
            self._results.append(bound or OrtValue(array))
