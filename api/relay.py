"""The Python builder, with Relay's op names: `relay.add`, `relay.nn.conv2d`, and so on.

module = relay.trace(lambda x: relay.nn.relu(x @ w + b), x=relay.tensor(("n", 8), "float32"))
"""

from typing import Any

from xrelay.dialects.tracing import Namespace, Value, const, dim, if_, tensor, trace

__all__ = ["Value", "const", "dim", "if_", "tensor", "trace"]

_OPS = Namespace()


def __getattr__(name: str) -> Any:
    return getattr(_OPS, name)


def __dir__() -> list[str]:
    return [*__all__, *dir(_OPS)]
