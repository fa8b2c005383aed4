"""The cost of a shape function against an inference, and of shape inference against a peer's.

The peer, `onnxruntime.tools.symbolic_shape_infer`, needs `pip install sympy`.
"""

import timeit

import onnx
import onnxruntime
from models import model_inputs, model_path
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
from timing import alternate, best_of, print_table, processor

import xrelay


def call_row() -> list[object]:
    path, inputs = model_path("minilm"), model_inputs("minilm", 1, 16)
    session, function = onnxruntime.InferenceSession(path), xrelay.shape_function(xrelay.load(path))
    shapes = [array.shape for array in inputs.values()]
    call = min(timeit.repeat(lambda: function(*shapes), number=10_000, repeat=5)) / 10_000
    peer = alternate({"peer": lambda: session.run(None, inputs)}, rounds=3)["peer"]
    return ["minilm 1x16", call * 1e6, peer * 1e6, f"{call / peer:.3%}"]


def inference_row(name: str) -> list[object]:
    model = onnx.load(model_path(name))
    del model.graph.value_info[:]
    load = best_of(lambda: xrelay.load(model))
    module = xrelay.load(model)
    infer = best_of(lambda: xrelay.apply(module, "infer-shapes"))
    try:
        peer = best_of(lambda: SymbolicShapeInference.infer_shapes(model, auto_merge=True)) * 1e3
    except Exception:  # it gives up with a bare Exception
        peer = "fails"
    return [name, infer * 1e3, load * 1e3, peer]


if __name__ == "__main__":
    print(f"{processor()}\n")
    print_table(["model", "shape function, µs", "onnxruntime run, µs", "share"], [call_row()])
    print_table(
        ["model", "infer-shapes, ms", "load with inference, ms", "symbolic_shape_infer, ms"],
        map(inference_row, ["minilm", "resnet50", "distilgpt2"]),
    )
