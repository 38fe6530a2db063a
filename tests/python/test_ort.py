"""`lamina.ort` as a module. Tests that take `api` also run on ONNX Runtime, which they describe."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state

import lamina
import lamina.ort
from python.tiny_models import build, identity, sum_and_difference, unknown_operator, value

A = np.array([[1, -2, 3]], np.float32)
B = np.array([[4, -5, 6]], np.float32)
FEEDS = {"a": A, "b": B}
TOTAL, DIFFERENCE = [[5, 0, 9]], [[-3, 3, -3]]


@pytest.fixture(params=["lamina", "onnxruntime"])
def api(request):
    if request.param == "lamina":
        return lamina.ort
    return SimpleNamespace(**vars(onnxruntime_pybind11_state) | vars(onnxruntime))


@pytest.fixture
def session(api):
    return api.InferenceSession(sum_and_difference())


def lists(arrays):
    assert type(arrays) is list
    return [array.tolist() for array in arrays]


def test_every_name_is_one_of_onnx_runtimes(api):
    assert [name for name in lamina.ort.__all__ if not hasattr(api, name)] == []


@pytest.mark.parametrize(
    ("names", "want"),
    [
        (None, [TOTAL, DIFFERENCE]),
        ([], [TOTAL, DIFFERENCE]),
        (["difference"], [DIFFERENCE]),
        (("difference", "total", "total"), [DIFFERENCE, TOTAL, TOTAL]),
    ],
)
def test_outputs_come_as_named(session, names, want):
    results = session.run(output_names=names, input_feed=FEEDS)
    assert lists(results) == want
    assert all(result.flags.writeable and result.flags.c_contiguous for result in results)


def test_paths_options_and_providers(api, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(sum_and_difference())
    options = api.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = api.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = api.ExecutionMode.ORT_PARALLEL
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        options.no_such_option = True

    cpu = "CPUExecutionProvider"
    for model, providers in [(path, [cpu]), (str(path), [(cpu, {"arena_extend_strategy": "0"})])]:
        session = api.InferenceSession(model, sess_options=options, providers=providers)
        assert session.get_providers() == [cpu]
        assert session.get_session_options().intra_op_num_threads == 1
        assert lists(session.run(["total"], FEEDS)) == [TOTAL]
    assert cpu in api.get_available_providers()
    assert api.get_device() == "CPU"


@pytest.mark.parametrize(("asked", "passed"), [(0, None), (-1, None), (3, 3)])
def test_the_thread_count_reaches_the_engine(asked, passed, monkeypatch):
    seen = []

    def spy(model, **options):
        seen.append(options["threads"])
        return lamina.Session(model, **options)

    monkeypatch.setattr("lamina.ort._session.Session", spy)
    lamina.ort.InferenceSession(identity(), lamina.ort.SessionOptions(intra_op_num_threads=asked))
    assert seen == [passed]


@pytest.mark.parametrize(
    ("dtype", "name"),
    [("float32", "float"), ("float64", "double"), ("float16", "float16"), ("bool", "bool")],
)
@pytest.mark.parametrize("shape", [["batch", None, 3], [], None])
def test_inputs_and_outputs_are_described(api, dtype, name, shape):
    session = api.InferenceSession(identity(shape, dtype))
    (given,), (result,) = session.get_inputs(), session.get_outputs()
    assert (given.name, given.type, given.shape) == ("x", f"tensor({name})", shape or [])
    assert (result.name, result.type, result.shape) == ("y", f"tensor({name})", shape or [])


def test_sequences_and_optionals(api):
    helper = onnx.helper
    row = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None])
    rows = helper.make_value_info("rows", helper.make_sequence_type_proto(row))
    maybe = helper.make_value_info("maybe", helper.make_optional_type_proto(row))
    nodes = [
        helper.make_node("SequenceErase", ["rows"], ["fewer"]),
        helper.make_node("OptionalHasElement", ["maybe"], ["given"]),
    ]
    outputs = [helper.make_value_info("fewer", rows.type), value("given", [], "bool")]
    session = api.InferenceSession(build(nodes, [rows, maybe], outputs))
    assert [(given.type, given.shape) for given in session.get_inputs()] == [
        ("seq(tensor(float))", []),
        ("optional(tensor(float))", [None]),
    ]
    for extra, want in [({}, False), ({"maybe": None}, False), ({"maybe": A[0]}, True)]:
        fewer, given = session.run(None, {"rows": [A[0], B[0, :1]], **extra})
        assert (lists(fewer), given.item()) == (A.tolist(), want)


def test_a_seed_makes_random_operators_repeatable(monkeypatch):
    monkeypatch.setattr("lamina.ort._session._seed", None)
    node = onnx.helper.make_node("RandomNormalLike", ["x"], ["y"])

    def draw(seed):
        lamina.ort.set_seed(seed)
        session = lamina.ort.InferenceSession(build([node], [value("x")], [value("y")]))
        return lists(session.run(None, {"x": A}))

    assert draw(1) == draw(1) != draw(2)


def test_an_overridden_dimension_shows(api):
    options = api.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 1)
    assert api.InferenceSession(sum_and_difference(), options).get_inputs()[0].shape == [1, 3]


def test_metadata_outlives_the_file(api, tmp_path):
    model = onnx.load_from_string(sum_and_difference())
    model.domain, model.model_version, model.doc_string = "org.example", 300, "Süße" * 50
    model.graph.doc_string = "Two outputs"
    onnx.save(model, tmp_path / "model.onnx")
    session = api.InferenceSession(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").unlink()

    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version) == ("tests", "org.example", 300)
    assert (meta.graph_name, meta.graph_description) == ("tiny", "Two outputs")
    assert (meta.description, meta.custom_metadata_map) == ("Süße" * 50, {"author": "Zoë"})


@pytest.mark.parametrize(
    "b", [[[4, -5, 6]], [B[0].astype("float64")], np.repeat(B, 2, 1)[:, ::2]], ids=str
)
def test_loose_feeds(session, b):
    assert lists(session.run(["total"], {"a": A, "b": b, "unused": None})) == [TOTAL]


@pytest.mark.parametrize("rate", [np.array(16000), np.array([16000]), [16000]], ids=repr)
def test_a_scalar_may_come_with_an_axis(api, rate):
    (result,) = api.InferenceSession(identity([], "int64")).run(None, {"x": rate})
    assert result.item() == 16000


@pytest.mark.parametrize("values", [[1.5], [2**31], [2**70], [np.nan], [[1], [2, 3]], ["1"]])
def test_a_list_is_never_rounded_to_fit(values):
    with pytest.raises(lamina.ort.InvalidArgument, match='"x"'):
        lamina.ort.InferenceSession(identity([1], "int32")).run(None, {"x": values})


def test_errors_of_a_run(api, session):
    with pytest.raises(ValueError, match="'b'"):
        session.run(None, {"a": A})
    with pytest.raises(TypeError):
        session.run("total", FEEDS)
    with pytest.raises(api.InvalidArgument, match="raw"):
        session.run(["raw"], FEEDS)
    for wrong in ({"c": A}, {"b": B.astype("float64")}, {"b": B[0]}):
        with pytest.raises(api.InvalidArgument):
            session.run(None, FEEDS | wrong)

    options = api.RunOptions()
    options.terminate = True
    with pytest.raises(api.Fail, match="terminate"):
        session.run(None, FEEDS, options)
    options.terminate = False
    assert lists(session.run(["total"], FEEDS, options)) == [TOTAL]


def test_errors_of_loading(api, tmp_path):
    with pytest.raises(api.NoSuchFile, match="absent"):
        api.InferenceSession(tmp_path / "absent.onnx")
    for content in (b"<html>Not found</html>", b"\xff" * 20, sum_and_difference()[:50]):
        with pytest.raises(api.InvalidProtobuf):
            api.InferenceSession(content)
    with pytest.raises(TypeError):
        api.InferenceSession(3)
    with pytest.raises((api.NotImplemented, api.InvalidGraph), match="Frobnicate"):
        api.InferenceSession(unknown_operator())


def test_a_missing_provider_warns(api):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = api.InferenceSession(identity(), providers=["CUDAExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("option", [{"enable_profiling": True}, {"optimized_model_filepath": "a"}])
def test_an_option_that_is_not_honoured_warns_at_the_callers_line(option):
    with pytest.warns(UserWarning, match=next(iter(option))) as caught:
        lamina.ort.InferenceSession(identity(), lamina.ort.SessionOptions(**option))
    assert caught[0].filename == __file__


def test_what_would_change_results_is_not_ignored():
    options = lamina.ort.SessionOptions()
    with pytest.warns(UserWarning, match="denormal"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(lamina.Unsupported):
        options.add_initializer("w", lamina.ort.OrtValue.ortvalue_from_numpy(A))
    with pytest.raises(lamina.Unsupported):
        options.register_custom_ops_library("libcustom.so")
    with pytest.raises(lamina.Unsupported):
        lamina.ort.OrtValue.ortvalue_from_numpy(A, "cuda", 0)


def test_ort_values(api, session):
    a, b = api.OrtValue.ortvalue_from_numpy(A), api.OrtValue.ortvalue_from_numpy(A.copy())
    assert (a.shape(), a.data_type(), a.data_ptr()) == ([1, 3], "tensor(float)", A.ctypes.data)
    b.update_inplace(B)
    assert lists(session.run(["total"], {"a": a, "b": b})) == [TOTAL]
    (total,) = session.run_with_ort_values(["total"], {"a": a, "b": b})
    assert total.numpy().tolist() == TOTAL


def test_io_binding(api, session):
    b, difference = np.zeros_like(B), np.zeros_like(B)
    binding = session.io_binding()
    binding.bind_cpu_input("a", A)
    binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
    binding.bind_output("difference", "cpu", 0, np.float32, b.shape, difference.ctypes.data)
    binding.bind_output("total")
    # A binding reads its buffers when it runs.
    b[...] = B
    session.run_with_iobinding(binding)
    assert difference.tolist() == DIFFERENCE
    assert lists(binding.copy_outputs_to_cpu()) == [DIFFERENCE, TOTAL]

    binding.clear_binding_outputs()
    total = api.OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32)
    binding.bind_ortvalue_output("total", total)
    session.run_with_iobinding(binding)
    assert total.numpy().tolist() == TOTAL
    assert [value.data_ptr() for value in binding.get_outputs()] == [total.data_ptr()]


def test_a_bound_buffer_of_another_shape_is_refused():
    session = lamina.ort.InferenceSession(identity())
    binding = session.io_binding()
    binding.bind_cpu_input("x", A)
    binding.bind_ortvalue_output("y", lamina.ort.OrtValue.ortvalue_from_numpy(np.tile(A, (2, 1))))
    with pytest.raises(lamina.ort.InvalidArgument, match=r"\[2, 3\]"):
        session.run_with_iobinding(binding)
