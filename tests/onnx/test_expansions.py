"""The operators that are rewritten on import give what ONNX Runtime gives, or are refused."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import lamina

pytestmark = pytest.mark.filterwarnings("ignore:the cpu backend has no kernel")

BATCH, TOKENS, HEADS, SIZE, PAST = 2, 5, 3, 8, 4
WIDTH = HEADS * SIZE


class Fixed:
    """Marks an input as an initializer."""

    def __init__(self, array):
        self.array = array


_seeds = itertools.count()


def normal(*shape):
    return np.random.default_rng(next(_seeds)).normal(size=shape).astype(np.float32)


def weight(*shape):
    return Fixed(normal(*shape) * np.float32(0.3))


def whole(dtype, low, high, *shape):
    return np.random.default_rng(next(_seeds)).integers(low, high, shape, dtype)


def one_node(op, *inputs, outputs="y", domain="com.microsoft", opset=21, **attributes):
    """A model and its feeds. Each letter of `outputs` names one; "_" leaves one out."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    feeds = {name: np.asarray(a) for name, a in given.items() if not isinstance(a, Fixed)}
    results = [name.strip("_") for name in outputs]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, name="n", domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
            )
            for name, array in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [
            numpy_helper.from_array(np.asarray(value.array), name)
            for name, value in given.items()
            if name not in feeds
        ],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run(model, feeds, **options):
    return list(lamina.Session(model.SerializeToString(), **options).run(feeds).values())


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Without this, its products of bytes saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def check(model, feeds, wanted=None, tolerance=2e-5):
    wanted = wanted or run_onnxruntime(model, feeds)
    for backend in ("reference", "cpu"):
        for got, want in zip(run(model, feeds, backend=backend), wanted, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.itemsize == 1:
                # A value close to a tie may round either way.
                np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=1)
                assert np.mean(got != want) < 0.05
            else:
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def compare(*arguments, tolerance=2e-5, **keywords):
    check(*one_node(*arguments, **keywords), tolerance=tolerance)


X = normal(BATCH, TOKENS, WIDTH)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", [], {}),
        ("BiasGelu", [weight(WIDTH)], {}),
        ("FastGelu", [], {}),
        ("FastGelu", [weight(WIDTH)], {}),
        ("QuickGelu", [], {}),
        ("QuickGelu", [], {"alpha": 0.7}),
    ],
)
def test_gelus(op, inputs, attributes):
    compare(op, X, *inputs, **attributes)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (4, 5), {"transA": 1}),
        ((2, 6, 3, 4), (6, 5, 4), {"transB": 1, "alpha": -2.0}),
        ((4,), (5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (2, 6, 4, 5), {"transBatchA": 1}),
        ((4, 2, 3), (5, 2, 4), {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1}),
    ],
)
@pytest.mark.parametrize("second", [normal, weight])
def test_fused_matmul(a, b, attributes, second):
    compare("FusedMatMul", normal(*a), second(*b), **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu", "alpha": 0.5, "beta": 2.0},
        {"activation": "LeakyRelu", "activation_alpha": 0.2, "transB": 1},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.1, "transA": 1},
    ],
)
def test_fused_gemm(attributes):
    compare("FusedGemm", normal(4, 4), weight(4, 4), weight(4), **attributes)


@pytest.mark.parametrize("residual", [None, normal(1, 6, 3, 3)])
@pytest.mark.parametrize(
    "attributes",
    [
        {"activation": "Relu"},
        {"activation": "Clip", "activation_params": [-0.5, 1.0]},
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ],
)
def test_fused_conv(attributes, residual):
    inputs = normal(1, 4, 5, 5), weight(6, 2, 3, 3), weight(6), residual
    compare("FusedConv", *inputs, group=2, pads=[1] * 4, strides=[2, 2], **attributes)


@pytest.mark.parametrize("skip", [X.shape, (1, TOKENS, WIDTH), (TOKENS, WIDTH)])
@pytest.mark.parametrize("extra", [0, 1, 2])
def test_skip_layer_normalization(skip, extra):
    inputs = [X, normal(*skip), *(weight(WIDTH) for _ in range(1 + extra))]
    compare("SkipLayerNormalization", *inputs, outputs="y__s")
    compare("SkipSimplifiedLayerNormalization", *inputs[:4], outputs="y__s", epsilon=0.1)


def test_the_statistics_of_a_skip_normalization():
    inputs = X, X[::-1], weight(WIDTH)
    total = X + X[::-1]
    model, feeds = one_node("SkipLayerNormalization", *inputs, outputs="_md", epsilon=0.1)
    moments = total.mean(-1, keepdims=True), total.var(-1, keepdims=True)
    check(model, feeds, [moments[0], 1 / np.sqrt(moments[1] + 0.1)])
    model, feeds = one_node("SkipSimplifiedLayerNormalization", *inputs, outputs="__d", epsilon=0.1)
    check(model, feeds, [1 / np.sqrt(np.mean(total**2, -1, keepdims=True) + 0.1)])


