"""`InferenceSession`, over `lamina.Session`."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import Array
from .._errors import Error
from .._session import Session, ValueInfo
from ._binding import IOBinding, OrtValue
from ._errors import Fail, InvalidArgument, InvalidProtobuf, NoSuchFile, translate
from ._metadata import ModelMetadata, NodeArg, node_arg, read_metadata
from ._options import (
    CPU_PROVIDER,
    RunOptions,
    SessionOptions,
    missing_providers,
    warn_ignored,
)

Model = str | os.PathLike[str] | bytes

# They steer ONNX Runtime's optimiser, and its retreat from a provider that fails.
_TUNING_ARGUMENTS = {"disabled_optimizers", "enable_fallback"}

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Makes the random operators of later sessions repeatable. Their values are Lamina's own."""
    global _seed
    _seed = seed


class InferenceSession:
    """A loaded model. Any number of threads may use it at once."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Iterable[Any] | None = None,
        provider_options: object = None,
        **kwargs: object,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        for provider in missing_providers(providers):
            warn_ignored(f"{provider}, and runs on the CPU")
        for argument in sorted(kwargs.keys() - _TUNING_ARGUMENTS):
            warn_ignored(f"the argument {argument}")
        if options.enable_profiling:
            warn_ignored("enable_profiling; `lamina bench --steps` times each step")
        if options.optimized_model_filepath:
            warn_ignored("optimized_model_filepath, and writes no file")

        self._metadata = _metadata_of(path_or_bytes)
        # ONNX Runtime takes its default for a negative count too.
        threads = options.intra_op_num_threads if options.intra_op_num_threads > 0 else None
        try:
            self._session = Session(path_or_bytes, threads=threads, seed=_seed)
        except Error as error:
            raise translate(error) from None
        self._metadata.custom_metadata_map = self._session.metadata
        self._inputs = {value.name: value for value in self._session.inputs}
        self._required = [name for name, value in self._inputs.items() if not value.optional]
        self._outputs = {value.name: value for value in self._session.outputs}
        self._sizes = dict(options._sizes)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all if none is named. All are computed either way."""
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list, such as [{output_names!r}]")
        for name in output_names or ():
            if name not in self._outputs:
                raise InvalidArgument(f'the model has no output "{name}": {list(self._outputs)}')
        if missing := [name for name in self._required if name not in input_feed]:
            raise ValueError(f"the inputs {missing} are missing; given are {list(input_feed)}")
        feeds = {
            name: _adapt(value, self._inputs.get(name))
            for name, value in input_feed.items()
            if value is not None
        }

        _check_not_terminated(run_options)
        try:
            results = self._session.run(feeds)
        except Error as error:
            raise translate(error) from None
        _check_not_terminated(run_options)
        return [results[name] for name in output_names or self._outputs]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._buffers:
            raise InvalidArgument("no output is bound")
        iobinding._store(self.run(list(iobinding._buffers), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(value, self._sizes) for value in self._inputs.values()]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(value, self._sizes) for value in self._outputs.values()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: Lamina folds and packs every weight."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Iterable[Any] | None = None, provider_options: object = None
    ) -> None:
        for provider in missing_providers(providers):
            warn_ignored(f"{provider}, and runs on the CPU")

    def disable_fallback(self) -> None:
        """Does nothing: with one provider there is no other to fall back to."""

    def enable_fallback(self) -> None:
        """Does nothing: with one provider there is no other to fall back to."""


def _metadata_of(model: Model) -> ModelMetadata:
    if isinstance(model, bytes):
        return read_metadata(io.BytesIO(model))
    try:
        with Path(model).open("rb") as file:
            return read_metadata(file)
    except OSError as error:
        raise NoSuchFile(f"{model}: {error.strerror}") from None
    except InvalidProtobuf as error:
        raise InvalidProtobuf(f"{model}: {error}") from None


def _check_not_terminated(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise Fail("the run was stopped by RunOptions.terminate")


def _adapt(value: Any, declared: ValueInfo | None) -> Any:
    """Takes what ONNX Runtime takes and `Session.run` does not, if no value changes by it."""
    if isinstance(value, OrtValue):
        value = value.numpy()
    if declared is None or declared.sequence:
        return value
    if isinstance(value, list):
        value = _from_list(value, declared)
    # ONNX Runtime does not check a scalar's rank, and clients have come to rely on that.
    if declared.shape == () and isinstance(value, np.ndarray) and value.size == 1:
        return value.reshape(())
    return value


def _from_list(values: list[Any], declared: ValueInfo) -> Array:
    """A list takes the input's type, even if it holds arrays of another."""
    try:
        given = np.asarray(values)
        with np.errstate(invalid="ignore"):
            array = given.astype(declared.dtype or given.dtype, copy=False)
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f'"{declared.name}" is not an array: {error}') from None
    if array.dtype.kind in "biu" and not np.array_equal(array, given):
        raise InvalidArgument(
            f'the model takes "{declared.name}" as {array.dtype}, which cannot hold these values'
        )
    return array
