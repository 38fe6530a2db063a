import json
from pathlib import Path

import numpy as np
import pytest

from python import tiny_models

LABELS = "cat\ngreat white shark, man-eater\n猫\n"
SHARES = np.float32([0.25, 0.7, 0.05])
RANKING = "70.00%  great white shark, man-eater\n25.00%  cat\n 5.00%  猫\n"


def classify(command, scores, *flags, labels=LABELS, status=0):
    np.save("x.npy", scores)
    Path("labels.txt").write_bytes(labels if isinstance(labels, bytes) else labels.encode())
    model = tiny_models.identity(None, scores.dtype)
    return command("run", model, "-i", "x.npy", "--labels", "labels.txt", *flags, status=status)


@pytest.mark.parametrize("scores", [SHARES, np.log(SHARES), np.log(SHARES.astype("f8")) + 1000])
@pytest.mark.parametrize("shape", [(3,), (1, 3), (1, 3, 1, 1)])
def test_logits_and_probabilities_rank_alike(command, scores, shape):
    assert classify(command, scores.reshape(shape)).stdout == RANKING


@pytest.mark.parametrize(
    "labels",
    [
        "\ufeff" + LABELS,
        LABELS.replace("\n", "\r\n"),
        LABELS.replace("\n", "\r"),
        "\n" + LABELS.replace("\n", " \n\t\n"),
        LABELS.rstrip(),
    ],
)
def test_labels_as_editors_save_them(command, labels):
    assert classify(command, SHARES, labels=labels).stdout == RANKING


def test_a_sigmoids_scores_are_left_alone(command):
    scores = np.float32([0.75, 1, 0.5])
    (classes,) = json.loads(classify(command, scores, "--json").stdout)["classes"]
    assert (
        [one["probability"] for one in classes]
        == [one["score"] for one in classes]
        == [1, 0.75, 0.5]
    )


def test_all_items_of_a_batch_are_read_alike(command):
    report = json.loads(classify(command, np.float32([[1, 1, 1], [7, 7, 7]]), "--json").stdout)
    assert [item[0]["probability"] for item in report["classes"]] == pytest.approx([1 / 3] * 2)


def test_top_of_each_item_in_a_batch(command):
    scores = np.float32([[0, 0, 9], [-5000, 0, -2000]])
    report = json.loads(classify(command, scores, "--top", 2, "--json").stdout)
    assert [[one["index"] for one in item] for item in report["classes"]] == [[2, 0], [1, 2]]
    assert report["classes"][0][0]["label"] == "猫"
    assert [one["score"] for one in report["classes"][1]] == [0, -2000]
    assert report["classes"][0][0]["probability"] == pytest.approx(1 / (1 + 2 * np.exp(-9)))
    assert "\nitem 1\n100.00%  great" in classify(command, scores).stdout


@pytest.mark.parametrize(
    ("scores", "labels", "words"),
    [
        (SHARES, "background\n" + LABELS, 'has 4 labels, but "y" float32 [3] scores 3 classes'),
        (SHARES, "", "has 0 labels"),
        (SHARES, LABELS.encode("utf-16"), "not UTF-8"),
        (SHARES, "a\nb\nc".encode("utf-16-le"), "not UTF-8"),
        (SHARES, "a\nb\ncafé".encode("cp1252"), "not UTF-8"),
        (np.float32([1, np.nan, 0]), LABELS, "not finite"),
        (np.zeros((1, 3, 4, 4), "float32"), LABELS, "a floating-point score for each class"),
        (np.int64([2]), LABELS, "a floating-point score for each class"),
    ],
)
def test_refuses_and_writes_nothing(command, scores, labels, words):
    assert words in classify(command, scores, "-o", "y.npy", labels=labels, status=2).stderr
    assert not Path("y.npy").exists()


def test_needs_one_output(command):
    model = tiny_models.sum_and_difference()
    assert "--outputs" in command.error("run", model, "--labels", "labels.txt")
