"""Element-wise ops from one int8 tensor to another become a `qnn.lookup`.

Running the ops on all 256 integers gives each value a table. The ops that make an int8 value with
a table are then replaced, last first, unless they are one op that the target takes as it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from xrelay.analysis.quantized import QUANTIZE, unit_ending_at
from xrelay.dialects.builder.driver import RootedPattern, sweep_once
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.functions import open_blocks
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ir.xdsl_internals import ops_of
from xrelay.dialects.ops.elementwise import Elementwise
from xrelay.dialects.ops.movement import Take
from xrelay.dialects.ops.quantization import Dequantize, Lookup, Quantize, Scaled
from xrelay.passes.legalize.offer import Offer
from xrelay.passes.legalize.units.fine_means import fine_mean
from xrelay.passes.neighbours import uniform_element
from xrelay.passes.partition.int8_units import refusal_outside_units, unit_refusal
from xrelay.passes.rewriting import Replacement, rule

_ON_ELEMENTS = Elementwise, Scaled, Lookup, Take
_TABLE_OPERANDS: dict[type[OpDef], int] = {Lookup: 1, Take: 0}
"""Which operand is a vector that the other indexes. A lookup exports as a `take`."""
_INTEGERS = np.arange(-128, 128, dtype=np.int8)


class Table(NamedTuple):
    """What a value is for each integer of `source`. Without a source, it is one number."""

    source: SSAValue | None
    entries: Array
    is_taken: bool = True
    """Whether the target takes every op on the way."""


def make_lookups(module: ModuleOp, offer: Offer) -> bool:
    tables: dict[SSAValue, Table] = {}
    for block in reversed(list(open_blocks(module))):
        for op in ops_of(block):
            if isinstance(op, TensorOp) and (table := _table_of(op, tables, offer)):
                tables[op.results[0]] = table
    return sweep_once(_Replace(offer, tables), module, reverse=True, revisit=False)


def _operand_table(value: SSAValue, tables: dict[SSAValue, Table]) -> Table | None:
    if constant_array(value) is not None:
        return None if (element := uniform_element(value)) is None else Table(None, element)
    is_source = value not in tables and tensor_type(value).dtype == "int8"
    return Table(value, _INTEGERS) if is_source else tables.get(value)


def _table_of(op: TensorOp, tables: dict[SSAValue, Table], offer: Offer) -> Table | None:
    spec = op.spec
    if not isinstance(spec, _ON_ELEMENTS) or spec.stateful or op.binds:
        return None
    operands: list[Table] = []
    for value in op.inputs:
        if len(operands) == _TABLE_OPERANDS.get(op.definition):
            if (array := constant_array(value)) is None or array.ndim != 1:
                return None
            operands.append(Table(None, array))
        elif table := _operand_table(value, tables):
            operands.append(table)
        else:
            return None
    sources = {each.source for each in operands if each.source is not None}
    source = next(iter(sources), None)
    if len(sources) > 1 or op.runtime_operands:
        return None
    if isinstance(spec, Scaled | Lookup) and any(each.source for each in operands[1:]):
        return None
    if isinstance(spec, Take) and source is None:
        return None
    if source and tensor_type(source).shape != tensor_type(op.results[0]).shape:
        return None
    if not isinstance(spec, Dequantize | Lookup) and not offer.is_open(op):
        return None
    try:
        with np.errstate(all="ignore"):
            (entries,) = op.evaluator()([each.entries for each in operands], {})
    except Error:  # such as a division by zero, which the model's own data may never reach
        return None
    is_taken = isinstance(spec, Scaled | Lookup) or offer.takes(op)
    return Table(source, entries, is_taken and all(each.is_taken for each in operands))


@dataclass
class _Replace(RootedPattern):
    """Meets the ops last first, so that those inside a chain are unused when it comes to them."""

    offer: Offer
    tables: dict[SSAValue, Table]

    def takes(self, kind: type[Operation]) -> bool:
        return issubclass(kind, TensorOp) and issubclass(kind.definition, _ON_ELEMENTS)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        table = self.tables.get(op.results[0]) if op.results else None
        if table is None:
            if op.name == QUANTIZE and self.offer.target.quantized and self._averaged(op):
                rule(Quantize)(self._mean).match_and_rewrite(op, rewriter)
        elif op.results[0].first_use is None:
            if self.offer.is_open(op):
                rewriter.erase(op)
        elif table.source and table.entries.dtype == np.int8 and not self._stays(op, table):
            rule(TensorOp)(self._lookup).match_and_rewrite(op, rewriter)

    def _stays(self, op: Operation, table: Table) -> bool:
        if not self.offer.target.quantized:
            return table.is_taken
        return table.is_taken and not _is_identity(table) and _is_one_op(op, table.source)

    def _lookup(self, op: TensorOp, builder: Builder) -> Replacement:
        table = self.tables[op.results[0]]
        if table.source is None or not self.offer.is_open(op):
            return None
        if _is_identity(table):
            return table.source
        lookup = builder.add(TensorOp.of(Lookup(), (table.source, builder.constant(table.entries))))
        return lookup.results if self.offer.takes(lookup) else None

    def _averaged(self, end: Operation) -> Table | None:
        """The table of what the op before a quantise reads, unless that is only dequantised."""
        read = getattr(end.operands[0].owner, "operands", ())
        return self.tables.get(read[0]) if read and not spec_of(read[0], Dequantize) else None

    def _mean(self, op: TensorOp, builder: Builder) -> Replacement:
        table = self._averaged(op)
        if table is None or table.source is None:
            return None
        return fine_mean(builder, self.offer, op, table.source, table.entries)


def _is_identity(table: Table) -> bool:
    return np.array_equal(table.entries, _INTEGERS)


def _is_one_op(last: Operation, source: SSAValue | None) -> bool:
    if last.name != QUANTIZE:
        return last.operands[0] is source and refusal_outside_units(last) is None
    unit = unit_ending_at(last)
    if unit is None or unit_refusal(unit):
        return False
    read = [each.operands[0] for each in unit.dequantizers]
    return all(each is source or constant_array(each) is not None for each in read)
