"""A session's model, kept within reach for a pickle."""

import contextlib
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# An open file can be read even after it is removed, but a process may have only so many.
_MOST_HELD = 64
_held: set[int] = set()


def _release(descriptor: int) -> None:
    _held.discard(descriptor)
    os.close(descriptor)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class HeldFile:
    """A file's content as it is now, without the memory for it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stamp: tuple[int, int, int] | None = None
        self._descriptor: int | None = None
        # A file that cannot be opened gets its error from loading, or else from `read`.
        with contextlib.suppress(OSError):
            self._stamp = _stamp(Path(path).stat())
            if len(_held) < _MOST_HELD and Path(path).is_file():
                self._descriptor = os.open(path, os.O_RDONLY)
                _held.add(self._descriptor)
                weakref.finalize(self, _release, self._descriptor)

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def read(self) -> bytes:
        # Opened anew, the held file has a position that no other thread or process moves.
        path = self._path if self._descriptor is None else f"/proc/self/fd/{self._descriptor}"
        with contextlib.suppress(OSError), Path(path).open("rb") as file:
            content = file.read()
            if _stamp(os.fstat(file.fileno())) == self._stamp:
                return content
        raise pickle.PicklingError(
            f'"{self._path}" has changed or gone since the session loaded it; load it again'
        )


class Source:
    """A model's file and its external data, each held or as bytes."""

    def __init__(self, model: HeldFile | bytes) -> None:
        self._model = model
        self._external_data: dict[str, HeldFile | bytes] = {}

    def add_external_data(self, places: Mapping[str, str], folder: Path) -> None:
        for name, place in places.items():
            # The engine reports paths as text, which loses bytes that are not UTF-8.
            self._external_data[name] = HeldFile(str(folder / name) if "\ufffd" in place else place)

    def contents(self) -> dict[str, Any]:
        external_data = {name: _read(file) for name, file in self._external_data.items()}
        return {"model": _read(self._model), "external_data": external_data}

    def outlive_files(self) -> None:
        """Reads those that are not open."""

        def lasting(file: HeldFile | bytes) -> HeldFile | bytes:
            return file if isinstance(file, HeldFile) and file.is_open else _read(file)

        self._model = lasting(self._model)
        self._external_data = {name: lasting(file) for name, file in self._external_data.items()}


def _read(file: HeldFile | bytes) -> bytes:
    return file.read() if isinstance(file, HeldFile) else file


@contextlib.contextmanager
def unpacked(model: bytes, external_data: Mapping[str, bytes]) -> Iterator[bytes | Path]:
    """What a session can load. External data must be files, which last until the block ends."""
    if not external_data:
        yield model
        return
    with tempfile.TemporaryDirectory(prefix="lamina-") as folder:
        # The folder's own name is one that no file of the model has.
        path = Path(folder, Path(folder).name + ".onnx")
        path.write_bytes(model)
        for name, content in external_data.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        yield path
