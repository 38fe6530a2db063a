"""Silero VAD in integers throughout, calibrated on one recording of synthetic speech."""

import subprocess
import wave
from importlib.metadata import distribution

import numpy as np
import pytest
from scipy.signal import resample_poly

import lamina

MODEL = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
OPTIONS = {"constants": {"sr": 16000}, "state": {"stateN": "state"}, "context": {"input": 64}}
RATE = 16000
CALIBRATION = [
    "The kettle was boiling before anyone had come downstairs",
    "Turn left at the bridge and follow the river for two miles",
    "Nobody knew why the clock had stopped at a quarter past six",
    "Could you send me the figures for March and April",
]
OTHER = [
    "A thin layer of frost covered the garden that morning",
    "Set a timer for eleven minutes",
    "She found the missing key inside an old blue jacket",
    "What is the weather going to be like on Thursday",
    "The orchestra tuned their instruments while the hall filled up",
    "Stop",
]
VOICES = ["en-us+f3", "en-gb-scotland", "en-us+m7", "en-gb+f5", "de"]


def speech(sentences, voices, rng, folder):
    """With pauses between the sentences."""
    parts = []
    for voice in voices:
        for sentence in sentences:
            path = folder / "sentence.wav"
            pace = str(rng.integers(130, 200))
            subprocess.run(["espeak-ng", "-v", voice, "-s", pace, "-w", path, sentence], check=True)
            with wave.open(str(path)) as file:
                samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
                rate = file.getframerate()
            parts += [
                np.zeros(rng.integers(RATE // 4, 2 * RATE)),
                resample_poly(samples, RATE, rate),
            ]
    return np.concatenate(parts)


def frames_of(audio):
    whole = audio[: len(audio) // 512 * 512].astype(np.float32)
    return [{"input": frame} for frame in whole.reshape(-1, 1, 512)]


def probabilities(session, audio):
    stream = session.stream()
    return np.array([stream.run(frame)["output"].item() for frame in frames_of(audio)])


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    rng = np.random.default_rng(0)
    audio = speech(CALIBRATION, ["en"], rng, tmp_path_factory.mktemp("calibration"))
    scales = lamina.calibrate(
        MODEL, [frames_of(audio + rng.normal(0, 1e-3, len(audio)))], **OPTIONS
    )
    integer = lamina.Session(MODEL, backend="int16", scales=scales, fallback=False, **OPTIONS)
    return integer, lamina.Session(MODEL, **OPTIONS)


@pytest.fixture(scope="module")
def other_speech(tmp_path_factory):
    return speech(OTHER, VOICES, np.random.default_rng(1), tmp_path_factory.mktemp("other"))


def agreement(got, want):
    return np.mean((got > 0.5) == (want > 0.5))


# One recording does not show every range, so a few values saturate.
@pytest.mark.filterwarnings("ignore:.*saturated")
@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (1, 0.01), (1, 0.05), (0.1, 0.001)])
def test_it_decides_as_the_float_model_does(sessions, other_speech, gain, noise):
    audio = gain * other_speech + np.random.default_rng(2).normal(0, noise, len(other_speech))
    got, want = (probabilities(session, audio) for session in sessions)
    print(f"gain {gain}, noise {noise}: {agreement(got, want):.2%} of {len(want)} frames")
    assert 0.3 < np.mean(want > 0.5) < 0.85
    assert agreement(got, want) >= 0.99


@pytest.mark.filterwarnings("ignore:.*saturated")
def test_it_does_not_drift_over_ten_minutes(sessions, other_speech):
    audio = np.resize(other_speech, 600 * RATE) + np.random.default_rng(3).normal(
        0, 0.005, 600 * RATE
    )
    got, want = (probabilities(session, audio).reshape(5, -1) for session in sessions)
    errors = np.abs(got - want).mean(axis=1)
    print(f"mean error in each two minutes: {errors.round(5)}")
    assert min(map(agreement, got, want)) >= 0.99
    assert errors[-1] <= 2 * errors[0]
