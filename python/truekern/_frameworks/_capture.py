"""Runs work immediately while a CUDA graph is being captured."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._native import Error

_RELAXED, _NON_BLOCKING = 2, 1
_threads = threading.local()


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ.get("TRUEKERN_DRIVER") or "libcuda.so.1")


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """Lets this thread allocate and load modules, which a capture would otherwise not survive."""
    mode = ctypes.c_int(_RELAXED)
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def new_stream(device: Any) -> Any:
    cuda, handle = sys.modules["torch"].cuda, ctypes.c_void_p()
    with cuda.device(device):
        cuda.mem_get_info()  # makes the device's context current in this thread
        if code := _driver().cuStreamCreate(ctypes.byref(handle), _NON_BLOCKING):
            raise Error(f"cuStreamCreate returned {code}")
    return cuda.ExternalStream(handle.value, device)


def own_stream(device: Any) -> Any:
    """This thread's stream. One from PyTorch's small pool might be the one being captured."""
    streams = vars(_threads).setdefault("streams", {})
    if device not in streams:
        streams[device] = new_stream(device)
    return streams[device]


@contextmanager
def outside_capture(device: Any) -> Iterator[None]:
    """PyTorch's work in the block runs on an uncaptured stream, and is finished on exit."""
    with relaxed_capture():
        stream = own_stream(device)
        with sys.modules["torch"].cuda.stream(stream):
            yield
        stream.synchronize()
