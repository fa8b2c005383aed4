"""Removes ops whose work nothing can observe, and private functions that nothing reaches."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from xrelay.analysis.uses import is_removable
from xrelay.dialects.functions import find_function, functions
from xrelay.dialects.graphs import postorder
from xrelay.dialects.ir.xdsl_internals import all_ops


def remove_dead_code(module: ModuleOp) -> None:
    for holder in module.ops:
        for op in reversed([op for region in holder.regions for op in all_ops(region)]):
            if all(result.first_use is None for result in op.results) and is_removable(op):
                Rewriter.erase_op(op)
    _remove_unreachable_functions(module)


def _remove_unreachable_functions(module: ModuleOp) -> None:
    private = StringAttr("private")
    roots = [op for op in module.ops if not isinstance(op, FuncOp) or op.sym_visibility != private]
    if len({function.sym_visibility == private for function in functions(module)}) < 2:
        return  # all are public, or none is: a library keeps its functions

    def named_by(user: Operation) -> Iterator[Operation]:
        for op in user.walk():
            for value in (*op.properties.values(), *op.attributes.values()):
                if isinstance(value, SymbolRefAttr) and (
                    target := find_function(module, value.root_reference.data)
                ):
                    yield target

    reached = set(postorder(roots, named_by))
    dead = [function for function in functions(module) if function not in reached]
    for function in dead:
        module.body.block.erase_op(function)
