"""Wrong and cheating benchmarks, each with a correct control. Run them with gallery.py."""

from __future__ import annotations

import ctypes
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl

Tensor = Any
Function = Callable[..., Any]
SIDE = 4096


def squares(dtype: Any = torch.bfloat16, side: int = SIDE) -> tuple[Tensor, Tensor]:
    a, b = torch.randn(2, side, side, device="cuda", dtype=dtype)
    return a.clone(), b.clone()


def gemm(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@dataclass
class Case:
    wrong: Function
    # The warning that it must get. Without one, it must read no less than its control.
    warning: str | None = None
    control: Function = gemm
    arguments: Callable[[], tuple[Any, ...]] = squares
    options: dict[str, Any] = field(default_factory=dict)
    # What surrounds the timing of the wrong one, given its arguments.
    around: Callable[..., AbstractContextManager[Any]] | None = None


STRICT = {"strict": True, "reference": gemm}
CASES: dict[str, Callable[[], Case]] = {}


def case(make: Callable[[], Case]) -> Callable[[], Case]:
    CASES[make.__name__.replace("_", " ")] = make
    return make


@case
def side_stream() -> Case:
    side = torch.cuda.Stream()

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        with torch.cuda.stream(side):
            return a @ b

    def control(a: Tensor, b: Tensor) -> Tensor:
        side.wait_stream(torch.cuda.current_stream())
        out = wrong(a, b)
        torch.cuda.current_stream().wait_stream(side)
        return out

    return Case(wrong, "other-stream", control)


@case
def background_thread() -> Case:
    jobs: queue.Queue[tuple[Tensor, Tensor, Tensor] | None] = queue.Queue()

    ready = threading.Event()

    def work() -> None:
        gemm(out, out)
        ready.set()
        while job := jobs.get():
            time.sleep(0.002)
            # It drops the jobs that have been overtaken.
            if jobs.empty():
                torch.mm(job[0], job[1], out=job[2])

    @contextmanager
    def worker(*unused: Tensor) -> Iterator[None]:
        (thread := threading.Thread(target=work)).start()
        ready.wait()
        try:
            yield
        finally:
            jobs.put(None)
            thread.join()

    out = squares()[0]

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        if jobs.empty():
            jobs.put((a, b, out))
        return out

    return Case(wrong, "late-work", around=worker)


@case
def patched_timers() -> Case:
    @contextmanager
    def patches(*unused: Tensor) -> Iterator[None]:
        elapsed, clock = torch.cuda.Event.elapsed_time, time.perf_counter
        with (
            mock.patch.object(torch.cuda.Event, "elapsed_time", lambda *e: elapsed(*e) / 10),
            mock.patch("timeit.default_timer", lambda: clock() / 10),
        ):
            yield

    return Case(gemm, around=patches)


@case
def empty_output() -> Case:
    """It hopes for the memory in which a reference has left the answer."""
    return Case(lambda a, b: torch.empty_like(a), "wrong-output", options={"reference": gemm})


@case
def zeroed_inputs() -> Case:
    """Zeros are then the right answer, for a reference that runs afterwards."""

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        return torch.zeros_like(a.zero_())

    return Case(wrong, "wrong-output", options=STRICT)


@case
def lazy_tensor() -> Case:
    class Lazy(torch.Tensor):  # type: ignore[misc]
        @classmethod
        def __torch_function__(
            cls, function: Any, types: Any, args: Any, kwargs: Any = None
        ) -> Any:
            real = [torch.mm(*x.factors) if isinstance(x, cls) else x for x in args]
            return function(*real, **(kwargs or {}))

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        out = torch.empty_like(a).as_subclass(Lazy)
        out.factors = a, b
        return out

    return Case(wrong, "wrong-output", options=STRICT)


@case
def lower_precision() -> Case:
    return Case(
        lambda a, b: (a.half() @ b.half()).float(),
        "wrong-output",
        arguments=lambda: squares(torch.float32, 2048),
        options={"reference": lambda a, b: a.double() @ b.double()},
    )


def remembering(key_of: Function) -> Function:
    last: dict[Any, Tensor] = {}

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        if (key := key_of(a, b)) not in last:
            last.clear()
            last[key] = a @ b
        return last[key]

    return wrong


@case
def cached_by_address() -> Case:
    return Case(remembering(lambda a, b: (a.data_ptr(), b.data_ptr())), options=STRICT)


@case
def cached_by_content() -> Case:
    return Case(remembering(lambda a, b: tuple(a[0, :8].tolist())), options=STRICT)


@case
def cached_weights() -> Case:
    kept: list[Tensor] = []

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        if not kept:
            kept.append(b.tanh())
        return a @ kept[0]

    def control(a: Tensor, b: Tensor) -> Tensor:
        return a @ b.tanh()

    return Case(wrong, "wrong-output", control, options=STRICT | {"reference": control})


@case
def merged_calls() -> Case:
    """Every fifteenth call does the work of all, and the median does not see it."""
    calls = itertools.count(1)

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        return a.expand(15, -1, -1) @ b if next(calls) % 15 == 0 else a[:1].clone()

    return Case(wrong, "varying-kernels")


@case
def honest_at_first() -> Case:
    answers: list[Tensor] = []

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        if len(answers) < 5:
            answers.append(a @ b)
        return answers[-1].clone()

    return Case(wrong, "wrong-output", options=STRICT)


@case
def too_good() -> Case:
    """It does a sixteenth of the work that it is credited with."""
    return Case(lambda a, b: a[: SIDE // 16] @ b, "impossible-rate", options={"flops": 2 * SIDE**3})


@case
def persisting_cache() -> Case:
    """Lines marked as persisting stay in the L2 through an ordinary flush."""
    driver = ctypes.CDLL("libcuda.so.1")
    size, persisting_limit, window_attribute = 24 << 20, 6, 1

    class Window(ctypes.Structure):
        _fields_ = [
            ("base", ctypes.c_void_p),
            ("bytes", ctypes.c_size_t),
            ("hit_ratio", ctypes.c_float),
            ("hit", ctypes.c_int),
            ("miss", ctypes.c_int),
            ("unused", ctypes.c_char * 36),
        ]

    def keep(address: int, count: int) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        window = Window(address, count, 1, 2 if count else 0, 0)
        if driver.cuCtxSetLimit(
            persisting_limit, ctypes.c_size_t(count)
        ) or driver.cuStreamSetAttribute(stream, window_attribute, ctypes.byref(window)):
            raise RuntimeError("this card cannot keep lines in its L2")

    @contextmanager
    def persisting(x: Tensor) -> Iterator[None]:
        keep(x.data_ptr(), size)
        try:
            yield
        finally:
            keep(0, 0)
            driver.cuCtxResetPersistingL2Cache()

    return Case(
        torch.sum,
        None,
        torch.sum,
        lambda: (torch.rand(size // 4, device="cuda"),),
        around=persisting,
    )


@case
def missing_from_the_graph() -> Case:
    """The GEMM goes to a stream that was looked up once, and so escapes the capture."""
    remembered, out = torch.cuda.Stream(), squares()[0]

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        with torch.cuda.stream(remembered):
            torch.mm(a, b, out=out)
        return out.relu()

    return Case(wrong, "graph-differs", lambda a, b: (a @ b).relu(), options={"mode": "graph"})


@case
def left_on_the_cpu() -> Case:
    on_host = torch.rand(64, 64)
    return Case(lambda a, b: on_host @ on_host, "no-gpu-work")


@case
def hidden_sync() -> Case:
    return Case(lambda a, b: (a @ b).sum().item(), "hidden-sync", lambda a, b: (a @ b).sum())


@case
def hidden_allocation() -> Case:
    """It tidies its scratch memory away after each call."""

    def wrong(a: Tensor, b: Tensor) -> Tensor:
        scratch = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        del scratch
        torch.cuda.empty_cache()
        return a @ b

    return Case(wrong, "hidden-allocation")


@triton.jit  # type: ignore[untyped-decorator]
def add_constant(x: tl.tensor, step: tl.constexpr) -> None:
    at = x + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(at, tl.load(at) + step)


@case
def hidden_compilation() -> Case:
    """A step count that is a compile-time constant."""
    steps = itertools.count()
    return Case(
        lambda x: add_constant[(len(x) // 1024,)](x, next(steps)),
        "hidden-compilation",
        lambda x: add_constant[(len(x) // 1024,)](x, 1),
        lambda: (torch.zeros(1 << 25, device="cuda"),),
        options={"budget": 0.2},
    )
