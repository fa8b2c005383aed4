"""The manual's table of ONNX ops: `python -m xrelay.formats.onnx.op_table`."""

import onnx

from xrelay.formats.onnx import converters  # noqa: F401  (registers them)
from xrelay.formats.onnx.registry import CONVERTERS, TWINS
from xrelay.formats.onnx.schemas import body_opsets


def op_table() -> str:
    schemas = {(each.domain, each.name): each for each in onnx.defs.get_all_schemas()}
    groups: dict[str, list[str]] = {
        "One relay op": [],
        "One or more relay ops": [],
        "ONNX's function body": [],
        "Unsupported": [],
    }
    twins, converted, expanded, unsupported = groups.values()
    for key in sorted(schemas.keys() | CONVERTERS.keys()):
        name = ".".join(filter(None, key))
        if key in TWINS:
            twins.append(f"{name} (`{TWINS[key].name}`)")
        elif key in CONVERTERS:
            converted.append(name)
        else:
            (expanded if body_opsets(schemas[key]) else unsupported).append(name)
    rows = (f"| {how} | {', '.join(names)} |" for how, names in groups.items())
    return "\n".join(("| Read as | Ops |", "|---|---|", *rows))


if __name__ == "__main__":
    print(op_table())
