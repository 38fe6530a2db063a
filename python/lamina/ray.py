"""Running a model over a dataset with Ray Data."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import Array, adopt_type
from ._errors import Error, InvalidInput
from ._session import Session, ValueInfo

__all__ = ["Predictor"]


class Predictor:
    """For `map_batches`: adds a column for each of the model's outputs.

        dataset.map_batches(Predictor, fn_constructor_args=(session,), batch_size=32)

    Each row gets what it would get alone, so neither the size of a batch nor a retry changes a
    result, unless the model draws random numbers. Rows of one shape run as one batch wherever that
    is sure to keep them apart.

    Args:
        model: A session or a file's bytes, which Ray carries to the workers; or a path that each
            of them can read.
        columns: The column for each input that is not named like its own: {"x": "image"}.
        keep_inputs: Whether the columns that the model reads stay. All others do.
        options: Those of `Session`. `threads` is by default the CPUs that Ray gave the worker.
    """

    def __init__(
        self,
        model: Session | str | os.PathLike[str] | bytes,
        *,
        columns: Mapping[str, str] | None = None,
        keep_inputs: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(model, Session):
            state = model.__getstate__()
            state["options"] = _with_threads({**state["options"], **options})
            self._session = Session.__new__(Session)
            self._session.__setstate__(state)
        else:
            self._session = Session(model, **_with_threads(options))
        self._inputs = {value.name: value for value in self._session.stream().inputs}
        self._columns = {name: name for name in self._inputs} | dict(columns or {})
        if unknown := self._columns.keys() - self._inputs.keys():
            raise InvalidInput(
                f"columns: the model has no input {sorted(unknown)}; it has {list(self._inputs)}"
            )
        self._keeps_inputs = keep_inputs
        self._batched_outputs: set[str] | None = None

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Takes and gives NumPy's format, which is Ray's default."""
        fed = {}
        for name, column in self._columns.items():
            if column in batch:
                fed[name] = batch[column]
            elif not self._inputs[name].optional:
                raise InvalidInput(
                    f'the batch has no column "{column}", only {list(batch)}; '
                    f'name one with columns={{"{name}": ...}}'
                )
        kept = {
            column: values
            for column, values in batch.items()
            if self._keeps_inputs or column not in self._columns.values()
        }
        frames = [
            {name: _to_feed(self._inputs[name], cell) for name, cell in zip(fed, row, strict=True)}
            for row in zip(*fed.values(), strict=True)
        ]
        if not frames:
            return kept | {v.name: np.empty(0, v.dtype) for v in self._session.stream().outputs}
        try:
            results = self._session.run_streams([self._session.stream() for _ in frames], frames)
        except Error as error:
            raise type(error)(
                re.sub(r"^stream (\d+)", r"row \1 of the batch", str(error))
            ) from None
        # A row that brought its own first axis keeps it.
        is_bare = [
            any(np.ndim(fed[name][row]) < feed.ndim for name, feed in frame.items())
            for row, frame in enumerate(frames)
        ]
        if self._batched_outputs is None:
            self._batched_outputs = self._outputs_with_a_batch_axis(frames[0])
        for name in results[0]:
            if name in kept:
                raise InvalidInput(f'the output "{name}" would replace a column; rename that first')
            cells = [result[name] for result in results]
            if name in self._batched_outputs:
                cells = [
                    cell[0] if bare and cell.shape[:1] == (1,) else cell
                    for cell, bare in zip(cells, is_bare, strict=True)
                ]
            kept[name] = _to_column(cells)
        return kept

    def _outputs_with_a_batch_axis(self, frame: Mapping[str, Array]) -> set[str]:
        """A result cannot tell: a list of detections may also happen to have one."""
        batch_sizes = {1, *(value.shape[0] for value in self._inputs.values() if value.shape)}
        values = self._session.outputs
        names = {v.name for v in values if v.shape and v.shape[0] in batch_sizes - {None}}
        try:
            values = self._session.prepare({name: a.shape for name, a in frame.items()}).outputs
        except Error:
            return names  # Only a stream knows the shape of its state.
        return names | {value.name for value in values if value.shape and value.shape[0] == 1}


def _with_threads(options: dict[str, Any]) -> dict[str, Any]:
    """Each worker sees all of its machine's cores, and must not take them."""
    ray = sys.modules.get("ray")
    if options.get("threads") is not None or ray is None or not ray.is_initialized():
        return options
    context = ray.get_runtime_context()
    if context.get_task_id() is None:
        return options
    return {**options, "threads": max(1, int(context.get_assigned_resources().get("CPU", 1)))}


def _to_feed(value: ValueInfo, cell: Any) -> Array:
    """A batch of one. Ray holds Python's numbers in 64 bits, so types convert as those do."""
    array = np.asarray(cell)
    if value.shape is None or array.ndim == len(value.shape) - 1:
        array = array[np.newaxis]
    if value.dtype is not None and array.dtype != value.dtype and array.itemsize == 8:
        return adopt_type(value.name, array, value.dtype)
    return array


def _to_column(cells: list[Array]) -> Array:
    if len({np.shape(cell) for cell in cells}) == 1:
        return np.stack(cells)
    ragged = np.empty(len(cells), object)
    for row, cell in enumerate(cells):
        ragged[row] = cell
    return ragged
