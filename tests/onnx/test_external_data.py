"""Weights in files beside the model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

import lamina
from python import tiny_models

A = np.float32([1, 2, 3])
B = np.float32([10, 20, 30])


@pytest.fixture
def save(make_model, tmp_path):
    """Saves a model that adds A and B, and gives its path."""

    def save(**options):
        nodes = [
            make_node("Constant", [], ["b"], value=numpy_helper.from_array(B, "b")),
            make_node("Add", ["a", "b"], ["y"]),
        ]
        path = tmp_path / "modèle 1" / "model.onnx"
        path.parent.mkdir()
        onnx.save(
            make_model(nodes, constants={"a": A}),
            path,
            save_as_external_data=True,
            size_threshold=0,
            convert_attribute=True,
            **(options or {"location": "weights"}),
        )
        return path

    return save


def expect_sum(path):
    np.testing.assert_array_equal(lamina.Session(path).run({})["y"], A + B)


def expect_refusal(model, message):
    with pytest.raises(lamina.InvalidModel, match=message):
        lamina.Session(model)


def set_entries(path, **entries):
    model = onnx.load(path, load_external_data=False)
    del model.graph.initializer[0].external_data[:]
    for key, value in entries.items():
        model.graph.initializer[0].external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())


def move_behind_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(target)


@pytest.mark.parametrize("one_file", [True, False])
def test_one_file_or_one_for_each_tensor(save, one_file):
    expect_sum(save(all_tensors_to_one_file=one_file))


def test_a_bare_file_name(save, monkeypatch):
    monkeypatch.chdir(save().parent)
    expect_sum("model.onnx")


def test_a_subfolder_an_odd_offset_and_no_length(save):
    path = save()
    (path.parent / "data").mkdir()
    (path.parent / "data/a").write_bytes(b"xyz" + A.tobytes() + b"more")
    set_entries(path, location="./data/a", offset="3")
    expect_sum(path)


def test_the_files_may_change_after_loading(save):
    path = save()
    session = lamina.Session(path)
    for file in path.parent.iterdir():
        file.write_bytes(b"")
    np.testing.assert_array_equal(session.run({})["y"], A + B)


def test_a_link_to_the_model(save, tmp_path):
    (tmp_path / "latest.onnx").symlink_to(save().relative_to(tmp_path))
    expect_sum(tmp_path / "latest.onnx")


@pytest.mark.parametrize("shared", [[], ["weights"], ["weights", "model.onnx"]])
def test_a_hugging_face_cache(save, tmp_path, shared):
    path = save()
    for name in ("model.onnx", "weights"):
        blob = tmp_path / "cache/models--a--b/blobs" / f"etag-{name}"
        move_behind_link(path.with_name(name), blob)
        if name in shared:
            move_behind_link(blob, tmp_path / "cache/blobs" / name[:2] / "hash")
    expect_sum(path)


def test_data_outside_the_folder(save, tmp_path):
    path = save()
    outside = tmp_path / "outside"
    outside.write_bytes(A.tobytes())
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    for location in (str(outside), "../outside", "link", "up/outside"):
        set_entries(path, location=location)
        expect_refusal(path, "outside the model's folder")


def test_missing_data(save):
    path = save()
    path.with_name("weights").unlink()
    expect_refusal(path, '"a".*"weights" is missing')


def test_short_data(save):
    path = save()
    path.with_name("weights").write_bytes(bytes(11))
    expect_refusal(path, '"weights" is too short: it has 11 bytes')


def test_data_that_is_a_git_lfs_pointer(save):
    path = save()
    path.with_name("weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    expect_refusal(path, '"weights" is a Git LFS pointer')


def test_a_model_in_memory(save):
    expect_refusal(save().read_bytes(), "load the model by its path")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": ""}, "names no file"),
        ({"location": "."}, "it is a folder"),
        ({"offset": "-1"}, "not a count of bytes"),
        ({"offset": "4 "}, "not a count of bytes"),
        ({"offset": str(2**64 - 4)}, "too short"),
        ({"length": "8"}, "need 12 bytes"),
    ],
)
def test_bad_entries(save, entries, message):
    path = save()
    set_entries(path, **{"location": "weights", **entries})
    expect_refusal(path, message)


@pytest.mark.parametrize("maps", [False, True])
def test_weights_stay_in_their_file_if_asked(tmp_path, maps):
    path = tmp_path / "model.onnx"
    model = tiny_models.convolutions()
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=True, size_threshold=0)
    session = lamina.Session(path, map_weights=maps)
    feeds = {"x": np.ones((1, 4, 5, 5), np.float32)}
    np.testing.assert_array_equal(session.run(feeds)["y"], lamina.Session(model).run(feeds)["y"])
    assert (str(tmp_path) in Path("/proc/self/maps").read_text()) == maps
    del session
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
