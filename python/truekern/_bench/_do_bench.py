"""Replacements for the timers of triton.testing, with their signatures and in milliseconds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._frameworks._call import Call
from .._native import Error, InputError
from ._bench import name_of, raise_warnings
from ._case import Case

_RETURN_MODES = ("min", "max", "mean", "median", "all")


def _time(
    fn: Callable[[], object],
    grad_to_none: Iterable[Any] | None,
    quantiles: Sequence[float] | None,
    return_mode: str,
    **how: Any,
) -> Any:
    if return_mode not in _RETURN_MODES:
        raise InputError(
            f"unknown return_mode {return_mode!r}; choose from {', '.join(_RETURN_MODES)}"
        )
    tensors = list(grad_to_none or ())

    def without_gradients() -> object:
        for tensor in tensors:
            tensor.grad = None
        return fn()

    case = Case(Call(without_gradients if tensors else fn, {}), None)
    results = case.measure(name_of(fn), None, how | {"ceilings": False})
    (result,) = results
    if not result.samples_ns:
        raise Error(f"there is no time to give: {' '.join(result.warnings)}")
    raise_warnings(results, depth=4)
    if quantiles is not None:
        times = [ns / 1e6 for ns in result.quantiles_ns(quantiles)]
        return times[0] if len(times) == 1 else times
    if return_mode == "all":
        return [ns / 1e6 for ns in result.samples_ns]
    return getattr(result, f"{return_mode}_ns") / 1e6


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The device time of `fn()` on all streams, from a cold cache. It stops sooner than `warmup`
    and `rep` milliseconds once the median is known. It also serves as
    `triton.autotune(..., do_bench=truekern.do_bench)`."""
    return _time(fn, grad_to_none, quantiles, return_mode, budget=max(warmup + rep, 1) / 1e3)


def do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The time of `fn()` in a replayed graph, from a warm cache, within ten times `rep` ms."""
    return _time(fn, grad_to_none, quantiles, return_mode, mode="graph", budget=max(rep, 1) / 100)
