"""How Python code names an op and passes its arguments, in the builder and in decompositions."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import FLOAT, scalar_array
from xrelay.dialects.errors import Error, suggestion
from xrelay.dialects.ops import all_definitions, get_definition

RESIZE_NAMES = {rank + 2: f"image.resize{rank}d" for rank in (1, 2, 3)}
"""Relay's names for `image.resize`, by the rank of the image."""
_RESIZES = RESIZE_NAMES.values()
_PYTHON_DTYPES = {"b": "bool", "i": "int32", "u": "int32", "f": "float32"}
_POOLS = [f"nn.{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)]
PYTHON_DEFAULTS: dict[str, dict[str, Any]] = {
    "full": {"shape": ()},
    "nn.batch_matmul": {"transpose_b": True},
    "nn.leaky_relu": {"alpha": 0.01},
    "nn.lrn": {"alpha": 1e-5},
    "vision.non_max_suppression": {"max_output_size": -1, "iou_threshold": 0.5},
    "vision.all_class_non_max_suppression": {
        "max_output_boxes_per_class": -1,
        "iou_threshold": -1.0,
        "score_threshold": -1.0,
    },
    **{name: {"pool_size": 1} for name in _POOLS},
    **{name: {"layout": ""} for name in _RESIZES},
}
"""Where the defaults of Relay's Python functions are not the dialect's."""
_POOL = (
    *("data", "pool_size", "strides", "dilation", "padding", "layout", "out_layout"),
    *("ceil_mode", "count_include_pad"),
)
_RESIZE = (
    *("data", "size", "roi", "layout", "method", "coordinate_transformation_mode"),
    *("rounding_method", "cubic_alpha", "cubic_exclude", "extrapolation_value", "out_dtype"),
)
_CONVOLUTION = (
    *("data", "weight", "strides", "padding", "dilation", "groups", "channels", "kernel_size"),
    *("data_layout", "kernel_layout", "out_layout"),
)
_REGION_POOL = ("data", "rois", "pooled_size", "spatial_scale")
_PYTHON_ORDERS = {
    "gather": ("data", "axis", "indices"),
    "nn.pad": ("data", "pad_width", "pad_value", "pad_mode"),
    "sparse_to_dense": ("sparse_indices", "output_shape", "sparse_values", "default_value"),
    "stft": ("data", "n_fft", "hop_length", "win_length", "window", "normalized", "onesided"),
    "matrix_set_diag": ("data", "diagonal", "k", "align"),
    "variance": ("data", "axis", "keepdims", "exclude", "unbiased"),
    "strided_slice": ("data", "begin", "end", "strides", "axes", "slice_mode"),
    "nn.matmul": ("data", "weight", "units", "out_dtype", "transpose_a", "transpose_b"),
    "vision.roi_align": (*_REGION_POOL, "sample_ratio", "layout", "mode"),
    **dict.fromkeys(_POOLS, _POOL),
    **dict.fromkeys(_RESIZES, _RESIZE),
    **{f"nn.conv{n}d": (*_CONVOLUTION, "out_dtype") for n in (1, 2, 3)},
    **{f"nn.conv{n}d_transpose": (*_CONVOLUTION, "output_padding", "out_dtype") for n in (1, 2, 3)},
}
"""Where Relay's Python functions did not take the operands first, then the attributes."""


def split_arguments(
    definition: type[OpDef], args: Sequence[Any], named: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A call's operands and attributes. By position, the operands come first."""
    name = definition.name
    if name == "arange" and len(args) == 1 and "stop" not in named:
        args = (0, *args)
    declared = [each.name for each in definition.operands]
    order = _PYTHON_ORDERS.get(name, ())
    if len(args) > len(order):
        order = (*declared, *definition.positional)
    if len(args) > len(order):
        raise Error(f"{name}: too many arguments")
    if twice := named.keys() & order[: len(args)]:
        raise Error(f"{name}: '{min(twice)}' is given twice")
    attributes = {**PYTHON_DEFAULTS.get(name, {}), **dict(zip(order, args)), **named}
    operands = [attributes.pop(each, None) for each in declared]
    while operands and operands[-1] is None:
        operands.pop()
    if missing := [each for each, given in zip(declared, operands) if given is None]:
        raise Error(f"{name}: needs the operand '{missing[0]}'")
    if operands and definition.operands[-1].variadic and isinstance(operands[-1], tuple | list):
        operands += operands.pop()
    if name in ("cumsum", "cumprod") or name in _RESIZES:
        attributes = {key: value for key, value in attributes.items() if value is not None}
    if name == "unique" and "is_sorted" in attributes:
        attributes["sorted"] = attributes.pop("is_sorted")
    if name == "matrix_set_diag":
        _spell_out_band(attributes)
    if "_pool" in name and attributes.get("out_layout") in ("", attributes.get("layout")):
        attributes.pop("out_layout", None)
    return operands, attributes


def _spell_out_band(attributes: dict[str, Any]) -> None:
    """Relay's Python function takes `k` and `align` for the attributes of `matrix_set_diag`."""
    if "k" in attributes:
        band = np.ravel(attributes.pop("k"))
        attributes["k1"], attributes["k2"] = band[0], band[-1]
    if "align" in attributes:
        sides = str(align := attributes.pop("align")).split("_")
        if len(sides) != 2 or not {"LEFT", "RIGHT"}.issuperset(sides):
            raise Error(f"matrix_set_diag: {align!r} is not an alignment such as 'RIGHT_LEFT'")
        attributes["super_diag_right_align"] = sides[0] == "RIGHT"
        attributes["sub_diag_right_align"] = sides[1] == "RIGHT"


def with_number_dtypes(
    definition: type[OpDef], operands: Sequence[Any], dtypes: Iterable[str]
) -> Iterator[tuple[Any, str | None]]:
    """Each operand, with the dtype that it takes as a Python number beside `dtypes`."""
    like, declared = next((dtype for dtype in dtypes if dtype != "bool"), None), definition.operands
    for index, operand in enumerate(operands):
        own = declared[min(index, len(declared) - 1)]
        stays_float = own.optional and not own.like and isinstance(operand, float)
        fits = like in own.dtypes and (like in FLOAT or not stays_float)
        yield operand, like if fits else None


def as_array(operand: Any, like: str | None = None) -> Any:
    """Python numbers take the dtype `like`, or else int32 or float32, as in Relay."""
    if isinstance(operand, np.ndarray | np.generic):
        return operand
    try:
        default = _PYTHON_DTYPES[np.asarray(operand).dtype.kind]
    except (KeyError, ValueError):
        raise Error(f"cannot use {reprlib.repr(operand)} as a tensor") from None
    return scalar_array(operand, like or default)


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(*args: Any) -> Any:
        return args[0].call_op(get_definition(name), *(args[::-1] if reflected else args))

    return apply


class Operators:
    """Python's operators on a tensor, as ops."""

    __array_ufunc__ = None  # so that `array + value` comes here

    def call_op(self, definition: type[OpDef], *args: Any) -> Any:
        raise NotImplementedError

    def astype(self, dtype: Any) -> Any:
        return self.call_op(get_definition("cast"), self, dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("nn.matmul"), _operator("nn.matmul", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __abs__ = _operator("negative"), _operator("abs")


class Namespace:
    """The ops whose names start with a prefix, such as `relay.nn`.

    `more` are further names, each of an op or of a function.
    """

    def __init__(
        self, call: Callable[..., Any], more: Mapping[str, Any] = {}, prefix: str = ""
    ) -> None:
        self._call, self._more, self._prefix = call, more, prefix

    def __dir__(self) -> list[str]:
        names = (n for n in (*all_definitions(), *self._more) if n.startswith(self._prefix))
        return sorted({name.removeprefix(self._prefix).partition(".")[0] for name in names})

    def __getattr__(self, name: str) -> Any:
        whole = self._prefix + name
        definition = all_definitions().get(whole) or self._more.get(whole)
        if definition is None:
            names, prefix = (*all_definitions(), *self._more), f"{whole}."
            if not any(each.startswith(prefix) for each in names):
                raise AttributeError(f"relay has no op '{whole}'{suggestion(whole, names)}")
            vars(self)[name] = inner = Namespace(self._call, self._more, prefix)
            return inner
        if not isinstance(definition, type):
            return definition

        def build(*args: Any, **named: Any) -> Any:
            return self._call(definition, *args, **named)

        build.__name__, build.__doc__ = name, inspect.getdoc(definition)
        return build
