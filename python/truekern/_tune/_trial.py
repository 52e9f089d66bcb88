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

from .._frameworks import _arrays, _unfinished
from .._frameworks._call import Call, Inputs, apply
from .._native import InputError
from .._state._snapshot import Snapshot
from .._verify import _closeness
from .._verify._verifier import Key, Verifier
from ._tuner import vote_may_end, vote_winner

Function = Callable[..., Any]

_GUARD_BYTES, _PATTERN, _ALIGNMENT = 256 << 10, 0xA5, 256  # the first is TKN_GUARD_BYTES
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


def _span(array: Any) -> tuple[int, int]:
    """The addresses of its first byte and past its last."""
    if _arrays.kind(array) == "torch" and array.is_contiguous():
        return (start := array.data_ptr()), start + array.nbytes
    start, size = address_of(array), array.itemsize
    steps = getattr(array, "strides", None) or [step * size for step in strides_of(array)]
    ends = [max(n - 1, 0) * step for n, step in zip(array.shape, steps, strict=True)]
    start += sum(end for end in ends if end < 0)
    return start, start + size + sum(map(abs, ends))


def overlaps(arrays: list[Any]) -> tuple[tuple[int, int, bool], ...]:
    """The indices of pairs that share memory, the lower first, and whether they start together."""
    if len(arrays) < 2:
        return ()
    spans = sorted((*_span(array), place) for place, array in enumerate(arrays))
    pairs, furthest = [], spans[0]
    for span in spans[1:]:
        if span[0] < furthest[1]:
            pairs.append((furthest[2], span[2], furthest[0] == span[0]))
        furthest = span if span[1] > furthest[1] else furthest
    return tuple(sorted(pairs))


def _view(memory: Any, model: Any) -> Any:
    """A view of the bytes in `memory`, with the dtype, shape and strides of `model`."""
    flat, strides = memory.view(model.dtype), strides_of(model)
    if _arrays.kind(model) == "torch":
        return flat.as_strided(model.shape, strides)
    steps = [step * model.itemsize for step in strides]
    return sys.modules[str(_arrays.kind(model))].lib.stride_tricks.as_strided(
        flat, model.shape, steps
    )


def _in_one_buffer(buffers: list[_GuardedArray]) -> dict[int, Any]:
    """Copies the arrays so that they overlap as the caller's do. The keys are their ids."""
    start = min(buffer.span[0] for buffer in buffers) // _ALIGNMENT * _ALIGNMENT
    xp, end = (
        sys.modules[str(_arrays.kind(buffers[0].array))],
        max(buffer.span[1] for buffer in buffers),
    )
    memory, views = xp.zeros(end - start, dtype=xp.uint8, **buffers[0].place), {}
    for buffer in buffers:
        view = _view(memory[buffer.span[0] - start : buffer.span[1] - start], buffer.array)
        view[buffer.held] = buffer.array[buffer.held]
        views[id(buffer.array)] = view
    return views


class _GuardedArray:
    """An array like `model`, down to its strides and alignment, with a guard zone on each side."""

    def __init__(self, model: Any, copies: bool, seed: int) -> None:
        is_torch, strides = _arrays.kind(model) == "torch", strides_of(model)
        xp = sys.modules[str(_arrays.kind(model))]
        self.place = place = {"device": model.device} if is_torch else {}
        self.span = _span(model)
        count = 1 + sum(max(n - 1, 0) * step for n, step in zip(model.shape, strides, strict=True))
        size = count * model.itemsize
        self.bytes = xp.full(
            (size + 2 * _GUARD_BYTES + _ALIGNMENT,), _PATTERN, dtype=xp.uint8, **place
        )
        first = _GUARD_BYTES + (address_of(model) - address_of(self.bytes)) % _ALIGNMENT
        self.guards = self.bytes[:first], self.bytes[first + size :]
        self.bytes[first : first + size] = 0
        flat = self.bytes[first : first + size].view(model.dtype)
        self.array = _view(self.bytes[first : first + size], model)
        # A broadcast dimension (stride 0) holds one element.
        self.held = held = tuple(slice(None if step else 1) for step in strides)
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

    def overwritten_guard(self) -> str | None:
        sides = zip(("before", "after"), self.guards, strict=True)
        return next((side for side, guard in sides if bool((guard != _PATTERN).any())), None)


