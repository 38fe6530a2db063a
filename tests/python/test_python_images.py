"""The option `images`, alone and beside the others."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import lamina
from python import tiny_models

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 6, 21, 4), "uint8")
PLANES = PIXELS[..., 2::-1].transpose(0, 3, 1, 2).astype("float32")
SHAPE = ["batch", 3, "height", "width"]
IDENTITY = tiny_models.identity(SHAPE)
CONVOLUTIONS = tiny_models.convolutions(2, channels=3)
BGRA = {"format": "bgra"}
SCALED = {"format": "bgra", "mean": np.array([120, 110, 100]), "scale": 1 / 64}


def test_the_declarations_become_pixels():
    session = lamina.Session(IDENTITY, images={"x": BGRA, "y": {}})
    assert session.inputs == [lamina.ValueInfo("x", np.uint8, ("batch", "height", "width", 4))]
    assert session.outputs == [lamina.ValueInfo("y", np.uint8, ("batch", "height", "width", 3))]
    assert session.prepare({"x": (1, 5, 7, 4)}).outputs[0].shape == (1, 5, 7, 3)
    unshaped = lamina.Session(tiny_models.identity(), images={"x": {"format": "grey"}})
    assert unshaped.inputs[0].shape == (None, None, None, 1)
    with pytest.raises(lamina.InvalidInput, match="uint8"):
        session.run({"x": PLANES})


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_pixels_pass_through_a_model_of_any_floating_type(backend, dtype):
    images = {"x": SCALED, "y": {**SCALED, "format": "rgb", "flip": True}}
    model = tiny_models.identity(SHAPE, dtype)
    session = lamina.Session(model, backend=backend, images=images, fallback=False)
    assert_array_equal(session.run({"x": PIXELS})["y"], PIXELS[:, ::-1, :, 2::-1], strict=True)
    assert session.verify({"x": PIXELS})["ok"]
    planes = lamina.Session(model, backend=backend, images={"x": BGRA}).run({"x": PIXELS})["y"]
    assert_array_equal(planes, PLANES.astype(dtype), strict=True)


def test_convolutions_need_no_copies_and_pass_verify():
    images = {"x": {**SCALED, "noise_std": 0.1}, "y": SCALED}
    session = lamina.Session(CONVOLUTIONS, images=images, fallback=False)
    report = session.explain({"x": PIXELS})
    kernels = [step["kernel"] for step in report["steps"]]
    assert (kernels[0], kernels[-1]) == ("image_to_tensor", "tensor_to_image")
    assert all(step["nodes"] for step in report["steps"][1:-1])
    assert not report["not_fused"]
    assert session.verify({"x": PIXELS}, expect=session.run({"x": PIXELS}))["ok"]
    assert session.profile({"x": PIXELS}, warmup=0, runs=1)["steps"][0]["flops"] > 0


def test_any_tensor_among_the_outputs_can_be_pixels():
    scaled = (PLANES - SCALED["mean"][:, None, None].astype("float32")) / 64
    layer = lamina.Session(CONVOLUTIONS, outputs=["layer1"]).run({"x": scaled})["layer1"]
    images = {"x": SCALED, "layer1": {"scale": 1 / 64}}
    session = lamina.Session(CONVOLUTIONS, outputs=["layer1", "x", "y"], images=images)
    results = session.run({"x": PIXELS})
    assert list(results) == ["layer1", "x", "y"]
    assert_allclose(
        results["layer1"], np.clip(64 * layer, 0, 255).transpose(0, 2, 3, 1), atol=0.501
    )
    assert_array_equal(results["x"], PIXELS)
    assert results["y"].dtype == np.float32


def test_a_constant_is_given_as_pixels():
    session = lamina.Session(IDENTITY, images={"x": BGRA}, constants={"x": PIXELS})
    assert_array_equal(session.run({})["y"], PLANES)


def test_a_stream_carries_pixels():
    model = tiny_models.running_sum(SHAPE, [1, 3, 6, 21])
    images = {"x": BGRA, "total": BGRA, "next": BGRA}
    session = lamina.Session(model, images=images, state={"next": "total"})
    streams = [session.stream(), session.stream()]
    frames = [{"x": PIXELS[:1] // 4}, {"x": PIXELS[1:] // 4}]
    session.run_streams(streams, frames)
    results = session.run_streams(streams, frames)
    assert_array_equal(np.concatenate([result["y"] for result in results]), PLANES // 4 * 4)
    assert_array_equal(streams[1].state["total"][..., :3], PIXELS[1:, ..., :3] // 4 * 2)


def test_a_reduced_file_has_the_same_noise(tmp_path):
    path = tmp_path / "reduced.onnx"
    # The reference rounds once, and the kernel twice.
    scaled = {"x": {"format": "bgra", "mean": 0.1, "scale": 0.3, "noise_std": 0.3}}
    session = lamina.Session(IDENTITY, images=scaled, seed=7)
    assert session.verify({"x": PIXELS}, tolerance=0, reduce=path)["first_failure"] == 0
    onnx.checker.check_model(path)
    assert onnx.load(path).graph.node[0].domain == "ai.lamina"
    (again,) = lamina.Session(path).run({}).values()
    assert_array_equal(again, session.run({"x": PIXELS})["y"])


def test_new_names_avoid_the_models():
    nodes = [helper.make_node("Neg", ["x"], ["x/planes"])]
    model = tiny_models.build(nodes, [tiny_models.value("x")], [tiny_models.value("x/planes")])
    session = lamina.Session(model, images={"x": BGRA}, outputs=["x/planes"])
    assert_array_equal(session.run({"x": PIXELS})["x/planes"], -PLANES)


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ({"z": {}}, 'no input or output "z"; inputs: "x"; outputs: "y"'),
        ({"x": {"format": "yuv"}}, '"x": the format "yuv" is none of'),
        ({"x": {"format": "grey"}}, r"\[N,1,H,W\], but the model has \[batch,3,height,width\]"),
        ({"y": {"format": "grey"}}, r'"y": the format grey stands for'),
        ({"x": {"mean": [1, 2]}}, "mean has 2 values"),
        ({"x": {"mean": []}}, "mean has 0 values"),
        ({"x": {"mean": float("nan")}}, "mean must be finite"),
        ({"x": {"scale": 0}}, "scale must not be zero"),
        ({"y": {"scale": [1, 1e300, 1]}}, "scale must be finite"),
        ({"x": {"noise_std": -1}}, "noise_std must be"),
        ({"x": {"noise_size": 0}}, "noise_size must be"),
        ({"y": {"noise_std": 1}}, "only an input can have noise"),
        ({"x": {"std": 2}}, "takes no key 'std'"),
        ({"x": {"mean": "128"}}, "mean must be a number or a list"),
        ({"x": {"flip": "yes"}}, "flip must be True or False"),
        ({"x": {"format": 4}}, "format must be"),
        ({"x": "bgra"}, "must be a dict such as"),
        (["x"], "must be a dict"),
    ],
)
def test_a_wrong_image_is_refused(images, words):
    with pytest.raises(lamina.InvalidInput, match=f"^images.*{words}"):
        lamina.Session(IDENTITY, images=images)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (tiny_models.identity([3, 8, 8]), {}, r"but the model has \[3,8,8\]"),
        (tiny_models.identity(SHAPE, "uint8"), {}, "the model has it as uint8"),
        (IDENTITY, {"context": {"x": 1}}, "is pixels"),
        (IDENTITY, {"state": {"y": "x"}}, 'is float32, but the input "x" is uint8'),
    ],
    ids=["rank", "type", "context", "state"],
)
def test_an_input_that_cannot_be_pixels_is_refused(model, options, words):
    with pytest.raises(lamina.InvalidInput, match=words):
        lamina.Session(model, images={"x": BGRA}, **options)
