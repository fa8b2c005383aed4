"""The functions of Relay's Python API that are no op of their own, by their names under `relay`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xrelay.dialects.builder.tracing import call_op
from xrelay.dialects.calling import Namespace
from xrelay.dialects.layouts import channels_first

_relay = Namespace(call_op)


def _global_pool(kind: str, rank: int, data: Any, layout: str = "", out_layout: str = "") -> Any:
    pool = getattr(_relay.nn, f"adaptive_{kind}_pool{rank}d")
    layout = layout or channels_first(rank + 2)
    return pool(data, output_size=(1,) * rank, layout=layout, out_layout=out_layout)


def logsumexp(data: Any, axis: Any = None, keepdims: bool = False) -> Any:
    largest = _relay.max(data, axis, True)
    kept = _relay.log(_relay.sum(_relay.exp(data - largest), axis, True)) + largest
    return kept if keepdims else _relay.max(kept, axis)


def std(data: Any, *args: Any, **named: Any) -> Any:
    return _relay.sqrt(_relay.variance(data, *args, **named))


def mean_variance(
    data: Any,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> tuple[Any, Any]:
    mean = _relay.mean(data, axis=axis, keepdims=keepdims, exclude=exclude)
    return mean, _relay.variance(data, axis, keepdims, exclude, unbiased)


def mean_std(data: Any, *args: Any, **named: Any) -> tuple[Any, Any]:
    mean, variance = mean_variance(data, *args, **named)
    return mean, _relay.sqrt(variance)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (logsumexp, std, mean_variance, mean_std)},
    **{
        f"nn.global_{kind}_pool{rank}d": partial(_global_pool, kind, rank)
        for kind in ("avg", "max")
        for rank in (1, 3)
    },
    "nn.fast_softmax": _relay.nn.softmax,
    "reverse_reshape": _relay.contrib_reverse_reshape,
    "scatter": _relay.scatter_elements,
    "scatter_add": partial(_relay.scatter_elements, reduction="add"),
    "trunc_divide": _relay.divide,
    "trunc_mod": _relay.mod,
}
