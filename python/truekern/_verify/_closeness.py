"""Whether two values, of any frameworks, are equal or close."""

from __future__ import annotations

import contextlib
import importlib
import math
import numbers
import sys
from typing import Any

from .._frameworks._arrays import arrays, coarsest, is_float, kind, to_host, values
from ._rounding import Errors, Noise, precision, typical_size

_TF32 = (
    ". Errors of this size come from TF32, which Triton's dot and PyTorch's convolutions use for "
    "fp32 data, or from fp16; if that is meant, pass rtol=1e-2"
)


def precision_of(inputs: Any, got: Any, want: Any) -> str | None:
    """The dtype whose tolerance applies; None for integers. The output's dtype is only the last
    resort, since otherwise a kernel could pass by returning a less precise type."""
    if kind(want) and not is_float(want):
        return None
    given = [a for a in arrays(inputs) if math.prod(a.shape) > 1]
    found = coarsest([given, want]) or coarsest(got) or "fp64"
    # GEMMs of fp8 accumulate in a more precise type.
    return "bf16" if found == "fp8" and coarsest([got, want]) != "fp8" else found


def _in_one_framework(got: Any, want: Any, wide: bool = False) -> tuple[Any, Any, Any]:
    """Returns both arrays in one framework, on the GPU where that is easy, and that framework's
    module. `wide` asks for 64-bit types, which JAX may lack."""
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
    a, b, _ = _in_one_framework(a, b)
    return tuple(a.shape) == tuple(b.shape) and bool(((a == b) | ((a != a) & (b != b))).all())


def _scalars_differ(got: Any, want: Any, rtol: float, atol: float | None) -> str | None:
    inexact = isinstance(got, (float, complex)) and isinstance(want, numbers.Complex)
    if _equal(got, want) or (
        inexact and abs(got - want) <= (atol or 0) + rtol * abs(want) < math.inf
    ):
        return None
    return f"it is {got!r:.60}, and the reference gives {want!r:.60}"


def _count_wrong(got: Any, want: Any, wrong: Any, allowed: str) -> str | None:
    if not bool(wrong.any()):
        return None
    at = int((wrong * 1).argmax())
    return (
        f"{int(wrong.sum())} of {len(want)} elements differ{allowed}; element {at} is "
        f"{got[at].item():.6g}, and the reference gives {want[at].item():.6g}"
    )


def _beyond_tolerance(got: Any, want: Any, xp: Any, rtol: float, atol: float | None) -> str | None:
    """Without `atol`, an element may be off by `rtol` of itself and of a typical one."""
    floor = rtol * typical_size(abs(want)) if atol is None else atol
    wrong = abs(got - want) > floor + rtol * abs(want)
    return _count_wrong(got, want, wrong, f" by more than rtol={rtol:g} and atol={floor:.3g}")


def _beyond_rounding(
    got: Any, want: Any, xp: Any, shape: tuple[int, ...], name: str, noise: Noise
) -> str | None:
    own = precision(name)
    errors, error = Errors(want, shape, xp, own.smallest), got - want
    if errors.typical == own.smallest:
        # Subnormal numbers are a fixed step apart, and nothing but zeros gives no size to judge by.
        step = 2 * own.unit * own.smallest if bool(want.any()) else own.smallest
        error = xp.where(abs(error) > step, error, 0)
    wrong, together = errors.judge(error, name, noise)
    fault = _count_wrong(got, want, wrong, f" by more than rounding to {name} explains")
    if fault and name == "fp32":
        wrong, together = errors.judge(error, "tf32", Noise())
        return fault if together or bool(wrong.any()) else fault + _TF32
    return fault or together or None


def difference(
    got: Any,
    want: Any,
    name: str | None,
    rtol: float | None = None,
    atol: float | None = None,
    noise: Noise | None = None,
) -> str | None:
    """How a value differs from the right one, if it does: by more than `rtol` and `atol` if either
    is given, else by more than rounding to the type `name` explains."""
    by_rounding, noise = rtol is None and atol is None, noise or Noise()
    if rtol is None:
        rtol = precision(name).tolerance if name else 0
    if not hasattr(got, "shape") and not hasattr(want, "shape"):
        # Numbers that came out of arrays were rounded as their elements are.
        from_arrays = name != "fp64" and isinstance(got, float) and isinstance(want, float)
        if not (by_rounding and from_arrays and "numpy" in sys.modules and math.isfinite(want)):
            return _scalars_differ(got, want, rtol, atol)
    wide, other = rtol < 1e-6, got
    got, want, xp = _in_one_framework(got, want, wide)
    shape = tuple(want.shape)
    if tuple(got.shape) != shape:
        return f"its shape is {tuple(got.shape)}, and the reference's {shape}"
    if not (is_float(got) or is_float(want) or atol is not None):
        got, want = got.reshape(-1), want.reshape(-1)
        return _count_wrong(got, want, got != want, "")
    in_doubles = wide or not (is_float(got) and is_float(want))
    got, want = _widen(got, xp, in_doubles), _widen(want, xp, in_doubles)
    if bool((got == want).all()):
        return None
    with xp.errstate(all="ignore") if hasattr(xp, "errstate") else contextlib.nullcontext():
        finite = None
        if not math.isfinite(abs((got.sum() + want.sum()).item())):
            if not bool((want == want).any()):
                return "the reference gives nothing but NaN, which proves nothing"
            finite = xp.isfinite(want) & xp.isfinite(got)
            wrong = ~(finite | (got == want) | ((got != got) & (want != want)))
            if fault := _count_wrong(got, want, wrong, ""):
                return fault
            got, want = xp.where(finite, got, 0), xp.where(finite, want, 0)
        if not (by_rounding and name):
            return _beyond_tolerance(got, want, xp, rtol, atol)
        probes = [_in_one_framework(other, probe, wide)[1] for probe in noise.probes]
        probes = [_widen(p, xp, in_doubles) for p in probes if tuple(p.shape) == shape]
        if finite is not None:
            probes = [xp.where(finite, probe, 0) for probe in probes]
        return _beyond_rounding(got, want, xp, shape, name, noise._replace(probes=probes))