@pytest.mark.parametrize(("axis", "scale"), [(-1, X.shape[2:]), (1, X.shape[1:])])
def test_simplified_layer_normalization(axis, scale):
    compare("SimplifiedLayerNormalization", X, weight(*scale), outputs="yd", domain="", axis=axis)


@pytest.mark.parametrize("segments", [False, True])
@pytest.mark.parametrize("mask", [None, np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])])
@pytest.mark.parametrize("rows", [0, 1, BATCH])
def test_embed_layer_normalization(segments, mask, rows):
    compare(
        "EmbedLayerNormalization",
        whole(np.int32, 0, 11, BATCH, TOKENS),
        whole(np.int32, 0, 2, BATCH, TOKENS) if segments else None,
        weight(11, WIDTH),
        weight(9, WIDTH),
        weight(2, WIDTH) if segments else None,
        weight(WIDTH),
        weight(WIDTH),
        mask,
        whole(np.int32, 0, 9, rows, TOKENS) if rows else None,
        outputs="yms",
    )


def masks(keys):
    """Each form, with queries that have no key among them."""
    flags = whole(np.int32, 0, 2, BATCH, keys)
    flags[0, :2] = 0
    return [None, np.int32([keys - 2, keys]), flags, whole(np.int32, 0, 2, BATCH, TOKENS, keys)]


PROJECTION = weight(WIDTH, 3 * WIDTH), weight(3 * WIDTH)
# Near the default filter of -10000, a float32 has steps of 0.001.
MASKED = 3e-3


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("form", range(4))
@pytest.mark.parametrize("past", [0, PAST])
def test_attention(unidirectional, form, past):
    inputs = [X, *PROJECTION, masks(past + TOKENS)[form]]
    inputs.append(normal(2, BATCH, HEADS, past, SIZE) if past else None)
    attributes = {"num_heads": HEADS, "unidirectional": unidirectional, "outputs": "yp"}
    compare("Attention", *inputs, **attributes, tolerance=MASKED if form > 1 else 2e-5)
    compare("Attention", *inputs, **attributes, mask_filter_value=-3.0, scale=0.2)


@pytest.mark.parametrize("mask", masks(TOKENS)[:2])
@pytest.mark.parametrize("leading", [(BATCH, HEADS), (1, 1)])
def test_attention_with_a_bias_and_narrow_values(mask, leading):
    inputs = X, weight(WIDTH, 54), weight(54), mask, None, normal(*leading, TOKENS, TOKENS)
    compare("Attention", *inputs, num_heads=HEADS, qkv_hidden_sizes=[WIDTH, WIDTH, 6])


def test_one_session_takes_every_length():
    model, _ = one_node("Attention", X, *PROJECTION, np.int32([1, 1]), num_heads=HEADS)
    session = lamina.Session(model.SerializeToString())
    for tokens in (5, 1, 9, 2):
        feeds = {"x0": normal(BATCH, tokens, WIDTH), "x3": np.int32([tokens, 1])}
        want = run_onnxruntime(model, feeds)[0]
        np.testing.assert_allclose(session.run(feeds)["y"], want, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("form", range(4))
@pytest.mark.parametrize("past", [0, PAST])
def test_multi_head_attention(unidirectional, form, past):
    inputs = [X, normal(*X.shape), normal(*X.shape), weight(3 * WIDTH), masks(past + TOKENS)[form]]
    inputs.append(normal(1, HEADS, TOKENS, past + TOKENS) if form == 1 else None)
    inputs += [normal(BATCH, HEADS, past, SIZE) if past else None for _ in range(2)]
    attributes = {"num_heads": HEADS, "unidirectional": unidirectional, "mask_filter_value": -20.0}
    compare("MultiHeadAttention", *inputs, outputs="ykv", **attributes)


@pytest.mark.parametrize("biased", [False, True])
def test_cross_attention(biased):
    narrow = X, normal(BATCH, 7, WIDTH), normal(BATCH, 7, 6)
    compare("MultiHeadAttention", *narrow, weight(54) if biased else None, num_heads=HEADS)
    cached = X, normal(BATCH, HEADS, 7, SIZE), normal(BATCH, HEADS, 7, SIZE)
    compare("MultiHeadAttention", *cached, weight(72) if biased else None, num_heads=HEADS)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([3]), whole(np.int64, 0, 12, BATCH, TOKENS)])
