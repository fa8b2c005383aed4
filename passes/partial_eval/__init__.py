"""`partial-eval`: do now whatever does not depend on the inputs.

1. The evaluator walks `@main` over partial values, and builds its residual body. It folds tensor
   ops, takes known branches, unfolds calls and keeps a store of the references.
2. Each function that is still called gets a residual body too, for unknown arguments.
3. In a new module of these functions, rules reduce what is left and remove dead writes.
4. A constant that is all that a parameter ever gets moves into its function.
5. If that module differs from the old one, a pattern puts its bodies in place.
"""

import sys
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xrelay.dialects import functions
from xrelay.dialects.builder import programs
from xrelay.dialects.errors import Error
from xrelay.dialects.graphs import complete
from xrelay.dialects.ir.core import GuardOp
from xrelay.dialects.ir.shape_rules import decide
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.passes.partial_eval.cleanup import clean_up
from xrelay.passes.partial_eval.constant_parameters import bind_constant_parameters
from xrelay.passes.partial_eval.evaluator import Abandoned, Evaluator
from xrelay.passes.partial_eval.module_facts import ModuleFacts, is_opaque, op_count
from xrelay.passes.partial_eval.replacement import take_over
from xrelay.passes.partial_eval.unfolding import Budget, GaveUp, Unfolder
from xrelay.passes.rewriting import RelayPass
from xrelay.passes.simplify.dead_code import remove_dead_code

__all__ = ["Budget", "EvaluatePartially", "GaveUp", "PartialEval", "partial_eval"]


@dataclass(frozen=True)
class PartialEval(RelayPass):
    """Evaluate what is known early: `partial-eval{max_ops=100 report=true}`."""

    name = "partial-eval"

    max_steps: int = Budget.max_steps
    max_ops: int = Budget.max_ops
    max_elements: int = Budget.max_elements
    report: bool = False

    def run(self, module: ModuleOp) -> None:
        gave_up = partial_eval(module, Budget(self.max_steps, self.max_ops, self.max_elements))
        for entry in gave_up if self.report else ():
            print(f"partial-eval left the {entry}", file=sys.stderr)


def partial_eval(module: ModuleOp, budget: Budget | None = None) -> list[GaveUp]:
    """Evaluate the module in place, and say where work was left to the run."""
    verify_tensor_ops(module)
    functions.erase_shape_functions(module)
    pattern = EvaluatePartially(budget or Budget())
    if (first := _first_function(module)) is not None:
        pattern.match_and_rewrite(first, PatternRewriter(first))
    return pattern.gave_up


class EvaluatePartially(RewritePattern):
    """Evaluates a module when it is offered the first function, since calls tie them together.

    It leaves its own result alone, for with a fresh budget it might unfold more for ever.
    """

    def __init__(self, budget: Budget | None = None) -> None:
        self.budget = budget or Budget()
        for name, limit in vars(self.budget).items():
            if limit < 0:
                raise Error(f"{name} must be 0 or more, got {limit}")
        self.gave_up: list[GaveUp] = []
        """Where the latest evaluation left work to the run."""
        self._result: list[object] = []

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, FuncOp) or not isinstance(module := op.parent_op(), ModuleOp):
            return
        if op is not _first_function(module) or (self._result and self._result == _state(module)):
            return
        with nesting_room(), paused_collector():
            unfolder = Unfolder(self.budget, op_count(module))
            residual = _residual_module(ModuleFacts(module), unfolder)
            clean_up(residual)
            if bind_constant_parameters(residual):
                remove_dead_code(residual)
            take_over(module, residual, rewriter)
            self.gave_up, self._result = list(dict.fromkeys(unfolder.gave_up)), _state(module)


def _first_function(module: ModuleOp) -> FuncOp | None:
    program = (op for op in module.ops if functions.SHAPE_OF not in op.attributes)
    return next((op for op in program if isinstance(op, FuncOp)), None)


def _state(module: ModuleOp) -> list[object]:
    """Equal for as long as no op is edited."""
    return [(op, *op.operands, *op.properties.values()) for op in module.walk()]


def _residual_module(source: ModuleFacts, unfolder: Unfolder) -> ModuleOp:
    everything = list(functions.functions(source.module))
    pending = [each for each in everything if each.sym_visibility != StringAttr("private")]
    pending = pending or everything
    seen, residuals = set(pending), dict[Operation, Operation]()
    for function in pending:
        residual = None if is_opaque(function) else _evaluate(function, source, unfolder)
        for callee in functions.references(residual or function):
            if callee not in seen:
                seen.add(callee)
                pending.append(callee)
        if residual is not None:
            residual.detach()
            _name_like(residual, function)
            residuals[function] = residual
    kept = (op for op in source.module.ops if op in seen or not isinstance(op, FuncOp))
    return ModuleOp([residuals.get(op) or op.clone() for op in kept])


def _name_like(residual: FuncOp, function: FuncOp) -> None:
    block = residual.body.block
    residual.properties, residual.location = dict(function.properties), function.location
    functions.update_signature(residual)
    for before, after in zip(function.body.block.args, block.args):
        after.name_hint = before.name_hint
    fails = any(isinstance(op, GuardOp) and decide(op.condition) is False for op in block.ops)
    if not fails and functions.LAZY not in function.attributes:
        del residual.attributes[functions.LAZY]


def _evaluate(function: FuncOp, source: ModuleFacts, unfolder: Unfolder) -> FuncOp | None:
    """A new function at the end of the module, or None if the old one must stay as it is."""
    residual = FuncOp("", function.function_type)
    # What is known may prove that an op fails. That is the run's to report, so it gets a guard.
    residual.attributes = {**function.attributes, functions.LAZY: UnitAttr()}
    source.module.body.block.add_op(residual)
    evaluator = Evaluator(source, unfolder, residual)
    try:
        results = complete(evaluator.function(function))
        if function in source.called:
            programs.finish_declared(evaluator.builder, residual, results)
        else:
            functions.finish_function(residual, results)
    except (Abandoned, Error) as error:
        source.module.body.block.erase_op(residual, safe_erase=False)
        unfolder.note(function, f"it would fail: {error}", f"body of @{function.sym_name.data}")
        return None
    evaluator.residual.close()
    return residual
