"""The trials of truekern.tune: arguments of their own between guard zones, and the checks."""

from __future__ import annotations

import copy
import importlib
import random
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from . import _arrays, _compare, _lazy
from ._call import Call, Inputs
from ._native import InputError
from ._snapshot import Snapshot
from ._verify import Key, Verifier

Function = Callable[..., Any]

_GUARD_BYTES, _PATTERN, _ALIGNMENT = 64 << 10, 0xA5, 256
_PERIOD = 4099


def address_of(array: Any) -> int:
    kind = _arrays.kind(array)
    return int(
        array.data_ptr()
        if kind == "torch"
        else array.data.ptr
        if kind == "cupy"
        else array.ctypes.data
    )


def strides_of(array: Any) -> list[int]:
    """In elements."""
    if _arrays.kind(array) == "torch":
        return list(array.stride())
    return [abs(stride) // array.itemsize for stride in array.strides]


class _Room:
    """An array like `model`, down to its strides and alignment, with a guard zone on each side."""

    def __init__(self, model: Any, copies: bool, seed: int) -> None:
        is_torch, strides = _arrays.kind(model) == "torch", strides_of(model)
        xp = sys.modules[str(_arrays.kind(model))]
        place = {"device": model.device} if is_torch else {}
        count = 1 + sum(max(n - 1, 0) * step for n, step in zip(model.shape, strides, strict=True))
        size = count * model.itemsize
        self.bytes = xp.full(
            (size + 2 * _GUARD_BYTES + _ALIGNMENT,), _PATTERN, dtype=xp.uint8, **place
        )
        first = _GUARD_BYTES + (address_of(model) - address_of(self.bytes)) % _ALIGNMENT
        self.guards = self.bytes[:first], self.bytes[first + size :]
        self.bytes[first : first + size] = 0
        flat = self.bytes[first : first + size].view(model.dtype)
        if is_torch:
            self.array = flat.as_strided(model.shape, strides)
        else:
            steps = [step * model.itemsize for step in strides]
            self.array = xp.lib.stride_tricks.as_strided(flat, model.shape, steps)
        # An expanded side holds one element.
        held = tuple(slice(None if step else 1) for step in strides)
        if copies:
            self.array[held] = _arrays.without_history(model)[held]
        elif _arrays.is_float(model) and is_torch:
            draws = xp.Generator(model.device).manual_seed(seed)
            exact = xp.float64 if model.itemsize >= 8 else xp.float32
            flat.copy_(xp.empty(count, dtype=exact, **place).uniform_(-1, 1, generator=draws))
        elif _arrays.is_float(model):
            draws = importlib.import_module("numpy").random.default_rng(seed)
            flat[:] = xp.asarray(draws.uniform(-1, 1, count).astype(model.dtype))
        elif model.itemsize == 1:
            # Masks and quantized values, of which zeros would hide mistakes.
            bits = random.Random(seed).randbytes(_PERIOD)
            ones = xp.asarray([bit & 1 for bit in bits], dtype=xp.uint8, **place)
            self.bytes[first : first + size] = xp.tile(ones, (size // _PERIOD + 1,))[:size]
        self.pristine = _arrays.clone(self.bytes)

    def restore(self) -> None:
        self.bytes[:] = self.pristine

    def breach(self) -> str | None:
        sides = zip(("before", "after"), self.guards, strict=True)
        return next((side for side, guard in sides if bool((guard != _PATTERN).any())), None)


class Trial:
    """Floating-point arrays get random values, since the caller's may not exist yet, and zeros
    would hide mistakes. Others may be indices, so they are copied, or under capture are zero
    unless they are single bytes."""

    def __init__(
        self, inputs: Inputs, given: bool, capturing: bool, outside: Snapshot, **checks: Any
    ) -> None:
        """Inputs that were `given` for the trials keep their values. `checks` are rtol, atol and
        writes."""
        self.rooms: list[_Room] = []
        self.outside = outside
        # The arrays of a closure that stand for the output, where the call has no other.
        self.shown: list[Any] = []
        self.changed: list[Any] = []
        self.checks = checks

        def house(array: Any) -> Any:
            copies = given or not (capturing or _arrays.is_float(array))
            self.rooms.append(_Room(array, copies, len(self.rooms)))
            return self.rooms[-1].array

        # A module's forward pass may update its buffers.
        self.inputs: Inputs = _arrays.convert(inputs, house, copy.deepcopy)

    def _restore(self) -> None:
        for room in self.rooms:
            room.restore()

    def _sealed(self, function: Function) -> Function:
        """It leaves all but its arguments as it found them, so that every call meets the same."""

        def call(*args: Any, **kwargs: Any) -> Any:
            torch = sys.modules.get("torch")
            # The verifier counts a reference's steps, and these are not among them.
            unwatched = torch._C.DisableTorchFunction if torch else nullcontext
            try:
                output = function(*args, **kwargs)
                with unwatched():
                    self.changed = self.outside.changed()
                    output = self.shown if self.shown and not _arrays.values(output) else output
                    return _arrays.duplicate(output) if self.changed or self.shown else output
            finally:
                with unwatched():
                    self.outside.restore()

        return call

    def _breach(self) -> str | None:
        for room in self.rooms:
            if side := room.breach():
                key = next(
                    key
                    for key, value in self.inputs.items()
                    if any(array is room.array for array in _arrays.arrays(value))
                )
                return f"it wrote into the guard zone {side} argument {key!r}"
        return None

    def _run(self, function: Function, reference: Function | None) -> Verifier:
        """The first call shows what memory an output takes, so that the second finds it spoilt."""
        call, writes = Call(self._sealed(function), self.inputs), list[Key](self.checks["writes"])
        reference = self._sealed(reference) if reference else None
        self.outside.restore()
        verifier = Verifier(
            call, reference, self.checks["rtol"], self.checks["atol"], writes, False
        )
        self._restore()
        call.once()
        on_gpu = any(_arrays.gpu_of(array) is not None for array in _arrays.arrays(self.inputs))
        _lazy.refuse_unfinished(call.output, self.inputs, on_gpu)
        self._restore()
        verifier.remember()
        if reference:
            verifier.find_pure_outputs()
            verifier.spoil_outputs()
        verifier.spoil_free_memory()
        call.once()
        return verifier

    def fault(self, function: Function, reference: Function | None) -> str | None:
        verifier = self._run(function, reference)
        if (breach := self._breach()) or not reference:
            return breach
        returns = bool(_arrays.values(verifier.call.output))
        verifier.verify_first(is_restored=True)
        answer = verifier.answer
        if verifier.fault or not answer or (answer.returned and not returns):
            return verifier.fault
        allowed = [*answer.written, *self.checks["writes"]]
        stray = [key for key in verifier.written if key not in allowed]
        return (
            f"it changed argument {stray[0]!r}; if meant to, name it in writes=" if stray else None
        )

    def _shows_output(self, function: Function) -> bool:
        verifier = self._run(function, None)
        if _arrays.values(verifier.call.output) or not _compare.same(self.inputs, verifier.before):
            return True
        self.shown = self.changed
        return bool(self.shown)

    def confirms(self, winner: Function, reference: Function | None, peers: list[Function]) -> bool:
        """Whether it is still right: by the reference, or else by every one of its peers."""
        try:
            if reference or not peers or not self._shows_output(winner):
                return not self.fault(winner, reference)
            return not any(self.fault(winner, peer) for peer in peers)
        except InputError:
            raise
        except Exception:  # the search that follows will say why it cannot run
            return False

    def elect(self, functions: list[Function], seconds: float) -> Function | None:
        """One of those whose output most of them share; None if none has an output to compare."""
        votes: dict[Function, int] = {}
        deadline = time.monotonic() + seconds
        for function in functions:
            most = max(votes.values(), default=0)
            # However late it is, one vote could be that of the wrong one.
            if (most > 1 and time.monotonic() > deadline) or 2 * most > len(functions):
                break
            try:
                if self.fault(function, None) or not self._shows_output(function):
                    continue
                like = next((one for one in votes if not self.fault(function, one)), function)
            except InputError:
                raise
            except Exception:  # its own check will say why it cannot run
                continue
            votes[like] = votes.get(like, 0) + 1
        leaders = [one for one in votes if votes[one] == max(votes.values())]
        if len(leaders) > 1:
            raise InputError(
                "the configurations disagree, and no output has the most of them; give a "
                "reference=, or a wider rtol="
            )
        return leaders[0] if leaders else None
