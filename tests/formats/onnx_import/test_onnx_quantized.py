"""One network, as onnxruntime's quantiser writes it in each form."""

import numpy as np
import onnx
import pytest
from onnx_support import assert_agrees, floats, model
from onnxruntime import quantization

NETWORK = """
g (float[n, 4, 6, 6] x) => (float[n, 5] y, float[n, 5] scores) {
  conv = Conv<pads = [1, 1, 1, 1]>(x, w, b)
  sum = Add(conv, x)
  gate = Sigmoid(sum)
  gated = Mul(gate, sum)
  leaky = LeakyRelu<alpha = 0.2>(conv)
  both = Concat<axis = 1>(gated, leaky)
  pooled = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(both)
  mean = GlobalAveragePool(pooled)
  flat = Flatten(mean)
  scores = Gemm<transB = 1>(flat, v, c)
  y = Softmax(scores)
}"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": floats(4, 4, 6, 6, seed=seed)} for seed in range(3))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_static_quantisation(form, tmp_path):
    source, path = model(NETWORK), tmp_path / "quantized.onnx"
    for name, shape in {"w": (4, 4, 3, 3), "b": (4,), "v": (5, 8), "c": (5,)}.items():
        weight = floats(*shape, seed=len(shape)) * np.float32(0.3)
        source.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(source, tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        path,
        Samples(),
        quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,  # or onnxruntime's sums saturate on processors without VNNI
        activation_type=quantization.QuantType.QUInt8,
    )
    foreign = {node.op_type for node in onnx.load(path).graph.node if node.domain}
    assert len(foreign) == (9 if form == "QOperator" else 0)
    assert_agrees(path, {"x": floats(3, 4, 6, 6)}, tolerance=0.02)
