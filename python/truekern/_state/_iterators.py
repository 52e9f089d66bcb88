"""Finds the iterators that calls have run to their end, without taking an item from any."""

from __future__ import annotations

import gc
import itertools
import operator
import types
from collections.abc import Iterator
from typing import Any

from .._native import InputError
from ._reachable import Reachable

# The nearest objects are walked first, and a whole data set would take longer than the measurement.
_MOST_WALKED = 20_000
# These let go of the iterators that they draw from when they end.
_LETTING_GO = itertools.chain, itertools.islice, itertools.zip_longest


def _parts(holder: Any) -> list[Any]:
    held = gc.get_referents(holder)
    held += [x for one in held if type(one) in (tuple, dict) for x in gc.get_referents(one)]
    return [one for one in held if isinstance(one, Iterator)]


def _iterators(roots: list[Any]) -> dict[int, Any]:
    """Those that such wrappers as map, zip and a DataLoader's iterator draw from count too."""
    found, waiting = {}, Reachable(roots, _MOST_WALKED).iterators
    while waiting:
        if id(one := waiting.pop()) not in found:
            found[id(one)] = one
            if not isinstance(one, (types.GeneratorType, itertools.cycle, *_LETTING_GO)):
                waiting += _parts(one)
    return found


def _has_ended(iterator: Any) -> bool:
    if isinstance(iterator, types.GeneratorType):
        return iterator.gi_frame is None
    if isinstance(iterator, _LETTING_GO):
        return not _parts(iterator)
    return hasattr(iterator, "__length_hint__") and operator.length_hint(iterator, 1) == 0


class Iterators:
    """Those within reach of `roots` that have items left."""

    def __init__(self, roots: list[Any]) -> None:
        self.roots = roots
        self.live = [one for one in _iterators(roots).values() if not _has_ended(one)]

    def refuse_ended(self) -> None:
        """One that the callable or its setup has replaced does no harm."""
        ended = [one for one in self.live if _has_ended(one)]
        kept = _iterators(self.roots) if ended else {}
        for one in ended:
            if id(one) in kept:
                raise InputError(
                    f"the call draws from an iterator ({type(one).__name__}) that ran out, so "
                    "later calls had nothing to do. Use a list, or make the iterator inside the "
                    "callable"
                )
