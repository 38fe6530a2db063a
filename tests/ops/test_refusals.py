"""Bad attributes, shapes and values get a message that names the node and the cause."""

import re

import numpy as np
import pytest

from lamina import InvalidInput, InvalidModel, Unsupported
from ops.graphs import BACKENDS, Call, floats, ints, ones

IMAGE = ones(1, 4, 5, 5)
WEIGHT = ones(2, 4, 3, 3)
HUGE = 2**62

INVALID_MODELS = [
    (Call("Conv", IMAGE), "its input 1 is missing"),
    (Call("Concat", IMAGE, None, IMAGE, axis=0), "its input 1 is missing"),
    (Call("Relu", IMAGE, IMAGE), "it has 2 inputs, but takes at most 1"),
    (Call("Relu", IMAGE, outputs=2), "it has 2 outputs, but gives at most 1"),
    (Call("Conv", IMAGE, WEIGHT, strides=[1, 0]), '"strides" must be at least 1, not 0'),
    (Call("Conv", IMAGE, WEIGHT, dilations=[HUGE, 1]), '"dilations" must be at most 1048576'),
    (Call("Conv", IMAGE, WEIGHT, pads=[0, 0, 0, -1]), '"pads" must be at least 0, not -1'),
    (Call("Conv", IMAGE, WEIGHT, group=0), '"group" must be at least 1, not 0'),
    (Call("Conv", IMAGE, WEIGHT, group=1.0), '"group" must be an integer, not a float'),
    (Call("Conv", IMAGE, WEIGHT, auto_pad="SAME"), '"SAME", but must be one of NOTSET, VALID'),
    (Call("MaxPool", IMAGE), 'the attribute "kernel_shape" is missing'),
    (Call("Add", IMAGE, ints(1)), '"a" holds float32 but "b" holds int64'),
    (Call("Sqrt", ints(4)), '"a" must hold floating-point numbers, not int64'),
    (Call("Gather", IMAGE, floats([0])), '"b" must hold int32 or int64, not float32'),
    (Call("Resize", IMAGE), "it needs either scales or sizes"),
    (Call("Split", IMAGE, outputs=2, num_outputs=3), '"num_outputs" is 3, but it has 2 outputs'),
    (Call("Einsum", ones(2), equation="i->j"), "a letter in its result"),
    (Call("Einsum", ones(2), equation="i,i"), "one term for each of the 1 inputs"),
    (Call("Einsum", ones(2), equation="..i"), "only letters and one ellipsis"),
]

INVALID_INPUTS = [
    (
        Call("Conv", IMAGE, ones(2, 3, 1, 1)),
        'the weight expects 3 input channels but "a" [1,4,5,5] has 4',
    ),
    (Call("Conv", ones(4, 5, 5), WEIGHT), '"a" [4,5,5] must have rank 4'),
    (Call("Conv", IMAGE, WEIGHT, ones(3)), "one value for each of 2 output channels"),
    (Call("Conv", IMAGE, ones(3, 2, 1, 1), group=2), "does not divide into 2 groups"),
    (Call("Conv", IMAGE, WEIGHT, dilations=[3, 1]), "the kernel spans 7 cells"),
    (Call("Conv", IMAGE, WEIGHT, pads=[1, 1]), "spatial axes need 4 values"),
    (Call("Conv", IMAGE, WEIGHT, kernel_shape=[2, 2]), "the weight's kernel is [3,3]"),
    (Call("ConvTranspose", IMAGE, ones(4, 1, 1, 1), pads=[3] * 4), "leaves no output"),
    (Call("MaxPool", IMAGE, kernel_shape=[2]), "the kernel [2] does not suit"),
    (Call("MaxUnpool", ones(1, 1, 1), ints([[2]]), kernel_shape=[2]), "the index 2 is outside"),
    (Call("Add", IMAGE, ones(4)), '"b" [4] does not broadcast with "a" [1,4,5,5]'),
    (Call("PRelu", ones(1), ones(2)), '"b" [2] does not broadcast to [1]'),
    (Call("Div", ints(1), ints(0)), "divided by zero"),
    (Call("Mod", ints(1), ints(0)), "divided by zero"),
    (Call("MatMul", ones(2, 3), ones(4, 5)), '3 columns to multiply but "b" [4,5] has 4 rows'),
    (Call("InstanceNormalization", IMAGE, ones(4), ones(5)), "for each of the 4 channels"),
    (Call("Softmax", IMAGE, axis=4), '"a" [1,4,5,5] has no axis 4'),
    (Call("Concat", IMAGE, WEIGHT, axis=0), "may differ only along axis 0"),
    (Call("Reshape", IMAGE, ints(3, -1)), '"a" [1,4,5,5] cannot be reshaped to [3,-1]'),
    (Call("Reshape", IMAGE, ints(HUGE, 4, -1)), "past the limit"),
    (Call("Transpose", ones(2, 2), perm=[0, 0]), "name axis 0 twice"),
    (Call("Squeeze", IMAGE, ints(1)), "must have size 1"),
    (Call("Slice", IMAGE, ints(0), ints(1), ints(0), ints(0)), "a step cannot be zero"),
    (Call("Split", ones(4), ints(5, -1), outputs=2), "do not split axis 0"),
    (Call("Tile", ones(8), ints(HUGE)), "past the limit"),
    (Call("Pad", ones(2), ints(HUGE, HUGE)), "past the limit"),
    (Call("Pad", ones(2), ints(-3, 0)), "crop more than there is"),
    (Call("Pad", ones(0), ints(1, 1), mode="edge"), "only a constant can pad it"),
    (Call("Resize", ones(2), None, floats([np.nan])), "must be positive"),
    (Call("Resize", ones(2), None, floats([1e30])), "past the limit"),
    (Call("Resize", ones(0), None, None, ints(2)), "cannot be resized to 2"),
    (Call("Gather", ones(3), ints(3)), 'the index 3 is outside axis 0 of "a" [3]'),
    (Call("ScatterND", ones(3), ints([-4]), ones(1)), "the index -4 is outside"),
    (Call("TopK", ones(3), ints(4), outputs=2), "cannot take 4 elements"),
    (Call("Range", floats(0), floats(1), floats(0)), "cannot be zero"),
]

UNSUPPORTED = [
    (Call("Conv", ones(1, 1, 1, 1, 1, 1), ones(1, 1, 1, 1, 1, 1)), "4 spatial axes"),
    (Call("BatchNormalization", IMAGE, *[ones(4)] * 4, training_mode=1), "training mode"),
    (Call("Cast", IMAGE, to=8), "element type string"),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [(InvalidModel, *case) for case in INVALID_MODELS]
    + [(InvalidInput, *case) for case in INVALID_INPUTS]
    + [(Unsupported, *case) for case in UNSUPPORTED],
)
def test_refusal(kind, call, message, backend):
    with pytest.raises(kind, match=f'{call.op} "n": .*{re.escape(message)}'):
        call.run(backend)
