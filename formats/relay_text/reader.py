"""Reads Relay's text format into a module."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.errors import Error
from xrelay.dialects.process import nesting_room, paused_collector
from xrelay.formats.atomic import read_text
from xrelay.formats.importing import require_main
from xrelay.formats.relay_text.constants import Constants
from xrelay.formats.relay_text.declarations import Declarations
from xrelay.formats.relay_text.emission import ModuleEmitter
from xrelay.formats.relay_text.faults import SourceError
from xrelay.formats.relay_text.inference import Inference
from xrelay.formats.relay_text.lexical import scan
from xrelay.formats.relay_text.metadata import Metadata
from xrelay.formats.relay_text.operator_types import Relations
from xrelay.formats.relay_text.operators import OperatorReader
from xrelay.formats.relay_text.parser import parse
from xrelay.formats.relay_text.scopes import Resolver
from xrelay.formats.source_text import Source
from xrelay.passes.infer_shapes import infer_shapes, refine_inputs
from xrelay.passes.infer_shapes.inputs import Shapes


def read_relay_file(path: Path, shapes: Shapes, params: Mapping[str, Any]) -> ModuleOp:
    module = read_relay(read_text(path), str(path), params)
    require_main(module, path)
    if shapes:
        infer_shapes(module, shapes)
    else:
        refine_inputs(module)
    return module


def read_relay(text: str, filename: str, params: Mapping[str, Any] | None = None) -> ModuleOp:
    """Read a module, or a bare expression as `@main`.

    `params` maps names to arrays. A name is that of a parameter of `@main`, which then becomes a
    constant, or is `meta[relay.Constant][i]`, for a dump without its metadata.
    """
    if params is not None and not isinstance(params, Mapping):
        raise Error(f"params must map names to arrays, got {type(params).__name__}")
    source = Source(text, filename)
    try:
        with paused_collector(), nesting_room():
            return _read(source, params or {})
    except SourceError as error:
        raise source.error(error.at, error) from None


def _read(source: Source, params: Mapping[str, Any]) -> ModuleOp:
    code = scan(source.text)
    syntax = parse(code.text)
    metadata = Metadata(source.text, code.metadata_at)
    declarations = Declarations(ModuleOp([]), metadata, code.is_old)
    declarations.define(syntax.types)
    resolver = Resolver(source.text, declarations, Constants(code, metadata, params))
    operators = OperatorReader(code.is_old, metadata.tvm_version)
    typed = Inference(declarations, Relations(operators)).run(resolver.resolve(syntax))
    ModuleEmitter(source, declarations, operators).emit(typed)
    return declarations.module
