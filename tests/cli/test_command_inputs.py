import io
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_array_equal
from onnx import numpy_helper

from python import tiny_models

BLOCK = np.arange(24, dtype="float32").reshape(2, 3, 4)
ANY = tiny_models.identity()
PAIR = tiny_models.sum_and_difference([1])


def npy_bytes(array, version=None):
    file = io.BytesIO()
    npy.write_array(file, np.asarray(array), version)
    return file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_every_form_of_npy(command, version, order, dtype):
    Path("x.dat").write_bytes(npy_bytes(BLOCK.astype(dtype, order), version))
    assert_array_equal(command.seen("x.dat", shape=None), BLOCK, strict=True)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
)
def test_every_type_passes_through(command, dtype):
    np.save("x.npy", BLOCK.astype(">" + dtype))
    assert_array_equal(
        command.seen("x.npy", shape=None, dtype=dtype), BLOCK.astype(dtype), strict=True
    )


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3)])
def test_scalars_and_empty_arrays(command, shape):
    np.save("x.npy", np.ones(shape, "float32"))
    assert_array_equal(command.seen("x.npy", shape=None), np.ones(shape, "float32"), strict=True)


def test_a_tensor_proto(command):
    Path("x.pb").write_bytes(numpy_helper.from_array(BLOCK).SerializeToString())
    assert_array_equal(command.seen("x.pb", shape=None), BLOCK, strict=True)


def test_a_pipe(command):
    read, write = os.pipe()
    with os.fdopen(write, "wb") as file:
        file.write(npy_bytes(BLOCK))
    with os.fdopen(read, "rb") as file:
        command("run", ANY, "-i", "/dev/stdin", "-o", "y.npy", stdin=file)
    assert_array_equal(np.load("y.npy"), BLOCK)


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        (np.array([0.1, np.inf, np.nan]), "float32"),
        (np.array([0.1, 6e-8, -65504]), "float16"),
        (np.array([2**31 - 1, -5]), "int32"),
        (np.array([2**63 - 1], "uint64"), "int64"),
        (np.array([3.0, -4.0]), "int64"),
        (np.array([0, 255], "uint8"), "float32"),
        (np.array([0, 1]), "bool"),
    ],
)
def test_converts_what_is_safe_and_says_so(command, array, dtype):
    np.save("x.npy", array)
    done = command("run", tiny_models.identity(None, dtype), "-i", "x.npy", "-o", "y.npy")
    assert f'converted "x.npy" from {array.dtype} to {dtype}' in done.stderr
    assert_array_equal(np.load("y.npy"), array.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.5, "int64"),
        (np.nan, "int32"),
        (2**31, "int32"),
        (-1, "uint8"),
        (2, "bool"),
        (1e39, "float32"),
        (2**24 + 1, "float32"),
        (2**53 + 1, "float64"),
    ],
)
def test_refuses_a_conversion_that_changes_values(command, value, dtype):
    np.save("x.npy", [value])
    message = command.error("run", tiny_models.identity(None, dtype), "-i", "x.npy")
    assert f"the model takes {dtype}, which cannot hold" in message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (npy_bytes(BLOCK)[:-1], "cut off"),
        (npy_bytes(BLOCK)[:30], "cut off"),
        (npy_bytes(BLOCK)[:7], "cut off"),
        (npy_bytes(BLOCK) * 2, "longer than one array"),
        (npy_bytes(BLOCK).replace(b"4), }" + b" " * 16, b"4" * 17 + b"), }"), "cut off"),
        (npy_bytes(BLOCK).replace(b"(2, 3", b"(2,-3"), "'shape'"),
        (npy_bytes(BLOCK).replace(b"False", b"Maybe"), "'fortran_order'"),
        (npy_bytes(BLOCK).replace(b"descr", b"dtype"), "'descr'"),
        (npy_bytes(BLOCK).replace(b"Y\x01", b"Y\x09"), "version 9"),
        (npy_bytes(["text"]), "<U4"),
        (npy_bytes([{}]), "|O"),
        (npy_bytes(np.zeros(2, [("shape", "f4")])), "named fields"),
        (b"PK\3\4 and so on", "numpy.save"),
        (b"GIF89a and so on", "not .npy, PNG, JPEG or WAV"),
        (b"1.0,2.0,3.0\n", "not .npy, PNG, JPEG or WAV"),
        (numpy_helper.from_array(BLOCK).SerializeToString()[:-3], "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_a_bad_file(command, content, words):
    Path("x.npy").write_bytes(content)
    message = command.error("run", ANY, "-i", "x.npy")
    assert '"x.npy"' in message
    assert words in message


@pytest.mark.parametrize(
    "flags",
    [
        ["-i", "five.npy", "two.npy"],
        ["-i", "b=two.npy", "-i", "a=five.npy"],
        ["-i", "two.npy", "--input=a=five.npy"],
    ],
)
def test_files_are_matched_to_inputs(command, flags):
    np.save("five.npy", np.float32([5]))
    np.save("two.npy", np.float32([2]))
    command("run", PAIR, *flags, "-o", "out")
    assert np.load("out/difference.npy") == 3


@pytest.mark.parametrize("name", ["a b.npy", "写真 é.npy", "lr=0.1.npy", "x=1.npy", "a,b.npy"])
@pytest.mark.parametrize("prefix", ["", "x="])
def test_any_file_name(command, name, prefix):
    np.save(name, BLOCK)
    assert_array_equal(command.seen(prefix + name, shape=None), BLOCK)


def test_an_input_name_with_an_equals_sign(command):
    np.save("one.npy", np.float32([1]))
    np.save("two.npy", np.float32([2]))
    model = tiny_models.identity(names=[("k", "y"), ("k=v", "z")])
    command("run", model, "-i", "k=v=two.npy", "k=one.npy", "-o", "out")
    assert (np.load("out/y.npy"), np.load("out/z.npy")) == (1, 2)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (["x.npy"], "add -i b=FILE"),
        (["x.npy", "c=x.npy"], 'no input "c"; it has "a", "b"'),
        (["a=x.npy", "a=x.npy"], "twice"),
        (["x.npy"] * 3, "no input is left"),
        (["x.npy", "b=gone.npy"], '"gone.npy": No such file'),
        (["x.npy", "block.npy"], "[2,3,4]"),
        (["x.npy", "x.npy", "--shape", "a=2"], "but --shape says [2]"),
    ],
)
def test_refuses_inputs_that_do_not_match(command, files, words):
    np.save("x.npy", np.float32([5]))
    np.save("block.npy", BLOCK)
    assert words in command.error("run", PAIR, "-i", *files)


def test_only_run_takes_a_folder(command):
    assert "Is a directory" in command.error("explain", PAIR, "-i", ".")


def test_warns_that_picture_flags_leave_an_array_alone(command):
    np.save("x.npy", BLOCK)
    assert "no effect" in command("run", ANY, "-i", "x.npy", "--mean", "0.5").stderr
