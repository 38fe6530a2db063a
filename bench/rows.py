"""The rows of the benchmark: each model as it is, and some of them in other ways."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from bench.models import CACHE, FEEDS, QUANTIZED, SHAPES, Feeds, cached, export, model_file, noise


class Group(Enum):
    """Rows that share a table. The value ends its heading."""

    F32 = "in f32"
    OTHER = "quantised or batched"
    BF16 = "in bf16"
    AVX2 = "capped to AVX2"


@dataclass(frozen=True)
class Row:
    group: Group
    file: Callable[[], Path]
    feeds: Callable[[], Feeds]
    is_quantized: bool = False

    def takes(self, engine: str) -> bool:
        """Of the peers, only OpenVINO can be asked for bf16 or capped."""
        return self.group in (Group.F32, Group.OTHER) or engine in ("lamina", "openvino")


def quantized_file(name: str) -> Path:
    """In the QDQ format, with a scale for each output channel."""

    def write(path: Path) -> None:
        from onnxruntime import quantization  # type: ignore[import-untyped]

        samples = iter([{"x": x[None]} for x in noise((8, *SHAPES[name][1:]))["x"]])
        quantization.quantize_static(
            model_file(name),
            path,
            SimpleNamespace(get_next=lambda: next(samples, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Without VNNI, ONNX Runtime's sums saturate on wider weights.
            reduce_range=True,
        )

    return cached(CACHE / f"{name}_int8.onnx", write)


def batch_feeds(name: str, batch: int) -> Feeds:
    return noise((batch, *SHAPES[name][1:]))


def batched_file(name: str, batch: int) -> Path:
    def write(path: Path) -> None:
        from bench.architectures import build

        export(build(name, SHAPES[name]), batch_feeds(name, batch), path)

    return cached(CACHE / f"{name}_batch{batch}.onnx", write)


def plain_row(name: str, group: Group) -> Row:
    return Row(group, partial(model_file, name), FEEDS[name], name in QUANTIZED)


ROWS = {
    **{name: plain_row(name, Group.OTHER if name in QUANTIZED else Group.F32) for name in FEEDS},
    "resnet50_int8": Row(Group.OTHER, partial(quantized_file, "resnet50"), FEEDS["resnet50"], True),
    "resnet50_batch16": Row(
        Group.OTHER, partial(batched_file, "resnet50", 16), partial(batch_feeds, "resnet50", 16)
    ),
    **{f"{name}_bf16": plain_row(name, Group.BF16) for name in ("resnet50", "minilm", "dinov2")},
    **{
        f"{name}_avx2": plain_row(name, Group.AVX2)
        for name in ("resnet18", "mobilenet_v2", "minilm")
    },
}
