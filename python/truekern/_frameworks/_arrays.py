"""One interface to every framework's arrays. It never imports a framework that is not in use."""

from __future__ import annotations

import copy
import functools
import importlib
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

_KINDS = {"torch": "torch", "cupy": "cupy", "numpy": "numpy", "jax": "jax", "jaxlib": "jax"}

# Keyed by a substring of the framework's dtype name, from least to most precise.
_FLOATS = {
    "float8": "fp8",
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "complex64": "fp32",
    "float64": "fp64",
    "complex128": "fp64",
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


def _is_module(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _is_record(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__") or isinstance(value, SimpleNamespace)


def _fields(record: Any) -> list[str]:
    return list(getattr(record, "__dataclass_fields__", None) or vars(record))


def leaves(tree: Any) -> Iterator[Any]:
    """A dict's leaves come sorted by key, so that two dicts can be compared."""
    branches: Iterable[Any]
    if isinstance(tree, (list, tuple)):
        branches = tree
    elif isinstance(tree, dict):
        branches = [tree[key] for key in sorted(tree, key=str)]
    elif _is_module(tree):
        branches = [*tree.parameters(), *tree.buffers()]
    elif _is_record(tree):
        branches = [getattr(tree, name, None) for name in _fields(tree)]
    else:
        yield tree
        return
    for branch in branches:
        yield from leaves(branch)


def arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in leaves(tree) if kind(leaf)]


def _is_value(leaf: Any) -> bool:
    plain = (numbers.Number, str, bytes, bytearray, set, frozenset)
    return (
        isinstance(leaf, plain)
        or (hasattr(type(leaf), "shape") and hasattr(leaf, "dtype"))
        or bool(kind(leaf))
    )


def values(tree: Any) -> list[Any]:
    """The leaves that can be compared: not None, or handles such as Triton's kernels."""
    return list(filter(_is_value, leaves(tree)))


def opaque(tree: Any) -> list[str]:
    """The type names of the leaves that cannot be compared."""
    return sorted({type(x).__name__ for x in leaves(tree) if x is not None and not _is_value(x)})


def convert(
    tree: Any, change: Callable[[Any], Any], of_module: Callable[[Any], Any] | None = None
) -> Any:
    """Copies the containers and applies `change` to each array, once even if it appears twice."""
    done: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if kind(node) or (of_module and _is_module(node)):
            if id(node) not in done:
                done[id(node)] = (change if kind(node) else of_module or change)(node)
            return done[id(node)]
        if type(node) in (list, tuple):
            return type(node)(map(visit, node))
        if isinstance(node, tuple) and hasattr(node, "_make"):
            return node._make(map(visit, node))
        if not (isinstance(node, (dict, bytearray, set)) or _is_record(node)):
            return node
        copied: Any = copy.copy(node)
        if isinstance(node, dict):
            for key, branch in node.items():
                copied[key] = visit(branch)
        elif _is_record(node):
            for name in _fields(node):
                object.__setattr__(copied, name, visit(getattr(node, name, None)))
        return copied

    try:
        return visit(tree)
    finally:
        # `visit` refers to itself, and would keep the arrays until the next collection.
        done.clear()


def duplicate(tree: Any) -> Any:
    return convert(tree, clone, copy.deepcopy)


def without_history(array: Any) -> Any:
    return array.detach() if kind(array) == "torch" else array


def in_fp32(tree: Any) -> Any:
    """A copy in which fp16 has become fp32."""

    def widen(array: Any) -> Any:
        if float_name(array) != "fp16":
            return array
        if kind(array) == "torch":
            return array.detach().float().requires_grad_(array.requires_grad)
        return array.astype("float32")

    return convert(tree, widen, lambda module: copy.deepcopy(module).float())


def name_of_float(dtype: Any) -> str | None:
    return next((name for part, name in _FLOATS.items() if part in str(dtype)), None)


def float_name(array: Any) -> str | None:
    return name_of_float(array.dtype)


def is_float(array: Any) -> bool:
    return float_name(array) is not None


def coarsest(tree: Any) -> str | None:
    """The least precise floating-point type in the tree."""
    found = set(map(float_name, arrays(tree)))
    return next((name for name in _FLOATS.values() if name in found), None)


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


def poison(array: Any) -> Any:
    """Fills the array with NaN, or an unlikely integer. JAX's arrays are immutable and stay."""
    filler = math.nan if is_float(array) else 113
    if kind(array) == "torch":
        array.detach().fill_(filler)
    elif kind(array) != "jax" and array.ndim:
        array[(slice(None),) * array.ndim] = filler
    return array
