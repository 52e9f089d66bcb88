"""The arrays of every framework, handled alike. No framework is imported that is not in use."""

from __future__ import annotations

import copy
import functools
import importlib
import math
import numbers
import sys
from collections.abc import Callable, Iterator
from typing import Any

_KINDS = {"torch": "torch", "cupy": "cupy", "numpy": "numpy", "jax": "jax", "jaxlib": "jax"}

# By a part of the type's name: the name of its ceiling, and the relative error that passes.
_FLOATS = {
    "float8": (None, 0.25),
    "bfloat16": ("bf16", 5e-2),
    "float16": ("fp16", 1e-2),
    "float32": ("fp32", 1e-4),
    "complex64": ("fp32", 1e-4),
    "float64": ("fp64", 1e-9),
    "complex128": ("fp64", 1e-9),
}


@functools.lru_cache(256)
def _kind_of(cls: type) -> str | None:
    if hasattr(cls, "copy_to_host"):
        return "numba"
    for base in cls.__mro__:
        found = _KINDS.get(base.__module__.partition(".")[0])
        if found and base.__name__ in ("Tensor", "ndarray", "Array", "ArrayImpl"):
            return found
    return None


def kind(value: Any) -> str | None:
    """The framework whose array it is."""
    cls: Any = type(value)
    return _kind_of(cls)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, (dict, list, tuple)):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if kind(leaf)]


def values(tree: Any) -> list[Any]:
    """What can be compared, which leaves out None and such handles as Triton returns."""
    plain = (numbers.Number, str, bytes, bytearray, set, frozenset)
    return [
        leaf
        for leaf in leaves(tree)
        if hasattr(leaf, "dtype") and hasattr(leaf, "shape") or isinstance(leaf, plain)
    ]


def convert(tree: Any, change: Callable[[Any], Any], done: dict[int, Any] | None = None) -> Any:
    """A copy of the containers, with each array changed. One that stands twice stays one."""
    done = {} if done is None else done
    if kind(tree):
        if id(tree) not in done:
            done[id(tree)] = change(tree)
        return done[id(tree)]
    if type(tree) is dict:
        return {key: convert(branch, change, done) for key, branch in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(convert(branch, change, done) for branch in tree)
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(convert(branch, change, done) for branch in tree)
    return copy.copy(tree) if isinstance(tree, (bytearray, set)) else tree


def _float_facts(array: Any) -> tuple[str | None, float] | None:
    name = str(array.dtype)
    return next((facts for part, facts in _FLOATS.items() if part in name), None)


def is_float(array: Any) -> bool:
    return _float_facts(array) is not None


def coarsest(tree: Any) -> tuple[str | None, float] | None:
    """The ceiling and the tolerance of the least precise floating type there."""
    return max(filter(None, map(_float_facts, arrays(tree))), key=lambda f: f[1], default=None)


def gpu_of(array: Any) -> int | None:
    if kind(array) == "torch":
        return int(array.device.index) if array.is_cuda else None
    if kind(array) == "cupy":
        return int(array.device.id)
    if kind(array) == "jax":
        return next((d.local_hardware_id for d in array.devices() if d.platform == "gpu"), None)
    return None


def to_host(array: Any) -> Any:
    if kind(array) == "torch":
        array = array.detach().resolve_conj().cpu()
        return (array.float() if is_float(array) and array.element_size() < 4 else array).numpy()
    if kind(array) == "cupy":
        return array.get()
    numpy = importlib.import_module("numpy")
    return array.copy_to_host() if kind(array) == "numba" else numpy.asarray(array)


def from_host(host: Any, like: Any) -> Any:
    """For any framework but PyTorch."""
    host = host.astype(like.dtype)
    if kind(like) == "cupy":
        with like.device:
            return sys.modules["cupy"].asarray(host)
    if kind(like) == "jax":
        return sys.modules["jax"].device_put(host, like.sharding)
    return sys.modules["numba.cuda"].to_device(host) if kind(like) == "numba" else host


def clone(array: Any) -> Any:
    if kind(array) == "torch":
        return array.detach().clone().requires_grad_(array.requires_grad)
    if kind(array) == "numba":
        return from_host(to_host(array), array)
    return array.copy() if kind(array) == "jax" else array.copy(order="K")


def spoil(array: Any) -> Any:
    """Fills it with what no right answer is made of. JAX's arrays cannot be written."""
    poison = math.nan if is_float(array) else 113
    if kind(array) == "torch":
        array.detach().fill_(poison)
    elif kind(array) != "jax" and array.ndim:
        array[(slice(None),) * array.ndim] = poison
    return array


def _side_by_side(got: Any, want: Any, wide: bool = False) -> tuple[Any, Any, Any]:
    """Both in one framework, on the GPU where that is easy, and that framework. JAX may not have
    the `wide` types."""
    if kind(got) == kind(want) == "torch":
        got, want = got.detach().to_dense(), want.detach().to_dense()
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


def same(a: Any, b: Any) -> bool:
    """Whether a value is as it was."""
    if not (kind(a) and kind(b)):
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
    if same(got, want) or (
        inexact and abs(got - want) <= (atol or 0) + rtol * abs(want) < math.inf
    ):
        return None
    return f"it is {got!r:.60}, and the reference gives {want!r:.60}"


def difference(got: Any, want: Any, rtol: float, atol: float | None) -> str | None:
    """How a value differs from the right one, if it does. Whole numbers must be exact unless `atol`
    is given, and without it an element may be off by `rtol` of itself and of a typical one."""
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
