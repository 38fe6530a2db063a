"""Where lowering puts identities, unit diagonals and copies, and that the values stay."""

from collections import Counter

import numpy as np
import pytest

from int16.nets import Net, results


class Program:
    """Checks the values of an uncalibrated net, and counts what its steps are."""

    def __init__(self, net, scales=None, frames=None, **options):
        session = net.in_integers(scales, **options)
        frames = frames or net.frames(4)
        got, want = results(session, frames), results(net.in_float(), frames)
        for name, expected in want.items():
            spread = np.ptp(expected) or np.abs(expected).max()
            assert np.abs(got[name] - expected).max() <= 0.01 * spread
        self.steps = session.explain(net.first_feeds(), weights=True)["steps"]
        assert {step["backend"] for step in self.steps} == {"int16"}
        self.kernels = Counter(step["kernel"] for step in self.steps)
        self.pwls = [step["pwl"] for step in self.steps if step["pwl"]]
        self.identities = self.pwls.count("identity")
        self.unit_diagonals = sum(s["kernel"] == "diagonal" and s["inserted"] for s in self.steps)


@pytest.fixture
def net():
    return Net()


def test_an_affine_output_keeps_32_bits(net):
    net.output(net.op("MatMul", net.input(1, 10), np.full((10, 10), 100.0)))
    (step,) = Program(net, {"in0": 1000}).steps
    assert (step["kernel"], step["pwl"], step["output_bits"]) == ("affine", None, 32)
    assert step["weight_scale"] == pytest.approx(163.84)
    assert step["output_scale"] == pytest.approx(163_840)
    assert step["weights"] == [[16384] * 10] * 10


def test_state_takes_an_identity_and_a_copy(net):
    f, state = net.fc(net.input(1, 10), 10, 10), net.input(1, 10)
    net.write(f, state)
    program = Program(net.output(net.op("Add", state, f)))
    assert (program.identities, program.unit_diagonals, program.kernels["copy"]) == (1, 0, 1)
    assert program.steps[-1]["kernel"] == "copy"


@pytest.mark.parametrize("adds_again", [False, True])
def test_an_accumulator_takes_an_identity_and_a_unit_diagonal(net, adds_again):
    state = net.input(1, 10)
    total = net.op("Add", state, net.input(1, 10))
    net.write(total, state)
    program = Program(net.output(net.op("Add", state, total) if adds_again else total))
    assert (program.identities, program.unit_diagonals) == (1, 1)


def test_an_activation_and_a_sum_of_slices_take_unit_diagonals(net):
    a, b = net.op("Split", net.input(1, 20), count=2, axis=1, num_outputs=2)
    assert Program(net.output(net.op("Add", a, net.op("Tanh", b)))).unit_diagonals == 2


@pytest.mark.parametrize(("kind", "identities"), [("Add", 1), ("Mul", 2)])
def test_a_sum_narrows_one_operand_and_a_product_both(net, kind, identities):
    x = net.input(1, 10)
    program = Program(net.output(net.op(kind, net.fc(x, 10, 10), net.fc(x, 10, 10))))
    assert (program.identities, program.unit_diagonals) == (identities, 0)


@pytest.mark.parametrize("scale", [1000, 16384])
def test_uniform_weights_make_no_difference_to_a_sum(net, scale):
    x = net.input(1, 10)
    a, b = (net.op("Gemm", x, np.full((10, 10), 0.1), np.ones(10)) for _ in range(2))
    program = Program(net.output(net.op("Add", a, b)), {x: scale})
    assert (program.identities, program.unit_diagonals) == (1, 0)


def test_each_input_has_its_own_scale(net):
    a, b = (net.op("MatMul", net.input(1, 4), np.ones((4, 4))) for _ in range(2))
    halves = [{name: np.round(2 * x) / 2 for name, x in frame.items()} for frame in net.frames(4)]
    program = Program(net.output(net.op("Add", a, b)), {"in0": 2, "in1": 2}, halves)
    assert program.identities == 1
    assert program.steps[-1]["output_scale"] == 32768


