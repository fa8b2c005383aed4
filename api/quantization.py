"""`xrelay.quantize`."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from xrelay.compiling import preparing_passes
from xrelay.dialects.errors import Error, describe
from xrelay.dialects.functions import get_function
from xrelay.dialects.ir.dropped_weights import making_weights
from xrelay.dialects.ir.tensor_op import TensorOp
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.process import nesting_room
from xrelay.passes.infer_shapes import pin_usual_sizes
from xrelay.passes.quantize import quantize_module
from xrelay.passes.quantize.keeping import named_ops
from xrelay.passes.quantize.observing import Progress, Samples
from xrelay.passes.rewriting import transforming
from xrelay.pipeline import apply
from xrelay.runtime.arguments import Signature
from xrelay.runtime.interpreter import Program
from xrelay.target_lookup import TargetLike, resolve_targets


@making_weights("quantize")
def quantize(
    module: ModuleOp,
    calibration: Iterable[Mapping[str, Any]],
    target: TargetLike | None = None,
    keep_float: Iterable[str] = (),
    *,
    progress: Progress = lambda text: None,
) -> None:
    """Make a float model static int8, in place. Its inputs and outputs stay float.

    `calibration` gives samples as {input name: array}, and is read once. With an int8 `target`,
    all that it can take becomes int8. `keep_float` names nodes of the source, or kinds of op.
    `progress` is told each step. After an error the module is as it was.
    """
    signature = Signature(get_function(module))
    if isinstance(calibration, Mapping | str) or not isinstance(calibration, Iterable):
        raise Error(
            "'calibration' must be a list or a generator of samples, each {input name: array}; "
            f"got {type(calibration).__name__}"
        )
    resolved = None if target is None else resolve_targets([target])[0]
    with nesting_room(), tempfile.TemporaryFile() as file:
        verify_tensor_ops(module)
        for op in module.walk():
            if isinstance(op, TensorOp) and op.definition.name.startswith("qnn."):
                raise Error(f"the model is already quantised: it has {describe(op)}")
        is_kept = named_ops(module, keep_float)
        if signature.states:
            calibration, signature = _with_states(module, calibration, signature), signature.pure
        samples = Samples(calibration, signature, file, progress)
        private = module.clone()
        apply(private, "inline")
        apply(private, preparing_passes(private))
        with transforming(private):
            quantize_module(private, samples, resolved, is_kept, progress)
            if resolved is not None and resolved.static_shapes:
                pin_usual_sizes(private)
    module.body.detach_block(module.body.block)
    private.body.move_blocks(module.body)


def _with_states(
    module: ModuleOp, samples: Iterable[Any], signature: Signature
) -> Iterator[Mapping[str, Any]]:
    """Each sample, with the states that those before it leave while their shapes are the same."""
    states, program, shapes = signature.states, Program(module), None
    carried: Sequence[Any] = ()
    for number, sample in enumerate(samples, 1):
        try:
            if not isinstance(sample, Mapping):
                raise Error(f"must map the names of inputs to arrays, got {type(sample).__name__}")
            own = signature.order((), sample)
            previous, shapes = shapes, list(map(np.shape, own))
            if shapes != previous or states.empty_dims:
                carried = states.start(own)
            whole = {**sample, **dict(zip(states.names, carried))}
            carried = states.split(program.pure_call()(*own, *carried))[1]
        except Error as error:
            raise Error(f"calibration sample {number}: {error}") from error.__cause__
        yield whole
