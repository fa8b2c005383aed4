"""The rarer functions of one float."""

import numpy as np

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


class Asinh(FloatUnary, name="asinh"):
    compute = staticmethod(np.arcsinh)


class Acosh(FloatUnary, name="acosh"):
    compute = staticmethod(np.arccosh)


class Atanh(FloatUnary, name="atanh"):
    compute = staticmethod(np.arctanh)


class Expm1(FloatUnary, name="expm1"):
    compute = staticmethod(np.expm1)


class Log1p(FloatUnary, name="log1p"):
    compute = staticmethod(np.log1p)
