"""Results that stay on a GPU."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._cuda import DEFAULT_STREAM, DLPACK_CUDA

_DLPACK_HOST = (1, 0)
_NO_VIEW = "a DeviceTensor cannot be read without a copy to the host"


class DeviceTensor:
    """A result in a GPU's memory, from `Session.run` with `keep_on_device`.

    It can be fed wherever an array can, and is then not copied. Each read waits for the run that
    computes it, and makes a new copy on the host. One on a CUDA device goes to
    `torch.from_dlpack` and its like as it is.
    """

    __slots__ = ("_code", "_dtype", "_native", "_shape")

    def __init__(
        self, native: Any, code: int, dtype: np.dtype[Any], shape: tuple[int, ...]
    ) -> None:
        self._native = native
        self._code = code
        self._dtype = dtype
        self._shape = shape

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def numpy(self) -> NDArray[Any]:
        """A new array."""
        array: NDArray[Any] = self._native.to_host()
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(_NO_VIEW)
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
        **options: Any,
    ) -> Any:
        """Exports CUDA memory itself, and a copy of any other: no consumer could use that."""
        device = self.__dlpack_device__()
        target = device if dl_device is None else tuple(dl_device)
        if target == _DLPACK_HOST and copy is not False:
            return self.numpy().__dlpack__(**options)
        if target == _DLPACK_HOST:
            raise BufferError(_NO_VIEW)
        if target != device or copy:
            raise BufferError("a DeviceTensor can be copied only to the host")
        return self._native.to_capsule(max(stream or 0, DEFAULT_STREAM))

    def __dlpack_device__(self) -> tuple[int, int]:
        """Where what `__dlpack__` exports is."""
        index = self._native.cuda_device()
        return _DLPACK_HOST if index is None else (DLPACK_CUDA, index)

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={self._shape}, dtype={self._dtype})"
