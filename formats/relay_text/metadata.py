"""The metadata section: a JSON graph of TVM's objects, which `meta[key][index]` points into."""

import base64
import json
from typing import Any

from xrelay.dialects.errors import Error
from xrelay.formats.relay_text.faults import SourceError
from xrelay.formats.relay_text.params import read_tensor
from xrelay.formats.relay_text.tree import Meta

_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""What reading JSON of another form raises."""
_LARGEST_VALUE = 10_000
"""The most nodes in one attribute value. Nodes may be shared, or form a cycle."""


class Metadata:
    """Decodes only the entries that the program uses."""

    def __init__(self, text: str, at: int | None) -> None:
        self._table: dict[str, list[int]] = {}
        self._budget = 0
        self.tvm_version = ""
        if at is None:
            return
        try:
            self._graph = graph = json.loads(text[at:])
            self._nodes = graph["nodes"]
            root = self._node(graph["root"])
            for key, index in zip(root.get("keys", ()), root.get("data", ()), strict=True):
                self._table[key] = list(self._node(index).get("data", ()))
            self.tvm_version = str(graph.get("attrs", {}).get("tvm_version", ""))
        except json.JSONDecodeError as error:
            raise SourceError(at + error.pos, f"the metadata is not JSON: {error.msg}") from None
        except (*_DAMAGE, RecursionError):
            raise SourceError(at, "the metadata is not a table of TVM objects") from None

    def has(self, reference: Meta) -> bool:
        return reference.index < len(self._table.get(reference.key, ()))

    def __getitem__(self, reference: Meta) -> Any:
        """An array for a constant, a dict for an attribute record, or else a plain value."""
        if not self.has(reference):
            message = f"the text has no metadata for {reference}; dump it with show_meta_data=True"
            raise SourceError(reference.at, message)
        self._budget = _LARGEST_VALUE
        try:
            return self.decode(self._table[reference.key][reference.index])
        except Error as error:
            raise SourceError(reference.at, f"cannot read {reference}: {error}") from None
        except (*_DAMAGE, RecursionError):
            raise SourceError(reference.at, f"the metadata of {reference} is damaged") from None

    def _node(self, index: int | str) -> dict[str, Any]:
        if int(index) < 0:
            raise IndexError
        return self._nodes[int(index)]

    def decode(self, index: int | str) -> Any:
        self._budget -= 1
        if self._budget < 0:
            raise Error("it is too large")
        node = self._node(index)
        kind, fields = node["type_key"].rpartition(".")[2], node.get("attrs", {})
        match kind:
            case "" | "Any":
                return None
            case "Constant":
                record = self._graph["b64ndarrays"][int(fields["data"])]
                return read_tensor(base64.b64decode(record, validate=True))
            case "Array":
                return [self.decode(item) for item in node.get("data", ())]
            case "String" if "repr_b64" in node:
                return base64.b64decode(node["repr_b64"]).decode()
            case "String":
                return str(node.get("repr_str", ""))
            case "IntImm" | "UIntImm" | "FloatImm" | "StringImm":
                return {"FloatImm": float, "StringImm": str}.get(kind, int)(fields["value"])
            case "Var" | "SizeVar" | "Variable":
                name = str(fields["name"])
                return str(self.decode(name)) if name.isdigit() else name
        if not kind.endswith("Attrs"):
            raise Error(f"a {node['type_key']} is not supported here")
        return {name: Field(self, str(text)) for name, text in fields.items()}


class Field:
    """A field of an attribute record. Only its operator knows if "3" is a number or a node."""

    def __init__(self, metadata: Metadata, text: str) -> None:
        self._metadata, self._text = metadata, text

    def value(self, is_object: bool) -> Any:
        try:
            if is_object and self._text.isdigit():
                return self._metadata.decode(self._text)
        except (*_DAMAGE, RecursionError):
            raise Error("its attribute record in the metadata is damaged") from None
        for number in (int, float):
            try:
                return number(self._text)
            except ValueError:
                continue
        return self._text
