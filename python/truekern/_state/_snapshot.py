"""Saves the state that a callable can change besides its arguments, and restores it."""

from __future__ import annotations

import collections
import functools
import operator
import random
import sys
from array import ArrayType
from collections.abc import Callable
from typing import Any, NoReturn

from .._frameworks import _arrays, _streams
from .._native import InputError
from .._verify import _closeness
from ._reachable import Reachable, is_uninitialized, random_source


def _refuse(iterator: Any) -> NoReturn:
    raise InputError(
        f"the call draws from an iterator ({type(iterator).__name__}), whose items the trials "
        "would use up. Take the item outside the call, and pass it as an argument"
    )


class _IteratorGuard:
    """Takes an iterator's place in the trials, since an iterator cannot be wound back."""

    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __next__(self) -> NoReturn:
        _refuse(self.iterator)

    def __iter__(self) -> _IteratorGuard:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(self.iterator)


def _read(holder: Any) -> list[Any]:
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)


def _write(holder: Any, items: list[Any]) -> None:
    now = _read(holder)
    if len(now) == len(items) and all(map(operator.is_, now, items)):
        return
    if isinstance(holder, dict):
        half = len(items) // 2
        # Bypass a subclass's methods, which may refuse or do more.
        base: Any = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
        for key in set(now[: len(now) // 2]).difference(items[:half]):
            base.__delitem__(holder, key)
        if any(map(operator.is_not, holder, items)):
            base.clear(holder)
        for key, value in zip(items[:half], items[half:], strict=True):
            base.__setitem__(holder, key, value)
    elif hasattr(type(holder), "put"):
        for name, old, new in zip(holder.names, now, items, strict=True):
            if old is not new:
                holder.put(name, new)
    elif isinstance(holder, ArrayType):
        holder[:] = ArrayType(holder.typecode, items)
    else:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(items)


class _Array:
    """A saved NumPy or CuPy array."""

    def __init__(self, array: Any) -> None:
        self.array, self.values = array, array.copy()

    def has_changed(self) -> bool:
        if _arrays.kind(self.array) == "cupy":
            return not _closeness.same(self.array, self.values)
        return bool(self.array.tobytes() != self.values.tobytes())

    def restore(self) -> bool:
        if changed := self.has_changed():
            self.array[...] = self.values
        return changed


class _Tensor:
    def __init__(self, tensor: Any) -> None:
        self.torch = torch = sys.modules["torch"]
        self.array, self.data, self.learns = tensor, tensor.data, tensor.requires_grad
        self.is_dense = tensor.layout == torch.strided and not tensor.is_nested
        # A broadcast dimension (stride 0) holds one element.
        sides = [slice(None if step else 1) for step in tensor.stride()] if self.is_dense else []
        self.memory = tensor.data[tuple(sides)] if sides else tensor.data
        self.values = self.memory.clone()
        self.grad = tensor.grad if tensor.is_leaf else None
        # A backward pass that is still to come refuses a tensor whose version has moved.
        keeper = torch.autograd.grad_mode._unsafe_preserve_version_counter
        self.version = None if tensor.is_inference() else keeper(tensor)

    def has_changed(self) -> bool:
        if not self.is_dense:
            return True
        now, then = self.memory, self.values
        return not (
            self.torch.equal(now, then)
            or bool(((now == then) | (now != now) & (then != then)).all())
        )

    def restore(self) -> bool:
        tensor = self.array
        with self.torch.inference_mode(tensor.is_inference()), self.torch.no_grad():
            if changed := self.has_changed():
                self.memory.copy_(self.values)
            if not self.is_dense or _layout(tensor) != _layout(self.data):
                tensor.data = self.data
            if tensor.is_leaf and tensor.requires_grad != self.learns:
                tensor.requires_grad_(self.learns)
            if tensor.is_leaf and tensor.grad is not self.grad:
                tensor.grad = self.grad
        if self.version:
            written = tensor._version
            self.version.__exit__()
            changed |= written != tensor._version
        return changed


def _layout(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _copy(array: Any) -> list[_Array | _Tensor]:
    kind = _arrays.kind(array)
    if is_uninitialized(array):
        raise InputError(
            "the call reaches a lazy module that has no weights yet; run it once first"
        )
    if kind == "torch" and not array.is_meta:
        saved = _Tensor(array)
        return [saved, *([] if saved.grad is None else _copy(saved.grad))]
    return [_Array(array)] if kind == "cupy" or (kind == "numpy" and array.flags.writeable) else []


def _with_leaves(arrays: list[Any]) -> list[Any]:
    """Adds the tensors whose gradients a backward pass through these would change."""
    found = {id(array): array for array in arrays}
    nodes = [a.grad_fn for a in arrays if _arrays.kind(a) == "torch" and not is_uninitialized(a)]
    seen = {None}
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes += [before for before, _ in node.next_functions]
            if hasattr(node, "variable"):
                found[id(node.variable)] = node.variable
    return list(found.values())


def _global_generators(ordinal: int | None) -> list[Any]:
    found = [vars(random)["_inst"]]
    if numpy := sys.modules.get("numpy.random"):
        found.append(numpy.mtrand._rand)
    if torch := sys.modules.get("torch"):
        found.append(torch.default_generator)
    if ordinal is not None and (cuda := _streams.torch_cuda()):
        found.append(cuda.default_generators[ordinal])
    return found


def _rewind(get: Callable[[], Any], put: Callable[[Any], Any], state: Any) -> None:
    """A GPU's generator is left alone if it can be, since a capture may be under way."""
    if _arrays.kind(state) != "torch" or not state.equal(get()):
        put(state)


class Snapshot:
    """Between `with` and its end, `restore` may be called any number of times."""

    def __init__(self, reach: Reachable, ordinal: int | None) -> None:
        self.arrays = [saved for array in _with_leaves(reach.arrays) for saved in _copy(array)]
        self.written: set[int] = set()  # the ids of the arrays that any trial has changed
        self._before = [(holder, _read(holder)) for holder in reach.holders]
        stand_ins = {id(one): _IteratorGuard(one) for one in reach.iterators}
        self._during = self._before
        if stand_ins:
            self._during = [(h, [stand_ins.get(id(x), x) for x in xs]) for h, xs in self._before]
            held = {id(item) for _, items in self._before for item in items}
            for key in stand_ins.keys() - held:
                _refuse(stand_ins[key].iterator)
        sources = map(random_source, reach.generators + _global_generators(ordinal))
        self._rewinds = [functools.partial(_rewind, *s, s[0]()) for s in sources if s]

    def changed(self) -> list[Any]:
        return [saved.array for saved in self.arrays if saved.has_changed()]

    def restore(self) -> None:
        for holder, items in self._during:
            _write(holder, items)
        self.written.update(id(saved.array) for saved in self.arrays if saved.restore())
        for rewind in self._rewinds:
            rewind()

    def __enter__(self) -> Snapshot:
        for holder, items in self._during:
            _write(holder, items)
        return self

    def __exit__(self, *_: object) -> None:
        self._during = self._before
        self.restore()
