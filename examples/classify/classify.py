#!/usr/bin/env python3
"""Name what a photo shows, with the ResNet-18 that export.py wrote. Needs lamina and pillow."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import lamina

# Of ImageNet's red, green and blue, which the network was trained on.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def read_photo(path: Path) -> NDArray[np.float32]:
    """The photo's middle, as a normalised batch of shape [1, 3, 224, 224]."""
    with Image.open(path) as photo:
        upright = ImageOps.exif_transpose(photo).convert("RGB")
    middle = ImageOps.crop(ImageOps.fit(upright, (256, 256)), border=16)
    pixels = (np.asarray(middle, np.float32) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[np.newaxis].astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds resnet18.onnx and labels.txt")
    parser.add_argument("photo", type=Path)
    arguments = parser.parse_args()

    try:
        session = lamina.Session(arguments.folder / "resnet18.onnx")
        labels = (arguments.folder / "labels.txt").read_text().splitlines()
        logits = session.run({"image": read_photo(arguments.photo)})["logits"][0]
    except (lamina.Error, OSError) as error:
        parser.error(str(error))

    odds = np.exp(logits - logits.max())
    for index in np.argsort(-odds)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
