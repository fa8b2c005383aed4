"""For each TFLite operator, a function that draws a case of it, and the case's quantised forms."""

import struct
from dataclasses import dataclass, replace

import numpy as np
from flatbuffers import flexbuffers
from tflite_support import Graph, Op, T, ints, quantized, scalar, variable

ALL = ("int8", "uint8", "int16")
SIGNED = ("int8", "int16")
BYTES = ("int8", "uint8")


class In(T):
    """An input of the model."""


@dataclass
class Case:
    inputs: list
    options: tuple | bytes | None = None
    outputs: tuple = ("",)
    """Their dtypes. The empty one is float32, or else the quantised dtype."""


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least=1, most=4):
        return [self.int(2, 4) for _ in range(self.int(least, most))]

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def floats(self, *shape, low=-2, high=2):
        return np.asarray(self.random.uniform(low, high, shape), np.float32)

    def x(self, *shape, **bounds):
        return In(self.floats(*shape, **bounds))

    def weight(self, *shape):
        return T(self.floats(*shape, low=-0.6, high=0.6))

    def integers(self, *shape, low=0, high=3):
        return In(np.asarray(self.random.integers(low, high + 1, shape), np.int32))

    def bools(self, *shape):
        return In(np.asarray(self.random.random(shape) < 0.5))

    def either(self, tensor):
        """A constant, or an input that is known only at run time."""
        return In(tensor.data) if self.flag() else tensor

    def partner(self, shape):
        """A shape that broadcasts with this one."""
        return [self.pick(1, n, n) for n in shape[self.int(0, len(shape)) :]]

    def fused(self):
        return {"fusedActivationFunction": self.int(0, 3)}

    def windows(self, axes="HW", dilated=True):
        fields = {"padding": self.int(0, 1)} | {f"stride{a}": self.int(1, 3) for a in axes}
        return fields | {f"dilation{a}Factor": self.int(1, 2) for a in axes if dilated}

    def image(self, channels):
        return self.x(self.int(1, 2), self.int(5, 8), self.int(5, 8), channels)


CASES = {}


def case(kinds, forms=(), scales="own"):
    """`scales` says how results are quantised: by their "own" range, "same" as all inputs are, as a
    "product" with weights and a bias, or within fixed bounds."""

    def register(make):
        CASES.update(dict.fromkeys(kinds.split(), (make, forms, scales)))
        return make

    return register


def unary(d, kind):
    low = 0.5 if kind in ("LOG", "SQRT", "RSQRT") else -4
    return Case([d.x(*d.shape(), low=low, high=7)])


case("CEIL COS FLOOR NEG ROUND SIGN SIN SQUARE ZEROS_LIKE")(unary)
case("ELU EXP LOG RSQRT", ["int8"])(unary)
case("ABS SQRT", SIGNED)(unary)
case("RELU RELU6", ALL)(unary)
case("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", BYTES)(unary)
case("LOGISTIC", BYTES, (0, 255 / 256))(unary)
case("TANH", BYTES, (-1, 127 / 128))(unary)
case("LOG_SOFTMAX", ["int8"], (-255 / 16, 0))(unary)


def pair(d, make=None, **bounds):
    shape, make = d.shape(), make or d.x
    return [make(*shape), make(*d.partner(shape), **bounds)]


@case("ADD SUB MUL", ALL)
def arithmetic(d, kind):
    scaling = {} if kind == "MUL" else {"potScaleInt16": False}
    return Case(pair(d), (kind.title(), d.fused() | scaling))


# fmt: off
case("DIV", BYTES)(lambda d, _: Case(pair(d, low=0.5), ("Div", d.fused())))
case("ATAN2")(lambda d, _: Case([d.x(3, 5), d.x(3, 5)]))
case("POW")(lambda d, _: Case(pair(d, low=0.5)[::-1]))
case("L2_NORMALIZATION", BYTES, (-1, 127 / 128))(
    lambda d, _: Case([d.x(*d.shape())], ("L2Norm", {})))
case("MAXIMUM MINIMUM", ALL, "same")(lambda d, _: Case(pair(d)))
case("SQUARED_DIFFERENCE", ["int8"])(lambda d, _: Case(pair(d)))
case("FLOOR_DIV FLOOR_MOD")(
    lambda d, _: Case([d.integers(4, 4, low=-9, high=9), ints(2, -3, 4, -1)], None, ["int32"]))
