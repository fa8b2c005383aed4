"""The types of a model's inputs, from what the file declares and what the caller says."""

import re
from collections.abc import Sequence

from onnx import GraphProto, TensorShapeProto, TypeProto, ValueInfoProto
from xdsl.ir import Attribute

from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import TensorType
from xrelay.formats.importing.inputs import Shapes, input_shapes
from xrelay.formats.onnx.containers import declared_form, declared_tensor

_PLACEHOLDER = re.compile(r"|[?*_]|-1|none|null|unk|unknown|dyn|dynamic", re.IGNORECASE)
"""What exporters write for "any size". Two such dims need not be equal."""


def true_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Old exporters list the initializers among the inputs too."""
    constant = {each.name for each in graph.initializer}
    constant.update(each.values.name for each in graph.sparse_initializer)
    return [each for each in graph.input if each.name not in constant]


def repeats_a_name(graph: GraphProto) -> bool:
    """Whether two dims of the inputs have one name."""
    declared = (dim for each in graph.input for dim in each.type.tensor_type.shape.dim)
    names = [dim.dim_param for dim in declared if not _PLACEHOLDER.fullmatch(dim.dim_param)]
    return len(set(names)) < len(names)


def lacks_rank(declared: TypeProto) -> bool:
    return declared_form(declared).rank is None


def input_types(inputs: Sequence[ValueInfoProto], shapes: Shapes) -> list[Attribute]:
    forms, declared = [], []
    for each in inputs:
        try:
            forms.append(declared_form(each.type))
        except Error as error:
            raise Error(f"input '{each.name}': {error}") from None
        tensor = declared_tensor(each.type)
        shape = list(map(_declared_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
        declared.append((each.name, shape))
    return [
        TensorType(shape, form.dtype) if form.is_tensor else form._replace(rank=len(shape)).type
        for form, shape in zip(forms, input_shapes(declared, shapes))
    ]


def _declared_dim(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return None if _PLACEHOLDER.fullmatch(dim.dim_param) else dim.dim_param
