import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps

from python import tiny_models

RGBA = Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 53, 4), "uint8"))
RGB = RGBA.convert("RGB")
ANY = tiny_models.identity([1, 3, "height", "width"])


def planes(picture):
    """NCHW, from 0 to 255."""
    return np.atleast_3d(np.asarray(picture, "float64")).transpose(2, 0, 1)[None]


def assert_shows(tensor, picture, levels=1e-4):
    assert tensor.shape == planes(picture).shape
    assert_allclose(tensor * 255.0, planes(picture), rtol=0, atol=levels)


def encoded(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def chunk(kind, content):
    body = kind + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))


def deep_png(samples, interlaced):
    """A 16-bit PNG: Pillow writes neither colour of that depth nor interlacing."""
    height, width, channels = samples.shape
    adam7 = ["0088", "0488", "4084", "0244", "2042", "0122", "1021"]
    rows = b""
    for top, left, down, across in (map(int, one) for one in (adam7 if interlaced else ["0011"])):
        for row in samples[top::down, left::across]:
            rows += b"\0" + row.astype(">u2").tobytes()
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, kind, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def flip_byte(content, at):
    return content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]


PNG = encoded(RGB, "PNG")
JPEG = encoded(RGB, "JPEG")
PROGRESSIVE = encoded(RGB, "JPEG", progressive=True)


@pytest.mark.parametrize(
    ("picture", "options"),
    [
        *((RGBA.convert(mode), {}) for mode in ["1", "L", "LA", "RGB", "RGBA"]),
        (RGB.quantize(200), {}),
        (RGB.quantize(4), {"bits": 2}),
        (RGB.quantize(16), {"transparency": bytes(range(0, 256, 16))}),
        (RGB.convert("L"), {"transparency": RGB.convert("L").getpixel((0, 0))}),
        (RGB, {"transparency": RGB.getpixel((0, 0))}),
        (RGB, {"icc_profile": b"not a real profile"}),
    ],
)
def test_every_kind_of_png(command, picture, options):
    Path("x.png").write_bytes(encoded(picture, "PNG", **options))
    with Image.open("x.png") as saved:
        want = saved.convert("RGBA")
    assert_shows(command.seen("x.png"), want.convert("RGB"))
    assert_shows(command.seen("x.png", shape=[1, 4, 37, 53]), want)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("interlaced", [False, True])
def test_sixteen_bits_keep_their_precision(command, channels, interlaced):
    samples = np.random.default_rng(1).integers(0, 65536, (11, 13, channels))
    Path("x.png").write_bytes(deep_png(samples, interlaced))
    colour = samples[..., :3] if channels >= 3 else samples[..., [0, 0, 0]]
    assert_array_equal(np.rint(command.seen("x.png") * 65535.0), planes(colour))


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
def test_every_kind_of_jpeg(command, mode, options):
    picture = Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()).convert(mode)
    Path("named wrongly.png").write_bytes(encoded(picture, "JPEG", **options))
    with Image.open("named wrongly.png") as saved:
        # Pillow rounds CMYK's product to a whole level.
        levels = 0.5 if mode == "CMYK" else 1e-4
        assert_shows(command.seen("named wrongly.png"), saved.convert("RGB"), levels)


@pytest.mark.parametrize(
    "content",
    [
        JPEG + b"a motion photo's video",
        JPEG[:-2] + bytes(40) + JPEG[-2:],
        JPEG.replace(b"\xff\xdb", b"gap\xff\xdb", 1),
    ],
    ids=["trailer", "padding", "gap"],
)
def test_a_cameras_extra_bytes_are_harmless(command, content):
    Path("x.jpg").write_bytes(content)
    assert_shows(command.seen("x.jpg"), Image.open(io.BytesIO(JPEG)))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("format", "endian"), [("PNG", "<"), ("JPEG", "<"), ("JPEG", ">")])
def test_exif_orientation(command, orientation, format, endian):
    Path("x").write_bytes(encoded(RGB, format, exif=exif(orientation, endian)))
    with Image.open("x") as saved:
        assert_shows(command.seen("x"), ImageOps.exif_transpose(saved))


