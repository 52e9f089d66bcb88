"""Checks a call's outputs against a reference, and that it leaves its inputs alone."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from .._distributed._ranks import Ranks
from .._frameworks import _arrays, _unfinished
from .._frameworks._call import Call, Inputs, apply
from .._native import InputError
from . import _closeness
from ._perturbation import Perturbation
from ._rounding import Noise

Key = int | str

_ACCUMULATES = (
    "the call changes its arguments, so each call sees different values, and only the "
    "first was checked. Give a setup= that restores them."
)
_UNVERIFIED = "with no reference=, strict=True checks only that inputs stay unchanged."


class ReferenceOutput(NamedTuple):
    """What the reference gave."""

    returned: list[Any]
    written: dict[Key, list[Any]]
    ignored: list[str]  # the types of what cannot be compared

    def part(self, key: Key | None) -> list[Any]:
        """What it wrote to an argument, or for None what it returned."""
        return self.returned if key is None else self.written.get(key, [])

    def equals(self, other: ReferenceOutput) -> bool:
        return self.written.keys() == other.written.keys() and _closeness.same(self[:2], other[:2])


def _changed(now: Inputs, before: Inputs) -> list[Key]:
    return [key for key in before if not _closeness.same(now[key], before[key])]


def _has_peers() -> bool:
    """A reference may then hold collectives, so no rank may call it more often than the others."""
    group = sys.modules.get("torch.distributed")
    in_group = group and group.is_available() and group.is_initialized()
    return bool(Ranks.joined or (group and in_group and group.get_world_size() > 1))


class Verifier:
    def __init__(
        self,
        call: Call,
        reference: Callable[..., Any] | None,
        rtol: float | None,
        atol: float | None,
        writes: list[Key],
        strict: bool,
    ) -> None:
        self.call, self.reference, self.rtol, self.atol = call, reference, rtol, atol
        self.strict = strict
        # Shared with the next callable, which may find this one's output in the same buffers.
        self.written = writes
        for key in self.written:
            if key not in call.inputs:
                raise InputError(
                    f"writes= names argument {key!r}; the call has {list(call.inputs)}"
                )
        self.before: Inputs = {}
        self.answer: ReferenceOutput | None = None
        self.probes: dict[tuple[str, int], tuple[ReferenceOutput, Perturbation] | None] = {}
        self.repeatable: set[tuple[Key | None, int]] = set()
        self.fault: str | None = None
        self.verified = 0
        self.only_writes = False  # the written arguments are not read, so they can be poisoned
        self.warnings = {} if reference else {"unverified": _UNVERIFIED}

    def remember(self) -> None:
        """The inputs as the next call will see them."""
        self.before, self.answer = {}, None
        self.before = _arrays.duplicate(self.call.inputs)

    def _run_reference(
        self,
        before: Inputs,
        poisoned: bool = False,
        watch: AbstractContextManager[None] | None = None,
    ) -> ReferenceOutput:
        assert self.reference
        if poisoned:
            before = _arrays.duplicate(before)
            self._poison_written(before)
        inputs = _arrays.duplicate(before)
        with watch or nullcontext():
            returned = apply(self.reference, inputs)
        _unfinished.refuse_unfinished(returned, inputs, True, "the reference")
        returned = _arrays.convert(returned, _arrays.without_history)
        written = {key: _arrays.values(inputs[key]) for key in _changed(inputs, before)}
        return ReferenceOutput(_arrays.values(returned), written, _arrays.opaque(returned))

    def _poison_written(self, inputs: Inputs) -> None:
        _arrays.convert([inputs[key] for key in self.written], _arrays.poison)

    def find_pure_outputs(self) -> None:
        """Finds whether the written arguments are write-only, so that they can be poisoned."""
        if not self.written or not self.reference:
            return
        plain, poisoned = (
            self._run_reference(self.before),
            self._run_reference(self.before, poisoned=True),
        )
        # A buffer that held the answer already does not look written.
        as_found = {key: _arrays.values(self.before[key]) for key in poisoned.written}
        self.only_writes = poisoned.equals(plain._replace(written=as_found | plain.written))
        self.answer = poisoned if self.only_writes else plain

    def poison_outputs(self) -> None:
        if self.only_writes:
            self._poison_written(self.call.inputs)

    def poison_free_memory(self) -> None:
        """What the call returned may be the user's own array, so it is left as it is, and only the
        free memory that the next output will get is poisoned."""
        wanted = [
            (_arrays.kind(a), tuple(a.shape), a.dtype, getattr(a, "device", None))
            for a in _arrays.arrays(self.call.output)
            if _arrays.kind(a) in ("torch", "cupy", "numpy") and _arrays.is_float(a)
        ]
        self.call.output = None
        held = []
        for kind, shape, dtype, device in wanted:
            place = {"device": device} if kind == "torch" else {}
            held.append(_arrays.poison(sys.modules[str(kind)].empty(shape, dtype=dtype, **place)))

    def _strict_fault(self) -> str | None:
        for array in _arrays.arrays(self.call.output):
            if _arrays.kind(array) == "torch" and type(array) is not sys.modules["torch"].Tensor:
                return f"the output is a {type(array).__name__}, which may work only when read"
        for key in _changed(self.call.inputs, self.before):
            if key not in self.written:
                return f"the call changed its argument {key!r}; if meant to, name it in writes="
        return None

    def _probe(self, name: str, seed: int) -> tuple[ReferenceOutput, Perturbation] | None:
        if (name, seed) not in self.probes:
            perturbation = Perturbation(name, seed)
            try:
                inputs = perturbation.inputs(self.before)
                self.probes[name, seed] = (
                    self._run_reference(inputs, watch=perturbation.watching()),
                    perturbation,
                )
            except Exception:  # it may insist on exact inputs, such as a symmetric matrix
                self.probes[name, seed] = None
        return self.probes[name, seed]

    def _noise(self, name: str, count: int, key: Key | None, place: int) -> Noise:
        made = list(filter(None, (self._probe(name, seed) for seed in range(count))))
        probes = [value for answer, _ in made for value in answer.part(key)[place : place + 1]]
        return made[0][1].noise(probes) if made else Noise()

    def _judge(self, got: Any, want: Any, key: Key | None, place: int) -> str | None:
        """An output that fails is judged again, with tolerances from perturbed reference runs."""
        given = [value for k, value in self.before.items() if k not in self.written]
        name = _closeness.precision_of(given, got, want)
        how = _closeness.difference(got, want, name, self.rtol, self.atol)
        inexact = isinstance(want, float) or (_arrays.kind(want) and _arrays.is_float(want))
        if not (how and name and inexact) or (self.rtol, self.atol) != (None, None):
            return how
        if _has_peers():
            return how
        # A reference that draws random numbers would excuse anything.
        if (key, place) not in self.repeatable:
            again = self._run_reference(self.before).part(key)[place : place + 1]
            if not again or _closeness.difference(again[0], want, name):
                return f"{how}; the reference does not agree with itself either"
            self.repeatable.add((key, place))
        # A few elements need more probes to show how far they move.
        for count in (1, 3 if math.prod(getattr(want, "shape", ())) >= 256 else 16):
            noise = self._noise(name, count, key, place)
            if not (how := _closeness.difference(got, want, name, noise=noise)):
                return None
        return None if name == "fp16" and self._agrees_in_fp32(got, key, place) else how

    def _agrees_in_fp32(self, got: Any, key: Key | None, place: int) -> bool:
        """The range of fp16 is so short that a reference's steps underflow where a kernel's, in
        fp32, do not."""
        try:
            want = self._run_reference(_arrays.in_fp32(self.before)).part(key)[place]
        except Exception:  # it may have fp16 weights of its own
            return False
        return not _closeness.difference(got, want, "fp16")

    def _differs(self, got: list[Any], answer: ReferenceOutput, key: Key | None) -> str | None:
        want = answer.part(key)
        if len(got) != len(want):
            return f"the call gives {len(got)} outputs, and the reference {len(want)}"
        for place, (one, right) in enumerate(zip(got, want, strict=True)):
            if how := self._judge(one, right, key, place):
                return f"in output {place}, {how}" if len(got) > 1 else how
        return None

    def _difference(self, answer: ReferenceOutput) -> str | None:
        inputs = self.call.inputs
        for key in answer.written:
            if how := self._differs(_arrays.values(inputs[key]), answer, key):
                return f"in argument {key!r}, {how}"
        # A kernel with an output argument may have a reference that returns its result.
        others = [inputs[key] for key in self.written if key not in answer.written]
        others = list({id(other): other for other in others}.values())  # one may appear twice
        got = _arrays.values(self.call.output) or _arrays.values(others)
        if answer.returned and got:
            return self._differs(got, answer, None)
        if answer.written:
            return None
        if not answer.returned:
            raise InputError(
                "there is nothing to compare: the reference returns no array or number, and "
                "changes no argument. If an output argument holds the answer, name it in writes="
            )
        return (
            "the call returns nothing and changes no argument; if its output argument held the "
            "answer already, name that in writes="
        )

    def _find_fault(self) -> str | None:
        if self.reference:
            # Now, since the call could have found an earlier answer in free memory.
            self.answer = self.answer or self._run_reference(self.before)
            self.written += [key for key in self.answer.written if key not in self.written]
        fault = self._strict_fault() if self.strict else None
        fault = fault or (self._difference(self.answer) if self.answer else None)
        self.probes.clear()
        return fault

    def _stale_fault(self) -> str | None:
        """An output argument that held the answer already does not look written, so one that the
        call returns is tried again, on poisoned copies."""
        inputs, returned = self.call.inputs, _arrays.arrays(self.call.output)
        owners = [
            getattr(a, "_base" if _arrays.kind(a) == "torch" else "base", a) for a in returned
        ]
        keys = [
            key
            for key, value in inputs.items()
            if key not in self.written
            and _arrays.kind(value)
            and _arrays.is_float(value)
            and any(value is array for array in returned + owners)
        ]
        if (
            not (keys and self.answer and self.answer.returned)
            or len(_arrays.arrays(inputs)) <= len(keys)
            or _has_peers()
        ):
            return None
        poisoned = _arrays.duplicate(self.before)
        _arrays.convert([poisoned[key] for key in keys], _arrays.poison)
        if not _closeness.same(self._run_reference(poisoned).returned, self.answer.returned):
            return None
        how = self._differs(_arrays.values(apply(self.call.function, poisoned)), self.answer, None)
        return how and f"argument {keys[0]!r} held the answer beforehand; without that, {how}"

    def verify_first(self, is_restored: bool) -> None:
        """It also learns what the call writes. `is_restored` when a setup precedes each call."""
        if not self.strict:
            self.written += [
                k for k in _changed(self.call.inputs, self.before) if k not in self.written
            ]
        self.fault, self.verified = self._find_fault() or self._stale_fault(), 1
        if self.fault or not self.answer or not self.written:
            return
        if not self.only_writes:
            self.find_pure_outputs()
        if not is_restored and not self.only_writes:
            again = self._run_reference(self.call.inputs)
            if again.written or not _closeness.same(again.returned, self.answer.returned):
                self.warnings["changed-inputs"] = _ACCUMULATES

    def verify(self) -> None:
        """The latest call, with the device idle. A fault stays, whatever later calls give."""
        if not self.fault and "changed-inputs" not in self.warnings:
            fault = self._find_fault()
            self.fault = fault and f"a later call than the first went wrong: {fault}"
            self.verified += 1

    def verdict(self) -> tuple[bool, str]:
        calls = f"{self.verified} calls" if self.verified > 1 else "the first call"
        inputs = ", each on fresh inputs" if self.strict else ""
        types = self.answer.ignored if self.answer else []
        ignored = f"; not compared: {', '.join(types)}" if types else ""
        return not self.fault, self.fault or f"{calls} agreed with the reference{inputs}{ignored}"
