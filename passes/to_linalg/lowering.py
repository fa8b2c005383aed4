"""The table of lowerings, and what it means to apply a tensor op to builtin tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import combinations, permutations
from typing import Any, TypeVar

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import compute_spec, expand, infer_spec
from xrelay.dialects.definition import OpDef
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import FLOAT, numpy_dtype
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.attributes import LiteralAttr
from xrelay.dialects.ir.shape_rules import ShapeRules, condition_dims, decide
from xrelay.dialects.ir.types import TensorType
from xrelay.passes.to_linalg.scalars import INDEX, Scalar, element_type
from xrelay.passes.to_linalg.tensors import Tensor, TensorCode

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[type[OpDef], Callable[..., Any]] = {}
MOST_CASES = 120
"""The most ways to choose axes at run time, each of which gets code of its own."""


def lowers(*definitions: type[OpDef]) -> Callable[[Lowering], Lowering]:
    """Register `lower(code, spec, result, *operands)` for these ops and their subclasses.

    `result` is the type of the first result, with opaque dims where the data decides.
    """

    def register(lower: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(definitions, lower))
        return lower

    return register


def lowering_of(spec: OpDef) -> Callable[..., Any] | None:
    """That of the nearest class which has one, unless a nearer class restates the op."""
    for kind in type(spec).__mro__:
        if kind in LOWERINGS:
            return LOWERINGS[kind]
        if vars(kind).get("decompose") or (spec.is_foreign and "compute" in vars(kind)):
            break
    return None


class Code(TensorCode):
    def apply(
        self, spec: OpDef, inputs: Sequence[Tensor], supplied: Mapping[str, Tensor]
    ) -> Sequence[Tensor]:
        """`supplied` has the operands that give attributes at run time."""
        for name, given in supplied.items():
            if name not in ("axis", "axes"):
                spec = self._with_symbols(spec, name, given)
        for name in supplied.keys() & {"axis", "axes"}:
            return self._for_each_choice(spec, inputs, name, supplied[name])
        rules = ShapeRules(conditional=True)
        types = infer_spec(spec, rules, [each.type for each in inputs])
        for each in types:
            element_type(each.dtype)
        for each in rules.requirements:
            self.require(each)
        fails = any(decide(each.condition) is False for each in rules.requirements)
        if fails or all(each.size == 0 and self._knows(*each.shape) for each in types):
            return [self.empty(tuple(map(self._or_zero, t.shape)), t.dtype) for t in types]
        if (lower := lowering_of(spec)) is not None:
            found = lower(self, spec, types[0], *inputs)
        elif spec.decompose is not None:
            found = expand(self, spec, inputs, declared=types)
        else:
            found = self._folded(spec, inputs, types)
        results: Any = [found] if isinstance(found, Tensor) else found
        for result, declared in zip(results, types):
            for dim, size in zip(declared.shape, result.shape):
                if not self._knows(dim) and (name := dims.symbol_name(dim)):
                    self.symbols[name] = self.value(size)
        for each in rules.of_data:
            if self._knows(*condition_dims(each.condition)):
                self.require(each)
        return [self._as_declared(result, declared) for result, declared in zip(results, types)]

    def _knows(self, *sizes: Dim) -> bool:
        return all(name in self.symbols for name in dims.symbols_of(sizes))

    def _or_zero(self, dim: Dim) -> Dim:
        return dims.maximum(dim, 0) if self._knows(dim) else 0

    def _as_declared(self, result: Tensor, declared: TensorType) -> Tensor:
        pairs = zip(declared.shape, result.shape)
        shape = tuple(size if dims.is_opaque(dim) else dim for dim, size in pairs)
        return result.astype(declared.dtype).with_shape(shape)

    def _folded(
        self, spec: OpDef, inputs: Sequence[Tensor], types: Sequence[TensorType]
    ) -> list[Tensor]:
        """An op that only numpy can run will do, if its result is a constant."""
        arrays = [each.array for each in inputs if each.array is not None]
        if spec.stateful:
            raise Error("an op whose runs differ has no form in linalg")
        if len(arrays) < len(inputs) or LiteralAttr(tuple(spec.attributes.values())).symbols:
            raise Error(f"{spec.name} has no form in linalg, and no decomposition")
        with np.errstate(all="ignore"):
            results = compute_spec(spec, arrays, [numpy_dtype(each.dtype) for each in types])
        return list(map(self.constant, results))

    def _with_symbols(self, spec: OpDef, name: str, given: Tensor) -> OpDef:
        """The spec with dims for what the tensor holds, so that its own rule can work on them."""

        def entry(stated: Any, *index: int) -> Any:
            if not dims.is_opaque(stated):
                return stated
            if given.dtype in FLOAT or name in ("scales", "roi") or name.startswith("scale_"):
                self.floats[stated] = given[index]
                return stated
            number = given[index].astype(INDEX).clip(-(2**62), 2**62)
            return self.as_dim(number.maximum(0)) - self.as_dim((-number).maximum(0))

        stated = getattr(spec, name)
        if isinstance(stated, tuple):
            value = tuple(entry(x, *[at][: given.rank]) for at, x in enumerate(stated))
        else:
            value = entry(stated, *[0] * given.rank)
        may_be_inferred = {"computed": True} if "computed" in spec.defaults else {}
        return spec.replace(**{name: value}, **may_be_inferred)

    def _for_each_choice(
        self, spec: OpDef, inputs: Sequence[Tensor], name: str, given: Tensor
    ) -> Sequence[Tensor]:
        """Axes that come at run time: a branch for each that they may be."""
        operands = [each.type for each in inputs]
        types = infer_spec(spec, ShapeRules(conditional=True), operands)
        rank, count = max(inputs[0].rank, types[0].rank), dims.evaluate(given.size, {})
        entries = [given[[at][: given.rank]].astype(INDEX) for at in range(count)]
        entries = [(each < 0).select(each + rank, each) for each in entries]
        is_ordered = name == "axes"
        choices = list((permutations if is_ordered else combinations)(range(rank), count))
        if len(choices) > MOST_CASES:
            raise Error(f"'{name}' must be known before the program runs")
        shapes = [tuple(self.as_dim(self.scalar(0)) for _ in each.shape) for each in types]
        blanks = [self.empty(shape, each.dtype) for shape, each in zip(shapes, types)]
        results, is_valid = blanks, self.scalar(0, "bool")
        for choice in choices:
            is_tuple = isinstance(getattr(spec, name), tuple)
            case = spec.replace(**{name: choice if is_tuple else choice[0]})
            try:
                infer_spec(case, ShapeRules(), operands)
            except Error:
                continue
            is_chosen = self.scalar(1, "bool")
            for at, axis in enumerate(choice):
                named = entries[at : at + 1] if is_ordered else entries
                is_chosen &= reduce(Scalar.__or__, (each.equals(axis) for each in named))
            sides = (lambda case=case: self.apply(case, inputs, {}), lambda kept=results: kept)
            results, is_valid = self.branch(is_chosen, blanks, *sides), is_valid | is_chosen
        self.check(is_valid, f"needs that '{name}' fits the data")
        return [measured(each) for each in results]


def measured(tensor: Tensor) -> Tensor:
    """The tensor, with a new symbol for each dim that is not static."""
    sizes = enumerate(tensor.shape)
    shape = [d if isinstance(d, int) else tensor.code.as_dim(tensor.size_of(a)) for a, d in sizes]
    return tensor.with_shape(tuple(shape))