@pytest.mark.parametrize("kind", ["Add", "Sub"])
@pytest.mark.parametrize("first", [1, 1e3, 1e-3])
@pytest.mark.parametrize("second", [1, 0.3, 1e3, 1e-3, 1e-6])
@pytest.mark.parametrize("layers", [0, 1])
def test_a_sum_weighs_its_operands_rightly_at_any_two_scales(net, kind, first, second, layers):
    a = (
        net.op("MatMul", net.input(1, 8), net.random(8, 8, reach=0.3))
        if layers
        else net.input(1, 8)
    )
    net.output(net.op(kind, a, net.input(1, 8)))
    sizes = {"in0": np.float32(first), "in1": np.float32(second)}
    frames = [{name: x * sizes[name] for name, x in frame.items()} for frame in net.frames(4)]
    Program(net, {name: 3000 / size for name, size in sizes.items()}, frames)


def test_an_affine_layer_after_a_scale_shift_takes_an_identity(net):
    x = net.op("Add", net.op("Mul", net.input(1, 10), net.random(10)), net.random(10))
    program = Program(net.output(net.fc(x, 10, 10)))
    assert [(step["kernel"], step["pwl"]) for step in program.steps] == [
        ("diagonal", "identity"),
        ("affine", None),
    ]


def test_two_activations_in_a_row_are_one(net):
    program = Program(net.output(net.op("Tanh", net.op("Clip", net.input(1, 10), -0.5, 0.5))))
    assert (program.unit_diagonals, program.pwls) == (1, ["clip+tanh"])


def test_a_sum_of_an_activation_and_state_takes_a_unit_diagonal(net):
    t, state = net.op("Tanh", net.fc(net.input(1, 10), 10, 10)), net.input(1, 10)
    net.write(t, state)
    program = Program(net.output(net.op("Add", t, state)))
    assert (program.identities, program.unit_diagonals) == (0, 1)


def test_one_identity_serves_all_readers(net):
    f = net.fc(net.input(1, 10), 10, 10)
    assert Program(net.output(net.op("Add", net.fc(f, 10, 10), net.fc(f, 10, 10)))).identities == 2


def test_the_leaky_pattern_is_one_pwl(net):
    (step,) = Program(net.output(net.leaky(net.conv(net.input(1, 4, 16), 4, 6, 3)))).steps
    assert (step["kernel"], step["pwl"], step["output_bits"]) == ("conv1d", "leaky_relu", 16)
    assert step["ops"] == ["Conv", "Neg", "Relu", "Mul", "Relu", "Sub"]


def test_pooling_moves_before_an_activation_that_never_decreases(net):
    x = net.leaky(net.conv(net.leaky(net.conv(net.input(1, 4, 16), 4, 6, 3)), 6, 5, 3))
    steps = Program(net.output(net.op("MaxPool", x, kernel_shape=[3], strides=[3]))).steps
    assert [(step["pwl"], step["pool"]) for step in steps] == [
        ("leaky_relu", False),
        ("leaky_relu", True),
    ]


def test_pooling_stays_after_any_other_activation(net):
    x = net.op("Abs", net.conv(net.input(1, 4, 6, 7), 4, 6, 3, 3))
    steps = Program(net.output(net.op("MaxPool", x, kernel_shape=[2, 2]))).steps
    assert [(s["kernel"], s["pool"], s["inserted"]) for s in steps] == [
        ("conv2d", False, False),
        ("conv2d", True, True),
    ]


def test_scale_shift_weights_repeat_along_the_other_axes(net):
    (step,) = Program(net.output(net.op("Mul", net.input(1, 5, 8), np.arange(1.0, 9)))).steps
    assert step["weights"] == list(range(2048, 16385, 2048)) * 5


def test_a_slice_at_any_offset_is_an_address(net):
    a, b = net.op("Split", net.input(1, 20), [8, 12], count=2, axis=1)
    total = net.op("Add", net.op("Add", a, net.fc(b, 12, 8)), net.fc(b, 12, 8))
    assert "copy" not in Program(net.output(total)).kernels


