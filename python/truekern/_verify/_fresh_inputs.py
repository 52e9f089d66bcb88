"""New values at new addresses for each call, so that nothing can be remembered between calls."""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Callable
from typing import Any

from .._frameworks import _arrays
from .._frameworks._call import Inputs
from .._native import InputError
from . import _closeness

# An array moves along a buffer of its own, which costs little memory and no allocation.
_STEP_BYTES, _STEPS = 512, 4096


def _is_plain(array: Any) -> bool:
    if _arrays.kind(array) != "torch":
        return True
    return array.layout == sys.modules["torch"].strided and not array.is_quantized


def _is_varied(array: Any) -> bool:
    return _arrays.is_float(array) and _is_plain(array)


class FreshInputs:
    def __init__(self, model: Inputs, make: Callable[[], Inputs] | None) -> None:
        # An inputs= function that sets a seed, or returns the same arrays, makes nothing new.
        make = None if make and _closeness.same(make(), model) else make
        varied: list[bool] = []
        _arrays.convert(model, lambda array: varied.append(_is_varied(array)))
        if not make and not any(varied):
            raise InputError(
                "strict=True varies the floating-point arrays among the arguments, and there are "
                "none. Pass the data as arguments, or give inputs=, a function that makes new ones"
            )
        self.model, self.make = model, make
        self.random = random.SystemRandom()
        self.buffers: dict[tuple[Any, ...], Any] = {}
        self.turn = self.placed = 0

    def next(self) -> Inputs:
        self.turn, self.placed = (self.turn + 1) % _STEPS, 0
        values = self.make() if self.make else self.model
        fresh: Inputs = _arrays.convert(values, self._renew)
        return fresh

    def _renew(self, array: Any) -> Any:
        values = array if self.make or not _is_varied(array) else self._vary(array)
        self.placed += 1
        if _arrays.kind(array) == "torch" and _is_plain(array):
            return self._place_tensor(array, values)
        if _arrays.kind(array) in ("numpy", "cupy"):
            return self._place_array(array, values)
        return _arrays.clone(values)

    def _vary(self, array: Any) -> Any:
        """Scaling each element keeps signs, zeros, masks and the range, on which kernels may count.
        The least factor varies too, or long sums would always come out alike."""
        least, seed = self.random.uniform(0.1, 0.8), self.random.getrandbits(63)
        if _arrays.kind(array) != "torch":
            draws = importlib.import_module("numpy").random.default_rng(seed)
            factors = draws.uniform(least, 1, array.shape)
            return _arrays.from_host(_arrays.to_host(array) * factors, array)
        torch = sys.modules["torch"]
        factors = torch.empty(array.shape, dtype=torch.float32, device=array.device)
        factors.uniform_(least, 1, generator=torch.Generator(array.device).manual_seed(seed))
        return (array.detach().float() if array.element_size() < 4 else array.detach()) * factors

    def _buffer(
        self,
        array: Any,
        strides: list[int],
        address: int,
        itemsize: int,
        make: Callable[[int], Any],
    ) -> Any:
        """Memory for an array with these element strides, aligned like the original."""
        count = 1 + sum(max(n - 1, 0) * s for n, s in zip(array.shape, strides, strict=True))
        key = self.placed, array.dtype, str(getattr(array, "device", ""))
        step = _STEP_BYTES // itemsize
        if key not in self.buffers or len(self.buffers[key]) < count + step * (_STEPS + 1):
            self.buffers[key] = make(count + step * (_STEPS + 1))
        return self.buffers[key][self.turn * step + address % _STEP_BYTES // itemsize :]

    def _place_tensor(self, array: Any, values: Any) -> Any:
        strides = list(array.stride())
        buffer = self._buffer(
            array, strides, array.data_ptr(), array.element_size(), array.detach().new_empty
        )
        placed = buffer.as_strided(array.shape, strides)
        # A broadcast dimension (stride 0) holds one element.
        held = tuple(slice(None if stride else 1) for stride in strides)
        placed[held] = values.detach()[held].to(array.dtype)
        return placed.detach().requires_grad_(array.requires_grad)

    def _place_array(self, array: Any, values: Any) -> Any:
        xp = sys.modules[str(_arrays.kind(array))]
        strides = [abs(stride) // array.itemsize for stride in array.strides]
        address = array.data.ptr if _arrays.kind(array) == "cupy" else array.ctypes.data
        buffer = self._buffer(
            array, strides, address, array.itemsize, lambda n: xp.empty(n, array.dtype)
        )
        placed = xp.lib.stride_tricks.as_strided(
            buffer, array.shape, [s * array.itemsize for s in strides]
        )
        placed[...] = values
        return placed
