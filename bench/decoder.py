"""A small transformer decoder in PyTorch, with rotary positions and a cache of keys and values.

Its weights are seeded. Changing it makes earlier timings incomparable.
"""

# The linters run without PyTorch.
# mypy: disable-error-code="import-not-found, import-untyped", allow-subclassing-any

import torch
from torch import Tensor, nn
from torch.nn import functional


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(
        self, x: Tensor, keys: Tensor, values: Tensor, angles: Tensor, future: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch, length, _ = x.shape
        query, key, value = (
            part.view(batch, length, self.heads, self.head_width).transpose(1, 2)
            for part in self.project(self.norm(x)).chunk(3, -1)
        )
        keys = torch.cat([keys, rotate(key, angles)], 2)
        values = torch.cat([values, value], 2)
        scores = rotate(query, angles) @ keys.transpose(2, 3) * self.head_width**-0.5
        weights = functional.softmax(scores.masked_fill(future, -torch.inf), -1)
        x = x + self.merge((weights @ values).transpose(1, 2).flatten(2))
        return x + self.feed_forward(x), keys, values


class Decoder(nn.Module):
    """From new tokens and each layer's past keys and values, to logits and the longer cache."""

    def __init__(self, vocabulary: int, layers: int, heads: int, head_width: int) -> None:
        super().__init__()
        width = heads * head_width
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False))
        self.frequencies = 1e4 ** -torch.arange(0, 1, 2 / head_width).repeat(2)
        # With PyTorch's smaller weights attention is flat, and the text falls into a short cycle.
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=1.5 * layer.in_features**-0.5)

    def forward(self, tokens: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
        past = cache[0].shape[2]
        seen = torch.arange(past + tokens.shape[1])
        positions = seen[past:, None]
        angles, future = positions * self.frequencies, seen > positions
        x = self.embed(tokens)
        present = []
        for layer, keys, values in zip(self.layers, cache[::2], cache[1::2], strict=True):
            x, keys, values = layer(x, keys, values, angles, future)
            present += [keys, values]
        return self.head(x), *present
