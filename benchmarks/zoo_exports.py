"""Makes the zoo's models: `NAME.onnx`, and `NAME.npz` with the inputs to time it on.

    pip install torch torchvision timm transformers onnxscript scikit-image scikit-learn pillow

Weights are pretrained for the models of transformers and most of timm's. The others are seeded,
with batch norms fitted to real pictures so that their activations have the usual sizes.
"""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import zoo_networks as own
from models import model_inputs, model_path, real_samples
from quantize import quantize_by_peer
from torch import nn
from torch.nn import functional
from zoo_networks import Wrapped

Inputs = dict[str, Any]
Maker = Callable[[Path], Inputs]
"""Writes a model, and gives its inputs."""

DECODER, CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 256


def _torchvision() -> Any:
    try:
        return import_module("torchvision")
    except RuntimeError:  # beside a CPU build of torch, its compiled ops are missing
        for name in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)
        torch.library.impl("torchvision::nms", "cpu", lambda boxes, *_: torch.arange(len(boxes)))
        module: Any = import_module("torchvision")
        module.ops.boxes.nms = _nms
        return module


def _nms(boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> torch.Tensor:
    """An export needs only the op's name."""
    return torch.ops.torchvision.nms(boxes, scores, iou_threshold)


torchvision, timm, transformers = _torchvision(), *map(import_module, ("timm", "transformers"))


def _pictures(size: int, part: int, count: int) -> torch.Tensor:
    arrays = [each["pixel_values"] for each in real_samples("resnet50")[part][:count]]
    return functional.interpolate(torch.from_numpy(np.concatenate(arrays)), size, mode="bilinear")


def _export(path: Path, model: nn.Module, inputs: Mapping[str, Any], **how: Any) -> Inputs:
    how = how or {"dynamo": False, "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(model.eval(), (*inputs.values(),), path, input_names=[*inputs], **how)
    return {name: tensor.numpy() for name, tensor in inputs.items()}


def _fitted(model: nn.Module, size: int) -> nn.Module:
    for each in model.modules():
        if isinstance(each, nn.BatchNorm2d):
            each.reset_running_stats()
            each.momentum = None
    with torch.no_grad():
        model.train()(_pictures(size, 0, 4))
    return model


def seeded(build: Callable[[], nn.Module], size: int = 224) -> Maker:
    return lambda path: _export(path, _fitted(build(), size), {"x": _pictures(size, 1, 1)})


def pretrained(name: str) -> Maker:
    build = partial(timm.create_model, name, pretrained=True)
    return lambda path: _export(path, build(), {"x": _pictures(224, 1, 1)})


def on_noise(build: Callable[[], nn.Module], *shape: int) -> Maker:
    return lambda path: _export(path, build(), {"x": torch.randn(shape)})


def _body(name: str, part: str = "") -> nn.Module:
    model = transformers.AutoModel.from_pretrained(name)
    return Wrapped(model.get_submodule(part), lambda model, x: model(x)[0])


def on_tokens(build: Callable[[], nn.Module], length: int) -> Maker:
    return lambda path: _export(path, build(), {"x": torch.randint(1000, 20000, (1, length))})


def known(name: str, length: int = 0) -> Maker:
    """One of models.py."""

    def make(path: Path) -> Inputs:
        shutil.copyfile(model_path(name), path)
        return model_inputs(name, 1, length) if length else real_samples(name)[1][0]

    return make


def in_qdq(name: str) -> Maker:
    def make(path: Path) -> Inputs:
        calibration, others = real_samples(name)
        quantize_by_peer(model_path(name), path, calibration)
        return others[0]

    return make


def converted(make: Maker, convert: Callable[[onnx.ModelProto], onnx.ModelProto]) -> Maker:
    def make_converted(path: Path) -> Inputs:
        inputs = make(path)
        onnx.save(convert(onnx.load(path)), path)
        return inputs

    return make_converted


def _to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.transformers.onnx_model import OnnxModel

    (wrapper := OnnxModel(model)).convert_float_to_float16(keep_io_types=True)
    wrapper.topological_sort()
    return wrapper.model


def _to_4_bits(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.topological_sort()
    return quantizer.model.model


def _ssdlite(path: Path) -> Inputs:
    build = torchvision.models.detection.ssdlite320_mobilenet_v3_large
    model = build(weights_backbone=None, num_classes=21, score_thresh=0.055)
    _fitted(Wrapped(model, lambda m, x: m.head([*m.backbone(x).values()])), 320)
    whole = Wrapped(model, lambda m, x: (*m([x[0]])[0].values(),))
    return _export(path, whole, {"x": _pictures(320, 1, 1).sigmoid()})


def _segmenter(name: str) -> Callable[[], nn.Module]:
    build = partial(torchvision.models.get_model, name, weights_backbone=None)
    return lambda: Wrapped(build(), lambda model, x: model(x)["out"])


def _recurrent(kind: type[nn.Module], **options: Any) -> Maker:
    layers = partial(kind, 80, 256, 2, batch_first=True, **options)
    return on_noise(lambda: Wrapped(layers(), lambda model, x: model(x)[0]), 1, 200, 80)


def _recommender(path: Path) -> Inputs:
    inputs = {"dense": torch.randn(128, 13), "ids": torch.randint(10_000, (128, 26))}
    return _export(path, own.Recommender(), inputs)


def _decoder(path: Path) -> Inputs:
    """The cache is `past_key_values.N.key` and `.value`, and comes back as `present.N...`."""
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)

    def step(model: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2])):
            cache.update(*pair, layer)
        logits = model(ids, mask, positions, cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    def inputs(new: int) -> Inputs:
        ids, old = torch.arange(1000, 1000 + CONTEXT + new)[None], slice(0, CONTEXT)
        with torch.no_grad():
            layers = model(ids[:, old]).past_key_values.layers
        cache = (each.contiguous() for layer in layers for each in (layer.keys, layer.values))
        return {
            "input_ids": ids[:, CONTEXT:],
            "attention_mask": torch.ones_like(ids),
            "position_ids": ids[:, CONTEXT:] - 1000,
        } | {f"past_key_values.{part}": each for part, each in zip(parts, cache)}

    parts = [f"{n}.{k}" for n in range(model.config.num_hidden_layers) for k in ("key", "value")]
    axes = ({1: "new"}, {1: "total"}, {1: "new"}, *[{2: "past"}] * len(parts))
    outputs = ["logits", *(f"present.{part}" for part in parts)]
    how = {"dynamic_shapes": (axes,), "output_names": outputs, "external_data": False}
    _export(path, Wrapped(model, step), inputs(2), **how)
    return {name: tensor.numpy() for name, tensor in inputs(1).items()}


_from_torchvision = torchvision.models
MAKERS: dict[str, Maker] = {
    "mobilenetv2": known("mobilenetv2"),
    "mobilenetv3": known("mobilenetv3"),
    "efficientnet_b0": known("efficientnet_b0"),
    "shufflenetv2": seeded(_from_torchvision.shufflenet_v2_x1_0),
    "squeezenet": seeded(_from_torchvision.squeezenet1_1),
    "resnet18": pretrained("resnet18.a1_in1k"),
    "resnet50": known("resnet50"),
    "densenet121": seeded(_from_torchvision.densenet121),
    "convnext_tiny": seeded(_from_torchvision.convnext_tiny),
    "regnet_y": seeded(_from_torchvision.regnet_y_800mf),
    "video": on_noise(own.video, 1, 3, 16, 64, 64),
    "super_resolution": on_noise(own.super_resolution, 1, 1, 224, 224),
    "ssdlite": _ssdlite,
    "yolo": seeded(own.Yolo, 640),
    "deeplabv3": seeded(_segmenter("deeplabv3_mobilenet_v3_large"), 384),
    "unet": seeded(own.UNet, 256),
    "dinov2_small": known("dinov2_small"),
    "swin_tiny": seeded(_from_torchvision.swin_t),
    "minilm": known("minilm", 128),
    "distilbert": on_tokens(partial(_body, "distilbert/distilbert-base-uncased"), 64),
    "whisper_encoder": on_noise(partial(_body, "openai/whisper-tiny", "encoder"), 1, 80, 3000),
    "wav2vec2": on_noise(partial(_body, "facebook/wav2vec2-base-960h"), 1, 16000),
    "distilgpt2": known("distilgpt2", 64),
    "smollm2": _decoder,
    "lstm": _recurrent(nn.LSTM, bidirectional=True),
    "gru": _recurrent(nn.GRU),
    "recommender": _recommender,
    "minilm_float16": converted(known("minilm", 128), _to_float16),
    "minilm_quantized": known("minilm_quantized", 128),
    "resnet50_qdq": in_qdq("resnet50"),
    "mobilenetv2_qdq": in_qdq("mobilenetv2"),
    "smollm2_4_bits": converted(_decoder, _to_4_bits),
    "googlenet": seeded(partial(_from_torchvision.googlenet, aux_logits=False, init_weights=True)),
    "mobilevit": seeded(partial(timm.create_model, "mobilevit_xs"), 256),
    "lraspp": seeded(_segmenter("lraspp_mobilenet_v3_large"), 512),
    "t5_encoder": on_tokens(partial(_body, "google-t5/t5-small", "encoder"), 96),
    "efficientnet_b0_qdq": in_qdq("efficientnet_b0"),
    "mnasnet": seeded(_from_torchvision.mnasnet1_0),
    "resnext50": seeded(_from_torchvision.resnext50_32x4d),
    "levit": seeded(partial(timm.create_model, "levit_128")),
    "mpnet": on_tokens(partial(_body, "sentence-transformers/all-mpnet-base-v2"), 48),
    "mobilenetv3_qdq": in_qdq("mobilenetv3"),
}


def make(name: str, path: Path) -> None:
    """The inputs are written last, so they tell that the model is whole."""
    torch.manual_seed(0)
    np.savez(path.with_suffix(".npz"), **MAKERS[name](path))
