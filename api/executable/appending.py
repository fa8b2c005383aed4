"""Rewrites a program whose states grow by concatenation, so that a session can append in place.

`@main` becomes a *step*, which reads those states from buffers and gives only their new rows, as
`runtime/growing.py` describes. Once that is partitioned, a new `@main` with the old signature calls
it, so the module means what it did.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, SSAValue

from xrelay.dialects import dims, functions
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.dims import Dim
from xrelay.dialects.ir.shape_rules import replace_dims
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import TensorType, symbols_in, tensor_type
from xrelay.dialects.ops.arrangement import Stack
from xrelay.dialects.ops.attention import CompactCache
from xrelay.dialects.ops.creation import Dims, Full
from xrelay.dialects.ops.elementwise import Cast
from xrelay.dialects.ops.movement import Concatenate, StridedSlice
from xrelay.dialects.ops.reshape import Squeeze
from xrelay.dialects.state import initial_values, mark_states
from xrelay.passes.simplify.dead_code import remove_dead_code
from xrelay.runtime.growing import Growth


class _Kind(NamedTuple):
    """What the states that share a buffer have in common."""

    tensor: TensorType
    declared: TensorType
    axis: int
    new: Dim
    compaction: CompactCache | None
    starts: SSAValue | None


def _growth_of(
    state: SSAValue, declared: Attribute, following: SSAValue
) -> tuple[_Kind, Sequence[SSAValue]] | None:
    """The kind of a state whose next value is itself and some rows, and those rows."""
    op, starts, compaction = following.owner, None, spec_of(following, CompactCache)
    if isinstance(op, TensorOp) and compaction:
        if op.runtime_operands:
            return None
        op, starts = op.inputs[0].owner, op.inputs[1]
    if not isinstance(op, TensorOp) or not (spec := spec_of(op, Concatenate)):
        return None
    (first, *rows), tensor = op.inputs, tensor_type(state)
    axis, shapes = spec.axis % tensor.rank, [tensor_type(each).shape for each in op.inputs]
    new = sum(shape[axis] for shape in shapes[1:])
    if first is not state or not rows or len({replace_dims(s, axis, 0) for s in shapes}) > 1:
        return None
    is_decided_by_data = any(map(dims.is_local, symbols_in([following.type, *op.result_types])))
    if is_decided_by_data or (compaction and (axis, new) != (2, compaction.new)):
        return None
    assert isinstance(declared, TensorType)
    return _Kind(tensor, declared, axis, new, compaction, starts), rows


def _member(builder: Builder, stack: SSAValue, index: int, axis: int, length: Dim) -> SSAValue:
    spec = StridedSlice(begin=(index, 0), end=(index + 1, length), axes=(0, axis + 1))
    return builder.emit(Squeeze(axis=(0,)), builder.emit(spec, stack))


class Appending:
    """`growth` lists the states that grow. Without any, the module is to stay as it is."""

    def __init__(self, module: ModuleOp) -> None:
        self._module, self.step = module, functions.get_function(module)
        main = self.step
        self._attributes, self._types = dict(main.attributes), main.function_type.inputs.data
        self._names, self._results = functions.input_names(main), len(main.function_type.outputs)
        self._count = len(initial_values(main))
        self._rows: dict[_Kind, dict[int, Sequence[SSAValue]]] = defaultdict(dict)
        """For each kind, the new rows by the number of their state."""
        block, declared = main.body.block, functions.declared_types(main)
        is_called = self._count and any(
            main in functions.references(each) for each in functions.functions(module)
        )
        # In the order in which they are computed, so that each can go straight into its stack.
        places: dict[object, int] = {op: n for n, op in enumerate(block.ops)}
        ready = [places.get(value.owner, 0) for value in functions.returned(block)[-self._count :]]
        for number in sorted(range(0 if is_called else self._count), key=ready.__getitem__):
            at = number - self._count
            if found := _growth_of(block.args[at], declared[at], functions.returned(block)[at]):
                self._rows[found[0]][number] = found[1]
        self.growth = [
            Growth(list(rows), kind.tensor.dtype, kind.axis, kind.compaction is not None)
            for kind, rows in self._rows.items()
        ]
        self._grown = {number - self._count for rows in self._rows.values() for number in rows}

    def _others(self, length: int) -> list[int]:
        """The places among so many parameters or results of all but the states that grow."""
        return [index for index in range(length) if index - length not in self._grown]

    def make_step(self) -> None:
        step, block = self.step, self.step.body.block
        old, end = block.args, block.last_op
        assert end is not None
        names, declared = self._names, functions.declared_types(step)
        inputs = [(names[at], declared[at]) for at in self._others(len(old))]
        results = [end.operands[at] for at in self._others(len(end.operands))]
        used, builder = functions.parameter_symbols(step), Builder(block, end)
        spares = (dims.symbol(name) for n in count() if (name := f"spare_{n}") not in used)
        for kind, members in self._rows.items():
            joined = (
                rows[0] if len(rows) == 1 else builder.emit(Concatenate(axis=kind.axis), *rows)
                for rows in members.values()
            )
            results.append(builder.emit(Stack(), *joined))
            if kind.compaction and kind.starts:
                length = builder.emit(Dims(values=(kind.compaction.length,), shape=(1,)))
                starts = builder.emit(Cast(dtype="int64"), kind.starts)
                results.append(builder.emit(Concatenate(), starts, length))
        end.operands = results
        builder = Builder(block, block.first_op)
        for (kind, members), spare in zip(self._rows.items(), spares):
            tensor, length = kind.tensor, kind.tensor.shape[kind.axis]
            outline, shown = (t.with_shape((*t.shape, spare, 0)) for t in (tensor, kind.declared))
            room = replace_dims(tensor.shape, kind.axis, length + spare)
            block.insert_arg(outline, len(block.args))
            buffer = block.insert_arg(tensor.with_shape((len(members), *room)), len(block.args))
            name = names[min(members) - self._count]
            inputs += (name, shown), (f"buffer of {name}", buffer.type)
            for index, number in enumerate(members):
                state = _member(builder, buffer, index, kind.axis, length)
                old[number - self._count].replace_all_uses_with(state)
        for at in self._grown:
            block.erase_arg(old[at])
        step.attributes[functions.DECLARED] = ArrayAttr(each for _, each in inputs)
        functions.set_names(step, functions.INPUTS, [name for name, _ in inputs])
        functions.set_names(step, functions.OUTPUTS, [])
        mark_states(step, [])
        functions.update_signature(step)
        remove_dead_code(self._module)

    def restore_main(self) -> None:
        step, module, block = self.step, self._module, Block(arg_types=self._types)
        step.sym_name = StringAttr(next(functions.unused_names(module, "step")))
        step.sym_visibility = StringAttr("private")
        main = functions.new_function(module, "main", block)
        main.attributes.update(self._attributes)
        module.body.block.insert_op_before(main, step)
        functions.name_inputs(main, self._names)
        builder, states = Builder(block), block.args[-self._count :]
        arguments: list[SSAValue] = [block.args[at] for at in self._others(len(block.args))]
        for kind, members in self._rows.items():
            outline = Full(shape=(*kind.tensor.shape, 0, 0))
            buffer = builder.emit(Stack(), *(states[number] for number in members))
            arguments += builder.emit(outline, builder.constant(0, kind.tensor.dtype)), buffer
        sizes = {name: dims.symbol(name) for name in functions.parameter_symbols(main)}
        given = iter(builder.call(step, arguments, sizes))
        results = {at - self._results: next(given) for at in self._others(self._results)}
        for kind, members in self._rows.items():
            rows = next(given)
            first = StridedSlice(begin=(0,), end=(kind.tensor.shape[0],))
            starts = kind.compaction and builder.emit(first, next(given))
            for index, number in enumerate(members):
                new = _member(builder, rows, index, kind.axis, kind.new)
                value = builder.emit(Concatenate(axis=kind.axis), states[number], new)
                if kind.compaction and starts:
                    value = builder.emit(kind.compaction, value, starts)
                results[number - self._count] = value
        functions.finish_function(main, [results[at] for at in sorted(results)])
