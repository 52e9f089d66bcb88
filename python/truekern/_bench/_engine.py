"""The library's measuring loop, with Python functions as its callbacks."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_void_p
from typing import Any

from .. import _native
from .._distributed._ranks import Ranks, describe
from .._structs import BenchOpts, CallFn, CallsFn, WorkloadOpts
from .._trace import _other_profilers
from .._trace._profile import detach_cupti

MODES = ["kernel", "discrete", "continuous", "continuous-events", "graph", "all"]
_L2 = ["cold", "warm"]
_NO_CUPTI, _NO_CEILINGS, _FIXED_WARMUP, _SHARE_CUPTI, _NO_DETACH = 1, 2, 4, 8, 16


def _choice(name: str, value: str | None, choices: list[str]) -> int:
    if value is not None and value not in choices:
        raise _native.InputError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
    return choices.index(value) + 1 if value else 0


def count(name: str, value: int | None, least: int) -> int:
    if value is not None and operator.index(value) < least:
        raise _native.InputError(f"{name} must be at least {least}, not {value}")
    return min(value or 0, 1 << 62)


def positive(name: str, value: float | None) -> float:
    if value is not None and not 0 < value < math.inf:
        raise _native.InputError(f"{name} must be above 0 and finite, not {value}")
    return value or 0


def nanoseconds(name: str, seconds: float | None) -> int:
    return min(math.ceil(positive(name, seconds) * 1e9), 1 << 62)


def bench_opts(
    mode: str | None = None,
    l2: str | None = None,
    precision: float | None = None,
    budget: float | None = None,
    samples: int | None = None,
    warmup: int | None = None,
    loop: int | None = None,
    sustain: float | None = None,
    cupti: bool = True,
    ceilings: bool = True,
    detach: bool = False,
) -> BenchOpts:
    """Negative numbers are refused here, since ctypes would wrap them to unsigned."""
    flags = _NO_CUPTI * (not cupti) | _NO_CEILINGS * (not ceilings) | _NO_DETACH * (not detach)
    return BenchOpts(
        _choice("mode", mode, MODES),
        _choice("l2", l2, _L2),
        flags | _FIXED_WARMUP * (warmup is not None),
        positive("precision", precision),
        nanoseconds("budget", budget),
        count("samples", samples, 1),
        count("warmup", warmup, 0),
        count("loop", loop, 1),
        nanoseconds("sustain", sustain),
    )


class Device:
    """Devices stay open, so that later measurements reuse their measured ceilings."""

    _open: dict[str, Device] = {}

    def __init__(self, name: str) -> None:
        self.handle = c_void_p()
        _native.call("tkn_device_open", name.encode(), None, byref(self.handle))
        self.name: str = _native.function("tkn_device_name", c_char_p, c_void_p)(
            self.handle
        ).decode()
        self.is_gpu = self.name != "cpu"

    @classmethod
    def get(cls, name: str) -> Device:
        if name not in cls._open:
            fresh = cls(name)
            known = cls._open[name] = cls._open.setdefault(fresh.name, fresh)
            if known is not fresh:
                _native.function("tkn_device_close", None, c_void_p)(fresh.handle)
        return cls._open[name]

    def wait(self) -> None:
        _native.call("tkn_device_wait", self.handle)


_measuring = threading.Lock()


def _forget_in_child() -> None:
    global _measuring
    _measuring = threading.Lock()
    Device._open.clear()


os.register_at_fork(after_in_child=_forget_in_child)


@contextmanager
def _alone() -> Iterator[None]:
    """Refuses a concurrent measurement. Waiting for it could deadlock,
    since a timed backward pass runs on a thread of its own."""
    if not _measuring.acquire(blocking=False):
        raise _native.InputError(
            "a measurement is running already: in another thread, or because the timed call "
            "itself measures each time. It may do so only in its first call, as autotuners do"
        )
    try:
        yield
    finally:
        _measuring.release()


def _line_about(error: Exception) -> bytes:
    line = str(error).partition("\n")[0] or type(error).__name__
    return line.encode(errors="replace")[:500]


class Callbacks:
    """Keeps the first exception, fails every callback from then on, and raises it at the end.

    With `forgiving`, callbacks continue after an ordinary exception, and the latest is raised only
    if the library fails. `with_stream` passes the stream's handle first.
    """

    def __init__(self, with_stream: bool = False, forgiving: bool = False) -> None:
        self.with_stream, self.forgiving = with_stream, forgiving
        self.forgiven: Exception | None = None
        self.kept: list[Any] = []  # what the library points to
        self.error: BaseException | None = None
        self.detail = ctypes.create_string_buffer(1024)
        self.ours: list[Any] = []

    def wrap(self, kind: Any, function: Callable[..., object] | None, answers: bool = False) -> Any:
        """With `answers`, the function returns whether it succeeded and a line of detail."""
        if function is None:
            return kind()

        def callback(user: int, stream: int, *calls: int) -> int:
            if self.error:
                return 1
            try:
                answer: Any = function(stream, *calls) if self.with_stream else function(*calls)
            except BaseException as error:
                if self.forgiving and isinstance(error, Exception):
                    self.forgiven = error
                    self.detail.value = _line_about(error)
                else:
                    self.error = error
                    self.detail.value = describe(error).encode(errors="replace")[:1000]
                return 1
            if not answers:
                return 0
            self.detail.value = answer[1].encode(errors="replace")[:1000]
            return 0 if answer[0] else 1

        self.ours.append(callback)
        return kind(callback)

    @contextmanager
    def relaying(self) -> Iterator[None]:
        """Re-raises the callbacks' exception. A signal handler usually runs on entry to a callback,
        before any `try`, where ctypes would only print the exception; the hook catches those."""
        before = sys.unraisablehook

        def catch(event: Any) -> None:
            if any(
                event.object is ours or repr(ours) in (event.err_msg or "") for ours in self.ours
            ):
                self.error = self.error or event.exc_value
            else:
                before(event)

        try:
            sys.unraisablehook = catch
            yield
        except (_native.Error, MemoryError) as failure:
            if self.forgiven and getattr(failure, "code", None) == "callback":
                self.error = self.error or self.forgiven
            if not self.error:
                raise
        finally:
            sys.unraisablehook = before
            self.ours.clear()
            self.kept.clear()
        if self.error:
            error, self.error = self.error, None
            raise error


def device_name(device: object) -> str | None:
    return None if device is None else f"cuda:{device}" if isinstance(device, int) else str(device)


def create_workload(device: Device, callbacks: Callbacks, **fields: Any) -> c_void_p:
    """`fields` are those of tkn_workload_opts, with Python functions for its callbacks."""
    for name, kind, *_ in WorkloadOpts._fields_:
        if kind in (CallFn, CallsFn):
            fields[name] = callbacks.wrap(kind, fields.get(name), name in ("check", "capture"))
    what = WorkloadOpts(detail=ctypes.addressof(callbacks.detail), **fields)
    callbacks.kept.append(what)
    workload = c_void_p()
    _native.call("tkn_workload_create", device.handle, byref(what), byref(workload))
    return workload


def close_workload(workload: c_void_p) -> None:
    _native.function("tkn_workload_close", None, c_void_p)(workload)


@contextmanager
def measuring(device: Device, callbacks: Callbacks, flags: int) -> Iterator[int]:
    """Yields the measurement's flags, adjusted for any other profiler that is using CUPTI."""
    other = None if flags & _NO_CUPTI else _other_profilers.active()
    flags |= _NO_CUPTI * bool(other) | _SHARE_CUPTI * _other_profilers.may_share()
    name_other = _native.function("tkn_other_profiler_set", None, c_char_p)
    name_other(os.fsencode(other or ""))
    try:
        with _alone(), callbacks.relaying():
            yield flags
    finally:
        name_other(None)
        if device.is_gpu and not flags & (_NO_CUPTI | _NO_DETACH):
            detach_cupti()


def run(
    device: Device, opts: BenchOpts, results: c_void_p, ranks: Ranks | None, **fields: Any
) -> None:
    """Measures the workload whose tkn_workload_opts are `fields`, and appends to `results`."""
    callbacks = Callbacks()
    workload = create_workload(device, callbacks, **fields)
    try:
        with measuring(device, callbacks, opts.flags) as flags:
            opts.flags, opts.ranks = flags, ranks.handle if ranks else None
            try:
                _native.call("tkn_bench_run", workload, byref(opts), results)
            except (_native.Error, MemoryError) as failure:
                if ranks:
                    ranks.told = True
                    callbacks.error = ranks.blame(failure, callbacks.error)
                raise
    finally:
        close_workload(workload)
