"""From text to a syntax tree. Lark's LALR parser builds it bottom up, so nothing recurses."""

import re
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from xrelay.formats.relay_text import tree
from xrelay.formats.relay_text.faults import SourceError
from xrelay.formats.relay_text.tree import Attribute, Body, Expr, Pattern, TypeSyntax, Variable

_INFIX = {
    "*": (3, "multiply"), "/": (3, "divide"), "+": (2, "add"), "-": (2, "subtract"),
    "<": (1, "less"), "<=": (1, "less_equal"), ">": (1, "greater"), ">=": (1, "greater_equal"),
    "==": (0, "equal"), "!=": (0, "not_equal"),
}  # fmt: skip
_WORDS = {"True": True, "False": False, "None": None, "nullptr": None, "?": None}
_NUMBER = re.compile(r"(-*)(inf|nan|.*?)([fiu]\d*)?")
_TERMINALS = {
    "LOCAL": "a %variable",
    "GLOBAL": "a @function",
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "a string",
    "$END": "the end of the text",
}
_CONTINUATIONS = {"INFIX", "FIELD", "CIRCUMFLEX", "OPEN"}
"""What may follow any expression, and so says nothing in a message."""


def parse(text: str) -> tree.Module:
    try:
        module: Any = _lark().parse(text)
    except UnexpectedCharacters as error:
        at = error.pos_in_stream or 0
        raise SourceError(at, f"unexpected character {text[at]!r}") from None
    except UnexpectedToken as error:
        token, expected = error.token, _describe(set(error.accepts or error.expected))
        if token.type == "$END":
            raise SourceError(
                len(text.rstrip()), f"expected {expected}, but the text ends"
            ) from None
        raise SourceError(_at(token), f"expected {expected}, got {token[:40]!r}") from None
    return module


def split_number(text: str, at: int) -> tuple[int | float, str]:
    """The value and the suffix of a number."""
    match = _NUMBER.fullmatch(text)
    assert match is not None
    signs, digits, suffix = match.groups("")
    if len(digits) > 400:
        raise SourceError(at, "this number is too long")
    value = int(digits) if digits.isdigit() and suffix[:1] != "f" else float(digits)
    return -value if len(signs) % 2 else value, suffix


@cache
def _lark() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", transformer=_TreeBuilder())


def _describe(terminals: set[str]) -> str:
    if {"LOCAL", "IF"} <= terminals:
        return "an expression"
    if "TENSOR" in terminals:
        return "a type"
    if "INFIX" in terminals:
        terminals = terminals - _CONTINUATIONS
    words = (_TERMINALS.get(t) or f"'{_lark().get_terminal(t).pattern.value}'" for t in terminals)
    return " or ".join(sorted(words))


def _at(token: Token) -> int:
    return token.start_pos or 0


def _natural(token: Token, text: str) -> int:
    value, _ = split_number(text, _at(token))
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise SourceError(_at(token), f"expected an integer of 0 or more, got {text}")
    return value


def _only(kind: Any, items: Any) -> list[Any]:
    return [item for item in items if isinstance(item, kind)]


