"""A placement's CUDA streams, wrapped for PyTorch and CuPy."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .. import _native
from .._bench import _engine
from .._frameworks import _streams


class Stream:
    """`handle` is a cudaStream_t. Within `with stream:`, PyTorch and CuPy launch on it."""

    def __init__(self, handle: int, ordinal: int) -> None:
        self.handle, self.device = handle, ordinal
        #: The SM count of its partition; 0 if it has the whole GPU.
        self.sms: int = _native.function("tkn_stream_sms", ctypes.c_int, ctypes.c_void_p)(handle)
        self._entered: list[ExitStack] = []

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __int__(self) -> int:
        return self.handle

    def __repr__(self) -> str:
        return f"<truekern stream {self.handle:#x} with {self.sms or 'all'} SMs>"

    @property
    def torch(self) -> Any:
        """As a torch.cuda.Stream."""
        import torch

        return torch.cuda.ExternalStream(self.handle, self.device)

    def __enter__(self) -> Stream:
        with ExitStack() as stack:
            if cuda := _streams.torch_cuda():
                stack.enter_context(cuda.stream(self.torch))
                stack.enter_context(self._sm_carveout())
            if cupy := sys.modules.get("cupy"):
                stack.enter_context(cupy.cuda.ExternalStream(self.handle, self.device))
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *error: object) -> None:
        self._entered.pop().close()

    @contextmanager
    def _sm_carveout(self) -> Iterator[None]:
        """From 2.7 on, PyTorch passes this count to cuBLASLt. It cannot pass it to cuDNN."""
        torch = sys.modules["torch"]
        tell = getattr(torch._C, "_set_sm_carveout_experimental", None)
        if not (self.sms and tell):
            yield
            return
        before = torch._C._get_sm_carveout_experimental()
        tell(torch.cuda.get_device_properties(self.device).multi_processor_count - self.sms)
        try:
            yield
        finally:
            tell(before)


def ordinal_of(device: _engine.Device) -> int:
    return int(device.name.partition(":")[2] or 0)


class Placement:
    """A stream for each of `count` workloads, by a name such as "sms=96+36,priority=2".

    It is a sequence of streams, which last until `close` or the end of a `with`. Opening and
    closing both wait for the device.
    """

    def __init__(self, name: str, count: int = 2, device: int | str | None = None) -> None:
        where = _engine.device_name(device) or _streams.likely_device([])
        owner = _engine.Device.get("cuda" if where in ("cpu", "auto") and device is None else where)
        # The streams do not wait for the default one, which may still be making their data.
        if not ((cuda := _streams.torch_cuda()) and cuda.is_current_stream_capturing()):
            owner.wait()
        self.name, self._handle = name, ctypes.c_void_p()
        arguments = name.encode(), ctypes.c_size_t(count), ctypes.byref(self._handle)
        _native.call("tkn_placement_open", owner.handle, *arguments)
        get = _native.function("tkn_placement_stream", *[ctypes.c_void_p] * 2, ctypes.c_size_t)
        self.streams = [Stream(get(self._handle, i), ordinal_of(owner)) for i in range(count)]
        order = _native.function(
            "tkn_placement_order", ctypes.c_size_t, ctypes.c_void_p, ctypes.c_size_t
        )
        #: The workloads, counted from 0, as each round should launch them.
        self.order: list[int] = [order(self._handle, place) for place in range(count)]

    def __len__(self) -> int:
        return len(self.streams)

    def __getitem__(self, index: int) -> Stream:
        return self.streams[index]

    def __iter__(self) -> Iterator[Stream]:
        return iter(self.streams)

    def __enter__(self) -> Placement:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        _native.function("tkn_placement_close", None, ctypes.c_void_p)(self._handle)
        self._handle, self.streams = ctypes.c_void_p(), []
