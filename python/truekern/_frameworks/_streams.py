"""Where each framework launches its work, and how it captures that in a graph."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._native import InputError
from . import _arrays
from ._call import Call
from ._capture import new_stream

_LEGACY = 1  # CU_STREAM_LEGACY, which frameworks call 0
_GPU_MODULES = ("torch", "cupy", "jax", "numba.cuda", "cuda.bindings", "pycuda", "tensorflow")


def torch_cuda() -> Any:
    """torch.cuda once it is in use, else None."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def refuse_capture() -> None:
    if (cuda := torch_cuda()) and cuda.is_current_stream_capturing():
        raise InputError("a CUDA graph is being captured, which measuring would break")


def may_use_gpu() -> bool:
    if any(name in sys.modules for name in _GPU_MODULES):
        return True
    with open("/proc/self/maps", errors="replace") as maps:  # noqa: PTH123
        return any("/libcuda.so" in line for line in maps)


def likely_device(data: Any) -> str:
    for ordinal in map(_arrays.gpu_of, _arrays.arrays(data)):
        if ordinal is not None:
            return f"cuda:{ordinal}"
    if cuda := torch_cuda():
        return f"cuda:{cuda.current_device()}"
    return "auto" if may_use_gpu() else "cpu"


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    for name in ("ptr", "handle", "value"):
        stream = getattr(stream, name, stream)
    try:
        return int(stream or 0)
    except (TypeError, ValueError):
        raise InputError(f"stream= takes a CUDA stream or its handle, not {stream!r}") from None


class GraphRunner:
    """For a framework that does not let us choose its stream."""

    stream: int | None = None
    captures = True  # if False, the library captures `stream` itself

    def __init__(self, call: Call, ordinal: int, prepare: Callable[[], object]) -> None:
        """`prepare` runs on the stream of a capture, just before it."""
        self.call, self.ordinal, self.prepare = call, ordinal, prepare
        self.graph: Any = None
        self.output: Any = None

    def release(self) -> None:
        self.graph = self.output = self.call.output = None

    def capture(self, calls: int) -> tuple[bool, str]:
        self.release()
        try:
            self.graph = self._capture(calls)
        except Exception as error:
            return False, next(iter(str(error).splitlines()), type(error).__name__).rstrip(".")
        self.output = self.call.output
        return True, ""

    def replay(self) -> None:
        self._launch()
        self.call.output = self.output

    def _warm_up(self) -> None:
        """Libraries make their workspaces for a stream at their first call on it."""
        self.prepare()
        self.call.once()
        self.call.output = None
        self.prepare()

    def _capture(self, calls: int) -> Any:
        raise InputError("capturing needs PyTorch, CuPy, or a stream= on which the call launches")

    def _launch(self) -> None:
        raise NotImplementedError


@functools.cache
def _torch_side_stream(ordinal: int) -> Any:
    """Not from PyTorch's pool, whose first use takes 72 MiB of the GPU."""
    return new_stream(ordinal)


class TorchGraphRunner(GraphRunner):
    """PyTorch must capture by itself, to give the graph memory and random numbers of its own."""

    def __init__(self, call: Call, ordinal: int, prepare: Callable[[], object], named: Any) -> None:
        super().__init__(call, ordinal, prepare)
        self.own = named if named is not None else torch_cuda().current_stream(ordinal)
        self.stream = self.own.cuda_stream or _LEGACY
        self.side = named if self.stream != _LEGACY else None

    @contextmanager
    def _capturing(self) -> Iterator[Any]:
        cuda = torch_cuda()
        graph, pool, checks = cuda.CUDAGraph(), cuda.graph_pool_handle(), cuda.get_sync_debug_mode()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            # PyTorch then refuses a wait before it can invalidate the capture.
            cuda.set_sync_debug_mode("error")
            yield graph
        finally:
            cuda.set_sync_debug_mode(checks)
            try:
                graph.capture_end()
            except RuntimeError:
                self._recover(pool)
                raise InputError("it waits, allocates or leaves another stream unjoined") from None

    def _recover(self, pool: Any) -> None:
        """PyTorch's allocator and generator believe that an invalidated capture is still open."""
        core = sys.modules["torch"]._C
        with suppress(RuntimeError, AttributeError):
            core._cuda_endAllocateToPool(self.ordinal, pool)
            core._cuda_releasePool(self.ordinal, pool)
        empty = torch_cuda().CUDAGraph()
        empty.capture_begin()
        empty.capture_end()

    def _capture(self, calls: int) -> Any:
        cuda = torch_cuda()
        cuda.synchronize(self.ordinal)
        with cuda.stream(self.side or _torch_side_stream(self.ordinal)):
            self._warm_up()
            cuda.synchronize(self.ordinal)
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                with self._capturing() as graph:
                    self.call.many(calls)
        if any("Graph is empty" in str(warning.message) for warning in said):
            raise InputError("it puts no work on PyTorch's current stream")
        return graph

    def _launch(self) -> None:
        with torch_cuda().stream(self.own):
            self.graph.replay()


class CupyGraphRunner(GraphRunner):
    def __init__(self, call: Call, ordinal: int, prepare: Callable[[], object]) -> None:
        super().__init__(call, ordinal, prepare)
        self.cupy = sys.modules["cupy"]
        self.stream = self.cupy.cuda.get_current_stream().ptr or _LEGACY

    def _capture(self, calls: int) -> Any:
        cuda = self.cupy.cuda
        # The graph goes on using what its calls freed, so no other work may be given that.
        pool, side = cuda.MemoryPool(), cuda.Stream(non_blocking=True)
        cuda.runtime.deviceSynchronize()
        with side, cuda.using_allocator(pool.malloc):
            self._warm_up()
            side.synchronize()
            side.begin_capture()
            try:
                self.call.many(calls)
            finally:
                graph = side.end_capture()
        return graph, pool, side

    def _launch(self) -> None:
        self.graph[0].launch()


def runner(call: Call, ordinal: int, prepare: Callable[[], object], stream: Any) -> GraphRunner:
    """Picks the framework from the call's arrays, or else from what the process has imported."""
    kinds = {_arrays.kind(a) for a in _arrays.arrays([call.inputs, call.output])} - {"numpy"}
    if hasattr(stream, "cuda_stream"):
        return TorchGraphRunner(call, ordinal, prepare, stream)
    if stream is not None:
        plain = GraphRunner(call, ordinal, prepare)
        plain.stream, plain.captures = _handle_of(stream) or _LEGACY, False
        return plain
    if torch_cuda() and ("torch" in kinds or not kinds):
        return TorchGraphRunner(call, ordinal, prepare, None)
    if "cupy" in kinds or (not kinds and "cupy" in sys.modules):
        return CupyGraphRunner(call, ordinal, prepare)
    return GraphRunner(call, ordinal, prepare)
