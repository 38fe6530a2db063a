"""Architectures from torchvision, timm and transformers, exported with dynamic axes.

Weights are seeded, and most networks are cut to a few layers: more would repeat the same nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import timm
import torch
import transformers
from bench.models import CACHE, cached, noise, tokens
from torch import nn
from torchvision import models
from torchvision.models import detection, segmentation
from torchvision.models.video import resnet as video

VOCABULARY = 1000


@dataclass(frozen=True)
class Architecture:
    build: Callable
    # From a shape to the inputs. Each axis on which the shapes differ is dynamic.
    feeds: Callable
    shapes: list
    # For the dynamo exporter; without one, TorchScript's writes opset 17.
    dynamo_opset: int | None = None


class Outputs(nn.Module):
    """Passes its inputs by name if it has names, and keeps some entries of the result."""

    def __init__(self, model, keys, names=(), **options):
        super().__init__()
        self.model, self.keys, self.names, self.options = model, keys, names, options

    def forward(self, *inputs):
        if self.names:
            result = self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)
        else:
            result = self.model(*inputs)
        # A detector gives a result for each picture.
        result = result[0] if isinstance(result, list) else result
        return tuple(result[key] for key in self.keys)


def text(shape):
    """Each sentence is a token shorter than the one before it, and padded."""
    batch, length = shape
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    return {"input_ids": tokens(shape, 5, VOCABULARY), "attention_mask": mask.astype(np.int64)}


def translation(shape):
    batch, length = shape
    return text(shape) | {"decoder_input_ids": tokens((batch, length // 2 + 1), 5, VOCABULARY)}


def picture(shape):
    """Smooth and in [0, 1], so that a detector's scores differ from place to place."""
    coarse = torch.from_numpy(noise((*shape[:2], 8, 8))["x"])
    return {"x": nn.functional.interpolate(coarse, shape[2:], mode="bicubic").sigmoid().numpy()}


def from_config(kind, **config):
    model = getattr(transformers, kind)
    return model(model.config_class(**config))


def language_model(kind, key, *more_inputs, **config):
    model = from_config(kind, vocab_size=VOCABULARY, **config)
    model.config.use_cache = False
    return Outputs(model, [key], ["input_ids", "attention_mask", *more_inputs])


def bert():
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4}
    return language_model("BertModel", "last_hidden_state", num_hidden_layers=2, **sizes)


def distilbert():
    sizes = {"dim": 256, "hidden_dim": 1024, "n_heads": 4, "n_layers": 2}
    return language_model("DistilBertForSequenceClassification", "logits", **sizes)


def gpt2():
    sizes = {"n_embd": 256, "n_head": 4, "n_layer": 2}
    return language_model("GPT2LMHeadModel", "logits", bos_token_id=0, eos_token_id=0, **sizes)


def t5():
    sizes = {"d_model": 256, "d_ff": 1024, "num_heads": 4, "num_layers": 2}
    return language_model("T5ForConditionalGeneration", "logits", "decoder_input_ids", **sizes)


def rotary_decoder(kind):
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    return language_model(kind, "logits", **sizes, **heads)


def wav2vec2():
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4}
    model = from_config("Wav2Vec2ForCTC", num_hidden_layers=2, conv_dim=[128] * 7, **sizes)
    return Outputs(model, ["logits"])


def detr():
    backbone = transformers.ResNetConfig(
        depths=[1] * 4, hidden_sizes=[64, 128, 256, 512], out_features=["stage4"]
    )
    layers = {"encoder_layers": 2, "decoder_layers": 2}
    model = from_config("DetrForObjectDetection", backbone_config=backbone, **layers)
    return Outputs(model, ["logits", "pred_boxes"])


def segmenter(build):
    return Outputs(build(weights_backbone=None), ["out"])


def detector(build, **options):
    model = build(weights_backbone=None, num_classes=4, **options)
    return Outputs(model, ["boxes", "scores", "labels"])


def r2plus1d():
    return video.VideoResNet(video.BasicBlock, [video.Conv2Plus1D] * 4, [1] * 4, video.R2Plus1dStem)


PICTURES = [(2, 3, 128, 160), (1, 3, 224, 224), (3, 3, 96, 64)]
ODD_PICTURES = [(2, 3, 129, 161), (1, 3, 224, 224), (3, 3, 75, 100)]
PHOTOS = [(1, 3, 240, 320), (1, 3, 333, 250), (1, 3, 320, 320)]
CLIPS = [(2, 3, 4, 48, 64), (1, 3, 8, 56, 56), (1, 3, 5, 37, 45)]
TEXTS = [(2, 24), (1, 128), (3, 57)]

