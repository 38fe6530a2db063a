"""Writes the fuzzers' first inputs: `python -m fuzz.seeds FOLDER`, with tests/ on the path.

The C++ tests add their own models to FOLDER/onnx, if LAMINA_TEST_SEEDS names it.
"""

import copy
import itertools
import json
import sys
from pathlib import Path

import numpy as np
from onnx import numpy_helper

import lamina
from int16 import nets
from ops import suite
from python import tiny_models

LARGEST = 8192


def models():
    makers = ["sum_and_difference", "convolutions", "first_elements", "detector", "decoder"]
    for maker in makers:
        yield getattr(tiny_models, maker)()
    for case in suite.cases("node"):
        # With its settings inside, a change to the file is a change to them too.
        model = copy.deepcopy(case.model)
        feeds = suite.arrays(case.data_sets[0][0])
        for declared, feed in list(zip(case.model.graph.input, feeds, strict=True))[1:]:
            if (
                isinstance(feed, np.ndarray | np.generic)
                and feed.dtype != object
                and feed.size < 64
            ):
                model.graph.initializer.append(numpy_helper.from_array(feed, declared.name))
        yield model.SerializeToString()


def write_arrays(folder):
    types = ["<f4", ">f8", "<f2", "|u1", ">i2", "<i8", "|b1"]
    forms = itertools.product(types, [(), (3,), (2, 0), (2, 3, 2)], "CF", [(1, 0), (2, 0), (3, 0)])
    for number, (dtype, shape, order, version) in enumerate(forms):
        array = np.ones(shape, dtype, order)
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        if array.dtype.isnative:
            (folder / f"{number}.pb").write_bytes(
                numpy_helper.from_array(array).SerializeToString()
            )


def write_scales(folder):
    net = nets.Net()
    hidden = net.op("Tanh", net.fc(net.input(1, 4, name="x"), 4, 4))
    net.output(net.op("Mul", net.op("Sigmoid", net.fc(hidden, 4, 4)), hidden))
    (folder.parent / "scaled.onnx").write_bytes(net.file())
    scales = lamina.calibrate(net.file(), [net.frames(4)])
    (folder / "calibrated").write_text(json.dumps(scales))
    (folder / "of any model").write_text(json.dumps(scales | {"model": ""}))
    (folder / "plain").write_text(json.dumps({"x": 1024}), encoding="utf-8-sig")


def main(folder):
    for name in ("onnx", "npy", "scales"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(models()):
        if len(model) <= LARGEST:
            (folder / "onnx" / f"{number}.onnx").write_bytes(model)
    write_arrays(folder / "npy")
    write_scales(folder / "scales")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
