"""Exports a function: calls stay calls, `if` becomes `If`, and `loop` becomes `Loop`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from xdsl.dialects.builtin import NameLoc
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from xrelay.analysis.uses import live_ops
from xrelay.dialects import dims, functions
from xrelay.dialects.builder.programs import instantiate
from xrelay.dialects.dims import Relation
from xrelay.dialects.errors import Error, error_at, short_name
from xrelay.dialects.ir.base import RelayOp
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.core import ConstantOp, GuardOp, IfOp
from xrelay.dialects.ir.shape_rules import Condition, condition_dims, simplify_condition
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.types import TensorType, TupleType, describe_type, tensor_type
from xrelay.dialects.language import AscribeOp, OpenOp, ProjectOp, TupleOp
from xrelay.dialects.language.loop import LoopOp
from xrelay.dialects.language.types import UnsizedType
from xrelay.formats.onnx.writer import sizes
from xrelay.formats.onnx.writer.graph import Graph, Model, Tensor
from xrelay.formats.onnx.writer.guards import Checks, depending_on, enforced_by, no_checks
from xrelay.formats.onnx.writer.site import Site, all_exporters
from xrelay.passes.size_checks import gather_checks

DOMAIN = "xrelay"

Value: TypeAlias = "Tensor | tuple[Value, ...]"
_STRUCTURAL = (ConstantOp, GuardOp, IfOp, LoopOp, CallOp, TupleOp, ProjectOp, AscribeOp, OpenOp)


class ExportedFunction(NamedTuple):
    """An exported function. Its graph takes the parameters, then `dims`, then `weights`."""

    source: FuncOp
    graph: Graph
    dims: list[str]
    """The symbols that it needs and that no parameter shows, each passed as an int64 scalar."""
    weights: list[Tensor]
    checks: Checks
    """If they have a proof, that is the last output of a callee."""


def leaves(name: str, target: Attribute) -> Iterator[tuple[str, TensorType | UnsizedType]]:
    """The tensors that a value of the type consists of, each with a name."""
    if isinstance(target, TensorType | UnsizedType):
        yield name, target
    elif isinstance(target, TupleType):
        for index, child in enumerate(target.children):
            yield from leaves(f"{name}.{index}", child)
    else:
        raise Error(f"ONNX has no value of the type {describe_type(target)}")


def _leaf_types(types: Iterable[Attribute]) -> list[Any]:
    return [leaf for each in types for _, leaf in leaves("", each)]


def _flat(values: Iterable[Value]) -> list[Tensor]:
    return [t for value in values for t in (_flat(value) if isinstance(value, tuple) else (value,))]


def _nested(target: Attribute, tensors: Iterator[Tensor]) -> Value:
    if isinstance(target, TupleType):
        return tuple(_nested(child, tensors) for child in target.children)
    return next(tensors)


def check_exportable(reached: Iterable[FuncOp]) -> None:
    """Refuse, in one message, all the kinds of op that have no ONNX form."""
    exporters = all_exporters()
    missing = Counter(
        short_name(op)
        for function in reached
        for op in function.walk()
        if isinstance(op, RelayOp) and op.results and not isinstance(op, _STRUCTURAL)
        if short_name(op) not in exporters and not (isinstance(op, TensorOp) and op.spec.decompose)
    )
    if missing:
        listing = ", ".join(f"{name} ({count})" for name, count in missing.most_common())
        hint = "; partial-eval may remove them" if missing.keys() & {"closure", "ref"} else ""
        raise Error(f"cannot export these ops to ONNX: {listing}{hint}")


class FunctionWriter:
    """Exports one function. Its callees must be in `written` already.

    If the inputs are `trusted`, only the guards on dims that the data decides are exported.
    """

    def __init__(
        self, model: Model, source: FuncOp, written: dict[FuncOp, ExportedFunction], trusted: bool
    ) -> None:
        self.model, self.source, self.written, self.trusted = model, source, written, trusted
        self.values: dict[SSAValue, Value] = {}
        self.checks: dict[Graph, Checks] = {}
        self.refined = instantiate(functions.declared_types(source), source.body.block.arg_types)
        """What has become of the declared symbols. The check of the inputs makes it true."""

    def run(self, is_main: bool) -> ExportedFunction:
        block, passed = self.source.body.block, functions.get_names(self.source, functions.DIMS)
        with self._graph() as graph:
            pairs = zip(functions.input_names(self.source), block.arg_types)
            named = [each for pair in pairs for each in leaves(*pair)]
            for name, leaf in named:
                sizes.note_dims(graph, graph.input(leaf.dtype, leaf.shape, name))  # type: ignore[arg-type]
            self._define(block.args, graph.inputs)
            scalars = [Tensor(self.model, "int64", "dim").shaped(()) for _ in passed]
            for name, tensor in zip(passed, scalars):
                graph.sizes[dims.symbol(name)] = graph.op("Unsqueeze", tensor, [0])
            if is_main and not self.trusted:
                self._check_inputs(graph, [name for name, _ in named])
            outputs = self._block(graph, block)
            if (proof := self.checks[graph].proof) is not None:
                outputs = depending_on(graph, proof, outputs) if is_main else [*outputs, proof]
            graph.finish(outputs)
        needed = {name: each for name, each in zip(passed, scalars) if each in graph.free}
        weights = [tensor for tensor in graph.free if tensor.value is not None]
        graph.inputs += needed.values()
        return ExportedFunction(self.source, graph, list(needed), weights, self.checks[graph])

    def _graph(self, parent: Graph | None = None) -> Graph:
        graph = Graph(self.model, parent)
        self.checks[graph] = Checks(graph, parent and self.checks[parent])
        return graph

    def _check_inputs(self, graph: Graph, names: Sequence[str]) -> None:
        checks = self.checks[graph]
        checks.require_declared_shapes(graph.inputs, names)
        if functions.is_outlined(self.source):  # it has left its guards to its callers
            for condition, guard in gather_checks(self.source)[self.source].items():
                if checks.can_read(condition_dims(condition)):
                    checks.require(condition, guard.user, guard.what)

    def _define(self, values: Sequence[SSAValue], tensors: Sequence[Tensor]) -> None:
        remaining = iter(tensors)
        for value in values:
            self.values[value] = _nested(value.type, remaining)

    def _get(self, values: Iterable[SSAValue]) -> list[Tensor]:
        """The tensors of these values. One tensor may stand for several, so it is labelled anew."""
        values = list(values)
        tensors = _flat(self.values[value] for value in values)
        for tensor, leaf in zip(tensors, _leaf_types(value.type for value in values)):
            tensor.shaped(leaf.shape)
        return tensors

    def _block(self, graph: Graph, block: Block) -> list[Tensor]:
        for op in live_ops(block)[:-1]:
            if isinstance(op, GuardOp):
                self._require(graph, op.condition, op.user, op.what)
            else:
                self._op(graph, op)
        outputs = self._get(functions.returned(block))
        self.checks[graph].finish(outputs)
        return outputs

    def _require(self, graph: Graph, written: Condition, user: str, what: str) -> None:
        if self.trusted and not any(map(dims.is_local, dims.symbols_of(condition_dims(written)))):
            return
        if (condition := simplify_condition(written, self.refined.sizes)) is not None:
            self.checks[graph].require(condition, user, what)

    def _op(self, graph: Graph, op: Operation) -> None:
        first = len(graph.nodes)
        try:
            results = self._results(graph, op)
            results = [t.cast(leaf.dtype) for t, leaf in zip(results, _leaf_types(op.result_types))]
        except Error as error:
            if op.regions:
                raise
            raise error_at(op, f"cannot be exported: {error}") from None
        self._define(op.results, results)
        if isinstance(op, RelayOp) and op.binds:
            for tensor in self._get(op.results):
                sizes.note_dims(graph, tensor, op.bound_symbols)
        if isinstance(op.location, NameLoc) and (nodes := graph.nodes[first:]):
            main = next((x for x in reversed(nodes) if x.op_type != "Transpose"), nodes[-1])
            main.name = main.name or self.model.unique(op.location.desc.data)

    def _results(self, graph: Graph, op: Operation) -> Sequence[Tensor]:
        match op:
            case ConstantOp():
                return [graph.constant(op.weights)]
            case TensorOp():
                runtime = op.runtime_operands
                supplied = dict(zip(runtime, self._get(runtime.values()))) if runtime else {}
                types = [tensor_type(each) for each in op.results]
                site = Site(graph, op.spec_with_stand_ins, types, supplied)
                if supplied:
                    self.checks[graph].require_of_arguments(op, site)
                results = site.write(*(inputs := self._get(op.inputs)))
                if not self.trusted and results[0] not in inputs:
                    self.checks[graph].note_enforced(enforced_by(op, results[0]), results)
                return results
            case IfOp():
                return self._branch(graph, op)
            case LoopOp():
                return self._loop(graph, op)
            case CallOp():
                return self._call(graph, op)
            case ProjectOp():
                whole: Any = self.values[op.args[0]]
                return _flat([whole[op.index]])
            case AscribeOp():
                return self._ascribe(graph, op)
            case TupleOp() | OpenOp():
                return self._get(op.args)
        raise Error("ONNX has no such op")

    def _ascribe(self, graph: Graph, op: AscribeOp) -> list[Tensor]:
        tensors, what = self._get(op.args), "the value has the declared shape"
        for tensor, target in zip(tensors, _leaf_types(op.result_types)):
            for axis, (found, wanted) in enumerate(zip(tensor.shape, target.shape)):
                if wanted is not None and found is None:
                    size, message = sizes.size(graph, wanted), f"expected a dim of {wanted}"
                    self.checks[graph].require_size(tensor, axis, size, message)
                elif wanted not in (None, found):
                    self._require(graph, (Relation(found, "==", wanted),), "ascribe", what)
        return tensors

    def _branch(self, graph: Graph, op: IfOp) -> list[Tensor]:
        bodies = [self._graph(graph) for _ in op.regions]
        for body, region in zip(bodies, op.regions):
            with body:
                self._block(body, region.block)
        inner = [self.checks[body] for body in bodies]
        for body, region in zip(bodies, op.regions):
            with body:
                outputs = self._get(functions.returned(region.block))
                if any(checks.proof is not None for checks in inner):
                    outputs.append(self.checks[body].proof or no_checks(body))
                body.finish(outputs)
        dtypes = [output.dtype for output in bodies[0].outputs]
        results = graph.node(
            "If", self._get(op.args), dtypes, then_branch=bodies[0], else_branch=bodies[1]
        )
        return self.checks[graph].take_in(inner, results, -1)

    def _call(self, graph: Graph, op: CallOp) -> list[Tensor]:
        callee = self.written.get(op.callee)
        if callee is None:
            raise Error("ONNX has no recursion but a function's call of itself as its last step")
        passed = op.instance().sizes
        scalars = [sizes.scalar(graph, passed[name]) for name in callee.dims]
        inputs = [*self._get(op.args), *scalars, *callee.weights]
        results = graph.node(op.callee_name, inputs, [each.dtype for each in callee.graph.outputs])
        graph.nodes[-1].domain = DOMAIN
        ensured = (
            c for c in callee.checks.ensured if dims.symbols_of(condition_dims(c)) <= passed.keys()
        )
        restated = filter(None, (simplify_condition(each, passed) for each in ensured))
        self.checks[graph].note_enforced(restated, results)
        return self.checks[graph].take_in([callee.checks], results, -1)

    def _loop(self, graph: Graph, op: LoopOp) -> list[Tensor]:
        carried, initial = _leaf_types(arg.type for arg in op.carried), self._get(op.initial)
        with self._graph(graph) as body:
            index, go_on = body.input("int64", (), "index"), body.input("bool", (), "goes_on")
            given = [body.input(leaf.dtype, leaf.shape) for leaf in carried]
            self._define(op.body.args, [index, *given])
            outputs = self._block(body, op.body)
            outputs = [go_on, *outputs] if op.condition is None else outputs
            if (proof := self.checks[body].proof) is not None:
                body.input("int64", (1,), "proof")
                outputs.insert(1 + len(carried), proof)
                initial.append(no_checks(graph))
            body.finish(outputs)
        for tensors in (given, body.outputs[1:]):  # the body may have said more of their dims
            for tensor, leaf in zip(tensors, carried):
                tensor.shaped(leaf.shape)
        if isinstance(op.count, SSAValue):
            count = self._get([op.count])[0].cast("int64")
        else:
            count = None if op.count is None else sizes.scalar(graph, op.count)
        first = graph.constant(True) if op.condition is None else self._get([op.condition])[0]
        dtypes = [output.dtype for output in body.outputs[1:]]
        results = graph.node("Loop", [count, first, *initial], dtypes, body=body)
        results = self.checks[graph].take_in([self.checks[body]], results, len(carried))
        stacks = zip(results[len(carried) :], map(tensor_type, op.results[len(op.carried) :]))
        return [*results[: len(carried)], *(_with_row_dims(graph, op, *pair) for pair in stacks)]


def _with_row_dims(graph: Graph, op: LoopOp, stack: Tensor, target: TensorType) -> Tensor:
    """A runtime gives a stack of no rows 0 for each dim of a row that is not static."""
    is_own = [bool(op.bound_symbols & dims.symbols_of((dim,))) for dim in target.shape]
    if dims.is_static([dim for dim, own in zip(target.shape[1:], is_own[1:]) if not own]):
        return stack
    parts = [
        graph.op("Shape", stack, start=axis, end=axis + 1) if own else sizes.size(graph, dim)
        for axis, (dim, own) in enumerate(zip(target.shape, is_own))
    ]
    return graph.op("Reshape", stack, graph.op("Concat", *parts, axis=0), allowzero=1)