ZOO = {
    "r3d_18": Architecture(models.video.r3d_18, noise, CLIPS),
    "r2plus1d": Architecture(r2plus1d, noise, CLIPS, 20),
    "swin": Architecture(
        partial(models.SwinTransformer, [4, 4], 96, [2, 2], [3, 6], [7, 7]), noise, PICTURES
    ),
    "vit": Architecture(
        partial(timm.create_model, "vit_tiny_patch16_224", depth=4),
        noise,
        [(batch, 3, 224, 224) for batch in (2, 1, 3)],
        20,
    ),
    "convnext": Architecture(partial(timm.create_model, "convnext_atto"), noise, PICTURES, 20),
    "lraspp": Architecture(
        partial(segmenter, segmentation.lraspp_mobilenet_v3_large), noise, ODD_PICTURES
    ),
    "deeplabv3": Architecture(
        partial(segmenter, segmentation.deeplabv3_mobilenet_v3_large), noise, ODD_PICTURES
    ),
    "ssdlite": Architecture(
        partial(detector, detection.ssdlite320_mobilenet_v3_large, detections_per_img=20),
        picture,
        PHOTOS,
    ),
    "faster_rcnn": Architecture(
        partial(
            detector, detection.fasterrcnn_mobilenet_v3_large_320_fpn, box_detections_per_img=20
        ),
        picture,
        PHOTOS,
    ),
    "detr": Architecture(detr, noise, ODD_PICTURES),
    "wav2vec2": Architecture(wav2vec2, noise, [(2, 8000), (1, 32000), (1, 12345)]),
    "bert": Architecture(bert, text, TEXTS, 20),
    "distilbert": Architecture(distilbert, text, TEXTS),
    "gpt2": Architecture(gpt2, text, TEXTS),
    "t5": Architecture(t5, translation, TEXTS),
    "llama": Architecture(partial(rotary_decoder, "LlamaForCausalLM"), text, TEXTS, 20),
    # Opset 23 has Attention and RotaryEmbedding. The latter is exported for a batch of one only.
    "qwen3": Architecture(
        partial(rotary_decoder, "Qwen3ForCausalLM"), text, [(1, 24), (1, 128), (1, 57)], 23
    ),
}


@torch.no_grad()
def stir(network, examples):
    """Fresh networks are full of zeros and ones, behind which a wrong kernel could hide."""
    for parameter in network.parameters():
        if parameter.min() == parameter.max():
            parameter += 0.1 * torch.randn_like(parameter)

    def settle(layer, inputs):
        values = inputs[0].transpose(0, 1).flatten(1)
        layer.running_mean.copy_(values.mean(1))
        # A channel that is flat on the examples would otherwise magnify rounding errors.
        layer.running_var.copy_(values.var(1, correction=0) + 0.1 * values.var())

    norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d)]
    hooks = [norm.register_forward_pre_hook(settle) for norm in norms]
    network(*examples)
    for hook in hooks:
        hook.remove()


def export(architecture, path):
    torch.manual_seed(0)
    network = architecture.build().eval()
    sized = [architecture.feeds(shape) for shape in architecture.shapes]
    examples = tuple(torch.from_numpy(array) for array in sized[0].values())
    stir(network, examples)

    varying = {
        name: np.ptp([feeds[name].shape for feeds in sized], axis=0).nonzero()[0].tolist()
        for name in sized[0]
    }
    if architecture.dynamo_opset:
        shapes = torch.export.ShapesCollection()
        for example, axes in zip(examples, varying.values(), strict=True):
            shapes[example] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        options = {"dynamo": True, "external_data": False, "verbose": False}
        options["dynamic_shapes"] = shapes.dynamic_shapes(network, examples)
    else:
        options = {"dynamo": False, "dynamic_axes": varying}
    opset = architecture.dynamo_opset or 17
    torch.onnx.export(
        network, examples, path, input_names=list(varying), opset_version=opset, **options
    )


def zoo_file(name):
    folder = CACHE / f"torch-{torch.__version__}" / "zoo"
    return cached(folder / f"{name}.onnx", partial(export, ZOO[name]))
