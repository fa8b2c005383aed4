"""The region that a build hook sees."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any, Protocol

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from xrelay.analysis.lifetimes import ALIGNMENT, MemoryPlan
from xrelay.analysis.workload import Sizes
from xrelay.backend.steps import Step, lifetimes_in, spell_out, steps_of
from xrelay.dialects import functions
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.core import ConstantOp
from xrelay.dialects.ir.types import symbols_in
from xrelay.dialects.ir.xdsl_internals import cloned

DEFAULT_OPTIONS: Mapping[str, Any] = {"threads": None, "precision": "fp32", "cpu": None}


class OutputShapes(Protocol):
    """What a region needs of its shape function."""

    def for_arguments(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Any]: ...


class TargetRegion:
    """What a build hook gets: one region, in a module of its own."""

    def __init__(
        self,
        source: FuncOp,
        options: Mapping[str, Any],
        make_shape_function: Callable[[FuncOp], OutputShapes],
        whole_units: bool = False,
    ) -> None:
        self._whole_units = whole_units
        self._source, self._make_shape_function = source, make_shape_function
        self.name = source.sym_name.data
        self.result_types = source.function_type.outputs.data
        self.options = {**DEFAULT_OPTIONS, **options}

    @cached_property
    def module(self) -> ModuleOp:
        """The hook may transform it."""
        return module_of(self._source)

    @property
    def function(self) -> FuncOp:
        return functions.get_function(self.module)

    @cached_property
    def digest(self) -> str:
        """Names a build: equal for equal ops, types, weights and options, in any process."""
        settings = sorted(self.options.items()), self._whole_units
        text = f"{settings}\n{module_of(self._source)}"  # which has a digest of each large constant
        return sha256(text.encode(errors="backslashreplace")).hexdigest()

    # A plain view of `function`, for a back end that needs no more

    @property
    def inputs(self) -> list[SSAValue]:
        return list(self.function.body.block.args)

    @property
    def outputs(self) -> list[SSAValue]:
        return list(functions.returned(self.function.body.block))

    @property
    def input_names(self) -> list[str]:
        return functions.input_names(self.function)

    @property
    def output_names(self) -> list[str]:
        return functions.output_names(self.function)

    @cached_property
    def constants(self) -> dict[SSAValue, Array]:
        ops = self.function.body.ops
        return {op.results[0]: op.array for op in ops if isinstance(op, ConstantOp)}

    @property
    def steps(self) -> list[Step]:
        """The ops, composites and, on a quantised target, units, in an order that can run."""
        steps = steps_of(self.function.body.ops, self._whole_units)
        spell_out(steps)
        return steps

    def memory_plan(
        self, dims: Mapping[str, int] | None = None, alignment: int = ALIGNMENT
    ) -> MemoryPlan:
        """A place for each constant, input and result of a step, if the steps run in order."""
        if type(alignment) is not int or alignment < 1:
            raise Error(f"'alignment' must be a number of bytes, got {alignment!r}")
        lifetimes, sizes = lifetimes_in(self.function, self._whole_units), Sizes(dims or {})
        if missing := sorted(symbols_in(lifetimes.types.values()) - sizes.keys()):
            raise Error(f"a memory plan needs the size of {', '.join(missing)}: give it in 'dims'")
        return lifetimes.plan(lifetimes.bytes_at(sizes), alignment=alignment)

    @cached_property
    def _shape_function(self) -> OutputShapes:
        return self._make_shape_function(self._source)

    def output_shapes(
        self, arrays: Sequence[Array], dims: Mapping[str, int]
    ) -> Sequence[tuple[int | None, ...]]:
        """The shapes of the results of one call. A dim that the data decides is None."""
        return self._shape_function.for_arguments(arrays, dims)


def module_of(region: FuncOp) -> ModuleOp:
    """A copy of the region as `@main`, with the composites that it calls. Weights are shared."""
    callees = [cloned(each) for each in functions.callees_first([region]) if each is not region]
    main = cloned(region)
    main.sym_name, main.sym_visibility = StringAttr("main"), None
    main.attributes.pop(functions.COMPILER, None)
    return ModuleOp([main, *callees])
