"""Whether two values, of any frameworks, are equal or close."""

from __future__ import annotations

import importlib
import math
import numbers
import sys
from typing import Any

from ._arrays import arrays, float_name, is_float, kind, to_host, values

_TOLERANCES = {"fp64": 1e-9, "fp32": 1e-4, "fp16": 1e-2, "bf16": 3e-2, "fp8": 0.25}


def tolerance(inputs: Any, got: Any, want: Any) -> float:
    """The output's own type counts only when nothing else does, or less precision would pass."""
    if kind(want) and not is_float(want):
        return 0

    def loosest(tree: Any) -> float:
        return max((_TOLERANCES.get(float_name(a) or "", 0) for a in arrays(tree)), default=0)

    of_inputs = loosest([a for a in arrays(inputs) if math.prod(a.shape) > 1])
    # Products of fp8 are summed in something finer.
    of_inputs = min(of_inputs, max(loosest(got), _TOLERANCES["bf16"]))
    return max(of_inputs, loosest(want)) or loosest(got) or _TOLERANCES["fp64"]


def _side_by_side(got: Any, want: Any, wide: bool = False) -> tuple[Any, Any, Any]:
    """Both in one framework, on the GPU where that is easy, and that framework. JAX may not have
    the `wide` types."""
    if kind(got) == kind(want) == "torch":
        got, want = (
            x.dequantize() if x.is_quantized else x.detach().to_dense() for x in (got, want)
        )
        return got, want.to(got.device), sys.modules["torch"]
    if kind(got) == kind(want) == "cupy":
        return got, want, sys.modules["cupy"]
    if kind(got) == kind(want) == "jax" and is_float(got) and is_float(want) and not wide:
        return got, want, sys.modules["jax.numpy"]
    return to_host(got), to_host(want), importlib.import_module("numpy")


def _widen(array: Any, xp: Any, wide: bool) -> Any:
    names = ("complex64", "complex128") if "complex" in str(array.dtype) else ("float32", "float64")
    dtype = getattr(xp, names[wide])
    return (array.to(dtype) if kind(array) == "torch" else array.astype(dtype)).reshape(-1)


def same(one: Any, other: Any) -> bool:
    """Whether two trees hold the very same values."""
    one, other = values(one), values(other)
    return len(one) == len(other) and all(map(_equal, one, other))


def _equal(a: Any, b: Any) -> bool:
    if not hasattr(a, "shape") or not hasattr(b, "shape"):
        return bool(a == b or (a != a and b != b))
    a, b, _ = _side_by_side(a, b)
    return tuple(a.shape) == tuple(b.shape) and bool(((a == b) | ((a != a) & (b != b))).all())


def _typical_size(sizes: Any) -> float:
    """Of the elements. Neither zeros nor a mask's huge values may decide it."""
    sample = sizes[:: len(sizes) // 2048 | 1].tolist()
    usable = sorted(size for size in sample if 0 < size < math.inf)
    return min(3 * usable[len(usable) // 4], sum(usable) / len(usable)) if usable else 0.0


def _scalars_differ(got: Any, want: Any, rtol: float, atol: float | None) -> str | None:
    inexact = isinstance(got, (float, complex)) and isinstance(want, numbers.Complex)
    if _equal(got, want) or (
        inexact and abs(got - want) <= (atol or 0) + rtol * abs(want) < math.inf
    ):
        return None
    return f"it is {got!r:.60}, and the reference gives {want!r:.60}"


def difference(got: Any, want: Any, rtol: float, atol: float | None) -> str | None:
    """How a value differs from the right one, if it does. Without `atol`, an element may be off by
    `rtol` of itself and of a typical one."""
    if not hasattr(got, "shape") and not hasattr(want, "shape"):
        return _scalars_differ(got, want, rtol, atol)
    got, want, xp = _side_by_side(got, want, wide=rtol < 1e-6)
    if tuple(got.shape) != tuple(want.shape):
        return f"its shape is {tuple(got.shape)}, and the reference's {tuple(want.shape)}"
    got, want = got.reshape(-1), want.reshape(-1)
    if is_float(got) or is_float(want) or atol is not None:
        wide = not (is_float(got) and is_float(want)) or rtol < 1e-6
        got, want = _widen(got, xp, wide), _widen(want, xp, wide)
        if len(want) and not bool((want == want).any()):
            return "the reference gives nothing but NaN, which proves nothing"
        floor = rtol * _typical_size(abs(want)) if atol is None else atol
        both = xp.isfinite(want) & xp.isfinite(got)
        error = abs(xp.where(both, got, 0) - xp.where(both, want, 0))
        near = both & (error <= floor + rtol * xp.where(both, abs(want), 0))
        wrong = ~(near | (got == want) | ((got != got) & (want != want)))
        allowed = f" by more than rtol={rtol:g} and atol={floor:.3g}"
    else:
        wrong, allowed = got != want, ""
    if not (count := int(wrong.sum())):
        return None
    at = int((wrong * 1).argmax())
    return (
        f"{count} of {len(want)} elements differ{allowed}; element {at} is {got[at].item():.6g}, "
        f"and the reference gives {want[at].item():.6g}"
    )
