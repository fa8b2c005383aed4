"""Models from the hub, and architectures from both of torch's exporters, against onnxruntime."""

import architectures
import numpy as np
import pytest
from models import FOLDER, model_inputs, model_path
from onnx_support import assert_agrees, oracle

import xrelay

pytestmark = pytest.mark.models


@pytest.mark.parametrize("name", architectures.NAMES)
def test_exported_architecture(name):
    feeds = (architectures.inputs(name, *sizes) for sizes in ((1, 1, 9), (3, 6, 2)))
    assert_agrees(architectures.exported(name, FOLDER), *feeds)


def test_speech_without_noise():
    assert_agrees(
        model_path("piper"), *(model_inputs("piper", 1, n) for n in (5, 40)), tolerance=1e-3
    )


@pytest.mark.parametrize("sizes", [(1, 16), (3, 40)])
def test_quantized_encoder_agrees_to_quantisation_noise(sizes):
    """The noise is what quantisation itself does to onnxruntime's result."""
    feed, path = model_inputs("minilm", *sizes), model_path("minilm_quantized")
    (expected,), (exact,) = (
        oracle(path).run(None, feed),
        oracle(model_path("minilm")).run(None, feed),
    )
    module = xrelay.load(path)
    for found in (xrelay.interpret(module, **feed), xrelay.compile(module)(**feed)):
        assert np.linalg.norm(found - expected) < np.linalg.norm(expected - exact)
