"""Constants, state, context and frames."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import lamina
from python import tiny_models
from python.tiny_models import build, value

node = helper.make_node
DETECTOR = [
    tiny_models.detector(),
    "--set",
    "sr=16000",
    "--state",
    "stateN=state",
    "--context",
    "input=4",
]


def noise(*shape, name="x.npy"):
    array = np.random.default_rng(0).normal(size=shape).astype("float32")
    np.save(name, array)
    return array


@pytest.mark.parametrize("shape", [(37,), (1, 37), (2, 37)])
def test_frames_give_what_a_stream_gives(command, shape):
    padded = np.pad(np.atleast_2d(noise(*shape)), [(0, 0), (0, 3)])
    command("run", *DETECTOR, "-i", "x.npy", "--frame", 8, "-o", "y.npy")
    stream = lamina.Session(
        DETECTOR[0], constants={"sr": 16000}, state={"stateN": "state"}, context={"input": 4}
    ).stream()
    want = [stream.run({"input": frame})["output"] for frame in np.split(padded, 5, axis=1)]
    assert_allclose(np.load("y.npy"), np.concatenate(want, axis=1), atol=1e-6)


@pytest.mark.parametrize("declared", [[1, None, 3], [1, 4, 3], ["batch", "time", 3]])
def test_samples_that_came_of_padding_are_dropped(command, declared):
    x = noise(1, 10, 3)
    assert_array_equal(command.seen("x.npy", "--frame", 4, shape=declared), x)


@pytest.mark.parametrize("declared", [[None, None, 3], ["T", "N", 3]])
def test_an_open_batch_after_time_is_not_cut(command, declared):
    model = build([node("ReduceMax", ["x"], ["y"], axes=[0])], [value("x", declared)], [value("y")])
    x = noise(8, 1, 3)
    command("run", model, "-i", "x.npy", "--frame", 4, "-o", "y.npy")
    assert_array_equal(np.load("y.npy"), x.reshape(2, 4, 3).max(1).reshape(1, 1, 2, 3))


def test_each_output_is_joined_along_its_own_time(command):
    model = build(
        [
            node("Mul", ["x", "gain"], ["scaled"]),
            node("Transpose", ["scaled"], ["turned"], perm=[0, 2, 1]),
            node("ReduceMax", ["x"], ["peaks"], axes=[2], keepdims=0),
            node("ReduceMax", ["x"], ["peak"], keepdims=0),
        ],
        [value("x", [1, 3, None]), value("gain", ["batch", 3, 1])],
        [value("turned"), value("peaks"), value("peak")],
    )
    x, gain = noise(1, 3, 8), noise(1, 3, 1, name="gain.npy")
    command("run", model, "-i", "x.npy", "gain.npy", "--frame", 4, "-o", "out")
    peaks = x.reshape(1, 3, 2, 4).max(3).transpose(0, 2, 1)
    assert_array_equal(np.load("out/turned.npy"), (x * gain).transpose(0, 2, 1))
    assert_array_equal(np.load("out/peaks.npy"), peaks)
    assert_array_equal(np.load("out/peak.npy"), peaks.max(2)[0])


def test_a_states_file_is_its_start(command):
    x, total = noise(1, 3), noise(1, 3, name="total.npy")
    words = ["run", tiny_models.running_sum(), "--state", "next=total", "-o", "y.npy"]
    command(*words, "-i", "x.npy")
    assert_array_equal(np.load("y.npy"), 2 * x)
    command(*words, "-i", "x.npy", "total=total.npy")
    assert_array_equal(np.load("y.npy"), 2 * (x + total))


def test_every_command_takes_the_flags(command):
    assert [value["name"] for value in command.json("info", *DETECTOR)["inputs"]] == [
        "input",
        "state",
    ]
    # The filter is longer than the frame, so this runs only with the context.
    assert command.json("explain", *DETECTOR, "--shape", "1x2")["steps"]
    assert command.json("bench", *DETECTOR, "--shape", "1x2", "--runs", 1)["runs"] == 1


@pytest.mark.parametrize("text", ["2", "2.0", "[2]", "count.npy"])
def test_set_takes_numbers_or_a_file(command, text):
    x = noise(6)
    np.save("count.npy", np.array([2], "int32"))
    command(
        "run", tiny_models.first_elements(), "-i", "x.npy", "--set", f"count={text}", "-o", "y.npy"
    )
    assert_array_equal(np.load("y.npy"), x[:2])


def test_seed_fixes_what_is_drawn(command):
    model = build([node("RandomNormal", [], ["y"], shape=[9])], [], [value("y")])
    means = [command.json("run", model, "--seed", seed)["outputs"][0]["mean"] for seed in (1, 1, 2)]
    assert means[0] == means[1] != means[2]


def test_an_input_that_the_outputs_do_not_need_needs_no_file(command):
    x = noise(2)
    model = tiny_models.identity([2], names=[("a", "y"), ("b", "z")])
    for files in ["b=x.npy"], ["x.npy", "x.npy"]:
        command("run", model, "--outputs", "z", "-o", "z.npy", "-i", *files)
        assert_array_equal(np.load("z.npy"), x)


def test_a_sequence_is_written_item_by_item_but_not_read(command):
    x = noise(2, 3)
    items = helper.make_tensor_sequence_value_info("items", 1, None)
    split = build([node("SplitToSequence", ["x"], ["items"])], [value("x", [2, 3])], [items])
    command("run", split, "-i", "x.npy", "-o", "out")
    assert_array_equal([np.load(f"out/items.{index}.npy")[0] for index in range(2)], x)
    length = build([node("SequenceLength", ["items"], ["n"])], [items], [value("n", [], "int64")])
    assert "is a sequence" in command.error("run", length, "-i", "x.npy", status=3)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--set", "a"], "NAME=VALUE"),
        (["--set", "a=soon"], "must be a number"),
        (["--set", "c=1"], 'no input "c"'),
        (["--state", "total"], "OUTPUT=INPUT"),
        (["--state", "a=total"], "the output comes first"),
        (["--context", "a=-1"], "number of samples"),
        (["--seed", "-1"], "--seed"),
        (["--frame", "0"], "--frame"),
        (["-i", "x.npy", "x.npy", "--frame", "2"], "--frame 2 does not fit"),
        (["-i", "x.npy", "short.npy", "--frame", "3"], "one length"),
    ],
)
def test_bad_flags(command, flags, words):
    noise(1, 9)
    noise(1, 6, name="short.npy")
    assert words in command.error("run", tiny_models.sum_and_difference(), *flags)