def _operator(at: int, name: str, *operands: Expr) -> Expr:
    return tree.Call(at, operands=[tree.Name(at, name), *operands])


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Any]):
    """One method for each rule of the grammar."""

    def module(self, *items: Any) -> tree.Module:
        return tree.Module(_only(tree.TypeDefinition, items), _only(tree.FunctionDefinition, items))

    def bare_expression(self, expression: Expr) -> tree.Module:
        return tree.Module([], [], expression)

    def function_definition(self, name: Token, function: tree.Function) -> Any:
        function.at = _at(name)
        return tree.FunctionDefinition(_at(name), name[1:], function)

    def type_definition(self, name: Token, parameters: list[str], *constructors: Any) -> Any:
        return tree.TypeDefinition(_at(name), str(name), parameters, constructors)

    def constructor(self, name: Token, *fields: TypeSyntax) -> tree.Constructor:
        return tree.Constructor(_at(name), str(name), fields)

    def function(self, type_parameters: list[str], opening: Token, *rest: Any) -> Expr:
        *parameters, annotation, result = rest
        body, attributes = Body(result, _only(Variable, parameters)), _only(Attribute, parameters)
        return tree.Function(_at(opening), type_parameters, annotation, attributes, bodies=(body,))

    def type_parameters(self, *names: Token) -> list[str]:
        return list(map(str, names))

    def variable(self, name: Token, *rest: Any) -> Variable:
        return Variable(_at(name), len(name), rest[-1])

    # Expressions

    def sequence(self, *items: Expr) -> Expr:
        return tree.Block(items[-1].at, operands=list(items))

    def let(self, variable: Variable, value: Expr) -> Expr:
        return tree.Let(variable.at, variable, operands=[value])

    def graph_binding(self, name: Token, value: Expr) -> Expr:
        if not name[1:].isdigit():
            raise SourceError(_at(name), "only a number such as %0 can be bound without 'let'")
        return tree.GraphBinding(_at(name), name[1:], operands=[value])

    def discard(self, value: Expr) -> Expr:
        return tree.Let(value.at, operands=[value])

    def free_variable(self, variable: Variable) -> Expr:
        return tree.FreeVariable(variable.at, variable)

    def infix(self, first: Expr, *rest: Any) -> Expr:
        terms: list[Expr] = [first]
        signs: list[Token] = []

        def reduce(precedence: int) -> None:
            while signs and _INFIX[signs[-1]][0] >= precedence:
                sign = signs.pop()
                terms[-2:] = [_operator(_at(sign), _INFIX[sign][1], *terms[-2:])]

        for sign, term in zip(rest[::2], rest[1::2]):
            reduce(_INFIX[sign][0])
            signs.append(sign)
            terms.append(term)
        reduce(0)
        return terms[0]

    def local(self, name: Token) -> Expr:
        return tree.Local(_at(name), len(name))

    def global_name(self, name: Token) -> Expr:
        return tree.Global(_at(name), name[1:])

    def name(self, name: Token) -> Expr:
        return (tree.Literal if name in ("True", "False") else tree.Name)(_at(name), str(name))

    def literal(self, number: Token) -> Expr:
        return tree.Literal(_at(number), str(number))

    def meta(self, keyword: Token, key: Token, index: Token) -> tree.Meta:
        return tree.Meta(_at(keyword), str(key), _natural(index, index), (index.end_pos or 0) + 1)

    def call(self, *items: Any) -> Expr:
        return tree.Call(items[0].at, _only(Attribute, items), operands=_only(Expr, items))

    def projection(self, subject: Expr, index: Token) -> Expr:
        return tree.Projection(_at(index), _natural(index, index[1:]), operands=[subject])

    def ref_read(self, reference: Expr) -> Expr:
        return _operator(reference.at, "ref_read", reference)

    def ref_write(self, opening: Token, reference: Expr, value: Expr) -> Expr:
        return _operator(_at(opening), "ref_write", reference, value)

    def parenthesized(self, opening: Token, inner: Expr) -> Expr:
        return inner

    def tuple(self, opening: Token, *fields: Expr) -> Expr:
        return tree.Tuple(_at(opening), operands=list(fields))

    def branch(self, keyword: Token, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        return tree.If(_at(keyword), operands=[condition], bodies=(Body(then), Body(otherwise)))

    def match(self, keyword: Token, subject: Expr, *arms: Any) -> Expr:
        patterns, bodies = [arm[0] for arm in arms], [arm[1] for arm in arms]
        complete = keyword == "match"
        return tree.Match(_at(keyword), patterns, complete, operands=[subject], bodies=bodies)

    def arm(self, pattern: Pattern | Variable, result: Expr) -> Any:
        return pattern, Body(result)

    def constructor_pattern(self, name: Token, *fields: Pattern | Variable) -> Pattern:
        return Pattern(_at(name), str(name), fields)

    def tuple_pattern(self, opening: Token, *fields: Pattern | Variable) -> Pattern:
        return Pattern(_at(opening), "", fields)

    # Attributes

    def attribute(self, name: Token, value: Any) -> Attribute:
        return Attribute(_at(name), str(name), value)

    def number_value(self, number: Token) -> int | float:
        return split_number(number, _at(number))[0]

    def string_value(self, string: Token) -> str:
        return string[1:-1]

    def word_value(self, word: Token) -> Any:
        return _WORDS.get(word, str(word))

    def list_value(self, *items: Any) -> list[Any]:
        return list(items)

    # Types

    def named_type(self, name: Token, *args: TypeSyntax) -> TypeSyntax:
        return TypeSyntax(_at(name), str(name), args)

    def ref_type(self, opening: Token, contents: TypeSyntax) -> TypeSyntax:
        return TypeSyntax(_at(opening), "ref", (contents,))

    def tensor_type(self, *items: Any) -> TypeSyntax:
        def dim(item: Any) -> int | str | tree.Meta | None:
            if isinstance(item, tree.Meta):
                return item
            return _natural(item, item) if item.type == "NUMBER" else self.word_value(item)

        dtype = self.named_type(items[-1])
        return TypeSyntax(dtype.at, "Tensor", (dtype,), [dim(item) for item in items[:-1]])

    def parenthesized_type(self, opening: Token, inner: TypeSyntax) -> TypeSyntax:
        return TypeSyntax(_at(opening), "(T)", (inner,))

    def tuple_type(self, opening: Token, *fields: TypeSyntax) -> TypeSyntax:
        return TypeSyntax(_at(opening), "()", fields)

    def function_type(self, binds: list[str], opening: Token, *types: TypeSyntax) -> TypeSyntax:
        return TypeSyntax(_at(opening), "fn", types, binds=binds)
