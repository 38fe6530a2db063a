"""Fourier transforms, windows and mel filters, against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

from ops.graphs import BACKENDS, Call, assert_same, floats, normal

pytestmark = pytest.mark.parametrize("backend", BACKENDS)

# Every small radix, large primes and their multiples, and the lengths of audio front ends.
LENGTHS = [*range(1, 41), 74, 97, 222, 400, 512, 961, 1024, 1031]


def parts(z):
    return np.stack([z.real, z.imag], -1)


def assert_exact(got, want, note=""):
    assert_same(got, [want], 1e-12, 1e-11, note)


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("real", [True, False])
def test_a_transform_of_any_length(real, inverse, backend):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        z = rng.standard_normal((2, length)) + (0 if real else 1j * rng.standard_normal(length))
        got = Call("DFT", z[..., None] if real else parts(z), inverse=inverse).run(backend)
        assert_exact(got, parts(np.fft.ifft(z) if inverse else np.fft.fft(z)), f"length {length}")


@pytest.mark.parametrize("axis", [0, 1, -2, -4])
@pytest.mark.parametrize("length", [1, 2, 5, 6, 12, 37])
def test_one_sided_transforms_cut_or_pad_any_axis(length, axis, backend):
    x, y = np.random.default_rng(1).standard_normal((2, 5, 6, 7))
    rest = np.array(length), np.array(axis)
    along = axis % 4
    spectrum = Call("DFT", x[..., None], *rest, onesided=1).run(backend)
    assert_exact(spectrum, parts(np.fft.rfft(x, length, along)))
    signal = Call("DFT", parts(x + 1j * y), *rest, onesided=1, inverse=1).run(backend)
    assert_exact(signal, np.fft.irfft(x + 1j * y, length, along)[..., None])


def test_the_default_axis_was_1_before_opset_20(backend):
    x = np.random.default_rng(2).standard_normal((2, 3, 4))
    for opset, axis in [(17, 1), (20, 2)]:
        got = Call("DFT", x[..., None], opset=opset).run(backend)
        assert_exact(got, parts(np.fft.fft(x, axis=axis)))


def test_a_long_prime_length_is_not_quadratic(backend):
    """It would take 2^36 multiplications."""
    x = np.random.default_rng(3).standard_normal(262147)
    assert_same(Call("DFT", x[:, None]).run(backend), [parts(np.fft.fft(x))], 1e-9, 1e-9)


def test_a_nan_stays_in_its_own_signal(backend):
    [y] = Call("DFT", floats([[np.nan, 1], [3, 1]], 2, 2, 1)).run(backend)
    assert np.isnan(y[0, :, 0]).all()
    assert y[1].tolist() == [[4, 0], [2, 0]]


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-11), ("f2", 1e-3)])
@pytest.mark.parametrize(("length", "step"), [(400, 160), (512, 128), (37, 50), (1100, 1)])
def test_short_time_transform(length, step, dtype, tolerance, backend):
    x = normal(np.random.default_rng(4), 2, 1100, 2).astype(dtype)
    window = np.hanning(length).astype(dtype)
    frames = np.lib.stride_tricks.sliding_window_view(x.astype("f8"), length, 1)[:, ::step]
    real = np.fft.rfft(frames[:, :, 0] * window)
    both = np.fft.fft(frames[:, :, 0] + 1j * frames[:, :, 1])
    for call, want in [
        (Call("STFT", x[..., :1], np.array(step), window), real),
        (Call("STFT", x[..., 0], np.array(step), window, np.array(length)), real),
        (Call("STFT", x, np.array(step), None, np.array(length), onesided=0), both),
    ]:
        assert_same(call.run(backend), [parts(want).astype(dtype)], tolerance, tolerance)


@pytest.mark.parametrize("size", [0, 1, 2, 9, 400])
@pytest.mark.parametrize(
    ("op", "symmetric"),
    [("HannWindow", np.hanning), ("HammingWindow", np.hamming), ("BlackmanWindow", np.blackman)],
)
def test_windows(op, symmetric, size, backend):
    periodic = Call(op, np.array(size), opset=29).run(backend)
    assert_same(periodic, [floats(symmetric(size + 1)[:-1])], atol=1e-7)
    whole = Call(op, np.array(size), opset=29, periodic=0, output_datatype=TensorProto.DOUBLE)
    assert_same(whole.run(backend), [symmetric(size)], atol=1e-7)


@pytest.mark.parametrize(
    ("bands", "length", "rate", "lowest", "highest"),
    [(80, 400, 16000, 0, 8000), (64, 1024, 22050, 50, 11025), (40, 33, 8000, 125, 3800)],
)
def test_mel_weights(bands, length, rate, lowest, highest, backend):
    sizes = map(np.array, [bands, length, rate])
    call = Call("MelWeightMatrix", *sizes, floats(lowest), floats(highest))
    assert_same(call.run(backend), call.run_onnxruntime())