case("BITWISE_XOR RIGHT_SHIFT")(
    lambda d, _: Case([d.integers(9, low=-99, high=99), d.integers(9)], None, ["int32"]))
case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL")(
    lambda d, _: Case(pair(d, d.integers), None, ["bool"]))
case("LOGICAL_AND LOGICAL_OR")(lambda d, _: Case(pair(d, d.bools), None, ["bool"]))
case("LOGICAL_NOT")(lambda d, _: Case([d.bools(2, 3)], None, ["bool"]))
case("ADD_N")(lambda d, _: Case([d.x(2, 3) for _ in range(d.int(2, 4))]))
case("GELU", BYTES)(lambda d, _: Case([d.x(9)], ("Gelu", {"approximate": d.flag()})))
case("LEAKY_RELU", ALL)(lambda d, _: Case([d.x(9)], ("LeakyRelu", {"alpha": d.pick(0.1, 2)})))
case("PRELU", BYTES)(lambda d, _: Case([d.x(1, 2, 3, 4), d.weight(*d.partner([2, 3]), 4)]))
case("SOFTMAX", BYTES, (0, 255 / 256))(
    lambda d, _: Case([d.x(*d.shape())], ("Softmax", {"beta": d.pick(1, 0.5)})))
case("SELECT", ALL, "same")(
    lambda d, _: Case([d.bools(*d.pick([3], [3, 3], [])), d.x(3, 3), d.x(3, 3)]))
case("SELECT_V2", ALL, "same")(lambda d, _: Case([d.bools(3), d.x(3, 1), d.x(2, 3, 3)]))
case("CAST")(lambda d, _: Case([d.x(9)], None, [d.pick("int32", "bool", "int64", "float16")]))
case("BITCAST")(lambda d, _: Case([d.x(9)], None, ["int32"]))
case("DEQUANTIZE")(lambda d, _: Case([d.pick(
    In(**vars(quantized(d.floats(9), d.pick(*ALL)))), T(d.floats(9).astype(np.float16)),
    quantized(d.floats(2, 3), "int8", axis=1, symmetric=True))]))
case("QUANTIZE", ALL)(lambda d, _: Case([d.x(2, 9)]))
case("FAKE_QUANT")(lambda d, _: Case([d.x(20)], ("FakeQuant", {
    "min": d.pick(-1.0, -0.3, 0.0), "max": 1.5, "numBits": d.pick(4, 8)})))

case("SHAPE")(lambda d, _: Case([d.x(*d.shape())], ("Shape", {"outType": 4}), ["int64"]))
case("RANK")(lambda d, _: Case([d.x(*d.shape())], None, ["int32"]))
case("BROADCAST_ARGS")(
    lambda d, _: Case([d.either(ints(2, 1, 3)), d.either(ints(4, 1))], None, ["int32"]))
case("BROADCAST_TO", ALL, "same")(lambda d, _: Case([d.x(3, 1), d.either(ints(2, 3, 4))]))
case("RESHAPE", ALL, "same")(lambda d, _: d.pick(
    Case([d.x(2, 3, 4), d.either(ints(4, -1))]),
    Case([d.x(2, 3, 4)], ("Reshape", {"newShape": [-1, 2, 1]}))))
case("EXPAND_DIMS", ALL, "same")(lambda d, _: Case([d.x(2, 3), scalar(d.int(-3, 2))]))
case("SQUEEZE", ALL, "same")(
    lambda d, _: Case([d.x(1, 3, 1)], ("Squeeze", {"squeezeDims": d.pick([], [0], [-1, 0])})))
case("TRANSPOSE", ALL, "same")(lambda d, _: Case([d.x(2, 3, 4), ints(*d.random.permutation(3))]))
case("TILE", BYTES, "same")(lambda d, _: Case([d.x(2, 3), d.either(ints(d.int(1, 3), 2))]))
case("REVERSE_V2", ALL, "same")(lambda d, _: Case([d.x(2, 3, 4), d.pick(ints(-1), ints(0, 1))]))
case("REVERSE_SEQUENCE")(lambda d, _: Case(
    [d.x(4, 2, 3), d.integers(3, low=1)], ("ReverseSequence", {"seqDim": 0, "batchDim": 2})))
case("CONCATENATION", ["uint8"])(
    lambda d, _: Case([d.x(2, 3), d.x(2, 3)], ("Concatenation", {"axis": d.int(-2, 1)})))
case("PACK", ALL, "same")(
    lambda d, _: Case([d.x(2, 3), d.x(2, 3)], ("Pack", {"valuesCount": 2, "axis": d.int(-3, 2)})))
