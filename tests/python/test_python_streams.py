"""State and context, carried from frame to frame."""

import copy
import gc
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import lamina
from python import tiny_models
from python.tiny_models import build, value

node = helper.make_node
DETECTOR = {"constants": {"sr": 16000}, "state": {"stateN": "state"}, "context": {"input": 4}}
ONES = np.ones((1, 3), "float32")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def summing(*shapes, **options):
    return lamina.Session(tiny_models.running_sum(*shapes), state={"next": "total"}, **options)


def test_state_is_carried_and_is_no_result():
    session = summing()
    stream = session.stream()
    assert [[v.name for v in values] for values in (stream.inputs, stream.outputs)] == [
        ["x"],
        ["y"],
    ]
    for count in 1, 2, 3:
        results = stream.run({"x": ONES})
        assert list(results) == ["y"]
        assert_array_equal(results["y"], 2 * count * ONES)
    assert_array_equal(stream.state["total"], 3 * ONES)
    assert list(session.run({"x": ONES, "total": ONES})) == ["y", "next"]


def test_reset_goes_back_to_the_initial_state_which_is_copied():
    initial = 5 * ONES
    stream = summing().stream({"total": initial})
    initial[:] = 0
    for _ in range(2):
        stream.state["total"][:] = -1
        assert_array_equal(stream.run({"x": ONES})["y"], 12 * ONES)
        stream.reset()


def test_a_stream_outlives_its_session():
    stream = summing().stream()
    gc.collect()
    assert_array_equal(stream.run({"x": ONES})["y"], 2 * ONES)


def test_state_is_computed_even_if_outputs_leaves_it_out():
    stream = summing(outputs=["y"]).stream()
    stream.run({"x": ONES})
    assert_array_equal(stream.run({"x": ONES})["y"], 4 * ONES)


def test_writing_into_a_result_leaves_the_state_alone():
    model = build(
        [node("Add", ["total", "x"], ["next"]), node("Identity", ["next"], ["y"])],
        [value("x", [1, 3]), value("total", [1, 3])],
        [value("y"), value("next")],
    )
    stream = lamina.Session(model, state={"next": "total"}).stream()
    stream.run({"x": ONES})["y"][:] = 9
    assert_array_equal(stream.state["total"], ONES)


def test_state_does_not_borrow_the_frame():
    model = build(
        [node("Identity", ["x"], ["next"]), node("Identity", ["last"], ["y"])],
        [value("x", [1, 3]), value("last", [1, 3])],
        [value("y"), value("next")],
    )
    stream = lamina.Session(model, state={"next": "last"}).stream()
    frame = ONES.copy()
    stream.run({"x": frame})
    frame[:] = 7
    assert_array_equal(stream.run({"x": frame})["y"], ONES)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_detector_equals_a_loop_by_hand(backend, batch):
    plain = lamina.Session(tiny_models.detector())
    stream = lamina.Session(tiny_models.detector(), backend=backend, **DETECTOR).stream()
    state, before = np.zeros((2, batch, 4), "float32"), np.zeros((batch, 4), "float32")
    for length in 8, 1, 2, 30, 4:
        frame = noise(batch, length, seed=length)
        joined = np.concatenate([before, frame], axis=1)
        want, state = plain.run({"input": joined, "state": state, "sr": 16000}).values()
        before = joined[:, -4:]
        assert_allclose(stream.run({"input": frame})["output"], want, atol=1e-5)
    assert_array_equal(stream.state["input"], before)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_no_copy_of_a_stream_shares_its_state(duplicate):
    stream = lamina.Session(tiny_models.detector(), **DETECTOR).stream()
    with pytest.raises(TypeError, match=r"session\.stream\(stream\.state\)"):
        duplicate(stream)


