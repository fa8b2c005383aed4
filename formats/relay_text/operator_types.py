"""The types of operators. Each is found by building the operator, so its rule is stated once."""

import re
from collections.abc import Iterator, Sequence
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from xrelay.dialects import dims
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.builder.programs import forget
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import add_function
from xrelay.dialects.ir.shape_rules import normalize_axis
from xrelay.dialects.ir.types import TensorType, TupleType, tensors_in
from xrelay.dialects.language.types import UnsizedType, unsized
from xrelay.dialects.ops import all_definitions
from xrelay.dialects.ops.channelwise import PRelu
from xrelay.dialects.ops.convolution import Convolution, Convolving
from xrelay.dialects.ops.matmul import Dense
from xrelay.dialects.ops.normalization import BiasAdd, Normalization
from xrelay.dialects.ops.windows import inverse
from xrelay.formats.relay_text.operators import (
    UNMARKED,
    OperatorReader,
    marks_fields,
    spreads_tuple,
)
from xrelay.formats.relay_text.tree import Operator
from xrelay.formats.relay_text.unification import Tensor, Unknown, describe

_HAVE_WEIGHTS = (Convolving, Dense, BiasAdd, PRelu, Normalization)


class Relations:
    """Gives inference the type of each use of an operator, and remembers it."""

    def __init__(self, operators: OperatorReader) -> None:
        self._operators = operators
        self._results: dict[object, Attribute] = {}

    def result_type(self, node: Operator, operands: Sequence[Attribute]) -> Attribute:
        is_marker = marks_fields(node.name) and len(operands) == 1
        if is_marker and isinstance(operands[0], (TupleType, *UNMARKED)):
            return operands[0]
        if spreads_tuple(node.name):
            fits = len(operands) == 1 or (len(operands) == 5 and node.name == "qnn.concatenate")
            if not fits or not isinstance(operands[0], TupleType):
                found = ", ".join(map(describe, operands))
                raise Error(f"{node.name} takes one tuple of tensors, got {found or 'nothing'}")
            fields = (x.children if isinstance(x, TupleType) else (x,) for x in operands)
            operands = [each for group in fields for each in group]
        key = node.name, repr(node.attributes), tuple(operands)
        if key not in self._results:
            self._results[key] = self._build(node, operands)
        return self._results[key]

    def _build(self, node: Operator, operands: Sequence[Attribute]) -> Attribute:
        symbols = (dims.symbol(f"_any{number}") for number in count())
        types = [
            TensorType((next(symbols) if d is None else d for d in each.shape), each.dtype)
            if isinstance(each, UnsizedType)
            else each
            for each in operands
        ]
        block = add_function(ModuleOp([]), "scratch", types).body.block
        try:
            built = self._operators.build(Builder(block), node, block.args)
        except Error as error:
            raise Error(re.sub(r"\b_any\d+\b", "?", str(error))) from None
        found = TupleType.of(v.type for v in built) if isinstance(built, tuple) else built.type
        sizes = (dim for tensor in tensors_in((found,)) for dim in tensor.shape)
        if any(isinstance(dim, int) and dim >= 2**63 for dim in sizes):
            raise Error(f"{node.name}: a dim of the result does not fit in 64 bits")
        return forget(found, lambda dim: not isinstance(dim, int))

    def implied_weights(
        self, node: Operator, operands: Sequence[Attribute]
    ) -> Iterator[tuple[int, Attribute]]:
        """The types that a layer's data and attributes give to its unannotated weights."""
        definition, data = all_definitions().get(node.name), next(iter(operands), None)
        if definition and issubclass(definition, _HAVE_WEIGHTS) and isinstance(data, Tensor):
            spec = definition(**self._operators.attributes(node))
            for index, operand in enumerate(operands):
                if isinstance(operand, Unknown) and (shape := _weight_shape(spec, data.shape)):
                    yield index, unsized(shape, data.dtype)


def _weight_shape(spec: object, data: Sequence[dims.Dim | None]) -> Sequence[dims.Dim | None]:
    """Empty where the attributes do not tell."""
    if isinstance(spec, Dense):
        return (spec.units, data[-1]) if data and (spec.units or 0) > 0 else ()
    if isinstance(spec, BiasAdd | PRelu | Normalization):
        return (data[normalize_axis(spec.axis or 0, len(data))],)
    assert isinstance(spec, Convolving)
    channels, groups = spec.channels or 0, spec.groups
    if not spec.kernel_size or min(channels, groups) < 1 or len(data) != spec.spatial_rank + 2:
        return ()
    forward = isinstance(spec, Convolution)
    of_data, of_weight, _ = spec.permutations()
    inputs = data[of_data[1]]
    leading = (channels, inputs and inputs // groups) if forward else (inputs, channels // groups)
    shape = (*leading, *spec.per_axis("kernel_size", spec.kernel_size))
    return [shape[axis] for axis in inverse(of_weight)]