def test_exif_after_the_pixels_of_a_png(command):
    Path("x.png").write_bytes(PNG[:-12] + chunk(b"eXIf", exif(6)[6:]) + PNG[-12:])
    assert_shows(command.seen("x.png"), RGB.transpose(Image.Transpose.ROTATE_270))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        *(
            (whole[:length], "cut off")
            for whole in (PNG, JPEG, PROGRESSIVE)
            for length in (6, 30, len(whole) // 2, len(whole) - 2)
        ),
        (flip_byte(PNG, 500), "damaged"),
        (flip_byte(encoded(RGB, "PNG", exif=exif(6)), 50), "damaged"),
        (PNG.replace(b"\r\n", b"\n"), "damaged"),
        (JPEG[:700] + JPEG[-50:], "damaged"),
        (JPEG[:900] + JPEG[700:], "damaged"),
        (
            PNG[:8] + chunk(b"IHDR", struct.pack(">II", 10**5, 10**5) + PNG[24:29]) + PNG[33:],
            "pixels",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_a_damaged_picture(command, content, words):
    Path("photo").write_bytes(content)
    message = command.error("run", ANY, "-i", "photo")
    assert '"photo"' in message
    assert words in message


@pytest.fixture
def photo(command):
    RGB.save("photo.png")
    return "photo.png"


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("flag", "size"),
    [("16", (22, 16)), ("80", (114, 80)), ("9x70", (70, 9)), ("1x1", (1, 1)), ("37", (53, 37))],
)
def test_resizes_as_pillow_does(command, photo, filter, flag, size):
    # Mid tones, since Pillow does not clip a float picture's overshoot.
    picture = RGB.point(lambda level: 64 + level // 2)
    picture.save(photo)
    resample = Image.Resampling[filter.upper()]
    want = np.dstack([band.convert("F").resize(size, resample) for band in picture.split()])
    assert_shows(command.seen(photo, "--resize", flag, "--filter", filter), want, 1e-3)


def test_bicubic_overshoot_is_clipped(command, photo):
    seen = command.seen(photo, "--resize", "90x90", "--filter", "bicubic")
    assert (seen.min(), seen.max()) == (0, 1)
    # Pillow rounds after each pass, and the second pass's weights add up to 1.25 in magnitude.
    assert_shows(seen, RGB.resize((90, 90), Image.Resampling.BICUBIC), 0.5 + 0.5 * 1.25)


def test_the_usual_steps_for_a_classifier(command, photo):
    flags = "--resize 32 --crop 28 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
    seen = command.seen(photo, *flags.split(), shape=["batch", 3, 28, 28])
    restored = (
        seen * np.c_[[0.229, 0.224, 0.225]][..., None] + np.c_[[0.485, 0.456, 0.406]][..., None]
    )
    assert_shows(restored, RGB.resize((45, 32), Image.Resampling.BILINEAR).crop((8, 2, 36, 30)), 1)


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        (["--crop", "10x20"], planes(RGB)[..., 14:24, 16:36] / 255),
        (["--range", "255"], planes(RGB)),
        (["--mean", "0.5", "--std", "0.5"], planes(RGB) / 127.5 - 1),
        (["--mean", "[51, 51, 51]", "--range", "255"], planes(RGB) - 51),
        (
            ["--range", "255", "--mean", "123.7,116.3,103.5", "--std", "58.4,57.1,57.4"],
            (planes(RGB) - np.reshape([123.7, 116.3, 103.5], (3, 1, 1)))
            / np.reshape([58.4, 57.1, 57.4], (3, 1, 1)),
        ),
        (
            ["--channels", "BGR", "--mean", "1,0,0"],
            planes(RGB)[:, ::-1] / 255 - np.reshape([1, 0, 0], (3, 1, 1)),
        ),
    ],
)
def test_flags(command, photo, flags, want):
    assert_allclose(command.seen(photo, *flags), want, rtol=1e-6, atol=1e-7)


def test_grey(command, photo):
    grey = RGB.convert("L")
    assert_shows(command.seen(photo, shape=[1, 1, None, None]), grey, 0.51)
    assert_shows(command.seen(photo, "--channels", "gray", shape=None), grey, 0.51)
    assert_shows(command.seen(photo, "--channels", "grey"), grey.convert("RGB"), 0.51)
    assert_shows(command.seen(photo, shape=["batch", 37, 53])[None], grey, 0.51)
    assert_shows(command.seen(photo, shape=[37, 53])[None, None], grey, 0.51)


