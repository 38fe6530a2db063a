"""`lamina.torch` against torchvision."""

import inspect
import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import torchvision.ops

import lamina
import lamina.torch
from lamina.torch import DeformConv2d, deform_conv2d

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
WINDOW = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(batch=2, size=(7, 6), kernel=(3, 2), channels=(6, 4), groups=(2, 3), window=WINDOW):
    """The five tensors, by name, in float64. `groups` are the weight's and the offsets'."""
    steps = zip(size, kernel, window["stride"], window["padding"], window["dilation"], strict=True)
    result = [(n + 2 * pad - gap * (k - 1) - 1) // stride + 1 for n, k, stride, pad, gap in steps]
    planes = groups[1] * kernel[0] * kernel[1]
    shapes = {
        "input": (batch, channels[0], *size),
        "offset": (batch, 2 * planes, *result),
        "weight": (channels[1], channels[0] // groups[0], *kernel),
        "bias": (channels[1],),
        "mask": (batch, planes, *result),
    }
    # Each value is exact in float32.
    tensors = {name: (2 * torch.rand(shape) - 1).double() for name, shape in shapes.items()}
    tensors["offset"] *= 2
    return tensors


def results(function, tensors, dtype, window=WINDOW, device="cpu"):
    """The output and every gradient."""
    leaves = {k: v.detach().to(device, dtype).requires_grad_() for k, v in tensors.items()}
    output = function(**leaves, **window)
    # Multiples of 1/8, which every type holds.
    factors = (torch.arange(output.numel()) * 7 % 17 - 8).reshape(output.shape) / 8
    return [output, *torch.autograd.grad(output, list(leaves.values()), factors.to(output))]


def assert_close(got, want, tolerance):
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert ours.shape == theirs.shape
        error = (ours.double().cpu() - theirs.double()).norm()
        assert error <= tolerance * theirs.double().norm(), f"result {index}"


def compare(tensors, window=WINDOW, device="cpu"):
    want = results(torchvision.ops.deform_conv2d, tensors, torch.float64, window)
    assert_close(results(deform_conv2d, tensors, torch.float64, window, device), want, 1e-13)
    assert_close(results(deform_conv2d, tensors, torch.float32, window, device), want, 1e-5)


@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_the_whole_grid_agrees_with_torchvision(kernel):
    for batch, size, pad, step, groups, inputs, outputs in itertools.product(
        (1, 2, 3), (16, 20), (2, 5), (1, 3), (1, 2), (1, 3, 5), (1, 3, 5)
    ):
        window = {"stride": (step, step), "padding": (pad, pad), "dilation": (step, step)}
        channels = (groups * inputs, groups * outputs)
        compare(draw(batch, (size,) * 2, (kernel,) * 2, channels, (groups,) * 2, window), window)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("absent", [(), ("bias",), ("mask",), ("bias", "mask")])
@pytest.mark.parametrize("reach", [0, 1, 16])
def test_values_and_gradients_agree_with_torchvision(device, absent, reach):
    """Offsets of zero lie exactly on the edge at -1, where implementations differ."""
    tensors = {name: tensor for name, tensor in draw().items() if name not in absent}
    tensors["offset"] *= reach / (4 if reach > 1 else 1)
    compare(tensors, device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_detector_s_layer_agrees_with_torchvision(device):
    window = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1)}
    compare(draw(2, (25, 38), (3, 3), (256, 256), (1, 2), window), window, device)


def test_gradcheck():
    tensors = draw(batch=1, size=(4, 3))

    def function(input, offset, weight, bias, mask):
        return deform_conv2d(input, offset, weight, bias, mask=mask, **WINDOW)

    assert torch.autograd.gradcheck(function, [t.requires_grad_() for t in tensors.values()])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_sixteen_bits_are_rounded_once(device, dtype, tolerance):
    # At this width, neither type has the fraction of a coordinate.
    tensors = {name: tensor.to(dtype) for name, tensor in draw(size=(3, 1500)).items()}
    got = results(deform_conv2d, tensors, dtype, device=device)
    assert {tensor.dtype for tensor in got} == {dtype}
    assert_close(got, results(torchvision.ops.deform_conv2d, tensors, torch.float64), tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_computes_in_float32_and_keeps_the_input_s_type(device, dtype):
    tensors = {name: tensor.to(device, torch.float32) for name, tensor in draw().items()}
    tensors["input"] = tensors["input"].to(dtype)
    tensors["offset"] = tensors["offset"].bfloat16().requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        got = deform_conv2d(**tensors, **WINDOW)
    assert got.dtype == dtype
    wide = deform_conv2d(**{name: tensor.float() for name, tensor in tensors.items()}, **WINDOW)
    assert torch.equal(got, wide.to(dtype))
    got.sum().backward()
    assert tensors["offset"].grad.dtype == torch.bfloat16


@pytest.mark.parametrize("device", DEVICES)
def test_any_strides_give_the_same_bits(device):
    tensors = draw(channels=(36, 40))
    want = results(deform_conv2d, tensors, torch.float32, device=device)

    def rearranged(change):
        def function(**given):
            return deform_conv2d(
                **{
                    k: change(v) if torch.is_tensor(v) and v.dim() == 4 else v
                    for k, v in given.items()
                }
            )

        return results(function, tensors, torch.float32, device=device)

    for change in (
        lambda tensor: tensor.contiguous(memory_format=torch.channels_last),
        lambda tensor: tensor.mT.contiguous().mT,
        lambda tensor: tensor.repeat_interleave(2, 1)[:, ::2],
    ):
        assert all(map(torch.equal, rearranged(change), want))


def test_only_the_gradients_that_are_needed_are_computed():
    tensors = draw()
    want = results(deform_conv2d, tensors, torch.float32)
    for index, name in enumerate(tensors):
        given = {key: tensor.float() for key, tensor in tensors.items()}
        output = deform_conv2d(**given | {name: given[name].requires_grad_()}, **WINDOW)
        factors = (torch.arange(output.numel()) * 7 % 17 - 8).reshape(output.shape) / 8
        output.backward(factors)
        assert torch.equal(given[name].grad, want[index + 1])


def test_the_caller_s_tensors_can_still_be_resized():
    given = {key: tensor.float() for key, tensor in draw().items()}
    output = deform_conv2d(**given, **WINDOW)
    assert all(tensor.untyped_storage().resizable() for tensor in (output, *given.values()))


def test_a_pair_may_be_an_array():
    arrays = {name: np.array(pair) for name, pair in WINDOW.items()}
    tensors = draw()
    assert torch.equal(deform_conv2d(**tensors, **arrays), deform_conv2d(**tensors, **WINDOW))


@pytest.mark.parametrize("device", DEVICES)
def test_an_empty_batch(device):
    output, *gradients = results(deform_conv2d, draw(batch=0), torch.float32, device=device)
    assert output.shape == (0, 4, 4, 8)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("offset", lambda t: t[:, :, 1:], r"must have the shape \[2,36,4,8\]"),
        ("mask", lambda t: t[:, 1:], r"must have the shape \[2,18,4,8\]"),
        ("bias", lambda t: t[1:], r"must have the shape \[4\]"),
        ("input", lambda t: t[0], "4 axes"),
        ("input", lambda t: t[:, 1:], "input channels"),
        ("weight", lambda t: t.float(), "float32"),
        ("offset", lambda t: t.long(), "floating-point"),
    ],
)
def test_a_mismatch_is_explained(name, change, message):
    tensors = draw()
    with pytest.raises(RuntimeError, match=message) as caught:
        deform_conv2d(**tensors | {name: change(tensors[name])}, **WINDOW)
    assert isinstance(caught.value, lamina.InvalidInput)


