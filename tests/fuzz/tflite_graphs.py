"""Seeded TFLite files, in floats or quantised.

A file is one operator's case, or a network in which each layer is kept if LiteRT runs it.
"""

from dataclasses import replace

import numpy as np
from tflite_cases import CASES, Draw, graph_of, quantized_graph
from tflite_support import Graph, Op, T, ints, litert, model_bytes, quantized

FIXED_RANGES = {"LOGISTIC": (0, 255 / 256), "SOFTMAX": (0, 255 / 256), "TANH": (-1, 127 / 128)}
KEEPING_SCALE = ("PAD", "TRANSPOSE", "CONCATENATION", "RESIZE", "MAX_POOL", "AVERAGE_POOL")


def one_operator(d):
    kind = d.pick(*sorted(CASES.keys() - {"Convolution2DTransposeBias"}))  # only XNNPACK has it
    make, forms, scales = CASES[kind]
    drawn = make(d, kind)
    graph = graph_of(kind, drawn, [T(dtype=each) for each in drawn.outputs])
    if kind == "QUANTIZE":
        return quantized_graph(kind, drawn, [drawn.inputs[0].data], d.pick(*forms), scales)
    if forms and d.flag():
        return quantized_graph(kind, drawn, results_of(graph), d.pick(*forms), scales)
    return graph


def results_of(graph):
    return litert(model_bytes(graph))(*(each.data for each in graph.inputs))


def layer(d, x, earlier):
    """The kind, inputs and options of an operator on the image `x`."""
    channels, taps, width = x.shape[3], (d.int(1, 3), d.int(1, 3)), d.pick(1, 3, 8, 20)
    windows, times = d.windows() | d.fused(), d.int(1, 2)
    pool = d.windows(dilated=False) | {"filterHeight": taps[0], "filterWidth": taps[1]}
    other = d.pick(*(each for each in earlier if each.shape == x.shape))
    arithmetic, resize = d.pick("ADD", "SUB", "MUL"), d.pick("BILINEAR", "NEAREST_NEIGHBOR")
    return d.pick(
        *[("CONV_2D", [x, d.weight(width, *taps, channels), d.weight(width)], ("Conv2D", windows))]
        * 3,
        (
            "DEPTHWISE_CONV_2D",
            [x, d.weight(1, *taps, channels * times), d.weight(channels * times)],
            ("DepthwiseConv2D", windows | {"depthMultiplier": times}),
        ),
        (
            "FULLY_CONNECTED",
            [x, d.weight(width, channels), d.weight(width)],
            ("FullyConnected", d.fused() | {"keepNumDims": True}),
        ),
        (d.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), [x], ("Pool2D", pool | d.fused())),
        (arithmetic, [x, d.pick(other, d.weight(channels))], (arithmetic.title(), d.fused())),
        (d.pick("LOGISTIC", "TANH", "HARD_SWISH", "RELU6"), [x], None),
        ("SOFTMAX", [x], ("Softmax", {"beta": 1})),
        ("MEAN", [x, d.pick(ints(1, 2), ints(3))], ("Reducer", {"keepDims": True})),
        ("PAD", [x, ints([0, 0], [d.int(0, 2), 1], [1, d.int(0, 2)], [0, 0])], None),
        ("TRANSPOSE", [x, ints(0, *(1 + d.random.permutation(3)))], None),
        ("CONCATENATION", [x, x], ("Concatenation", {"axis": d.int(1, 3)})),
        (
            f"RESIZE_{resize}",
            [x, ints(d.int(1, 12), d.int(1, 12))],
            (f"Resize{resize.title().replace('_', '')}", {"halfPixelCenters": d.flag()}),
        ),
    )


def network(d):
    image, ops = d.image(d.pick(1, 3, 16)), []
    values = {image: image.data}
    for _ in range(d.int(2, 6)):
        kind, inputs, options = layer(d, [*values][-1], values)
        op = Op(kind, inputs, [T()], options)
        try:
            (result,) = results_of(Graph([image], [*ops, op], op.outputs))
        except (RuntimeError, ValueError):
            continue
        if result.size:
            op.outputs[0].shape, values[op.outputs[0]] = result.shape, result
            ops.append(op)
    graph = Graph([image], ops, [[*values][-1]])
    return in_int8(graph, values) if d.flag() else graph


def in_int8(graph, values):
    """As a converter would quantise it, given the value of each tensor."""
    new, ops = {graph.inputs[0]: quantized(graph.inputs[0].data, "int8")}, []
    for op in graph.ops:
        data, (result,) = new[op.inputs[0]], op.outputs
        if "CONV" in op.kind or op.kind == "FULLY_CONNECTED":
            _, weight, bias = op.inputs
            axis = 3 * (op.kind == "DEPTHWISE_CONV_2D")
            new[weight] = quantized(weight.data, "int8", axis=axis, symmetric=True)
            step = data.scale * new[weight].scale
            new[bias] = T(np.rint(bias.data / step).astype(np.int32), scale=step)
        new |= {
            t: quantized(t.data, "int8") for t in op.inputs if t not in new and t.dtype == "float32"
        }
        coding = quantized(values[result], "int8", FIXED_RANGES.get(op.kind))
        new[result] = replace(
            data if op.kind.startswith(KEEPING_SCALE) else coding, data=None, shape=result.shape
        )
        ops.append(replace(op, inputs=[new.get(t, t) for t in op.inputs], outputs=[new[result]]))
    return Graph([new[graph.inputs[0]]], ops, [new[graph.outputs[0]]])


def random_tflite(seed):
    """The file's bytes, its inputs, and whether it is quantised."""
    d = Draw(seed)
    graph = d.pick(one_operator, one_operator, network)(d)
    is_quantized = any(t.scale is not None for op in graph.ops for t in op.outputs)
    return model_bytes(graph), [t.data for t in graph.inputs], is_quantized
