"""Guards as ONNX nodes.

ONNX has no assertion, so a check is a `Gather` whose index is out of range unless the condition
holds. Each reads the one before it and gives `[0]`, called the proof. A body or a function that has
checks gives its proof as one more output, and the model picks one of its outputs by it, so that no
optimiser can take the checks for dead code.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

from xrelay.dialects import dims
from xrelay.dialects.decomposition import infer_spec
from xrelay.dialects.dims import Dim, Expr, Relation
from xrelay.dialects.dtypes import INTEGER
from xrelay.dialects.ir.shape_rules import Condition, Requirement, ShapeRules, condition_dims
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Elementwise
from xrelay.dialects.ops.reshape import BESIDE_FREE, Reshape
from xrelay.formats.onnx.writer import sizes
from xrelay.formats.onnx.writer.graph import Graph, Tensor
from xrelay.formats.onnx.writer.site import Site

_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "And", "Or", "Xor",
                 "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")  # fmt: skip
_STRICT_TWINS = {"nn.matmul": "MatMul", "gather": "GatherElements"}
"""The nodes that refuse all that their ops do. `Concat` and `Conv`, for example, take more."""


class Checks:
    """What one graph must check. It leaves out what a node of the graph refuses anyway."""

    def __init__(self, graph: Graph, outer: "Checks | None" = None) -> None:
        self.graph, self.outer = graph, outer
        self.proof: Tensor | None = None
        self.ensured: list[Condition] = []
        """Once it is finished, all that the graph fails without."""
        self.must_run = False
        """Whether it leaves a guard to a node, which checks nothing unless the graph runs."""
        self._must_run: list[Tensor] = []
        """A result of each node that runs such a graph."""
        self._required: dict[Condition, str] = {}
        self._enforced: list[tuple[Condition, Tensor]] = []

    def require(self, condition: Condition, user: str, what: str) -> None:
        if not self.is_required(condition):
            self._required[condition] = Requirement(condition, what).message(user)

    def is_required(self, condition: Condition) -> bool:
        outer = self.outer
        return condition in self._required or (outer is not None and outer.is_required(condition))

    def require_size(self, tensor: Tensor, axis: int, size: Tensor, message: str) -> None:
        """Check an axis that no dim stands for."""
        self._check(self.graph.op("Shape", tensor, start=axis, end=axis + 1).equals(size), message)

    def require_of_arguments(self, op: TensorOp, site: Site) -> None:
        """What the op's rule asks of the integers that are given at run time."""
        if isinstance(site.spec, Reshape):  # its rule takes them for sizes, but they may be -1
            if site.spec.allowzero and site.length("newshape") > 1:
                self._require_no_zero_beside_free(site)
            return
        for name in site.supplied.keys() & {"axis", "axes"}:
            self._require_distinct(site, name, tensor_type(op.inputs[0]).rank)
        graph, rules = self.graph, ShapeRules(conditional=True)
        for name, tensor in site.supplied.items():
            given = getattr(site.spec, name)
            for index, dim in enumerate(given if isinstance(given, tuple) else (given,)):
                if isinstance(dim, Expr) and dims.is_opaque(dim) and tensor.dtype in INTEGER:
                    graph.sizes[dim] = graph.op("Gather", site.argument(name), [index])
        infer_spec(site.spec, rules, [each.type for each in op.inputs])
        for condition, what in dict.fromkeys(rules.of_data):
            symbols = map(dims.symbol, dims.symbols_of(condition_dims(condition)))
            if all(each in graph.sizes for each in symbols if dims.is_opaque(each)):
                self._check(self._holds(condition), f"{site.spec.name} needs that {what}")

    def _require_no_zero_beside_free(self, site: Site) -> None:
        """onnxruntime finds a size for the -1 of an empty tensor, though any would fit."""
        shape = site.argument("newshape")
        least, nearest = site.op("ReduceMin", shape), site.op("ReduceMin", site.op("Abs", shape))
        self._check(site.op("Or", least > -1, nearest > 0), f"reshape needs that {BESIDE_FREE}")

    def _require_distinct(self, site: Site, name: str, rank: int) -> None:
        """onnxruntime takes an axis that is named twice, and may then give another rank."""
        if (count := site.length(name)) > 1:
            axes = site.op("Mod", site.argument(name), max(rank, site.result.rank))
            message = f"{site.spec.name} needs that no axis is named twice"
            self.require_size(site.op("Unique", axes), 0, site.vector([count]), message)

    def require_declared_shapes(self, inputs: Sequence[Tensor], names: Sequence[str]) -> None:
        """Runtimes check an input's static dims, but not that two dims of one name are equal."""
        graph = self.graph
        for tensor, name in zip(inputs, names):
            for axis, dim in enumerate(tensor.shape):
                if not isinstance(dim, Expr):
                    continue
                message = f"axis {axis} of input '{name}' must be {dim}"
                if dims.symbol_name(dim) is None and self.can_read([dim]):
                    self.require_size(tensor, axis, sizes.compute(graph, dim), message)
                elif graph.sources[dim] != (tensor, axis):
                    self.require_size(tensor, axis, sizes.size(graph, dim), message)

    def can_read(self, found: Iterable[Dim]) -> bool:
        """Whether the graph's own tensors show all the symbols of these dims."""
        return all(dims.symbol(name) in self.graph.sources for name in dims.symbols_of(found))

    def note_enforced(self, conditions: Iterable[Condition], results: Sequence[Tensor]) -> None:
        """The node of these results fails unless the conditions hold."""
        self._enforced += [(condition, each) for condition in conditions for each in results]

    def take_in(self, inner: Sequence["Checks"], results: list[Tensor], at: int) -> list[Tensor]:
        """The results of a node that runs other graphs, without their proof, which stands `at`."""
        others = list(results)
        if any(each.proof is not None for each in inner):
            proof = others.pop(at).shaped((1,))
            self.proof = proof if self.proof is None else self.proof + proof
        elif any(each.must_run for each in inner):
            self._must_run.append(results[0])
        return others

    def finish(self, outputs: Sequence[Tensor]) -> None:
        """Check each requirement that no node behind the outputs enforces."""
        graph = self.graph
        live = set(graph.nodes_for(outputs)) if self._enforced or self._must_run else ()
        for result in self._must_run:
            if result.node not in live:  # the proof takes in none of its elements
                nothing = graph.op("Slice", graph.op("Reshape", result, [-1]), [0], [0])
                parts = self.proof or no_checks(graph), nothing.cast("int64")
                self.proof = graph.op("Concat", *parts, axis=0).shaped((1,))
        enforced = {condition: None for condition, each in self._enforced if each.node in live}
        for condition, message in self._required.items():
            if condition not in enforced:
                self._check(self._holds(condition), message)
        self.ensured = list(enforced | self._required)
        self.must_run = bool(self._must_run or self._required)

    def _holds(self, condition: Condition) -> Tensor:
        return reduce(lambda a, b: self.graph.op("Or", a, b), map(self._test, condition))

    def _test(self, relation: Relation) -> Tensor:
        left, right = (sizes.size(self.graph, dim) for dim in (relation.left, relation.right))
        if relation.op == "<=":
            return self.graph.op("LessOrEqual", left, right)
        equal = left.equals(right)
        return equal if relation.op == "==" else self.graph.op("Not", equal)

    def _check(self, holds: Tensor, message: str) -> None:
        """The node's name is the message, since a runtime names the node that fails."""
        graph = self.graph
        index = graph.op("Where", holds, graph.constant(0, "int64"), 1)
        self.proof = graph.op("Gather", self.proof or no_checks(graph), index).shaped((1,))
        graph.nodes[-1].name = graph.model.unique(message)


