"""`specialize`: fix some inputs or dims of `@main`, and evaluate what that makes known."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from xrelay.dialects import functions
from xrelay.dialects.builder import programs
from xrelay.dialects.builder.graph import Builder
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.ir.types import TensorType, TupleType, describe_type, symbols_in
from xrelay.dialects.language import DataType, UnsizedType
from xrelay.dialects.language.data import definition_of
from xrelay.dialects.process import nesting_room
from xrelay.passes.infer_shapes import InferShapes, infer_shapes
from xrelay.passes.infer_shapes.inputs import Shapes
from xrelay.passes.partial_eval import Budget, partial_eval
from xrelay.passes.partial_eval.constant_parameters import entry_builder, replace_parameters
from xrelay.passes.rewriting import RelayPass
from xrelay.runtime.arguments import Signature
from xrelay.runtime.values import Data, rebuild

_WORDS = {"true": True, "false": False}


@dataclass(frozen=True)
class Specialize(RelayPass):
    """Fix inputs and dims: `specialize{args="k=5","xs=[1, 2]" dims="n=4" shapes="x=1x3"}`."""

    name = "specialize"

    args: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()

    def run(self, module: ModuleOp) -> None:
        arguments = dict(map(_read_argument, self.args))
        InferShapes(self.dims, self.shapes).run(module)
        bind_arguments(module, arguments)
        partial_eval(module)


@making_weights("specialize")
def specialize(
    module: ModuleOp,
    arguments: Mapping[str, Any] | None = None,
    /,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Shapes | None = None,
    budget: Budget | None = None,
    **named: Any,
) -> ModuleOp:
    """A copy of the module for known inputs, dims or input shapes. It takes the other inputs.

    Inputs go by keyword, or in a mapping if a name is `dims`, `shapes` or `budget`.
    """
    functions.require_module(module)
    with nesting_room():
        special = module.clone()
        infer_shapes(special, shapes, dims)
        bind_arguments(special, {**(arguments or {}), **named})
        partial_eval(special, budget)
    return special


def bind_arguments(module: ModuleOp, arguments: Mapping[str, Any]) -> None:
    """Make constants of some inputs of `@main`, and pin the dims that they show."""
    if not arguments:
        return
    main = functions.get_function(module)
    if any(main in functions.references(each) for each in functions.functions(module)):
        raise Error("cannot fix an input of @main, because the program calls @main")
    values, sizes = Signature(main).bind_some(arguments)
    infer_shapes(module, sizes=sizes)
    builder, inputs = entry_builder(main), zip(functions.input_names(main), main.body.block.args)
    known = {a.index: _embed(builder, n, a.type, values[n]) for n, a in inputs if n in values}
    replace_parameters(main, known)
    remaining = symbols_in(functions.declared_types(main))
    listed = functions.get_names(main, functions.DIMS)
    functions.set_names(main, functions.DIMS, [name for name in listed if name in remaining])


def _embed(builder: Builder, name: str, target: Attribute, value: Any) -> SSAValue:
    def expand(item: tuple[Attribute, Any]) -> tuple[Sequence[Any], Any]:
        part, contents = item
        if isinstance(part, TensorType | UnsizedType):
            return (), lambda _: programs.coerce(builder, builder.constant(contents), part)
        if isinstance(part, TupleType):
            return list(zip(part.children, contents)), lambda f: programs.make_tuple(builder, f)
        if not isinstance(part, DataType):
            raise Error(f"cannot fix input '{name}', which has the type {describe_type(part)}")
        head = contents.constructor
        fields = definition_of(programs.module_of(builder), part).fields(head, part)
        children = list(zip(fields, contents.fields))
        return children, lambda parts: programs.construct(builder, head, parts, part)

    return rebuild((target, value), expand)


def _read_argument(text: str) -> tuple[str, Any]:
    """`name=value`, where the value is a Python literal that may call constructors."""

    def convert(node: ast.expr) -> Any:
        match node:
            case ast.Call(ast.Name(constructor), fields, []):
                return Data(constructor, *map(convert, fields))
            case ast.Name(word):
                return _WORDS[word] if word in _WORDS else Data(word)
            case ast.List(items):
                return [convert(item) for item in items]
            case ast.Tuple(items):
                return tuple(map(convert, items))
        return ast.literal_eval(node)

    name, _, value = text.partition("=")
    try:
        return name.strip(), convert(ast.parse(value.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, MemoryError):
        raise Error(f"expected a name and a value, as in \"k=5\", got '{text}'") from None
