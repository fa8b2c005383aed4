"""Gathering, scattering, searching and sorting."""

import ml_dtypes
from xdsl.ir import SSAValue

from xrelay.dialects.dtypes import FLOAT
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.elementwise import Add, Less, Where
from xrelay.dialects.ops.indexing import GatherNd, OneHot, ScatterNd
from xrelay.dialects.ops.movement import StridedSlice, Take
from xrelay.dialects.ops.overwriting import MatrixSetDiag, SparseToDense
from xrelay.dialects.ops.positions import SearchSorted
from xrelay.dialects.ops.reduce import Max
from xrelay.dialects.ops.reshape import ExpandDims
from xrelay.dialects.ops.sorting import Argwhere, TopK, Unique
from xrelay.formats.tflite.node import Node
from xrelay.formats.tflite.registry import FIRST, SECOND, converts, twin

twin("GATHER_ND", GatherNd, 2, FIRST, index_axis=-1)
twin("MATRIX_SET_DIAG", MatrixSetDiag)
twin("WHERE", Argwhere, dtype="int64")


@converts("GATHER", moves=FIRST)
def gather(node: Node) -> SSAValue:
    batch = node.option("BatchDims")
    batch += len(node.shape(1)) if batch < 0 else 0
    attributes = {"axis": node.option("Axis"), "batch_dims": batch, "mode": "raise"}
    return node.emit(Take, node[0], node.raw(1), **attributes)


@converts("EMBEDDING_LOOKUP", moves=SECOND)
def embedding_lookup(node: Node) -> SSAValue:
    return node.emit(Take, node[1], node.raw(0), axis=0, mode="raise")


@converts("ONE_HOT")
def one_hot(node: Node) -> SSAValue:
    values = (node.as_scalar(node[index]) for index in (2, 3))
    (depth,) = node.entries(1)
    return node.emit(OneHot, node.raw(0), *values, depth=depth, axis=node.option("Axis"))


@converts("SCATTER_ND", moves=SECOND)
def scatter(node: Node) -> SSAValue:
    """Updates of one element add up."""
    zeros = node.filled(node.argument(2), 0, node[1])
    mode = "max" if node.tensor(1).dtype == "bool" else "add"
    return node.emit(ScatterNd, zeros, node.raw(0), node[1], mode=mode, index_axis=-1)


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> SSAValue:
    default = node.as_scalar(node[3])
    return node.emit(SparseToDense, node.raw(0), node[2], default, output_shape=node.argument(1))


@converts("MATRIX_DIAG")
def diagonal_matrix(node: Node) -> SSAValue:
    zeros = node.filled((*node.shape(), node.shape()[-1]), 0, node[0])
    return node.emit(MatrixSetDiag, zeros, node[0])


@converts("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{how}" for how in ("SUM", "PROD", "MAX", "MIN")))
def reduce_segments(node: Node) -> SSAValue:
    """Rows with a negative id go to one more segment, which is dropped."""
    data, ids, dtype = node[0], node.raw(1), tensor_type(node[0]).dtype
    limits = ml_dtypes.finfo(dtype) if dtype in FLOAT else ml_dtypes.iinfo(dtype)
    starts = {"SUM": ("add", 0), "PROD": ("mul", 1), "MAX": ("max", limits.min)}
    mode, start = starts.get(node.operator.kind.rpartition("_")[2], ("min", limits.max))
    one, row = node.scalar(1, ids), node.shape()[len(node.shape(1)) :]
    count = node.raw(2) if node.has(2) else node.emit(Add, node.emit(Max, ids), one)
    count = node.as_scalar(count)
    ids = node.emit(Where, node.emit(Less, ids, node.scalar(0, ids)), count, ids)
    empty = node.filled((node.as_dim(count) + 1, *row), start, data)
    filled = node.emit(ScatterNd, empty, node.emit(ExpandDims, ids, axis=0), data, mode=mode)
    return node.emit(StridedSlice, filled, begin=[0], end=[-1])


@converts("BUCKETIZE")
def bucketize(node: Node) -> SSAValue:
    dtype = "float32" if node.tensor(0).dtype == "float32" else "float64"
    boundaries = node.constant(node.option("Boundaries"), dtype)
    return node.emit(SearchSorted, boundaries, node.cast(node.raw(0), dtype), right=True)


@converts("TOPK_V2")
def top_k(node: Node) -> list[SSAValue]:
    (k,) = node.entries(1)
    return list(node.emit_all(TopK, node[0], k=k, allowzero=True))


@converts("UNIQUE")
def unique(node: Node) -> list[SSAValue]:
    values, _, positions = node.emit_all(Unique, node[0], sorted=False, trim=True)
    return [values, positions]
