import resource
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from python import tiny_models

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 4), "uint8")
RGB = PIXELS[..., :3]
NCHW = RGB.transpose(2, 0, 1)[None].astype("float32")
ANY = tiny_models.identity()


def run(command, array, *flags, **options):
    np.save("x.npy", array)
    return command("run", tiny_models.identity(None, array.dtype), "-i", "x.npy", *flags, **options)


def pixels_of(path):
    with Image.open(path) as picture:
        return np.asarray(picture)


def listing():
    return sorted(str(path) for path in Path().rglob("*"))


@pytest.mark.parametrize(
    ("array", "flags", "want"),
    [
        (NCHW / 255, [], RGB),
        (NCHW[0] / 255, [], RGB),
        ((NCHW / 255).astype("float16"), [], RGB),
        (NCHW, ["--range", "255"], RGB),
        (NCHW / 255, ["--channels", "bgr"], RGB[..., ::-1]),
        (RGB[None], [], RGB),
        (PIXELS[None], [], PIXELS),
        (NCHW[:, :1] / 255, [], RGB[..., 0]),
        (RGB[..., 0], [], RGB[..., 0]),
        (np.float32([[-0.1, 1.2], [np.nan, 0.499]]), [], [[0, 255], [0, 127]]),
    ],
)
def test_writes_a_png(command, array, flags, want):
    assert run(command, array, "-o", "y.PNG", *flags).stdout == ""
    assert_array_equal(pixels_of("y.PNG"), want)


@pytest.mark.parametrize("channels", [3, 1])
def test_writes_the_jpeg_that_pillow_would(command, channels):
    # Large enough to fill the encoder's buffer several times.
    pixels = np.random.default_rng(1).integers(0, 256, (300, 400, channels), "uint8").squeeze()
    run(command, pixels, "-o", "y.jpg")
    Image.fromarray(pixels).save("want.jpg", quality=95, subsampling=0)
    assert_array_equal(pixels_of("y.jpg"), pixels_of("want.jpg"))


def test_warns_of_another_range(command):
    assert "--range 255" in run(command, NCHW, "-o", "y.png").stderr
    assert "warning" not in run(command, NCHW / 250, "-o", "y.png").stderr


@pytest.mark.parametrize(
    ("array", "path", "words"),
    [
        (PIXELS, "y.jpg", "alpha"),
        (np.zeros((1, 1000), "float32"), "y.png", "not one picture"),
        (np.zeros((2, 3, 8, 8), "float32"), "y.png", "not one picture"),
    ],
)
def test_refuses_what_is_no_picture(command, array, path, words):
    assert words in run(command, array, "-o", path, status=2).stderr
    assert listing() == ["model.onnx", "x.npy"]


def test_bfloat16_is_written_as_float32(command):
    values = np.float32([1.00390625, 1.01171875, -3e38, np.inf, np.nan])
    np.save("x.npy", values)
    seen = command.seen("x.npy", shape=None, dtype=ml_dtypes.bfloat16)
    assert_array_equal(seen, values.astype(ml_dtypes.bfloat16).astype("float32"), strict=True)


@pytest.mark.parametrize("folder", ["out", "new/deep er", "v1.2/", "there.png"])
def test_a_folder_gets_a_file_for_each_output(command, folder):
    Path("there.png").mkdir()
    run(command, NCHW, "-o", folder)
    assert_array_equal(np.load(Path(folder, "y.npy")), NCHW)


def test_output_names_stay_in_the_folder_and_apart(command):
    names = [
        "a/b",
        "a_b",
        "A_B",
        "a_b-2",
        "../up",
        "/head/Conv_0",
        "..",
        "é" * 200,
        "é" * 201,
        "名",
    ]
    for index in range(len(names)):
        np.save(f"{index}.npy", np.float32(index))
    model = tiny_models.identity(names=[(f"x{index}", name) for index, name in enumerate(names)])
    inputs = [f"{index}.npy" for index in range(len(names))]
    report = command.json("run", model, "-i", *inputs, "-o", "out")
    files = [Path(output["file"]) for output in report["outputs"]]
    assert [np.load(file) for file in files] == list(range(len(names)))
    assert sorted(files) == sorted(Path("out").iterdir())
    assert len({file.name.lower() for file in files}) == len(names)
    assert (files[1].name, files[3].name, files[-1].name) == ("a_b.npy", "a_b-2.npy", "名.npy")


@pytest.mark.parametrize(
    ("model", "path", "words"),
    [
        (ANY, "gone/y.npy", 'no folder "gone"'),
        (ANY, "y.webp", ".npy, .png, .jpg or .wav"),
        (ANY, "model.onnx/out", "not a folder"),
        (ANY, "y" * 300 + ".npy", "too long"),
        (ANY, "", "needs a path"),
        (ANY, "-", "standard output"),
        (tiny_models.identity([1, 10]), "y.png", "not one picture"),
        (tiny_models.sum_and_difference(), "y.npy", "--outputs"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_destination_is_noticed_before_the_inputs_are_read(command, model, path, words):
    assert words in command.error("run", model, "-i", "missing.npy", "-o", path)
    assert listing() == ["model.onnx"]


def test_a_failed_write_changes_nothing(command):
    Path("out").mkdir()
    Path("out/small.npy").write_text("old")
    np.save("a.npy", np.float32(1))
    np.save("b.npy", NCHW)
    model = tiny_models.identity(names=[("a", "small"), ("b", "large")])
    message = command.error(
        *("run", model, "-i", "a.npy", "b.npy", "-o", "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert 'cannot write "out/large.npy"' in message
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [
        ("small.npy", "old")
    ]


def test_replacing_a_file_keeps_its_link_and_mode(command):
    Path("real.npy").touch(0o600)
    Path("link.npy").symlink_to("real.npy")
    run(command, NCHW, "-o", "link.npy")
    assert_array_equal(np.load("real.npy"), NCHW)
    assert Path("real.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("array", "want"),
    [
        (np.float32([1.5, -2]), "y  float32  [2]  1.5, -2\n"),
        (np.int64([2**62 + 1]), f"y  int64  [1]  {2**62 + 1}\n"),
        (np.float32([*range(9), np.nan]), "y  float32  [10]  min 0, max 8, mean 4, 1 not finite\n"),
    ],
)
def test_prints_a_summary(command, array, want):
    assert run(command, array).stdout == want
