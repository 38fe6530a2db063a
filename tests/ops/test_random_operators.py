"""What random operators draw, and how seeds decide it."""

import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

from ops.graphs import BACKENDS, Call, floats, load_text, ones

X = {"x": ones(4, 50) / 2}
EVERY_KIND = """
    g (float[4, 50] x) => (a, b, c, d, e, f, twin) {
        a = RandomNormal <shape = [200] SEED> ()
        b = RandomUniform <shape = [200] SEED> ()
        c = RandomNormalLike <scale = 2.0 SEED> (x)
        d = RandomUniformLike <high = 2.0 SEED> (x)
        e = Bernoulli <dtype = 9 SEED> (x)
        f = Multinomial <sample_size = 50 SEED> (x)
        twin = RandomNormal <shape = [200] SEED> ()
    }"""
ALL = {"a", "b", "c", "d", "e", "f", "twin"}


def load(node_seed=None, **options):
    attribute = "" if node_seed is None else f", seed = {node_seed}"
    return load_text(EVERY_KIND.replace(" SEED", attribute), **options)


def series(node_seed=None, **options):
    session = load(node_seed, **options)
    return [session.run(X) for _ in range(3)]


def differing(these, those):
    return {name for name in these if not np.array_equal(these[name], those[name])}


def assert_distributed(samples, cumulative):
    """Kolmogorov and Smirnov's test, which a right generator fails once in 100,000 times."""
    ordered = np.sort(samples.astype(np.float64), None)
    marks = np.arange(0, ordered.size, 100)
    expected = np.array([cumulative(value) for value in ordered[marks]])
    assert np.abs(expected - marks / ordered.size).max() < 2.5 / math.sqrt(ordered.size)


def normal_cumulative(x):
    return math.erfc(-x / math.sqrt(2)) / 2


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seeds", [{}, {"seed": 1}, {"node_seed": 1.0}])
def test_each_run_draws_anew(seeds, backend):
    first, second, third = series(backend=backend, **seeds)
    assert differing(first, second) == differing(first, third) == ALL


@pytest.mark.parametrize("seeds", [{"seed": 0}, {"node_seed": 0.0}, {"seed": 3, "node_seed": 4.0}])
@pytest.mark.parametrize("options", [{"backend": "reference"}, {"threads": 2}, {"fuse": False}])
def test_a_seed_fixes_the_series_however_it_is_run(seeds, options):
    for these, those in zip(series(threads=1, **seeds), series(**seeds, **options), strict=True):
        assert not differing(these, those)


@pytest.mark.parametrize(
    ("these", "those"),
    [
        ({}, {}),
        ({"seed": 1}, {"seed": 2}),
        ({"node_seed": 1.0}, {"node_seed": 1.5}),
        ({"seed": 1, "node_seed": 1.0}, {"seed": 2, "node_seed": 1.0}),
    ],
)
def test_other_seeds_give_other_series(these, those):
    for run in series(**these):
        assert all(differing(run, other) == ALL for other in series(**those))


def test_a_node_draws_its_own_numbers_whichever_others_run():
    [whole, *_] = series(seed=5)
    [alone, *_] = series(seed=5, outputs=["twin"])
    assert not differing(alone, whole)
    assert abs(np.corrcoef(whole["a"], whole["twin"])[0, 1]) < 0.3


def test_concurrent_runs_share_out_the_series():
    together, alone = load(seed=6), load(seed=6)
    with ThreadPoolExecutor(4) as pool:
        drawn = pool.map(lambda _: together.run(X)["a"].tobytes(), range(40))
    assert set(drawn) == {alone.run(X)["a"].tobytes() for _ in range(40)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_without_a_seed_a_forked_child_draws_other_numbers():
    session = load(threads=1)
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(session.run(X)))
    child.start()
    assert differing(queue.get(timeout=30), session.run(X)) == ALL
    child.join()


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_trip_of_a_loop_draws_anew_from_the_seed(backend):
    text = """
        g (int64 n) => (y) {
            y = Loop (n, "") <body = body (int64 i, bool on) => (bool still, float[4] r) {
                still = Identity (on)
                r = RandomUniform <shape = [4]> ()
            }>
        }"""
    first, again = (load_text(text, backend=backend, seed=7).run({"n": np.array(5)}) for _ in "12")
    assert len(np.unique(first["y"])) == 20
    assert not differing(first, again)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_normal_draws_are_normal_out_to_their_tails(dtype):
    count = 2_000_000
    like = np.zeros(count, dtype)
    [y] = Call("RandomNormalLike", like, mean=3.0, scale=2.0, seed=1.0).run("cpu")
    assert y.dtype == dtype
    z = (y - 3) / 2
    assert_distributed(z, normal_cumulative)
    assert z.var() == pytest.approx(1, abs=0.004)
    assert abs(np.corrcoef(z[1:], z[:-1])[0, 1]) < 0.003
    for limit in [2.5, 3.3, 3.7, 4.1]:
        expected = count * normal_cumulative(-limit)
        for beyond in [(z > limit).sum(), (z < -limit).sum()]:
            assert abs(beyond - expected) < 4 * math.sqrt(expected)


def test_uniform_draws_are_uniform():
    like = np.zeros(200_000, np.int8)
    call = Call("RandomUniformLike", like, low=-1.0, high=3.0, dtype=TensorProto.FLOAT, seed=2.0)
    assert_distributed(call.run("cpu")[0], lambda x: (x + 1) / 4)


def test_a_narrow_uniform_draw_never_rounds_up_to_one():
    [y] = Call("RandomUniformLike", np.zeros(100_000, "f2"), seed=3.0).run("cpu")
    assert (y.min(), y.max()) == (0, 1 - 2**-11)


def test_bernoulli_follows_its_probabilities():
    [y] = Call("Bernoulli", np.tile(floats([0, 0.1, 0.7, 1]), (20_000, 1)), seed=4.0).run("cpu")
    assert set(y.flat) == {0, 1}
    assert y.mean(0).tolist() == [0, pytest.approx(0.1, abs=0.01), pytest.approx(0.7, abs=0.01), 1]


def test_multinomial_follows_its_logarithms():
    x = floats([[-np.inf, 1000, 1000 + math.log(3), -np.inf], [0, 0, 0, 0]])
    [y] = Call("Multinomial", x, sample_size=20_000, seed=5.0).run("cpu")
    assert (y.dtype, set(y[0])) == (np.int32, {1, 2})
    shares = [np.bincount(row, minlength=4) / 20_000 for row in y]
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.25] * 4], atol=0.01)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike", "Bernoulli"])
def test_scalars_and_empty_tensors(op, shape, backend):
    [y] = Call(op, ones(*shape)).run(backend)
    assert y.shape == shape
    assert np.isfinite(y).all()
