"""Pretrained ResNet-18 on a real photo, by each route that the README shows."""

import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lamina

EXAMPLES = Path(__file__).parents[3] / "examples"
CAT = EXAMPLES / "photos" / "cat.png"
# ImageNet tells these apart by their coat alone, and the photo's is striped.
STRIPED_CATS = ("tabby, tabby cat", "tiger cat", "Egyptian cat")


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classify") / "new folder"
    output_of(sys.executable, EXAMPLES / "classify" / "export.py", folder)
    return folder


def test_python_names_the_cat(folder):
    output = output_of(sys.executable, EXAMPLES / "classify" / "classify.py", folder, CAT)
    assert output.splitlines()[0].endswith(STRIPED_CATS)


def test_command_names_the_cat(folder):
    output = output_of(
        Path(sysconfig.get_path("scripts"), "lamina"),
        *("run", folder / "resnet18.onnx", "-i", CAT, "--resize", "256", "--crop", "224"),
        *("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"),
        *("--labels", folder / "labels.txt"),
    )
    assert any(cat in output.splitlines()[0] for cat in STRIPED_CATS)


def test_one_session_names_the_cat_at_three_sizes_and_two_batch_sizes(folder, check_against_ort):
    example = runpy.run_path(EXAMPLES / "classify" / "classify.py")
    labels = (folder / "labels.txt").read_text().splitlines()
    session = lamina.Session(folder / "resnet18.onnx", fallback=False)

    for size in [(224, 224), (301, 199), (384, 256)]:
        with Image.open(CAT) as photo:
            pixels = np.asarray(photo.resize(size), np.float32) / 255
        image = ((pixels - example["MEAN"]) / example["DEVIATION"]).transpose(2, 0, 1)
        for batch in ([image], [image, image[..., ::-1]]):
            feeds = {"image": np.stack(batch)}
            check_against_ort(session, folder / "resnet18.onnx", feeds)
            for logits in session.run(feeds)["logits"]:
                assert labels[logits.argmax()] in STRIPED_CATS
