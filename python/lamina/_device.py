"""Results that stay on a GPU."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_DLPACK_HOST = (1, 0)
_NO_VIEW = "a DeviceTensor cannot be read without a copy to the host"


class DeviceTensor:
    """A result in a GPU's memory, from `Session.run` with `keep_on_device`.

    It can be fed wherever an array can, and is then not copied. Each read waits for the run that
    computes it, and makes a new copy on the host.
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

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Exports a copy on the host: no consumer could use a buffer of Lamina's own context."""
        if copy is False:
            raise BufferError(_NO_VIEW)
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        """Where `__dlpack__` puts its copy."""
        return _DLPACK_HOST

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={self._shape}, dtype={self._dtype})"
