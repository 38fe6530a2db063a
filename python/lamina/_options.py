"""From the caller's options to the exact types that the native module takes.

The engine judges the values. Each function takes the option's name, for its error.
"""

import json
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._errors import InvalidInput

_INT32 = range(-(2**31), 2**31)
_IMAGE_DEFAULTS = {
    "format": "rgb",
    "mean": 0,
    "scale": 1,
    "flip": False,
    "noise_std": 0,
    "noise_size": 491,
}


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


def to_reals(name: str, value: object) -> list[float]:
    """From one number or several."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    is_list = isinstance(plain, Iterable) and not isinstance(plain, str | bytes | Mapping | set)
    items: Any = plain if is_list else [plain]
    return [to_real(name, item, "a number or a list of numbers") for item in items]


def to_image(name: str, value: object) -> tuple[str, list[float], list[float], bool, float, int]:
    if not isinstance(value, Mapping):
        raise _wrong(name, "a dict such as {'format': 'bgra'}", value)
    for key in value:
        if key not in _IMAGE_DEFAULTS:
            raise InvalidInput(f"{name} takes no key {key!r}, only {', '.join(_IMAGE_DEFAULTS)}")
    fields = {**_IMAGE_DEFAULTS, **value}
    return (
        to_word(f"{name}: format", fields["format"]),
        to_reals(f"{name}: mean", fields["mean"]),
        to_reals(f"{name}: scale", fields["scale"]),
        to_switch(f"{name}: flip", fields["flip"]),
        to_real(f"{name}: noise_std", fields["noise_std"]),
        to_integer(f"{name}: noise_size", fields["noise_size"]),
    )


def to_folder(name: str, value: object) -> bytes:
    path = os.fsencode(value) if isinstance(value, str | os.PathLike) else None
    if path is None or b"\0" in path:
        raise _wrong(name, "the path of a folder", value)
    return path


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


def _check_numbers(name: str, value: object) -> None:
    """JSON has no NaN or infinity, so its reader could not say which entry holds one."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            _check_numbers(f'{name}: "{key}"', item)
    elif isinstance(value, numbers.Real) and not np.isfinite(float(value)):
        raise _wrong(name, "finite", value)


def add_scales(options: _native.Options, scales: object) -> None:
    if isinstance(scales, str | os.PathLike):
        try:
            options.read_scales(Path(scales).read_bytes())
        except (OSError, ValueError, InvalidInput) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InvalidInput(f'"{os.fsdecode(scales)}": {reason}') from None
    elif not isinstance(scales, Mapping):
        raise _wrong("scales", "a dict or a path", scales)
    elif isinstance(scales.get("format"), str):
        _check_numbers("scales", scales)
        text = json.dumps(scales, default=lambda value: to_real("scales: each entry", value))
        options.read_scales(text.encode())
    else:
        for name, scale in scales.items():
            options.add_scale(name, to_real(f'scales: the scale of "{name}"', scale))
