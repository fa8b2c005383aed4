"""Relay's meaning of the operators whose op in the dialect means something slightly different.

Saved IR leaves defaults out, so an op's defaults and meaning never change. Relay text and the
Python builder come through here instead, and get attributes or further ops that make up the rest.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.builder.relay_forms import Attributes, in_any_dtype, in_any_layout
from xrelay.dialects.calling import RESIZE_NAMES
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Relation
from xrelay.dialects.dtypes import FLOAT, INTEGER, extremes, largest_finite, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.tensor_op import spec_of
from xrelay.dialects.ir.types import TensorType, tensor_type
from xrelay.dialects.ops.convolution import Conv1d, Conv2d, Conv3d, Convolving
from xrelay.dialects.ops.elementwise import Cast, Clip
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.pooling import MaxPool
from xrelay.dialects.ops.quantization import QuantizedConv2d
from xrelay.dialects.ops.reshape import ExpandDims, Reshape
from xrelay.dialects.ops.resize import Resize
from xrelay.dialects.ops.upsampling import METHODS, Upsampler
from xrelay.dialects.ops.windows import permute, spatial_axes

RESIZES: dict[str, type[OpDef]] = {
    name: type("Resize", (Resize,), {"name": name, "__doc__": Resize.__doc__})
    for name in RESIZE_NAMES.values()
}
"""Relay's operators that become `image.resize` on the spatial axes of a `layout`."""
_CONVOLUTIONS = Conv1d, Conv2d, Conv3d, QuantizedConv2d
_TIES_AWAY = "round_prefer_ceil"
"""Relay's "round". Below 0 they differ, but both then give the first pixel."""


def apply_operator(
    builder: Builder,
    definition: type[OpDef],
    inputs: Sequence[SSAValue],
    attributes: Attributes,
) -> Sequence[SSAValue]:
    """`Builder.apply`, with Relay's meaning."""
    if not inputs or not all(isinstance(each.type, TensorType) for each in inputs):
        return _apply(builder, definition, inputs, attributes)
    return in_any_dtype(partial(in_any_layout, _apply), builder, definition, inputs, attributes)


def _apply(
    builder: Builder, definition: type[OpDef], inputs: Sequence[SSAValue], attributes: Attributes
) -> Sequence[SSAValue]:
    declared = definition.operands
    if len(inputs) == len(declared) and all(
        isinstance(value.type, TensorType) and operand.rank in (None, value.type.rank)
        for operand, value in zip(declared, inputs)
    ):
        if definition is Resize or definition in RESIZES.values():
            return [_resize(builder, inputs[0], dict(attributes), definition.name)]
        if issubclass(definition, Upsampler):
            return [_upsample(builder, definition, inputs[0], dict(attributes))]
        if definition is Reshape:
            return [reshape(builder, inputs[0], **attributes)]
        if issubclass(definition, Convolving) and definition in _CONVOLUTIONS:
            return [_convolve(builder, definition, *inputs, attributes=attributes)]
        is_list = isinstance(attributes.get("axis"), tuple | list)
        if definition is ExpandDims and is_list and attributes.get("num_newaxis", 1) != 1:
            raise Error("expand_dims: 'num_newaxis' needs one 'axis', not a list")
        if issubclass(definition, MaxPool):
            return max_pool(builder, definition, inputs[0], **attributes)
    return builder.apply(definition, *inputs, **attributes)


def reshape(builder: Builder, data: SSAValue, /, **attributes: Any) -> SSAValue:
    """A reshape in which an entry that a tensor supplies may be -1, even if dims decide it."""
    if isinstance(newshape := attributes.get("newshape"), SSAValue):
        known = builder.known(newshape)
        if known is None or any(map(dims.is_opaque, known.flat)):
            attributes["computed"] = True
        elif known.dtype == object:
            spec = Reshape(newshape=tuple(known.flat))
            attributes["computed"] = spec.may_infer(tensor_type(data).shape)
    return builder.apply(Reshape, data, **attributes)[0]


def max_pool(
    builder: Builder, definition: type[MaxPool], data: SSAValue, /, **attributes: Any
) -> Sequence[SSAValue]:
    """A window of only padding gives the least finite number."""
    largest, *indices = builder.apply(definition, data, **attributes)
    spec, found = spec_of(largest, MaxPool), tensor_type(data)
    if spec and found.dtype in FLOAT and spec.may_miss_data(found.shape):
        largest = builder.emit(Clip(a_min=-largest_finite(found.dtype)), largest)
    return largest, *indices


