"""Relay's operators as ops of the dialect.

Most have a twin with the same name, operands and attributes. The tables and the small functions
here are the differences.
"""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.builder.relay_forms import Attributes, transformed, unsplit
from xrelay.dialects.builder.relay_operators import RESIZES, apply_operator
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import scalar_array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.language import DataType, FnType, RefType
from xrelay.dialects.ops import all_definitions, get_definition
from xrelay.dialects.ops.annotation import Marker
from xrelay.dialects.ops.elementwise import Binary, Cast
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.reshape import Reshape
from xrelay.formats.relay_text.metadata import Field
from xrelay.formats.relay_text.tree import Operator

DEVICE_ANNOTATIONS = ("on_device", "annotation.on_device", "device_copy")
UNMARKED = RefType, FnType, DataType
"""No region holds a value of these types, so a marker on one is dropped."""
_REFERENCES = {"ref": 1, "ref_read": 1, "ref_write": 2}
_ALIASES = {
    "_contrib_reverse_reshape": "contrib_reverse_reshape",
    "contrib.adaptive_avg_pool2d": "nn.adaptive_avg_pool2d",
    "contrib.adaptive_max_pool2d": "nn.adaptive_max_pool2d",
    "contrib.ndarray_size": "ndarray_size",
    "nn.contrib_conv2d_NCHWc": "nn.conv2d",
    "nn.contrib_depthwise_conv2d_NCHWc": "nn.conv2d",
    "nn.contrib_dense_pack": "nn.dense",
    "qnn.contrib_dense_pack": "qnn.dense",
    "annotation.checkpoint": "copy",
    "scatter": "scatter_elements",
    "scatter_add": "scatter_elements",
    "nn.fast_softmax": "nn.softmax",
    **{f"fast_{name}": name for name in ("exp", "tanh", "erf")},
    **{f"trunc_{name}": name for name in ("divide", "mod")},
    **dict.fromkeys(RESIZES, "image.resize"),
}
UNREAD = frozenset(
    (
        *("annotation.cast_hint", "debug", "relay.op.annotation.simulated_quantize"),
        *("auto_scheduler_layout_transform", "meta_schedule_layout_transform"),
        *("nn.bitpack", "nn.bitserial_conv2d", "nn.bitserial_dense"),
        *("nn.conv2d_backward_weight", "nn.avg_pool2d_grad", "nn.max_pool2d_grad"),
        *(
            f"nn.contrib_{kind}_{form}weight_transform"
            for kind in ("conv2d_gemm", "conv2d_winograd", "conv3d_winograd")
            for form in ("", "without_")
        ),
        "nn.contrib_conv2d_winograd_nnpack_weight_transform",
        *(f"nn.sparse_{name}" for name in ("add", "conv2d", "dense", "transpose")),
        *("nn.internal.sparse_dense_padded", "sparse_fill_empty_rows", "sparse_reshape"),
        *(f"random.{name}" for name in ("multinomial", "threefry_generate", "threefry_split")),
        "call_lowered",
        *(f"memory.{name}" for name in ("alloc_storage", "alloc_tensor", "kill")),
        *(f"vm.{name}" for name in ("invoke_tvm_op", "reshape_tensor", "shape_of")),
        *(
            f"contrib.ethosu.{name}"
            for name in ("binary_elementwise", "conv2d", "depthwise_conv2d", "identity")
        ),
        *("contrib.ethosu.pooling", "contrib.ethosu.unary_elementwise"),
    )
)
"""Relay's operators that have no meaning here. The manual lists them."""
_RUN_TIME = {
    "arange": (0, "start", "stop", "step"),
    "zeros": (0, "shape"),
    "ones": (0, "shape"),
    "full": (1, "shape"),
    "broadcast_to": (1, "shape"),
    "collapse_sum_to": (1, "shape"),
    "reshape": (1, "newshape"),
    "strided_slice": (1, "begin", "end", "strides"),
    "tile": (1, "reps"),
    "expand_dims": (1, "axis"),
    "squeeze": (1, "axis"),
    "topk": (1, "k"),
    "one_hot": (3, "depth"),
    "nn.upsampling": (1, "scale_h", "scale_w"),
    "nn.upsampling3d": (1, "scale_d", "scale_h", "scale_w"),
    "sparse_to_dense": (3, "output_shape"),
    "image.resize": (1, "size", "roi"),
}
"""The number of plain operands, then the attributes that further operands supply."""
_VECTORS = ("shape", "output_shape", "newshape", "begin", "end", "strides", "reps", "size", "roi")
_IGNORED = ("attrs_type_key", "auto_scheduler_rewritten_layout", "meta_schedule_original_shape")
_OBJECT_FIELDS = (
    "channels",
    "units",
    "indices_or_sections",
    "k",
    "exclusive",
    "index_rank",
    "inverse",
    "stride",
)
"""Integers that an attribute record holds as nodes, as it holds all lists."""
_DEFAULTS: dict[str, Attributes] = {
    "one_hot": {"depth": 1},
    "scatter_add": {"reduction": "add"},
    "qnn.quantize": {"ties": "away"},
    "qnn.batch_matmul": {"transpose_b": False},
    **{name: {"block_size": 1} for name in ("nn.depth_to_space", "nn.space_to_depth")},
    **{name: {"rounding_method": "round"} for name in RESIZES},
}
"""TVM's printer omits an attribute that has its C++ default. These are not the dialect's."""


