"""Fourier transforms and mel filters. The window functions come from their function bodies."""

from xdsl.ir import SSAValue

from xrelay.dialects.errors import Error
from xrelay.dialects.ops.creation import Arange, Dims
from xrelay.dialects.ops.elementwise import Add, Multiply, Subtract
from xrelay.dialects.ops.movement import Take
from xrelay.dialects.ops.reshape import ExpandDims
from xrelay.dialects.ops.spectral import Fft, MelWeightMatrix
from xrelay.formats.onnx.converters.indexing import scalar_argument
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts


@converts("DFT")
def dft(node: Node) -> SSAValue:
    flags = {name: node.attribute(name) for name in ("inverse", "onesided")}
    length, axis = scalar_argument(node, "dft_length"), scalar_argument(node, "axis", -2)
    return node.emit(Fft, node[0], length=length, axis=axis, **flags)


@converts("STFT")
def stft(node: Node) -> SSAValue:
    if node.rank() not in (2, 3):
        raise Error(f"the signal must be of rank 2 or 3, got {node.rank()}")
    signal = node[0] if node.rank() == 3 else node.emit(ExpandDims, node[0], axis=-1)
    samples, window = node.shape()[1], node.optional(2)
    if window is None and node.optional(3) is not None:
        length = node.cast(node.as_scalar(node[3]), "int64")
    else:
        length = node.emit(Dims, values=(samples,) if window is None else node.shape(2), shape=())
    stop = node.emit(Subtract, node.dim_value(samples + 1), length)
    starts = node.emit(Arange, stop=stop, step=scalar_argument(node, "frame_step"), dtype="int64")
    within = node.emit(Arange, stop=length, dtype="int64")
    indices = node.emit(Add, node.emit(ExpandDims, starts, axis=1), within)
    frames = node.emit(Take, signal, indices, axis=1, mode="raise")
    if window is not None:
        frames = node.emit(Multiply, frames, node.emit(ExpandDims, window, axis=1))
    return node.emit(Fft, frames, onesided=node.attribute("onesided"))


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> SSAValue:
    return node.emit(
        MelWeightMatrix,
        *map(node.as_scalar, node.tensors[2:]),
        bins=scalar_argument(node, "num_mel_bins"),
        length=scalar_argument(node, "dft_length"),
        dtype=node.dtype_attribute("output_datatype"),
    )
