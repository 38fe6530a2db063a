"""From the caller's options to the exact types that the native module takes.

The engine judges the values. Each function takes the option's name, for its error.
"""

import copy
import json
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._arrays import items_of, tag_feeds
from ._errors import InvalidInput

_INT32 = range(-(2**31), 2**31)
_LIMITS = ("tensor_bytes", "memory_bytes", "nodes", "loop_trips")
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


def _add_scales(options: _native.Options, scales: object) -> dict[str, Any]:
    """Gives their content."""
    if isinstance(scales, str | os.PathLike):
        try:
            content = Path(scales).read_bytes()
            options.read_scales(content)
            return dict(json.loads(content))
        except (OSError, ValueError, InvalidInput) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InvalidInput(f'"{os.fsdecode(scales)}": {reason}') from None
    if not isinstance(scales, Mapping):
        raise _wrong("scales", "a dict or a path", scales)
    if isinstance(scales.get("format"), str):
        _check_numbers("scales", scales)
        text = json.dumps(scales, default=lambda value: to_real("scales: each entry", value))
        options.read_scales(text.encode())
        return dict(json.loads(text))
    reals = {name: to_real(f'scales: the scale of "{name}"', one) for name, one in scales.items()}
    for name, scale in reals.items():
        options.add_scale(name, scale)
    return reals


def _add_constant(options: _native.Options, name: str, value: Any) -> Any:
    """Gives a copy."""
    untyped = isinstance(value, int | float | list | tuple | range)
    untyped = untyped and not isinstance(value, np.generic)
    tagged = tag_feeds({name: value}, {})
    options.add_constants(tagged, untyped)
    if untyped:
        return copy.deepcopy(value)
    array = tagged[0][2]
    return array.copy() if isinstance(array, np.ndarray) else value


def _to_limit(name: str, value: object) -> int:
    if name not in _LIMITS:
        raise InvalidInput(f"limits takes no key {name!r}, only {', '.join(_LIMITS)}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise _wrong(f"limits: {name}", "a whole number", value)
    return max(-(2**63), min(int(value), 2**63 - 1))


def to_options(given: Mapping[str, Any]) -> tuple[_native.Options, dict[str, Any]]:
    """From all of a session's keyword arguments.

    Also gives them as plain data that shares nothing with the caller's, for a pickle.
    """
    scalars: dict[str, Callable[[str, object], Any]] = {
        "backend": to_word,
        "device": to_integer,
        "precision": to_word,
        "threads": _or_none(to_integer),
        "fuse": to_switch,
        "fallback": to_switch,
        "outputs": _or_none(to_names),
        "seed": _or_none(to_seed),
        "tune": to_switch,
    }
    plain = {name: convert(name, given[name]) for name, convert in scalars.items()}
    options = _native.Options(**{**plain, "outputs": plain["outputs"] or []})
    options.raw = plain["raw"] = to_switch("raw", given["raw"])
    options.map_weights = plain["map_weights"] = to_switch("map_weights", given["map_weights"])
    if given["scales"] is not None:
        plain["scales"] = _add_scales(options, given["scales"])
    if given["cache_dir"] is not None:
        folder = to_folder("cache_dir", given["cache_dir"])
        options.set_cache_dir(folder)
        plain["cache_dir"] = os.fsdecode(folder)

    def entries(option: str) -> Any:
        plain[option] = {}
        return () if given[option] is None else items_of(given[option], option)

    for name, image in entries("images"):
        fields = to_image(f'images: "{name}"', image)
        options.add_image(name, *fields)
        plain["images"][name] = dict(zip(_IMAGE_DEFAULTS, fields, strict=True))
    for name, value in entries("constants"):
        plain["constants"][name] = _add_constant(options, name, value)
    for output, name in entries("state"):
        options.add_state(output, name)
        plain["state"][output] = name
    for name, samples in entries("context"):
        plain["context"][name] = to_integer("context", samples)
        options.add_context(name, plain["context"][name])
    for name, limit in entries("limits"):
        plain["limits"][name] = _to_limit(name, limit)
        setattr(options.limits, name, plain["limits"][name])
    return options, plain


def _or_none(convert: Callable[[str, object], Any]) -> Callable[[str, object], Any]:
    return lambda name, value: None if value is None else convert(name, value)


def to_timeout(value: object) -> float | None:
    return None if value is None else to_real("timeout", value, "a number of seconds")
