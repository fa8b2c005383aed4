"""Patterns as text, for target files. The text is parsed as Python's syntax but never run.

    s = add(x, y); add(add(x, s), s)

A free name is a wildcard, and the same name is the same value.
docs/reference/patterns.md has the rest.
"""

import ast
from typing import Any

from xrelay.dialects.errors import Error
from xrelay.patterns.pattern import (
    AltPattern,
    ConstantPattern,
    DominatorPattern,
    OpPattern,
    Pattern,
    VariadicPattern,
    WildcardPattern,
)
from xrelay.patterns.structure import RootsPattern

LONGEST_TEXT = 10_000
DEEPEST = 100

_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def parse_pattern(text: str) -> Pattern:
    """The pattern that a text such as `nn.relu(add(x, y))` describes."""
    if not isinstance(text, str) or len(text) > LONGEST_TEXT:
        raise Error(f"a pattern must be a text of at most {LONGEST_TEXT} characters")
    source = "\n".join(line.strip() for line in text.splitlines())
    try:
        statements = ast.parse(source).body
    except SyntaxError as error:
        place = f" at line {error.lineno}, column {error.offset}" if error.offset else ""
        raise Error(f"the pattern is malformed{place}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise Error("the pattern is malformed or nested too deeply") from None
    return _Reader(source).read(statements)


class _Reader:
    def __init__(self, source: str) -> None:
        self.source, self.names = source, dict[str, Pattern]()
        self.depths: dict[str, int] = {}
        self.deepest = 0

    def read(self, statements: list[ast.stmt]) -> Pattern:
        if not statements or not isinstance(last := statements[-1], ast.Expr):
            raise Error("a pattern must end in an expression, such as nn.relu(add(x, y))")
        for statement in statements[:-1]:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self.deepest = 0
                    pattern = self.pattern(value, 0).named(name)
                    if name in self.names or name in ("_", "const"):
                        raise Error(f"the name '{name}' is already in use")
                    self.names[name], self.depths[name] = pattern, self.deepest + 1
                case _:
                    raise self.unexpected(statement, "name = pattern")
        if isinstance(last.value, ast.Tuple):
            return RootsPattern(*(self.pattern(each, 1) for each in last.value.elts))
        return self.pattern(last.value, 0)

    def pattern(self, node: ast.expr, depth: int) -> Pattern:
        below = self.depths.get(node.id, 0) if isinstance(node, ast.Name) else 0
        self.deepest = max(self.deepest, depth + below)
        if self.deepest > DEEPEST:
            raise Error(f"the pattern is nested more than {DEEPEST} deep")
        match node:
            case ast.Name(id="_"):
                return WildcardPattern()
            case ast.Name(id="const"):
                return ConstantPattern()
            case ast.Name(id=name):
                return self.names.setdefault(name, WildcardPattern(name))
            case ast.BinOp(left, ast.BitOr(), right):
                return AltPattern(self.pattern(left, depth + 1), self.pattern(right, depth + 1))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                callee = OpPattern(_OPERATORS[type(operator)])
                return callee(self.pattern(left, depth + 1), self.pattern(right, depth + 1))
            case ast.Subscript(value, ast.Constant(int(index))):
                return self.pattern(value, depth + 1)[index]
            case ast.Call():
                return self.call(node, depth + 1)
            case ast.Constant(int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant()):
                return ConstantPattern(self.literal(node))
        raise self.unexpected(node, "a pattern")

    def call(self, node: ast.Call, depth: int) -> Pattern:
        args = [self.operand(arg, depth) for arg in node.args]
        match node:
            case ast.Call(ast.Name(id="dominates"), _, []):
                if len(args) != 3:
                    raise Error("dominates takes a parent, a path and a child")
                return DominatorPattern(*args)
        if any(keyword.arg is None for keyword in node.keywords):
            raise self.unexpected(node, "attribute=value")
        attributes = {str(keyword.arg): self.literal(keyword.value) for keyword in node.keywords}
        pattern = self.callee(node.func, depth)(*args)
        return pattern.has_attr(attributes) if attributes else pattern

    def operand(self, node: ast.expr, depth: int) -> Pattern:
        match node:
            case ast.Constant(value) if value is Ellipsis:
                return VariadicPattern(WildcardPattern())
            case ast.Starred(value):
                return VariadicPattern(self.pattern(value, depth + 1))
        return self.pattern(node, depth)

    def callee(self, node: ast.expr, depth: int) -> Pattern:
        if depth > DEEPEST:
            raise Error(f"the pattern is nested more than {DEEPEST} deep")
        match node:
            case ast.Name(id="_"):
                return WildcardPattern()
            case ast.BinOp(left, ast.BitOr(), right):
                return AltPattern(self.callee(left, depth + 1), self.callee(right, depth + 1))
        words, part = [], node
        while isinstance(part, ast.Attribute):
            words.append(part.attr)
            part = part.value
        if not isinstance(part, ast.Name):
            raise self.unexpected(node, "the name of an op")
        return OpPattern(".".join((part.id, *reversed(words))))

    def literal(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value) if isinstance(value, int | float | str | None):
                return value
            case ast.Name(id=word) if word in _WORDS:
                return _WORDS[word]
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) | ast.Name(id="inf")):
                return -self.literal(node.operand)
            case ast.List(items) | ast.Tuple(items):
                return tuple(map(self.literal, items))
        raise self.unexpected(node, "a number, a string or a list")

    def unexpected(self, node: ast.AST, wanted: str) -> Error:
        return Error(f"expected {wanted}, found '{ast.get_source_segment(self.source, node)}'")