case("UNPACK", ALL, "same")(
    lambda d, _: Case([d.x(2, 2, 2)], ("Unpack", {"num": 2, "axis": d.int(-3, 2)}), [""] * 2))
case("SPLIT", ALL, "same")(
    lambda d, _: Case([scalar(d.int(-2, 1)), d.x(6, 3)], ("Split", {"numSplits": 3}), [""] * 3))
case("SPLIT_V", ALL, "same")(lambda d, _: Case(
    [d.x(6, 6), ints(1, d.pick(-1, 5)), scalar(d.int(-2, 1))], ("SplitV", {"numSplits": 2}),
    [""] * 2))
case("FILL")(lambda d, _: Case([d.either(ints(2, 3)), d.x()]))
case("RANGE")(lambda d, _: Case(
    [d.either(scalar(n)) for n in d.pick((1, 9, 3), (5, 0, -2))], None, ["int32"]))
case("PAD", ALL, "same")(lambda d, _: Case([d.x(2, 3, 2), d.either(T(d.integers(3, 2).data))]))
case("PADV2", BYTES, "same")(lambda d, _: Case([d.x(2, 3), T(d.integers(2, 2).data), d.weight()]))
case("MIRROR_PAD", ALL, "same")(lambda d, _: Case(
    [d.x(4, 5), T(d.integers(2, 2).data)], ("MirrorPad", {"mode": d.int(0, 1)})))
case("DILATE")(lambda d, _: Case([d.x(2, 3), ints(d.int(1, 3), 2), d.weight()]))
case("DEPTH_TO_SPACE", BYTES, "same")(
    lambda d, _: Case([d.x(1, 2, 3, 8)], ("DepthToSpace", {"blockSize": 2})))
case("SPACE_TO_DEPTH", BYTES, "same")(
    lambda d, _: Case([d.x(1, 4, 6, 2)], ("SpaceToDepth", {"blockSize": 2})))
case("SPACE_TO_BATCH_ND", BYTES, "same")(
    lambda d, _: Case([d.x(2, 3, 4, 2), ints(2, 3), ints([1, 0], d.pick([1, 1], [0, 2]))]))
case("BATCH_TO_SPACE_ND", BYTES, "same")(
    lambda d, _: Case([d.x(12, 2, 2, 2), ints(2, 3), ints([1, 0], [d.int(0, 2), 1])]))

case("GATHER_ND", BYTES, "same")(
    lambda d, _: Case([d.x(4, 4, 2), d.integers(3, 2, d.int(1, 2))]))
case("GATHER", ALL, "same")(lambda d, _: Case(
    [d.x(2, 4, 5), d.integers(2, 3)],
    ("Gather", {"axis": d.pick(1, -1), "batchDims": d.int(-1, 1)})))
case("EMBEDDING_LOOKUP")(lambda d, _: Case([d.integers(5), d.pick(
    d.weight(4, 3), quantized(d.floats(4, 3), "int8", axis=d.pick(None, 0), symmetric=True))]))
case("ONE_HOT")(lambda d, _: Case(
    [d.integers(2, 3, low=-1), d.either(scalar(3)), d.x(), d.x()],
    ("OneHot", {"axis": d.int(-1, 2)})))
case("SCATTER_ND")(lambda d, _: Case([d.integers(6, 1), d.x(6, 2), d.either(ints(4, 2))]))
case("SPARSE_TO_DENSE")(lambda d, _: Case(
    [In(np.int32([[0, 1], [2, 2]])), ints(3, 4), d.x(*d.pick([], [2])), d.x()],
    ("SparseToDense", {})))
case("MATRIX_DIAG")(lambda d, _: Case([d.x(*d.shape(1, 2))]))
case("MATRIX_SET_DIAG")(lambda d, _: Case([d.x(2, 3, d.int(3, 4)), d.x(2, 3)]))
case("SEGMENT_SUM")(lambda d, _: Case([d.x(5, 2), d.either(ints(0, 0, 1, 2, 2))]))
case(" ".join(f"UNSORTED_SEGMENT_{how}" for how in ("SUM", "PROD", "MAX", "MIN")))(
    lambda d, _: Case([d.x(5, 2), d.integers(5, low=-1), d.either(scalar(5))]))
case("BUCKETIZE")(lambda d, _: Case(
    [d.pick(d.x(3, 4), d.integers(9))], ("Bucketize", {"boundaries": [-1, 0.5, 2]}), ["int32"]))
