"""Real architectures at a small size, with seeded weights, as torch's two exporters write them.

`python tests/architectures.py FOLDER` exports them all. That needs torch, transformers and
onnxscript; the inputs need only numpy.
"""

import sys
from pathlib import Path

import numpy as np

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
CACHE = [f"past_{kind}{layer}" for layer in range(2) for kind in ("key", "value")]

SHAPES = {
    "llama": {
        "input_ids": ("batch", "length"),
        "attention_mask": ("batch", "total"),
        **dict.fromkeys(CACHE, ("batch", 2, "past", 16)),
    },
    "vit": {"pixel_values": ("batch", 3, 32, 32)},
    "t5": {"input_ids": ("batch", "length"), "decoder_input_ids": ("batch", "past")},
    "mobilenet": {"pixel_values": ("batch", 3, 64, 64)},
    "whisper": {"input_features": ("batch", 16, 40), "decoder_input_ids": ("batch", "length")},
}
NAMES = [
    *(name + exporter for name in ("llama", "vit", "mobilenet") for exporter in ("", "_legacy")),
    *("t5_legacy", "whisper"),  # the other exporter fails on each of these
]


def inputs(name, batch, length, past):
    sizes = {"batch": batch, "length": length, "past": past, "total": length + past}
    random = np.random.default_rng(0)

    def sample(input_name, shape):
        if input_name.endswith("mask"):
            return np.ones(shape, np.int64)
        if input_name.endswith("ids"):
            return random.integers(3, 99, shape)
        return random.standard_normal(shape, np.float32)

    shapes = SHAPES[name.removesuffix("_legacy")].items()
    return {each: sample(each, [sizes.get(dim, dim) for dim in shape]) for each, shape in shapes}


def _network(name):
    import transformers as t

    if name == "llama":
        return t.LlamaForCausalLM(t.LlamaConfig(vocab_size=100, num_key_value_heads=2, **SMALL))
    if name == "vit":
        return t.ViTForImageClassification(t.ViTConfig(image_size=32, patch_size=8, **SMALL))
    if name == "t5":
        config = t.T5Config(
            vocab_size=100, d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4
        )
        return t.T5ForConditionalGeneration(config)
    if name == "mobilenet":
        config = t.MobileNetV2Config(depth_multiplier=0.25, initializer_range=0.3)
        return t.MobileNetV2ForImageClassification(config)
    sides = {
        f"{side}_{field}": value
        for side in ("encoder", "decoder")
        for field, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 128}.items()
    }
    config = t.WhisperConfig(
        vocab_size=100,
        pad_token_id=0,
        num_mel_bins=16,
        d_model=64,
        max_source_positions=20,
        **sides,
    )
    return t.WhisperForConditionalGeneration(config)


def exported(name, folder):
    path = Path(folder) / f"small_{name}.onnx"
    if path.exists():
        return path
    import torch
    import transformers

    base = name.removesuffix("_legacy")
    shapes = SHAPES[base]

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.network = _network(base)

        def forward(self, *tensors):
            named = dict(zip(shapes, tensors))
            if base != "llama":
                options = {"use_cache": False} if "decoder_input_ids" in named else {}
                return self.network(**named, **options).logits
            cache, past = transformers.DynamicCache(), [named.pop(each) for each in CACHE]
            for layer in range(2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.network(**named, past_key_values=cache).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    axes = {
        each: {axis: dim for axis, dim in enumerate(shape) if isinstance(dim, str)}
        for each, shape in shapes.items()
    }
    if name.endswith("_legacy"):
        how = {"dynamo": False, "dynamic_axes": axes}
    else:
        how = {"dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    example = tuple(map(torch.from_numpy, inputs(name, 2, 5, 3).values()))
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_suffix(".part")
    torch.onnx.export(Wrapper().eval(), example, scratch, input_names=list(shapes), **how)
    return scratch.replace(path)


if __name__ == "__main__":
    for each in NAMES:
        print(exported(each, sys.argv[1]))