@pytest.mark.parametrize("options", [{}, {"padding": 1, "dilation": 2, "groups": 2, "bias": False}])
def test_the_module_is_torchvision_s(options):
    modules = []
    for kind in (DeformConv2d, torchvision.ops.DeformConv2d):
        torch.manual_seed(1)
        modules.append(kind(6, 4, (3, 2), **options))
    ours, theirs = modules
    assert repr(ours) == repr(theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    ours.load_state_dict(theirs.state_dict())


def test_the_signatures_are_torchvision_s():
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(deform_conv2d) == parameters(torchvision.ops.deform_conv2d)
    assert parameters(DeformConv2d) == parameters(torchvision.ops.DeformConv2d)
    assert parameters(DeformConv2d.forward) == parameters(torchvision.ops.DeformConv2d.forward)


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_the_operator_passes_pytorch_s_own_checks():
    tensors = [tensor.float().requires_grad_() for tensor in draw().values()]
    torch.library.opcheck(torch.ops.lamina.deform_conv2d, (*tensors, [2, 1, 1, 2, 1, 2]))


@pytest.mark.parametrize("device", DEVICES)
def test_compiling_takes_it_whole_at_any_size(device):
    compiled = torch.compile(deform_conv2d, fullgraph=True, dynamic=True)
    for size in ((7, 6), (11, 9)):
        tensors = draw(size=size)
        got = results(compiled, tensors, torch.float32, device=device)
        want = results(deform_conv2d, tensors, torch.float32, device=device)
        assert all(map(torch.equal, got, want))


class Block(torch.nn.Module):
    def __init__(self, modulated):
        super().__init__()
        self.offsets = torch.nn.Conv2d(6, 54, (3, 2), **WINDOW)
        self.deform = DeformConv2d(6, 4, (3, 2), groups=2, bias=not modulated, **WINDOW)
        self.modulated = modulated

    def forward(self, x):
        both = self.offsets(x)
        return self.deform(
            x, both[:, :36], both[:, 36:].sigmoid() if self.modulated else None
        ).relu()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("modulated", [False, True])
@pytest.mark.parametrize("dynamo", [False, True])
def test_both_exporters_write_the_standard_operator(dynamo, modulated, tmp_path):
    block = Block(modulated).eval()
    path = tmp_path / "block.onnx"
    axes = {0: "batch", 2: "height"}
    sizes = (
        {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]}
        if dynamo
        else {"dynamic_axes": {"x": axes}}
    )
    example = (torch.randn(2, 6, 7, 6),)
    torch.onnx.export(block, example, path, input_names=["x"], dynamo=dynamo, **sizes)
    onnx.checker.check_model(path, full_check=True)
    assert ("", "DeformConv") in [(n.domain, n.op_type) for n in onnx.load(path).graph.node]
    x = torch.randn(3, 6, 10, 6)
    (got,) = lamina.Session(path, fallback=False).run({"x": x.numpy()}).values()
    np.testing.assert_allclose(got, block(x).detach(), atol=1e-5)


def test_the_forward_pass_needs_little_beside_its_result():
    """In a new process, whose peak is this call's."""
    script = """
import resource, torch, lamina.torch
def run(batch):
    x, offset = torch.ones(batch, 64, 56, 56), torch.ones(batch, 18, 56, 56)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    y = lamina.torch.deform_conv2d(x, offset, torch.ones(256, 64, 3, 3), padding=1)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 - y.nbytes
torch.set_num_threads(2)
run(1)
print(run(64))
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 32e6


def test_lamina_alone_does_not_import_pytorch():
    script = "import lamina, sys; assert 'torch' not in sys.modules; lamina.torch.DeformConv2d"
    subprocess.run([sys.executable, "-c", script], check=True)
