"""OrtValue: an array in the host's memory, or a sequence or map that a run gave."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel.compat.onnxruntime.description import element_name
from bevel.compat.onnxruntime.devices import OrtMemoryInfo, require_host
from bevel.compat.onnxruntime.errors import refused
from bevel.errors import BevelError
from bevel.graph import Array, DType


def dtype_of(element_type: Any) -> DType:
    """Of one of NumPy's types, or of ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: DType = np.dtype(element_type)
        return dtype
    from bevel.ops.protos import dtype_from_code

    return dtype_from_code(element_type)


class OrtValue:
    """Shares the memory of the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        require_host(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """Reads the array's bits as that type."""
        if (dtype := dtype_of(onnx_element_type)).itemsize != data.itemsize:
            raise BevelError(f"an array of {data.dtype} cannot be read as {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls(np.from_dlpack(data))

    ort_value_from_sparse_tensor = as_sparse_tensor = refused("sparse tensors")

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return _type_name(self._array)

    def element_type(self) -> int:
        from bevel.ops.protos import dtype_to_code

        return dtype_to_code(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        array = np.asarray(data)
        if (array.shape, array.dtype) != (self._array.shape, self._array.dtype):
            raise BevelError(
                f"an OrtValue of {self._array.dtype}{self.shape()} "
                f"cannot take {array.dtype}{list(array.shape)}"
            )
        self._array[...] = array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise BevelError(f"{len(src)} values cannot be copied to {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


def _type_name(value: Any) -> str:
    if isinstance(value, list):
        return f"seq({_type_name(value[0] if value else None)})"
    if isinstance(value, dict):
        is_named = any(isinstance(key, str) for key in value)
        return f"map({'string' if is_named else 'int64'},tensor(float))"
    return f"tensor({element_name(getattr(value, 'dtype', None))})"
