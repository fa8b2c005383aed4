"""Lowerings of ops to lazy tensors. Importing this package registers those of all its files."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
