"""The benchmark's text, audio and OCR models, each at several sizes in one session."""

from functools import partial

import numpy as np
import pytest
import torch
from bench.architectures import build
from bench.engines import ort_session
from bench.models import (
    CACHE,
    FEEDS,
    ON_THE_HUB,
    QUANTIZED,
    SHAPES,
    audio_frame,
    cached,
    export,
    model_file,
    noise,
    phonemes,
    sentence,
)
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw
from tokenizers import Tokenizer

import lamina

# The exporter warns of its own deprecation and of what it takes for constant.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::torch", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

NAMES = [name for name in FEEDS if name not in SHAPES]
PROSE = """The ferry left the harbour an hour late, because fog still lay over the bay. Most of the
passengers stayed inside and drank coffee, while a few children ran to the rail to look for seals.
By noon the sun had come out, and the island was close enough to count its houses. """


def padded_sentences():
    feeds = sentence(40, batch=3)
    feeds["attention_mask"][1, 25:] = 0
    feeds["token_type_ids"][2, 20:] = 1
    return feeds


def english(*lengths):
    """Texts of that many tokens, padded to the longest."""
    tokenizer = Tokenizer.from_file(hf_hub_download(ON_THE_HUB["minilm"][0], "tokenizer.json"))
    tokenizer.no_padding()
    ids = np.zeros((len(lengths), max(lengths)), np.int64)
    for row, length in zip(ids, lengths, strict=True):
        tokenizer.enable_truncation(length)
        row[:length] = tokenizer.encode(PROSE * 8).ids
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0}


def pages(batch, height, width):
    """With text, since the detector finds next to nothing in noise."""
    page = Image.new("RGB", (width, batch * height), "white")
    ImageDraw.Draw(page).text((8, 8), "Lorem ipsum\ndolor sit amet\n" * 9, "black", font_size=20)
    pixels = np.asarray(page, np.float32).reshape(batch, height, width, 3)
    return {"x": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)) / 127.5 - 1}


def noises(*shapes):
    return [noise(shape) for shape in shapes]


OTHER_FEEDS = {
    "conv1d": noises((2, 1, 8000), (1, 1, 12345)),
    "minilm": [sentence(1), sentence(7), padded_sentences(), sentence(301)],
    # Longer and random texts have a test of their own, below.
    "minilm_int8": [english(8), english(15, 40, 26), english(100)],
    "dinov2": noises((2, 3, 98, 154), (1, 3, 182, 70)),
    # It takes 30 seconds, no more and no less.
    "whisper_encoder": noises((2, 80, 3000), (3, 80, 3000)),
    "piper": [phonemes(5), phonemes(23), phonemes(97)],
    "ocr_detect": [pages(2, 96, 160), pages(1, 736, 320)],
    "ocr_read": noises((6, 3, 48, 136), (1, 3, 48, 777)),
    "silero_vad": [audio_frame(8000), audio_frame(16000, batch=3), audio_frame(8000, batch=2)],
}
# The benchmark exports these for one shape, which suits its other engines.
DYNAMIC_AXES = {"conv1d": [0, 2], "dinov2": [0, 2, 3], "whisper_encoder": [0]}


def dynamic_file(name):
    def write(feeds, path):
        network = build(name, feeds["x"].shape)
        export(network, feeds, path, dynamic_axes={"x": DYNAMIC_AXES[name]})

    if name not in DYNAMIC_AXES:
        return model_file(name)
    path = CACHE / f"torch-{torch.__version__}" / f"{name}-torchscript-dynamic.onnx"
    return cached(path, partial(write, FEEDS[name]()))


@pytest.mark.parametrize("name", NAMES)
def test_matches_onnx_runtime_at_each_size(name, check_outputs):
    tolerance = 1e-1 if name in QUANTIZED else 5e-4
    check_outputs(dynamic_file(name), [FEEDS[name](), *OTHER_FEEDS[name]], tolerance)


@pytest.mark.parametrize("feeds", [padded_sentences(), sentence(301), english(301)])
def test_int8_is_as_near_the_float_model_as_onnx_runtime_is(feeds):
    """One tie in a quantiser grows through these until ONNX Runtime differs from itself by a tenth,
    between its levels of optimisation. So its result is no oracle for another engine's."""
    path = model_file("minilm_int8")
    session = lamina.Session(path)
    assert session.verify(feeds)["ok"]
    (want,) = ort_session(model_file("minilm"), threads=1).run(None, feeds)
    (theirs,) = ort_session(path, threads=1).run(None, feeds)
    ours = session.run(feeds)["last_hidden_state"]
    assert np.linalg.norm(ours - want) < 1.1 * np.linalg.norm(theirs - want)


@pytest.mark.parametrize("name", DYNAMIC_AXES)
def test_static_export_matches_onnx_runtime(name, check_outputs):
    check_outputs(model_file(name), [FEEDS[name]()])


@pytest.mark.parametrize("name", NAMES)
def test_runs_on_tuned_kernels(name, check_tuned):
    for path in {model_file(name), dynamic_file(name)}:
        check_tuned(path, FEEDS[name]())
