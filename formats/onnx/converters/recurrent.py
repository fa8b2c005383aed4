"""RNN, GRU and LSTM."""

from xdsl.ir import SSAValue

from xrelay.dialects.errors import Error
from xrelay.dialects.ir.types import tensor_type
from xrelay.dialects.ops.creation import Full
from xrelay.dialects.ops.movement import Transpose
from xrelay.dialects.ops.recurrent import Gru, Lstm, Rnn
from xrelay.formats.onnx.node import Node
from xrelay.formats.onnx.registry import converts


@converts("RNN", "GRU", "LSTM")
def recurrent(node: Node) -> list[SSAValue]:
    definition = {"RNN": Rnn, "GRU": Gru, "LSTM": Lstm}[node.op_type]
    if (node.rank(0), node.rank(2)) != (3, 3):
        raise Error("the data and the weights must be of rank 3")
    batch_first = node.attribute("layout", 0)

    def swapped(value: SSAValue, axes: tuple[int, ...] = (1, 0, 2)) -> SSAValue:
        return node.emit(Transpose, value, axes=axes) if batch_first else value

    data = swapped(node[0])
    (steps, batch, _), (directions, rows, hidden) = tensor_type(data).shape, node.shape(2)
    bias = node.filled((directions, 2 * rows), 0, data) if node.optional(3) is None else node[3]
    if (lengths := node.optional(4)) is None:
        lengths = node.emit(Full, node.dim_value(steps, "int32"), shape=(batch,))
    shape, given = (directions, batch, hidden), range(5, 5 + definition.state_count)
    states = [swapped(node[i]) if node.optional(i) else node.filled(shape, 0, data) for i in given]
    peepholes = [] if node.optional(7) is None else [node[7]]
    attributes = {
        name: node.attributes[name] for name in definition.defaults if name in node.attributes
    }
    operands = data, node[1], node[2], bias, lengths, *states, *peepholes
    outputs, *finals = node.emit_all(definition, *operands, **attributes)
    return [swapped(outputs, (2, 0, 1, 3)), *map(swapped, finals)]
