"""A small network learns to tell the directions of stripes, through two deformable layers."""

import pytest
import torch
import torchvision.ops
from torch import nn

import lamina.torch

STEPS = 60
CLASSES = 6


class Layer(nn.Module):
    """As in a detector, the offsets and the mask come from a convolution that starts at zero."""

    def __init__(self, kind, inputs, outputs, stride):
        super().__init__()
        self.steering = nn.Conv2d(inputs, 27, 3, stride, 1)
        nn.init.zeros_(self.steering.weight)
        nn.init.zeros_(self.steering.bias)
        self.deform = kind(inputs, outputs, 3, stride, 1)

    def forward(self, x):
        offset, mask = self.steering(x).split([18, 9], 1)
        return nn.functional.silu(self.deform(x, offset, 2 * mask.sigmoid()))


def stripes(count):
    labels = torch.randint(CLASSES, (count,))
    angles = (labels * torch.pi / CLASSES).view(-1, 1, 1, 1)
    steps = torch.arange(16.0)
    phases = (
        angles.cos() * steps + angles.sin() * steps.view(-1, 1) + 6 * torch.rand(count, 3, 1, 1)
    )
    return phases.sin() + 0.5 * torch.randn(count, 3, 16, 16), labels


def train(kind, device="cpu"):
    torch.manual_seed(0)
    network = nn.Sequential(
        Layer(kind, 3, 16, 1),
        Layer(kind, 16, 32, 2),
        nn.AvgPool2d(8),
        nn.Flatten(),
        nn.Linear(32, CLASSES),
    ).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    losses = []
    for _ in range(STEPS):
        images, labels = (tensor.to(device) for tensor in stripes(16))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), network.state_dict()


@pytest.mark.parametrize("device", ["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def test_training_follows_torchvision_and_repeats_exactly(device):
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        losses, weights = train(lamina.torch.DeformConv2d, device)
        _, again = train(lamina.torch.DeformConv2d, device)
        expected, _ = train(torchvision.ops.DeformConv2d, device)
    print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}, off by {(losses - expected).abs().max():.1e}")
    assert losses[-10:].mean() < losses[:10].mean() / 2
    assert weights["1.steering.weight"].abs().max() > 0.01
    torch.testing.assert_close(losses, expected, rtol=0, atol=2e-3)
    torch.testing.assert_close(weights, again, rtol=0, atol=0)
