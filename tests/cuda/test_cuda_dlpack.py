"""DLPack tensors on a CUDA device, from a library that is made of Lamina's own results."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina
from python import tiny_models

MODEL = tiny_models.convolutions()
X = np.random.default_rng(0).normal(size=(1, 4, 5, 7)).astype("float32")
PER_THREAD_STREAM = 2


class Header(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def header_of(capsule):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return Header.from_address(pointer(capsule, b"dltensor"))


class Foreign:
    """Another library's tensor, which knows only the older form of `__dlpack__`."""

    device = 0

    def __init__(self, change=lambda header: None):
        session = lamina.Session(MODEL, backend="cuda")
        self.memory = session.run({"x": X}, keep_on_device=True)["y"]
        self.shape = X.shape
        self.change = change
        self.streams = []

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.memory.__dlpack__(stream=stream)
        self.change(header_of(capsule))
        return capsule


def on_cpu(x):
    return lamina.Session(MODEL).run({"x": x})["y"]


def test_a_kept_result_exports_its_own_memory():
    kept = Foreign().memory
    assert kept.__dlpack_device__() == (2, 0)
    first, second = kept.__dlpack__(), kept.__dlpack__(stream=-1, copy=False, max_version=(1, 0))
    assert header_of(first).data == header_of(second).data
    assert tuple(header_of(first).device) == (2, 0)
    assert_array_equal(np.from_dlpack(kept, device="cpu"), kept.numpy(), strict=True)
    with pytest.raises(BufferError, match="only to the host"):
        kept.__dlpack__(dl_device=(2, 1))


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_a_tensor_is_a_feed(backend):
    feed = Foreign()
    got = lamina.Session(MODEL, backend=backend).run({"x": feed})["y"]
    assert_allclose(got, on_cpu(feed.memory.numpy()), 1e-4, 1e-4)
    assert feed.streams == [1]


def test_a_tensor_is_a_buffer_and_its_strides_and_offset_count():
    def mirror(header):
        header.byte_offset, header.strides[3] = 6 * 4, -1

    feed, buffer = Foreign(mirror), Foreign()
    runner = lamina.Session(MODEL, backend="cuda").prepare({"x": X.shape})
    assert runner.run({"x": feed}, out={"y": buffer})["y"] is buffer
    assert_allclose(buffer.memory.numpy(), on_cpu(feed.memory.numpy()[..., ::-1]), 1e-4, 1e-4)
    runner.run({"x": X}, out={"y": feed})
    assert_allclose(feed.memory.numpy()[..., ::-1], on_cpu(X), 1e-4, 1e-4)


def test_a_tensor_of_pytorch_goes_on_its_current_stream(monkeypatch):
    stream = SimpleNamespace(cuda_stream=PER_THREAD_STREAM)
    cuda = SimpleNamespace(current_stream=lambda _: stream, device=nullcontext)
    torch = SimpleNamespace(Tensor=Foreign, cuda=cuda)
    monkeypatch.setitem(sys.modules, "torch", torch)
    feed = Foreign()
    got = lamina.Session(MODEL, backend="cuda").run({"x": feed}, keep_on_device=True)["y"]
    assert_allclose(got.numpy(), on_cpu(feed.memory.numpy()), 1e-4, 1e-4)
    assert feed.streams == [PER_THREAD_STREAM]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("code", 5, "not of a type"),
        ("code", 0, "must be float32"),
        ("byte_offset", 2, "not aligned"),
        ("data", X.ctypes.data, "not in the memory of a CUDA device"),
    ],
    ids=["complex", "integer", "misaligned", "host"],
)
def test_an_unfit_tensor_is_refused(field, value, message):
    feed = Foreign(lambda header: setattr(header, field, value))
    with pytest.raises(lamina.InvalidInput, match=f'"x".*{message}'):
        lamina.Session(MODEL, backend="cuda").run({"x": feed})


def test_only_the_cuda_backend_writes_one():
    runner = lamina.Session(MODEL).prepare({"x": X.shape})
    with pytest.raises(lamina.InvalidInput, match="does not run on"):
        runner.run({"x": X}, out={"y": Foreign()})


@pytest.mark.parametrize("precision", ["f32", "f16", "tf32"])
def test_the_reports_name_the_precision(precision):
    session = lamina.Session(MODEL, backend="cuda", precision=precision)
    assert session.explain({"x": Foreign()})["precision"] == precision
    assert session.verify({"x": Foreign()})["ok"]