def twin(name: str) -> str:
    name = name.removeprefix("dyn.")
    return _ALIASES.get(name, name)


def names() -> list[str]:
    dynamic = (f"dyn.{name}" for name in (*_RUN_TIME, "nn.pad"))
    return [*all_definitions(), *_ALIASES, *_REFERENCES, *DEVICE_ANNOTATIONS, *dynamic]


def exists(name: str) -> bool:
    if name.startswith("dyn."):
        return twin(name) in (*_RUN_TIME, "nn.pad")
    return twin(name) in all_definitions() or name in _REFERENCES or name in DEVICE_ANNOTATIONS


def arity(name: str) -> int:
    """The operands of an operator that is passed as a function value."""
    if twin(name) not in all_definitions():
        return _REFERENCES.get(name, 1)
    return sum(not each.optional for each in get_definition(twin(name)).operands)


def ignores(name: str, attribute: str) -> bool:
    """Whether an attribute means nothing here, so that its meta reference need not resolve."""
    repeated = name == "arange" and attribute in _RUN_TIME[name]
    return repeated or attribute in _IGNORED or (attribute == "dtype" and name.endswith("_to"))


def is_binary(name: str) -> bool:
    return issubclass(get_definition(twin(name)), Binary)


def spreads_tuple(name: str) -> bool:
    """Whether the operator takes one tuple, whose fields are the op's operands."""
    return any(each.variadic for each in get_definition(twin(name)).operands)


def marks_fields(name: str) -> bool:
    """Whether the operator gives its operand back, and on a tuple stands for one on each field."""
    return issubclass(get_definition(twin(name)), Marker)


