"""The real models that benchmarks and the `models` tests use, fetched or exported on first use.

They are kept in `$XRELAY_MODELS`, or else in `build/models`. A download needs `huggingface_hub`,
and an export needs `pip install torch transformers onnxscript`.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ.get("XRELAY_MODELS") or Path(__file__).parent.parent / "build" / "models")

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTS = {
    "resnet50": ("microsoft/resnet-50", "AutoModelForImageClassification", {}),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", {"use_cache": False}),
}


def model_path(name: str) -> Path:
    """Raises `ImportError` if the model is missing and so is the package that makes it."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        scratch = path.with_suffix(".part")
        if name in DOWNLOADS:
            from huggingface_hub import hf_hub_download

            shutil.copyfile(hf_hub_download(*DOWNLOADS[name]), scratch)
        else:
            _export(name, scratch)
        scratch.replace(path)
    return path


def model_inputs(name: str, batch: int, length: int = 0) -> dict[str, Any]:
    """Seeded inputs. `length` is the number of tokens."""
    random = np.random.default_rng(0)
    if name.startswith("resnet50"):
        return {"pixel_values": random.standard_normal((batch, 3, 224, 224), np.float32)}
    if name == "piper":  # with both noise scales 0
        return {
            "input": random.integers(1, 100, (batch, length)),
            "input_lengths": np.full(batch, length),
            "scales": np.array([0, 1, 0], np.float32),
        }
    inputs = {"input_ids": random.integers(1000, 20000, (batch, length))}
    if name.startswith("minilm"):
        mask = np.ones((batch, length), np.int64)
        mask[1:, length - length // 4 :] = 0
        inputs |= {"attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
    return inputs


def _export(name: str, path: Path) -> None:
    """A name that ends in `_legacy` goes through torch's TorchScript exporter."""
    import torch
    import transformers

    repository, kind, options = EXPORTS[name.removesuffix("_legacy")]

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(repository)

        def forward(self, data: Any) -> Any:
            return self.model(data, **options).logits

    ((input_name, example),) = model_inputs(name, 2, 16).items()
    axes = {0: "batch", 1: "length"} if example.ndim == 2 else {0: "batch"}
    if name.endswith("_legacy"):
        how: dict[str, Any] = {"dynamo": False, "dynamic_axes": {input_name: axes}}
    else:
        how = {"dynamic_shapes": (axes,), "external_data": False}
    arguments = (torch.from_numpy(example),)
    torch.onnx.export(
        Logits().eval(), arguments, path, input_names=[input_name], output_names=["logits"], **how
    )


if __name__ == "__main__":
    for each in sys.argv[1:] or [*DOWNLOADS, *EXPORTS]:
        print(model_path(each))
