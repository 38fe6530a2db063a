"""From the caller's options to the exact types that the native module takes.

The engine judges the values. Each function takes the option's name, for its error.
"""

import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ._errors import InvalidInput

_INT32 = range(-(2**31), 2**31)


def _wrong(name: str, wanted: str, value: object) -> InvalidInput:
    return InvalidInput(f"{name} must be {wanted}, not {value!r}")


def to_integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise _wrong(name, "an int", value)
    if int(value) not in _INT32:
        raise InvalidInput(f"{name} is out of range: {value}")
    return int(value)


def to_seed(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise _wrong(name, "an int", value)
    if not 0 <= int(value) < 2**64:
        raise _wrong(name, "from 0 to 2**64 - 1", value)
    return int(value)


def to_switch(name: str, value: object) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_) or int(value) not in (0, 1):
        raise _wrong(name, "True or False", value)
    return bool(value)


def to_real(name: str, value: object, wanted: str = "a number") -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _wrong(name, wanted, value)
    try:
        return float(value)
    except OverflowError:
        raise InvalidInput(f"{name} is out of range: {value}") from None


def to_new_file(name: str, value: object) -> Path:
    path = Path(os.fsdecode(value)) if isinstance(value, str | os.PathLike) else None
    if path is None or path.is_dir() or not path.parent.is_dir():
        raise _wrong(name, "the path of a file in a folder that exists", value)
    return path


def to_word(name: str, value: object) -> str:
    if not (isinstance(value, str) and value.isascii()):
        raise _wrong(name, "an ASCII str", value)
    return value


def to_names(name: str, value: object) -> list[str]:
    names: list[Any] = (
        list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    )
    if not names:
        raise InvalidInput(f"{name} is empty: name a tensor, or pass None for the model's own")
    if not all(isinstance(one, str) for one in names):
        raise _wrong(name, "a str or several", value)
    return names