def test_the_parts_of_a_concat_share_a_scale_and_are_computed_in_it(net):
    a, c, d = net.op("Split", net.input(1, 20), [5, 7, 8], count=3, axis=1)
    inner = net.op("Concat", net.op("Relu", c), net.fc(d, 8, 9), axis=1)
    net.output(net.fc(net.op("Concat", net.op("Relu", a), inner, axis=1), 21, 4))
    frames = net.frames(4)
    for scales in (None, net.calibrated(frames)):
        *parts, last = Program(net, scales, frames).steps
        assert [part["output_scale"] for part in parts] == [last["inputs"][0]["scale"]] * 3


@pytest.mark.parametrize("is_input", [False, True])
def test_a_small_part_of_a_concat_keeps_its_bits_for_other_readers(net, is_input):
    small = net.input(1, 8) if is_input else net.fc(net.input(1, 8), 8, 8)
    net.output(net.op("Concat", small, net.op("Mul", small, 10_000.0), axis=1))
    frames = net.frames(4)
    assert Program(net, net.calibrated(frames), frames).identities == (2 if is_input else 3)


def test_an_activation_of_a_concat_is_one_pwl(net):
    net.output(net.op("Tanh", net.op("Concat", net.input(1, 10), net.input(1, 7), axis=1)))
    assert Program(net).pwls == ["tanh"]
    assert Program(net, {"in0": 1000, "in1": 30000}).pwls == ["identity", "tanh"]


@pytest.mark.parametrize("transposes", [False, True])
def test_weights_are_permuted_to_read_a_convolution_as_it_lies(net, transposes):
    x = net.op("Relu", net.conv(net.input(1, 3, 14), 3, 5, 3))
    x = net.op("MaxPool", x, kernel_shape=[3], strides=[3])
    x = net.op("Transpose", x, perm=[0, 2, 1]) if transposes else x
    weights = np.arange(1, 21)
    conv, affine = Program(
        net.output(net.op("MatMul", net.op("Flatten", x), weights[:, None] / 32))
    ).steps
    assert conv["pool"]
    assert affine["permuted"] != transposes
    order = weights if transposes else weights.reshape(5, 4).T.ravel()
    assert affine["weights"][0] == np.round(order / 32 * affine["weight_scale"]).tolist()


def test_lowering_looks_through_reshapes(net):
    x = net.op("Reshape", net.fc(net.input(1, 10), 10, 12), [1, 3, 4])
    (step,) = Program(net.output(net.op("Sigmoid", x))).steps
    assert (step["pwl"], step["ops"]) == ("sigmoid", ["Gemm", "Reshape", "Sigmoid"])


def test_a_step_with_a_pwl_keeps_its_sums_for_another_reader(net):
    f = net.fc(net.input(1, 10), 10, 10)
    (step,) = Program(net.output(f, net.op("Tanh", f))).steps
    assert [output["dtype"] for output in step["outputs"][:2]] == ["int16", "int32"]


def test_states_that_swap_see_each_other_unchanged(net):
    x, a, b = (net.input(1, 6) for _ in range(3))
    net.write(b, a)
    net.write(net.op("Add", a, x), b)
    program = Program(net.output(net.op("Sub", a, b)), frames=net.frames(6))
    assert [step["kernel"] for step in program.steps[-2:]] == ["copy", "copy"]


def test_without_fusion_each_node_has_its_step(net):
    x = net.op("Add", net.op("MatMul", net.input(1, 10), net.random(10, 10)), net.random(10))
    net.output(net.op("Tanh", net.op("Relu", x)))
    assert [step["ops"] for step in Program(net).steps] == [["MatMul", "Add", "Relu", "Tanh"]]
    unfused = Program(net, fuse=False).steps
    assert [step["ops"] for step in unfused] == [["MatMul"], ["Add"], ["Relu"], ["Tanh"]]