class OperatorReader:
    """`is_old` is for the header v0.0.4, and `tvm_version` is the metadata's, if there is any."""

    def __init__(self, is_old: bool, tvm_version: str) -> None:
        self._before_v8 = is_old or tvm_version.startswith(("0.6", "0.7"))

    def attributes(self, node: Operator) -> Attributes:
        """The given attributes, without those that Relay leaves unset."""
        given = dict(node.attributes)
        if "" in given:
            given = _read_record(node.name, given.pop("")) | given
        given = _DEFAULTS.get(node.name.removeprefix("dyn."), {}) | given
        for key in ("dtype", "out_dtype"):
            if given.get(key) in ("int", "float"):
                given[key] += "32"
        if node.name == "nn.batch_matmul" and self._before_v8:
            given.setdefault("transpose_b", True)
        if node.name.endswith("_transpose") and self._before_v8:  # "O" named the input channels
            layout = str(given.get("kernel_layout", "")).translate(str.maketrans("IO", "OI"))
            given["kernel_layout"] = layout
        return {
            k: v
            for k, v in given.items()
            if not (v is None or (isinstance(v, str) and v in ("", "void")))
        }

    def build(
        self, builder: Builder, node: Operator, operands: Sequence[SSAValue]
    ) -> SSAValue | tuple[SSAValue, ...]:
        name, inputs, attributes = twin(node.name), list(operands), self.attributes(node)
        if name in _RUN_TIME:
            plain, *supplied = _RUN_TIME[name]
            for key, value in zip(supplied, inputs[plain:]):
                is_vector = key in _VECTORS or name == "squeeze"
                scalar = not is_vector and tensor_type(value).rank
                attributes[key] = builder.emit(Reshape(newshape=()), value) if scalar else value
            del inputs[plain : plain + len(supplied)]
        if name in _ADAPTERS and inputs:
            _ADAPTERS[name](builder, inputs, attributes)
        if name == "image.resize":  # it leaves the inner axes of a split layout alone
            attributes.setdefault("layout", "")
            definition = RESIZES.get(node.name, get_definition(name))
            results = apply_operator(builder, definition, inputs, attributes)
        else:
            results = apply_operator(builder, get_definition(name), inputs, attributes)
        return tuple(results) if len(results) > 1 or name in ("split", "meshgrid") else results[0]


def _read_record(name: str, record: Any) -> Attributes:
    """The fields of a `meta[relay.attrs...]` argument."""
    if not isinstance(record, dict):
        raise Error(f"{name}: the last argument is not a record of attributes")
    definition = get_definition(twin(name))

    def read(key: str, field: Field) -> Any:
        return field.value(key in _OBJECT_FIELDS or _takes_list(definition, key))

    return {key: read(key, field) for key, field in record.items() if not ignores(name, key)}


def _takes_list(definition: type[OpDef], key: str) -> bool:
    if definition.name in ("take", "cumsum", "cumprod", "gather") and key == "axis":
        return True  # an optional integer, and so a node too
    try:
        definition.converters[key](())
    except (KeyError, TypeError):
        return False
    return definition.name != "expand_dims"


# Each adapter changes the operands and the attributes, in place, to those of the dialect's op.


def _pad(builder: Builder, inputs: list[SSAValue], attributes: Attributes) -> None:
    if len(inputs) == 3:
        attributes.pop("pad_width", None)
        starts_then_ends = builder.emit(Transpose(), inputs.pop(1))
        attributes["pads"] = builder.emit(Reshape(newshape=(-1,)), starts_then_ends)
    value = attributes.pop("pad_value", 0)
    if not isinstance(value, int | float):
        raise Error("nn.pad: 'pad_value' must be a number")
    if value and len(inputs) == 1:
        inputs.append(builder.constant(scalar_array(value, tensor_type(inputs[0]).dtype)))


def _where(builder: Builder, inputs: list[SSAValue], attributes: Attributes) -> None:
    if tensor_type(inputs[0]).dtype != "bool":
        inputs[0] = builder.emit(Cast(dtype="bool"), inputs[0])


def _dense(builder: Builder, inputs: list[SSAValue], attributes: Attributes) -> None:
    if (layout := str(attributes.pop("weight_layout", "NC"))) != "NC":
        inputs[1] = transformed(builder, inputs[1], layout, unsplit(layout))


def _upsampling(builder: Builder, inputs: list[SSAValue], attributes: Attributes) -> None:
    if "scale" in attributes:
        attributes["scale_h"] = attributes["scale_w"] = attributes.pop("scale")


def _resize(builder: Builder, inputs: list[SSAValue], attributes: Attributes) -> None:
    if "align_corners" in attributes:
        aligned = attributes.pop("align_corners")
        attributes["coordinate_transformation_mode"] = "align_corners" if aligned else "asymmetric"


_ADAPTERS: dict[str, Callable[[Builder, list[SSAValue], Attributes], None]] = {
    "nn.pad": _pad,
    "where": _where,
    "nn.dense": _dense,
    "qnn.dense": _dense,
    "nn.upsampling": _upsampling,
    "image.resize": _resize,
}
