"""Finding the int16 backend's scales from sample data."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import InvalidInput
from ._session import Session


class _Calibration(Session):
    _calibrates = True


def calibrate(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    recordings: Iterable[Iterable[Mapping[str, Any]]],
    **options: Any,
) -> dict[str, Any]:
    """Runs the model in float, and gives a session's `scales`. As JSON, that is a scales.json.

    Args:
        model: As for `Session`.
        recordings: Each is an iterable of feeds, and runs in a new stream.
        options: Those of `Session` that say how the model is fed: `state`, `context`, `constants`.
    """
    if isinstance(recordings, Mapping | str | bytes) or not isinstance(recordings, Iterable):
        raise InvalidInput("recordings must be a list of recordings, each a list of feeds")
    session = _Calibration(model, **{"backend": "int16", **options})
    for recording in recordings:
        if isinstance(recording, Mapping | str | bytes) or not isinstance(recording, Iterable):
            raise InvalidInput("each recording must be a list of feeds, such as [{'x': array}]")
        stream = session.stream()
        for feeds in recording:
            stream.run(feeds)
    return dict(json.loads(session._native.scales()))