def _convolve(
    builder: Builder, definition: type[Convolving], *inputs: SSAValue, attributes: Attributes
) -> SSAValue:
    """Relay lets a depthwise weight be `(groups, multiplier, ...)`, which is reshaped here.

    A grouped convolution with one output for each group has a weight of that shape too. The number
    of channels tells them apart, if need be when the program runs.
    """
    data, weight, *parameters = inputs
    if isinstance(groups := attributes.get("groups"), int) and groups > 1:
        layouts = {key: attributes.get(key, "") for key in ("data_layout", "kernel_layout")}
        of_data, of_weight, _ = definition(**layouts).permutations()
        outputs, multiplier, *kernel = permute(tensor_type(weight).shape, of_weight)
        channels, stated = tensor_type(data).shape[of_data[1]], attributes.get("channels")
        if isinstance(stated, int):
            is_depthwise = Relation(stated, "==", groups * multiplier)
        else:
            is_depthwise = Relation(channels, "==", groups)
        may_be = is_depthwise.decide() is not False and channels != groups * multiplier
        if outputs == groups and multiplier != 1 and may_be:
            if list(of_weight) != sorted(of_weight):
                weight = builder.emit(Transpose(axes=of_weight), weight)
            filters = dims.select(is_depthwise, groups * multiplier, groups)
            depth = dims.select(is_depthwise, 1, multiplier)
            weight = builder.emit(Reshape(newshape=(filters, depth, *kernel)), weight)
            attributes = {k: v for k, v in attributes.items() if k != "kernel_layout"}
    return builder.apply(definition, data, weight, *parameters, **attributes)[0]


def _upsample(
    builder: Builder, definition: type[Upsampler], data: SSAValue, attributes: Attributes
) -> SSAValue:
    attributes["method"] = str(attributes.get("method", definition.method)).lower()
    if attributes["method"] != "nearest_neighbor":
        return _truncated(builder, definition, data, attributes)
    if attributes.get("align_corners") or (
        attributes.get("coordinate_transformation_mode") == "align_corners"
    ):
        attributes["rounding_method"] = _TIES_AWAY
    return builder.apply(definition, data, **attributes)[0]


def _resize(builder: Builder, data: SSAValue, attributes: Attributes, name: str) -> SSAValue:
    """Without a `layout` this is the dialect's own op, which rounds interpolated integers."""
    mode, rounding = (
        attributes.get(key) for key in ("coordinate_transformation_mode", "rounding_method")
    )
    method = str(attributes.get("method", Resize.method)).lower()
    attributes["method"] = METHODS.get(method, method)
    is_nearest = method == "nearest_neighbor"
    if is_nearest and (rounding == "round" or (mode == "align_corners" and not rounding)):
        attributes["rounding_method"] = rounding = _TIES_AWAY
    elif not is_nearest:
        attributes.pop("rounding_method", None)
    if "layout" not in attributes:
        return builder.apply(Resize, data, **attributes)[0]

    layout = re.sub(r"(\d+[a-z])+$", "", given := str(attributes.pop("layout")))
    inner = sum(map(str.islower, given[len(layout) :]))
    attributes["axes"] = spatial_axes(layout, tensor_type(data).rank - inner)
    floors = is_nearest and rounding in (None, "", "floor")
    attributes["resample_all"] = mode == "tf_half_pixel_for_nn" and not floors
    if not is_nearest or mode == "tf_crop_and_resize":
        return _truncated(builder, Resize, data, attributes)
    if name == "image.resize2d" and mode == "asymmetric" and not floors:
        return _repeat_whole_multiples(builder, data, attributes)
    return builder.apply(Resize, data, **attributes)[0]


def _repeat_whole_multiples(builder: Builder, data: SSAValue, attributes: Attributes) -> SSAValue:
    """Where a static size is a multiple of the old one, Relay floors, whatever the rounding."""
    size, shape = attributes.get("size"), tensor_type(data).shape
    if isinstance(size, tuple | list) and len(size) == len(attributes["axes"]):
        pairs = [(shape[axis], new) for axis, new in zip(attributes["axes"], size)]
        whole = [
            all(isinstance(d, int) and d for d in pair) and pair[1] % pair[0] == 0 for pair in pairs
        ]
        floor = attributes | {"rounding_method": "floor"}
        if all(whole):
            attributes = floor
        elif any(whole):
            floor["size"] = [pair[is_whole] for pair, is_whole in zip(pairs, whole)]
            (data,) = builder.apply(Resize, data, **floor)
    return builder.apply(Resize, data, **attributes)[0]


def _truncated(
    builder: Builder, definition: type[OpDef], data: SSAValue, attributes: Attributes
) -> SSAValue:
    """Relay interpolates integers in float32, and casts the result.

    Here the sums are in float64 and only then rounded to float32. So a whole result, as in an even
    area, is not truncated to the number below, and every back end gives the same.
    """
    dtype = attributes.get("out_dtype") or tensor_type(data).dtype
    if dtype not in INTEGER:
        return builder.apply(definition, data, **attributes)[0]
    attributes.pop("out_dtype", None)
    (result,) = builder.apply(definition, builder.emit(Cast(dtype="float64"), data), **attributes)
    result = builder.emit(Cast(dtype="float32"), result)
    least, most = extremes(numpy_dtype(dtype))
    result = builder.emit(Clip(a_min=least, a_max=most), result)
    return builder.emit(Cast(dtype=dtype), result)
