"""A partitioned `@main` as a list of calls, with a home in memory for each tensor.

Its guards and sizes become a sizing function, as those of a region do.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
import xxhash
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xrelay.analysis.outlined import region_target
from xrelay.analysis.uses import live_ops
from xrelay.backend.hooks import Blob
from xrelay.dialects import dims, functions
from xrelay.dialects.dtypes import Array, dtype_name
from xrelay.dialects.errors import Error, describe
from xrelay.dialects.ir import core
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.shape_rules import condition_dims, origins_of, where_clause
from xrelay.dialects.ir.types import TensorType, describe_type, symbols_in
from xrelay.dialects.ir.weights import raw_bytes
from xrelay.runtime.plain import states_of
from xrelay.targets.native.c.checksum import Checksum
from xrelay.targets.native.c.interface import ALIGNMENT, MOST_AXES
from xrelay.targets.native.codegen.sizing import Sizing
from xrelay.targets.native.dialect import BufferOp, GuardOp, PlanOp, StepOp
from xrelay.targets.native.llvm.cpu import Cpu
from xrelay.targets.native.numbers import Number
from xrelay.targets.native.run.image import Image
from xrelay.targets.native.run.memory import padded
from xrelay.targets.native.slots import bytes_of, share_slots

Home = Literal["inputs", "outputs", "weights", "workspace"]


class Tensor(NamedTuple):
    """A *place* is an index into the program's sizes."""

    name: str
    type: TensorType
    bytes_place: int
    shape_places: Sequence[int]
    home: Home
    at: int
    """Which input or output, the offset in the weights, or the place of that in the workspace."""
    is_decided: bool = False
    """Whether the data decides its shape. Then it has -1 for those dims, and 0 bytes."""


class Call(NamedTuple):
    region: FuncOp
    dims: Mapping[str, int]
    """The place of each of the region's dims."""
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    image: Image | None
    """None if the region is another target's."""
    stored: Sequence[Tensor]
    """The memories of the image, or the buffers of another target's blob."""

    @property
    def name(self) -> str:
        return self.region.sym_name.data


class WeightsFile:
    """A header that tells one build's weights from another's, and then aligned arrays."""

    MAGIC = b"xrelay weights\0\0"

    def __init__(self) -> None:
        self.size, self._digest = ALIGNMENT, xxhash.xxh3_128()
        self.checksum = Checksum()
        self._arrays: list[Array] = []

    def add(self, array: Array) -> int:
        """Returns its offset."""
        offset, data = self.size, raw_bytes(array)
        self._arrays.append(data)
        self._digest.update(data.size.to_bytes(8, "little"))
        self._digest.update(data.data)
        self.checksum.add(data)
        self.size += data.size + -data.size % ALIGNMENT
        return offset

    @property
    def header(self) -> bytes:
        return (self.MAGIC + self._digest.digest()).ljust(ALIGNMENT, b"\0")

    def pieces(self) -> Iterator[bytes | memoryview]:
        yield self.header
        for each in self._arrays:
            yield from (each.data, bytes(-each.size % ALIGNMENT))


def host_ops(main: FuncOp) -> list[Operation]:
    """Those that only the interpreter runs."""
    ops = live_ops(main.body.block)[:-1]
    plain = core.ConstantOp | core.GuardOp
    return [op for op in ops if not isinstance(op, plain) and not region_target(op)]


