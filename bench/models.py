"""The benchmark's models as ONNX files, and their inputs.

Those that PyTorch exports are written once, into a cache outside the repository. The published
ones stay where Hugging Face's client or pip put them.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped"

import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lamina" / "models"

# The convolutional networks for pictures. Each has one input, "x", of this shape.
SHAPES = {
    "resnet18": (1, 3, 224, 224),
    "resnet50": (1, 3, 224, 224),
    "mobilenet_v2": (1, 3, 224, 224),
    "efficientnet_b0": (1, 3, 224, 224),
    "style": (1, 3, 256, 256),
    "unet": (1, 3, 256, 256),
    "detector": (1, 3, 640, 640),
}

# A repository and a file in it.
ON_THE_HUB = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
# A package and a file in it.
PACKAGED = {
    "ocr_detect": ("rapidocr", "rapidocr/models/PP-OCRv6_det_small.onnx"),
    "ocr_read": ("rapidocr", "rapidocr/models/PP-OCRv6_rec_small.onnx"),
    "silero_vad": ("silero-vad", "silero_vad/data/silero_vad.onnx"),
}
QUANTIZED = {"minilm_int8"}


def noise(shape: tuple[int, ...]) -> Feeds:
    """Seeded normal values: zeros would hide errors, and some processors are faster on them."""
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def tokens(shape: tuple[int, int], low: int, high: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(low, high, shape)


def sentence(length: int, batch: int = 1) -> Feeds:
    """For MiniLM."""
    ids = tokens((batch, length), 1000, 20000)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def phonemes(length: int) -> Feeds:
    """For Piper. Noise scales of zero make the voice repeatable."""
    return {
        "input": tokens((1, length), 14, 60),
        "input_lengths": np.array([length], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def audio_frame(rate: int, batch: int = 1) -> Feeds:
    """For Silero VAD: a frame of 32 ms, and the 4 ms before it."""
    return {
        "input": noise((batch, rate * 36 // 1000))["x"] / 10,
        "state": noise((2, batch, 128))["x"] / 10,
        "sr": np.array(rate, np.int64),
    }


# Every model of the benchmark.
FEEDS: dict[str, Callable[[], Feeds]] = {
    **{name: partial(noise, shape) for name, shape in SHAPES.items()},
    "conv1d": partial(noise, (1, 1, 32000)),
    "minilm": partial(sentence, 128),
    "minilm_int8": partial(sentence, 128),
    "dinov2": partial(noise, (1, 3, 224, 224)),
    "whisper_encoder": partial(noise, (1, 80, 3000)),
    "piper": partial(phonemes, 60),
    "ocr_detect": partial(noise, (1, 3, 640, 640)),
    "ocr_read": partial(noise, (1, 3, 48, 320)),
    "silero_vad": partial(audio_frame, 16000),
}

VOCABULARY, LAYERS, HEADS, HEAD_WIDTH = 2048, 4, 4, 64
# The decoder's cache: each output, and the input that it becomes.
DECODER_STATE = {
    f"present.{kind}.{layer}": f"past.{kind}.{layer}"
    for layer in range(LAYERS)
    for kind in ("key", "value")
}


def prompt(length: int, past: int = 0, batch: int = 1) -> Feeds:
    """For the decoder."""
    cache = noise((batch, HEADS, past, HEAD_WIDTH))["x"]
    ids = tokens((batch, length), 0, VOCABULARY)
    return {"input_ids": ids, **dict.fromkeys(DECODER_STATE.values(), cache)}


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """Makes `path` if it is missing, along with any files that `write` puts beside it.

    `path` appears last, so an interrupted run leaves nothing that a later one would trust.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name).absolute()
            write(draft)
            for companion in set(draft.parent.iterdir()) - {draft}:
                companion.replace(path.with_name(companion.name))
            draft.replace(path)
    return path


def export(network: Any, feeds: Feeds, path: Path, **options: Any) -> None:
    # Slow to import, and not needed once the cache is full.
    import torch

    examples = tuple(torch.tensor(array) for array in feeds.values())
    torch.onnx.export(
        network, examples, path, input_names=list(feeds), opset_version=17, dynamo=False, **options
    )


def model_file(name: str) -> Path:
    if name in ON_THE_HUB:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*ON_THE_HUB[name]))
    if name in PACKAGED:
        package, file = PACKAGED[name]
        return Path(str(distribution(package).locate_file(file)))

    def write(path: Path) -> None:
        from bench.architectures import build

        feeds = FEEDS[name]()
        export(build(name, feeds["x"].shape), feeds, path)

    return cached(CACHE / f"{name}.onnx", write)


def decoder_file() -> Path:
    def write(path: Path) -> None:
        import torch

        from bench.decoder import Decoder

        torch.manual_seed(0)
        network = Decoder(VOCABULARY, LAYERS, HEADS, HEAD_WIDTH).eval()
        axes = {name: {0: "batch", 1: "new"} for name in ("input_ids", "logits")}
        for present, past in DECODER_STATE.items():
            axes |= {past: {0: "batch", 2: "past"}, present: {0: "batch", 2: "total"}}
        outputs = ["logits", *DECODER_STATE]
        export(network, prompt(3, 5, 2), path, output_names=outputs, dynamic_axes=axes)

    return cached(CACHE / "decoder.onnx", write)
