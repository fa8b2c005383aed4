"""Writes the manual's tables of ops, from the definitions and the converters: `make docs`.

python docs/op_tables.py FOLDER
"""

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

import onnx
import tflite

from xrelay.dialects.calling import PYTHON_DEFAULTS
from xrelay.dialects.definition import REQUIRED, OpDef
from xrelay.dialects.dialect import relay_dialect
from xrelay.dialects.ir.syntax import format_literal
from xrelay.dialects.ops import all_definitions
from xrelay.formats.onnx import registry as onnx_registry
from xrelay.formats.onnx.schemas import body_opsets
from xrelay.formats.relay_text import operators as relay_text
from xrelay.formats.tflite import registry as tflite_registry
from xrelay.formats.torch import site as torch_registry

NOTICE = "<!-- `make docs` writes this page, with docs/op_tables.py. -->"

OPS = """\
Every op of the [dialect](dialect.md). The IR and the builder put `relay.` in front of a name.
[Op semantics](op-semantics.md) has edge cases, and `help(relay.take)` an op's whole description.

- An operand with `?` may be left out, and one with `...` stands for one or more.
- An attribute is shown with its default, as the IR writes it; one without a default must be given.
  One with `*` may also be a value that comes at run time. `""` and `none` mean that it is not set.
  Where the Python builder has another default, as Relay's had, that follows in parentheses.
- An op that *decomposes* is defined by simpler ops, so a target that takes those takes it too."""

IMPORTED_OPS = """\
What each reader takes. The pages on [ONNX](onnx.md#limits), [TFLite](tflite.md#operators),
[PyTorch](../guides/pytorch.md#ops) and [Relay text](relay-text.md#operators) say which uses of
these ops are refused."""


def pages() -> dict[str, str]:
    for name in ("onnx", "tflite", "torch"):
        import_module(f"xrelay.formats.{name}.converters")  # which registers them
    imported = {"ONNX": _onnx(), "TFLite": _tflite(), "PyTorch": _pytorch(), "Relay": _relay()}
    return {
        "ops.md": _page("Ops", OPS, _dialect()),
        "imported-ops.md": _page("Ops that are read", IMPORTED_OPS, imported),
    }


def _page(title: str, introduction: str, sections: dict[str, str]) -> str:
    parts = (f"## {heading}\n\n{text}" for heading, text in sections.items())
    return "\n\n".join((f"# {title}", NOTICE, introduction, *parts)) + "\n"


def _table(*rows: Iterable[str]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    header, *body = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join((header, "|---" * len(cells[0]) + "|", *body))


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _lists(title: str, groups: dict[str, list[str]]) -> str:
    return _table((title, "ops"), *((key, ", ".join(sorted(groups[key]))) for key in groups))


def _dialect() -> dict[str, str]:
    definitions = all_definitions()
    families: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for name in sorted(definitions, key=lambda name: ("." in name, name)):
        prefix = name.rpartition(".")[0]
        families[f"`{prefix}`" if prefix else "Without a prefix"].append(_row(definitions[name]))
    header = ("op", "operands", "attributes", "meaning", "decomposes")
    names = (op.name.removeprefix("relay.") for op in relay_dialect().operations)
    others = _code(sorted(name for name in names if name not in definitions))
    return {heading: _table(header, *rows) for heading, rows in families.items()} | {
        "Constants, control flow and data": f"{others}.\n\n"
        "Their syntax and meaning are in [the dialect](dialect.md#ops) and "
        "[the language](language.md#ops)."
    }


def _row(op: type[OpDef]) -> tuple[str, ...]:
    operands = (each.name + "..." * each.variadic + "?" * each.optional for each in op.operands)
    attributes = ", ".join(_attribute(op, name) for name in op.defaults)
    decomposes = "yes" if op.decompose else ""
    return f"`{op.name}`", _code(operands), attributes, _meaning(op), decomposes


def _attribute(op: type[OpDef], name: str) -> str:
    marked, default = f"{name}*" if name in op.runtime else name, op.defaults[name]
    text = f"`{marked}`" if default is REQUIRED else f"`{marked}={format_literal(default)}`"
    in_python = PYTHON_DEFAULTS.get(op.name, {})
    return f"{text} (`{format_literal(in_python[name])}`)" if name in in_python else text


def _meaning(op: type[OpDef]) -> str:
    """The first paragraph of the docstring. An op that is a function of numpy needs none."""
    if op.__doc__:
        return " ".join(inspect.cleandoc(op.__doc__).partition("\n\n")[0].split())
    if getattr(op.compute, "__module__", "numpy") != "numpy":
        raise ValueError(f"{op.__name__} needs a docstring that says what it computes")
    return f"numpy's `{op.compute.__name__}`."


def _onnx() -> str:
    schemas = {(each.domain, each.name): each for each in onnx.defs.get_all_schemas()}
    groups: dict[tuple[int, str], list[str]] = defaultdict(list)
    for key in schemas.keys() | onnx_registry.CONVERTERS.keys():
        domain, name = key
        if key in onnx_registry.TWINS:
            how, name = (0, "as one op"), f"{name} (`{onnx_registry.TWINS[key].name}`)"
        elif key in onnx_registry.CONVERTERS:
            how = (1, "by a converter")
        elif body_opsets(schemas[key]):
            how = (2, "as its function body")
        else:
            how = (3, "not read")
        groups[how[0], how[1] + (f", in `{domain}`" if domain else "")].append(name)
    return _lists("read", {key[1]: groups[key] for key in sorted(groups)})


def _tflite() -> str:
    no_operators = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
    built_in = {name for name in vars(tflite.BuiltinOperator) if name.isupper()} - no_operators
    read = tflite_registry.CONVERTERS.keys()
    groups = {"read": read & built_in, "read, custom": read - built_in, "not read": built_in - read}
    return _lists("kind", {kind: list(names) for kind, names in groups.items()})


def _pytorch() -> str:
    groups: dict[str, list[str]] = defaultdict(list)
    for whole in sorted(torch_registry.CONVERTERS | torch_registry.COMPLEX_CONVERTERS):
        namespace, _, name = whole.partition(".")
        groups[f"`{namespace}`"].append(f"`{name}`")
    introduction = "These are read directly. Most others are read through PyTorch's decompositions."
    return f"{introduction}\n\n{_lists('namespace', groups)}"


def _relay() -> str:
    further = sorted(set(relay_text.names()) - all_definitions().keys())
    twins = {name: relay_text.twin(name) for name in further}
    groups = {
        "as another op": [f"`{name}` (`{twins[name]}`)" for name in further if twins[name] != name],
        "as references, or dropped": [f"`{name}`" for name in further if twins[name] == name],
        "not read": [f"`{name}`" for name in relay_text.UNREAD],
    }
    return f"Each [tensor op](ops.md) is read under its own name.\n\n{_lists('read', groups)}"


if __name__ == "__main__":
    for name, text in pages().items():
        Path(sys.argv[1], name).write_text(text)
