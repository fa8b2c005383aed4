"""The dtypes of generated code, and how LLVM spells them and their numbers."""

import struct
from functools import cache

import numpy as np

from xrelay.dialects.dtypes import numpy_dtype

NARROW = ("float16", "bfloat16")
"""Values of these are only moved and cast. LLVM sees their bits, as integers."""
BITS = {
    "bool": 1,
    **{f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(NARROW, 16),
    "float32": 32,
    "float64": 64,
}
"""The dtypes that generated code computes with."""

SPELLINGS = {name: f"i{bits}" for name, bits in BITS.items()}
SPELLINGS |= {"float32": "float", "float64": "double", "pointer": "ptr"}


def wider(a: str, b: str) -> str:
    """The dtype of more bits, or else the first."""
    return b if BITS[b] > BITS[a] else a


@cache
def type_text(dtype: str, lanes: int = 1) -> str:
    return SPELLINGS[dtype] if lanes == 1 else f"<{lanes} x {SPELLINGS[dtype]}>"


def literal_text(number: float, dtype: str) -> str:
    if type(number) is int and -(1 << 31) < number < 1 << 31 and dtype in ("int64", "int32"):
        return str(number)  # as most are
    if dtype == "bool":
        return "true" if number else "false"
    if dtype in NARROW:
        return str(np.array(number, numpy_dtype(dtype)).view(np.int16))
    if dtype.startswith("float"):
        rounded = float(np.dtype(dtype).type(number))
        return f"0x{struct.pack('>d', rounded).hex()}"
    half = 1 << (BITS[dtype] - 1)
    return str((int(number) + half) % (2 * half) - half)