@pytest.mark.parametrize(
    ("shape", "dtype", "want"),
    [
        (["batch", None, None, 3], "uint8", np.asarray(RGB)[None]),
        ([37, 53, 3], "int32", np.asarray(RGB)),
        ([1, 3, 37, 53], "uint8", planes(RGB)),
        ([3, None, None], "float16", planes(RGB)[0] / 255),
        ([1, 37, 53, 3], "float32", np.asarray(RGB)[None] / 255),
        ([None] * 4, "float64", planes(RGB) / 255),
    ],
)
def test_layout_and_type_follow_the_model(command, photo, shape, dtype, want):
    seen = command.seen(photo, shape=shape, dtype=dtype)
    assert_array_equal(seen, want.astype(dtype), strict=True)


def test_the_advice_for_a_wrong_size_works(command, photo):
    shape = [1, 3, 24, 30]
    message = command.error("run", tiny_models.identity(shape), "-i", photo)
    assert "the picture is 37x53" in message
    for advice in ["--resize 24x30", "--resize 30 --crop 24x30"]:
        assert advice in message
        assert list(command.seen(photo, *advice.split(), shape=shape).shape) == shape


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        (ANY, "--crop 40", "enlarge it with --resize"),
        (ANY, "--resize 0", "--resize takes"),
        (ANY, "--resize 3x4x5", "--resize takes"),
        (ANY, "--resize 99999999999999999", "pixels"),
        (ANY, "--mean 0,5", "one number or three"),
        (ANY, "--mean nan", "one number or three"),
        (ANY, "--std 0", "above zero"),
        (ANY, "--filter nearest", "bilinear or bicubic"),
        (tiny_models.identity([1, 1000]), "", "not one picture"),
        (tiny_models.identity([8, 3, 37, 53]), "", "not one picture"),
        (tiny_models.identity([1, 5, 37, 53]), "", "not one picture"),
        (tiny_models.identity([1, 1, 37, 53]), "--channels bgr", "one channel"),
        (tiny_models.identity([1, 1, 37, 53]), "--mean 0,0,1", "one value"),
        (tiny_models.identity(None, "uint8"), "--mean 0.5", "leave out --mean"),
        (tiny_models.identity(None, "bool"), "", "does not hold a picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_what_cannot_work(command, photo, model, flags, words):
    assert words in command.error("run", model, "-i", photo, *flags.split())


def test_warnings(command, photo):
    assert command("run", ANY, "-i", photo).stderr == ""
    RGBA.save(photo)
    assert "transparency is dropped" in command("run", ANY, "-i", photo).stderr


@pytest.mark.parametrize(
    ("flag", "small", "large"), [("--mean", "0.485,0.456,0.406", "123,117,104"), ("--std", 0.2, 58)]
)
def test_warns_of_values_on_the_other_scale(command, photo, flag, small, large):
    def warning(*flags):
        return command("run", ANY, "-i", photo, flag, *flags).stderr

    assert warning(small) == warning(large, "--range", 255) == ""
    assert f"{flag} is read on the scale 0..1;" in warning(large)
    assert f"{flag} is read on the scale 0..255;" in warning(small, "--range", 255)


@pytest.mark.parametrize(
    "flag",
    [
        "--channels bgr",
        "--range 255",
        "--resize 4",
        "--filter bicubic",
        "--crop 2",
        "--mean 0",
        "--std 2",
    ],
)
@pytest.mark.parametrize("words", ["run -i x.npy", "explain", "bench --runs 1"])
def test_warns_of_a_flag_with_no_picture(command, words, flag):
    np.save("x.npy", np.zeros((1, 3, 4, 4), "float32"))
    name, *rest = words.split()
    warning = command(name, tiny_models.identity([1, 3, 4, 4]), *rest, *flag.split()).stderr
    assert (
        warning == f"lamina: warning: no input is a picture, so {flag.split()[0]} has no effect\n"
    )


def test_one_picture_puts_flags_to_use(command, photo):
    np.save("x.npy", np.zeros((1, 3, 4, 4), "float32"))
    flags = ["--range", 255, "--channels", "bgr"]
    both = tiny_models.identity(None, names=[("a", "y"), ("b", "z")])
    assert command("run", both, "-i", photo, "x.npy", *flags, "--crop", 2).stderr == ""
    writing = ["run", ANY, "-i", "x.npy", "-o", "y.png", *flags]
    assert "warning" not in command(*writing).stderr
    assert "so --crop, --mean have no effect" in command(*writing, "--crop", 2, "--mean", 9).stderr
