"""Published packages, unmodified, give the same through `lamina.ort` as through ONNX Runtime."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.signal import resample_poly

RATE = 16000
SENTENCES = [
    "The quick brown fox jumps over the lazy dog",
    "Invoice 4711 is due on Monday",
    "Please close the door",
]


def on_both_engines(*arguments):
    """What the client finds with Lamina, and with ONNX Runtime."""
    found = []
    for engine, launcher in [("lamina", ["-m", "lamina.ort"]), ("onnxruntime", [])]:
        command = [sys.executable, *launcher, Path(__file__).with_name("client.py"), *arguments]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
        result = json.loads(output.stdout)
        assert result["engines"] == [engine]
        found.append(result["found"])
    return found


def speak(sentence, path):
    subprocess.run(["espeak-ng", "-w", path, sentence], check=True)
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        return resample_poly(samples, RATE, file.getframerate())


def test_silero_vad_finds_the_same_speech(tmp_path):
    parts = [np.zeros(RATE)]
    for sentence in SENTENCES:
        parts += [speak(sentence, tmp_path / "sentence.wav"), np.zeros(RATE)]
    audio = np.concatenate(parts)
    audio += np.random.default_rng(0).normal(0, 1e-3, audio.shape)
    np.save(tmp_path / "speech.npy", audio.astype(np.float32))

    ours, theirs = on_both_engines("speech", tmp_path / "speech.npy")
    assert ours == theirs
    assert [len(segments) for segments in ours.values()] == [len(SENTENCES)] * 4


def test_rapidocr_reads_the_same_text(tmp_path):
    page = Image.new("RGB", (900, 320), "white")
    for index, (sentence, size) in enumerate(zip(SENTENCES, (36, 28, 48), strict=True)):
        line = Image.new("RGB", (860, 80), "white")
        ImageDraw.Draw(line).text((10, 10), sentence, "black", ImageFont.load_default(size))
        # The last is upside down, which a third model has to notice.
        page.paste(line.rotate(180) if index == 2 else line, (20, 20 + 100 * index))
    page.save(tmp_path / "page.png")

    ours, theirs = on_both_engines("text", tmp_path / "page.png")
    assert ours["lines"] == theirs["lines"] == SENTENCES
    assert ours["boxes"] == theirs["boxes"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-3)