def test_a_saved_stream_resumes_in_another():
    session = lamina.Session(tiny_models.detector(), **DETECTOR)
    first, second = session.stream(), session.stream()
    assert {name: (v.shape, v.any()) for name, v in first.state.items()} == {
        "input": ((1, 4), False),
        "state": ((2, 1, 4), False),
    }
    first.run({"input": noise(1, 8)})
    saved = pickle.loads(pickle.dumps(first.state))
    second.state = saved
    frame = {"input": noise(1, 8, seed=1)}
    want = first.run(frame)["output"]
    assert_array_equal(second.run(frame)["output"], want)
    assert_array_equal(session.stream(saved).run(frame)["output"], want)
    second.state = {}
    assert_array_equal(second.run(frame)["output"], session.stream().run(frame)["output"])


def test_a_fixed_length_takes_frames_that_are_shorter_by_the_context():
    stream = lamina.Session(tiny_models.identity([2, 5], "int16"), context={"x": 3}).stream()
    assert stream.inputs[0].shape == (2, 2)
    stream.run({"x": [[1, 2], [5, 6]]})
    assert_array_equal(stream.run({"x": [[3, 4], [7, 8]]})["y"], [[0, 1, 2, 3, 4], [0, 5, 6, 7, 8]])


def test_a_failed_frame_changes_nothing():
    stream = lamina.Session(
        tiny_models.decoder(), state={"present": "past"}, context={"tokens": 1}
    ).stream()
    stream.run({"tokens": [[1, 2]]})
    before = stream.state
    for feeds, message in [
        ({"tokens": [[99]]}, "99"),
        ({"tokens": [[1], [2]]}, "does not continue"),
        ({"tokens": [[1]], "past": before["past"]}, "the stream's state"),
        ({}, "missing"),
    ]:
        with pytest.raises(lamina.InvalidInput, match=message):
            stream.run(feeds)
    for state in {"past": ONES}, {"tokens": [[1, 2]]}, {"logits": ONES}, [ONES]:
        with pytest.raises(lamina.InvalidInput, match="state"):
            stream.state = state
    np.testing.assert_equal(stream.state, before)


@pytest.mark.parametrize(
    "names",
    [
        ("batch", "length", "past_length"),
        (None, None, None),
        ("b", "n", "m"),
        ("b", "n", "n"),
        (2, None, None),
    ],
)
def test_a_decoders_cache_starts_empty_and_grows(names):
    session = lamina.Session(tiny_models.decoder(*names), state={"present": "past"})
    stream = session.stream()
    assert stream.state["past"].shape[1:] == (0, 8)
    tokens = new = np.array([[1, 2, 3], [4, 5, 6]])
    for _ in range(70):
        logits = stream.run({"tokens": new})["logits"]
        whole = session.run({"tokens": tokens, "past": np.zeros((2, 0, 8), "float32")})
        assert_allclose(logits, whole["logits"], atol=1e-5)
        new = (logits.argmax(-1) + tokens.shape[1]) % 11
        tokens = np.concatenate([tokens, new], axis=1)
    assert stream.state["past"].shape == (2, 72, 8)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (3, 5), (5, 1)])
def test_unnamed_steady_axes_follow_the_frame(shape):
    stream = summing([None, None], [None, None]).stream()
    stream.run({"x": np.ones(shape, "float32")})
    assert_array_equal(stream.state["total"], np.ones(shape))


def buffered(kernel):
    """Filters `x` after `buffer`, which then keeps the last 6 samples."""
    return build(
        [
            node("Concat", ["buffer", "x"], ["joined"], axis=2),
            node("Conv", ["joined", "w"], ["y"]),
            node("Slice", ["joined", "from", "to", "axis"], ["next"]),
        ],
        [value("x", [1, 1, 8]), value("buffer", [1, 1, None])],
        [value("y"), value("next")],
        {
            "w": noise(1, 1, kernel),
            "from": np.array([-6]),
            "to": np.array([99]),
            "axis": np.array([2]),
        },
    )


def test_a_buffer_that_cannot_start_empty_starts_full():
    stream = lamina.Session(buffered(kernel=9), state={"next": "buffer"}).stream()
    assert stream.run({"x": noise(1, 1, 8)})["y"].shape == (1, 1, 6)


