"""The tensor ops, one module for each family."""

import importlib
import pkgutil
from functools import cache

from xrelay.dialects.definition import DEFINITIONS, OpDef
from xrelay.dialects.errors import Error, suggestion


@cache
def all_definitions() -> dict[str, type[OpDef]]:
    """Every tensor op by Relay's name for it. The mapping grows as users define ops."""
    for family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{family.name}")
    return DEFINITIONS


def get_definition(name: str) -> type[OpDef]:
    definitions = all_definitions()
    if name not in definitions:
        raise Error(f"unknown op '{name}'{suggestion(name, definitions)}")
    return definitions[name]
