"""--image, and the flags for GPUs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lamina
from python import tiny_models

# With a height of 3, the pixels' shape alone would suggest planes.
RGB = np.random.default_rng(0).integers(0, 256, (3, 7, 3), "uint8")
PLANES = RGB.transpose(2, 0, 1)[None].astype("float32")
MODEL = tiny_models.identity([1, 3, "height", "width"])
PACKINGS = ["rgb", "bgr", "rgba", "BGRA", "rgb,flip", "bgra,flip"]


@pytest.fixture(autouse=True)
def files(command):
    Image.fromarray(RGB).save("in.png")
    np.save("in.npy", PLANES)


@pytest.mark.parametrize("packing", PACKINGS)
def test_the_model_sees_a_picture_upright_and_in_rgb(command, packing):
    assert_array_equal(command.seen("in.png", "--image", f"x={packing}"), PLANES)


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_picture_is_written_upright_and_in_rgb(command, packing):
    for name, levels in ("out.png", 0), ("out.jpg", 24):
        command("run", MODEL, "-i", "in.npy", "--image", f"y={packing}", "-o", name)
        assert_allclose(np.asarray(Image.open(name).convert("RGB")), RGB, atol=levels)


def test_an_array_holds_the_pixels_as_they_are(command):
    command("run", MODEL, "-i", "in.png", "--image", "x=rgb", "y=bgr,flip", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), RGB[None, ::-1, :, ::-1], strict=True)
    assert_array_equal(command.seen("out.npy", "--image", "x=bgr,flip"), PLANES)


def test_the_settings_are_pythons(command):
    flag = "x=rgb,mean=124,-116,104,noise-std=0.5,scale=1/58,noise-size=7"
    image = {"mean": [124, -116, 104], "scale": 1 / 58, "noise_std": 0.5, "noise_size": 7}
    want = lamina.Session(MODEL, images={"x": image}, seed=3).run({"x": RGB[None]})["y"]
    assert_array_equal(command.seen("in.png", "--image", flag, "--seed", 3), want)


def test_the_picture_flags_still_apply(command):
    seen = command.seen("in.png", "--image", "x=bgra", "--crop", "1x3", "--channels", "bgr")
    assert_array_equal(seen, PLANES[:, ::-1, 1:2, 2:5])
    grey = command.seen("in.png", "--image", "x=gray", shape=(1, 1, 3, 7))
    assert_allclose(grey[0, 0], np.asarray(Image.fromarray(RGB).convert("L")), atol=1)
    message = command.error("run", MODEL, "-i", "in.png", "--image", "x=rgb", "--mean", "0.5")
    assert "leave out --mean" in message


def test_a_name_may_hold_separators(command):
    model = tiny_models.identity([1, 3, 2, 2], names=[("a,b=c", "y")])
    inputs = command.json("info", model, "--image", "a,b=c=bgra,mean=1")["inputs"]
    assert inputs == [{"name": "a,b=c", "dtype": "uint8", "shape": [1, 2, 2, 4]}]


@pytest.mark.parametrize("name", ["explain", "verify", "bench"])
def test_inspecting_takes_random_pixels(command, name):
    report = command.json(name, MODEL, "--shape", "1x5x9x4", "--image", "x=bgra", "y=rgb")
    kernels = [step["kernel"] for step in report["steps"]]
    assert (kernels[0], kernels[-1]) == ("image_to_tensor", "tensor_to_image")
    command(name, MODEL, "--shape", "1x5x9x4", "--image", "x=bgra", "y=rgb")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("bgra", "takes NAME=FORMAT"),
        ("z=rgb", 'no input or output "z"'),
        ("x=yuv", 'format "yuv" is none of'),
        ("x=rgb x=bgr", "given twice"),
        ("x=rgb,std=2", '"std" is none of mean'),
        ("x=rgb,mean", "mean needs a value"),
        ("x=rgb,mean=a", 'not "a"'),
        ("x=rgb,mean=1,mean=2", "mean twice"),
        ("x=rgb,mean=1,2", "mean has 2 values"),
        ("x=rgb,scale=1/0", 'not "1/0"'),
        ("x=rgb,flip=0", "flip takes no value"),
        ("x=rgb,noise-std=1,2", "one number"),
        ("x=rgb,noise-size=1.5", "one whole number"),
        ("y=rgb,noise-std=1", "only an input can have noise"),
    ],
)
def test_a_wrong_image_is_refused(command, flags, words):
    assert words in command.error("info", MODEL, "--image", *flags.split())


def test_the_flags_for_gpus(command, tmp_path):
    text = command("bench", "--help").stdout
    for word in "gles", "opencl", "vulkan", "f16", "--cache-dir", "--tune", "--texture":
        assert word in text
    for folder in "kernels", "":
        command("run", MODEL, "-i", "in.npy", "--cache-dir", folder, "--tune")
    assert not (tmp_path / "kernels").exists()


def test_bench_feeds_a_texture_or_says_that_gles_is_missing(command, tmp_path):
    flags = ["--backend", "gles", "--texture", "--cache-dir", "kernels", "--runs", 1]
    arguments = ["bench", MODEL, "-i", "in.png", *flags, "--image", "x=rgba", "y=rgba"]
    if any(device["backend"] == "gles" and device["available"] for device in lamina.devices()):
        assert command.json(*arguments)["p50_ms"] > 0
        assert list((tmp_path / "kernels").iterdir())
    else:
        assert "gles" in command.error(*arguments, status=3)


def test_software_renderers_are_marked(command):
    lines = command("devices").stdout.splitlines()
    for line, device in zip(lines, lamina.devices(), strict=True):
        assert line.split()[:2] == [device["backend"], str(device["index"])]
        assert ("(software renderer)" in line) == device["software"]
