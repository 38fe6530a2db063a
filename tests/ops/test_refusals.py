"""Bad attributes, shapes and values get a message that names the node and the cause."""

import re

import numpy as np
import pytest

from lamina import InvalidInput, InvalidModel, Unsupported
from ops.graphs import BACKENDS, Call, floats, ints, ones, typed

IMAGE = ones(1, 4, 5, 5)
WEIGHT = ones(2, 4, 3, 3)
HUGE = 2**62
BYTES = typed("u1", 0, 255)
TOKENS = [ones(1, 2, 4)] * 3
HEADS = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}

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
    (Call("BitShift", BYTES, BYTES), 'the attribute "direction" is missing'),
    (Call("BitCast", IMAGE, to=7), '"a" holds float32, which is not as wide as int64'),
    (Call("Pack", BYTES, bits=2, radix=4), 'either "bits", or "radix" and "group_size"'),
    (Call("Pack", BYTES, radix=256, group_size=8), "do not fit in 63 bits"),
    (Call("DequantizePacked", BYTES, format="gguf:q4_0", shape=[8]), "end in a multiple of 32"),
    (Call("Compress", ones(1), ints(1)), '"b" must hold bool, not int64'),
    (Call("ReverseSequence", IMAGE, ints(1), time_axis=1), "one must be 0 and the other 1"),
    (Call("RoiAlign", IMAGE, ones(1, 4), ints(0), output_width=0), "must be at least 1, not 0"),
    (Call("MaxRoiPool", IMAGE, ones(1, 5), pooled_shape=[2]), "must have 2 values, not 1"),
    (Call("RandomNormalLike", ints(1)), "it draws floating-point numbers, not int64"),
    (Call("Multinomial", ones(1, 1), dtype=1), "it draws int32 or int64, not float32"),
    (Call("LinearAttention", *TOKENS, q_num_heads=2, kv_num_heads=2), "rule needs decay"),
    (Call("LinearAttention", *TOKENS, **HEADS, v_num_heads=3), "but they have 2 and 3"),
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
    (Call("Compress", ones(1), typed("?", 0, 1)), 'keeps slice 1, but "a" [1] has only 1'),
    (Call("DequantizePacked", BYTES, format="gguf:q4_0", shape=[64]), "must have the shape [36]"),
    (Call("Unique", ones(2), axis=1), '"a" [2] has no axis 1'),
    (Call("NonMaxSuppression", ones(1, 2, 4), ones(1, 1, 3)), "must have the shape [1,3,4]"),
    (Call("NonMaxSuppression", ones(1, 1, 4), ones(1, 1, 1), None, floats(2)), "from 0 to 1"),
    (Call("RoiAlign", IMAGE, ones(1, 4), ints(1)), 'the batch index 1 is outside "a"'),
    (Call("RoiAlign", ones(1, 1, 0, 1), ones(1, 4), ints(0)), "has nothing to sample"),
    (Call("MaxRoiPool", IMAGE, -ones(1, 5), pooled_shape=[1, 1]), "batch index -1 is outside"),
    (Call("AffineGrid", ones(1, 2, 3), ints(2, 1, 4, 4)), "must have the shape [2,2,3]"),
    (Call("Col2Im", ones(1, 4, 3), ints(3, 3), ints(2, 2)), "of 4 taps, at 4 positions"),
    (Call("CenterCropPad", IMAGE, ints(2, 2)), "must have 4 values"),
    (Call("OneHot", ints(0), np.array(-1), ones(2)), "negative size"),
    (Call("OneHot", ints(0), np.array(2), ones(1)), '"c" [1] must have the shape [2]'),
    (Call("Det", ones(2, 3)), "must hold square matrices"),
    (Call("ReverseSequence", ones(2, 1), ints(3)), "the length 3 is outside axis 0"),
    (Call("TensorScatter", ones(1, 3, 1), ones(1, 2, 1), ints(2)), "2 steps from index 2 are"),
    (Call("TensorScatter", ones(1, 3, 1), ones(1, 4, 1)), "only by being shorter along axis 1"),
    (Call("Pack", BYTES, bits=7), "must be below 128, but one is 255"),
    (Call("Unpack", BYTES, np.array(5), bits=4), "5 codes take 3 words"),
    (Call("Unpack", BYTES, np.array(10), radix=3, group_size=5), "below 243, but one is 255"),
    (Call("GroupedMatMul", ones(1, 2), ones(3, 2, 2), ints([-1])), "the group -1 is outside"),
    (Call("DeformConv", IMAGE, WEIGHT, ones(1, 18, 5, 5)), "must have the shape [1,18,3,3]"),
    (Call("DeformConv", IMAGE, WEIGHT, ones(1, 54, 3, 3)), "into 3 groups of offsets"),
    (Call("NegativeLogLikelihoodLoss", ones(1, 2), ints(2)), "the class 2 is outside axis 1"),
    (Call("CausalConvWithState", ones(1, 2, 3), ones(2, 1, 0)), "must have the shape [2,1,1]"),
    (Call("LinearAttention", *TOKENS, ones(1, 2, 2, 3), **HEADS), "the shape [1,2,2,2]"),
    (Call("DFT", ones(4, 3)), "size 1 for real values or 2 for complex ones"),
    (Call("DFT", ones(4, 2), onesided=1), "its spectrum cannot be one-sided"),
    (Call("DFT", ones(4, 2), None, np.array(-1)), "holds the parts of a value"),
    (Call("DFT", ones(4, 2), np.array(0)), "must be from 1 to 2^40, not 0"),
    (Call("STFT", ones(1, 3, 1), np.array(1), ones(4)), "shorter than a frame of 4 samples"),
    (Call("STFT", ones(1, 8, 1), np.array(0), ones(4)), "the step between frames must be"),
    (Call("HannWindow", np.array(-1)), "negative size"),
    (
        Call("MelWeightMatrix", *map(np.array, [8, 16, 8000]), floats(0), floats(8000)),
        "not within what a rate of 8000 Hz can hold",
    ),
    (Call("Bernoulli", floats([1.5])), "must be from 0 to 1, but one is 1.5"),
    (Call("Multinomial", floats([[0, np.nan]])), 'row 0 of "a" [1,2] gives no probabilities'),
]

UNSUPPORTED = [
    (Call("Conv", ones(1, 1, 1, 1, 1, 1), ones(1, 1, 1, 1, 1, 1)), "4 spatial axes"),
    (Call("BatchNormalization", IMAGE, *[ones(4)] * 4, training_mode=1), "training mode"),
    (Call("DequantizePacked", BYTES, format="gguf:iq1_s", shape=[256]), 'format "gguf:iq1_s"'),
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


@pytest.mark.parametrize("call", [Call("Cast", IMAGE, to=8), Call("EyeLike", ones(2, 2), dtype=8)])
def test_a_missing_element_type_is_named(call):
    with pytest.raises(Unsupported, match=f'{call.op} with the element type string .*"n"'):
        call.run("cpu")
