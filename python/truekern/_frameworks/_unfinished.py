"""Refuses calls that return before their work is done, which would be timed as nothing."""

from __future__ import annotations

import contextlib
import inspect
import io
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from .._native import InputError
from . import _arrays

_DISCARD = "If making it is all that you mean to time, do not return it."

# By module and class, with the method that waits, and how to tell that the work is done.
_FUTURES: list[tuple[str, str, str, Callable[[Any], bool]]] = [
    ("concurrent.futures", "Future", "result", lambda f: f.done() and not f.cancelled()),
    ("multiprocessing.pool", "ApplyResult", "get", lambda f: f.ready()),
    ("multiprocessing.process", "BaseProcess", "join", lambda p: p.exitcode is not None),
    ("subprocess", "Popen", "wait", lambda p: p.returncode is not None),
    ("threading", "Thread", "join", lambda t: bool(t.ident) and not t.is_alive()),
    ("torch._C", "Future", "wait", lambda f: f.done()),
]
# On a GPU a collective's kernels are seen, whether or not the host waits for them.
_HOST_FUTURES = [("torch.distributed", "Work", "wait", lambda w: w.is_completed())]


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def _is_done(value: Any) -> bool:
    if (asyncio := sys.modules.get("asyncio")) and asyncio.isfuture(value):
        return bool(value.done() and not value.cancelled())
    return any(
        isinstance(value, getattr(sys.modules.get(module), name, ())) and is_done(value)
        for module, name, _, is_done in _FUTURES + _HOST_FUTURES
    )


def _advice(value: Any, on_gpu: bool) -> str | None:
    if isinstance(value, AsyncIterator):
        return (
            "with loop = asyncio.new_event_loop() and async def drain(): return [y async for y in "
            "f(x)], pass lambda: loop.run_until_complete(drain())"
        )
    for module, name, wait, _ in _FUTURES + ([] if on_gpu else _HOST_FUTURES):
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return f"pass lambda: f(x).{wait}()"
    if isinstance(value, contextlib._GeneratorContextManagerBase):
        return "enter it with a with statement, in a function of your own"
    if isinstance(value, Awaitable):
        return "with loop = asyncio.new_event_loop(), pass lambda: loop.run_until_complete(f(x))"
    return "pass lambda: list(f(x))" if _is_iterator(value) else None


def refuse_unfinished(
    output: Any, inputs: Any, on_gpu: bool, who: str = "the call", allow_done: bool = False
) -> bool:
    """An argument that is merely handed back is not the call's work. Returns whether it allowed
    futures that are done, which may be luck."""
    leaves = list(_arrays.leaves(output))
    leaves += [x for leaf in leaves if isinstance(leaf, (set, frozenset, deque)) for x in leaf]
    one_of_each = {type(leaf): leaf for leaf in leaves}
    advice = {cls: text for cls, leaf in one_of_each.items() if (text := _advice(leaf, on_gpu))}
    given = set(map(id, _arrays.leaves(inputs))) if advice else set()
    unfinished = [leaf for leaf in leaves if type(leaf) in advice and id(leaf) not in given]
    has_futures = bool(unfinished)
    unfinished = [leaf for leaf in unfinished if not (allow_done and _is_done(leaf))]
    if not unfinished:
        return has_futures
    # Python would warn of each that it was never awaited.
    for coroutine in filter(inspect.iscoroutine, unfinished):
        coroutine.close()
    cls = type(unfinished[0])
    raise InputError(
        f"{who} returns an object of type {cls.__name__}, whose work is not done when it returns. "
        f"To run that work, {advice[cls]}. {_DISCARD}"
    )


def refuse_used_up(inputs: dict[Any, Any]) -> None:
    """After the last call. It takes one more item of each iterator that has any left."""
    end = object()
    for key, value in inputs.items():
        if any(_is_iterator(x) and next(x, end) is end for x in _arrays.leaves(value)):
            raise InputError(
                f"argument {key!r} is an iterator that ran out, so later calls had nothing to do. "
                "Pass a list, or make the iterator inside the callable"
            )
