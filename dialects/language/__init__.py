"""Relay the language: tuples, loops, closures, references and data types.

`builder/programs.py` makes the ops, and `builder/prelude.py` has the standard types and functions.
"""

from xrelay.dialects.language.ascription import AscribeOp, OpenOp
from xrelay.dialects.language.closures import ApplyOp, ClosureOp
from xrelay.dialects.language.data import ConstructOp, DataTypeOp
from xrelay.dialects.language.loop import LoopOp
from xrelay.dialects.language.matching import MatchOp
from xrelay.dialects.language.references import RefOp, RefReadOp, RefWriteOp
from xrelay.dialects.language.tuples import ProjectOp, TupleOp
from xrelay.dialects.language.types import DataType, FnType, RefType, UnsizedType

__all__ = [
    "ApplyOp",
    "AscribeOp",
    "ClosureOp",
    "ConstructOp",
    "DataType",
    "DataTypeOp",
    "FnType",
    "LoopOp",
    "MatchOp",
    "OpenOp",
    "ProjectOp",
    "RefOp",
    "RefReadOp",
    "RefType",
    "RefWriteOp",
    "TupleOp",
    "UnsizedType",
]
