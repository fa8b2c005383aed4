"""Reads a target from TOML. docs/reference/targets.md describes the keys."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from xrelay.backend.limits import TYPE_KEYS, Limits, LimitTable
from xrelay.backend.target import Target
from xrelay.dialects.errors import Error, source_error, suggestion
from xrelay.dialects.ops import all_definitions, get_definition
from xrelay.dialects.other_names import own_name
from xrelay.formats.atomic import read_text

_KEYS: dict[str, tuple[type, str]] = {
    "name": (str, "a string"),
    "ops": (list, "a list of op names (their limits go under [limits.NAME])"),
    "limits": (dict, "a table for each op"),
    "patterns": (dict, "a table of patterns"),
    "bind_constants": (bool, "true or false"),
    "min_ops": (int, "an integer"),
    "quantized": (str, "'int8'"),
    "layout": (str, "'NHWC' or 'NCHW'"),
    "max_bytes": (int, "an integer"),
    "legalize": (bool, "true or false"),
}
_OPTIONS = _KEYS.keys() - {"name", "ops", "limits", "patterns"}
"""The keys that go to `Target` as they are."""


def read_target(path: Path) -> Target:
    text = read_text(path)
    try:
        return _target(tomllib.loads(text), path.stem)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(path, text, str(error)) from None
    except (Error, ValueError) as error:
        raise Error(f"{path}: {error}") from None
    except RecursionError:
        raise Error(f"{path}: it is nested too deeply") from None


def _syntax_error(path: Path, text: str, message: str) -> Error:
    """Shows the line, and names a character such as a curly quote or a no-break space."""
    if not (found := re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", message)):
        return Error(f"{path}: {message}")
    line, column = int(found[2]), int(found[3])
    source = text.split("\n")[line - 1]
    character = source[column - 1 : column]
    cause = found[1] if character.isascii() else f"unexpected character {character!r}"
    return source_error(str(path), line, column, source, cause)


def _target(table: dict[str, Any], default_name: str) -> Target:
    for key, value in table.items():
        if key not in _KEYS and key not in TYPE_KEYS:
            raise Error(f"unknown key '{key}'{suggestion(key, [*_KEYS, *TYPE_KEYS])}")
        if key in _KEYS and type(value) is not _KEYS[key][0]:
            raise Error(f"'{key}' must be {_KEYS[key][1]}, got {value!r}")
    name, ops = table.get("name", default_name), table.get("ops", [])
    if not all(isinstance(op, str) for op in ops):
        raise Error(f"'ops' must be {_KEYS['ops'][1]}")
    texts = dict(_dotted(table.get("patterns", {}), lambda key, value: not isinstance(value, dict)))
    shared = {key: table[key] for key in TYPE_KEYS if key in table}
    special = {}
    for op, entries in _dotted(table.get("limits", {}), _names_an_op):
        definition = get_definition(own_name(op))
        if not isinstance(entries, dict):
            raise Error(f"the limits of {op} must be a table")
        special[definition.name] = Limits(name, definition, _own_limits(table, shared | entries))
    limits = LimitTable(Limits(name, None, _own_limits(table, shared)), special)
    target = Target(
        name,
        dict.fromkeys(ops, limits.predicate),
        {key: (_pattern(key, text), limits.check) for key, text in texts.items()},
        **{key: table[key] for key in _OPTIONS if key in table},
    )
    used = {*target.ops, *map(own_name, re.findall(r"[\w.]+", " ".join(texts.values())))}
    if unused := sorted(special.keys() - used):
        raise Error(f"{unused[0]} has limits, but is in neither 'ops' nor a pattern")
    if "ops" not in table and "patterns" not in table:
        raise Error("a target needs 'ops' or 'patterns'")
    return target


def _own_limits(table: Mapping[str, Any], entries: dict[str, Any]) -> dict[str, Any]:
    """`quantized` sees to the dtypes of a unit, whose ops are written on floats."""
    dtypes, quantized = entries.get("dtypes"), table.get("quantized")
    if not quantized or not isinstance(dtypes, list):
        return entries
    if quantized not in dtypes:
        raise Error(f"'dtypes' must have \"{quantized}\", as the target is quantised")
    return {key: value for key, value in entries.items() if key != "dtypes"}


def _dotted(
    table: Mapping[str, Any], is_entry: Callable[[str, Any], bool], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """A table's entries. TOML reads a bare `nn.conv2d` as two keys, which this joins again."""
    for key, value in table.items():
        if is_entry(prefix + key, value):
            yield prefix + key, value
        else:
            yield from _dotted(value, is_entry, f"{prefix}{key}.")


def _names_an_op(key: str, value: Any) -> bool:
    is_family = any(name.startswith(f"{key}.") for name in all_definitions())
    return not (is_family and isinstance(value, dict))


def _pattern(name: str, text: Any) -> Any:
    from xrelay.patterns import parse_pattern

    if not isinstance(text, str):
        raise Error(f"pattern '{name}' must be a string, got {text!r}")
    try:
        return parse_pattern(text)
    except Error as error:
        raise Error(f"pattern '{name}': {error}") from None
