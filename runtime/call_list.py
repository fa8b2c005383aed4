"""Runs a host program that is only guards, constants and calls of regions, without the IR.

It takes only arrays that pass every check. All else is left to the interpreter, which converts
what it can and has the words for the rest.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from xrelay.dialects.dtypes import Array, numpy_dtype
from xrelay.runtime.tensors import PlainDim, PlainType, bind_symbols, owned, size_at

Kernel = Callable[[Sequence[Array], Mapping[str, int]], Sequence[Array]]
"""Stands in for a function: takes its arguments and the sizes of its symbols, gives its results."""
Call = tuple[str, Sequence[int], Mapping[str, PlainDim], Sequence[int]]
"""A region, its arguments, the dims that it is passed, and the values to drop after it."""


class CallList:
    """Values are numbered: the inputs, the constants, then the results of each call.

    `vars` of it is plain data, from which it can be made again. A constant is its dtype, its shape,
    the shape that is broadcast to that, and its bytes.
    """

    def __init__(
        self,
        inputs: Sequence[PlainType],
        guards: Sequence[PlainDim],
        constants: Sequence[tuple[str, Sequence[int], Sequence[int], Array]],
        calls: Sequence[Call],
        results: Sequence[int],
    ) -> None:
        self.inputs, self.guards, self.constants = inputs, guards, constants
        self.calls, self.results = calls, results
        for *_, data in constants:
            data.flags.writeable = False

    def passed_sizes(self, args: Sequence[Any]) -> list[dict[str, int]] | None:
        """What each call is passed, or None if the arguments are not exactly as declared."""
        if len(args) != len(self.inputs):
            return None
        if any(type(arg) is not np.ndarray for arg in args):
            return None
        sizes: dict[str, int] = {}
        pairs = zip(self.inputs, [(arg.dtype, arg.shape) for arg in args])
        distinct = [pair for pair, _ in groupby(pairs)]  # a decoder has many that are alike
        for (_, shape), (_, given) in distinct:
            bind_symbols(shape, given, sizes)
        try:
            for (dtype, shape), given in distinct:
                if given != (numpy_dtype(dtype), tuple([size_at(dim, sizes) for dim in shape])):
                    return None
        except KeyError:  # an argument has too few axes
            return None
        if not all(size_at(each, sizes) for each in self.guards):
            return None
        return [{name: size_at(dim, sizes) for name, dim in call[2].items()} for call in self.calls]

    def run(
        self, kernels: Mapping[str, Kernel], passed: Sequence[Mapping[str, int]], *args: Array
    ) -> Any:
        """The results as the caller gets them: one array, or a tuple of several."""
        values: list[Any] = [*args]
        for dtype, shape, stored, data in self.constants:
            array = data.view(numpy_dtype(dtype)).reshape(stored)
            values.append(array if stored == shape else np.broadcast_to(array, shape))
        with np.errstate(all="ignore"):
            for (region, operands, _, dropped), sizes in zip(self.calls, passed):
                values += kernels[region]([values[index] for index in operands], dict(sizes))
                for index in dropped:
                    values[index] = None
        taken = [*args]
        results = [owned(values[index], taken) for index in self.results]
        return results[0] if len(results) == 1 else tuple(results)
