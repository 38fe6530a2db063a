"""Between the caller's values and the arrays that the native module takes and gives."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._cuda import is_on_cuda, view_of
from ._device import DeviceTensor
from ._errors import InvalidInput, Unsupported

Array = NDArray[Any]
DType = np.dtype[Any]
# A name, ONNX's code for the element type, and an aligned array in this machine's byte order.
# A sequence has a list of these in place of the array, and an empty optional has None.
# A tensor on a device has its native handle.
Tagged = tuple[str, int, Any]


@dataclass(frozen=True)
class Container:
    """The type of an input that is a sequence, or may be empty."""

    dtype: DType | None
    sequence: bool


Form = DType | Container | None

_NOTHING = 0
_SEQUENCE = -1
_BFLOAT16 = 16
_DTYPES: dict[int, DType] = {
    1: np.dtype("float32"),
    2: np.dtype("uint8"),
    3: np.dtype("int8"),
    4: np.dtype("uint16"),
    5: np.dtype("int16"),
    6: np.dtype("int32"),
    7: np.dtype("int64"),
    9: np.dtype("bool"),
    10: np.dtype("float16"),
    11: np.dtype("float64"),
    12: np.dtype("uint32"),
    13: np.dtype("uint64"),
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_of(code: int) -> DType:
    """NumPy's type for one of ONNX's codes."""
    if code != _BFLOAT16:
        return _DTYPES[code]
    try:
        dtype: DType = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise Unsupported("NumPy has no bfloat16: install the package ml_dtypes") from None
    return dtype


def on_device(native: Any, code: int, shape: tuple[int, ...]) -> DeviceTensor:
    """For the native module, which wraps its results with it."""
    return DeviceTensor(native, code, dtype_of(code), shape)


def form_of(dtype: DType | None, sequence: bool, optional: bool) -> Form:
    return Container(dtype, sequence) if sequence or optional else dtype


def tag_feeds(feeds: Mapping[str, Any], forms: Mapping[str, Form]) -> list[Tagged]:
    """Copies only what the engine cannot read in place. `forms` has the model's inputs."""
    return [_tag(name, value, forms.get(name)) for name, value in items_of(feeds, "feeds")]


def _tag(name: str, value: Any, form: Form) -> Tagged:
    if isinstance(form, Container):
        if value is None:
            return name, _NOTHING, None
        if not form.sequence:
            return _tag(name, value, form.dtype)
        if not isinstance(value, list | tuple):
            raise InvalidInput(f'the input "{name}" is a sequence: pass a list of arrays')
        return name, _SEQUENCE, [_tag(name, item, form.dtype) for item in value]
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, DeviceTensor):
        return name, value._code, value._native
    elif is_on_cuda(value):
        view = view_of(name, value, writes=False)
        return name, view.code, view
    else:
        array = _to_array(name, value, form)
    if not (array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="))
    return name, _code_of(name, array), array


def tag_buffer(name: str, value: Any) -> Tagged:
    """Never copies, since the caller is to find the result in `value`."""
    if not isinstance(value, np.ndarray | DeviceTensor) and is_on_cuda(value):
        view = view_of(name, value, writes=True)
        return name, view.code, view
    array = value if isinstance(value, np.ndarray) else _borrow(name, value)
    if not (array.flags.writeable and array.flags.aligned and array.dtype.isnative):
        raise InvalidInput(
            f'the buffer for "{name}" must be writable, aligned and in native byte order'
        )
    return name, _code_of(name, array), array


def items_of(named: Mapping[str, Any], what: str) -> Any:
    try:
        return named.items()
    except AttributeError:
        raise InvalidInput(
            f"{what} must be a dict with names as keys, not {type(named).__name__}"
        ) from None


def _code_of(name: str, array: Array) -> int:
    if code := _CODES.get(array.dtype):
        return code
    if array.dtype.name == "bfloat16":
        return _BFLOAT16
    raise InvalidInput(f'"{name}" holds {array.dtype}, which is not a type that a model can take')


def _to_array(name: str, value: Any, dtype: DType | None) -> Array:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return _from_dlpack(name, value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f'"{name}" is not an array: {error}') from error
    return adopt_type(name, array, dtype) if dtype is not None and _is_untyped(value) else array


def _is_untyped(value: Any) -> bool:
    """Whether all its leaves are Python's own numbers. NumPy's float64 derives from float."""
    if isinstance(value, list | tuple | range):
        # The first test spares a long row of numbers a call for each.
        return set(map(type, value)) <= {bool, int, float} or all(map(_is_untyped, value))
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def adopt_type(name: str, numbers: Array, dtype: DType) -> Array:
    """Python's numbers have no width: they take the model's, if it can hold them."""
    if numbers.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = numbers.astype(dtype)
        if dtype.kind in "biu":
            fits = np.array_equal(array, numbers)
        else:
            fits = np.array_equal(np.isfinite(array), np.isfinite(numbers))
        if fits:
            return array
    raise InvalidInput(f'the model takes "{name}" as {dtype}, which cannot hold the given values')


def _borrow(name: str, value: Any) -> Array:
    if isinstance(value, DeviceTensor):
        raise InvalidInput(f'the buffer for "{name}" must be in host memory, not a DeviceTensor')
    return _from_dlpack(name, value)


def _from_dlpack(name: str, value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidInput(
            f'"{name}" must be a NumPy array or a DLPack tensor in host memory: {error}'
        ) from error
