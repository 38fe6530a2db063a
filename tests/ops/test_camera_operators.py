"""The operators of the domain ai.lamina, as a file uses them, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import lamina
from ops.graphs import BACKENDS, floats, normal
from python.tiny_models import build, value

BYTES = {"grey": [0], "rgb": [0, 1, 2], "bgr": [2, 1, 0], "rgba": [0, 1, 2], "bgra": [2, 1, 0]}
MEAN, SCALE = floats([123.7, 116.3, 103.5]), floats([0.017, -0.02, 0.5])
on_each_backend = pytest.mark.parametrize("backend", BACKENDS)


def own(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs, outputs, "own", domain="ai.lamina", **attributes)


def load(nodes, feeds, weights=None, **options):
    inputs = [value(name, None, array.dtype) for name, array in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output if name]
    return lamina.Session(build(nodes, inputs, outputs, weights), fallback=False, **options)


def call(op, x, backend="cpu", session_seed=None, **attributes):
    node = own(op, ["x"], ["y"], **attributes)
    return load([node], {"x": x}, backend=backend, seed=session_seed).run({"x": x})["y"]


def pixels_of(format, *shape):
    size = 1 if format == "grey" else len(format)
    return np.random.default_rng(0).integers(0, 256, (*shape, size), "uint8")


def levels_of(format):
    count = len(BYTES[format])
    return MEAN[:count], SCALE[:count]


@on_each_backend
@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("format", BYTES)
def test_image_to_tensor(backend, format, flip):
    pixels, (mean, scale) = pixels_of(format, 2, 5, 37), levels_of(format)
    attributes = {"format": format, "mean": mean.tolist(), "scale": scale.tolist(), "flip": flip}
    want = ((pixels[:, :: -1 if flip else 1][..., BYTES[format]] - mean) * scale).transpose(
        0, 3, 1, 2
    )
    assert_allclose(
        call("ImageToTensor", pixels, backend, **attributes), want, rtol=1e-6, strict=True
    )


@on_each_backend
def test_half_pixels_have_one_for_white(backend):
    pixels = np.array([[[[0, 0.5, 1, 1], [2, -1, 0.25, 0]]]], "float16")
    got = call("ImageToTensor", pixels, backend, format="bgra", mean=5)
    assert_array_equal(got, floats([250, 58.75, 122.5, -260, -5, 505], 1, 3, 1, 2), strict=True)


@on_each_backend
@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("format", BYTES)
def test_tensor_to_image(backend, format, flip):
    mean, scale = levels_of(format)
    x = 150 * normal(np.random.default_rng(0), 2, 5, 37, len(mean)) * scale
    want = np.full_like(pixels_of(format, 2, 5, 37), 255)
    want[..., BYTES[format]] = np.rint(np.clip(x / scale + mean, 0, 255))[:, :: -1 if flip else 1]
    attributes = {"format": format, "mean": mean.tolist(), "scale": scale.tolist(), "flip": flip}
    got = call("TensorToImage", x.transpose(0, 3, 1, 2), backend, **attributes)
    assert_array_equal(got, want, strict=True)


@on_each_backend
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_ties_go_to_even_and_nan_to_black(backend, dtype):
    x = np.array([0.5, 1.5, 2.5, 254.5, 255.5, -0.5, np.nan, np.inf, -np.inf] * 3, dtype)
    got = call("TensorToImage", x.reshape(1, 1, 1, -1), backend, format="grey")
    assert got.ravel().tolist() == [0, 2, 2, 254, 255, 0, 0, 255, 0] * 3


def noise(backend="cpu", format="rgb", shape=(1, 1, 200), **attributes):
    black = np.zeros_like(pixels_of(format, *shape))
    return call("ImageToTensor", black, backend, format=format, noise_std=2.0, **attributes)


@on_each_backend
@pytest.mark.parametrize("format", ["grey", "bgra"])
@pytest.mark.parametrize("size", [1, 6, 491])
def test_noise_follows_the_place_in_the_result(backend, format, size):
    table = noise("reference", noise_size=size).transpose(0, 2, 3, 1).ravel()[:size]
    got = noise(backend, format, (2, 3, 700), noise_size=size, flip=1, scale=7)
    _, c, h, w = np.indices(got.shape)
    assert_array_equal(got, table[(3 * (h * 700 + w) + c) % size])


def test_noise_is_gaussian_and_the_same_everywhere():
    values = noise(shape=(1, 100, 100), noise_size=30000)
    assert abs(values.mean()) < 0.05
    assert abs(values.std() - 2) < 0.05
    assert abs(np.mean(abs(values) > 4) - 0.0455) < 0.005
    assert len(np.unique(noise())) == 491
    # A picture must not change with the platform or the release.
    assert_array_equal(noise()[0, :, 0, 0], floats([0.78850442, -0.21430847, 2.2105560]))


def test_noise_follows_both_seeds():
    tables = [noise(), noise(seed=1), noise(session_seed=1), noise(session_seed=1, seed=1)]
    assert len({table.tobytes() for table in tables}) == 4
    assert_array_equal(noise("reference", session_seed=1), tables[2])


@on_each_backend
def test_an_empty_frame(backend):
    assert call("ImageToTensor", np.zeros((0, 2, 3, 4), "uint8"), backend).shape == (0, 3, 2, 3)
    assert call("TensorToImage", np.zeros((1, 3, 0, 5), "float32"), backend).shape == (1, 0, 5, 4)


@pytest.mark.parametrize(
    ("op", "attributes", "words"),
    [
        ("ImageToTensor", {"format": "argb"}, 'format "argb" is none of'),
        (
            "ImageToTensor",
            {"mean": [1.0, 2.0]},
            "mean has 2 values, but the format rgba takes 1 or 3",
        ),
        ("ImageToTensor", {"format": "grey", "scale": [1, 2, 3]}, "format grey takes 1$"),
        ("ImageToTensor", {"mean": "grey"}, "mean"),
        ("ImageToTensor", {"noise_std": -1.0}, "noise_std must be"),
        ("ImageToTensor", {"noise_size": 0}, "noise_size must be from 1"),
        ("ImageToTensor", {"noise_size": 2**40}, "noise_size must be from 1"),
        ("ImageToTensor", {"std": 2.0}, 'no attribute "std"'),
        ("TensorToImage", {"scale": [1.0, 0.0, 1.0]}, "scale must not be zero"),
        ("TensorToImage", {"scale": np.inf}, "scale must be finite"),
        ("TensorToImage", {"noise_std": 1.0}, 'no attribute "noise_std"'),
    ],
)
def test_bad_attributes(op, attributes, words):
    with pytest.raises(lamina.InvalidModel, match=f'{op} "own": .*{words}'):
        load([own(op, ["x"], ["y"], **attributes)], {"x": floats(0)})


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "words"),
    [
        ("ImageToTensor", (1, 2, 2, 4), "float32", "must be uint8 or float16, not float32"),
        ("ImageToTensor", (1, 2, 2, 3), "uint8", r"shape \[N,H,W,4\]"),
        ("ImageToTensor", (2, 2, 4), "uint8", r"shape \[N,H,W,4\]"),
        ("TensorToImage", (1, 4, 2, 2), "float32", r"shape \[N,3,H,W\]"),
        ("TensorToImage", (1, 3, 2, 2), "uint8", "not uint8"),
    ],
)
def test_bad_inputs(op, shape, dtype, words):
    with pytest.raises(lamina.Error, match=words):
        call(op, np.zeros(shape, dtype))


@on_each_backend
@pytest.mark.parametrize("shape", [(3,), (1, 3)])
def test_planar_yuv(backend, shape):
    feeds = {"x": normal(np.random.default_rng(0), 2, 3, 4, 3)}
    weights = {"mean": MEAN.reshape(shape), "std": SCALE.reshape(shape)}
    node = own("NormalizePlanarYUV", ["x", "mean", "std"], ["y"])
    session = load([node], feeds, weights, backend=backend)
    want = (feeds["x"] - MEAN[:, None, None]) / SCALE[:, None, None]
    assert_allclose(session.run(feeds)["y"], want, rtol=1e-6)
    with pytest.raises(lamina.InvalidInput, match="one value for each of the 1 channels"):
        session.run({"x": feeds["x"][:, :1]})


@pytest.mark.parametrize(
    ("head", "x"),
    [
        (helper.make_node("Conv", ["x", "w"], ["planes"]), np.ones((1, 3, 4, 5), "float32")),
        (helper.make_node("Abs", ["x"], ["planes"]), np.ones((1, 3, 4, 5), "float32")),
        (own("ImageToTensor", ["x"], ["planes"]), pixels_of("rgba", 1, 4, 5)),
    ],
)
def test_planar_yuv_is_an_epilogue(head, x):
    weights = {"mean": MEAN, "std": SCALE, "w": np.ones((3, 3, 1, 1), "float32")}
    nodes = [head, own("NormalizePlanarYUV", ["planes", "mean", "std"], ["y"])]
    session = load(nodes, {"x": x}, weights)
    steps = [step for step in session.explain({"x": x})["steps"] if step["ops"]]
    assert [step["ops"][1:] for step in steps] == [["ai.lamina.NormalizePlanarYUV"]]
    assert session.verify({"x": x})["ok"]


@on_each_backend
@pytest.mark.parametrize("outputs", [["y", "mean", "inverse"], ["y"], ["", "", "inverse"]])
def test_instance_moments_survive_a_large_mean(backend, outputs):
    feeds = {"x": 1000 + normal(np.random.default_rng(0), 2, 3, 40, 50)}
    node = own("InstanceNormalization", ["x", "scale", "bias"], outputs, epsilon=0.25)
    got = load([node], feeds, {"scale": SCALE, "bias": MEAN}, backend=backend).run(feeds)
    x = feeds["x"].astype("float64")
    mean, inverse = x.mean((2, 3)), 1 / np.sqrt(x.var((2, 3)) + 0.25)
    y = (x - mean[..., None, None]) * (inverse * SCALE)[..., None, None] + MEAN[:, None, None]
    want = {"y": y, "mean": mean, "inverse": inverse}
    for name in filter(None, outputs):
        assert_allclose(got[name], want[name].astype("float32"), rtol=1e-5, strict=True)