def test_a_start_that_is_ambiguous_or_unknown_must_be_given():
    session = lamina.Session(buffered(kernel=7), state={"next": "buffer"})
    assert session.stream().state == {}
    with pytest.raises(lamina.InvalidInput, match="size 0 or 6; give the stream an initial state"):
        session.stream().run({"x": noise(1, 1, 8)})
    assert session.stream({"buffer": noise(1, 1, 6)}).run({"x": noise(1, 1, 8)})["y"].size == 8
    with pytest.raises(lamina.InvalidInput, match="does not declare the shape"):
        summing(None, None).stream().run({"x": ONES})


def test_a_sequence_starts_empty():
    items = [helper.make_tensor_sequence_value_info(name, 1, None) for name in ("items", "more")]
    model = build(
        [
            node("SequenceInsert", ["items", "x"], ["more"]),
            node("ConcatFromSequence", ["more"], ["y"], axis=0),
        ],
        [value("x", [None, 3]), items[0]],
        [value("y"), items[1]],
    )
    session = lamina.Session(model, state={"more": "items"})
    stream = session.stream()
    assert stream.state == {"items": []}
    stream.run({"x": ONES})
    streams = [session.stream(stream.state), session.stream({"items": [2 * ONES]})]
    results = session.run_streams(streams, [{"x": 3 * ONES}] * 2)
    assert [result["y"][:, 0].tolist() for result in results] == [[1, 3], [2, 3]]


def test_an_output_that_the_state_cannot_take_is_an_error():
    stream = summing([None, 3], [1, 3]).stream()
    with pytest.raises(lamina.InvalidInput, match=r'"next" came out as float32 \[2,3\]'):
        stream.run({"x": noise(2, 3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"nothing": "state"}}, 'no output "nothing"'),
        ({"state": {"stateN": "nothing"}}, 'no input "nothing"'),
        ({"state": {"state": "stateN"}}, "the output comes first"),
        ({"state": {"stateN": "sr"}}, "is float32, but"),
        ({"state": {"stateN": "state", "output": "state"}}, "both"),
        ({"state": {"stateN": None}}, "must be a str"),
        ({"state": ["stateN"]}, "must be a dict"),
        ({"context": {"nothing": 1}}, 'no input "nothing"'),
        ({"context": {"input": -1}}, "cannot have -1"),
        ({"context": {"input": 1.5}}, "must be an int"),
        ({"context": {"sr": 1}}, "no axis"),
        ({"context": {"state": 4}}, "no room"),
        ({"state": {"stateN": "state"}, "context": {"state": 1}}, "already"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lamina.InvalidInput, match=message):
        lamina.Session(tiny_models.detector(), **options)


