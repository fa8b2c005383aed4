"""`xrelay-opt`: xDSL's driver, with our formats, targets and error messages."""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import PassPipeline
from xdsl.utils.arg_spec import parse_spec
from xdsl.utils.exceptions import DiagnosticException
from xdsl.xdsl_opt_main import xDSLOptMain

from xrelay import files
from xrelay.dialects.errors import Error
from xrelay.dialects.ir.verify import verify
from xrelay.dialects.process import paused_collector
from xrelay.formats import registry
from xrelay.formats.atomic import decode_text, is_stream, protecting, require_not_input, write_file
from xrelay.formats.ir.saved import save_ir
from xrelay.formats.ir.text import parse_ir, print_ir, stored_constants
from xrelay.pipeline import resolve_passes
from xrelay.tools import options
from xrelay.tools.console import progress, run_program
from xrelay.universe import UNIVERSE

EXAMPLE = "xrelay-opt model.onnx -p simplify,fuse-ops -o fused.mlir"
INLINE_BYTES = 1 << 20
"""Constants of up to this total are printed in full into a pipe, so that it can be read back."""


class OptMain(xDSLOptMain):
    def register_all_frontends(self) -> None:
        super().register_all_frontends()
        for kind in (extension[1:] for extension in registry.READABLE):
            self.available_frontends[kind] = lambda chunk, kind=kind: self._read(kind, chunk)

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        options.add_accelerator(arg_parser)
        options.add_loading(arg_parser)
        arg_parser.prog, arg_parser.epilog = "xrelay-opt", f"example: {EXAMPLE}"
        passes = arg_parser._option_string_actions["-p"]  # noqa: SLF001 (argparse has no getter)
        names = ", ".join(UNIVERSE.all_passes)
        passes.help = f"passes, separated by commas: {names}, or any of xDSL's"

    def setup_pipeline(self) -> None:
        targets = options.targets(self.args, native=False) if self.args.accelerator else ()
        self.pipeline = PassPipeline(tuple(resolve_passes(self.args.passes, targets)))

    def run(self) -> None:
        """Unlike xDSL's, this writes the output file only once everything has succeeded."""
        if self.args.shrink:
            self._check_output(None, whole=False)
            return super().run()
        try:
            chunks, extension = self.prepare_input()
        except OSError as error:
            raise Error(f"cannot read {self.args.input_file}: {error.strerror}") from None
        except ValueError:
            known = registry.listing(registry.READABLE)
            raise Error(
                f"cannot read {self.args.input_file}: the extension must be {known}"
            ) from None
        self._check_output(extension, whole=len(chunks) == 1)
        output: str = self.args.output_file or ""
        texts: list[str] = []
        for chunk, self._first_line in chunks:
            try:
                with chunk, paused_collector(), progress("reading"), protecting([]):
                    module = self.parse_chunk(chunk, extension)
                    require_not_input(output)  # it may be the model's data
                assert module is not None
                self.apply_passes(module)
                if len(chunks) == 1 and self._saves():
                    return self._save(module, Path(output))
                texts.append(self.output_resulting_program(module))
            except (Error, DiagnosticException) as error:
                if not (self.args.verify_diagnostics or self.args.parsing_diagnostics):
                    raise Error(str(error).partition("\n\n")[0]) from None
                texts.append(f"error: {error}\n")
        if self.args.output_file is None:
            sys.stdout.write("// -----\n".join(texts))
        else:
            write_file(self.args.output_file, "// -----\n".join(texts))

    def _check_output(self, source: str | None, whole: bool) -> None:
        """`source` is the input's extension, and `whole` says that the output is one module."""
        path, args = self.args.output_file, self.args
        if path is None:
            return
        is_module = args.target == "mlir"
        allowed = [registry.IR, registry.TEXT] if is_module else [registry.TEXT]
        may_be_error = args.verify_diagnostics or args.parsing_diagnostics
        if is_module and whole and not may_be_error and (found := _exported_as(path)):
            allowed = [found]
        registry.require_extension(path, *allowed)
        is_rewrite = not may_be_error and f".{source}" in allowed[0].extensions
        inputs = [] if is_rewrite or args.input_file is None else [args.input_file]
        with protecting([*inputs, *options.input_files(args)]):
            require_not_input(path)

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        if self.args.input_file == "-":
            self.args.input_file = None
        self._first_line = 0
        stream, extension = super().get_input_stream()
        return stream, parse_spec(
            self.args.frontend
        ).name if self.args.frontend else extension.lower()

    def _read(self, kind: str, chunk: IO[bytes]) -> ModuleOp:
        name = self.get_input_name()
        params, signature = self.args.params, self.args.signature
        shapes = options.given_shapes(self.args)
        is_file = Path(name).suffix.lower() == f".{kind}" and not self.args.split_input_file
        if shapes or signature or kind not in ("mlir", "rly") or (params and kind == "mlir"):
            if not is_file:
                raise Error(
                    f"with these options or this format, the input must be one .{kind} file"
                )
            return files.load(name, shapes=shapes, params=params, signature=signature)
        text, before = decode_text(chunk.read(), name), self._first_line
        if kind == "rly":
            return files.read_program("\n" * before + text, name, params)
        return parse_ir(text, name, self.ctx, before + 1, not self.args.no_implicit_module)

    def apply_passes(self, prog: ModuleOp) -> None:
        passes = self.pipeline.passes
        self._verify(prog)
        for index, each in enumerate(passes):
            start = time.perf_counter()
            with progress(each.name):
                each.apply(self.ctx, prog)
            if self.args.time_passes:
                elapsed = time.perf_counter() - start
                print(f"Pass {each.name} took {elapsed:.4f} seconds", file=sys.stderr)
            self._verify(prog, f"after {each.name}: ")
            if self.args.print_between_passes and index + 1 < len(passes):
                print(f"IR after {each.name}:\n{print_ir(prog)}")

    def _verify(self, module: ModuleOp, prefix: str = "") -> None:
        try:
            if not self.args.disable_verify:
                verify(module)
        except Error as error:
            raise Error(f"{prefix}{error}") from None

    def _print_options(self) -> dict[str, Any]:
        return {
            "print_generic_format": self.args.print_op_generic,
            "print_properties_as_attributes": self.args.print_no_properties,
            "print_debuginfo": self.args.print_debuginfo,
        }

    def _saves(self) -> bool:
        path = self.args.output_file
        return self.args.target == "mlir" and path is not None and not is_stream(path)

    def _save(self, module: ModuleOp, path: Path) -> None:
        if _exported_as(path):
            files.save(module, path)
        else:
            save_ir(module, path, **self._print_options())

    def output_resulting_program(self, prog: ModuleOp) -> str:
        if self.args.target != "mlir" or self.args.syntax_highlight:
            return super().output_resulting_program(prog)
        stored = sum(each.data.nbytes for each in stored_constants(prog))
        if self.args.output_file is not None:  # and it can have no weights file
            return print_ir(prog, True, **self._print_options())
        piped = not sys.stdout.isatty()
        if piped and stored > INLINE_BYTES:
            print("xrelay-opt: weights are printed as keys; -o FILE saves them", file=sys.stderr)
        return print_ir(prog, piped and stored <= INLINE_BYTES, **self._print_options())


def _exported_as(path: Path | str) -> registry.Format | None:
    """The format other than IR that a module is written in under this name."""
    found = registry.format_of(path)
    return found if found and found.writer and found is not registry.IR else None


def main(argv: Sequence[str] | None = None) -> int:
    description = "Read a model or a program, run passes on it, and print or save the IR."
    return run_program("xrelay-opt", lambda: OptMain(description, argv).run())
