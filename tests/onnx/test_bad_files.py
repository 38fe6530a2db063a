"""Each kind of wrong or broken file gets its own message, and none crashes."""

import gzip
import io
import pickle
import random
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import lamina

X = {"x": np.ones((1, 2, 4, 4), np.float32)}


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(member), b"content")
    return file.getvalue()


def npy():
    file = io.BytesIO()
    np.save(file, X["x"])
    return file.getvalue()


HEADER = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
FOREIGN = {
    "empty": (b"", "file is empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
    "torch": (zipped("model/data.pkl"), "this is a PyTorch checkpoint.*torch.onnx.export"),
    "zip": (zipped("model.onnx"), "zip archive.*unpack"),
    "pickle": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "pickle.*PyTorch checkpoint"),
    "safetensors": (struct.pack("<Q", len(HEADER)) + HEADER + bytes(4), "safetensors"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(16), "GGUF"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(24), "TFLite"),
    "ort": (b"\x14\0\0\0ORTM" + bytes(24), "ORT format"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(24), "HDF5"),
    "gzip": (gzip.compress(b"model", mtime=0), "gzip"),
    "npy": (npy(), "NumPy array"),
    "html": (b"\n\n<!DOCTYPE html>\n<html lang=en>", "HTML page"),
    "json": (b'\xef\xbb\xbf{"irVersion": "9"}\r\n', "this is text"),
    "text proto": (b"ir_version: 9\ngraph {\n}\n", "this is text"),
    "tensor": (numpy_helper.from_array(X["x"]).SerializeToString(), "single tensor"),
    "scalar": (numpy_helper.from_array(np.array(1)).SerializeToString(), "single tensor"),
    "saved model": (b"\x08\x01\x12\x02\x0a\x00", "another kind of protocol buffer"),
    "png": (b"\x89PNG\r\n\x1a\n" + bytes(24), "this is not an ONNX model"),
    "wire type": (b"\x08\x09\x38\x01", "damaged"),
    "inner length": (b"\x08\x09\x3a\x02\x0a\x7f", "damaged"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_named(kind, tmp_path):
    content, message = FOREIGN[kind]
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(lamina.InvalidModel, match=rf"model\.onnx: .*{message}"):
        lamina.Session(path)
    with pytest.raises(lamina.InvalidModel, match=message):
        lamina.Session(content)


@pytest.fixture
def small(make_model):
    """A file with a little of everything. Its last field is the standard opset's import."""
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], pads=[1, 1, 1, 1]),
        make_node("Clip", ["a"], ["b"], min=0.0, max=6.0),
        make_node("Constant", [], ["s"], value=helper.make_tensor("", 1, [4], [1, 1, 2, 2])),
        make_node("Upsample", ["b", "s"], ["c"], mode="nearest"),
        make_node("Slice", ["c"], ["d"], starts=[1], ends=[5], axes=[2]),
        make_node("Softmax", ["d"], ["y"]),
    ]
    model = make_model(nodes, X, {"w": np.ones((1, 2, 3, 3), np.float32)}, opset=9)
    model.producer_name = "test"
    del model.opset_import[1]
    return model.SerializeToString()


def test_every_prefix_is_cut_off(small):
    assert lamina.Session(small).run(X)["y"].shape == (1, 1, 4, 8)
    for size in range(1, len(small)):
        with pytest.raises(lamina.InvalidModel, match=f"cut off after {size} bytes"):
            lamina.Session(small[:size])


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_mutated_file_gives_an_error_or_a_result(small, backend):
    generator = random.Random(0)
    results = 0
    for _ in range(3000):
        mutant = bytearray(small)
        for _ in range(generator.choice([1, 1, 2, 4])):
            mutant[generator.randrange(len(mutant))] = generator.choice(
                [0, 1, 0x7F, 0x80, 0xFF, generator.randrange(256)]
            )
        try:
            lamina.Session(mutant, backend=backend, threads=1).run(X)
            results += 1
        except lamina.Error:
            pass
    assert 0 < results < 3000