def test_a_second_thread_is_refused_and_loses_no_frame():
    stream = summing([1, 1 << 16], [1, 1 << 16]).stream()
    frame = {"x": np.ones((1, 1 << 16), "float32")}
    done, errors = [], set()

    def feed():
        for _ in range(200):
            try:
                done.append(stream.run(frame)["y"][0, 0])
            except lamina.Error as error:
                errors.add(str(error))

    threads = [threading.Thread(target=feed) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(done) == list(range(2, 2 * len(done) + 1, 2))
    assert all("another thread" in error for error in errors)


def assert_same_as_alone(session, rounds):
    """Each round has a frame for each stream, or None for one that sits it out."""
    together, alone = ([session.stream() for _ in rounds[0]] for _ in range(2))
    for frames in rounds:
        active = [index for index, frame in enumerate(frames) if frame is not None]
        results = session.run_streams([together[i] for i in active], [frames[i] for i in active])
        for index, got in zip(active, results, strict=True):
            want = alone[index].run(frames[index])
            assert list(got) == list(want)
            got, want = got | together[index].state, want | alone[index].state
            for name, array in want.items():
                assert got[name].shape == array.shape
                assert_allclose(got[name], array, atol=1e-5)


@pytest.mark.parametrize("shapes", [[(1, 8)] * 5, [(2, 8)] * 2, [(1, 8), (1, 9), (2, 8), (1, 8)]])
def test_run_streams_on_a_detector(shapes):
    rounds = [
        [{"input": noise(*shape, seed=10 * time + index)} for index, shape in enumerate(shapes)]
        for time in range(4)
    ]
    rounds[1][0] = None
    assert_same_as_alone(lamina.Session(tiny_models.detector(), **DETECTOR), rounds)


def test_run_streams_with_rates_that_differ():
    session = lamina.Session(tiny_models.detector(), state={"stateN": "state"})
    frames = [{"input": noise(1, 8, seed=i), "sr": 8000 * (1 + i % 2)} for i in range(4)]
    assert_same_as_alone(session, [frames, frames])


def test_run_streams_on_caches_of_unequal_lengths():
    session = lamina.Session(tiny_models.decoder(), state={"present": "past"})
    prompts = [{"tokens": [prompt]} for prompt in ([1, 2], [3], [4, 5], [6], [7, 8, 9])]
    steps = [[{"tokens": [[time + index]]} for index in range(5)] for time in range(3)]
    assert_same_as_alone(session, [prompts, *steps])


@pytest.mark.parametrize("batch", [1, None])
@pytest.mark.parametrize(
    "nodes",
    [
        [node("Softmax", ["x"], ["z"], axis=0)],
        [node("CumSum", ["x", "scalar"], ["z"])],
        [node("ReduceMax", ["x"], ["top"]), node("Sub", ["x", "top"], ["z"])],
        [node("Slice", ["x", "back", "far", "zero", "back"], ["z"])],
        [
            node("Shape", ["x"], ["n"], end=1),
            node("Cast", ["n"], ["f"], to=1),
            node("Mul", ["x", "f"], ["z"]),
        ],
        [
            node("Transpose", ["x"], ["t"]),
            node("Shape", ["x"], ["n"]),
            node("Reshape", ["t", "n"], ["z"]),
        ],
    ],
)
def test_run_streams_keeps_streams_apart_where_the_model_would_not(nodes, batch):
    model = build(
        [*nodes, node("Add", ["total", "z"], ["next"]), node("Neg", ["next"], ["y"])],
        [value("x", [batch, 3]), value("total", [batch, 3])],
        [value("y"), value("next")],
        {
            "scalar": np.array(0),
            "zero": np.array([0]),
            "back": np.array([-1]),
            "far": np.array([-99]),
        },
    )
    silence = [{"x": 0 * ONES}] * 3
    frames = [{"x": noise(1, 3, seed=index)} for index in range(3)]
    assert_same_as_alone(lamina.Session(model, state={"next": "total"}), [silence, frames, frames])


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax", "Hardmax"])
def test_run_streams_knows_that_an_old_softmax_spans_all_later_axes(operator):
    model = build(
        [node(operator, ["x"], ["y"])], [value("x", [2, 3, "batch"])], [value("y")], opset=11
    )
    frames = [{"x": noise(2, 3, 1, seed=index)} for index in range(3)]
    assert_same_as_alone(lamina.Session(model), [frames])


def test_run_streams_changes_all_or_none():
    session = lamina.Session(tiny_models.decoder(), state={"present": "past"})
    a, b = session.stream(), session.stream()
    foreign = lamina.Session(tiny_models.decoder(), state={"present": "past"}).stream()
    good = {"tokens": [[1]]}
    for streams, feeds, message in [
        ([a, b], [good, {"tokens": [[1, 99]]}], "stream 1: .* 99"),
        ([a, b], [good, {"tokens": [[99]]}], "stream 1: .* 99"),
        ([a, b], [good, {}], "stream 1: .* missing"),
        ([a, b], [good], "as many frames"),
        ([a, b], good, "one dict for each"),
        ([a, a], [good, good], "twice"),
        ([a, foreign], [good, good], "not one of this session's"),
        ([a, None], [good, good], "Session.stream"),
    ]:
        with pytest.raises(lamina.InvalidInput, match=message):
            session.run_streams(streams, feeds)
    assert a.state["past"].size == b.state["past"].size == 0
    assert session.run_streams([], []) == []
