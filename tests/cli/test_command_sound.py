"""WAV files, in and out."""

import struct
import wave
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from python import tiny_models

# Eight bits hold these exactly.
RAMP = np.arange(-128, 128) / 128
STEREO = np.stack([RAMP, RAMP[::-1] / 2 // 2**-7 / 128], axis=1)
MONO = tiny_models.identity([1, None])


def wav(samples, bits=16, floating=False, extensible=False, rate=16000, length=None):
    """A file's bytes, from samples [time] or [time, channels]. The header claims `length`."""
    channels = samples.size // max(len(samples), 1) or 1
    if floating:
        data = samples.astype(f"<f{bits // 8}").tobytes()
    else:
        whole = (samples * 2 ** (bits - 1) + (128 if bits == 8 else 0)).astype("<i4")
        data = whole.reshape(-1, 1).view("uint8")[:, : bits // 8].tobytes()
    tag, block = 3 if floating else 1, channels * bits // 8
    form = struct.pack(
        "<HHIIHH", 0xFFFE if extensible else tag, channels, rate, rate * block, block, bits
    )
    if extensible:
        form += struct.pack("<HHIH", 22, bits, 0, tag) + bytes.fromhex(
            "000000001000800000aa00389b71"
        )
    head = b"WAVEfmt " + struct.pack("<I", len(form)) + form + b"junk\3\0\0\0abc\0data"
    length = len(data) if length is None else length
    riff = min(len(head) + 4 + length, 2**32 - 1)
    return b"RIFF" + struct.pack("<I", riff) + head + struct.pack("<I", length) + data


def saved(content, name="x.wav"):
    Path(name).write_bytes(content)
    return name


def written(name="y.wav"):
    with wave.open(name) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        return file.getframerate(), samples.reshape(-1, file.getnchannels())


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(
    ("bits", "floating"),
    [(8, False), (16, False), (24, False), (32, False), (32, True), (64, True)],
)
def test_reads_every_kind_of_sample(command, bits, floating, extensible):
    file = saved(wav(STEREO, bits, floating, extensible))
    assert_array_equal(command.seen(file, shape=[2, None]), STEREO.T)


@pytest.mark.parametrize(
    ("shape", "want"),
    [
        ([None], STEREO.mean(1)),
        ([1, None], STEREO.mean(1)[None]),
        (["batch", 1, "time"], STEREO.mean(1)[None, None]),
        ([1, None, 1], STEREO.mean(1)[None, :, None]),
        ([None, None], STEREO.T),
        ([1, 2, 256], STEREO.T[None]),
        ([1, None, 2], STEREO[None]),
    ],
)
def test_the_input_decides_the_axes(command, shape, want):
    assert_array_equal(command.seen(saved(wav(STEREO)), shape=shape), want)


def test_channels_never_change_in_silence(command):
    assert "mixed the 2 channels" in command("run", MONO, "-i", saved(wav(STEREO))).stderr
    assert command.seen("x.wav", "--mono", shape=[None, None]).shape == (1, 256)
    assert "has 1 channel," in command.error(
        "run", tiny_models.identity([2, None]), "-i", saved(wav(RAMP))
    )


def test_only_int16_takes_the_integers(command):
    assert_array_equal(command.seen(saved(wav(RAMP)), shape=[None], dtype="int16"), RAMP * 32768)
    assert "it is sound" in command.error(
        "run", tiny_models.identity([None], "int64"), "-i", "x.wav"
    )


@pytest.mark.parametrize("length", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_streamed_header_has_no_length(command, length):
    done = command("run", MONO, "-i", saved(wav(RAMP, length=length)), "-o", "y.npy")
    assert "warning" not in done.stderr
    assert_array_equal(np.load("y.npy"), [RAMP])


def test_a_cut_off_file_gives_what_it_has_with_a_warning(command):
    assert "cut off" in command("run", MONO, "-i", saved(wav(RAMP)[:-21]), "-o", "y.npy").stderr
    assert_array_equal(np.load("y.npy"), [RAMP[:-11]])


@pytest.mark.parametrize("kept", [12, 20, 36, 52, 56])
def test_a_file_without_samples_is_refused(command, kept):
    assert '"x.wav"' in command.error("run", MONO, "-i", saved(wav(RAMP)[:kept]))


@pytest.mark.parametrize(("source", "target"), [(44100, 16000), (8000, 22050)])
def test_rate_converts_and_removes_what_would_alias(command, source, target):
    def tone(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 10) / rate) / 2

    samples = tone(3000, source) + (tone(8200, source) if source > target else 0)
    got = command.seen(saved(wav(samples, 32, True, rate=source)), "--rate", target, shape=[None])
    assert_allclose(got[200:-200], tone(3000, target)[200:-200], atol=2e-4)


def test_a_rate_other_than_the_models_is_warned_of(command):
    words = ["run", tiny_models.detector(), "--set", "sr=16000", "--state", "stateN=state"]
    file = saved(wav(RAMP, rate=22050))
    assert "--rate 16000 would convert" in command(*words, "-i", file).stderr
    assert "warning" not in command(*words, "-i", file, "--rate", 16000).stderr
    other = saved(wav(RAMP), "other.wav")
    assert "--rate" in command.error(
        "run", tiny_models.sum_and_difference([1, None]), "-i", file, other
    )


@pytest.mark.parametrize("shape", [[1, 2, None], [None, 2]])
def test_sound_comes_through_unchanged(command, shape):
    command("run", tiny_models.identity(shape), "-i", saved(wav(STEREO, rate=8000)), "-o", "y.wav")
    rate, samples = written()
    assert rate == 8000
    assert_array_equal(samples, STEREO)


def test_writing_needs_a_rate_and_warns_of_clipping(command):
    np.save("x.npy", np.array([[0.5, 2, -3, np.nan]], "float32"))
    assert "--rate" in command.error("run", MONO, "-i", "x.npy", "-o", "y.wav")
    for flag in "--rate", "--output-rate":
        warnings = command("run", MONO, "-i", "x.npy", "-o", "y.wav", flag, 22050).stderr
        assert "clipped 2 of the 4" in warnings
        assert "NaN" in warnings
        assert written()[0] == 22050
        assert_array_equal(written()[1].ravel(), [0.5, 1 - 2**-15, -1, 0])


def test_what_is_no_sound_leaves_the_old_file(command):
    np.save("x.npy", np.zeros((20, 20), "float32"))
    old = saved(b"old", "y.wav")
    assert "is no sound" in command.error(
        "run", tiny_models.identity(), "-i", "x.npy", "-o", old, "--rate", 8000
    )
    assert Path(old).read_bytes() == b"old"


@pytest.mark.parametrize("kept", [12, 20, 40, 62])
def test_a_file_that_ends_in_its_header_is_called_cut_off(command, kept):
    content = wav(STEREO, bits=24, extensible=True)[:kept]
    assert "cut off" in command.error("run", MONO, "-i", saved(content))


@pytest.mark.parametrize("lost", [0, 100])
def test_rf64_is_read_and_a_cut_is_noticed(command, lost):
    plain, unknown = wav(RAMP, length=2**32 - 1), b"\xff" * 4
    sizes = struct.pack("<IQQQI", 28, len(plain) + 28, 2 * len(RAMP), len(RAMP), 0)
    content = (
        b"RF64" + unknown + b"WAVEds64" + sizes + plain[12:].replace(b"junk\3\0\0\0abc\0", b"")
    )
    done = command("run", MONO, "-i", saved(content[: len(content) - 2 * lost]), "-o", "y.npy")
    assert ("cut off" in done.stderr) == (lost > 0)
    assert_array_equal(np.load("y.npy")[0], RAMP[: len(RAMP) - lost])


@pytest.mark.parametrize("start", [b"fLaC", b"OggS", b"ID3\4", b"\xff\xfb\x90"])
def test_compressed_sound_is_named(command, start):
    assert "convert it to WAV" in command.error("run", MONO, "-i", saved(start + bytes(64)))


@pytest.mark.parametrize("samples", [RAMP[:, None], STEREO])
def test_an_open_last_axis_may_be_named_for_channels(command, samples):
    seen = command.seen(saved(wav(samples)), shape=["batch", "time", "num_channels"])
    assert_array_equal(seen, samples[None])
