"""State, batches of streams, and raw integers."""

import numpy as np
import pytest

import lamina
from int16.nets import Net, conv_lstm, results


@pytest.fixture(scope="module")
def net():
    return conv_lstm()


@pytest.fixture(scope="module")
def options(net):
    context = {"audio": 4}
    return {"scales": net.calibrated(net.frames(20, audio=32), context=context), "context": context}


def test_a_reset_stream_repeats_itself(net, options):
    stream, frames = net.in_integers(**options).stream(), net.frames(3, audio=32)
    first = [stream.run(frame) for frame in frames]
    with pytest.raises(AssertionError):
        np.testing.assert_equal(stream.run(frames[0]), first[0])
    stream.reset()
    np.testing.assert_equal([stream.run(frame) for frame in frames], first)


@pytest.mark.parametrize("threads", [1, 2])
def test_streams_in_a_batch_get_the_bits_that_they_get_alone(net, options, threads):
    session = net.in_integers(threads=threads, **options)
    recordings = [net.frames(3, audio=32) for _ in range(29)]
    streams = [session.stream() for _ in recordings]
    together = [session.run_streams(streams, frames) for frames in zip(*recordings, strict=True)]
    for index, recording in enumerate(recordings):
        for name, alone in results(session, recording).items():
            np.testing.assert_array_equal([frame[index][name] for frame in together], alone)


def test_a_bias_that_is_stretched_to_the_batch_changes_no_bits():
    net = Net()
    x = net.input("batch", 8, name="x")
    shape = net.op("Concat", net.op("Shape", x, end=1), [5], axis=0)
    bias = net.op("Expand", net.random(5), shape)
    session = net.output(net.op("Relu", net.op("Gemm", x, net.random(8, 5), bias))).in_integers()
    frames = net.frames(4)
    together = session.run_streams([session.stream() for _ in frames], frames)
    np.testing.assert_equal(together, [session.run(frame) for frame in frames])


def test_raw_integers_are_the_floats_at_their_scales(net, options):
    real, raw = net.in_integers(**options), net.in_integers(raw=True, **options)
    assert {value.dtype.name for value in raw.inputs} == {"int16"}
    assert [value.dtype.name for value in raw.outputs] == ["int16", "int32", "int16", "int16"]
    scales = real.explain(net.first_feeds())["scales"]
    frames = net.frames(5, audio=32)
    integers = [{"audio": np.round(f["audio"] * scales["audio"]).astype(np.int16)} for f in frames]
    exact = [{"audio": (f["audio"] / scales["audio"]).astype(np.float32)} for f in integers]
    want = results(real, exact)
    for name, got in results(raw, integers).items():
        np.testing.assert_array_equal((got / scales[name]).astype(np.float32), want[name])
    streams = [raw.stream(), raw.stream()]
    np.testing.assert_equal(
        raw.run_streams(streams, integers[:2])[1], raw.stream().run(integers[1])
    )


def test_a_raw_runner_knows_its_types(net, options):
    runner = net.in_integers(raw=True, **options).prepare(
        {"audio": (2, 3, 36), "h": (1, 2, 24), "c": (1, 2, 24)}
    )
    assert [value.dtype.name for value in runner.outputs] == ["int16", "int32", "int16", "int16"]


def test_halves_round_away_from_zero():
    net = Net()
    session = net.output(net.op("Concat", net.input(6), axis=0)).in_integers({"in0": 2})
    (got,) = session.run({"in0": np.float32([0.25, -0.25, 0.75, 1.25, -1.25, 0.2499])}).values()
    assert got.tolist() == [0.5, -0.5, 1, 1.5, -1.5, 0]


@pytest.mark.parametrize("scale", [2048, 1000])
def test_an_accumulator_does_not_drift(scale):
    net = Net()
    state = net.input(1, 16, name="total")
    total = net.op("Add", state, net.input(1, 16, name="x"))
    net.write(total, state)
    stream = net.output(total).in_integers({"x": scale, "total": scale}, raw=True).stream()
    steps = net.rng.integers(-200, 201, (2000, 1, 16), np.int16)
    for step in steps:
        stream.run({"x": step})
    np.testing.assert_array_equal(stream.state["total"], steps.sum(0))


def test_raw_needs_one_plan():
    net = Net()
    x = net.input(4)
    net.output(net.op("Relu", net.op("Gather", x, net.op("NonZero", x))))
    with pytest.raises(lamina.Unsupported, match="raw needs"):
        net.in_integers(raw=True)
