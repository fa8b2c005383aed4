"""Decides which ops work on int8, and so where the pairs of quantise and dequantise stand.

Every weight product reads int8. For an integer accelerator, the ops that it has are *whole*: they
read and write int8. No pair stands before a bias or a relu, or within a chain of element-wise ops.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Sequence, Set
from typing import TypeVar

import numpy as np
from xdsl.ir import Block, Operation, OpResult, SSAValue

from xrelay.analysis.quantized import selected_operands, sole_reader
from xrelay.analysis.workload import Sizes
from xrelay.backend.target import Target
from xrelay.dialects.dims import Dim
from xrelay.dialects.dtypes import Array
from xrelay.dialects.functions import enclosing_function
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.core import constant_array
from xrelay.dialects.ir.tensor_op import TensorOp, spec_of
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.attention import Attention
from xrelay.dialects.ops.convolution import Convolving
from xrelay.dialects.ops.elementwise import Clip, Elementwise, Multiply, Relu
from xrelay.dialects.ops.matmul import MatrixProduct
from xrelay.dialects.ops.normalization import LayerNorm
from xrelay.dialects.ops.padding import Pad
from xrelay.passes.quantize.products import MULTIPLYING, held, is_float32, products_among
from xrelay.passes.quantize.ranges import LARGEST

Node = TypeVar("Node", bound=Hashable)

_LOOKUP = "qnn.lookup"
_AVERAGES = [f"nn.{kind}avg_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3)]
_TWINS = (
    {"add", "nn.bias_add"},
    {"nn.dense", "nn.matmul", "nn.batch_matmul"},
    {"image.resize", "nn.upsampling"},
    {"mean", "nn.global_avg_pool2d", *_AVERAGES},
)
"""`legalize` spells one as another, so a target that has one is taken to have them all."""
_USUAL = ("add", "subtract", "multiply", "mean", "image.resize", _LOOKUP)
"""What an accelerator for convolutional networks has, besides products and ops that move data."""


def whole_kinds(ops: Sequence[TensorOp], target: Target | None) -> set[str] | None:
    """The names of the ops to make whole, or None if only the operands of products are int8."""
    if target is not None and target.quantized:
        names = set(target.ops)
    elif _is_convolutional(ops):
        names = set(_USUAL)
    else:
        return None
    return names.union(*(twins for twins in _TWINS if twins & names))


def _is_convolutional(ops: Sequence[TensorOp]) -> bool:
    """Whether it has convolutions, and either they do most of the work or it is no transformer."""
    convolutions = [op for op in ops if spec_of(op, Convolving)]
    if not convolutions:
        return False
    matrices = [op for op in ops if spec_of(op, MatrixProduct)]
    attends = any(constant_array(op.operands[1]) is None for op in matrices)
    if not attends and not any(isinstance(op.spec, LayerNorm | Attention) for op in ops):
        return True
    sizes = Sizes.nominal(enclosing_function(ops[0]))
    return sizes.total(map(_flops, convolutions)) >= sizes.total(map(_flops, matrices))


def _flops(op: TensorOp) -> Dim:
    return op.spec.flops([*map(tensor_type, op.inputs)], [*map(tensor_type, op.results)])


def connected(links: Iterable[Sequence[Node]]) -> list[list[Node]]:
    """The groups that arise when the nodes of each link belong together."""
    neighbours = defaultdict[Node, list[Node]](list)
    for link in links:
        for node in link:
            neighbours[node].append(link[0])
            neighbours[link[0]].append(node)
    seen = set[Node]()
    groups = (postorder([node], neighbours.__getitem__, seen) for node in neighbours)
    return [group for group in groups if group]


def float_operands(op: TensorOp) -> list[SSAValue]:
    """The operands that int8 would stand for. A padding value is rounded by whoever pads."""
    return [x for x in (op.inputs[:1] if spec_of(op, Pad) else op.inputs) if is_float32(x)]


def activations(op: TensorOp) -> list[SSAValue]:
    return [value for value in float_operands(op) if constant_array(value) is None]


def moves_data(op: Operation | Block) -> bool:
    return isinstance(op, Operation) and bool(selected_operands(op)) and not spec_of(op, Clip)


def _lists(kinds: Container[str] | None, name: str) -> bool:
    return kinds is not None and (name in kinds or "*" in kinds)


class Placement:
    """`free_ops` are the ops that the user does not keep float, in order.

    `kinds` is from `whole_kinds`. The values in `unfit` stay float.
    """

    def __init__(
        self,
        free_ops: Sequence[TensorOp],
        kinds: Collection[str] | None,
        unfit: Set[SSAValue] = frozenset(),
    ) -> None:
        self.free_ops = [op for op in free_ops if unfit.isdisjoint(op.inputs)]
        weighted = dict.fromkeys(filter(_has_weights, self.free_ops))
        self.products = products_among(weighted)
        self.biases = {use[0] for each in self.products.values() if (use := each.bias_use)}
        self._chains: dict[Operation, SSAValue] = {}
        """Each op of an element-wise chain, with the one tensor that the chain starts from."""
        self._inner = set[SSAValue]()
        self._has_tables = _lists(kinds, _LOOKUP)
        self._has_multiply = _lists(kinds, Multiply.name)
        fit = [op for op in self.free_ops if unfit.isdisjoint(op.results)]
        self.whole = {} if kinds is None else _near(weighted, self._whole_ops(fit, kinds))
        self._inner.update(
            op.results[0]
            for op, start in self._chains.items()
            if all(self._chains.get(use.operation) is start for use in op.results[0].uses)
            if self._has_tables
        )
        self.readers = weighted | self.whole
        """The ops that read int8."""
        made = (value for op in self.whole for value in op.results if is_float32(value))
        read = (value for op in self.readers for value in activations(op))
        self.paired = dict.fromkeys(x for x in (*read, *made) if x not in self._inner)
        """The activations that get a pair."""

    def _whole_ops(self, ops: Sequence[TensorOp], kinds: Container[str]) -> dict[TensorOp, None]:
        found: dict[TensorOp, None] = {}
        for op in ops:
            sources = activations(op)
            if not sources or not is_float32(op.results[0]) or not _has_tame_constants(op):
                continue
            is_listed = _lists(kinds, op.definition.name)
            before = sources[0].owner
            can_end = before in found and before not in self._chains and not moves_data(before)
            is_ending = isinstance(op.spec, Relu | Clip) or op in self.biases
            if is_ending and can_end and sole_reader(sources[0]) is op:
                self._inner.add(sources[0])
            elif (start := self._start_of_chain(op)) and (is_listed or self._has_tables):
                self._chains[op] = start
            elif not (is_listed or _has_weights(op) or moves_data(op)):
                continue
            found[op] = None
        return found

    def _start_of_chain(self, op: TensorOp) -> SSAValue | None:
        """The tensor of whose elements the op's result is a function, one by one."""
        if not isinstance(op.spec, Elementwise) or not all(map(is_float32, op.inputs)):
            return None
        sources = activations(op)
        starts = {self._chains.get(x.op, x) if isinstance(x, OpResult) else x for x in sources}
        is_uniform = all(held(x).size == 1 for x in op.inputs if x not in sources)
        if len(starts) == 1 and is_uniform and sources[0].type == op.results[0].type:
            return starts.pop()
        return None

    def sharing(self) -> list[list[SSAValue]]:
        """The paired values, in groups that have one scale and zero point."""
        links = [
            (op.results[0], *op.results, *activations(op)) for op in self.whole if moves_data(op)
        ]
        groups = connected([*links, *((value,) for value in self.paired)])
        return [[value for value in group if value in self.paired] for group in groups]

    def gates(self) -> dict[SSAValue, list[Operation]]:
        """For each table `x * gate(x)` that could be split there, such as SiLU: the gate's ops."""

        def sources(op: Operation) -> list[Operation]:
            owners = (x.owner for x in op.operands if x in self._inner)
            return [owner for owner in owners if isinstance(owner, Operation)]

        return {
            start: postorder(sources(op), sources)
            for op, start in self._chains.items()
            if self._has_multiply and op in self.whole and spec_of(op, Multiply)
            if start in op.operands and sources(op)
        }

    def is_looked_up(self, op: Operation) -> bool:
        """Whether the op is part of a table, so that its constants stay float."""
        return op in self._chains and self._has_tables

    def effect(self, value: SSAValue, elements: Array) -> Array:
        """What the chain that alone reads the value makes of these elements; else themselves."""

        def following(each: SSAValue) -> list[SSAValue]:
            is_passed = each is value or each in self._inner
            return [use.operation.results[0] for use in each.uses if is_passed]

        if not all(self._chains.get(use.operation) is value for use in value.uses):
            return elements
        known, chain = {value: elements}, postorder([value], following)[-2::-1]
        if sum(each not in self._inner for each in chain) != 1:
            return elements
        for each in chain:
            op = each.owner
            assert isinstance(op, TensorOp)
            arrays = [known[x] if x in known else held(x).reshape(()) for x in op.inputs]
            with np.errstate(all="ignore"):
                (known[each],) = op.evaluator()(arrays, {})
        return known[chain[-1]]


def _near(products: Collection[TensorOp], ops: Collection[TensorOp]) -> dict[TensorOp, None]:
    """The ops that int8 reaches from a product. The others compute masks, sizes and the like."""
    links = [(op, *activations(op), *op.results) for op in ops]
    groups = connected([*links, *((op, *activations(op)) for op in products)])
    near = {node for group in groups if any(each in products for each in group) for node in group}
    return {op: None for op in ops if op in near}


def _has_weights(op: TensorOp) -> bool:
    """Whether it is a float32 product of an activation and a constant."""
    is_product = isinstance(op.spec, MULTIPLYING) and is_float32(op.results[0])
    return is_product and len(activations(op)) == 1 and _has_tame_constants(op)


def _has_tame_constants(op: TensorOp) -> bool:
    arrays = [held(x) for x in op.inputs if is_float32(x) and constant_array(x) is not None]
    return all(each.size and -LARGEST < each.min() <= each.max() < LARGEST for each in arrays)