case("TOPK_V2", BYTES, "same")(
    lambda d, _: Case([d.x(2, 6), d.either(scalar(d.int(1, 6)))], None, ["", "int32"]))
case("UNIQUE")(lambda d, _: Case([d.integers(9)], ("Unique", {}), ["int32"] * 2))
case("WHERE")(lambda d, _: Case([d.bools(4, 5)], None, ["int64"]))
case("CUMSUM")(lambda d, _: Case(
    [d.x(3, 4), scalar(d.int(-2, 1))], ("Cumsum", {"exclusive": d.flag(), "reverse": d.flag()})))
case("ARG_MAX ARG_MIN", BYTES)(lambda d, kind: Case(
    [d.x(3, 4), ints(d.int(-2, 1))], (kind.title().replace("_", ""), {"outputType": 4}), ["int64"]))
case("LOCAL_RESPONSE_NORMALIZATION")(lambda d, _: Case([d.image(6)], (
    "LocalResponseNormalization", {"radius": d.int(0, 3), "bias": 1.5, "alpha": 0.3, "beta": 0.6})))
# fmt: on


def reduction(d, kind):
    shape, is_logical = d.shape(2), kind in ("REDUCE_ANY", "REDUCE_ALL")
    axes = ints(*(d.axis(shape) for _ in range(d.int(1, 2))))
    data = d.bools(*shape) if is_logical else d.x(*shape)
    return Case([data, axes], ("Reducer", {"keepDims": d.flag()}), ["bool" * is_logical])


case("REDUCE_ANY REDUCE_ALL REDUCE_PROD")(reduction)
case("MEAN SUM", ALL)(reduction)
case("REDUCE_MAX REDUCE_MIN", ALL, "same")(reduction)


@case("SLICE", ALL, "same")
def slice_(d, _):
    begin, sizes = ints(*(d.int(0, 2) for _ in "abc")), ints(*(d.pick(-1, 1, 2) for _ in "abc"))
    return Case([d.x(4, 5, 4), d.either(begin), d.either(sizes)])


@case("STRIDED_SLICE", ALL, "same")
def strided_slice(d, _):
    count = d.int(1, 3)
    kinds = [d.pick("", "", "shrinkAxis", "newAxis") for _ in range(count)]
    kinds[d.int(0, count - 1)] = d.pick("", "ellipsis")
    masks = {f"{k}Mask": sum(2**i for i in range(count) if kinds[i] == k) for k in kinds if k}
    masks |= {f"{k}Mask": d.int(0, 2**count - 1) for k in ("begin", "end")}
    strides = [1 if kind else d.pick(1, 2, -1, -2) for kind in kinds]
    begin = [d.int(-4, 3) if k else d.pick(0, 1, -4) if s > 0 else d.pick(-1, 9, 3)
             for k, s in zip(kinds, strides)]  # fmt: skip
    end = [d.pick(-1, 3, 9) if stride > 0 else d.pick(0, -9) for stride in strides]
    bounds = [d.either(ints(*each)) for each in (begin, end, strides)]
    return Case([d.x(4, 4, 4), *bounds], ("StridedSlice", masks))


@case("DYNAMIC_UPDATE_SLICE")
def update_slice(d, _):
    update = d.x(d.int(1, 3), d.pick(2, 4), d.pick(1, 2))
    return Case([d.x(3, 4, 2), update, d.either(T(d.integers(3, low=-1).data))])


@case("CONV_2D", ALL, "product")
def convolution(d, _):
    inputs = [d.image(4), d.weight(6, d.int(1, 3), d.int(1, 3), d.pick(4, 4, 2)), d.weight(6)]
    return Case(inputs, ("Conv2D", d.windows() | d.fused()))


@case("DEPTHWISE_CONV_2D", ALL, "product")
def depthwise(d, _):
    times = d.int(1, 2)
    inputs = [d.image(3), d.weight(1, d.int(1, 3), d.int(1, 3), 3 * times), d.weight(3 * times)]
    return Case(inputs, ("DepthwiseConv2D", d.windows() | d.fused() | {"depthMultiplier": times}))


@case("CONV_3D")
def convolution_3d(d, _):
    inputs = [d.x(1, 4, 5, 6, 2), d.weight(2, 1, 3, 2, 3), d.pick(None, d.weight(3))]
    return Case(inputs, ("Conv3D", d.windows("DHW") | d.fused()))


