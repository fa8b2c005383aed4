"""Seeded random ONNX graphs with dynamic dims, and their results on onnxruntime.

A node is kept if onnxruntime runs it. Inputs lie on a coarse grid, and only values that are still
exact feed an op with a jump, such as a comparison, so that rounding cannot change a result by much.
"""

import random
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, defs, helper, numpy_helper
from onnx_support import oracle

FLOAT = ("float32", "float64")
INTEGER = ("int32", "int64")
NUMBER = FLOAT + INTEGER
MAKERS = []


class Rejected(Exception):
    pass


@dataclass
class Value:
    name: str
    arrays: list
    """The value at each choice of sizes. The first has sizes that no static dim has."""
    exact: bool = True

    @property
    def shape(self):
        return self.arrays[0].shape

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dtype(self):
        return self.arrays[0].dtype.name


def info(name, dtype, shape=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class Graph:
    def __init__(self, seed, dtypes):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        other = {name: self.random.choice([0, 1, 1, 2, 5, 16, 19]) for name in "nm"}
        self.sizes = [{"n": 7, "m": 11}, other]
        self.nodes, self.constants, self.inputs, self.pool = [], [], [], []
        self.count, self.dtype = 0, self.random.choice(dtypes)
        self.opset = self.random.choice([20] * 10 + [6, 6, 7, 9, 10, 11, 12, 13, 17])

    def choose(self, *options):
        return self.random.choice(options)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def data(self, shape, dtype):
        if dtype == "bool":
            return np.asarray(self.numbers.random(shape) < 0.5)
        values = self.numbers.integers(-8, 9, shape)
        return np.asarray(values / 4 if dtype in FLOAT else values).astype(dtype)

    def input(self, shape, dtype):
        """`shape` is at the first choice of sizes."""
        named = [{7: "n", 11: "m"}.get(dim, dim) for dim in shape]
        arrays = [self.data([sizes.get(d, d) for d in named], dtype) for sizes in self.sizes]
        value = Value(self.name(), arrays)
        self.inputs.append((value, info(value.name, dtype, named)))
        self.pool.append(value)
        return value

    def constant(self, array, dtype="int64"):
        array = array if isinstance(array, np.ndarray) else np.array(array, dtype)
        value = Value(self.name(), [array] * 2)
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value

    def weights(self, shape, dtype):
        return self.constant(self.data(shape, dtype))

    def pick(self, dtypes=None, least_rank=0, exact=False):
        fit = [
            v for v in self.pool
            if v.dtype in (dtypes or [v.dtype]) and v.rank >= least_rank and (v.exact or not exact)
        ]  # fmt: skip
        if not fit:
            raise Rejected
        return fit[-1] if self.random.random() < 0.6 else self.random.choice(fit)

    def axis(self, value):
        return self.random.randrange(-value.rank, value.rank)

    def partner(self, value, dtype=None, exact=False):
        """A value that broadcasts with this one."""
        dtype = dtype or value.dtype
        shape = [self.choose(d, d, 1) for d in value.shape[self.random.randint(0, value.rank) :]]
        kind = self.random.random()
        if kind < 0.4:
            return self.pick([dtype], exact=exact)
        if kind < 0.6:
            return self.input(shape, dtype)
        if kind < 0.7:
            return self.constant(self.choose(0, 1), dtype)
        return self.weights([1 if dim in (7, 11) else dim for dim in shape], dtype)

    def in_own_opset(self, op, inputs, attributes):
        """Constant inputs become attributes, where the opset has them so."""
        if self.opset < 7 and not defs.has(op, self.opset):
            raise Rejected
        if self.opset == 20 or not defs.has(op, self.opset):
            return inputs, attributes
        schema, kept = defs.get_schema(op, self.opset), len(inputs)
        constants = {each.name for each in self.constants}
        for index, (formal, value) in enumerate(zip(defs.get_schema(op, 20).inputs, inputs)):
            if formal.name in schema.attributes and (not value or value.name in constants):
                kept = min(kept, index)
                attributes = attributes | {formal.name: value and value.arrays[0].tolist()}
        if self.opset < 7 and not attributes.keys() <= schema.attributes.keys():
            raise Rejected
        return inputs[:kept], attributes

    def node(self, op, *inputs, outputs=1, rounds=False, large=False, reads=(), **attributes):
        """`reads` are the values that a body captures. `large` ones feed only their own maker."""
        names = [self.name() for _ in range(outputs)]
        inputs, attributes = self.in_own_opset(op, inputs, attributes)
        node = helper.make_node(
            op, [v.name if v else "" for v in inputs], names, names[0], **attributes
        )
        used = {value.name: value for value in (*inputs, *reads) if value}
        graph = helper.make_graph(
            [node], "g", [info(n, v.dtype) for n, v in used.items()],
            [helper.make_empty_tensor_value_info(name) for name in names],
        )  # fmt: skip
        try:
            session = oracle(wrap(graph, max(self.opset, 7)))
            runs = [session.run(None, {n: v.arrays[i] for n, v in used.items()}) for i in range(2)]
        except Exception:
            raise Rejected from None
        exact = not rounds and all(value.exact for value in used.values())
        results = []
        for name, arrays in zip(names, zip(*runs)):
            for array in arrays:
                tame = large or (np.abs(array * 1.0) < 500).all()
                if (
                    not tame
                    or array.size > 60_000
                    or array.ndim > 5
                    or array.ndim != arrays[0].ndim
                ):
                    raise Rejected
            on_grid = all((array * 1024.0 % 1 == 0).all() for array in arrays)
            results.append(Value(name, list(arrays), exact and on_grid))
        self.nodes.append(node)
        self.pool += [] if large else results
        return results[0]

    def positive(self, value):
        return self.node("Add", self.node("Abs", value), self.constant(1, value.dtype))


def wrap(graph, opset):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def maker(weight=1):
    return lambda function: MAKERS.extend([function] * weight)


@maker(4)
def unary(g):
    op = g.choose(
        "Relu",
        "Neg",
        "Abs",
        "Identity",
        "Tanh",
        "Sigmoid",
        "Exp",
        "Erf",
        "Sin",
        "Softplus",
        "LeakyRelu",
        "HardSwish",
        "Elu",
        "Gelu",
    )
    g.node(op, g.pick(NUMBER), rounds=op not in ("Relu", "Neg", "Abs", "Identity"))


@maker()
def unary_of_positive(g):
    g.node(g.choose("Sqrt", "Log", "Reciprocal"), g.positive(g.pick(FLOAT)), rounds=True)


@maker(6)
def binary(g):
    x = g.pick(NUMBER)
    operands = [x, g.partner(x)]
    g.random.shuffle(operands)
    g.node(g.choose("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *operands)


@maker(2)
def broadcast_by_attribute(g):
    """onnxruntime runs the form of opset 7, and the model gets that of opset 6."""
    x = g.pick(NUMBER, 1)
    if g.opset > 6:
        raise Rejected
    axis = g.random.randrange(x.rank)
    other = g.input(x.shape[axis : g.random.randint(axis + 1, x.rank)], x.dtype)
    trailing = (..., *[None] * (x.rank - axis - other.rank))
    shaped = Value(other.name, [array[trailing] for array in other.arrays])
    g.node(g.choose("Add", "Sub", "Mul"), x, shaped)
    g.nodes[-1].attribute.extend(map(helper.make_attribute, ("broadcast", "axis"), (1, axis)))


@maker()
def mixed_dtypes(g):
    x, kind = g.pick(NUMBER, 1), g.choose("power", "indices", "one_hot", "shrink")
    other = g.choose(*NUMBER)
    if kind == "power":
        g.node("Pow", x, g.constant(g.choose(0, 1, 2), other), rounds=True)
    elif kind == "indices" and all(array.shape[0] for array in x.arrays):
        g.node("Gather", x, g.constant([0, -1], "int32"))
    elif kind == "one_hot" and x.dtype in INTEGER:
        g.node("OneHot", x, g.constant(3, other), g.weights([2], g.choose(*NUMBER)))
    elif kind == "shrink" and x.exact:
        g.node("Shrink", x, lambd=g.choose(0.5, 1.0, 2.5), bias=g.choose(0.0, 1.0, 1.5))


@maker()
def wrapping_dims(g):
    x, dtype = g.pick(None, 1), g.choose(*INTEGER)
    factor = g.choose(1103515245, -(2**30)) << (32 if dtype == "int64" else 0)
    sizes = g.node("Cast", g.node("Shape", x), to=info("", dtype).type.tensor_type.elem_type)
    value = g.node("Mul", sizes, g.constant(factor, dtype), large=True)
    op = g.choose("Cast", "Add", "Div", "Max", "Neg")
    operands = [] if op in ("Cast", "Neg") else [g.constant(g.choose(3, 2**31 - 1), dtype)]
    value = g.node(op, value, *operands, large=True, **({"to": 6} if op == "Cast" else {}))
    g.node(g.choose("Mod", "Less"), value, g.constant(97, value.dtype))


@maker()
def quotient(g):
    x = g.pick(NUMBER)
    divisor = g.positive(g.partner(x))
    if x.dtype in FLOAT:
        return g.node("Div", x, divisor, rounds=True)
    divisor = g.choose(divisor, g.node("Neg", divisor))
    return (
        g.node("Div", x, divisor)
        if g.choose(0, 1)
        else g.node("Mod", x, divisor, fmod=g.choose(0, 1))
    )


@maker()
def power_or_clip(g):
    x = g.pick(FLOAT)
    if g.choose(0, 1):
        return g.node("Pow", x, g.constant(g.choose(1, 2, 3), x.dtype), rounds=True)
    return g.node(
        "Clip", x, g.choose(None, g.constant(-1, x.dtype)), g.constant(g.choose(-2, 1), x.dtype)
    )


@maker(2)
def jump(g):
    x = g.pick(exact=True)
    op = g.choose("Floor", "Ceil", "Round", "Sign", "Cast", "Cast", "Cast", "Not")
    g.node(op, x, **({"to": g.choose(1, 1, 1, 6, 7, 9, 11)} if op == "Cast" else {}))


@maker(2)
def choice(g):
    x = g.pick(NUMBER, exact=True)
    mask = g.node(g.choose("Less", "Equal", "GreaterOrEqual"), x, g.partner(x, exact=True))
    if g.choose(0, 0, 1):
        mask = g.node(g.choose("And", "Or", "Xor"), mask, g.partner(mask))
    g.node("Where", mask, g.partner(mask, x.dtype), x)


@maker(3)
def reduction(g):
    x = g.pick(NUMBER, 1)
    axes = g.constant(list({g.axis(x) % x.rank - x.rank for _ in range(g.choose(1, 1, 2))}))
    op = g.choose("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSumSquare")
    if op != "ReduceSum" and any(array.size == 0 for array in x.arrays):
        raise Rejected  # the mean of nothing is undefined
    g.node(
        op, x, g.choose(axes, axes, axes, None), keepdims=g.choose(0, 1), rounds=op == "ReduceMean"
    )


@maker()
def search(g):
    x = g.pick(NUMBER, 1, exact=True)
    if any(array.size == 0 for array in x.arrays):
        raise Rejected
    if g.choose(0, 1):
        return g.node("TopK", x, g.constant([1]), axis=g.axis(x), largest=g.choose(0, 1), outputs=2)
    options = {"axis": g.axis(x), "keepdims": g.choose(0, 1), "select_last_index": g.choose(0, 1)}
    return g.node(g.choose("ArgMax", "ArgMin"), x, **options)


@maker(2)
def normalization(g):
    x = g.pick(FLOAT, 1)
    op = g.choose("Softmax", "Softmax", "LogSoftmax", "LayerNormalization", "BatchNormalization")
    if op.endswith("max"):
        return g.node(op, x, axis=g.choose(-1, g.axis(x)), rounds=True)
    size = x.shape[-1 if op.startswith("Layer") or x.rank < 2 else 1]
    vectors = [g.weights([size], x.dtype) for _ in range(2 if op.startswith("Layer") else 3)]
    if op.startswith("Batch"):
        vectors.append(g.constant(np.abs(g.data([size], x.dtype))))
    return g.node(op, x, *vectors, epsilon=0.25, rounds=True)


@maker(4)
def product(g):
    x = g.pick(NUMBER, 1)
    depth, width = x.shape[-1], g.choose(1, 3, 8, 17, 40, 70)
    kind = g.choose("weights", "weights", "input", "batched", "itself", "gemm")
    if kind == "gemm" and x.rank == 2:
        weights, bias = g.weights([width, depth], x.dtype), g.weights([width], x.dtype)
        return g.node("Gemm", x, weights, bias, transB=1, alpha=g.choose(1.0, 0.5))
    if kind == "itself" and x.rank > 1:
        other = g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    elif kind == "weights":
        other = g.weights(g.choose([depth, width], [depth, width], [depth]), x.dtype)
    else:
        batch = [g.choose(dim, 1) for dim in x.shape[:-2]] if kind == "batched" else []
        other = g.input([*batch, depth, g.choose(width, 11)], x.dtype)
    if any(array.size == 0 for array in (*x.arrays, *other.arrays)) and 1 in (x.rank, other.rank):
        raise Rejected  # onnxruntime leaves such a result unwritten
    return g.node("MatMul", x, other)


@maker()
def attention(g):
    x = g.pick(FLOAT, 2)
    keys = g.node(
        "Transpose",
        g.choose(x, g.input(x.shape, x.dtype)),
        perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2],
    )
    scores = g.node("Mul", g.node("MatMul", x, keys), g.constant(0.125, x.dtype))
    if g.choose(0, 1):
        scores = g.node("Add", scores, g.partner(scores))
    g.node("MatMul", g.node("Softmax", scores, axis=-1, rounds=True), x)


@maker(3)
def window(g):
    x = g.pick(["float32"], 3)
    spatial = x.rank - 2
    kernel = [g.choose(1, 2, 3, 3) for _ in range(spatial)]
    options = {
        "strides": [g.choose(1, 1, 2) for _ in kernel],
        "pads": [g.random.randrange(size) for size in kernel * 2],
    }
    for array in x.arrays:  # onnxruntime rounds towards zero where no window fits
        if array.size == 0 or any(s < 2 * k - 1 for s, k in zip(array.shape[2:], kernel)):
            raise Rejected
    op = g.choose(
        "Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool"
    )
    if op == "GlobalAveragePool":
        return g.node(op, x, rounds=True)
    if op.endswith("Pool"):
        return g.node(
            op, x, kernel_shape=kernel, ceil_mode=g.choose(0, 1), rounds=op[0] == "A", **options
        )
    channels = x.shape[1]
    groups = g.choose(1, 1, channels, 2 if channels % 2 == 0 else 1)
    width = g.choose(1, 2, 9, 16)
    shape = [groups * width, channels // groups] if op == "Conv" else [channels, width]
    weights, bias = g.weights([*shape, *kernel], x.dtype), g.weights([groups * width], x.dtype)
    dilations = [g.choose(1, 1, 2) for _ in kernel]
    return g.node(
        op,
        x,
        weights,
        g.choose(bias, None),
        group=groups,
        dilations=dilations,
        rounds=True,
        **options,
    )


@maker(3)
def transpose(g):
    x = g.pick(None, 1)
    g.node("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


@maker(3)
def reshape(g):
    x = g.pick()
    kind = g.choose("codes", "codes", "flatten", "unsqueeze", "squeeze", "computed", "shifted")
    if kind == "codes":
        tail = g.choose([-1], [-1, 2], [2, -1], [-1, 1], [-1, 4])
        g.node("Reshape", x, g.constant([0] * g.random.randint(0, x.rank) + tail))
    elif kind == "flatten":
        g.node("Flatten", x, axis=g.random.randint(-x.rank, x.rank))
    elif kind == "unsqueeze":
        g.node("Unsqueeze", x, g.constant([g.random.randint(-x.rank - 1, x.rank)]))
    elif kind == "squeeze" and x.rank:
        g.node("Squeeze", x, g.constant([g.axis(x)]))
    elif kind == "shifted" and x.rank and all(array.size for array in x.arrays):
        first = g.node("Gather", g.node("Shape", g.pick(None, 1)), g.constant([0]))
        entry = g.node(
            "Sub", g.node("Min", first, g.constant([2])), g.constant([g.choose(1, 2, 3)])
        )
        g.node("Reshape", x, g.node("Concat", entry, g.constant([g.choose(1, -1)]), axis=0))
    elif x.rank:
        order = g.constant(g.random.sample(range(x.rank), x.rank))
        g.node("Reshape", x, g.node("Gather", g.node("Shape", x), order), allowzero=1)


@maker(3)
def cut(g):
    x = g.pick(None, 1)
    if g.choose(0, 0, 1):
        return g.node("Split", x, axis=g.axis(x), num_outputs=2, outputs=2)
    bounds = [
        g.constant([g.choose(0, 0, 1, 2, -1, -3, 50, -50)]),
        g.constant([g.choose(2**62, 2**62, -1, 3, 0, -(2**62))]),
    ]
    return g.node(
        "Slice", x, *bounds, g.constant([g.axis(x)]), g.constant([g.choose(1, 1, 2, -1, -2)])
    )


@maker(2)
def join(g):
    x = g.pick(None, 1)
    parts = [x, g.choose(x, g.pick([x.dtype]), g.input(x.shape, x.dtype)), x][
        : g.choose(1, 2, 2, 3)
    ]
    if any(a.size == 0 for part in parts for a in part.arrays) and len({p.name for p in parts}) > 1:
        raise Rejected  # onnxruntime does not check the shape of an empty part
    g.node("Concat", *parts, axis=g.axis(x))


@maker(2)
def stretch(g):
    x = g.pick(None, 1)
    kind = g.choose("expand", "tile", "pad", "fill")
    if kind == "expand":
        other = g.pick()
        if any(array.size == 0 for array in (*x.arrays, *other.arrays)):
            raise Rejected  # onnxruntime stretches 1 and 0 to 1
        g.node("Expand", x, g.node("Shape", other))
    elif kind == "tile":
        g.node("Tile", x, g.constant([g.choose(1, 1, 2) for _ in x.shape]))
    elif kind == "pad":
        widths = g.constant([g.choose(0, 0, 1, 2) for _ in x.shape * 2])
        g.node("Pad", x, widths, mode=g.choose("constant", "edge"))
    else:
        g.node(
            "ConstantOfShape",
            g.node("Shape", x),
            value=numpy_helper.from_array(g.data([1], g.dtype)),
        )


@maker(2)
def index(g):
    x = g.pick(None, 1)
    axis, kind = g.axis(x), g.choose("gather", "gather", "range", "cumsum", "trilu", "nonzero")
    if kind == "gather":
        if any(array.shape[axis] == 0 for array in x.arrays):
            raise Rejected
        g.node("Gather", x, g.constant(g.choose(0, -1, [0, -1], [[1, 0], [0, 0]])), axis=axis)
    elif kind == "range":
        length = g.node("Gather", g.node("Shape", x), g.constant(axis))
        g.node(
            "Gather",
            x,
            g.node("Range", g.constant(0), length, g.constant(g.choose(1, 2))),
            axis=axis,
        )
    elif kind == "cumsum":
        g.node("CumSum", x, g.constant(axis), exclusive=g.choose(0, 1), reverse=g.choose(0, 1))
    elif kind == "trilu":
        g.node("Trilu", x, g.constant(g.choose(-1, 0, 1)), upper=g.choose(0, 1))
    elif x.exact:
        g.node("Cast", g.node("NonZero", x), to=1)


@maker()
def branch(g):
    x = g.pick(FLOAT, 1)
    if g.choose(0, 1):
        condition = g.choose(g.input([], "bool"), g.weights([], "bool"))
    else:
        condition = g.node("Less", g.node("Size", x), g.constant(g.choose(2, 30)))

    def body():
        name, op = g.name(), g.choose("Add", "Mul", "Concat")
        node = helper.make_node(op, [x.name] * 2, [name], **({"axis": 0} if op == "Concat" else {}))
        return helper.make_graph([node], "body", [], [info(name, x.dtype)])

    g.node("If", condition, then_branch=body(), else_branch=body(), reads=[x])


def random_graph(seed, dtypes=("float32",) * 8 + ("float64", "int32", "int64")):
    """A model, and for each of two choices of sizes its inputs by name and its results."""
    g = Graph(seed, dtypes)
    rank = g.choose(0, 1, 2, 2, 2, 3, 3, 4, 4)
    shape = [g.choose(7, 11, 1, 2, 3, 4, 6, 8, 18) for _ in range(rank)]
    g.input(shape[:-1] + [g.choose(*shape[-1:] * 3, 33, 64)] * (rank > 0), g.dtype)
    wanted = g.random.randint(1, 14)
    for _ in range(100):
        if len(g.nodes) < wanted:
            with suppress(Rejected):
                g.random.choice(MAKERS)(g)
    read = {name for node in g.nodes for name in node.input}
    outputs = [v for v in g.pool if v.name not in read or g.random.random() < 0.1] or g.pool[-1:]
    graph = helper.make_graph(
        g.nodes, "random", [each for _, each in g.inputs],
        [info(v.name, v.dtype, [None] * v.rank) for v in outputs], g.constants,
    )  # fmt: skip
    trials = [
        ({value.name: value.arrays[i] for value, _ in g.inputs}, [v.arrays[i] for v in outputs])
        for i in range(2)
    ]
    return wrap(graph, g.opset), trials


def in_float64(model):
    """The model with float64 for float32. onnxruntime lacks many ops for it."""

    def widen(graph):
        attributes = [each for node in graph.node for each in node.attribute]
        for tensor in (*graph.initializer, *(each.t for each in attributes)):
            if tensor.data_type == TensorProto.FLOAT:
                array = numpy_helper.to_array(tensor).astype(np.float64)
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT:
                value.type.tensor_type.elem_type = TensorProto.DOUBLE
        for each in attributes:
            if each.name == "to" and each.i == TensorProto.FLOAT:
                each.i = TensorProto.DOUBLE
            elif each.HasField("g"):
                widen(each.g)

    widen(model.graph)
    return model
