"""Whether an array's errors are those of rounding. Its framework sums them, on its own device, and
the library judges the sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from ctypes import byref, c_double, c_size_t, c_void_p
from typing import Any, NamedTuple

from .. import _native
from .._frameworks._arrays import kind, to_host
from .._structs import Rounding

# Rows are judged too. They must be long enough to average, and few enough to fetch quickly.
_SHORTEST_ROW, _MOST_ROWS, _ROW_OF_A_VECTOR = 16, 1 << 16, 128
# An element may be off by this many times the mean change that the probes made near it.
_OVER_PROBES = 10
# What a long sum in fp32 may leave, as a share of one rounding of its 16-bit terms.
_FP32_RESIDUE = 2**-12


@functools.cache
def precision(name: str) -> Rounding:
    found = Rounding()
    _native.call("tkn_rounding_find", name.encode(), byref(found))
    return found


class Noise(NamedTuple):
    """What the reference gave for inputs that were changed as rounding would change them."""

    probes: Sequence[Any] = ()
    gain: float = 1  # for the roundings that a correct kernel may make and the reference does not
    finer_by: float = 1  # how many times less the reference's finest step rounds
    of_inputs: float = 0  # the norm of the change to the inputs


def typical_size(sizes: Any) -> float:
    """A typical element's magnitude. Neither zeros nor a mask's huge values may decide it."""
    sizes = sizes.reshape(-1)
    sample = sizes[:: len(sizes) // 2048 | 1].tolist()
    usable = sorted(size for size in sample if 0 < size < math.inf)
    return min(3 * usable[len(usable) // 4], sum(usable) / len(usable)) if usable else 0.0


def _norm(array: Any) -> float:
    return math.sqrt(float((abs(array) ** 2).sum()))


def _row_length(shape: tuple[int, ...]) -> int:
    """A multiple of the last dimension, so that columns stay apart."""
    count, sides = math.prod(shape), [side for side in shape if side > 1]
    last = sides[-1] if len(sides) > 1 else _ROW_OF_A_VECTOR
    least = max(_SHORTEST_ROW, count / _MOST_ROWS)
    return min(count, last << max(0, math.ceil(math.log2(least / last))))


class Errors:
    """Judges the errors of flat, finite arrays, which belong to the framework `xp`."""

    def __init__(self, want: Any, shape: tuple[int, ...], xp: Any, smallest: float) -> None:
        self.xp, self.count, self.columns = xp, len(want), _row_length(shape)
        self.want = self._in_rows(want)
        self._weigh(smallest)

    def _in_rows(self, flat: Any) -> Any:
        if missing := -self.count % self.columns:
            flat = self.xp.concatenate([flat, self.xp.zeros_like(flat[:missing])])
        return flat.reshape(-1, self.columns)

    def _nearby(self, sizes: Any, least: float) -> Any:
        """The mean of an element's row or that of its column, whichever is more."""
        rows = sizes.mean(1).clip(least, None)[:, None]
        return self.xp.maximum(rows, sizes.mean(0)) if len(sizes) >= _SHORTEST_ROW else rows

    def _around(self, sizes: Any) -> Any:
        """The most that two rows side by side both reach, within four of each row. A row that is
        small among large ones is what is left of terms that cancel, and keeps their errors, as in
        the gradient of attention's first queries."""
        rows, xp = sizes.mean(1), self.xp
        pairs = xp.minimum(rows, xp.roll(rows, 1))
        return functools.reduce(xp.maximum, (xp.roll(pairs, by) for by in range(-4, 4)))[:, None]

    def _weigh(self, least: float, by_neighbours: bool = False) -> None:
        """Large rows and columns have large errors, even where an element is near zero."""
        sizes = abs(self.want)
        self.typical = max(typical_size(sizes), least)
        # A mask's huge values say nothing of their neighbours.
        unmasked = sizes * (sizes < min(1000 * self.typical, 3e38))
        nearby = self._nearby(unmasked, self.typical)
        if by_neighbours and len(sizes) >= _SHORTEST_ROW:
            nearby = self.xp.maximum(nearby, self._around(unmasked))
        self.sizes = sizes + nearby

    def _sums(self, errors: Any, values: Any) -> Any:
        if "complex" in str(errors.dtype):
            terms = [errors.real + errors.imag, abs(errors) ** 2]
            terms += [(errors * values.conj()).real, abs(values) ** 2]
            sums = [self._totals(term) for term in terms]
        else:
            pairs = (errors, errors), (errors, values), (values, values)
            sums = [self._totals(errors), *(self._totals(a * b) for a, b in pairs)]
        return self.xp.stack(sums, 1)

    def _totals(self, terms: Any) -> Any:
        return self.xp.concatenate([terms.sum(1), terms.sum(0)])

    def _usable_changes(self, noise: Noise) -> list[Any]:
        """The probes' changes. One as large as the answer would excuse anything, so it counts only
        if the answer is what is left of inputs that cancel."""
        changes = []
        for probe in noise.probes:
            change = self._in_rows(probe) - self.want
            change = self.xp.where(self.xp.isfinite(change), change, 0)
            share = float((abs(change) / self.sizes).clip(0, 1).mean())
            norm = _norm(change)
            if norm == 0 and _norm(self.want) == 0:
                # The reference cancels exactly, where fp32 in another order leaves a residue.
                residue = noise.of_inputs / math.sqrt(self.count) * _FP32_RESIDUE
                changes.append(change + residue)
            elif self.count >= _SHORTEST_ROW and _norm(self.want) / 2 < norm < noise.of_inputs / 64:
                # The true answer is zero, and a finer reference leaves less of it than a kernel.
                changes.append(change * min(noise.of_inputs / norm, noise.finer_by))
            elif share < 0.05 or norm <= 16 * noise.of_inputs:
                changes.append(change)
        return changes

    def judge(self, error: Any, name: str, noise: Noise) -> tuple[Any, str]:
        """Which elements are too far off by themselves, and what is wrong with them together."""
        allowed = precision(name).tolerance
        if changes := self._usable_changes(noise):
            typical = max(self.typical, *(typical_size(abs(change)) for change in changes))
            self._weigh(typical, by_neighbours=True)
            changes = [change / self.sizes for change in changes]
            moved = functools.reduce(self.xp.maximum, map(abs, changes))
            usual: Any = sum(abs(change).clip(0, 1) for change in changes) / len(changes)
            nearby = self._nearby(usual, float(usual.mean()))
            # Among millions of elements, a few whose terms cancel are far worse than the rest.
            least = max(allowed, min(6 * allowed, 4 * noise.gain * float(moved.max())))
            allowed = noise.gain * self.xp.maximum(2 * moved, _OVER_PROBES * nearby)
            allowed = allowed.clip(least, None)
        errors, values = self._in_rows(error) / self.sizes, self.want / self.sizes
        wrong = (abs(errors) > allowed).reshape(-1)[: self.count]
        sums = self.xp.concatenate([self._sums(one, values) for one in (errors, *changes)])
        if kind(sums) == "torch":
            sums = sums.cpu().double()
            address = sums.data_ptr()
        else:
            sums = to_host(sums).astype("float64", order="C")
            address = sums.ctypes.data
        counts = map(c_size_t, (self.count, self.columns, len(changes)))
        return wrong, _native.call_for_text(
            "tkn_errors_judge", name.encode(), c_void_p(address), *counts, c_double(noise.gain)
        )