@case("TRANSPOSE_CONV", ALL, "product")
@case("CONV_3D_TRANSPOSE")
def transposed(d, kind):
    axes = "HW" if kind == "TRANSPOSE_CONV" else "DHW"
    fields = d.windows(axes, dilated=False)
    kernel, sizes = [d.int(1, 4) for _ in axes], [d.int(4, 7) for _ in axes]
    spans = zip(sizes, kernel, (fields[f"stride{axis}"] for axis in axes))
    counts = [(n - (k if fields["padding"] else 1)) // s + 1 for n, k, s in spans]
    weight = d.weight(3, *kernel, 2) if axes == "HW" else d.weight(*kernel, 3, 2)
    inputs = [ints(2, *sizes, 3), weight, d.x(2, *counts, 2), d.weight(3)]
    return Case(inputs, ("TransposeConv" if axes == "HW" else "Conv3D", fields | d.fused()))


@case("Convolution2DTransposeBias")
def mediapipe(d, _):
    inputs = [d.x(1, 3, 4, 2), d.weight(3, d.int(2, 4), d.int(2, 4), 2), d.weight(3)]
    return Case(inputs, struct.pack("<3i", d.int(1, 2), d.int(1, 2), 2))


@case("FULLY_CONNECTED", ALL, "product")
def fully_connected(d, _):
    keeps = d.flag()
    inputs = [d.x(2, 3, 8 if keeps else 16), d.weight(5, 8), d.pick(None, d.weight(5))]
    return Case(inputs, ("FullyConnected", d.fused() | {"keepNumDims": keeps}))


@case("BATCH_MATMUL", SIGNED)
def batch_matmul(d, _):
    inputs = [d.x(2, 3, 4, 4), d.x(*d.partner([2, 3]), 4, 4)]
    return Case(inputs, ("BatchMatMul", {"adjX": d.flag(), "adjY": d.flag()}))


@case("AVERAGE_POOL_2D MAX_POOL_2D", ALL, "same")
@case("L2_POOL_2D")
def pool(d, _):
    size = {"filterHeight": d.int(1, 4), "filterWidth": d.int(1, 4)}
    return Case([d.image(2)], ("Pool2D", d.windows(dilated=False) | d.fused() | size))


@case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", BYTES, "same")
def resize(d, kind):
    fields = d.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    size = d.either(ints(d.int(1, 12), d.int(1, 12)))
    return Case([d.image(2), size], (kind.title().replace("_", ""), fields))


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def suppression(d, kind):
    inputs = [d.x(12, 4), d.x(12), scalar(d.int(1, 12)), d.x(low=0.1, high=0.6), d.x(high=0)]
    if kind.endswith("4"):
        return Case(inputs, None, ["int32"] * 2)
    return Case([*inputs, scalar(0, "float32")], None, ["int32", "", "int32"])


@case("TFLite_Detection_PostProcess")
def detection(d, _):
    by_class = d.flag()  # LiteRT then leaves the rows for further classes unwritten
    options = {
        "max_detections": d.int(2, 5),
        "max_classes_per_detection": 1 if by_class else d.int(1, 2),
        "detections_per_class": d.int(2, 4),
        "use_regular_nms": by_class,
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": 0.4,
        "num_classes": 3,
    } | {f"{axis}_scale": scale for axis, scale in zip("yxhw", (10.0, 9.0, 5.0, 4.0))}
    anchors = T(np.concatenate([d.floats(30, 2), d.floats(30, 2, low=1)], 1))
    inputs = [d.x(1, 30, 4), d.x(1, 30, d.int(3, 4), low=0, high=1), anchors]
    return Case(inputs, bytes(flexbuffers.Dumps(options)), [""] * 4)


def lstm_weights(d, projects, has_input_gate, cells=4, depth=3):
    """The 17 of one direction, and the size of its output."""
    has_peepholes, size = d.flag(), 2 if projects else cells

    def gates(*shape, count=4):
        return [d.weight(*shape) if has_input_gate or gate else None for gate in range(count)]

    peepholes = gates(cells, count=3) if has_peepholes else [None] * 3
    projection = [d.weight(size, cells), d.pick(None, d.weight(size))] if projects else [None] * 2
    return [*gates(cells, depth), *gates(cells, size), *peepholes, *gates(cells), *projection], size


def lstm_options(d):
    activation = d.pick(4, 4, 1, 3)
    return {"fusedActivationFunction": activation, "cellClip": d.pick(0, 0.4), "projClip": 0.2}


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(d, kind):
    weights, size = lstm_weights(d, d.flag(), d.flag())
    inputs = [*weights, variable((2, size)), variable((2, 4))]
    normalized = d.flag()
    inputs += [d.weight(4) if each and normalized else None for each in weights[:4]]
    if kind == "LSTM":
        return Case([d.x(2, 3), *inputs], ("LSTM", lstm_options(d)))
    fields = lstm_options(d) | {"timeMajor": (time_major := d.flag())}
    data = d.x(5, 2, 3) if time_major else d.x(2, 5, 3)
    return Case([data, *inputs], ("UnidirectionalSequenceLSTM", fields))


def both_ways(d):
    fields = {"timeMajor": d.flag(), "mergeOutputs": d.flag()}
    shape = (5, 2, 3) if fields["timeMajor"] else (2, 5, 3)
    return fields, shape, [""] * (2 - fields["mergeOutputs"])


@case("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(d, _):
    (fields, shape, outputs), projects = both_ways(d), d.flag()
    (ahead, size), (behind, _) = (lstm_weights(d, projects, d.flag()) for _ in "ab")
    if not fields["timeMajor"]:  # merged, LiteRT's results then differ from its time-major ones
        fields["mergeOutputs"], outputs = False, [""] * 2
    states = [variable((2, n)) for n in (size, 4, size, 4)]
    second = d.pick(None, d.x(*shape))
    weighted = second and d.flag()
    more = [d.weight(4, 3) if each and weighted else None for each in (*ahead[:4], *behind[:4])]
    inputs = [d.x(*shape), *ahead, *behind, *states, second, *more]
    return Case(inputs, ("BidirectionalSequenceLSTM", fields | lstm_options(d)), outputs)


def rnn_inputs(d):
    return [d.weight(4, 3), d.weight(4, 4), d.weight(4), variable((2, 4))]


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(d, kind):
    fields, (order, shape, _) = {"fusedActivationFunction": d.int(0, 4)}, both_ways(d)
    if kind == "RNN":
        return Case([d.x(2, 3), *rnn_inputs(d)], ("RNN", fields))
    fields["timeMajor"] = order["timeMajor"]
    return Case([d.x(*shape), *rnn_inputs(d)], ("SequenceRNN", fields))


@case("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(d, _):
    fields, shape, outputs = both_ways(d)
    second = d.pick([None] * 3, [d.x(*shape), d.weight(4, 3), d.weight(4, 3)])
    inputs = [d.x(*shape), *rnn_inputs(d), *rnn_inputs(d), *second]
    return Case(inputs, ("BidirectionalSequenceRNN", fields | d.fused()), outputs)


@case("SVDF")
def svdf(d, _):
    inputs = [d.x(2, 3), d.weight(4, 3), d.weight(4, 5), d.weight(2), variable((2, 20))]
    return Case(inputs, ("SVDF", {"rank": 2} | d.fused()))


def graph_of(kind, drawn, outputs):
    fed = [each for each in drawn.inputs if isinstance(each, In)]
    return Graph(fed, [Op(kind, drawn.inputs, outputs, drawn.options)], outputs)


def quantized_graph(kind, drawn, results, dtype, scales):
    """The float case as a converter would quantise it, given its results."""
    floats = [t for t in drawn.inputs if t and t.dtype == "float32"]
    bounds = scales if isinstance(scales, tuple) else None
    shared = (-2.0, 2.0) if scales == "same" else None
    new = {t: quantized(t.data, dtype, shared) for t in floats}
    if scales == "product":
        (data,), (weight, *bias) = ([t for t in floats if (type(t) is In) == b] for b in (1, 0))
        axis = 3 if kind == "DEPTHWISE_CONV_2D" else 0
        if dtype != "uint8":
            new[weight] = quantized(weight.data, "int8", axis=axis, symmetric=True)
        step, wide = new[data].scale * new[weight].scale, "int64" if dtype == "int16" else "int32"
        new |= {each: T(np.rint(each.data / step).astype(wide), scale=step) for each in bias}
    inputs = [type(t)(**vars(new[t])) if t in new else t for t in drawn.inputs]
    outputs = [
        T(dtype=given) if given else replace(quantized(y, dtype, bounds or shared), data=None)
        for given, y in zip(drawn.outputs, results)
    ]
    return graph_of(kind, replace(drawn, inputs=inputs), outputs)