def no_checks(graph: Graph) -> Tensor:
    """The proof of a graph that checks nothing."""
    return graph.constant([0], "int64")


def depending_on(graph: Graph, proof: Tensor, outputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs, of which one is copied by way of the proof: that which looks smallest."""

    def elements(tensor: Tensor) -> int:
        known = [dim if isinstance(dim, int) else 16 for dim in tensor.shape]
        return dims.evaluate(dims.product(known), {})

    chosen = min(outputs, key=elements)
    picked = graph.op("Gather", graph.op("Unsqueeze", chosen, [0]), graph.op("Squeeze", proof, [0]))
    picked = picked.cast(chosen.dtype).shaped(chosen.shape)
    return [picked if each is chosen else each for each in outputs]


def enforced_by(op: TensorOp, result: Tensor) -> list[Condition]:
    """The op's requirements that the node of its result refuses to run without."""
    rules, node = ShapeRules(conditional=True), result.node
    if node is None:
        return []
    if node.op_type == "Reshape":
        target = node.inputs[1] and node.inputs[1].value
        given = getattr(op.spec, "newshape", None)
        # The exporter may write -1 for a dim, and then any size fits.
        if target is not None and isinstance(given, tuple) and (-1 in given or -1 not in target):
            before, after = (tensor_type(each).size for each in (op.args[0], op.results[0]))
            rules.equal(before, after, "")
            rules.equal(after, before, "")
    elif node.op_type == _STRICT_TWINS.get(op.spec.name) or (
        node.op_type in _BROADCASTING and isinstance(op.spec, Elementwise)
    ):
        op.infer(rules)
    return [requirement.condition for requirement in rules.requirements]
