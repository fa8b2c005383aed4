"""Einstein summation, and ops on stacks of matrices."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dims import Dim, Shape
from xrelay.dialects.dtypes import FLOAT, INTEGER, NUMBER, Array, dtype_name, widen, zero_of
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType
from xrelay.dialects.ops import sums

_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


class _Factor(NamedTuple):
    """A tensor with a letter for each axis."""

    tensor: Term
    letters: str

    def shape(self, letters: Iterable[str]) -> Shape:
        return tuple(self.tensor.shape[self.letters.index(letter)] for letter in letters)

    def grouped(self, *groups: Sequence[str]) -> Term:
        """The tensor with one axis for each group of letters. Equal letters become neighbours."""
        order = [letter for group in groups for letter in group]
        axes = sorted(range(len(order)), key=lambda axis: order.index(self.letters[axis]))
        shape = tuple(dims.product(self.shape(group)) for group in groups)
        return self.tensor.transpose(axes).reshape(shape)

    def diagonals(self) -> "_Factor":
        """With each letter once."""
        letters, relay = "".join(dict.fromkeys(self.letters)), self.tensor.relay
        x = self.grouped(*(letter * self.letters.count(letter) for letter in letters))
        for axis, (letter, size) in enumerate(zip(letters, self.shape(letters))):
            if (count := self.letters.count(letter)) > 1:
                step = sum(dims.product([size] * power) for power in range(count))
                x = relay.take(x, relay.arange(stop=size, dtype="int64") * step, axis=axis)
        return _Factor(x, letters)

    def keeping(self, wanted: str) -> "_Factor":
        """Summed over the other letters."""
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in wanted]
        total = self.tensor.relay.sum(self.tensor, axes) if axes else self.tensor
        return _Factor(total, "".join(letter for letter in self.letters if letter in wanted))

    def times(self, other: "_Factor", wanted: str) -> "_Factor":
        """A batched matrix product, which sums over the letters that are not wanted."""
        a, b = self.keeping(other.letters + wanted), other.keeping(self.letters + wanted)
        batch = [x for x in dict.fromkeys(wanted) if x in a.letters and x in b.letters]
        depth = [x for x in a.letters if x not in wanted]
        rows, columns = ([x for x in p.letters if x not in q.letters] for p, q in ((a, b), (b, a)))
        product = a.grouped(*batch, rows, depth) @ b.grouped(*batch, depth, columns)
        shape = a.shape(batch + rows) + b.shape(columns)
        return _Factor(product.reshape(shape), "".join(batch + rows + columns))


class Einsum(OpDef, name="einsum"):
    """numpy's `einsum`. The axes of one letter broadcast between operands, as those of `...` do."""

    operands = (Operand("data", NUMBER, variadic=True),)
    examples = (
        Example("f32[b, n, k]", "f32[b, k, 2]", equation="bij, bjk -> bik", result="f32[b, n, 2]"),
        Example("i32[a, 1, n, n]", "i32[3, n]", equation="...ii,...i->...i", result="i32[a, 3, n]"),
        Example("f32[n, 2]", equation="bA", result="f32[2, n]"),
        Example("f32[n, 2]", equation="ijk", error="does not fit rank 2"),
        Example("f32[n, 2]", equation="ij->k", error="names each axis at most once"),
    )
    equation: str

    def terms(self) -> tuple[list[str], str]:
        """The letters of each operand and of the result. A dot stands for an ellipsis."""
        found = _EQUATION.fullmatch(self.equation.replace(" ", ""))
        if found is None:
            raise Error(f"'{self.equation}' is not an einsum equation")
        given, output = (part and part.replace("...", ".") for part in found.groups())
        if output is None:
            once = sorted(x for x in given if x.isalpha() and given.count(x) == 1)
            output = "." * ("." in given) + "".join(once)
        if len(set(output)) < len(output) or not set(output) <= {*given, "."}:
            raise Error("needs that the result names each axis at most once, and no new one")
        return given.split(","), output

    def extents(self, rules: ShapeRules, operands: Sequence[TensorType]) -> dict[str, Shape]:
        """The dims that each letter, and the dot, stands for."""
        terms, _ = self.terms()
        if len(terms) != len(operands):
            raise Error(f"the equation has {len(terms)} terms for {len(operands)} operands")
        extents: dict[str, Shape] = {".": ()}
        for term, operand in zip(terms, operands):
            spare = operand.rank - len(term.replace(".", ""))
            if spare < 0 or (spare and "." not in term):
                raise Error(
                    f"the term '{term.replace('.', '...')}' does not fit rank {operand.rank}"
                )
            own: dict[str, Shape] = {}
            rest = operand.shape
            for letter in term:
                width = spare if letter == "." else 1
                part, rest = rest[:width], rest[width:]
                own[letter] = rules.equal_shapes(
                    own.get(letter, part), part, "a diagonal is square"
                )
            extents |= {x: rules.broadcast(extents.get(x, part), part) for x, part in own.items()}
        return extents

    def infer(self, rules: ShapeRules, *operands: TensorType) -> TensorType:
        extents = self.extents(rules, operands)
        return operands[0].with_shape(dim for letter in self.terms()[1] for dim in extents[letter])

    def compute(self, *operands: Array) -> Array:
        terms, output = self.terms()
        summed = "." not in output  # numpy refuses to sum over an ellipsis
        equation = f"{','.join(terms)}->{'.' * summed}{output}".replace(".", "...")
        extents = self.extents(ShapeRules(), [TensorType.of(each) for each in operands])
        count = dims.product(
            dims.product(d) for letter, d in extents.items() if letter not in output
        )
        wide = (sums.summable(each, dims.evaluate(count, {})) for each in operands)
        result = np.einsum(equation, *wide, optimize=len(operands) > 1)
        return np.sum(result, tuple(range(np.ndim(result) - len(output)))) if summed else result

    def decompose(self, relay: Ops, *operands: Term) -> Term:
        """One product after another. The axes of an ellipsis get letters of their own."""
        terms, output = self.terms()
        extents = self.extents(ShapeRules(conditional=True), [each.type for each in operands])
        spare = "".join(chr(0x100 + axis) for axis in range(len(extents["."])))
        sizes = dict(zip(spare, extents.pop("."))) | {x: shape[0] for x, shape in extents.items()}
        factors, output = [], output.replace(".", spare)
        for term, x in zip(terms, operands):
            letters = term.replace(".", spare[len(spare) - (x.rank - len(term) + 1) :])
            shape = tuple(sizes[letter] for letter in letters)
            x = x if shape == x.shape else relay.broadcast_to(x, shape)
            factors.append(_Factor(x.widened(), letters).diagonals())
        result, *rest = factors
        while rest:
            result = result.times(rest.pop(0), output + "".join(each.letters for each in rest))
        return result.keeping(output).grouped(*output)

    def flops(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Dim:
        extents = self.extents(ShapeRules(conditional=True), operands).values()
        return len(operands) * dims.product(dim for extent in extents for dim in extent)


class Det(OpDef, name="det"):
    """The determinant of each matrix in the last two axes."""

    operands = (Operand("data", FLOAT, min_rank=2),)
    examples = (Example("f32[b, n, n]", result="f32[b]"), Example("f32[2, 3]", error="square"))

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        rules.equal(data.shape[-2], data.shape[-1], "the matrices are square")
        return data.with_shape(data.shape[:-2])

    def compute(self, data: Array) -> Array:
        return np.linalg.det(widen(data))


class Trilu(OpDef, name="trilu", fusion=Fusion.INJECTIVE):
    """Keep what lies on and above diagonal `k`, or on and below it, and make the rest 0."""

    operands = (Operand("data", min_rank=2), Operand("k", INTEGER, rank=0))
    examples = (Example("f32[b, n, 3]", "i64[]", upper=False, result="f32[b, n, 3]"),)
    upper: bool = True

    def infer(self, rules: ShapeRules, data: TensorType, k: TensorType) -> TensorType:
        return data

    def compute(self, data: Array, k: Array) -> Array:
        diagonal = np.arange(data.shape[-1]) - np.arange(data.shape[-2])[:, None]
        kept = diagonal >= k if self.upper else diagonal <= k
        return np.where(kept, data, zero_of(dtype_name(data.dtype)))

    def decompose(self, relay: Ops, data: Term, k: Term) -> Term:
        rows, columns = (relay.arange(stop=dim, dtype="int64") for dim in data.shape[-2:])
        diagonal, k = columns - relay.expand_dims(rows, 1), k.astype("int64")
        kept = diagonal >= k if self.upper else diagonal <= k
        return relay.where(kept, data, zero_of(data.dtype))
