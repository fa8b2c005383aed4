"""The Python builder, with Relay's op names: `relay.add`, `relay.nn.conv2d`, and so on.

module = relay.trace(lambda x: relay.nn.relu(x @ w + b), x=relay.tensor(("n", 8), "float32"))
"""

from typing import Any

from xrelay.dialects.language.specs import fn_type, ref_type
from xrelay.dialects.language.tracing import (
    Declaration,
    List,
    Option,
    Prelude,
    Tree,
    ascribe,
    closure,
    function,
    match,
    ref,
    ref_read,
    ref_write,
    tuple_,
)
from xrelay.dialects.tracing import Namespace, Value, const, dim, if_, tensor, trace
from xrelay.dialects.types import TypeVariable
from xrelay.runtime.values import Data

__all__ = [
    "Data",
    "List",
    "Option",
    "Tree",
    "Value",
    "ascribe",
    "closure",
    "const",
    "data_type",
    "dim",
    "fn_type",
    "function",
    "if_",
    "match",
    "prelude",
    "ref",
    "ref_read",
    "ref_type",
    "ref_write",
    "tensor",
    "trace",
    "tuple_",
    "type_var",
]

data_type, type_var, prelude = Declaration, TypeVariable, Prelude()
_OPS = Namespace()


def __getattr__(name: str) -> Any:
    return getattr(_OPS, name)


def __dir__() -> list[str]:
    return [*__all__, *dir(_OPS)]
