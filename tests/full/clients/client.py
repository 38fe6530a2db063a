"""A program written for ONNX Runtime: `client.py speech|text FILE` prints what it finds as JSON."""

import json
import sys
from pathlib import Path

import numpy as np


def forbid_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"the client asked for the network: {arguments}")


def find_speech(path):
    import silero_vad
    import torch

    audio = torch.from_numpy(np.load(path))
    found = {}
    for name, opset, rate in [("16 kHz", 16, 16000), ("8 kHz", 16, 8000), ("opset 15", 15, 16000)]:
        model = silero_vad.load_silero_vad(onnx=True, opset_version=opset)
        samples = audio[:: 16000 // rate]
        found[name] = silero_vad.get_speech_timestamps(samples, model, sampling_rate=rate)
    model = silero_vad.load_silero_vad(sequence=True, max_frames=100)
    found["sequence"] = silero_vad.get_speech_timestamps_sequence(audio, model)
    return found


def find_text(path):
    import rapidocr

    result = rapidocr.RapidOCR()(path)
    return {"lines": result.txts, "boxes": result.boxes.tolist(), "scores": result.scores}


def loaded_engines():
    """By the libraries in this process, which no Python alias can disguise."""
    libraries = Path("/proc/self/maps").read_text()
    marks = {"lamina": "/lamina/_native.", "onnxruntime": "/onnxruntime_pybind11_state."}
    return [engine for engine, mark in marks.items() if mark in libraries]


if __name__ == "__main__":
    sys.addaudithook(forbid_network)
    found = {"speech": find_speech, "text": find_text}[sys.argv[1]](sys.argv[2])
    print(json.dumps({"found": found, "engines": loaded_engines()}))