class Trial:
    """Floating-point arrays get random values, since the caller's may not exist yet, and zeros
    would hide mistakes. Others may be indices, so they are copied, or under capture are zero
    unless they are single bytes."""

    def __init__(
        self,
        functions: list[Function],
        inputs: Inputs,
        given: bool,
        capturing: bool,
        outside: Snapshot,
        **checks: Any,
    ) -> None:
        """Inputs that were `given` for the trials keep their values. `checks` are rtol, atol and
        writes."""
        self.buffers: list[_GuardedArray] = []
        self.functions, self.capturing, self.outside = functions, capturing, outside
        self.trainable: set[int] = set()  # the ids of arrays whose originals require a gradient
        # The arrays of a closure that stand for the output, where the call has no other.
        self.shown: list[Any] = []
        self.changed: list[Any] = []
        self.checks = checks

        def guard(array: Any) -> Any:
            copies = given or not (capturing or _arrays.is_float(array))
            self.buffers.append(_GuardedArray(array, copies, len(self.buffers)))
            if getattr(array, "requires_grad", False):
                self.trainable.add(id(self.buffers[-1].array))
            return self.buffers[-1].array

        # A module's forward pass may update its buffers.
        self.inputs: Inputs = _arrays.convert(inputs, guard, copy.deepcopy)
        self.gradients = None
        torch = sys.modules.get("torch")
        if torch and torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
            from ._gradients import Gradients

            self.gradients = Gradients(self)

    def restore(self) -> None:
        for buffer in self.buffers:
            buffer.restore()

    def isolated(self, function: Function) -> Function:
        """Wraps it to restore all state but its arguments, so that every call starts alike."""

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

    def _guard_fault(self) -> str | None:
        for buffer in self.buffers:
            if side := buffer.overwritten_guard():
                key = next(
                    key
                    for key, value in self.inputs.items()
                    if any(array is buffer.array for array in _arrays.arrays(value))
                )
                return f"it wrote into the guard zone {side} argument {key!r}"
        return None

    def _run(self, function: Function, reference: Function | None) -> Verifier:
        """The first call reveals the output's memory, which is poisoned for the second."""
        call, writes = Call(self.isolated(function), self.inputs), list[Key](self.checks["writes"])
        reference = self.isolated(reference) if reference else None
        self.outside.restore()
        verifier = Verifier(
            call, reference, self.checks["rtol"], self.checks["atol"], writes, False
        )
        self.restore()
        call.once()
        on_gpu = any(_arrays.gpu_of(array) is not None for array in _arrays.arrays(self.inputs))
        _unfinished.refuse_unfinished(call.output, self.inputs, on_gpu)
        self.restore()
        verifier.remember()
        if reference:
            verifier.find_pure_outputs()
            verifier.poison_outputs()
        verifier.poison_free_memory()
        call.once()
        return verifier

    def _sharing(self, written: list[Any]) -> list[list[_GuardedArray]]:
        """The groups of buffers whose arrays overlap in the caller's memory, if one is written."""
        groups: list[list[_GuardedArray]] = []
        kinds = set(map(_arrays.kind, written))
        buffers = (
            r for r in self.buffers if {_arrays.kind(r.array)} == kinds and r.span[0] < r.span[1]
        )
        for buffer in sorted(buffers, key=lambda buffer: buffer.span):
            if not groups or buffer.span[0] >= max(one.span[1] for one in groups[-1]):
                groups.append([])
            groups[-1].append(buffer)
        ids = set(map(id, written))
        return [g for g in groups if len(g) > 1 and any(id(buffer.array) in ids for buffer in g)]

    def _overlap_fault(self, function: Function, keys: list[Key]) -> str | None:
        """Views of one buffer were checked apart, so they must give the same together."""
        if not (groups := self._sharing(_arrays.arrays([self.inputs[key] for key in keys]))):
            return None
        self.restore()
        views = {key: view for group in groups for key, view in _in_one_buffer(group).items()}
        together = _arrays.convert(self.inputs, lambda a: views.get(id(a), a))
        apart = _arrays.duplicate(together)
        got, want = (
            _arrays.values([apply(self.isolated(function), inputs), [inputs[key] for key in keys]])
            for inputs in (together, apart)
        )
        for one, right in zip(got, want, strict=True):
            name = _closeness.precision_of(apart, one, right)
            if how := _closeness.difference(
                one, right, name, self.checks["rtol"], self.checks["atol"]
            ):
                return f"with arguments that share memory as the call's do, {how}"
        return None

    def fault(self, function: Function, reference: Function | None) -> str | None:
        fault = self.output_fault(function, reference)
        return fault or (self.gradients.fault(function, reference) if self.gradients else None)

    def output_fault(self, function: Function, reference: Function | None) -> str | None:
        verifier = self._run(function, reference)
        if (overwritten_guard := self._guard_fault()) or not reference:
            return overwritten_guard
        returns = bool(_arrays.values(verifier.call.output))
        verifier.verify_first(is_restored=True)
        answer = verifier.answer
        if verifier.fault or not answer:
            return verifier.fault
        allowed = {id(self.inputs[key]) for key in (*answer.written, *self.checks["writes"])}
        stray = [key for key in verifier.written if id(self.inputs[key]) not in allowed]
        if stray and (returns or not answer.returned):
            return f"it changed argument {stray[0]!r}; if meant to, name it in writes="
        return self._overlap_fault(function, verifier.written)

    def _shows_output(self, function: Function) -> bool:
        verifier = self._run(function, None)
        if _arrays.values(verifier.call.output) or not _closeness.same(
            self.inputs, verifier.before
        ):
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

    def vote(self, functions: list[Function], seconds: float) -> Function | None:
        """A function that gives the majority's output; None if none has an output to compare."""
        votes: dict[Function, int] = {}
        deadline = time.monotonic() + seconds
        for function in functions:
            if vote_may_end([*votes.values()], len(functions), time.monotonic() > deadline):
                break
            try:
                if self.output_fault(function, None) or not self._shows_output(function):
                    continue
                like = next(
                    (one for one in votes if not self.output_fault(function, one)), function
                )
            except InputError:
                raise
            except Exception:  # its own check will say why it cannot run
                continue
            votes[like] = votes.get(like, 0) + 1
        winner = vote_winner([*votes.values()])
        if votes and winner < 0:
            raise InputError(
                "the configurations disagree, and no output is the most common; give a "
                "reference=, or a wider rtol="
            )
        return [*votes][winner] if votes else None
