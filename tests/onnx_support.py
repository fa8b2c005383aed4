"""Small ONNX models from text, and their comparison with onnxruntime."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import xrelay
from xrelay.dialects.ir.verify import verify


def model(graph, opset=18, imports=""):
    header = f'<ir_version: 10, opset_import: ["" : {opset}{imports}]>'
    return onnx.parser.parse_model(f"{header}\n{graph}")


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def oracle(source, exact_bytes=False):
    """Without VNNI its sums of bytes saturate, unless its optimiser is on to prevent that."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if exact_bytes:
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    data = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(data, options)


def assert_same(found, expected, tolerance=1e-4):
    """The error is measured against the largest finite value."""
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif expected is None:
        assert found is None
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(found, expected)


def assert_agrees(source, *feeds, tolerance=1e-4):
    """The interpreter and the compiled model give onnxruntime's results. Returns the module."""
    module, session = xrelay.load(source), oracle(source)
    verify(module)
    engines = lambda **feed: xrelay.interpret(module, **feed), xrelay.compile(module)
    for feed in feeds:
        feed = {
            k: v if v is None or isinstance(v, list) else np.asarray(v) for k, v in feed.items()
        }
        expected = session.run(None, {k: v for k, v in feed.items() if v is not None})
        for run in engines:
            found = run(**feed)
            assert_same(found if len(expected) > 1 else [found], expected, tolerance)
    return module


def assert_same_everywhere(module, trials, tolerance=1e-4):
    """Every way to run the module gives the results. `trials` pairs inputs by name with them."""
    simplified = module.clone()
    xrelay.apply(simplified, "partial-eval,simplify")
    with tempfile.TemporaryDirectory() as folder:
        xrelay.save(module, Path(folder, "m.mlir"))
        xrelay.save(module, Path(folder, "m.onnx"))
        loaded, session = xrelay.load(Path(folder, "m.mlir")), oracle(Path(folder, "m.onnx"))
    engines = [partial(xrelay.interpret, each) for each in (module, simplified, loaded)]
    engines += xrelay.compile(module), lambda **feed: session.run(None, feed)
    for feed, expected in trials:
        for run in engines:
            found = run(**feed)
            assert_same(found if isinstance(found, tuple | list) else [found], expected, tolerance)
