"""`OrtValue` and `IOBinding`, for host memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, DType, dtype_of
from . import _errors
from ._metadata import tensor_type


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise _errors.NotImplemented(f'lamina.ort has only the device "cpu", not "{device_type}"')


def _to_dtype(element_type: Any) -> DType:
    """From one of NumPy's types or one of ONNX's codes."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype = _to_dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise _errors.InvalidArgument("the buffer's address is null")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """A tensor. It shares the memory of the array that it was made from."""

    def __init__(self, array: Array) -> None:
        if not isinstance(array, np.ndarray):
            raise _errors.NotImplemented(f"an OrtValue holds an array, not {type(array).__name__}")
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_cpu(device_type)
        return cls(np.zeros(shape, _to_dtype(element_type)))

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(self._array.dtype)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source = data.numpy() if isinstance(data, OrtValue) else data
        if (source.dtype, source.shape) != (self._array.dtype, self._array.shape):
            raise _errors.InvalidArgument(
                f"a buffer of {self._array.dtype} {self.shape()} cannot take "
                f"{source.dtype} {list(source.shape)}"
            )
        self._array[...] = source


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. Results are copied into bound buffers."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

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
        _require_cpu(device_type)
        self._inputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its element_type and its shape")
        else:
            self._buffers[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [result.numpy().copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Host memory is always ready."""

    def synchronize_outputs(self) -> None:
        """Host memory is always ready."""

    def _store(self, arrays: Sequence[Array]) -> None:
        self._results.clear()
        for buffer, array in zip(self._buffers.values(), arrays, strict=True):
            if buffer is not None:
                buffer.update_inplace(array)
            self._results.append(buffer or OrtValue(array))
