"""`lamina run` on a folder, a pattern or a list of files."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from PIL import Image

import lamina
from python import tiny_models

COPY = tiny_models.identity(["batch", 3])


def save(path, array):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("wb") as file:
        np.save(file, np.float32(array))


def files_in(folder):
    paths = Path(folder).rglob("*")
    return sorted(str(path.relative_to(folder)) for path in paths if path.is_file())


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("given", ["мои файлы", "x=мои файлы/", "мои файлы/*.npy", None])
def test_each_file_gets_what_it_would_alone(command, given, batch):
    model = tiny_models.convolutions()
    generator = np.random.default_rng(0)
    images = {f"写真 {n}.npy": generator.normal(size=(1, 4, 5 + n % 2, 6)) for n in range(7)}
    for name, image in images.items():
        save(f"мои файлы/{name}", image)
    words = [given] if given else [f"мои файлы/{name}" for name in images]
    done = command("run", model, "-i", *words, "-o", "out", "--batch", batch)
    assert "ran 7 of 7" in done.stderr
    assert files_in("out") == sorted(images)
    for name, image in images.items():
        want = lamina.Session(model).run({"x": np.float32(image)})["y"]
        assert_allclose(np.load(f"out/{name}"), want, atol=1e-5)


def test_a_model_that_mixes_its_batch_runs_one_by_one(command):
    softmax = helper.make_node("Softmax", ["x"], ["y"], axis=0)
    save("in/a.npy", [[1, 2]])
    save("in/b.npy", [[3, 4]])
    x, y = tiny_models.value("x", ["batch", 2]), tiny_models.value("y")
    command("run", tiny_models.build([softmax], [x], [y]), "-i", "in", "-o", "out")
    assert_array_equal(np.load("out/a.npy"), [[1, 1]])


def test_bad_files_are_named_and_the_rest_go_on(command):
    save("in/a.npy", [[1, 2, 3]])
    Path("in/b.npy").write_bytes(Path("in/a.npy").read_bytes()[:-2])
    save("in/c.npy", [[1, 2]])
    os.mkfifo("in/d.npy")
    Path("in/e.npy").symlink_to("nowhere")
    save("in/f.npy", [[4, 5, 6]])
    Path("in/.DS_Store").write_text("hidden")
    done = command("run", COPY, "-i", "in", "-o", "out", "--json", status=2)
    assert files_in("out") == ["a.npy", "f.npy"]
    assert_array_equal(np.load("out/f.npy"), [[4, 5, 6]])
    assert [name for name in "abcdef" if f'"in/{name}.npy"' in done.stderr] == list("bcde")
    assert "4 of 6 failed" in done.stderr
    results = json.loads(done.stdout)["results"]
    assert [result["error"] is None for result in results] == [True, *[False] * 4, True]
    assert (results[5]["input"], results[5]["outputs"][0]["file"]) == ("in/f.npy", "out/f.npy")


def test_names_stay_apart_and_folders_keep_their_shape(command):
    names = ["a.npy", "a.bin", "b.x", "b.x.y", "cats/a.npy", "dogs/a.npy"]
    for number, name in enumerate(names):
        save(f"in/{name}", [[number] * 3])
    for _ in range(2):
        command("run", COPY, "-i", "in", "-o", "in/out")
    files = ["a.npy.npy", "a.bin.npy", "b.npy", "b.x.y.npy", "cats/a.npy", "dogs/a.npy"]
    assert files_in("in/out") == sorted(files)
    assert [np.load(f"in/out/{file}")[0, 0] for file in files] == list(range(6))


def test_inputs_pair_up_by_name(command):
    for name in ["a/one", "a/two", "a/alone", "b/one", "b/two"]:
        save(f"{name}.npy", [[len(name)] * 3])
    model = tiny_models.sum_and_difference()
    done = command("run", model, "-i", "a", "b", "-o", "out", status=2)
    assert '"a/alone.npy": the input "b" has no file' in done.stderr
    assert files_in("out") == [
        f"{n}/{y}.npy" for n in ("one", "two") for y in ("difference", "total")
    ]
    command("run", model, "-i", "b=b/one.npy", "a", "-o", "shared")
    assert_array_equal(np.load("shared/alone/difference.npy"), [[2, 2, 2]])


def test_a_pattern_names_pictures(command):
    Path("in").mkdir()
    Image.new("RGB", (4, 2), (10, 20, 30)).save("in/cat.png")
    command("run", tiny_models.identity([1, 3, "h", "w"]), "-i", "in", "-o", "out/big-*.png")
    with Image.open("out/big-cat.png") as picture:
        assert picture.getpixel((0, 0)) == (10, 20, 30)


def test_prints_each_files_classes(command):
    save("in/a.npy", [[0, 1, 0]])
    save("in/b.npy", [[0, 0, 1]])
    Path("labels").write_text("ant\nbee\ncat\n")
    done = command("run", COPY, "-i", "in", "--labels", "labels", "--top", 1)
    assert done.stdout.split() == ["in/a.npy", "100.00%", "bee", "in/b.npy", "100.00%", "cat"]


@pytest.mark.parametrize(
    ("given", "output", "words"),
    [
        ("in", "in", "would replace the input"),
        ("in", "y.npy", "need a folder"),
        ("in/*.png", "out", "no file matches"),
        ("empty", "out", "has no files"),
        ("**/*.npy", "out", "takes no **"),
        ("in", "out/*.txt", "must be .npy"),
    ],
)
def test_refuses_before_it_runs(command, given, output, words):
    save("in/a.npy", [[1, 2, 3]])
    Path("empty").mkdir()
    assert words in command.error("run", COPY, "-i", given, "-o", output)
    assert files_in(".") == ["in/a.npy", "model.onnx"]


def test_no_output_replaces_a_file_that_all_runs_read(command):
    save("a/one.npy", [[1, 2, 3]])
    save("out/one/total.npy", [[1, 2, 3]])
    words = ["-i", "a", "out/one/total.npy", "-o", "out"]
    assert "would replace" in command.error("run", tiny_models.sum_and_difference(), *words)


def test_a_star_names_even_one_file(command):
    save("a.npy", [[1, 2, 3]])
    command("run", COPY, "-i", "a.npy", "-o", "out/*.npy")
    assert files_in("out") == ["a.npy"]


def test_names_each_file_of_a_model_that_cannot_run(command):
    for number in range(20):
        save(f"in/{number}.npy", np.ones((1, 30, 30)))
    det = helper.make_node("Det", ["x"], ["y"])
    model = tiny_models.build([det], [tiny_models.value("x")], [tiny_models.value("y")])
    message = command.error("run", model, "-i", "in", "--no-fallback", status=3)
    assert message.count("fallback is off") == 20


def test_goes_on_after_any_number_of_files_that_are_too_large(command):
    for number in range(20):
        save(f"in/large{number}.npy", np.ones((100, 100)))
    save("in/small.npy", [[1, 2, 3]])
    relu = helper.make_node("Relu", ["x"], ["y"])
    model = tiny_models.build([relu], [tiny_models.value("x")], [tiny_models.value("y")])
    limit = ["--limits", "tensor_bytes=1000"]
    message = command.error("run", model, "-i", "in", "-o", "out", *limit, status=3)
    assert "20 of 21 failed" in message
    assert files_in("out") == ["small.npy"]


def test_a_terminal_shows_progress_and_ctrl_c_leaves_only_whole_files(command):
    for number in range(2000):
        save(f"in/{number}.npy", [[number] * 3])
    Path("model.onnx").write_bytes(COPY)
    screen, terminal = pty.openpty()
    words = [command.program, "run", "model.onnx", "-i", "in", "-o", "out", "--batch", "1"]

    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = subprocess.Popen(words, stderr=terminal, preexec_fn=heed_ctrl_c)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        # Unread, the terminal fills up, so the command cannot finish first.
        text = b"".join(shown.read(1) for _ in range(30))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert b"1 of 2000" in text
    for name in files_in("out"):
        assert np.load(f"out/{name}")[0, 0] == int(Path(name).stem)


@pytest.mark.parametrize(
    ("flags", "limit"),
    [
        (["--shape", "100000000000x3"], "tensor_bytes"),
        (["--shape", "1000000x3", "--limits", "tensor_bytes=1e6"], "tensor_bytes"),
        (["--shape", "1000000x3", "--limits", "memory_bytes=1e6"], "memory_bytes"),
    ],
)
def test_an_input_past_a_limit_is_not_made_up(command, flags, limit):
    message = command.error("explain", COPY, *flags, status=3)
    assert 'the input "x"' in message
    assert f"limit {limit}" in message


@pytest.mark.parametrize("output", ["y.npy", "./"])
def test_one_run_does_not_replace_its_input(command, output):
    save("y.npy", [[1, 2, 3]])
    assert "would replace an input" in command.error("run", COPY, "-i", "y.npy", "-o", output)


def test_limits_are_flags(command):
    model = tiny_models.sum_and_difference()
    assert "limit nodes" in command.error("info", model, "--limits", "nodes=2", status=3)
    assert "only tensor_bytes" in command.error("info", model, "--limits", "node=2")
    command("info", model, "--limits", "nodes=3", "memory_bytes=1e6", "--map-weights")
