"""Transformations of the relay dialect, and the description of a target."""

from importlib import import_module

from xdsl.passes import ModulePass

PASS_NAMES = (
    "infer-shapes",
    "specialize",
    "partial-eval",
    "simplify",
    "merge-composite",
    "annotate-target",
    "merge-compiler-regions",
    "partition-graph",
    "fuse-ops",
    "inline",
    "lower-shape-functions",
)


def pass_class(name: str) -> type[ModulePass]:
    """The pass `fuse-ops` is the class `FuseOps` in the module `fuse_ops`."""
    module = import_module(f"{__name__}.{name.replace('-', '_')}")
    return getattr(module, name.title().replace("-", ""))
