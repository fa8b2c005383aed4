"""Output shapes from input shapes, without running the model."""

from xdsl.dialects.builtin import ModuleOp

from xrelay.dialects.functions import get_function
from xrelay.dialects.ir.verify import verify_tensor_ops
from xrelay.dialects.process import nesting_room
from xrelay.passes.shape_function import ShapeFunction


@nesting_room()
def shape_function(module: ModuleOp, name: str = "main") -> ShapeFunction:
    """A function from a shape for each input to the list of output shapes.

    A dim that the data decides is None. Shapes that break a guard raise `xrelay.Error`. The module
    is left as it is.
    """
    function = get_function(module, name)
    verify_tensor_ops(module)
    return ShapeFunction(function)