def test_two_models_in_one_file(small):
    with pytest.raises(lamina.InvalidModel, match="two graphs"):
        lamina.Session(small + small)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([make_node("Add", ["x", "y"], ["a"]), make_node("Relu", ["a"], ["y"])], "cycle"),
        ([make_node("Relu", ["y"], ["y"])], "cycle"),
        ([make_node("Relu", ["lost"], ["y"])], 'reads "lost"'),
        ([make_node("Relu", ["x"], ["z"])], 'nothing defines the output "y"'),
        ([make_node("Relu", ["x"], ["y"])] * 2, '"y" is defined twice'),
        ([make_node("Constant", [], ["y"], value_int=1)] * 2, '"y" is defined twice'),
        ([make_node("Constant", [], ["y"])], "one value"),
        ([make_node("", ["x"], ["y"])], "names no operator"),
        ([make_node("Unsqueeze", ["x"], ["y"])], 'Unsqueeze "y".*"axes" is missing'),
    ],
)
def test_a_broken_graph(make_model, nodes, message):
    with pytest.raises(lamina.InvalidModel, match=message):
        lamina.Session(make_model(nodes, X, opset=12).SerializeToString())


def test_a_tensor_that_is_smaller_than_it_says(make_model):
    model = make_model([make_node("Add", ["x", "w"], ["y"])], X, {"w": X["x"]})
    model.graph.initializer[0].dims[0] = 1 << 32
    with pytest.raises(lamina.InvalidModel, match=r'"w".*but it holds 128'):
        lamina.Session(model.SerializeToString())


def test_names_that_are_not_utf8_stay_distinct_and_usable(make_model):
    feeds = {"in#1": np.float32([5]), "in#2": np.float32([3])}
    content = make_model([make_node("Sub", [*feeds], ["y"])], feeds).SerializeToString()
    session = lamina.Session(content.replace(b"#1", b"#\xfe").replace(b"#2", b"#\xff"))
    renamed = {value.name: a for value, a in zip(session.inputs, feeds.values(), strict=True)}
    assert session.run(renamed)["y"] == [2]
    assert session.explain(renamed)["steps"]


def test_an_old_opset_matters_only_for_operators_that_have_changed(make_model):
    model = make_model([make_node("Relu", ["x"], ["y"])], X, opset=1)
    np.testing.assert_array_equal(lamina.Session(model.SerializeToString()).run(X)["y"], X["x"])
    model = make_model([make_node("Selu", ["x"], ["y"])], X, opset=5)
    with pytest.raises(lamina.Unsupported, match=r'Selu "y" is of opset 5.*version_converter'):
        lamina.Session(model.SerializeToString())


def test_the_newest_opset_is_that_of_the_onnx_package(make_model):
    newest = onnx.defs.onnx_opset_version()
    nodes = [make_node("Relu", ["x"], ["y"])]
    lamina.Session(make_model(nodes, X, opset=newest).SerializeToString())
    with pytest.raises(lamina.Unsupported, match=f"newest that Lamina knows is {newest}"):
        lamina.Session(make_model(nodes, X, opset=newest + 1).SerializeToString())


FLOAT = helper.make_tensor_type_proto(TensorProto.FLOAT, [1])
LIST = helper.make_sequence_type_proto(FLOAT)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (helper.make_sequence_type_proto(LIST), "a sequence of sequences"),
        (helper.make_map_type_proto(TensorProto.INT64, FLOAT), "a map"),
        (helper.make_sequence_type_proto(helper.make_optional_type_proto(FLOAT)), "optionals"),
        (helper.make_tensor_type_proto(TensorProto.STRING, [1]), "string"),
    ],
)
def test_an_input_of_a_missing_type_matters_only_if_used(make_model, kind, name):
    model = make_model([make_node("Identity", ["x"], ["y"])], X)
    model.graph.input.append(helper.make_value_info("odd", kind))
    assert [value.name for value in lamina.Session(model.SerializeToString()).inputs] == ["x"]
    model.graph.node[0].input[0] = "odd"
    with pytest.raises(lamina.Unsupported, match=f'"odd".*{name}'):
        lamina.Session(model.SerializeToString())


@pytest.mark.parametrize("code", [8, 14, 15, *range(17, max(TensorProto.DataType.values()) + 1)])
def test_a_constant_of_a_missing_type_matters_only_if_used(make_model, code):
    model = make_model([make_node("Identity", ["x"], ["y"])], X)
    model.graph.initializer.add(name="odd", data_type=code, dims=[0])
    lamina.Session(model.SerializeToString())
    model.graph.node[0].input[0] = "odd"
    name = TensorProto.DataType.Name(code).lower()
    with pytest.raises(lamina.Unsupported, match=f'"odd".*type {name},'):
        lamina.Session(model.SerializeToString())


def test_a_string_constant_as_an_output(make_model):
    model = make_model([make_node("Constant", [], ["y"], value_strings=["cat"])])
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.STRING
    with pytest.raises(lamina.Unsupported, match=r'"y".*string'):
        lamina.Session(model.SerializeToString())
