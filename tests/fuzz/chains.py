"""Seeded chains of Relay's operators, as text, with random attributes and operands of mixed dtypes.

A call is kept if the interpreter runs it. As in TVM's dumps, attributes are often left out, and
scalar operands are literals of any dtype. Only exact values feed an op with a jump.
"""

import random
from contextlib import suppress

import numpy as np
from relay_programs import read

import xrelay

DTYPES = ("float32",) * 5 + ("float64", "int32", "int64", "int8", "uint8")
MAKERS = []


class Rejected(Exception):
    pass


def literal(value):
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return {str: f'"{value}"', float: f"{value}f"}.get(type(value), str(value))


def parameter(name, array, is_dynamic=False):
    shape = ["?" if is_dynamic and axis % 2 == 0 else d for axis, d in enumerate(array.shape)]
    return f"%{name}: Tensor[({', '.join(map(str, shape))}), {array.dtype}]"


class Chain:
    """Each maker gives a call on `%x`, the chain's last value. `x` is its data."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.inputs, self.lines, self.exact, self.new = {}, [], True, {}
        shape = [self.choose(1, 2, 3, 4, 6, 9) for _ in range(self.choose(1, 2, 3, 4, 4, 4, 4, 5))]
        self.input(shape, self.choose(*DTYPES))
        self.x = self.inputs["x"] = self.new.popitem()[1]

    def choose(self, *options):
        return self.random.choice(options)

    def input(self, shape, dtype=None):
        dtype, name = np.dtype(dtype or self.x.dtype), f"p{len(self.inputs) + len(self.new)}"
        values = self.numbers.integers(0 if dtype.kind == "u" else -8, 9, shape)
        self.new[name] = np.asarray(values / 4 if dtype.kind == "f" else values).astype(dtype)
        return f"%{name}"

    def scalar(self):
        return self.choose("0", "1", "3", "2i64", "1.5f", "0f", "2.25f64", "True")

    def axis(self):
        if not self.x.ndim:
            raise Rejected
        return self.random.randrange(-self.x.ndim, self.x.ndim)

    def several(self, count, *options):
        return [self.choose(*options) for _ in range(count)]

    def layout(self):
        """The number of spatial axes, and a layout."""
        if self.x.ndim < 3:
            raise Rejected
        letters = "DHW"[2 - self.x.ndim :]
        return len(letters), self.choose(f"NC{letters}", f"N{letters}C")

    def call(self, name, *operands, optional=(), rounds=False, jumps=False, **attributes):
        attributes |= {key: value for key, value in dict(optional).items() if self.choose(0, 1)}
        pairs = (f"{key}={literal(value)}" for key, value in attributes.items())
        self.add(f"{name}({', '.join((*operands, *pairs))})", rounds, jumps)

    def add(self, expression, rounds=False, jumps=False):
        if jumps and not self.exact:
            raise Rejected
        inputs = {"x": self.x, **self.new}
        header = ", ".join(parameter(*pair) for pair in inputs.items())
        try:
            result = xrelay.interpret(read(f"def @main({header}) {{ {expression} }}"), **inputs)
        except xrelay.Error:
            raise Rejected from None
        is_float = result.dtype.kind == "f"
        if not 0 < result.size < 20_000 or (is_float and not (abs(result) < 500).all()):
            raise Rejected
        self.lines.append(f"let %x{len(self.lines) + 1} = {self.named(expression)};")
        self.inputs |= self.new
        self.x, self.new = result, {}
        self.exact &= not is_float or (not rounds and bool((result * 256 % 1 == 0).all()))

    def named(self, expression):
        return expression.replace("%x", f"%x{len(self.lines) or ''}")


def maker(function):
    MAKERS.append(function)
    return function


@maker
def pad(c):
    widths = [c.several(2, 0, 0, 1, 2) for _ in c.x.shape]
    mode = {"pad_mode": c.choose("constant", "edge", "reflect")}
    c.call("nn.pad", "%x", c.scalar(), pad_width=widths, optional=mode)


@maker
def pool(c):
    rank, layout = c.layout()
    kind = c.choose("max", "avg")
    optional = {
        "strides": c.several(rank, 1, 2, 3),
        "dilation": c.several(rank, 1, 1, 2),
        "padding": c.several(c.choose(1, rank, 2 * rank), 0, 1, 1, 2),
        "layout": layout,
        "ceil_mode": True,
    } | ({"count_include_pad": True} if kind == "avg" else {})
    size, name = c.several(rank, 1, 2, 3), f"nn.{kind}_pool{rank}d"
    c.call(name, "%x", pool_size=size, optional=optional, rounds=kind == "avg")


@maker
def convolution(c):
    rank, layout = c.layout()
    channels, letters = c.x.shape[layout.index("C")], "DHW"[-rank:]
    groups, width = c.choose(1, channels), c.choose(1, 2, 3)
    leading = c.choose((groups * width, channels // groups), (groups, width))
    sizes = dict(zip("OI" + letters, (*leading, *c.several(rank, 1, 2, 3))))
    order = c.choose("OI" + letters, letters + "IO", letters + "OI")
    weight = c.input([sizes[letter] for letter in order], c.choose(None, None, "int8"))
    optional = {
        "strides": c.several(rank, 1, 2),
        "padding": c.several(2 * rank, 0, 1),
        "out_dtype": "float32" if c.x.dtype.kind == "f" else "int32",
    }
    layouts = {"data_layout": layout, "kernel_layout": order}
    c.call(f"nn.conv{rank}d", "%x", weight, groups=groups, optional=optional, **layouts)


@maker
def dense(c):
    weight = c.input([c.choose(1, 5), *c.x.shape[-1:]], c.choose(None, None, "int8"))
    wider = {"out_dtype": "float64" if c.x.dtype.kind == "f" else "int32"}
    c.call("nn.dense", "%x", weight, optional=wider)


@maker
def resize(c):
    rank, layout = c.layout()
    method = c.choose("nearest_neighbor", "linear", "cubic")
    common = {"layout": layout, "method": method, "rounds": method != "nearest_neighbor"}
    if rank == 2 and c.choose(0, 1):
        scales = {"scale_h": c.choose(1.0, 1.5, 2.0), "scale_w": c.choose(0.5, 2.0, 3.0)}
        return c.call("nn.upsampling", "%x", optional={"align_corners": True}, **scales, **common)
    optional = {
        "coordinate_transformation_mode": c.choose("asymmetric", "align_corners"),
        "rounding_method": c.choose("", "floor", "ceil"),
        "out_dtype": "float32",
    }
    size = c.several(rank, 1, 3, 4, 7, 12)
    return c.call(f"image.resize{rank}d", "%x", size=size, optional=optional, **common)


@maker
def activation(c):
    name, optional = c.choose(
        ("nn.leaky_relu", {"alpha": 0.5}),
        ("nn.softmax", {"axis": c.axis()}),
        ("nn.lrn", {"size": c.choose(2, 3), "axis": c.axis(), "alpha": 0.5}),
    )
    c.call(name, "%x", optional=optional, rounds=True)


@maker
def elementwise(c):
    if c.choose(0, 0, 1):
        return c.call("clip", "%x", a_min=c.choose(-1.0, 0.0, 0.5), a_max=c.choose(1.5, 6.0))
    other = c.choose(c.input(c.x.shape[-1:]), f"full_like(%x, {c.scalar()})")
    return c.call(c.choose("add", "subtract", "multiply", "maximum"), "%x", other)


@maker
def cast(c):
    dtype = c.choose(*DTYPES)
    if c.x.dtype.kind == "f" and "int8" in dtype:
        raise Rejected  # a float that is out of range has no integer
    c.call("cast", "%x", dtype=dtype, jumps=True)


@maker
def choice(c):
    filled = f'full({c.scalar()}, shape=[], dtype="{c.x.dtype}")'
    c.call("where", c.input(c.x.shape, c.choose("int32", "float32", "uint8")), "%x", filled)


@maker
def reduction(c):
    name = c.choose("sum", "max", "mean", "argmax", "argmin")
    optional = {"axis": [c.axis()], "keepdims": True, "exclude": True}
    c.call(name, "%x", optional=optional, rounds=name == "mean", jumps="arg" in name)


@maker
def index(c):
    kind, indices = c.choose("take", "one_hot", "cumsum"), c.input([2], c.choose("int32", "int64"))
    if kind == "take":
        c.call("take", "%x", indices, optional={"axis": c.axis(), "mode": "wrap"})
    elif kind == "cumsum":
        c.call("cumsum", "%x", optional={"axis": c.axis(), "dtype": "float64", "exclusive": True})
    elif c.x.dtype.kind != "f":
        optional = {"depth": 3, "axis": c.axis()}
        c.call("one_hot", "%x", "2", "0", dtype=c.choose(*DTYPES), optional=optional)


@maker
def movement(c):
    name, attributes = c.choose(
        ("reshape", {"newshape": c.choose([0, -1], [-3, -2], [-1, 1, 0], [-4, 1, -1, -2])}),
        ("strided_slice", {"begin": [c.choose(0, 1, -2)], "end": [9], "axes": [c.axis()]}),
        ("transpose", {"axes": c.random.sample(range(c.x.ndim), c.x.ndim)}),
        ("repeat", {"repeats": 2, "axis": c.axis()}),
        ("expand_dims", {"axis": c.axis()}),
    )
    c.call(name, "%x", **attributes)


@maker
def wrapping_dims(c):
    dtype, factor = c.choose(("int32", 1103515245), ("int32", -(2**30)), ("int8", 100))
    size = f'cast(ndarray_size(%x, dtype="int64"), dtype="{dtype}")'
    factor, buckets = (f'cast({number}, dtype="{dtype}")' for number in (factor, 7))
    c.add(f"%x + cast_like(floor_mod({size} * {factor}, {buckets}), %x)")


def random_operators(seed):
    """A program's text, and its inputs by name."""
    chain = Chain(seed)
    wanted = chain.random.randint(1, 5)
    for _ in range(30):
        if len(chain.lines) < wanted:
            chain.new = {}
            with suppress(Rejected):
                chain.random.choice(MAKERS)(chain)
    is_dynamic = chain.choose(False, True)
    header = ", ".join(parameter(n, a, is_dynamic and n == "x") for n, a in chain.inputs.items())
    body = "\n".join((*chain.lines, chain.named("%x")))
    return f"def @main({header}) {{\n{body}\n}}", chain.inputs