class Program:
    """`main` must have no host ops. `blobs` has what the builds of its regions gave, by name.

    A workspace holds the table of the running region, the tensors between regions, and then the
    running region's own workspace.
    """

    def __init__(self, main: FuncOp, blobs: Mapping[str, Blob], cpu: Cpu) -> None:
        self.cpu, self.dims = cpu, functions.parameter_symbols(main)
        self.weights, self._blobs = WeightsFile(), blobs
        *ops, terminator = live_ops(main.body.block)
        calls = [op for op in ops if isinstance(op, CallOp)]
        plan = self._empty_plan()
        self.sizing = Sizing(plan, 0)
        given = list(zip(functions.input_names(main), functions.declared_types(main)))
        for op in ops:
            if isinstance(op, core.GuardOp):
                self._guard(op, origins_of(given))

        self.inputs = [self._tensor(*each, "inputs", i) for i, each in enumerate(given)]
        returned = zip(functions.output_names(main), terminator.operand_types)
        self.outputs = [self._tensor(*each, "outputs", i) for i, each in enumerate(returned)]
        self._tensors: dict[SSAValue, Tensor] = dict(zip(main.body.block.args, self.inputs))
        for op in ops:
            if isinstance(op, core.ConstantOp):
                self._tensors[op.results[0]] = self._stored(describe(op), op.array)
        for value, output in zip(terminator.operands, self.outputs):
            self._tensors.setdefault(value, output)
        self.copies = [
            (self._tensors[value], output)
            for value, output in zip(terminator.operands, self.outputs)
            if self._tensors[value] is not output
        ]
        """The outputs that no region writes, each after its source."""

        states = states_of(main)
        self.initial_states = [self._stored(*each) for each in zip(states.names, states.initial)]
        regions = {op.callee_name: op for op in calls}
        self._built = {name: self._build(op) for name, op in regions.items()}
        for op in calls:
            if op is not calls[-1] or region_target(op) != "native":
                self._require_known(symbols_in(op.result_types), _last_op(op))
        tables = (image.table.nbytes for image, _ in self._built.values() if image)
        end = self._lay_out(plan, calls, padded(max(tables, default=0)))
        self.region_workspace = self.sizing.store(end)
        """The place of its offset."""
        self.calls = list(map(self._call, calls))
        self.sizing.finish()

    def _empty_plan(self) -> PlanOp:
        symbols = tuple(map(dims.symbol, self.dims))
        threads = dims.symbol("_".join(self.dims) + "_")  # a name that no dim has
        head = PlanOp.of(triple=self.cpu.triple, cpu=self.cpu.name, dims=symbols, threads=threads)
        return head.holding((), Block())

    def _require_known(self, symbols: frozenset[str], user: str) -> None:
        if decided := symbols.difference(self.dims):
            raise Error(
                f"{user} depends on the dim {min(decided)}, which the data decides; only the "
                "outputs of the last region may, if that is native"
            )

    def _guard(self, guard: core.GuardOp, origins: Mapping[str, str]) -> None:
        user, symbols = guard.located_user, dims.symbols_of(condition_dims(guard.condition))
        self._require_known(symbols, user)
        message = guard.requirement.message(user), *where_clause(symbols, origins)
        self.sizing.guard(GuardOp.of(any_of=guard.condition, message=message))

    def _place(self, dim: dims.Dim) -> int:
        self.sizing.number(dim)  # so that an overflow refuses the call
        return self.sizing.place(dim)

    def _tensor(self, name: str, tensor: Attribute, home: Home, at: int) -> Tensor:
        if not isinstance(tensor, TensorType) or tensor.dtype == "string":
            raise Error(f"'{name}' is a {describe_type(tensor)}, but C takes tensors of numbers")
        if tensor.rank > MOST_AXES:
            raise Error(f"'{name}' has {tensor.rank} axes, but C takes at most {MOST_AXES}")
        known = [dims.symbols_of([dim]).issubset(self.dims) for dim in tensor.shape]
        shape = [self._place(dim if each else -1) for dim, each in zip(tensor.shape, known)]
        size = self._place(bytes_of(tensor) if all(known) else 0)
        return Tensor(name, tensor, size, shape, home, at, not all(known))

    def _stored(self, name: str, array: Array) -> Tensor:
        tensor = self._tensor(name, TensorType(array.shape, dtype_name(array.dtype)), "weights", 0)
        return tensor._replace(at=self.weights.add(array))

    def _build(self, call: CallOp) -> tuple[Image | None, list[Tensor]]:
        blob = self._blobs.get(call.callee_name, {})
        buffers = {"blob": np.frombuffer(blob, np.uint8)} if isinstance(blob, bytes) else blob
        if region_target(call) != "native":
            return None, [self._stored(*each) for each in buffers.items()]
        image = Image.of(buffers)
        return image, [self._stored("memory", each) for each in image.memories]

    def _lay_out(self, plan: PlanOp, calls: Sequence[CallOp], start: int) -> Number:
        """Give the tensors between regions their homes. Returns where those end."""
        buffers: dict[SSAValue, BufferOp] = {}
        for call in calls:
            for name, value in zip(functions.output_names(call.callee), call.results):
                if value in self._tensors:
                    continue
                tensor = self._tensor(name, value.type, "workspace", self._place(0))
                self._tensors[value] = tensor
                if not tensor.is_decided:  # or else it stays in the region's own workspace
                    buffers[value] = BufferOp.of((), value.type)
                    plan.body.add_op(buffers[value])
            used = (buffers[each] for each in (*call.args, *call.results) if each in buffers)
            plan.body.add_op(StepOp.of([each.results[0] for each in used]))
        share_slots(plan)
        slots: dict[int | None, list[SSAValue]] = defaultdict(list)
        for value, buffer in buffers.items():
            slots[buffer.slot].append(value)
        end = self.sizing.number(start)
        for values in slots.values():
            place = self.sizing.store(end)
            self._tensors |= {each: self._tensors[each]._replace(at=place) for each in values}
            sizes = (self.sizing.number(bytes_of(self._tensors[each].type)) for each in values)
            end += padded(reduce(Number.at_least, sizes))
        return end

    def _call(self, call: CallOp) -> Call:
        region, sizes = call.callee, call.instance().sizes
        places = {name: self._place(sizes[name]) for name in functions.parameter_symbols(region)}

        def named(names: Sequence[str], values: Sequence[SSAValue]) -> list[Tensor]:
            return [self._tensors[each]._replace(name=name) for name, each in zip(names, values)]

        inputs = named(functions.input_names(region), call.args)
        outputs = named(functions.output_names(region), call.results)
        return Call(region, places, inputs, outputs, *self._built[call.callee_name])


def _last_op(call: CallOp) -> str:
    last = live_ops(call.callee.body.block)[-2]
    return f"@{call.callee_name}, which ends with {describe(last)},"
