"""The rarer functions of floats."""

import math
from typing import ClassVar

import numpy as np

from xrelay.dialects.decomposition import Ops, Term
from xrelay.dialects.definition import Example, Fusion, OpDef, Operand
from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ops.elementwise import FloatUnary


class Tan(FloatUnary, name="tan"):
    compute = staticmethod(np.tan)


class Sinh(FloatUnary, name="sinh"):
    compute = staticmethod(np.sinh)


class Cosh(FloatUnary, name="cosh"):
    compute = staticmethod(np.cosh)


class Asin(FloatUnary, name="asin"):
    compute = staticmethod(np.arcsin)


class Acos(FloatUnary, name="acos"):
    compute = staticmethod(np.arccos)


class Atan(FloatUnary, name="atan"):
    compute = staticmethod(np.arctan)


class Atan2(OpDef, name="atan2", fusion=Fusion.BROADCAST):
    """The angle of the point (x, y), from -pi to pi. The sign of a zero counts."""

    operands = (Operand("y", FLOAT), Operand("x", like="y"))
    examples = (Example("f32[n, 3]", "f32[3]", result="f32[n, 3]"),)
    compute = staticmethod(np.arctan2)

    def decompose(self, relay: Ops, y: Term, x: Term) -> Term:
        def is_negative(value: Term) -> Term:
            return value + 1 / value < 0

        one = relay.const(1, x.dtype)
        both_zero, both_endless = (
            relay.equal(abs(x) + abs(y), 0),
            relay.isinf(relay.minimum(abs(x), abs(y))),
        )
        rise = relay.where(both_endless, one, abs(y))
        acute = relay.atan(
            rise / relay.where(relay.logical_or(both_zero, both_endless), one, abs(x))
        )
        angle = relay.where(is_negative(x), math.pi - acute, acute)
        return relay.where(is_negative(y), -angle, angle)


class Asinh(FloatUnary, name="asinh"):
    compute = staticmethod(np.arcsinh)


class Acosh(FloatUnary, name="acosh"):
    compute = staticmethod(np.arccosh)


class Atanh(FloatUnary, name="atanh"):
    compute = staticmethod(np.arctanh)


class Expm1(FloatUnary, name="expm1"):
    compute = staticmethod(np.expm1)

    def decompose(self, relay: Ops, data: Term) -> Term:
        """`exp(x) - 1` cancels near 0, and this identity does not."""
        return relay.tanh(data / 2) * (relay.exp(data) + 1)


class Log1p(FloatUnary, name="log1p"):
    compute = staticmethod(np.log1p)

    def decompose(self, relay: Ops, data: Term) -> Term:
        """The quotient makes up for the rounding of `1 + x`."""
        total = data + 1
        plain = relay.log(total)
        corrected = relay.where(data > 1, plain, plain * data / (total - 1))
        return relay.where(relay.equal(total, 1), data, corrected)


class Logarithm(FloatUnary):
    base: ClassVar[int]

    def parts(self, relay: Ops, data: Term) -> Term:
        """A whole power of the base gives a whole number, which the quotient alone can miss."""
        x = data.widened()
        quotient = relay.log(x) / math.log(self.base)
        whole = relay.round(quotient, ties="even")
        return relay.where(relay.equal(self.base**whole, x), whole, quotient)


class Log2(Logarithm, name="log2"):
    """The logarithm to base 2. A whole power of 2 gives a whole number."""

    base, compute, decompose = 2, staticmethod(np.log2), Logarithm.parts


class Log10(Logarithm, name="log10"):
    """The logarithm to base 10. A whole power of 10 gives a whole number."""

    base, compute, decompose = 10, staticmethod(np.log10), Logarithm.parts