@pytest.mark.parametrize("shape", [X.shape, (BATCH, HEADS, TOKENS, SIZE)])
@pytest.mark.parametrize("form", [{}, {"num_heads": HEADS, "rotary_embedding_dim": 4}])
def test_rotary_embedding(interleaved, positions, shape, form):
    caches = [weight(12, form.get("rotary_embedding_dim", SIZE) // 2) for _ in range(2)]
    compare("RotaryEmbedding", normal(*shape), positions, *caches, interleaved=interleaved, **form)


@pytest.mark.parametrize(
    ("tokens", "held", "lengths"), [(5, 0, [5, 5]), (1, 6, [7, 7]), (1, 6, [7, 4]), (3, 4, [7])]
)
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"local_window_size": 3, "softcap": 2.0, "scale": 0.2},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
    ],
)
def test_group_query_attention(tokens, held, lengths, packed, attributes):
    batch, size = len(lengths), 16
    operands = [normal(batch, tokens, heads * size) for heads in (4, 2, 2)]
    pasts = [normal(batch, 2, held, size) for _ in range(2)]
    for past, (entry, length) in itertools.product(pasts, enumerate(lengths)):
        past[entry, :, length - tokens :] = 0
    compare(
        "GroupQueryAttention",
        *([np.concatenate(operands, 2), None, None] if packed else operands),
        *pasts,
        np.int32(lengths) - 1,
        np.int32(max(lengths)),
        *([weight(12, size // 2), weight(12, size // 2)] if "do_rotary" in attributes else []),
        outputs="ykv",
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


def bytes_of(dtype, *shape, scale=0.02, zero=3):
    """Elements, their scale and their zero point."""
    limits = np.iinfo(dtype)
    elements = whole(dtype, limits.min, limits.max, *shape)
    return elements, Fixed(np.float32(scale)), Fixed(dtype(zero + limits.min + 128))


@pytest.mark.parametrize("columns", [(), (3 * WIDTH,)])
def test_products_of_bytes(columns):
    a, a_scale, a_zero = bytes_of(np.uint8, *X.shape)
    b = Fixed(whole(np.int8, -60, 60, WIDTH, 3 * WIDTH))
    b_scale = Fixed(np.abs(normal(*columns)) / 300)
    b_zero = Fixed(whole(np.int8, -3, 3, *columns))
    bias = weight(3 * WIDTH)
    compare("DynamicQuantizeMatMul", X, b, b_scale, b_zero, bias)
    compare("DynamicQuantizeMatMul", X, b, b_scale)
    compare("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias)
    mask = np.int32([3, 5])
    compare("QAttention", a, b, bias, a_scale, b_scale, mask, a_zero, b_zero, num_heads=HEADS)
    sums = Fixed(whole(np.int32, -999, 999, 3 * WIDTH))
    inputs = a[0], a_scale, a_zero, Fixed(b.array.T), b_scale, b_zero, sums
    compare("QGemm", *inputs, transB=1, alpha=0.5)
    compare("QGemm", *inputs, *bytes_of(np.uint8)[1:], transB=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_operators(dtype):
    a, b = bytes_of(dtype, 2, 4, 6, 6), bytes_of(dtype, 2, 4, 6, 6, scale=0.013, zero=-9)
    result = bytes_of(dtype, scale=0.0317, zero=5)[1:]
    compare("QuantizeLinear", X, *result)
    compare("DequantizeLinear", *a)
    compare("QLinearAdd", *a, *b, *result)
    compare("QLinearMul", *a, *b, result[0])
    compare("QLinearSigmoid", *a, *result)
    compare("QLinearLeakyRelu", *a, *result, alpha=0.2)
    compare("QLinearGlobalAveragePool", *a, *result, channels_last=0)
    compare("QLinearAveragePool", *a, *result, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    compare("QLinearConcat", *result, *a, *b, axis=1)
    compare("QLinearWhere", normal(6, 6) > 0, *a, *b, *result)
    for opset in (11, 13):
        fractions = bytes_of(dtype, scale=1 / 256, zero=-128)[1:]
        model, feeds = one_node("QLinearSoftmax", *a, *fractions, axis=2)
        model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
        check(model, feeds)


@pytest.mark.parametrize("columns", [(), (4 * SIZE,)])
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_quantized_lstm_computes_in_floats(columns, direction, count):
    stored, parameters, reals = [], [], []
    for depth in WIDTH, SIZE:
        elements = whole(np.uint8, 0, 255, count, depth, 4 * SIZE)
        scale = (1 + np.abs(normal(count, *columns))) / 900
        stored.append(Fixed(elements))
        parameters += [Fixed(scale), Fixed(np.full(scale.shape, 125, np.uint8))]
        real = (elements.astype(np.float32) - 125) * scale.reshape(count, 1, -1)
        reals.append(Fixed(real.transpose(0, 2, 1)))
    rest = weight(count, 8 * SIZE), None, normal(count, TOKENS, SIZE) / 3, None, None
    keywords = {"outputs": "yhc", "hidden_size": SIZE, "direction": direction}
    case = one_node("DynamicQuantizeLSTM", X, *stored, *rest, *parameters, **keywords)
    check(*case, run_onnxruntime(*one_node("LSTM", X, *reals, *rest, domain="", **keywords)))
    # ONNX Runtime rounds the data to steps of about 0.02.
    check(*case, tolerance=0.03)


def test_shrink_keeps_the_sign_of_its_threshold_for_unsigned_data():
    model, feeds = one_node("Shrink", np.uint32([0, 1, 2, 9]), domain="", lambd=1.5, bias=1.0)
    check(model, feeds, [np.uint32([0, 0, 1, 8])])


def test_half_floats_keep_their_type():
    halves = [X.astype(np.float16), *(Fixed(w.array.astype(np.float16)) for w in PROJECTION)]
    mask = np.int32([3, 5])
    want = run_onnxruntime(*one_node("Attention", X, *PROJECTION, mask, num_heads=HEADS))[0]
    model, feeds = one_node("Attention", *halves, mask, num_heads=HEADS)
    check(model, feeds, [want.astype(np.float16)], tolerance=2e-2)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            one_node("Attention", X, *PROJECTION, num_heads=3, do_rotary=1),
            "the attribute do_rotary",
        ),
        (one_node("Gelu", X, flavour=1), "the attribute flavour"),
        (one_node("Attention", X, *PROJECTION, *[None] * 3, np.int32(1), num_heads=3), "input 6"),
        (one_node("MultiHeadAttention", X, num_heads=3), "packed keys and values"),
        (one_node("MultiHeadAttention", X, X, X, outputs="___q", num_heads=3), "output 3"),
        (one_node("FusedGemm", X, X, activation="ScaledTanh"), 'the activation "ScaledTanh"'),
        (one_node("Cast", X, domain="", to=TensorProto.INT4), "the element type int4"),
    ],
)
def test_what_cannot_be_honoured_is_refused_only_if_it_is_needed(case, words):
    model, feeds = case
    op = model.graph.node[0].op_type
    with pytest.raises(lamina.Unsupported, match=f'{op} with {words} .1 node, "n"'):
        lamina.Session(model.SerializeToString())
    model.graph.node.append(helper.make_node("Neg", ["x0"], ["other"]))
    np.testing.assert_array_equal(run(model, feeds, outputs=["other"])[0], -X)


@pytest.mark.parametrize(
    ("mask", "error", "words"),
    [
        (np.int32([5, 5, 0, 0]), lamina.Unsupported, r'mask of .* not "x3" \[4\]'),
        (np.ones((2, 4), np.int32), lamina.InvalidInput, r'"x3" \[2,4\]'),
    ],
)
def test_a_mask_of_another_form_is_refused(mask, error, words):
    with pytest.raises(error, match=words):
        run(*one_node("Attention", X, *PROJECTION, mask, num_heads=HEADS))


def test_a_report_names_the_node_of_the_file():
    model, feeds = one_node("Attention", X, *PROJECTION, np.int32([3, 5]), num_heads=HEADS)
    steps = lamina.Session(model.SerializeToString()).explain(feeds)["steps"]
    assert {name for step in steps for name in step["nodes"]} == {"n"}


def test_unidirectional_attention_between_two_sequences_is_refused():
    with pytest.raises(lamina.Unsupported, match="unidirectional, but has 1 queries for 5 keys"):
        run(*one_node("MultiHeadAttention", X[:, :1], X, X, num_heads=HEADS, unidirectional=1))


def test_a_rewrite_stays_in_its_branch():
    model, feeds = one_node("Attention", X, *PROJECTION, np.int32([3, 5]), num_heads=HEADS)
    want = run_onnxruntime(model, feeds)[0]
    graph = model.graph
    branches = {
        name: helper.make_graph([node], name, [], [helper.make_empty_tensor_value_info("y")])
        for name, node in [
            ("then_branch", graph.node[0]),
            ("else_branch", helper.make_node("Neg", ["x0"], ["y"])),
        ]
    }
    graph.node[0].CopyFrom(helper.make_node("If", ["wanted"], ["z"], **branches))
    graph.input.append(helper.make_tensor_value_info("wanted", TensorProto.BOOL, []))
    graph.output[0].name = "z"
    check(model, feeds | {"wanted": np.array(True)}, [want])
    # The product could not take this width.
    narrow = X[..., :7]
    check(model, feeds | {"wanted": np.array(False), "x0": narrow}, [-narrow])
