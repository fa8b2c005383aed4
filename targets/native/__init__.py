"""The native target: a region becomes generated code. See docs/reference/native.md.

A saved executable imports only `loader`, so `target` and the compiler behind it load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xrelay.backend.target import Target

    target: Target


def __getattr__(name: str) -> Any:
    if name != "target":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return import_module(f"{__name__}.definition").target
