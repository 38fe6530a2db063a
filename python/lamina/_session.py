"""Loading a model and running it."""

import json
import math
import operator
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, overload

import numpy as np

from . import _native
from ._arrays import Array, DType, Form, Tagged, dtype_of, form_of, items_of, tag_buffer, tag_feeds
from ._device import DeviceTensor
from ._errors import InvalidInput, InvalidModel, Unsupported
from ._options import to_integer, to_new_file, to_options, to_real, to_switch, to_timeout
from ._source import HeldFile, Source, unpacked

# Stored pickles hold it, and each version must keep opening.
_PICKLE_VERSION = 1


@dataclass(frozen=True)
class ValueInfo:
    """What is known of an input or output before a run.

    Each axis of `shape` is a size, a name such as "batch", or None. `shape` or `dtype` is itself
    None if the file does not state it. A `sequence` is a list of such arrays. An `optional` input
    may be left out, and an `optional` output may be None.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    sequence: bool = False
    optional: bool = False


def _describe(values: "list[_native.Value]") -> list[ValueInfo]:
    return [
        ValueInfo(name, dtype_of(code) if code else None, shape, *kind)
        for name, code, shape, *kind in values
    ]


class Session:
    """A loaded model. Any number of threads may use it at once, and so may a forked child.

    Its pickle holds the whole model and the options.

    Args:
        model: A path, or the bytes of a file that has no external data.
        backend: "cpu"; "cuda", "gles", "opencl" or "vulkan" for a GPU; "int16" for integer
            arithmetic; or "reference": plain loops, slow and simple to trust.
        device: Which of the backend's devices.
        precision: Never lowered unasked. On a GPU, "f16" stores tensors in 16 bits. On CUDA,
            "tf32" lets tensor cores round the factors of a product, and so does "bf16" on a CPU
            with AVX-512 BF16 or AMX.
        threads: The most that one run uses. By default `LAMINA_THREADS`, else every usable core.
        fuse: If false, each node is a step, and nothing is folded into weights.
        fallback: If false, a node that the backend lacks is an error rather than a slow step.
        outputs: The tensors to compute, intermediate ones too. By default the model's outputs.
            An input that these do not need becomes optional.
        constants: Inputs that are fixed for good, and folded: {"sr": 16000}.
        images: The inputs and outputs that are passed as uint8 pixels, [N, H, W, bytes]:
            {"x": {"format": "bgra", "mean": 127.5, "scale": 1 / 127.5}}. Formats are grey, rgb,
            bgr, rgba and bgra. The other keys are "flip", "noise_std" and "noise_size".
        state: For streams: each output's name, with the input that it becomes in the next frame.
        context: For streams: how many of an input's last samples go before each frame.
        scales: For "int16": {"input name": scale}, the path of a scales.json, or what
            `calibrate` gave.
        raw: For "int16": float32 inputs, outputs and state are passed as their integers.
        seed: For random operators. By default each session draws its own.
        cache_dir: Where compiled GPU kernels and tuned tiles are kept; "" for nowhere. By default
            `LAMINA_CACHE_DIR`, else "lamina" in the user's cache folder.
        tune: On a GPU, times the tile sizes of each new kind of layer, and remembers the fastest.
        map_weights: Reads aligned weights, such as external data, from their files rather than
            copying them. The files must then stay unchanged.
        limits: Any of "tensor_bytes", "memory_bytes", "nodes" and "loop_trips", past which a model
            is refused.
    """

    _calibrates = False

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | bytearray | memoryview,
        *,
        backend: str = "cpu",
        device: int = 0,
        precision: str = "f32",
        threads: int | None = None,
        fuse: bool = True,
        fallback: bool = True,
        outputs: Iterable[str] | None = None,
        constants: Mapping[str, Any] | None = None,
        images: Mapping[str, Mapping[str, Any]] | None = None,
        state: Mapping[str, str] | None = None,
        context: Mapping[str, int] | None = None,
        scales: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        raw: bool = False,
        seed: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        tune: bool = False,
        map_weights: bool = False,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        options, self._options = to_options(locals())
        options.calibrate = self._calibrates
        self._path: str | None = None
        if isinstance(model, str | os.PathLike):
            path = _encode_path(model)
            self._path = os.path.realpath(os.fsdecode(model))
            self._source = Source(HeldFile(self._path))
            self._native = _native.Session.from_path(path, options)
            places = json.loads(self._native.info())["external_data"]
            self._source.add_external_data(places, Path(self._path).parent)
        else:
            content = model if type(model) is bytes else bytes(_view_bytes(model))
            self._source = Source(content)
            self._native = _native.Session.from_bytes(memoryview(content), options)
        self._dtypes = {v.name: form_of(v.dtype, v.sequence, v.optional) for v in self.inputs}

    def __getstate__(self) -> dict[str, Any]:
        own = ("_options", "_path", "_source", "_native", "_dtypes")
        return {
            "version": _PICKLE_VERSION,
            "options": self._options,
            "attributes": {name: value for name, value in vars(self).items() if name not in own},
            **self._source.contents(),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise Unsupported(
                f"the session was pickled in version {state['version']} of the format, and this "
                f"release reads version {_PICKLE_VERSION}; upgrade Lamina"
            )
        with unpacked(state["model"], state["external_data"]) as model:
            Session.__init__(self, model, **state["options"])
            self._source.outlive_files()
        vars(self).update(state["attributes"])

    def __copy__(self) -> "Session":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @property
    def inputs(self) -> list[ValueInfo]:
        """What a run must be fed."""
        return _describe(self._native.inputs())

    @property
    def outputs(self) -> list[ValueInfo]:
        """What a run gives."""
        return _describe(self._native.outputs())

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`."""
        return self._native.metadata()

    @overload
    def run(
        self,
        feeds: Mapping[str, Any],
        *,
        keep_on_device: Literal[False] = False,
        timeout: float | None = None,
    ) -> dict[str, Array]: ...

    @overload
    def run(
        self, feeds: Mapping[str, Any], *, keep_on_device: bool, timeout: float | None = None
    ) -> dict[str, Array | DeviceTensor]: ...

    def run(
        self,
        feeds: Mapping[str, Any],
        *,
        keep_on_device: bool = False,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Gives new arrays for the outputs, in the model's order.

        A feed is a NumPy array, a `DeviceTensor` or a DLPack tensor of the input's type, or
        Python numbers. With `keep_on_device`, what a GPU computed comes as a `DeviceTensor`, and
        the run does not wait for it. After `timeout` seconds, the run raises `Cancelled`.
        """
        keeps = keep_on_device is not False and to_switch("keep_on_device", keep_on_device)
        return self._native.run(tag_feeds(feeds, self._dtypes), keeps, to_timeout(timeout))

    def prepare(self, shapes: Mapping[str, Sequence[int]] | None = None) -> "Runner":
        """Plans, packs and warms up for these input shapes. A fixed shape may be left out."""
        items = () if shapes is None else items_of(shapes, "shapes")
        native = self._native.prepare([(name, _to_shape(name, shape)) for name, shape in items])
        return Runner(native, self._dtypes)

    def stream(self, initial: Mapping[str, Any] | None = None) -> "Stream":
        """A new stream, whose state starts as given, by input, and else as zeros."""
        state = [] if initial is None else _tag_state(initial, self._dtypes)
        return Stream(self._native.stream(state), self._dtypes)

    def run_streams(
        self, streams: Iterable["Stream"], feeds: Iterable[Mapping[str, Any]]
    ) -> list[dict[str, Array]]:
        """Runs a frame of each stream, and gives each the results that it would get alone.

        Streams run as one batch wherever that is sure to keep them apart. If this raises an error,
        no stream has changed.
        """
        members = list(streams) if isinstance(streams, Iterable) else [None]
        natives = [stream._native for stream in members if isinstance(stream, Stream)]
        if len(natives) != len(members):
            raise InvalidInput("streams must be a list of what Session.stream gives")
        if isinstance(feeds, Mapping) or not isinstance(feeds, Iterable):
            raise InvalidInput("feeds must be a list with one dict for each stream")
        frames = [tag_feeds(frame, self._dtypes) for frame in feeds]
        return self._native.run_streams(natives, frames)

    def explain(self, feeds: Mapping[str, Any], *, weights: bool = False) -> dict[str, Any]:
        """The steps that a run on these inputs takes, and why a node is not fused or not run.

        With `weights`, each step of the int16 backend has its integer weights.
        """
        tagged = tag_feeds(feeds, self._dtypes)
        return dict(json.loads(self._native.explain(tagged, to_switch("weights", weights))))

    def verify(
        self,
        feeds: Mapping[str, Any],
        *,
        tolerance: float | None = None,
        expect: Mapping[str, Any] | None = None,
        reduce: str | os.PathLike[str] | None = None,
    ) -> dict[str, Any]:
        """Checks each step of a real run against the file's own nodes in plain loops.

        Args:
            feeds: As for `run`.
            tolerance: The relative L2 error that floating-point values may have. By default 1e-4,
                or 5e-3 for float16 and 2e-2 for bfloat16. On "int16" it is 1e-2.
            expect: What some of the outputs should be, by name.
            reduce: Where to write the first step at fault, as an ONNX file that holds its inputs.
        """
        path = None if reduce is None else to_new_file("reduce", reduce)
        if path is not None and os.path.realpath(path) == self._path:
            raise InvalidInput(f'reduce "{path}" would replace the model')
        text, file = self._native.verify(
            tag_feeds(feeds, self._dtypes),
            None if tolerance is None else to_real("tolerance", tolerance),
            [] if expect is None else _tag_expected(expect),
            path is not None,
        )
        if path is not None and file:
            _write_whole(path, file)
        return {**json.loads(text), "reduced": str(path) if file else None}

    def profile(
        self,
        feeds: Mapping[str, Any],
        *,
        warmup: int = 3,
        runs: int = 20,
        trace: bool = False,
        texture: bool = False,
    ) -> dict[str, Any]:
        """All of `explain`, the time of whole runs, and each step's against the machine's limits.

        With `trace`, the key "trace" holds a few runs step by step; saved as JSON, they open in
        Perfetto. With `texture`, on "gles", the `images` of four bytes are passed as textures.
        """
        warmup, runs = to_integer("warmup", warmup), to_integer("runs", runs)
        tagged = tag_feeds(feeds, self._dtypes)
        trace, texture = to_switch("trace", trace), to_switch("texture", texture)
        return dict(json.loads(self._native.profile(tagged, warmup, runs, trace, texture)))


class Runner:
    """A model planned for one set of input shapes, from `Session.prepare`.

    It serves one thread at a time.
    """

    def __init__(self, native: _native.Runner, dtypes: Mapping[str, Form]) -> None:
        self._native = native
        self._dtypes = dtypes
        self._sized: list[tuple[str, int, DType, Any]] = [
            (name, code, dtype_of(code), shape)
            for name, code, shape, *kind in native.outputs()
            if code
            and not any(kind)
            and shape is not None
            and all(isinstance(size, int) for size in shape)
        ]

    @property
    def outputs(self) -> list[ValueInfo]:
        """The real shapes. An axis whose size depends on data is None."""
        return _describe(self._native.outputs())

    def run(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Gives all outputs, in the model's order.

        Args:
            feeds: As for `Session.run`, in the prepared shapes.
            out: Buffers to write outputs into; their results are views of them, and the others
                are new arrays. A buffer has its output's type and shape. If that shape depends on
                data, the buffer is contiguous and at least large enough. For the cuda backend it
                may be a DLPack tensor on that device.
            timeout: Seconds after which the run raises `Cancelled`.
        """
        timeout = to_timeout(timeout)
        buffers = [] if out is None else [tag_buffer(*item) for item in items_of(out, "out")]
        for name, code, dtype, shape in self._sized:
            if out is None or name not in out:
                buffers.append((name, code, np.empty(shape, dtype)))
        results = self._native.run(tag_feeds(feeds, self._dtypes), buffers, timeout)
        for name, _, buffer in buffers:
            if out is not None and isinstance(buffer, _native.CudaView):
                buffer = out[name]
            shape = results[name]
            if shape == buffer.shape:
                results[name] = buffer
            else:
                results[name] = buffer.reshape(-1)[: math.prod(shape)].reshape(shape)
        return results

    def cancel(self) -> None:
        """From any thread: makes the run in progress raise `Cancelled`."""
        self._native.cancel()


class Stream:
    """Carries a session's `state` and `context` from frame to frame. From `Session.stream`.

    It serves one thread at a time.
    """

    def __init__(self, native: _native.Stream, dtypes: Mapping[str, Form]) -> None:
        self._native = native
        self._dtypes = dtypes

    @property
    def inputs(self) -> list[ValueInfo]:
        """The session's without the state. An input of fixed length is shorter by its context."""
        return _describe(self._native.inputs())

    @property
    def outputs(self) -> list[ValueInfo]:
        """The session's without the state."""
        return _describe(self._native.outputs())

    @property
    def state(self) -> dict[str, Array]:
        """A copy of all that is carried, by input: each state, and the samples of each context.

        Assign a whole dict to change it; what that leaves out starts as zeros.
        """
        return self._native.state()

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        self._native.set_state(_tag_state(state, self._dtypes))

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Runs the next frame, and gives the outputs that are no state.

        A run that fails leaves the state as it was.
        """
        return self._native.run(tag_feeds(feeds, self._dtypes))

    def reset(self) -> None:
        """Goes back to the initial state."""
        self._native.reset()

    def __reduce__(self) -> NoReturn:
        # A shallow copy would advance whenever this one did.
        raise TypeError("a stream cannot be copied or pickled; use session.stream(stream.state)")


def _tag_state(state: Mapping[str, Any], dtypes: Mapping[str, Form]) -> list[Tagged]:
    return tag_feeds(dict(items_of(state, "a stream's state")), dtypes)


def _tag_expected(expect: Mapping[str, Any]) -> list[Tagged]:
    on_host = {
        name: value.numpy() if isinstance(value, DeviceTensor) else value
        for name, value in items_of(expect, "expect")
    }
    return tag_feeds(on_host, {})


def _encode_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidModel("a path cannot hold a null character; pass a file's content as bytes")
    return encoded


def _view_bytes(model: Any) -> memoryview:
    try:
        return memoryview(model).cast("B")
    except TypeError:
        raise InvalidModel(
            f"the model must be a path or contiguous bytes, not {type(model).__name__}"
        ) from None


def _to_shape(name: str, shape: Sequence[int]) -> list[int]:
    try:
        return [operator.index(size) for size in shape]
    except TypeError:
        raise InvalidInput(f'the shape of "{name}" must be whole numbers, not {shape!r}') from None


def _write_whole(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        draft.replace(path)
