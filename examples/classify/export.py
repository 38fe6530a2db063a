#!/usr/bin/env python3
"""Write pretrained ResNet-18 as resnet18.onnx, and its class names as labels.txt.

Needs torch, timm and onnxscript. The weights are timm/resnet18.a1_in1k (Apache 2.0),
47 MB from Hugging Face.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
from pathlib import Path

import timm
import torch
from timm.data.imagenet_info import ImageNetInfo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where both files go")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    torch.onnx.export(
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        (torch.zeros(2, 3, 224, 224),),
        folder / "resnet18.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
        external_data=False,
        verbose=False,
    )
    names = ImageNetInfo().label_descriptions()
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in names))


if __name__ == "__main__":
    main()
