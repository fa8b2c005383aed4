"""Ops on tensors of strings."""

import re
from typing import Literal

import numpy as np

from xrelay.dialects import dims
from xrelay.dialects.definition import Example, OpDef, Operand
from xrelay.dialects.dtypes import Array
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.shape_rules import ShapeRules
from xrelay.dialects.ir.types import TensorType

_STRING = frozenset(("string",))
_ESCAPE_OR_SET = re.compile(r"\\.|\[(\^?\]?(?:\\.|[^\]\\])*)\]", re.DOTALL)


def _padded(rows: list[list[str]], padding: str, data: Array) -> Array:
    """The row of each element of the data, along a new axis."""
    most = max(map(len, rows), default=0)
    parts = np.array([row + [padding] * (most - len(row)) for row in rows], object)
    return parts.reshape(*data.shape, most)


class StringOp(OpDef):
    operands = (Operand("data", _STRING),)


class StringConcat(StringOp, name="string.concat"):
    """Join each pair of strings."""

    operands = (Operand("lhs", _STRING), Operand("rhs", _STRING))
    examples = (Example("string[n, 1]", "string[2]", result="string[n, 2]"),)

    def infer(self, rules: ShapeRules, lhs: TensorType, rhs: TensorType) -> TensorType:
        return lhs.with_shape(rules.broadcast(lhs.shape, rhs.shape))

    def compute(self, lhs: Array, rhs: Array) -> Array:
        return np.asarray(lhs + rhs, object)


class StringSplit(StringOp, name="string.split"):
    """The parts of each string, padded with empty ones, and their number.

    The empty delimiter splits at runs of white space.
    """

    examples = (Example("string[n]", maxsplit=1, result=("string[n, ?0]", "i64[n]")),)
    delimiter: str = ""
    maxsplit: int = -1

    def infer(self, rules: ShapeRules, data: TensorType) -> list[TensorType]:
        most = rules.fresh(self.maxsplit + 1 if self.maxsplit >= 0 else None)
        return [data.with_shape((*data.shape, most)), data.with_dtype("int64")]

    def compute(self, data: Array) -> list[Array]:
        rows = [text.split(self.delimiter or None, self.maxsplit) for text in data.flat]
        return [_padded(rows, "", data), np.reshape([len(row) for row in rows], data.shape)]


class StringNormalize(StringOp, name="string.normalize"):
    """Drop the stop words from a row of words and change their case. If none is left, "" is."""

    examples = (
        Example("string[1, n]", stopwords=("A",), case="upper", result="string[1, ?0]"),
        Example("string[n]", case="lower", result="string[max(n, 1)]"),
        Example("string[2, 2]", error="one row"),
    )
    stopwords: tuple[str, ...] = ()
    case: Literal["none", "lower", "upper"] = "none"
    is_case_sensitive: bool = False

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        if data.rank not in (1, 2):
            raise Error(f"the data must be of rank 1 or 2, got {data.rank}")
        rows = [rules.equal(dim, 1, "there is one row of words") for dim in data.shape[:-1]]
        most = dims.maximum(data.shape[-1], 1)
        return data.with_shape((*rows, rules.fresh(most) if self.stopwords else most))

    def compute(self, data: Array) -> Array:
        key = str if self.is_case_sensitive else str.lower
        change = {"none": str, "lower": str.lower, "upper": str.upper}[self.case]
        stopwords = set(map(key, self.stopwords))
        words = [change(word) for word in data.flat if key(word) not in stopwords]
        return np.array(words or [""], object).reshape(*data.shape[:-1], -1)


def _plain_set(found: re.Match[str]) -> str:
    """Python would read RE2's named classes as something else, and warns of `[` or `&&`."""
    if found[1] is None:
        return found[0]
    if re.search(r"\[:\^?\w+:$|(?<!\\)--", found[1]):
        raise re.error("a set holds a named class or '--'")
    members = re.sub(r"(\\.)|[\[&~|]", lambda each: each[1] or f"\\{each[0]}", found[1])
    return f"[{members}]"


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(_ESCAPE_OR_SET.sub(_plain_set, pattern), re.ASCII)
    except re.error as error:
        raise Error(f"the pattern {pattern!r} is not supported: {error}") from None


class FullMatch(StringOp, name="string.full_match"):
    """Whether a regular expression matches all of each string. Classes such as `\\w` are ASCII."""

    examples = (
        Example("string[n]", pattern=r"\w+", result="bool[n]"),
        Example("string[n]", pattern="[[:alpha:]]", error="not supported"),
    )
    pattern: str

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        _compiled(self.pattern)
        return data.with_dtype("bool")

    def compute(self, data: Array) -> Array:
        match = _compiled(self.pattern).fullmatch
        return np.reshape([match(text) is not None for text in data.flat], data.shape)


class Tokenize(StringOp, name="string.tokenize"):
    """The matches of a regular expression in each string, or with `between` the text between them.

    Tokens of fewer than `shortest` characters are dropped. `mark` puts the characters for the start
    and the end of a text around the others, and `padding` fills the rows.
    """

    examples = (Example("string[n]", pattern=r"\w+", result="string[n, ?0]"),)
    pattern: str
    between: bool = False
    shortest: int = 1
    mark: bool = False
    padding: str = ""

    def infer(self, rules: ShapeRules, data: TensorType) -> TensorType:
        _compiled(self.pattern)
        return data.with_shape((*data.shape, rules.fresh()))

    def compute(self, data: Array) -> Array:
        find = _compiled(self.pattern).finditer

        def tokens(text: str) -> list[str]:
            cuts = [cut for match in find(text) for cut in match.span()]
            cuts = [0, *cuts, len(text)] if self.between else cuts
            found = (text[begin:end] for begin, end in zip(cuts[::2], cuts[1::2]))
            kept = [token for token in found if len(token) >= max(self.shortest, 1)]
            return ["\x02", *kept, "\x03"] if self.mark else kept

        return _padded(list(map(tokens, data.flat)), self.padding, data)
