"""Opsets before 7, which broadcast by attribute, go through ONNX's version converter."""

from collections.abc import Mapping

from onnx import ModelProto, version_converter

from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.formats.onnx.schemas import canonical_domain, find_signature
from xrelay.formats.onnx.structure import all_nodes, opsets_of

OLDEST_OPSET = 7


def upgraded(model: ModelProto, raw: Mapping[str, Array]) -> ModelProto:
    """The model, converted if an op has changed since. `raw` are its initializers' bytes."""
    opset = opsets_of(model.opset_import).get("", OLDEST_OPSET)
    if opset >= OLDEST_OPSET:
        return model
    schemas = (
        find_signature("", node.op_type, OLDEST_OPSET).schema
        for body in (model.graph, *model.functions)
        for node in all_nodes(body.node)
        if not canonical_domain(node.domain)
    )
    if all(schema is None or schema.since_version <= opset for schema in schemas):
        return model
    for tensor in model.graph.initializer:
        if tensor.name in raw:
            tensor.raw_data = raw[tensor.name].tobytes()
    try:
        return version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # the converter raises errors of many C++ classes
        cause = str(error).rpartition("failed: ")[2].strip()[:200]
        raise Error(f"ONNX cannot convert opset {opset} to {OLDEST_OPSET}: {cause}") from None
