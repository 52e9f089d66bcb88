"""Checks a call's outputs against a reference, and that it leaves its inputs alone."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from typing import Any

from . import _arrays
from ._call import Call, Inputs, apply
from ._native import InputError

_IN_PLACE = (
    "changed-inputs: the call changes its arguments, so each call meets other values, and only the "
    "first was checked. Give a setup= that restores them."
)
_UNVERIFIED = (
    "unverified: without a reference=, strict=True checks only that the inputs stay unchanged."
)


def _name(key: int | str) -> str:
    return f"argument {key!r}"


class Verifier:
    def __init__(
        self,
        call: Call,
        reference: Callable[..., Any] | None,
        rtol: float | None,
        atol: float | None,
        writes: Collection[int | str] | None,
        strict: bool,
    ) -> None:
        self.call, self.reference, self.rtol, self.atol = call, reference, rtol, atol
        self.strict = strict
        self.written = list(writes or ())
        self.learns_writes = writes is None and not strict
        for key in self.written:
            if key not in call.inputs:
                raise InputError(f"writes= names {_name(key)}, which the call does not have")
        self.before: Inputs = {}
        self.expected: list[Any] | None = None
        self.fault: str | None = None
        self.verified = 0
        self.only_writes = False  # the written arguments are not read, so they can be spoilt
        self.may_accumulate = False
        self.warnings = [] if reference else [_UNVERIFIED]

    def remember(self) -> None:
        """The inputs as the next call will meet them."""
        self.before, self.expected = {}, None
        self.before = _arrays.convert(self.call.inputs, _arrays.clone)

    def prepare(self) -> None:
        """So that an output buffer cannot pass on what was in it before."""
        if not self.written or not self.reference or self.strict:
            return
        right, from_spoilt = self._run_reference(), self._run_reference(spoilt=True)
        self.only_writes = all(map(_arrays.same, right, from_spoilt))
        self.spoil()

    def spoil(self) -> None:
        """What the call returned may be the user's own array, so it is left as it is, and only the
        free memory that the next output will get is spoilt."""
        if self.only_writes:
            _arrays.convert([self.call.inputs[key] for key in self.written], _arrays.spoil)
        pooled = [
            a for a in _arrays.arrays(self.call.output) if _arrays.kind(a) in ("torch", "cupy")
        ]
        wanted = [(_arrays.kind(a), tuple(a.shape), a.dtype, a.device) for a in pooled]
        self.call.output = None
        del pooled
        held = []
        for kind, shape, dtype, device in wanted:
            place = {"device": device} if kind == "torch" else {}
            held.append(_arrays.spoil(sys.modules[str(kind)].empty(shape, dtype=dtype, **place)))

    def _changed(self) -> list[int | str]:
        def is_same(key: int | str) -> bool:
            now, then = _arrays.values(self.call.inputs[key]), _arrays.values(self.before[key])
            return len(now) == len(then) and all(map(_arrays.same, now, then))

        return [key for key in self.before if not is_same(key)]

    def _outputs(self, returned: Any, inputs: Inputs) -> list[Any]:
        return _arrays.values(returned) or _arrays.values([inputs[key] for key in self.written])

    def _run_reference(self, spoilt: bool = False) -> list[Any]:
        assert self.reference
        inputs = _arrays.convert(self.before, _arrays.clone)
        if spoilt:
            _arrays.convert([inputs[key] for key in self.written], _arrays.spoil)
        returned = apply(self.reference, inputs)
        return _arrays.values(_arrays.convert(self._outputs(returned, inputs), _without_history))

    def _strict_fault(self) -> str | None:
        for key in self._changed():
            if key not in self.written:
                return f"the call changed its {_name(key)}; if it is meant to, name it in writes="
        for array in _arrays.arrays(self.call.output):
            if _arrays.kind(array) == "torch" and type(array) is not sys.modules["torch"].Tensor:
                return f"the output is a {type(array).__name__}, which may work only when read"
        return None

    def _difference(self) -> str | None:
        got = self._outputs(self.call.output, self.call.inputs)
        # The reference runs after the call, which could otherwise find its answer in free memory.
        want = self.expected = self.expected or self._run_reference()
        if not want:
            raise InputError(
                "there is nothing to compare: the reference returns no array or number, and no "
                "argument changed. Name the call's output arguments in writes="
            )
        if len(got) != len(want):
            return f"the call gives {len(got)} outputs, and the reference {len(want)}"
        given = [value for key, value in self.before.items() if key not in self.written]
        for place, (one, right) in enumerate(zip(got, want, strict=True)):
            # The output's own type does not set the tolerance, or less precision would pass.
            facts = _arrays.coarsest([_arrays.arrays(given), right]) or _arrays.coarsest(one)
            rtol = (facts[1] if facts else 1e-9) if self.rtol is None else self.rtol
            if how := _arrays.difference(one, right, rtol, self.atol):
                return f"in output {place}, {how}" if len(got) > 1 else how
        return None

    def verify(self, first: bool = False) -> None:
        """The latest call, with the device idle. A fault stays, whatever later calls give."""
        if self.fault or _IN_PLACE in self.warnings:
            return
        if first and self.learns_writes:
            self.written = self._changed()
        fault = self._strict_fault() if self.strict else None
        fault = fault or (self._difference() if self.reference else None)
        if fault and self.may_accumulate:
            self.warnings.append(_IN_PLACE)
            return
        self.fault = fault and (
            fault if first else f"a later call than the first went wrong: {fault}"
        )
        self.may_accumulate = False
        self.verified += 1

    def verdict(self) -> tuple[bool, str]:
        calls = f"{self.verified} calls" if self.verified > 1 else "the first call"
        inputs = ", each on fresh inputs that it left unchanged" if self.strict else ""
        return not self.fault, self.fault or f"{calls} agreed with the reference{inputs}"


def _without_history(array: Any) -> Any:
    return array.detach() if _arrays.kind(array) == "torch" else array
