"""Scalar code in `arith`, `math` and `scf`, written with Python's operators.

MLIR's integers have no sign, so a `Scalar` remembers its dtype, which may also be "index".
Arithmetic on a narrow float is done in float32, and on an integer of 2 or 4 bits in a byte.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from xdsl.dialects import arith, builtin, cf, math, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue, TypedAttribute

from xrelay.dialects import dims
from xrelay.dialects.dims import Dim, Expr
from xrelay.dialects.dtypes import FLOAT, UNSIGNED, bit_width
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import Requirement, simplify_condition
from xrelay.dialects.ir.xdsl_internals import append_ops, new_op
from xrelay.passes.lower_shape_functions.arithmetic import Arithmetic

INDEX = "index"
_FLOATS = {
    "float16": builtin.f16,
    "bfloat16": builtin.bf16,
    "float32": builtin.f32,
    "float64": builtin.f64,
}
SMALL_FLOATS = FLOAT - _FLOATS.keys()
"""Those of 8 bits or fewer. A byte holds the bits of each."""

Number: TypeAlias = "Scalar | Expr | float"


@cache
def element_type(dtype: str) -> Any:
    if dtype == "string":
        raise Error("strings have no form in linalg")
    if dtype in (INDEX, "bool"):
        return builtin.IndexType() if dtype == INDEX else builtin.i1
    return _FLOATS.get(dtype) or builtin.IntegerType(max(bit_width(dtype), 8))


def working_dtype(dtype: str) -> str:
    """The dtype in which arithmetic on this one is done."""
    if dtype in FLOAT:
        return dtype if dtype == "float64" else "float32"
    is_small = dtype != INDEX and bit_width(dtype) < 8
    return ("uint8" if dtype in UNSIGNED else "int8") if is_small else dtype


@lru_cache(maxsize=1024)
def _number(number: float, dtype: str, _text: str) -> builtin.FloatAttr | builtin.IntegerAttr:
    """The number's text is in the cache's key, since 0.0 equals -0.0."""
    kind = element_type(dtype)
    if dtype in FLOAT:
        is_huge = dtype == "float32" and abs(number) >= 2.0**128 - 2.0**103
        return builtin.FloatAttr(number * 1e999 if is_huge else float(number), kind)
    half = 1 << (63 if dtype == INDEX else kind.bitwidth - 1)
    return builtin.IntegerAttr((int(number) + half) % (2 * half) - half, kind)


def constant_op(value: TypedAttribute) -> Operation:
    return new_op(arith.ConstantOp, {"value": value}, (), [value.get_type()])


class Carried(Protocol):
    """What a loop carries or a branch gives: a scalar or a tensor."""

    ssa: SSAValue

    def like(self, ssa: SSAValue, /) -> Self: ...

    def fitted(self, other: Any, /) -> SSAValue: ...


C = TypeVar("C", bound=Carried)
Binary: TypeAlias = "Callable[[Scalar, Number], Scalar]"


def _binary(*kinds: Any, neutral: int | None = None) -> Binary:
    """`kinds` are the ops for floats, for signed integers, and for others if that differs."""

    def apply(self: Scalar, other: Number) -> Scalar:
        if isinstance(other, int) and other == neutral and not self.is_float:
            return self.widened()
        a, b = self.code.unified(self, other)
        kind = kinds[0 if a.is_float else 1 if a.is_signed else -1]
        return a.like(self.code.pure(kind, a.ssa, b.ssa))

    return apply


def _reflected(apply: Binary) -> Binary:
    return lambda self, other: apply(*self.code.unified(other, self))


def _comparison(*predicates: str) -> Binary:
    def apply(self: Scalar, other: Number) -> Scalar:
        a, b = self.code.unified(self, other)
        kind = arith.CmpfOp if a.is_float else arith.CmpiOp
        predicate = predicates[0 if a.is_float else 1 if a.is_signed else -1]
        return Scalar(self.code, self.code.pure(kind, a.ssa, b.ssa, predicate), "bool")

    return apply


class Scalar:
    """`//` and `%` truncate, as in C. `maximum` and `minimum` keep NaN."""

    def __init__(self, code: ScalarCode, ssa: SSAValue, dtype: str) -> None:
        self.code, self.ssa, self.dtype = code, ssa, dtype
        self.is_float = dtype in FLOAT
        self.is_signed = dtype not in UNSIGNED and dtype != "bool"

    __add__ = __radd__ = _binary(arith.AddfOp, arith.AddiOp, neutral=0)
    __sub__ = _binary(arith.SubfOp, arith.SubiOp, neutral=0)
    __mul__ = __rmul__ = _binary(arith.MulfOp, arith.MuliOp, neutral=1)
    __truediv__ = _binary(arith.DivfOp)
    __floordiv__ = _binary(None, arith.DivSIOp, arith.DivUIOp, neutral=1)
    __mod__ = _binary(None, arith.RemSIOp, arith.RemUIOp)
    __rsub__, __rtruediv__ = _reflected(__sub__), _reflected(__truediv__)
    __and__, __or__ = _binary(None, arith.AndIOp), _binary(None, arith.OrIOp)
    __xor__ = _binary(None, arith.XOrIOp)
    __lshift__ = _binary(None, arith.ShLIOp, neutral=0)
    __rshift__ = _binary(None, arith.ShRSIOp, arith.ShRUIOp, neutral=0)
    maximum = _binary(arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp)
    minimum = _binary(arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp)
    __lt__, __le__ = _comparison("olt", "slt", "ult"), _comparison("ole", "sle", "ule")
    __gt__, __ge__ = _comparison("ogt", "sgt", "ugt"), _comparison("oge", "sge", "uge")
    equals, differs = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __neg__(self) -> Scalar:
        return self.through(arith.NegfOp) if self.is_float else 0 - self

    def __abs__(self) -> Scalar:
        if self.is_float:
            return self.through(math.AbsFOp)
        return self.maximum(-self) if self.is_signed else self

    def __bool__(self) -> bool:
        raise TypeError("a scalar is known only when the program runs")

    def through(self, kind: Any, *others: Number) -> Scalar:
        """The result of an op whose operands and result have one type."""
        operands = self.code.unified(self, *others)
        return operands[0].like(self.code.pure(kind, *(each.ssa for each in operands)))

    def floor(self) -> Scalar:
        return self.through(math.FloorOp)

    def ceil(self) -> Scalar:
        return self.through(math.CeilOp)

    def rint(self) -> Scalar:
        return self.through(math.RoundEvenOp)

    def is_nan(self) -> Scalar:
        return self.differs(self)

    def clip(self, low: Number, high: Number) -> Scalar:
        return self.minimum(high).maximum(low)

    def select(self, then: Number, other: Number) -> Scalar:
        if isinstance(then, Scalar) and isinstance(other, Scalar) and then.dtype == other.dtype:
            a, b = then, other
        else:
            a, b = self.code.unified(then, other)
        return a.like(self.code.pure(arith.SelectOp, self.ssa, a.ssa, b.ssa))

    def astype(self, dtype: str) -> Scalar:
        return self if dtype == self.dtype else self.code.convert(self, dtype)

    def widened(self) -> Scalar:
        return self.astype(working_dtype(self.dtype))

    def view(self, dtype: str) -> Scalar:
        """The same bits."""
        target = element_type(dtype)
        is_same = target == self.ssa.type
        ssa = self.ssa if is_same else self.code.pure(arith.BitcastOp, self.ssa, target)
        return Scalar(self.code, ssa, dtype)

    def like(self, ssa: SSAValue) -> Scalar:
        return Scalar(self.code, ssa, self.dtype)

    def fitted(self, other: Number) -> SSAValue:
        return self.code.scalar(other, self.dtype).ssa


class ScalarCode(Arithmetic):
    """Collects ops in `ops`, and emits no pure one twice in a scope. Dims are of type `index`."""

    def __init__(self) -> None:
        super().__init__(Block(), {})
        self.ops: list[Operation] = []
        self.scope: Any = ChainMap[Any, Any]()
        self._values = self.scope
        self._models: dict[Hashable, Operation] = {}
        self.floats: dict[Dim, Scalar] = {}
        """The run-time floats that opaque dims stand for in an attribute."""
        self.user = ""
        """The op that a failing assertion names."""

    def add(self, op: Operation) -> Sequence[SSAValue]:
        self.ops.append(op)
        return op.results

    def pure(self, kind: Any, *args: Any) -> SSAValue:
        if (found := self.scope.get(key := (kind, *args))) is None:
            found = self.scope[key] = self.add(self.make(kind, *args))[0]
        return found

    def make(self, kind: Any, *args: Any) -> Operation:
        """`kind(*args)`, where the op has no regions and its operands are the values in `args`.

        xDSL's constructors are slow, so an op like an earlier one takes that one's properties.
        """
        parts = [part for each in args for part in (each if type(each) is tuple else (each,))]
        key = kind, *(each.type if isinstance(each, SSAValue) else each for each in parts)
        if (model := self._models.get(key)) is None:
            return self._models.setdefault(key, kind(*args))
        operands = [each for each in parts if isinstance(each, SSAValue)]
        return new_op(kind, dict(model.properties), operands, model.result_types)

    _emit = pure

    def _constant(self, number: int) -> SSAValue:
        return self.scalar(number).ssa

    def scalar(self, number: Number, dtype: str = INDEX) -> Scalar:
        if isinstance(number, Expr):
            is_float = number in self.floats
            number = self.floats[number] if is_float else Scalar(self, self.value(number), INDEX)
        if isinstance(number, Scalar):
            return number.astype(dtype)
        if dtype != working_dtype(dtype):
            return self.scalar(number, working_dtype(dtype)).astype(dtype)
        if (found := self.scope.get(key := (dtype, repr(number)))) is None:
            found = self.scope[key] = self.add(constant_op(_number(number, *key)))[0]
        return Scalar(self, found, dtype)

    def unified(self, *numbers: Number) -> list[Scalar]:
        """In one working dtype: that of the first float, or else of the first scalar."""
        dtypes = [each.dtype for each in numbers if isinstance(each, Scalar)]
        floats = [each for each in dtypes if each in FLOAT]
        floats += ["float64" for each in numbers if isinstance(each, float)]
        dtype = working_dtype([*floats, *dtypes, INDEX][0])
        return [self.scalar(each, dtype) for each in numbers]

    def convert(self, x: Scalar, dtype: str) -> Scalar:
        raise NotImplementedError

    def as_dim(self, size: Scalar) -> Dim:
        """A new symbol for a scalar that is 0 or more."""
        name = f"?size{len(self.symbols)}"
        self.symbols[name] = size.astype(INDEX).ssa
        return dims.symbol(name)

    def check(self, holds: Scalar, message: str) -> None:
        self.add(cf.AssertOp(holds.ssa, ascii(f"{self.user}: {message}")[1:-1]))

    def require(self, requirement: Requirement) -> None:
        condition = simplify_condition(requirement.condition, {})
        if condition is not None and (key := ("required", condition)) not in self.scope:
            self.scope[key] = True
            holds = Scalar(self, self.condition(condition), "bool")
            self.check(holds, f"needs that {requirement.what}")

    # Regions

    @contextmanager
    def region(self, types: Sequence[Attribute] = ()) -> Iterator[Region]:
        """What is emitted meanwhile goes into a new region with these arguments."""
        region, outer, self.ops = Region(Block(arg_types=types)), self.ops, []
        self.scope.maps.insert(0, {})
        try:
            yield region
            append_ops(region.block, self.ops)
        finally:
            self.ops = outer
            del self.scope.maps[0]

    def loop(
        self, count: Number, initial: Sequence[C], step: Callable[..., Sequence[Any]]
    ) -> list[C]:
        """`step(index, *carried)` gives the next values, `count` times."""
        bounds = [self.scalar(each).ssa for each in (0, count, 1)]
        with self.region([bounds[0].type, *(each.ssa.type for each in initial)]) as body:
            index, *args = body.block.args
            given = step(Scalar(self, index, INDEX), *_like(initial, args))
            self.add(scf.YieldOp(*_fitted(initial, given)))
        op = scf.ForOp(bounds[0], bounds[1], bounds[2], [each.ssa for each in initial], body)
        return _like(initial, self.add(op))

    def repeat(
        self, goes_on: Callable[..., Scalar], initial: Sequence[C], step: Callable[..., Any]
    ) -> list[C]:
        """`step(*carried)` gives the next values while `goes_on(*carried)`."""
        types = [each.ssa.type for each in initial]
        with self.region(types) as test:
            args = test.block.args
            self.add(scf.ConditionOp(goes_on(*_like(initial, args)).ssa, *args))
        with self.region(types) as body:
            self.add(scf.YieldOp(*_fitted(initial, step(*_like(initial, body.block.args)))))
        op = scf.WhileOp([each.ssa for each in initial], types, test, body)
        return _like(initial, self.add(op))

    def branch(
        self, condition: Scalar, models: Sequence[C], *sides: Callable[[], Sequence[Any]]
    ) -> list[C]:
        """What the first or the second side gives, with the types of the `models`."""
        regions: list[Region] = []
        for side in sides:
            with self.region() as region:
                self.add(scf.YieldOp(*_fitted(models, side())))
            regions.append(region)
        types = [each.ssa.type for each in models]
        return _like(models, self.add(scf.IfOp(condition.ssa, types, regions[0], regions[1])))

    def search(self, count: Number, is_before: Callable[[Scalar], Scalar]) -> Scalar:
        """The first index below `count` that is not before the goal, by halving; else `count`."""

        def halve(low: Scalar, high: Scalar) -> list[Scalar]:
            before = is_before(middle := (low + high) >> 1)
            return [before.select(middle + 1, low), before.select(high, middle)]

        return self.repeat(Scalar.__lt__, [self.scalar(0), self.scalar(count)], halve)[0]


def _like(models: Sequence[C], values: Sequence[SSAValue]) -> list[C]:
    return [model.like(value) for model, value in zip(models, values)]


def _fitted(models: Sequence[Carried], values: Sequence[Any]) -> list[SSAValue]:
    return [model.fitted(value) for model, value in zip(models, values, strict=True)]
